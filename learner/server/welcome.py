"""What a pool is told of the run when it joins."""

from ...config.fields import given
from ...config.resolved import Settings
from ...config.storing import sendable
from ...protocol.spaces.spaces import Spaces
from ...protocol.wire import messages
from ...system.errors import ConfigError

_PRIVATE = ("run_dir", "init_from", "key_file", "wandb", "device")
_ENVELOPE_BYTES = 64


def welcome(settings: Settings, spaces: Spaces, weights_bytes: int) -> messages.Welcome:
    shared = {name: x for name, x in given(settings).items() if name not in _PRIVATE}
    message = messages.Welcome(sendable(shared), spaces, weights_bytes)
    if (size := len(messages.encode(message)) + _ENVELOPE_BYTES) > messages.MAX_HEADER_BYTES:
        raise ConfigError(
            f"The settings and spaces take {size:,} bytes, but actors accept "
            f"{messages.MAX_HEADER_BYTES:,}. Put a file's name in env_kwargs instead of its data."
        )
    return message
