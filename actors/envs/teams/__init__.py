"""Environments with several agents, as groups of seats."""
