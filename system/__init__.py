"""Errors, the machine, files, clocks, imports and processes."""
