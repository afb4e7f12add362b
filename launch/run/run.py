"""Setting a run up: the folder, the probe, the pools and the learner."""

import contextlib
import logging
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...protocol.config.fields import given
from ...protocol.config.files import read_settings
from ...protocol.config.settings import Config
from ...protocol.errors import ConfigError
from ...protocol.system.imports import require_importable
from ...protocol.system.machine import keep_freed_memory, private_folder
from ...protocol.system.signals import Interrupted, StopSignals
from .. import folder
from ..cluster.pools import LocalPool
from ..cluster.remote import check_remote, open_to_pools
from ..monitoring.display import Display
from . import prepare

if TYPE_CHECKING:
    from ...policy.checkpoint import Checkpoint
    from .session import Callback

_TRIAL_SECONDS = 0.25
_NETWORK_SETTINGS = (
    "network", "hidden", "lstm", "lstm_size", "normalise_observations", "frame_stack",
)  # fmt: skip
log = logging.getLogger("pronk")


@dataclass(frozen=True)
class Outcome:
    summary: dict[str, Any]
    signal: int | None = None


def start_run(
    config: Config,
    callback: "Callback | None" = None,
    *,
    quiet: bool = False,
) -> Outcome:
    started = time.monotonic()
    prepare.require_env(config)
    with Display(quiet=quiet) as display:
        source = _load(config.init_from) if config.init_from else None
        if source:
            inherited = {name: getattr(source.settings, name) for name in _NETWORK_SETTINGS}
            lstm: dict[str, Any] = {"lstm": config.lstm or source.settings.lstm}
            config = Config(**inherited | given(config) | lstm)
        with folder.new_folder(config) as run:
            return _run(config, run, display, started, source, callback)


def resume_run(name: str, overrides: dict[str, Any]) -> Outcome:
    started = time.monotonic()
    with Display() as display, folder.existing_folder(name) as run:
        config = Config(**read_settings(run / folder.CONFIG) | overrides)
        require_importable(config.env, "pronk resume")
        if any((run / "checkpoints").glob("step-*")):
            return _run(config, run, display, started, _load(run), resumed=True)
        log.info("%s stopped before its first checkpoint, so it starts again.", run)
        source = _load(config.init_from) if config.init_from else None
        return _run(config, run, display, started, source)


def configure_torch() -> None:
    """Call before importing torch. Threads that spin while idle would take the actors' cores."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    keep_freed_memory()


def _load(run: str | Path) -> "Checkpoint":
    configure_torch()
    from ...policy.checkpoint import load_checkpoint

    return load_checkpoint(run)


def _run(
    config: Config,
    run: Path,
    display: Display,
    started: float,
    source: "Checkpoint | None",
    callback: "Callback | None" = None,
    *,
    resumed: bool = False,
) -> Outcome:
    check_remote(config)
    if config.deterministic and config.seconds and not isinstance(config.steps, int):
        raise ConfigError(
            "deterministic is set, but seconds would decide the number of steps. Set steps."
        )
    try:
        with StopSignals() as signals, contextlib.ExitStack() as cleanup:
            socket, local = private_folder() / "learner", None
            cleanup.callback(shutil.rmtree, socket.parent, ignore_errors=True)
            # The probe, the pool's import of torch and this process's own all run side by side.
            with prepare.start_probe(config, _TRIAL_SECONDS) as probe:
                if config.actors != 0:
                    local = LocalPool(config, socket, run / "logs")
                    cleanup.callback(local.close)
                facts = probe.facts(config.stall_seconds)
                settings = prepare.complete(config, facts)
                configure_torch()
                from .assembly import assemble
                from .session import Session

                trial = probe.trial(patience_seconds=0.5)
            for remark in (*trial.problems, *trial.remarks) if trial else ():
                log.warning("%s", remark)
            share = prepare.cpu_share(trial)
            parts = cleanup.enter_context(
                assemble(settings, facts.spaces, source, resumed, share, started)
            )
            session = Session(parts, run, display, signals, callback, local)
            cleanup.callback(session.close)
            if local:
                parts.server.bind_private(str(socket))
            if settings.has_remote_pools:
                settings, remote = open_to_pools(settings, parts.server)
                session.launchers += [remote] if remote else []
            (run / "logs").mkdir(exist_ok=True)
            return Outcome(session.run(settings), signals.received)
    except Interrupted as interruption:
        return Outcome({}, interruption.number)
