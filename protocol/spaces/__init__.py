"""Observation and action spaces as plain data, with actions and masks."""
