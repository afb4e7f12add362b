"""Setting a run up and carrying it through."""
