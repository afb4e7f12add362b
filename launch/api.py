"""The Python entry point."""

import contextlib
import signal
from collections.abc import Callable, Iterable
from typing import Any

from ..protocol.config.fields import given
from ..protocol.config.settings import Config
from ..protocol.errors import ConfigError
from ..protocol.system.imports import named
from ..protocol.system.machine import require_training_system


def train(
    env: str | Callable[..., Any] | Config | None = None,
    config: Config | None = None,
    *,
    callback: Callable[[dict[str, Any]], bool | None] | None = None,
    allow: Iterable[str] = (),
    **settings: Any,
) -> dict[str, Any]:
    """Train a policy, and return the run's summary, whose `run_dir` is what `load_policy` takes.

    `env` is a Gymnasium id, `module:Id`, `module:callable`, or a callable that makes the
    environment; or pass only a `Config` whose `env` is set. Keywords are fields of `Config`, and
    override it. `callback` gets each line of metrics, and stops the run by returning True.
    `allow` lists modules that the run in `init_from` may name for its network.

    Raises ConfigError for bad input and RunError if the run fails. After Ctrl-C it saves, then
    raises KeyboardInterrupt.
    """
    require_training_system()
    from .run.run import start_run

    if isinstance(env, Config):
        env, config = None, env
    if not (env is None or isinstance(env, str) or callable(env)):
        raise ConfigError(
            f"env is {env!r:.60}, but each actor builds environments of its own. "
            "Pass an id, or the class or function that makes one."
        )
    with named(env) if callable(env) else contextlib.nullcontext(env) as name:
        settings = (given(config) if config else {}) | settings | ({"env": name} if name else {})
        outcome = start_run(Config(**settings), callback, allow=allow)
    if outcome.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if outcome.signal:
        raise SystemExit(128 + outcome.signal)
    return outcome.summary
