"""The settings that every algorithm shares, with a file for each subject."""
