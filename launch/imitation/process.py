"""The process in which a lesson is given, since its environments may hang or crash."""

import contextlib
import dataclasses
import logging
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from ...actors.agents.scripted import RANDOM, Script
from ...actors.envs.generators import seed_global_generators
from ...actors.networks import Networks
from ...actors.probing.probe import BUILD_SECONDS
from ...config.resolved import Settings
from ...learner.algorithms.named import needs_of
from ...learner.data.replay_files import replay_folder
from ...learner.device.choice import threads_help
from ...learner.start import starting_models
from ...policy.checkpoint import Checkpoint, of_all_policies
from ...policy.restoring import open_policy
from ...protocol.spaces.spaces import Spaces
from ...system.child import ChildProcess, as_child, module_command
from ...system.errors import ConfigError, RunError, scrubbed
from ...system.machine import usable_cores
from ...system.processes import describe_exit
from ..folder import require_one_seed
from ..playing.entrants import is_script
from ..playing.episodes import networks_of
from ..playing.evaluate import agents_difference
from .lesson import Lesson, most_steps
from .recordings import MINARI, open_data_set

_BEAT_SECONDS = 1.0
_TAUGHT = {"steps": 0, "exploration": {"explored": 1.0}}
"""The progress of a policy after its lesson. Exploring as a new one does would undo that."""
log = logging.getLogger("pronk")


class _Orders(NamedTuple):
    settings: Settings
    """With the secrets that the policy's file lacks."""
    path: Path
    allow: frozenset[str]
    teaches: bool
    replay: Path | None


def rehearse(settings: Settings, spaces: Spaces, allow: frozenset[str]) -> None:
    """Refuse a teacher or an opponent that does not fit, or soon returns an illegal action."""
    _in_child(settings, spaces, None, allow, teaches=False)


def taught(
    settings: Settings,
    spaces: Spaces,
    source: Checkpoint | None,
    allow: frozenset[str],
    run: Path | None = None,
) -> Checkpoint:
    """The policy that the run would start from, after it has learned from `imitate`."""
    log.info(
        "Learning from %s first. That takes up to %s steps, outside the budget.",
        settings.imitate,
        f"{most_steps(settings):,}",
    )
    return _in_child(
        settings,
        spaces,
        source,
        allow,
        teaches=True,
        replay=run and replay_folder(run.absolute(), 0),
    )


def _in_child(
    settings: Settings,
    spaces: Spaces,
    source: Checkpoint | None,
    allow: frozenset[str],
    *,
    teaches: bool,
    replay: Path | None = None,
) -> Checkpoint:
    settings = needs_of(settings.algo).suited(settings, spaces)
    with tempfile.TemporaryDirectory(prefix="pronk-") as folder, contextlib.ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # The first weights must not depend on the machine's cores.
        weights = of_all_policies(x.state_dict() for x in starting_models(settings, spaces, source))
        Checkpoint(settings, spaces, weights, {}, _TAUGHT).save(path := Path(folder, "policy"))
        orders = _Orders(settings, path, allow, teaches, replay)
        child = ChildProcess(module_command("launch.imitation.process"), orders, learner=True)
        undo.callback(child.close)
        if result := _answer(child, settings):
            log.info("%s", result)
        return dataclasses.replace(Checkpoint.load(path), settings=settings)


def _answer(child: ChildProcess, settings: Settings) -> str:
    """The child sends None as a sign of life, and in the end a sentence or an error."""
    limit, heard = max(BUILD_SECONDS, settings.stall_seconds), time.monotonic()
    names = " and ".join(filter(None, [settings.imitate, settings.opponent]))
    while time.monotonic() - heard < limit:
        code = child.poll()
        with contextlib.suppress(EOFError, OSError):
            while child.channel.poll(0.05):
                if isinstance(message := child.channel.recv(), Exception):
                    raise message
                if message is not None:
                    return message
                heard = time.monotonic()
        if code is not None:
            how = describe_exit(code)
            raise RunError(f"{child.output()}\nThe process that ran {names} {how}.".strip())
    raise RunError(
        f"A step with {names} did not return within {limit:g} s. If one can take that long, "
        "raise stall_seconds."
    )


def _teacher(settings: Settings, spaces: Spaces, allow: frozenset[str]) -> Networks | Script | None:
    """None if there is nobody to ask, as with a data set."""
    if not (name := settings.imitate):
        return None
    if name.startswith(MINARI):
        open_data_set(name, spaces)
        return None
    if is_script(name) and name in (RANDOM, *settings.code_names):
        return Script(name, settings)
    require_one_seed(name)
    policy = open_policy(name, best=False, allow=allow)
    if difference := agents_difference(spaces, policy.spaces):
        raise ConfigError(
            f"imitate is {name}, which does not fit {settings.env_name}: {difference}. Name a run "
            "with the same spaces."
        )
    return networks_of(policy)


def _give(orders: _Orders, beat: Callable[[], None]) -> str:
    settings = orders.settings
    start = dataclasses.replace(Checkpoint.load(orders.path), settings=settings)
    models = starting_models(settings, start.spaces, start)
    many = threads_help(models[0]) and not settings.deterministic
    torch.set_num_threads(max(1, int(usable_cores())) if many else 1)
    seed_global_generators(settings.seed)
    teacher = _teacher(settings, start.spaces, orders.allow)
    with contextlib.closing(Lesson(settings, start.spaces, models, beat)) as lesson:
        if not (orders.teaches and settings.imitate):
            lesson.rehearse(teacher)
            return ""
        result = (
            lesson.copy_teacher(teacher)
            if teacher
            else lesson.copy_recordings(settings.imitate, orders.replay)
        )
    weights = of_all_policies(model.state_dict() for model in models)
    dataclasses.replace(start, model=weights).save(orders.path)
    return result


def _serve(orders: _Orders, send: Callable[[object], None]) -> None:
    due = 0.0

    def beat() -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + _BEAT_SECONDS
            send(None)

    try:
        send(_give(orders, beat))
    except ConfigError as error:
        send(ConfigError(str(error)))
    except RunError as error:
        send(RunError(str(error)))
    except Exception:
        send(RunError(scrubbed(f"{traceback.format_exc()}That happened before the first step.")))


if __name__ == "__main__":
    with as_child("pronk-lesson") as (parent, sent):
        _serve(_Orders(*sent), parent.send)
