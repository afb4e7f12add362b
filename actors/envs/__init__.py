"""Building environments, and stepping them in groups."""
