"""The Python entry points. Each imports what it needs, so that help and errors are quick."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config.fields import ARGUMENTS, TABLES, given
from ..config.parsing import check_name, parse_setting
from ..config.references import overridden
from ..config.settings import Config, with_stored
from ..config.values import positive
from ..system.errors import ConfigError
from ..system.files import check_output
from ..system.imports import named, shared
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

    - `env`: an id, `module:Id`, `module:callable`, or a callable that makes the environment. A list
      of those is several tasks. Or pass only a `Config` whose `env` is set.
    - `config`: settings to start from.
    - `callback`: gets each line of metrics but the last, and stops the run by returning True. One
      with two required parameters also gets a `Control`, which steers the run.
    - `seeds`: train this many runs side by side, 100 at most, with no callback. The result then has
      `run_dir`, and their summaries in the list `seeds`.
    - `allow`: modules that the run in `init_from` or `imitate` may name for its network.
    - `quiet`: show only warnings.
    - `settings`: any in docs/api/settings.md. They override `config`; `env_kwargs` and
      `eval_env_kwargs` do so key by key.

    The summary's keys are in docs/api/metrics.md. Bad input raises `ConfigError`, and a failed run
    `RunError`. After Ctrl-C it saves, and then raises `KeyboardInterrupt`.
    """
    with _asked(env, config, settings) as asked:
        if seeds is not None:
            count = positive("seeds", int, seeds)
            _require_no_callback(callback)
            from .sweeping.seeds import start_seeds

            with Display(_shown(quiet)):
                return start_seeds(asked, count, allowed_modules(allow))
        from .run.run import start_run

        return _summary(
            start_run(
                asked, callback, shown=_shown(quiet), allow=allowed_modules(allow), typed=True
            )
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
    """Continue a run from its newest sound checkpoint, and return its summary.

    - `run`: a run folder, or a folder of several seeds.
    - `callback`, `quiet`: as for `train`.
    - `allow`: modules whose code the run may name, beyond those that are trusted anyway.
    - `replay_calls`: whether stored calls of the environment are repeated. By default only your own
      are.
    - `settings`: those that docs/api/commands.md#pronk-resume lists. `steps` and `seconds` are
      totals for the whole run. `env_kwargs` and `eval_env_kwargs` add to the run's own, and
      `wrappers` replace them, which is how you supply its secrets.

    Environments start afresh, and a learner that listened takes the same port again.

    - A run that has reached its goal is left exactly as it is, until you raise that goal.
    - If only `best.safetensors` is sound, the run goes on from that policy with a new optimiser.
    - A stored `best` is replaced only by a policy that beats or matches it.
    - An edited `config.toml` is honoured. If the file is cut short or missing, the checkpoint's
      settings make up for what it lacks, and a warning says so.
    - A run keeps the image axes, the handling of masks and the Atari preprocessing that it was
      trained with.
    - A run that was killed before its first checkpoint starts again. If its summary or metrics show
      that it had checkpoints, and they are gone, it is refused and left as it is.
    """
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

    - `run`: a run, a checkpoint, "random", or a function from an observation to an action, itself
      or as `module:callable`. A list of those is compared with its first.
    - `episodes`: how many to play. One copy of the environment plays them in turn, so one that
      goes through recorded days plays each. An ALE game, EnvPool and a vector environment of your
      own class play up to 64 at once. With several agents, an episode is a whole game.
    - `max_steps`: cut an episode after this many steps.
    - `greedy`: take the most likely actions. Otherwise they are sampled, as in training.
    - `best`: use the best policy, and not the latest.
    - `seed`: each episode's seed follows from this and its number, so separate calls meet the same
      episodes. ALE and a vector environment of your own are seeded only once, so there that holds
      for each environment's first episode. EnvPool is built anew for each 64 episodes.
    - `env`: one of the run's tasks, or any environment with the same spaces. Pass it again for a
      run that trained on a lambda.
    - `env_kwargs`, `log_info`: add to those in the checkpoint. An edited `config.toml` is ignored,
      with a warning.
    - `wrappers`: replace the run's. Its `train_wrappers` are left out unless you name them here.
    - `max_entities`: make room for more entities in a Sequence than the run had.
    - `opponent`: who plays the other side, named as `run` is. A run's own `opponent` is not used
      unless you name it. A game in which the policy's side takes no part is left out.
    - `video`: an .mp4 or .gif file to record. It needs the `video` extra.
    - `csv`: a file that gets each episode's return, steps and last `info` values.
    - `allow`: as for `resume`.

    The result has `episodes`, `returns`, `mean_return` with its 95% `confidence_interval`,
    `std_return`, `min_return`, `max_return`, `mean_episode_steps`, `capped_episodes` and
    `broken_episodes`, which met a NaN or an infinity and count like any other. `info`
    holds the means of the episodes' last `log_info` values. Where they apply, it also has `costs`
    and `limits` as in the metrics, `tasks`, `agents`, `seeds`, the run's own scores as
    `in_training`, and `win_rate`, `draw_rate` and `loss_rate`, each with Wilson's 95% `_interval`.

    For a list, the result has `policies`, each with its `name` and those figures, and
    `differences`, each with `name`, `against`, `mean`, `confidence_interval` and `differs`. That
    interval is Student's, over the differences between episodes with the same seed.
    Under limits, `by_limits` is 1 or -1 if those alone make it better or worse. `same_episodes`
    says whether the seeds fix the episodes, which two copies are tried for, over 50 random steps.
    All play in the first run's environment. Each run keeps its own wrappers and frame stack, and a
    warning names one whose wrappers or arguments differ.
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
    from ..actors.dialling.port import closing_ports
    from ..policy.restoring import open_policy
    from .playing.comparing import score_entrants
    from .playing.entrants import entrants_of, is_script
    from .playing.episodes import Plan
    from .playing.evaluate import check_opponent, score_policy
    from .playing.stored import open_to_play
    from .run.baselines import without_policy

    with Display(), closing_ports(), contextlib.ExitStack() as held:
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
    sampled: bool = False,
    episodes: int = 20,
    agent: str | None = None,
    task: str | None = None,
    allow: Iterable[str] = (),
) -> dict[str, Any]:
    """Write a run's policy as an ONNX model, and return the types and shapes of its tensors.

    `onnx` is the file to write. `run`, `best`, `agent`, `task` and `allow` are as for
    `load_policy`. The result has the tables `inputs` and `outputs`. Every tensor has a leading
    batch axis.

    The model's action is greedy, or with `sampled` is drawn as in training. Some policies need
    their randomness, so the policy also plays `episodes` both ways, in another process and for at
    most a minute. The result then has `greedy_return`, `sampled_return` and `differs`, or else the
    reason under `not_played`. With 0, no environment is built.

    - The input `observation` is raw. A Dict or Tuple has one input for each leaf, named by its
      path. A float64 one is float32 here, unless that would blur a small signal on a large offset.
    - Each feature of a Sequence is an input `[batch, entities, ...]`, such as
      `observation.orders.price`. The booleans `present.orders` `[batch, entities]` say which rows
      count. A Graph is the two sequences `nodes` and `edges`, and the latter's features are `links`
      and `features`. A Text is its bytes in UTF-8, filled up with zeros.
    - The input `mask` is true for each legal option. It exists for masks that are not part of the
      observation.
    - With a memory, the input `state` is zeros at an episode's start, and then the last output
      `next_state`. If the memory reads rewards, the input `reward` is that of the last step.
    - With `sampled`, the input `noise` takes standard normal numbers, drawn anew for each step.
      Zeros give the greedy action. A `distribution` of your own is refused.
    - The output `action` lies within its bounds. There is one for each leaf.
    - The output `value` is what `Policy.value` gives. A run with `critic_only` has none.
    """
    return export(run, onnx, best, sampled, episodes, agent, task, allow)


def export(
    run: str | Path,
    path: str | Path,
    best: bool,
    sampled: bool,
    episodes: int,
    agent: str | None,
    task: str | None,
    allow: Iterable[str],
    *,
    as_c: bool = False,
) -> dict[str, Any]:
    from ..policy.restoring import open_policy, single_policy
    from .playing.export import write_model
    from .playing.greedy_gap import measuring_greedy_gap

    require_one_seed(run)
    count = 0 if str(episodes) == "0" else positive("episodes", int, episodes)
    allow = allowed_modules(allow)
    with Display(), contextlib.ExitStack() as playing:
        checkpoint = single_policy(open_policy(run, best=best, allow=allow), agent, task)
        gap = dict
        if count and not checkpoint.settings.dials_in:
            measuring = measuring_greedy_gap(run, count, best=best, task=task, allow=allow)
            gap = playing.enter_context(measuring)
        return write_model(checkpoint, Path(path).expanduser(), sampled=sampled, as_c=as_c) | gap()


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

    - `env`, `config`, `allow`, `quiet`, `settings`: as for `train`. `run_dir` is the sweep's
      folder; name it again to go on.
    - `vary`: maps a setting to a list of values, or to a range as "LOW:HIGH" or (low, high). It
      also takes the texts of `--vary`. Ends that are a factor of five or more apart are sampled
      logarithmically. So is 1 - x for `gamma` and `gae_lambda`, and the sizes of unrolls and
      batches double from the low end.
    - `trials`: how many, 10,000 at most. The default is the whole grid, or 20 with a range.
    - `seeds`: runs for each trial, 100 at most. Each is a run folder, `trial-N-seed-S`.
    - `output`: a settings file that gets the best settings.

    The result has `run_dir`, `best` (the varied settings), `best_score`, `best_fresh_score`,
    `importance` and `trials`. Each trial has its `number`, `settings`, `state`, `score`, `scores`,
    `runs` and `problem`.

    A trial's score is the mean over its seeds of the last 100 training returns. It is
    `best_eval_return` where there is one, and in self-play the win rate against a random player.
    With several tasks, each task's score is divided by its entry in `task_scales`, which is the
    root mean square of its training returns at the first reading that is not zero. At the end, each
    of the winner's runs plays 50 fresh episodes, and `best_fresh_score` is their mean. It is None
    if those runs are gone or cannot be played.

    Once three trials have finished, a trial is stopped after 30% of a run if its best score so far
    lies in the lowest quarter of what those had reached by then. A trial that fails is listed with
    its reason, and the sweep goes on.

    One trial runs for each core, or for each `actors` cores, within 1 GB of memory each. A GPU gets
    one trial at a time if the network is convolutional, your own, inherited by `init_from` or over
    200,000 parameters, or if `device` is `cuda`. A GPU is retired if it fails, or if others hold
    over half of its memory when a trial runs out, and its trial runs again. After the last GPU,
    `auto` takes the cores, and a named device stops the sweep. That has not been tried on a GPU.
    """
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
        asked = Config(**overridden(given(config) if config else {}, settings | tables | chosen))
        yield with_stored(asked, config.from_stored_run - settings.keys() if config else ())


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
