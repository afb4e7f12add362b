"""Trying an environment before a run, in a process of its own."""
