"""Claiming a run folder, so that no two runs ever share one."""

import contextlib
import itertools
import json
import os
import re
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from ..config.fields import Fields, given
from ..config.files import settings_text
from ..config.resolved import Settings
from ..config.seal import SEAL
from ..system.errors import ConfigError, shell_word
from ..system.files import write_atomically
from ..system.locks import LOCK_FILE, folder_lock
from ..system.trust import SEEDS

CONFIG, SUMMARY, SWEEP = "config.toml", "summary.json", "sweep.json"
_END = "\n# The end. Without this line, a file with its last entry removed would look cut short.\n"
MOST_SEEDS = 100
_RUN_FILES = (CONFIG, SUMMARY, SEEDS, "metrics.jsonl", "checkpoints")


def create(settings: Fields, kind: str = "") -> Path:
    """`run_dir`, or else a new folder whose name starts with `kind`."""
    try:
        run = Path(settings.run_dir or _unused_folder(settings.tasks[0], kind)).expanduser()
        run.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(
            f"Cannot create the run folder {error.filename}: {error.strerror}. Set another run_dir."
        ) from None
    return run


@contextlib.contextmanager
def new_folder(settings: Fields) -> Iterator[Path]:
    """Hold a fresh folder. If the run is refused before it starts, none is left behind."""
    made = not (settings.run_dir and os.path.exists(os.path.expanduser(settings.run_dir)))
    run = create(settings)
    with contextlib.ExitStack() as last, locked(run):
        if any((run / name).exists() for name in _RUN_FILES):
            raise ConfigError(
                f"{run} already holds a run. Continue it with pronk resume {shell_word(run)}, "
                "or set another run_dir."
            )
        try:
            yield run
        finally:
            if not ((run / CONFIG).exists() or any(run.glob(f"seed-*/{CONFIG}"))):
                for name in SEAL, SEEDS:
                    with contextlib.suppress(OSError):
                        (run / name).unlink()
                for folder in [run / "checkpoints", run / "logs", run / "snapshots"] + [run] * made:
                    _remove_if_empty(folder)
                # The lock's file is removed only when the lock is released.
                if made and (run / LOCK_FILE).exists():
                    last.callback(_remove_if_empty, run)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


@contextlib.contextmanager
def existing_folder(name: str | Path) -> Iterator[Path]:
    run = Path(name).expanduser()
    with locked(run if (run / "checkpoints").is_dir() else require_run(name)):
        for path in run / "logs", *run.glob("logs/*.log"):
            if path.is_symlink() and not path.is_dir():
                path.unlink()  # Logs are not to be written through someone else's link.
        yield run


def require_run(name: str | Path) -> Path:
    run = Path(name).expanduser()
    if not (run / CONFIG).is_file():
        raise ConfigError(f"{run} is not a run folder: it has no {CONFIG}. Check the path.")
    return run


class _Seeds(msgspec.Struct):
    format: Literal[1]
    seeds: Annotated[list[Annotated[int, msgspec.Meta(ge=0)]], msgspec.Meta(max_length=MOST_SEEDS)]


def write_seeds(run: Path, seeds: list[int]) -> None:
    write_atomically(run / SEEDS, msgspec.json.encode(_Seeds(1, seeds)) + b"\n")


def planned_seeds(name: str | Path) -> dict[int, Path]:
    """Each seed's folder, if this is the folder of a run with several. Some may not exist yet."""
    run = Path(name).expanduser()
    if not (run / SEEDS).is_file():
        return {}
    try:
        seeds = msgspec.json.decode((run / SEEDS).read_bytes(), type=_Seeds).seeds
    except (OSError, ValueError) as error:
        raise ConfigError(f"{run / SEEDS} is damaged ({error}). Name each seed's folder.") from None
    return {seed: run / f"seed-{seed}" for seed in seeds}


def seed_folders(name: str | Path) -> list[Path]:
    """Those of them that have started."""
    return [path for path in planned_seeds(name).values() if (path / CONFIG).is_file()]


def require_one_seed(name: str | Path) -> None:
    if folders := seed_folders(name):
        raise ConfigError(f"{name} holds several seeds. Name one, such as {folders[0]}.")


def config_text(settings: Fields, idle: Collection[str] = ()) -> str:
    """All that applies but `run_dir`, so that the file can start another run."""
    table = {k: x for k, x in given(settings).items() if k != "run_dir" and k not in idle}
    return settings_text({k: x for k, x in table.items() if x or k != "eval_env_kwargs"})


def write_config(run: Path, settings: Settings, idle: Collection[str] = ()) -> None:
    write_atomically(run / CONFIG, f"{config_text(settings, idle)}{_END}".encode())


def read_summary(run: Path) -> dict[str, Any]:
    """Empty while the run is going, or if it was killed."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        return msgspec.convert(json.loads((run / SUMMARY).read_bytes()), dict[str, Any])
    return {}


def write_summary(run: Path, summary: Mapping[str, Any]) -> None:
    write_atomically(run / SUMMARY, f"{json.dumps(summary, indent=2)}\n".encode())


def _unused_folder(env: str, kind: str) -> Path:
    stem = re.sub(r"[^\w.-]+", "-", env.rpartition(":")[2]).strip("-")
    base = f"runs/{kind}{stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    Path("runs").mkdir(exist_ok=True)
    for name in itertools.chain([base], (f"{base}-{number}" for number in itertools.count(2))):
        with contextlib.suppress(FileExistsError):
            Path(name).mkdir()
            return Path(name)
    raise AssertionError


@contextlib.contextmanager
def locked(run: Path) -> Iterator[None]:
    with folder_lock(run) as taken:
        if not taken:
            raise ConfigError(
                f"{run} is in use by a run that is still going. Stop it, or use another folder."
            )
        yield
