"""pronk from Python. Each function does what the command of its name does."""

from ..config.settings import Config
from ..system.errors import ConfigError, RunError
from .api import evaluate, export_onnx, resume, sweep, train

__all__ = [
    "Config",
    "ConfigError",
    "RunError",
    "evaluate",
    "export_onnx",
    "resume",
    "sweep",
    "train",
]
