"""The formulas: tensors in and tensors out, with no state and no settings."""
