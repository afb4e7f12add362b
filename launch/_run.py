"""Setting a run up: the folder, the probe, the pools and the learner."""

import contextlib
import dataclasses
import logging
import os
import shlex
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..actors._probe import Probe
from ..protocol._addresses import Address
from ..protocol._config import Config, given, has_remote_pools
from ..protocol._config_file import read_settings
from ..protocol._errors import ConfigError
from ..protocol._keys import DEFAULT_KEY_FILE, read_or_create_key
from ..protocol._machine import keep_freed_memory, private_folder
from ..protocol._names import require_importable, user_modules
from . import _folder as folder
from . import _launchers as launchers
from . import _prepare as prepare
from ._api import Callback
from ._display import Display
from ._signals import Interrupted, StopSignals

if TYPE_CHECKING:
    from ..learner._learner import Learner
    from ..policy._checkpoint import Checkpoint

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
    factory: bytes | None = None,
    callback: Callback | None = None,
    *,
    quiet: bool = False,
) -> Outcome:
    started = time.monotonic()
    prepare.require_env(config)
    with Display(quiet=quiet) as display:
        source = _load(config.init_from) if config.init_from else None
        if source:
            inherited = {name: getattr(source.config, name) for name in _NETWORK_SETTINGS}
            lstm: dict[str, Any] = {"lstm": config.lstm or source.config.lstm}
            config = Config(**inherited | given(config) | lstm)
        with folder.new_folder(config) as run:
            return _run(config, run, display, started, source, factory, callback)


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
    from ..policy._checkpoint import load_checkpoint

    return load_checkpoint(run)


def _run(
    config: Config,
    run: Path,
    display: Display,
    started: float,
    source: "Checkpoint | None",
    factory: bytes | None = None,
    callback: Callback | None = None,
    *,
    resumed: bool = False,
) -> Outcome:
    _check_reach(config)
    try:
        with StopSignals() as signals, contextlib.ExitStack() as cleanup:
            private = private_folder()
            cleanup.callback(shutil.rmtree, private, ignore_errors=True)
            # The probe, the pool's import of torch and this process's own all run side by side.
            with Probe(prepare.as_probed(config), factory, _TRIAL_SECONDS) as probe:
                local = None
                if config.actors != 0:
                    local = launchers.local_pool(config, private / "learner", run / "logs", factory)
                    cleanup.callback(local.close)
                facts = probe.facts()
                config = prepare.complete(config, facts)
                configure_torch()
                from ._session import Session, build_learner

                trial = probe.trial(patience_seconds=0.5)
            for remark in (*trial.problems, *trial.remarks) if trial else ():
                log.warning("%s", remark)
            learner, why_no_gpu = cleanup.enter_context(
                build_learner(
                    config, facts.spaces, run, source, resumed, prepare.cpu_share(trial), started
                )
            )
            session = Session(learner, run, display, signals, callback, factory, local, why_no_gpu)
            cleanup.callback(session.close)
            if local:
                learner.hub.bind_private(str(private / "learner"))
            if has_remote_pools(config):
                config, remote = _open_to_pools(config, learner)
                session.launchers += [remote] if remote else []
            (run / "logs").mkdir(exist_ok=True)
            return Outcome(session.run(config), signals.received)
    except Interrupted as interruption:
        return Outcome({}, interruption.number)


def _check_reach(config: Config) -> None:
    if has_remote_pools(config):
        require_importable(config.env, "a remote pool")
        launchers.check_cluster(config)
    if config.listen:
        Address.parse(config.listen)
    if config.deterministic and config.seconds and not isinstance(config.steps, int):
        raise ConfigError(
            "deterministic is set, but seconds would decide the number of steps. Set steps."
        )


def _open_to_pools(config: Config, learner: "Learner") -> tuple[Config, launchers.Launcher | None]:
    """Listen, and return the settings with the port filled in, so that a resumed run reuses it."""
    key_file = config.key_file or DEFAULT_KEY_FILE
    key = read_or_create_key(key_file)
    bound = learner.hub.listen(Address.parse(config.listen or "0.0.0.0:0"), key)
    allow = [word for name in sorted(user_modules(config)) for word in ("--allow", name)]
    words = ["pronk", "actors", str(bound.for_others()), *allow]
    key_flag = f" --key-file {shlex.quote(key_file)}" if config.key_file else ""
    log.info("To add a host, copy %s to it and run:\n  %s%s", key_file, shlex.join(words), key_flag)
    if config.listen:
        config = dataclasses.replace(config, listen=str(bound))
    return config, launchers.remote_pools(config, bound.for_others(), key)
