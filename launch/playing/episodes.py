"""Playing episodes. Each environment plays a fixed number, so that short ones are not favoured."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
import torch

from ...actors.agents.players import Mover, Player
from ...actors.agents.seats import Seat, SeatGroup, WorldEpisode
from ...actors.envs.group import INVALID, EnvGroup
from ...actors.envs.gym import GymGroup
from ...actors.groups import open_group
from ...actors.networks import Networks
from ...policy.checkpoint import Checkpoint
from ...policy.saved import restore_models
from ...protocol.spaces.space import Spaces
from ...protocol.wire.unroll import FILLER, RESET
from ...system.errors import ConfigError
from .video import Record
from .warming import warmed_up

_MOST_ENVS, _ENVS_FOR_EACH_IN_TRAINING = 64, 4
_SEED_OFFSET = 1 << 62  # Away from the seeds that training draws.
_NANS = "The environment keeps giving NaNs. Try pronk check."


@dataclass(frozen=True)
class Plan:
    episodes: int
    max_steps: int
    greedy: bool = False
    seed: int = 0


@dataclass(frozen=True)
class Played:
    """With several agents, `total` and `info` are means over those that the policy played."""

    total: float
    steps: int
    capped: bool
    info: dict[str, float]
    roles: dict[str, float] = field(default_factory=dict)
    side: str | None = None
    outcome: int | None = None
    """Against an opponent: 1 for a win, 0 for a draw and -1 for a loss."""


def networks_of(checkpoint: Checkpoint) -> Networks:
    return Networks(checkpoint.settings, restore_models(checkpoint), None, checkpoint.spaces.agents)


def play_alone(checkpoint: Checkpoint, plan: Plan, record: Record | None) -> list[Played]:
    networks, rng, played = networks_of(checkpoint), np.random.default_rng(plan.seed), []
    round_number = 0
    # A vector environment cannot reset one member, so there a capped episode ends its round.
    while left := plan.episodes - len(played):
        with _opened(checkpoint, networks, plan, left, round_number, record) as group:
            assert isinstance(group, EnvGroup)
            played += _round(group, networks, left, plan, rng, None if round_number else record)
        round_number += 1
    return played


def play_games(
    checkpoint: Checkpoint, plan: Plan, record: Record | None, opponents: list[Player]
) -> list[Played]:
    """With an opponent in the list, the policy takes each side in turn."""
    spaces, networks = checkpoint.spaces, networks_of(checkpoint)
    sides = spaces.sides if opponents else [frozenset(range(len(spaces.agents)))]
    games = -(-plan.episodes // len(sides)) * len(sides)
    mover = Mover(spaces, np.random.default_rng(plan.seed), greedy=plan.greedy)
    played, spoilt = [], 0
    with _opened(checkpoint, networks, plan, games * len(spaces.agents), 0, record) as group:
        assert isinstance(group, SeatGroup)
        numbers, steps = np.arange(len(group.worlds)), np.zeros(len(group.worlds), int)

        def player_of(seat: Seat) -> Player:
            ours = seat.agent in sides[numbers[seat.world] % len(sides)]
            return networks if ours else opponents[0]

        while (live := numbers < games).any():
            if record and live[0]:
                record(group.render())
            group.step(mover.move([x for x in group.waiting if live[x.world]], player_of)[0])
            steps += live
            ended = {game.world: (game, False) for game in group.games}
            for world in set(np.flatnonzero(steps >= plan.max_steps).tolist()) - ended.keys():
                group.cut(world)
                ended[world] = group.games[0], True
            for world, (game, capped) in ended.items():
                side = sides[numbers[world] % len(sides)]
                if any(x.seat.agent in side for x in game.episodes):
                    played.append(
                        _game(game, side, spaces, int(steps[world]), capped, bool(opponents))
                    )
                if game.episodes:  # A game in which the side took no part is passed over.
                    numbers[world] += len(numbers)
                elif (spoilt := spoilt + 1) > 100 + 10 * games:
                    raise ConfigError(_NANS)
                steps[world] = 0
    if not played:
        raise ConfigError("The policy's side took part in no game. Play more episodes.")
    return played


def _opened(
    checkpoint: Checkpoint,
    networks: Networks,
    plan: Plan,
    wanted: int,
    round_number: int,
    record: Record | None,
) -> contextlib.closing[EnvGroup | SeatGroup]:
    settings = checkpoint.settings
    most = min(_MOST_ENVS, _ENVS_FOR_EACH_IN_TRAINING * settings.envs)
    most = 1 if settings.envs_per_actor == 1 else most  # A process may hold no more.
    open_one = functools.partial(
        open_group,
        settings.environment,
        min(wanted, most),
        _SEED_OFFSET + 1000 * plan.seed + round_number,
        expected=checkpoint.spaces,
        render=record is not None,
        ignore_late_mask=True,
    )
    return contextlib.closing(warmed_up(open_one, networks))


def _round(
    group: EnvGroup,
    networks: Networks,
    episodes: int,
    plan: Plan,
    rng: np.random.Generator,
    record: Record | None,
) -> Iterator[Played]:
    inference, sampler = networks.inference(0, group.observations), networks.samplers[0]
    quota = episodes // group.size + (np.arange(group.size) < episodes % group.size)
    state = torch.zeros(group.size, networks.models[0].state_size)
    returns, lengths, spoilt = np.zeros(group.size), np.zeros(group.size, int), 0
    while quota.any():
        if record and quota[0]:
            record(group.render())
        outputs, state = inference(group.observations, state)
        noise = 0.0 if plan.greedy else sampler.noise(rng, group.size)
        group.step(*sampler.choose(outputs, group.masks, noise))
        returns, lengths = returns + group.rewards, lengths + 1
        ended = group.flags & RESET > 0
        for row in np.flatnonzero((ended | (lengths >= plan.max_steps)) & (quota > 0)).tolist():
            if not group.flags[row] & (INVALID | FILLER):
                if capped := not ended[row]:
                    group.info.end_episode(row)
                info = group.info.last.get(row, {})
                yield Played(float(returns[row]), int(lengths[row]), capped, info)
                if capped and isinstance(group, GymGroup):
                    group.cut(row)
                    ended[row] = True
                quota[row] = quota[row] - 1 if ended[row] else 0
        spoilt += np.count_nonzero(group.flags & INVALID)
        if spoilt > 100 + 10 * episodes:
            raise ConfigError(_NANS)
        returns[ended], lengths[ended], state.numpy()[ended] = 0, 0, 0


def _game(
    game: WorldEpisode,
    side: frozenset[int],
    spaces: Spaces,
    steps: int,
    capped: bool,
    opposed: bool,
) -> Played:
    ours = [x for x in game.episodes if x.seat.agent in side]
    roles = means({spaces.agents[x.seat.agent].role: x.total} for x in ours)
    first = spaces.agents[min(side)]
    return Played(
        fmean(x.total for x in ours),
        steps,
        capped,
        means(x.info for x in ours),
        roles,
        (first.role if len(spaces.roles) > 1 else first.name) if opposed else None,
        (game.outcome(side) or 0) if opposed else None,
    )


def means(tables: Iterable[dict[str, float]]) -> dict[str, float]:
    """Each key's mean over the tables that have it."""
    columns = defaultdict[str, list[float]](list)
    for table in tables:
        for key, value in table.items():
            columns[key].append(value)
    return {key: fmean(values) for key, values in columns.items()}
