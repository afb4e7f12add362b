"""Trained policies: `load_policy(run)` returns a `Policy`."""

from .saved import Policy, load_policy

__all__ = ["Policy", "load_policy"]
