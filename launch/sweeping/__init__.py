"""`pronk sweep`: searching for settings, on Optuna."""
