"""Training from Python: `train(env, ...)`, with settings as keywords or in a `Config`."""

from ..protocol._config import Config
from ..protocol._errors import ConfigError, RunError
from ._api import train

__all__ = ["Config", "ConfigError", "RunError", "train"]
