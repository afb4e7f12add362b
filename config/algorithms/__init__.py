"""Each algorithm's own settings, and its defaults as plain data."""
