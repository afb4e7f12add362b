"""Training several seeds of the same settings side by side, and resuming them together."""

import contextlib
import dataclasses
import logging
import shutil
import sys
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...config.fields import given
from ...config.files import read_settings, settings_text
from ...config.references import overridden, require_secrets
from ...config.seal import SEAL
from ...config.settings import Config
from ...system.child import ChildProcess, module_command
from ...system.errors import ConfigError, RunError, shell_word
from ...system.files import write_atomically
from ...system.imports import shared
from ...system.processes import describe_exit
from ...system.signals import Interrupted, StopSignals, stopped_by
from .. import folder
from ..display.numbers import amount, score
from ..run import prepare
from .messages import SAVE_SECONDS, SeedOrders
from .slots import Slot, gains_from_a_gpu, machine_slots

_LINE_SECONDS, _POLL_SECONDS = 10.0, 0.05
log = logging.getLogger("pronk")


def start_seeds(config: Config, count: int, allow: frozenset[str]) -> dict[str, Any]:
    """The seeds count up from the one in the settings."""
    if count > folder.MOST_SEEDS:
        raise ConfigError(f"seeds is {count}; set it to {folder.MOST_SEEDS} or less.")
    require_secrets(given(config))
    prepare.require_own_copies(config, "seeds")
    with shared(config.code_names), StopSignals():
        with prepare.start_probe(config, 0) as probe:
            facts = probe.facts(config.stall_seconds)
        prepare.check_settings(config, facts, prepare.typed_names(config))
        slots = machine_slots(config, count, lambda: gains_from_a_gpu(config, facts))

        def orders(seed: int, path: Path, slot: Slot) -> SeedOrders:
            own = dict(seed=seed, run_dir=str(path), device=slot.device)
            return SeedOrders(given(config) | own, slot.cores, allow)

        with folder.new_folder(config) as run:
            folder.write_seeds(run, list(range(config.seed, config.seed + count)))
            return _run_all(run, slots, orders)


def resume_seeds(
    name: str | Path, overrides: dict[str, Any], allow: frozenset[str], replay_calls: bool | None
) -> dict[str, Any]:
    run = Path(name).expanduser()
    with folder.locked(run), StopSignals():
        if not (started := folder.seed_folders(run)):
            raise ConfigError(f"No seed in {run} has started. Start them again with pronk train.")
        stored = read_settings(started[0] / folder.CONFIG)
        for seed, path in folder.planned_seeds(run).items():
            if path not in started:
                _copy_settings(started[0], path, stored | {"seed": seed})
        config = Config(**overridden(stored, overrides))
        if "device" not in overrides and config.device.startswith("cuda:"):
            config = dataclasses.replace(config, device="cuda")  # Each seed had its own GPU.
        slots = machine_slots(config, len(folder.planned_seeds(run)), lambda: False)

        def orders(_: int, path: Path, slot: Slot) -> SeedOrders:
            own = overrides | {"device": slot.device}
            return SeedOrders(own, slot.cores, allow, path, replay_calls)

        # Only what this very program defines is shared. A stranger's names are not imported here.
        with shared(x for x in config.code_names if _is_defined_here(x)):
            return _run_all(run, slots, orders)


def _is_defined_here(name: str) -> bool:
    module, colon, attribute = name.partition(":")
    return not colon or (module == "__main__" and attribute in vars(sys.modules["__main__"]))


def _copy_settings(source: Path, path: Path, settings: dict[str, Any]) -> None:
    """Make a seed that never started into a run that stopped before its first checkpoint."""
    if path.is_symlink():
        path.unlink()
    path.mkdir(exist_ok=True)
    if (source / SEAL).is_file():
        (path / SEAL).unlink(missing_ok=True)
        shutil.copyfile(source / SEAL, path / SEAL)
    write_atomically(path / folder.CONFIG, settings_text(settings).encode())


class _Seed:
    def __init__(self, path: Path, orders: SeedOrders) -> None:
        self.name, self.state = path.name, "starting"
        self.child = ChildProcess(module_command("launch.sweeping.seed"), orders, learner=True)

    def poll(self, said: set[str]) -> dict[str, Any] | Exception | None:
        """Its summary or its error, once it has ended. A warning in `said` is not repeated."""
        code = self.child.poll()
        with contextlib.suppress(EOFError, OSError):
            while self.child.channel.poll():
                kind, content = self.child.channel.recv()
                if kind == "end":
                    return content
                if kind == "progress":
                    self.state = _state(*content)
                elif content not in said:
                    said.add(content)
                    log.warning("%s: %s", self.name, content)
        if code is None:
            return None
        return RunError(f"{self.child.output()}\nIts process {describe_exit(code)}.".strip())


def _run_all(
    run: Path, slots: list[Slot], orders: Callable[[int, Path, Slot], SeedOrders]
) -> dict[str, Any]:
    planned, running = folder.planned_seeds(run), dict[int, _Seed]()
    waiting, results, said = deque(planned.items()), dict[str, Any](), set[str]()
    log.info("Training %d seeds, %d at a time. Folder: %s", len(planned), len(slots), run)
    next_line = time.monotonic() + _LINE_SECONDS
    try:
        while waiting or running:
            for index, slot in enumerate(slots):
                if index not in running and waiting:
                    seed, path = waiting.popleft()
                    running[index] = _Seed(path, orders(seed, path, slot))
            for index, each in list(running.items()):
                if (result := each.poll(said)) is not None:
                    running.pop(index).child.close(SAVE_SECONDS)
                    results[each.name] = _noted(each.name, result)
            if running and time.monotonic() >= next_line:
                next_line = time.monotonic() + _LINE_SECONDS
                log.info("%s", "; ".join(f"{x.name}: {x.state}" for x in running.values()))
            time.sleep(_POLL_SECONDS)
    except Interrupted as interruption:
        log.warning("Stopping and saving. To go on: pronk resume %s", shell_word(run))
        raise stopped_by(interruption.number) from None
    finally:
        for each in running.values():  # All are asked first, so that they save at the same time.
            each.child.ask_to_end()
        for each in running.values():
            each.child.close(SAVE_SECONDS)
    if failed := [name for name, result in results.items() if isinstance(result, Exception)]:
        raise RunError(
            f"{', '.join(failed)} failed, as said above. To go on: pronk resume {shell_word(run)}"
        )
    log.info("Next: pronk eval %s", shell_word(run))
    return {"run_dir": str(run), "seeds": [results[path.name] for path in planned.values()]}


def _noted(name: str, result: dict[str, Any] | Exception) -> dict[str, Any] | Exception:
    """Bad input would stop every seed alike, so it stops them all at once."""
    if isinstance(result, ConfigError):
        raise result
    if isinstance(result, Exception):
        log.warning("%s failed: %s", name, result)
        return result
    text = _state(result["steps"], result.get("recent_return"))
    if (best := result.get("best_eval_return")) is not None:
        text += f"; its best policy scores {score(best)} on fresh held-out episodes"
    log.info("%s finished: %s.", name, text)
    return result


def _state(steps: int, recent: float | None) -> str:
    return f"{amount(steps)} steps" + ("" if recent is None else f", return {score(recent)}")
