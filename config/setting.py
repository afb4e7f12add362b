"""Declaring a setting: its type, bounds and help, from which its flag and reference follow."""

from dataclasses import field
from typing import Any

BUILT_IN_NETWORKS = (
    "auto",
    "structured",
    "mlp",
    "pooled-cnn",
    "pooled-resnet",
    "small-cnn",
    "nature-cnn",
    "impala-resnet",
    "board-cnn",
)
PARTS = {
    "network": BUILT_IN_NETWORKS,
    "memory": ("none", "lstm", "gru", "transformer"),
    "distribution": ("gaussian", "squashed"),
    "algo": ("ppo", "a2c", "sac", "textbook-ppo", "textbook-impala"),
    "extra_loss": (),
}
"""The settings that may name a user's code as module:attribute, and their built-in choices."""
SOCKET = "socket/"
"""With HOST:PORT, it names the simulators that dial in there."""
MOST_ENVS, MOST_STEPS, WIDEST, LARGEST_NUMBER = 10**6, 10**8, 10**5, 1e30


class _FromPreset:
    def __repr__(self) -> str:
        return "<from the preset>"

    def __reduce__(self) -> str:
        return "FROM_PRESET"


FROM_PRESET: Any = _FromPreset()


def setting(section: str, text: str, default: Any = FROM_PRESET, **bounds: float) -> Any:
    """A field with its help text. `bounds` are least, above and most."""
    metadata = {"section": section, "help": text, **bounds}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)
