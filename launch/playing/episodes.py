"""Playing episodes, each with a seed of its own, so that all policies meet the same ones.

One copy of the environment plays them in turn, since it may go through recorded days or tracks.
The members of a vector environment each play a fixed number, so that short ones are not favoured.
"""

import contextlib
import dataclasses
import functools
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from ...actors.agents.players import Mover, Player
from ...actors.agents.scripted import Script
from ...actors.agents.seats import Seat, SeatGroup, WorldEpisode
from ...actors.envs.generators import seed_global_generators
from ...actors.envs.group import BROKEN, Departed, EnvGroup, env_seeds
from ...actors.envs.gym import GymGroup
from ...actors.envs.pools import is_pool
from ...actors.envs.vector import VectorGroup
from ...actors.groups import open_group
from ...actors.networks import Networks
from ...config.resolved import Settings
from ...policy.checkpoint import Checkpoint
from ...policy.restoring import resized, restore_models
from ...protocol.spaces.spaces import Spaces
from ...protocol.wire.unroll import FILLER, RESET
from ...system.errors import ConfigError
from .video import Record
from .warming import warmed_up

MAX_STEPS = 27_000
"""The usual cap on an episode's length, which is half an hour of an Atari game."""
_MOST_ENVS, _ENVS_FOR_EACH_IN_TRAINING = 64, 4
_SEED_OFFSET = 1 << 62  # Away from the seeds that training draws.
log = logging.getLogger("pronk")


@dataclass(frozen=True)
class Plan:
    episodes: int
    max_steps: int
    greedy: bool = False
    seed: int = 0
    most_envs: int = _MOST_ENVS


@dataclass(frozen=True)
class Played:
    """With several agents, `total` and `info` are means over those that the policy played."""

    total: float
    steps: int
    capped: bool
    broken: bool
    """Whether a step gave a NaN or an infinity."""
    info: dict[str, float]
    seeded: bool = True
    """Whether the environment was given a seed at its start."""
    roles: dict[str, float] = field(default_factory=dict)
    side: str | None = None
    outcome: int | None = None
    """Against an opponent: 1 for a win, 0 for a draw and -1 for a loss."""


def networks_of(checkpoint: Checkpoint) -> Networks:
    exact = dataclasses.replace(checkpoint.settings, precision="float32")
    return Networks(exact, restore_models(checkpoint), lambda _: None, checkpoint.spaces.agents)


def group_size(settings: Settings) -> int:
    """The most members that a vector environment has in an evaluation."""
    if settings.envs_per_actor == 1:
        return 1  # A process may hold no more.
    return min(_MOST_ENVS, _ENVS_FOR_EACH_IN_TRAINING * settings.envs)


def for_its_environment(checkpoint: Checkpoint) -> Checkpoint:
    """A policy that chooses among things may be evaluated on another number of them."""
    if not checkpoint.settings.choose_from or checkpoint.spaces.agents:
        return checkpoint
    with contextlib.closing(open_group(checkpoint.settings.evaluation_environment, 1, 0)) as group:
        return resized(checkpoint, group.spaces)


def play_alone(
    checkpoint: Checkpoint, plan: Plan, record: Record | None, script: Script | None = None
) -> list[Played]:
    """The episodes, in the order of their seeds. A script plays in the policy's place."""
    checkpoint = for_its_environment(checkpoint)
    player, rng, played = script or networks_of(checkpoint), np.random.default_rng(plan.seed), []
    round_number = 0
    # Where one member cannot be reset alone, a capped episode ends its round.
    while left := plan.episodes - len(played):
        with _opened(checkpoint, player, plan, left, round_number, record) as group:
            assert isinstance(group, EnvGroup)
            # EnvPool takes a seed only when it is built.
            count = min(left, group.size) if is_pool(_vector_env(group)) else left
            ended, watch = {}, None if round_number else record
            try:
                for number, episode in _round(group, player, count, plan, rng, watch):
                    ended[number] = episode
            except Departed as gone:
                log.warning("%s Its open episodes are played again, by the next one.", gone)
        played += [ended[number] for number in sorted(ended)]
        round_number += 1
    return played


def play_games(
    checkpoint: Checkpoint,
    plan: Plan,
    record: Record | None,
    opponents: list[Player],
    script: Script | None = None,
) -> list[Played]:
    """The same for several agents. With an opponent in the list, it takes each side in turn."""
    spaces, player = checkpoint.spaces, script or networks_of(checkpoint)
    sides = spaces.sides if opponents else [frozenset(range(len(spaces.agents)))]
    sides = sides * -(-plan.episodes // len(sides))
    mover, played = Mover(spaces, np.random.default_rng(plan.seed), greedy=plan.greedy), []

    def player_of(side: frozenset[int], seat: Seat) -> Player:
        return player if seat.agent in side else opponents[0]

    with _opened(checkpoint, player, plan, len(sides), 0, record) as group:
        assert isinstance(group, SeatGroup)
        for side in sides:
            steps, group.games = 0, []
            while not group.games and steps < plan.max_steps:
                if record:
                    record(group.render())
                group.step(mover.move(group.waiting, functools.partial(player_of, side))[0])
                steps += 1
            if capped := not group.games:
                group.cut(0)
            # A game in which the side took no part is passed over.
            if any(x.seat.agent in side for x in group.games[0].episodes):
                played.append(_game(group.games[0], side, spaces, steps, capped, bool(opponents)))
    if not played:
        raise ConfigError("The policy's side took part in no game. Play more episodes.")
    return played


def _opened(
    checkpoint: Checkpoint,
    player: Networks | Script,
    plan: Plan,
    wanted: int,
    round_number: int,
    record: Record | None,
) -> contextlib.closing[EnvGroup | SeatGroup]:
    settings, seed = checkpoint.settings, _SEED_OFFSET + 1000 * plan.seed + round_number

    def open_one() -> EnvGroup | SeatGroup:
        with_size = functools.partial(
            open_group,
            settings.evaluation_environment,
            seed=seed,
            expected=checkpoint.spaces,
            render=record is not None,
            ignore_late_mask=True,
            one_copy=True,
        )
        group = with_size(size := min(wanted, plan.most_envs, group_size(settings)))
        if group.size == size > 1 and isinstance(
            _vector_env(group), SyncVectorEnv | AsyncVectorEnv
        ):
            group.close()  # Its members are copies of a single environment.
            return with_size(1)
        return group

    group = open_one() if isinstance(player, Script) else warmed_up(open_one, player)
    group.seeds = map(_also_global, env_seeds(seed, wanted)[1:].tolist())
    return contextlib.closing(group)


def _also_global(seed: int) -> int:
    seed_global_generators(seed)
    return seed


def _vector_env(group: EnvGroup | SeatGroup) -> object:
    return group.env.unwrapped if isinstance(group, VectorGroup) else None


def _round(
    group: EnvGroup,
    player: Networks | Script,
    episodes: int,
    plan: Plan,
    rng: np.random.Generator,
    record: Record | None,
) -> Iterator[tuple[int, Played]]:
    """Each episode with its number, which counts through the environments again and again."""
    numbers, size = np.arange(group.size), group.size
    state = torch.zeros(size, 0 if isinstance(player, Script) else player.models[0].state_size)
    returns, flags, began = np.zeros(size), np.zeros(size, np.uint8), np.zeros(size, int)
    steps, next_cap, playing = 0, plan.max_steps, min(size, episodes)
    while playing:
        if record and numbers[0] < episodes:
            record(group.render())
        if isinstance(player, Script):
            group.step(*player.act(group.spaces, group.observations, group.masks, rng))
        else:
            outputs, state = player.inference(0, group.observations)(group.observations, state)
            noise = 0.0 if plan.greedy else player.samplers[0].noise(rng, size)
            group.step(*(chosen := player.samplers[0].choose(outputs, group.masks, noise)))
            player.models[0].feedback.note(state, *chosen, group.rewards)
        steps, returns, flags = steps + 1, returns + group.rewards, flags | group.flags
        if steps < next_cap and not np.count_nonzero(group.flags):
            continue
        over = (flags & RESET > 0) | (steps - began >= plan.max_steps)
        for row in np.flatnonzero(over & (numbers < episodes) & (flags & FILLER == 0)).tolist():
            if capped := not flags[row] & RESET:
                group.info.end_episode(row)
            seeded = isinstance(group, GymGroup) or bool(numbers[row] < size)
            outcome = (
                float(returns[row]),
                int(steps - began[row]),
                capped,
                bool(flags[row] & BROKEN),
            )
            yield int(numbers[row]), Played(*outcome, group.info.last.get(row, {}), seeded)
            numbers[row] += episodes if capped and not group.can_cut else size
            if capped and group.can_cut:
                group.cut(row)
        returns[over], flags[over], began[over], state.numpy()[over] = 0, 0, steps, 0
        next_cap, playing = began.min() + plan.max_steps, np.count_nonzero(numbers < episodes)


def _game(
    game: WorldEpisode,
    side: frozenset[int],
    spaces: Spaces,
    steps: int,
    capped: bool,
    opposed: bool,
) -> Played:
    ours = [x for x in game.episodes if x.seat.agent in side]
    first = spaces.agents[min(side)]
    return Played(
        fmean(x.total for x in ours),
        steps,
        capped,
        any(x.broken for x in game.episodes),
        means(x.info for x in ours),
        roles=means({spaces.agents[x.seat.agent].role: x.total} for x in ours),
        side=(first.role if len(spaces.roles) > 1 else first.name) if opposed else None,
        outcome=(game.outcome(side) or 0) if opposed else None,
    )


def means(tables: Iterable[dict[str, float]]) -> dict[str, float]:
    """Each key's mean over the tables that have it."""
    columns = defaultdict[str, list[float]](list)
    for table in tables:
        for key, value in table.items():
            columns[key].append(value)
    return {key: fmean(values) for key, values in columns.items()}
