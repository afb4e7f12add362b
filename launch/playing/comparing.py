"""Comparing policies that have played the same episodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...actors.probing.play import obeys_seed
from ...learner.scores.costs import excess_in
from ...policy.checkpoint import Checkpoint
from ...system.files import write_output
from .episodes import Plan, Played, for_its_environment, group_size
from .evaluate import (
    Opponent,
    about,
    csv_text,
    episode_rows,
    global_seed,
    play_tasks,
    student_t,
    summarise,
)

_ROUNDING = 1e-6  # of the mean return


@dataclass(frozen=True)
class Entrant:
    name: str
    policies: dict[str, Checkpoint]
    """By name: one policy, or the seeds of a run. For a script it only gives the environment."""
    script: str | None = None


def score_entrants(
    entrants: Sequence[Entrant], plan: Plan, opponent: Opponent, table: Path | None
) -> dict[str, Any]:
    """Each one's result under `policies`, and under `differences` its lead over the first."""
    size = min(group_size(x.settings) for entrant in entrants for x in entrant.policies.values())
    plan = Plan(plan.episodes, plan.max_steps, plan.greedy, plan.seed, most_envs=size)
    results, returns, rows, seeded = [], [], [], True
    for entrant in entrants:
        played, own, limits = [], [], {}
        for name, policy in entrant.policies.items():
            played.append(play_tasks(policy, plan, opponent, script=entrant.script))
            figures = summarise(played[-1], limits := policy.settings.limits)
            own.append({"name": name} | figures | about(policy, plan, entrant.script))
            rows += [{"policy": name} | row for row in episode_rows(played[-1])] if table else []
        returns.append(_returns(played))
        seeded &= all(x.seeded for tasks in played for own in tasks.values() for x in own)
        if list(entrant.policies) == [entrant.name]:
            results.append(own[0])
        else:
            results.append({"name": entrant.name} | _of_seeds(played, limits) | {"seeds": own})
    if table:
        write_output(table, csv_text(rows).encode())
    differences = [
        {"name": entrant.name, "against": entrants[0].name} | lead(theirs, returns[0])
        for entrant, theirs in zip(entrants[1:], returns[1:], strict=True)
    ]
    for difference, result in zip(differences, results[1:], strict=True):
        if "limits" in result:  # A policy that keeps them is better than any that does not.
            ours, theirs = excess_in(result), excess_in(results[0])
            difference["by_limits"] = (ours < theirs) - (ours > theirs)
    same = seeded and (len(entrants) == 1 or _obeys_seed(*entrants[0].policies.values()))
    return {"policies": results, "differences": differences, "same_episodes": same}


def _obeys_seed(policy: Checkpoint, *_: Checkpoint) -> bool:
    tasks = (for_its_environment(policy.task(i)) for i in range(len(policy.settings.tasks)))
    with global_seed(0):
        return all(
            obeys_seed(x.settings.evaluation_environment, x.spaces, with_globals=True)
            for x in tasks
        )


def lead(ours: np.ndarray, theirs: np.ndarray) -> dict[str, Any]:
    """The mean difference of two tables [seeds, tasks, episodes], paired by episode."""
    count = min(ours.shape[2], theirs.shape[2])
    ours, theirs = ours[..., :count], theirs[..., :count]
    differences = ours.mean(0) - theirs.mean(0)
    interval, rounding = _interval(differences, ours, theirs), _ROUNDING * abs(theirs.mean())
    return {
        "mean": float(differences.mean()),
        "confidence_interval": interval,
        "differs": bool(interval and (interval[0] > rounding or interval[1] < -rounding)),
    }


def _interval(values: np.ndarray, *tables: np.ndarray) -> list[float] | None:
    """The 95% confidence interval of the mean of `values` [tasks, episodes].

    `tables` hold the seeds that the values come from. The variances over episodes and over seeds
    add up, with the degrees of freedom of Welch and Satterthwaite.
    """
    tasks, count = values.shape
    if count < 2:
        return None
    parts = [(float(values.var(1, ddof=1).sum()) / count / tasks**2, count - 1)]
    parts += [
        (float(x.mean((1, 2)).var(ddof=1)) / len(x), len(x) - 1) for x in tables if x[1:].size
    ]
    mean, variance = float(values.mean()), sum(part for part, _ in parts)
    if not variance:
        return [mean, mean]
    degrees = 1 / sum((part / variance) ** 2 / own for part, own in parts)
    margin = student_t(max(1, int(degrees + 1e-6))) * math.sqrt(variance)
    return [mean - margin, mean + margin]


def _returns(played: list[dict[str, list[Played]]]) -> np.ndarray:
    """[seeds, tasks, episodes]. A game in which a side took no part makes its list shorter."""
    count = min(len(episodes) for tasks in played for episodes in tasks.values())
    return np.array(
        [[[x.total for x in own[:count]] for own in tasks.values()] for tasks in played]
    )


def _of_seeds(played: list[dict[str, list[Played]]], limits: dict[str, float]) -> dict[str, Any]:
    """The figures of all the seeds' episodes, with an interval that allows for other seeds."""
    every = {task: [x for tasks in played for x in tasks[task]] for task in played[0]}
    pooled = summarise(every, limits)
    returns = _returns(played)
    kept = {k: x for k, x in pooled.items() if not k.endswith("_interval") and k != "tasks"}
    return kept | {"confidence_interval": _interval(returns.mean(0), returns)}
