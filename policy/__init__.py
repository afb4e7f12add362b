"""Trained policies: `load_policy(run)` returns a `Policy`.

`Memory` and `Distribution` are the bases of a user's own parts.
"""

from .distribution import Distribution
from .memory import Memory
from .saved import Policy, load_policy

__all__ = ["Distribution", "Memory", "Policy", "load_policy"]
