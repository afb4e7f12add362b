"""The Python entry point."""

import signal
import sys
from collections.abc import Callable
from typing import Any

from ..protocol._config import Config, given
from ..protocol._errors import ConfigError
from ..protocol._machine import require_training_system
from ..protocol._names import UNNAMED

Callback = Callable[[dict[str, Any]], bool | None]


def train(
    env: str | Callable[..., Any] | Config | None = None,
    config: Config | None = None,
    *,
    callback: Callback | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train a policy, and return the run's summary, whose `run_dir` is what `load_policy` takes.

    `env` is a Gymnasium id, `module:Id`, `module:callable`, or a callable that makes the
    environment; or pass only a `Config` whose `env` is set. Keywords are fields of `Config`, and
    override it. `callback` gets each line of metrics, and stops the run by returning True.

    Raises ConfigError for bad input and RunError if the run fails. After Ctrl-C it saves, then
    raises KeyboardInterrupt.
    """
    require_training_system()
    from ._run import start_run

    if isinstance(env, Config):
        env, config = None, env
    factory = None
    if callable(env):
        env, factory = _name_of(env), _pickled(env)
    elif env is not None and not isinstance(env, str):
        raise ConfigError(
            f"env is {env!r:.60}, but each actor builds environments of its own. "
            "Pass an id, or the class or function that makes one."
        )
    settings = (given(config) if config else {}) | settings | ({"env": env} if env else {})
    outcome = start_run(Config(**settings), factory, callback)
    if outcome.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if outcome.signal:
        raise SystemExit(128 + outcome.signal)
    return outcome.summary


def _name_of(factory: Callable[..., Any]) -> str:
    """The name by which other processes can import the callable, or else a label."""
    module, name = getattr(factory, "__module__", ""), getattr(factory, "__qualname__", "callable")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is factory:
        return f"{module}:{name}"
    return UNNAMED + name


def _pickled(factory: Callable[..., Any]) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(factory)
    except Exception as error:
        raise ConfigError(
            f"The environment's callable cannot be sent to the actors: {error}. Have it create "
            "what it needs itself, instead of capturing open files, locks or connections."
        ) from None
