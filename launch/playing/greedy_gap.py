"""Whether a policy plays as well greedily as it does with sampled actions.

The episodes are played in a child process, since an export must not depend on the environment.
"""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...system.child import ChildProcess, as_child, module_command
from .comparing import lead
from .episodes import MAX_STEPS, Plan
from .evaluate import play_tasks
from .stored import open_to_play

_MOST_SECONDS = 60.0


@contextlib.contextmanager
def measuring_greedy_gap(
    run: str | Path, episodes: int, *, best: bool, task: str | None, allow: Iterable[str]
) -> Iterator[Callable[[], dict[str, Any]]]:
    """Start playing. The function waits for the result, which may be why there is none."""
    orders, deadline = (run, episodes, best, task, [*allow]), time.monotonic() + _MOST_SECONDS
    child = ChildProcess(module_command("launch.playing.greedy_gap"), orders)

    def result() -> dict[str, Any]:
        try:
            if child.channel.poll(max(0.0, deadline - time.monotonic())):
                return child.channel.recv()
        except (EOFError, OSError):
            return {"not_played": "The environment ended its process."}
        return {"not_played": f"The episodes took over {_MOST_SECONDS:g} s."}

    with contextlib.closing(child):
        yield result


def _play(
    run: str, episodes: int, best: bool, task: str | None, allow: list[str]
) -> dict[str, Any]:
    policy = open_to_play(run, best=best, allow=allow, env=task, env_kwargs={}, log_info=())
    opponent = "random" if policy.settings.self_play or policy.settings.opponent else None
    tables = []
    for greedy in True, False:
        played = play_tasks(policy, Plan(episodes, MAX_STEPS, greedy), opponent)
        tables.append(np.array([[[x.total for x in own] for own in played.values()]]))
    greedy, sampled = (float(table.mean()) for table in tables)
    return {"greedy_return": greedy, "sampled_return": sampled, "differs": lead(*tables)["differs"]}


if __name__ == "__main__":
    with as_child("pronk-export") as (parent, sent):
        try:
            parent.send(_play(*sent))
        except Exception as error:  # The environment may raise anything.
            parent.send({"not_played": f"{error!s:.300}"})
