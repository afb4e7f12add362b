"""Training from Python: `train(env, ...)`, with settings as keywords or in a `Config`."""

from ..protocol.config.settings import Config
from ..protocol.errors import ConfigError, RunError
from .api import train

__all__ = ["Config", "ConfigError", "RunError", "train"]
