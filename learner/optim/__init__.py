"""Gradient steps and their size."""
