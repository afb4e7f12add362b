"""Settings: as asked for, as resolved, and as people type them."""
