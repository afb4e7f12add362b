"""The Python entry points. Each imports what it needs, so that help and errors are quick."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config.fields import ARGUMENTS, TABLES, check_name, given, parse_setting
from ..config.references import overridden
from ..config.settings import Config
from ..config.values import positive
from ..system.errors import ConfigError
from ..system.files import check_output
from ..system.imports import named, shared
from ..system.machine import require_training_system
from ..system.signals import stopped_by
from ..system.trust import allowed_modules
from .display.display import Display
from .folder import planned_seeds, require_one_seed, seed_folders

if TYPE_CHECKING:
    from .run.control import Callback
    from .run.run import Outcome

Env = str | Callable[..., Any]
Player = str | Path | Callable[..., Any]
RESUME_SETTINGS = (
    "steps",
    "seconds",
    "stop_at_return",
    "checkpoint_seconds",
    "eval_seconds",
    "eval_steps",
    "max_entities",
    "actors",
    "device",
    "learner_threads",
    "stall_seconds",
    "listen",
    "key_file",
    "hosts",
    "cluster",
    "wandb",
    *ARGUMENTS,
)


def train(
    env: Env | Sequence[Env] | Config | None = None,
    config: Config | None = None,
    *,
    callback: "Callback | None" = None,
    seeds: int | None = None,
    allow: Iterable[str] = (),
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train a policy, and return the run's summary, whose `run_dir` is what `load_policy` takes.

    `env` is an id, `module:Id`, `module:callable`, or a callable that makes the environment. A
    list of those is several tasks. Or pass only a `Config` whose `env` is set. Keywords are fields
    of `Config`, and override it; `env_kwargs` and `eval_env_kwargs` do so key by key.
    `callback` gets each line of metrics, and stops the run by returning True; one with two
    parameters also gets a handle that steers the run.
    `allow` lists modules that the run in `init_from` or `imitate` may name for its network.
    With `seeds`, that many runs train side by side, and the result lists their summaries under
    `seeds`.

    Raises ConfigError for bad input and RunError if the run fails. After Ctrl-C it saves, then
    raises KeyboardInterrupt.
    """
    require_training_system()
    with _asked(env, config, settings) as asked:
        if seeds is not None:
            count = positive("seeds", int, seeds)
            _require_no_callback(callback)
            from .sweeping.seeds import start_seeds

            with Display(_shown(quiet)):
                return start_seeds(asked, count, allowed_modules(allow))
        from .run.run import start_run

        return _summary(
            start_run(asked, callback, shown=_shown(quiet), allow=allowed_modules(allow))
        )


def resume(
    run: str | Path,
    *,
    callback: "Callback | None" = None,
    allow: Iterable[str] = (),
    replay_calls: bool | None = None,
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Continue a run as `train` would, and return its summary. `steps` and `seconds` are totals.

    `env_kwargs` and `eval_env_kwargs` add to the run's own, and supply its secrets. `replay_calls`
    says whether stored calls of the environment are repeated; by default only your own are.
    """
    require_training_system()
    for name in settings:
        check_name(name)
        if name not in RESUME_SETTINGS:
            raise ConfigError(
                f"resume cannot change {name}. Edit the run's config.toml, or start a new run "
                "from it with init_from."
            )
    overrides = {name: parse_setting(name, value) for name, value in settings.items()}
    from .run.run import resume_run

    shown, allow = _shown(quiet), allowed_modules(allow)
    if planned_seeds(run):
        _require_no_callback(callback)
        from .sweeping.seeds import resume_seeds

        with Display(shown):
            return resume_seeds(run, overrides, allow, replay_calls)
    return _summary(
        resume_run(run, overrides, callback, shown=shown, allow=allow, replay_calls=replay_calls)
    )


def evaluate(
    run: Player | Sequence[Player],
    *,
    episodes: int = 20,
    max_steps: int = 27_000,
    greedy: bool = False,
    best: bool = False,
    seed: int = 0,
    env: Env | None = None,
    env_kwargs: Mapping[str, Any] | str | None = None,
    wrappers: Sequence[Env] | str | None = None,
    log_info: Iterable[str] = (),
    max_entities: int | None = None,
    opponent: Player | None = None,
    video: str | Path | None = None,
    csv: str | Path | None = None,
    allow: Iterable[str] = (),
) -> dict[str, Any]:
    """Score a policy on fresh episodes, and return what `pronk eval --json` prints.

    `run` is a run, "random", or a function from an observation to an action, itself or as
    module:callable. A list of those is compared with its first, on the same episodes.
    `env` picks a task or another environment. `env_kwargs` and `log_info` add to the run's own,
    and `wrappers` replace them. `opponent` names a policy as `run` does.
    `csv` gets a row for each episode.
    """
    counts = positive("episodes", int, episodes), positive("max_steps", int, max_steps)
    seed, allow = parse_setting("seed", seed), allowed_modules(allow)
    changes = {"env_kwargs": env_kwargs or {}, "log_info": log_info}
    changes |= {} if wrappers is None else {"wrappers": wrappers}
    changes |= {} if max_entities is None else {"max_entities": max_entities}
    changes = {name: parse_setting(name, value) for name, value in changes.items()}
    if table := _path(csv):
        check_output(table)
    several = isinstance(run, list | tuple)
    from ..policy.saved import open_policy
    from .playing.comparing import score_entrants
    from .playing.entrants import entrants_of, is_script
    from .playing.episodes import Plan
    from .playing.evaluate import check_opponent, score_policy
    from .playing.stored import open_to_play
    from .run.baselines import without_policy

    with Display(), contextlib.ExitStack() as held:
        names = [held.enter_context(_policy_name(x)) for x in (run if several else [run])]
        if not names:
            raise ConfigError("No policy is named. Give a run, random or module:callable.")
        if video and (several or seed_folders(names[0])):
            raise ConfigError("A video shows one policy. Name only one, or leave the video out.")
        env_name = held.enter_context(_named(env))

        def without_run() -> Any:
            config = Config(env=env_name or "", **changes)
            with shared(config.code_names):
                return without_policy(config)

        entrants = entrants_of(
            names,
            lambda name: open_to_play(name, best=best, allow=allow, env=env_name, **changes),
            without_run,
        )
        policies = [policy for entrant in entrants for policy in entrant.policies.values()]
        rival: Any = None if opponent is None else held.enter_context(_policy_name(opponent))
        if rival and not (rival == "random" or is_script(rival)):
            require_one_seed(rival)
            rival = open_policy(rival, best=False, allow=allow)
            for policy in policies:
                check_opponent(policy, rival, by_name=env is None)
        plan = Plan(*counts, greedy, seed)
        if several or seed_folders(names[0]):
            result = score_entrants(entrants, plan, rival, table)
            return result if several else result["policies"][0]
        outputs: dict[str, Any] = {"video": _path(video), "table": table}
        return score_policy(policies[0], plan, opponent=rival, script=entrants[0].script, **outputs)


def export_onnx(
    run: str | Path,
    onnx: str | Path,
    *,
    best: bool = False,
    agent: str | None = None,
    task: str | None = None,
    allow: Iterable[str] = (),
) -> dict[str, Any]:
    """Write a run's policy to the file `onnx`. Return the model's `inputs` and `outputs`."""
    from ..policy.saved import open_policy, single_policy
    from .playing.export import write_onnx

    require_one_seed(run)
    with Display():
        checkpoint = single_policy(open_policy(run, best=best, allow=allow), agent, task)
        return write_onnx(checkpoint, Path(onnx).expanduser())


def sweep(
    env: Env | Sequence[Env] | Config | None = None,
    config: Config | None = None,
    *,
    vary: Mapping[str, Any] | Iterable[str] = (),
    trials: int | None = None,
    seeds: int = 1,
    output: str | Path | None = None,
    allow: Iterable[str] = (),
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Search for good settings, and return what `pronk sweep --json` prints.

    `vary` maps a setting to a list of values, or to a range as "LOW:HIGH" or (low, high). It also
    takes the texts of `--vary`. `run_dir` is the sweep's folder; name it again to go on.
    `output` gets the best settings. The rest is as for `train`.
    """
    require_training_system()
    from .sweeping.space import Search

    with _asked(env, config, settings) as asked, Display(_shown(quiet)):
        search = Search.of(asked, vary, trials, positive("seeds", int, seeds))
        from .sweeping.sweep import run_sweep

        return run_sweep(search, _path(output), allowed_modules(allow))


@contextlib.contextmanager
def _asked(env: Any, config: Config | None, settings: dict[str, Any]) -> Iterator[Config]:
    if isinstance(env, Config):
        env, config = None, env
    with contextlib.ExitStack() as names:
        listed = env if isinstance(env, list | tuple) else [env]
        tasks = [names.enter_context(_named(task)) for task in listed]
        chosen: dict[str, Any] = {"env": tasks} if tasks != [None] and tasks != [""] else {}
        tables = {name: parse_setting(name, settings[name]) for name in TABLES if name in settings}
        yield Config(**overridden(given(config) if config else {}, settings | tables | chosen))


def _named(env: Any) -> contextlib.AbstractContextManager[Any]:
    if not (env is None or isinstance(env, str) or callable(env)):
        raise ConfigError(
            f"env is {env!r:.60}, but each actor builds environments of its own. "
            "Pass an id, or the class or function that makes one."
        )
    return named(env) if callable(env) else contextlib.nullcontext(env)


def _policy_name(policy: Any) -> contextlib.AbstractContextManager[str]:
    if not (callable(policy) or isinstance(policy, str | os.PathLike)):
        raise ConfigError(
            f"{policy!r:.60} is no policy. Pass a run's folder, 'random', or a function from an "
            "observation to an action."
        )
    return named(policy) if callable(policy) else contextlib.nullcontext(os.fspath(policy))


def _require_no_callback(callback: object) -> None:
    if callback is not None:
        raise ConfigError(
            "Each seed trains in a process of its own, where a callback cannot follow it. "
            "Leave the callback out, or train the seeds one by one."
        )


def _path(name: str | Path | None) -> Path | None:
    return None if name is None else Path(name).expanduser()


def _shown(quiet: bool) -> int:
    return logging.WARNING if quiet else logging.INFO


def _summary(outcome: "Outcome") -> dict[str, Any]:
    if outcome.signal:
        raise stopped_by(outcome.signal)
    return outcome.summary
