"""`pronk report`: one self-contained page about runs and sweeps."""
