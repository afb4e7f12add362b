"""Simulators that dial in over TCP, and speak one JSON object a line. See docs/simulators.md."""
