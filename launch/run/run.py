"""Setting a run up: the folder, the probe, the pools and the learner."""

import contextlib
import dataclasses
import functools
import logging
import os
import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...config.fields import given
from ...config.references import overridden, require_secrets
from ...config.resolved import Settings
from ...config.resolving import resolve
from ...config.seal import Seal
from ...config.settings import Config, chosen_by_user
from ...system.imports import require_findable, shared
from ...system.machine import keep_freed_memory, private_folder, without_collections
from ...system.signals import Interrupted, StopSignals
from ...system.trust import Trust
from .. import folder
from ..cluster.pools import LocalPool
from ..cluster.remote import check_remote, open_to_pools
from ..display.display import Display
from . import prepare, scripts
from .received import check_received, seal_run, sealing_calls, without_calls
from .stored import require_no_loss, stored_config, supply_secrets_to_best, with_supplied_secrets

if TYPE_CHECKING:
    from ...policy.checkpoint import Checkpoint
    from .control import Callback

_DETERMINISTIC_TRIAL_SECONDS = 20.0
_NETWORK_SETTINGS = (
    "network",
    "hidden",
    "choose_from",
    "attention",
    "memory_reads",
    "memory",
    "lstm_size",
    "memory_window",
    "activation",
    "critic",
    "critic_norm",
    "critic_only",
    "max_entities",
    "distribution",
    "normalise_observations",
    "frame_stack",
)
log = logging.getLogger("pronk")


@dataclass(frozen=True)
class Outcome:
    summary: dict[str, Any]
    signal: int | None = None


@dataclass(frozen=True)
class Origin:
    """What a run starts from."""

    checkpoint: "Checkpoint | None" = None
    resumed: bool = False
    """Whether the checkpoint is the run's own."""
    trust: Trust | None = None
    """Set if the environment's settings are stored ones."""
    allow: frozenset[str] = frozenset()
    typed: frozenset[str] = frozenset()
    """The settings that must have an effect."""


def start_run(
    config: Config,
    callback: "Callback | None" = None,
    *,
    shown: int = logging.INFO,
    allow: Iterable[str] = (),
    typed: bool = False,
) -> Outcome:
    """`shown` is the lowest level of the messages that are printed.

    If the settings are as a user `typed` them, one that has no effect is refused.
    """
    started, names = time.monotonic(), prepare.typed_names(config) if typed else frozenset[str]()
    prepare.require_env(config)
    require_secrets(given(config))
    with Display(shown) as display:
        source = _load(config.init_from) if config.init_from else None
        if source and config.init_from:
            config = _inheriting(config, source.settings, Trust.of(config.init_from, allow))
        with shared(config.code_names), folder.new_folder(config) as run:
            origin = Origin(source, allow=frozenset(allow), typed=names)
            return _run(config, run, display, started, origin, callback)


def _inheriting(config: Config, source: Settings, trust: Trust) -> Config:
    """The settings, with those of the source's network wherever the user chose none."""
    chosen = chosen_by_user(config)
    if config.lstm:
        chosen["memory"] = "lstm"
    trust.check_parts(name for part, name in source.policy_parts.items() if part not in chosen)
    inherited = {name: getattr(source, name) for name in (*_NETWORK_SETTINGS, "policies")}
    return Config(**inherited | chosen)


def resume_run(
    name: str | Path,
    overrides: dict[str, Any],
    callback: "Callback | None" = None,
    *,
    shown: int = logging.INFO,
    allow: Iterable[str] = (),
    replay_calls: bool | None = None,
    whole_tables: bool = False,
) -> Outcome:
    """With `whole_tables`, a table such as `env_kwargs` replaces the stored one."""
    started = time.monotonic()
    with Display(shown) as display, folder.existing_folder(name) as run:
        source = _load(run) if any(run.glob("checkpoints/*.safetensors")) else None
        if source is None:
            require_no_loss(run)
        stored, trust = (
            stored_config(run, source.settings if source else None),
            Trust.of(run, allow),
        )
        stored |= overrides if whole_tables else {}
        config = Config(**overridden(stored, overrides))
        source = source and with_supplied_secrets(source, config)
        if source and (summary := _summary_if_finished(run, config, source)):
            log.info(
                "%s is finished, at %s steps. To go on, raise %s.",
                run,
                f"{summary['steps']:,}",
                f"--{summary['stopped_by'].replace('_', '-')}",
            )
            return Outcome(summary)
        # A run with a checkpoint has had its lesson, and needs its teacher no more.
        names = (dataclasses.replace(config, imitate=None) if source else config).code_names
        require_findable(names, "pronk resume")
        check_received(Seal(run), stored, overrides, source, replay_calls)
        require_secrets(given(config))
        source = without_calls(source) if source and replay_calls is False else source
        configure_torch()
        trust.check_parts(config.own_parts.values())
        scripts.check_stored_scripts(config, trust, teaches=source is None)
        origin = Origin(source, resumed=True, trust=trust)
        if source is None:
            log.info("%s stopped before its first checkpoint, so it starts again.", run)
            first = _load(config.init_from) if config.init_from else None
            origin = Origin(first, trust=trust, allow=trust.allow)
        with shared(names):
            return _run(config, run, display, started, origin, callback)


def _summary_if_finished(run: Path, config: Config, source: "Checkpoint") -> dict[str, Any] | None:
    from ...learner.checkpoints import resumed_progress

    settings = resolve(config, "discrete")
    goal = resumed_progress(source, settings).goal_reached(settings)
    if goal and (summary := folder.read_summary(run)).get("stopped_by") not in (
        None,
        "error",
        "signal",
    ):
        return summary | {
            "stopped_by": goal,
            "steps": source.progress["steps"],
            "run_dir": str(run),
        }
    return None


def configure_torch() -> None:
    """Call before importing torch. Threads that spin while idle would take the actors' cores."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    keep_freed_memory()


def _load(run: str | Path) -> "Checkpoint":
    configure_torch()
    with without_collections():
        from ...policy.checkpoint import load_checkpoint

    return load_checkpoint(run)


def _run(
    config: Config,
    run: Path,
    display: Display,
    started: float,
    origin: Origin,
    callback: "Callback | None" = None,
) -> Outcome:
    source, resumed = origin.checkpoint, origin.resumed
    expected = source.spaces if source and resumed else None
    configure_torch()
    check_remote(config)
    prepare.require_fixed_length(config)
    # What the trial sees can change the spaces, so it must not depend on the machine's speed.
    seconds = _DETERMINISTIC_TRIAL_SECONDS if config.deterministic else prepare.TRIAL_SECONDS
    try:
        with StopSignals() as signals, contextlib.ExitStack() as cleanup:
            socket = private_folder() / "learner"
            cleanup.callback(shutil.rmtree, socket.parent, ignore_errors=True)
            teaches = bool(config.imitate and not resumed)

            def start_pool() -> LocalPool | None:
                if config.actors == 0:
                    return None
                pool = LocalPool(config, socket, run / "logs")
                return cleanup.enter_context(contextlib.closing(pool))

            # The probe, the pool's import of torch and this process's own all run side by side.
            orders = {} if teaches else prepare.standing_by(config)
            with contextlib.ExitStack() as probing:
                probe = probing.enter_context(
                    prepare.start_probe(
                        config, seconds, expected=expected, trust=origin.trust, **orders
                    )
                )
                # A pool would give up waiting during a lesson, so it is started afterwards.
                local = None if teaches else start_pool()
                facts = probe.facts(config.stall_seconds)
                prepare.check_settings(config, facts, origin.typed)
                if not resumed:
                    prepare.require_room_for_a_batch(prepare.complete(config, facts))
                prepare.check_evaluation(config, facts, origin.trust)
                scripts.check_combination(config, facts, origin.trust)
                with without_collections():
                    from .assembly import assemble
                    from .session import Session

                trial = probe.trial(patience_seconds=2 * seconds)
                if facts.stands_by and local:
                    cleanup.push(probing.pop_all())
                    local.adopt(probe.child)
            # Against a fixed opponent, the mean return is meaningful even in a zero-sum game.
            if trial and config.opponent:
                trial = dataclasses.replace(trial, game=None)
            sized = functools.partial(prepare.complete, config, facts)
            if trial and resumed:  # Training may have seen a rare key that a short trial misses.
                trial = dataclasses.replace(trial, missing_keys=())
            prepare.check_trial(sized(False), trial)
            for remark in prepare.remarks(config, facts, trial):
                log.warning("%s", remark)
            share, before = prepare.cpu_share(trial), time.monotonic()
            source = scripts.starting_policy(
                sized(False), facts.spaces, source, origin.allow, run, resumed=resumed
            )
            if teaches:  # The lesson is no part of the run's budget of seconds.
                local, started = start_pool(), started + time.monotonic() - before
            parts = cleanup.enter_context(assemble(sized, facts, source, resumed, share, started))
            settings, progress, seal = parts.learner.settings, parts.learner.progress, Seal(run)
            if resumed:
                supply_secrets_to_best(run, config)
            callback = sealing_calls(callback, seal, settings, progress)
            zero_sum = bool(trial and trial.game == "zero-sum")
            session = Session(parts, run, display, signals, callback, local, zero_sum=zero_sum)
            cleanup.callback(session.close)
            if local:
                parts.server.bind_private(str(socket))
            if settings.has_remote_pools:
                settings, remote = open_to_pools(settings, parts.server)
                session.launchers += [remote] if remote else []
            seal_run(seal, settings, progress)
            (run / "logs").mkdir(exist_ok=True)
            return Outcome(session.run(settings), signals.received)
    except Interrupted as interruption:
        return Outcome({}, interruption.number)
