"""The machine, files, clocks, imports and processes."""
