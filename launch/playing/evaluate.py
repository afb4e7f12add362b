"""Scoring a saved policy."""

import contextlib
import csv
import dataclasses
import io
import math
import random
import re
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...actors.agents.players import Player
from ...actors.agents.scripted import Script
from ...actors.envs.generators import seed_global_generators
from ...config.info_keys import COST
from ...learner.progress import Progress
from ...learner.scores.costs import cost_figures
from ...learner.scores.evaluation import chooses_best
from ...learner.scores.returns import RECENT_EPISODES
from ...policy.checkpoint import Checkpoint
from ...protocol.spaces.spaces import Spaces
from ...system.errors import ConfigError
from ...system.files import cell_text, write_output
from .episodes import Plan, Played, means, networks_of, play_alone, play_games
from .video import recorder

Opponent = Checkpoint | str | None
"""Another run's policy, or the name of a script."""
_Z = 1.96
_OUTCOMES = {1: "win", 0: "draw", -1: "loss"}


def score_policy(
    checkpoint: Checkpoint,
    plan: Plan,
    *,
    opponent: Opponent = None,
    video: Path | None = None,
    table: Path | None = None,
    script: str | None = None,
) -> dict[str, Any]:
    """Each of several tasks gets the plan's episodes. `table` is a CSV file for them."""
    played = play_tasks(checkpoint, plan, opponent, video, script)
    if table:
        write_output(table, csv_text(episode_rows(played)).encode())
    return summarise(played, checkpoint.settings.limits) | about(checkpoint, plan, script)


def about(checkpoint: Checkpoint, plan: Plan, script: str | None) -> dict[str, Any]:
    """What a result says of who played."""
    if script:
        return {"greedy": plan.greedy, "trained_steps": None}
    facts = {"greedy": plan.greedy, "trained_steps": checkpoint.progress["steps"]}
    shaped = {"without_train_wrappers": True} if checkpoint.settings.train_wrappers else {}
    return facts | shaped | _in_training(checkpoint)


@torch.inference_mode()
def play_tasks(
    checkpoint: Checkpoint,
    plan: Plan,
    opponent: Opponent = None,
    video: Path | None = None,
    script: str | None = None,
) -> dict[str, list[Played]]:
    """The `script` that is named plays in the policy's place."""
    settings, tasks, played = checkpoint.settings, checkpoint.settings.tasks, {}
    if opponent and len(checkpoint.spaces.agents) < 2:
        raise ConfigError(f"{tasks[0]} has a single agent, so it has no opponent. Leave that out.")
    rival = Script(opponent, settings) if isinstance(opponent, str) else opponent
    opponents: list[Player] = []
    if rival:
        opponents.append(rival if isinstance(rival, Script) else networks_of(rival))
    player = Script(script, settings) if script else None
    with recorder(video) as record, global_seed(plan.seed):
        for index, task in enumerate(tasks):
            if checkpoint.spaces.agents:
                played[task] = play_games(checkpoint, plan, record, opponents, player)
            else:
                own = checkpoint.task(index)
                played[task] = play_alone(own, plan, None if index else record, player)
    return played


def summarise(played: dict[str, list[Played]], limits: Mapping[str, float]) -> dict[str, Any]:
    result = _summary(every := [episode for episodes in played.values() for episode in episodes])
    costs = {key: [x.info[f"{COST}{key}"] for x in every] for key in limits}
    result |= cost_figures(costs, limits)
    for key in limits:
        del result["info"][f"{COST}{key}"]
    if len(played) > 1:
        result["tasks"] = {task: _summary(episodes) for task, episodes in played.items()}
        result["confidence_interval"] = _interval([x["returns"] for x in result["tasks"].values()])
    return result


def _in_training(checkpoint: Checkpoint) -> dict[str, Any]:
    """With held-out evaluation, both of the scores that the run knew when it saved the policy."""
    if not chooses_best(checkpoint.settings):
        return {}
    progress = Progress.stored(checkpoint.progress)
    evaluation, fresh = progress.evaluation, progress.best_evaluation
    if fresh and fresh.steps == progress.steps:
        evaluation = fresh
    if not evaluation:
        return {}
    training, held_out = progress.recent_return, evaluation.mean
    if len(tasks := checkpoint.settings.tasks) == 1 and tasks[0] in progress.tasks:
        training = progress.tasks[tasks[0]].mean(RECENT_EPISODES)
        held_out = evaluation.means[list(progress.tasks).index(tasks[0])]
    return {"in_training": {"recent_return": training, "eval_return": held_out}}


def in_environment(checkpoint: Checkpoint, env: str | None = None, **changes: Any) -> Checkpoint:
    """The same policy, for one task or another environment, and with other settings for it."""
    if env is not None:
        tasks = checkpoint.settings.tasks
        checkpoint = checkpoint.task(tasks.index(env) if env in tasks else 0)
        changes["env"] = env
    settings = dataclasses.replace(checkpoint.settings, **changes)
    return dataclasses.replace(checkpoint, settings=settings)


def agents_difference(spaces: Spaces, other: Spaces) -> str | None:
    """Why a policy for `other` cannot act here. Agents may share their policies in another way."""
    if not spaces.agents or [x.name for x in spaces.agents] != [x.name for x in other.agents]:
        return spaces.difference(other)
    pairs = zip(spaces.agents, other.agents, strict=True)
    found = (
        spaces.policies[a.policy].policy_difference(other.policies[b.policy]) for a, b in pairs
    )
    return next(filter(None, found), None)


def check_opponent(ours: Checkpoint, theirs: Checkpoint, *, by_name: bool) -> None:
    difference = agents_difference(ours.spaces, theirs.spaces)
    ours_name, theirs_name = ours.settings.env_name, theirs.settings.env_name
    problem = f"The opponent was trained on another game, {theirs_name}"
    if difference:
        raise ConfigError(f"{problem}: {difference}. Name a run of {ours_name}.")
    if by_name and _game_name(ours_name) != _game_name(theirs_name):
        raise ConfigError(f"{problem}. If it is the same game, say which name to use with --env.")


def _game_name(env: str) -> str:
    """One name for PettingZoo's ways to name a game: by its id, or by its module's functions."""
    module, _, name = env.rpartition(":")
    if name in ("env", "parallel_env", "raw_env"):
        name = module.rpartition(".")[2]
    elif module and name.isidentifier():
        return env
    return re.sub(r"[-_]v\d+$", "", name.rpartition("/")[2])


@contextlib.contextmanager
def global_seed(seed: int) -> Iterator[None]:
    """Many simulators draw from the global generators. The caller gets its own states back."""
    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        seed_global_generators(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


def _summary(played: list[Played]) -> dict[str, Any]:
    returns, count = [episode.total for episode in played], len(played)
    result = {
        "episodes": count,
        "mean_return": statistics.fmean(returns),
        "std_return": statistics.stdev(returns) if count > 1 else None,
        "min_return": min(returns),
        "max_return": max(returns),
        "confidence_interval": _interval([returns]),
        "mean_episode_steps": statistics.fmean(episode.steps for episode in played),
        "capped_episodes": sum(episode.capped for episode in played),
        "broken_episodes": sum(episode.broken for episode in played),
        "returns": returns,
        "info": means(episode.info for episode in played),
    }
    if roles := means(episode.roles for episode in played):
        result["agents"] = {role: {"mean_return": mean} for role, mean in roles.items()}
    for outcome, name in _OUTCOMES.items() if played[0].outcome is not None else ():
        times = sum(episode.outcome == outcome for episode in played)
        result |= {f"{name}_rate": times / count, f"{name}_rate_interval": wilson(times, count)}
    return result


def _interval(samples: list[list[float]]) -> list[float] | None:
    """For the mean of the samples' means, at 95%."""
    if (fewest := min(map(len, samples))) < 2:
        return None
    mean = statistics.fmean(map(statistics.fmean, samples))
    error = math.sqrt(sum(statistics.variance(x) / len(x) for x in samples)) / len(samples)
    return [mean - student_t(fewest - 1) * error, mean + student_t(fewest - 1) * error]


def wilson(times: int, count: int) -> list[float]:
    """Wilson's 95% interval for a share, which also holds near 0 and 1."""
    centre = (times + _Z**2 / 2) / (count + _Z**2)
    margin = _Z * math.sqrt(times * (count - times) / count + _Z**2 / 4) / (count + _Z**2)
    return [max(0.0, centre - margin), min(1.0, centre + margin)]


def student_t(degrees: int) -> float:
    """The 97.5% point of Student's t distribution: tabled up to 4, then by its series in 1/n."""
    if degrees <= 4:
        return (12.706, 4.303, 3.182, 2.776)[degrees - 1]
    return 1.96 + 2.3723 / degrees + 2.8225 / degrees**2 + 2.5558 / degrees**3


def episode_rows(played: dict[str, list[Played]]) -> list[dict[str, Any]]:
    rows, any_broke = [], any(x.broken for episodes in played.values() for x in episodes)
    for task, episodes in played.items():
        for number, x in enumerate(episodes):
            row: dict[str, Any] = {"task": task} if len(played) > 1 else {}
            row |= {"episode": number, "return": x.total, "steps": x.steps, "capped": int(x.capped)}
            row |= {"broken": int(x.broken)} if any_broke else {}
            if x.outcome is not None:
                row |= {"side": x.side, "outcome": _OUTCOMES[x.outcome]}
            row |= {f"return/{role}": total for role, total in x.roles.items()}
            row |= {f"info/{key}" if key in row else key: value for key, value in x.info.items()}
            rows.append(row)
    return rows


def csv_text(rows: list[dict[str, Any]]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, *([row.get(name, "") for name in names] for row in rows)]
    csv.writer(text := io.StringIO()).writerows(map(cell_text, line) for line in lines)
    return text.getvalue()
