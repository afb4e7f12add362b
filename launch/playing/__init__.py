"""Using a trained policy: evaluation and export."""
