"""The `pronk` command."""
