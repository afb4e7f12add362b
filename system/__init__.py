"""Errors, the machine, files, clocks, imports and processes."""

RELEASE = "0.3.0"
