"""Measuring a run, saying what limits it, and balancing it."""
