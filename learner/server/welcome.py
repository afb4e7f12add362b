"""What a pool is told of the run when it joins."""

from ...protocol.config.fields import LATER_SETTINGS, given, sendable
from ...protocol.config.resolved import Settings
from ...protocol.errors import ConfigError
from ...protocol.spaces.space import Spaces
from ...protocol.wire import messages

_PRIVATE = ("run_dir", "init_from", "key_file", "wandb", "device")
_ENVELOPE_BYTES = 64


def welcome(settings: Settings, spaces: Spaces, weights_bytes: int) -> messages.Welcome:
    """A pool of the first release can join any run that it could have made."""
    shared = {k: x for k, x in given(settings).items() if k not in _PRIVATE + LATER_SETTINGS}
    if spaces.agents:
        shared |= {"policies": settings.policies, "self_play": settings.self_play}
    message = messages.Welcome(sendable(shared), spaces, weights_bytes)
    if (size := len(messages.encode(message)) + _ENVELOPE_BYTES) > messages.MAX_HEADER_BYTES:
        raise ConfigError(
            f"The settings and spaces take {size:,} bytes, but actors accept "
            f"{messages.MAX_HEADER_BYTES:,}. Put a file's name in env_kwargs instead of its data."
        )
    return message
