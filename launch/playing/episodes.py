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
from ...actors.agents.scripted import Script
from ...actors.agents.seats import Seat, SeatGroup, WorldEpisode
from ...actors.envs.group import INVALID, EnvGroup
from ...actors.envs.gym import GymGroup
from ...actors.groups import open_group
from ...actors.networks import Networks
from ...config.resolved import Settings
from ...policy.checkpoint import Checkpoint
from ...policy.saved import restore_models
from ...protocol.spaces.space import Spaces
from ...protocol.wire.unroll import FILLER, RESET
from ...system.errors import ConfigError
from .seeding import is_seeded_when_built, seed_each_episode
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
    most_envs: int = _MOST_ENVS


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


def group_size(settings: Settings) -> int:
    """The most environments that an evaluation steps at once."""
    if settings.envs_per_actor == 1:
        return 1  # A process may hold no more.
    return min(_MOST_ENVS, _ENVS_FOR_EACH_IN_TRAINING * settings.envs)


def play_alone(
    checkpoint: Checkpoint, plan: Plan, record: Record | None, script: Script | None = None
) -> list[Played]:
    """The episodes, in the order of their seeds. A script plays in the policy's place."""
    player, rng, played = script or networks_of(checkpoint), np.random.default_rng(plan.seed), []
    round_number = 0
    # A vector environment cannot reset one member, so there a capped episode ends its round.
    while left := plan.episodes - len(played):
        with _opened(checkpoint, player, plan, left, round_number, record) as group:
            assert isinstance(group, EnvGroup)
            count = min(left, group.size) if is_seeded_when_built(group) else left
            ended = dict(_round(group, player, count, plan, rng, None if round_number else record))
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
    games = -(-plan.episodes // len(sides)) * len(sides)
    mover = Mover(spaces, np.random.default_rng(plan.seed), greedy=plan.greedy)
    played, spoilt = dict[int, Played](), 0
    with _opened(checkpoint, player, plan, games * len(spaces.agents), 0, record) as group:
        assert isinstance(group, SeatGroup)
        numbers, steps = np.arange(len(group.worlds)), np.zeros(len(group.worlds), int)

        def player_of(seat: Seat) -> Player:
            ours = seat.agent in sides[numbers[seat.world] % len(sides)]
            return player if ours else opponents[0]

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
                    played[int(numbers[world])] = _game(
                        game, side, spaces, int(steps[world]), capped, bool(opponents)
                    )
                if game.episodes:  # A game in which the side took no part is passed over.
                    numbers[world] += len(numbers)
                elif (spoilt := spoilt + 1) > 100 + 10 * games:
                    raise ConfigError(_NANS)
                steps[world] = 0
    if not played:
        raise ConfigError("The policy's side took part in no game. Play more episodes.")
    return [played[number] for number in sorted(played)]


def _opened(
    checkpoint: Checkpoint,
    player: Networks | Script,
    plan: Plan,
    wanted: int,
    round_number: int,
    record: Record | None,
) -> contextlib.closing[EnvGroup | SeatGroup]:
    settings, seed = checkpoint.settings, _SEED_OFFSET + 1000 * plan.seed + round_number
    open_one = functools.partial(
        open_group,
        settings.evaluation_environment,
        min(wanted, plan.most_envs, group_size(settings)),
        seed,
        expected=checkpoint.spaces,
        render=record is not None,
        ignore_late_mask=True,
    )
    group = open_one() if isinstance(player, Script) else warmed_up(open_one, player)
    seed_each_episode(group, seed, wanted)
    return contextlib.closing(group)


def _round(
    group: EnvGroup,
    player: Networks | Script,
    episodes: int,
    plan: Plan,
    rng: np.random.Generator,
    record: Record | None,
) -> Iterator[tuple[int, Played]]:
    """Each episode with its number, which counts through the environments again and again."""
    numbers = np.arange(group.size)
    quota = episodes // group.size + (np.arange(group.size) < episodes % group.size)
    state = torch.zeros(
        group.size, 0 if isinstance(player, Script) else player.models[0].state_size
    )
    returns, lengths, spoilt = np.zeros(group.size), np.zeros(group.size, int), 0
    while quota.any():
        if record and quota[0]:
            record(group.render())
        if isinstance(player, Script):
            group.step(*player.act(group.spaces, group.observations, group.masks, rng))
        else:
            outputs, state = player.inference(0, group.observations)(group.observations, state)
            noise = 0.0 if plan.greedy else player.samplers[0].noise(rng, group.size)
            group.step(*player.samplers[0].choose(outputs, group.masks, noise))
        returns, lengths = returns + group.rewards, lengths + 1
        ended = group.flags & RESET > 0
        for row in np.flatnonzero((ended | (lengths >= plan.max_steps)) & (quota > 0)).tolist():
            if not group.flags[row] & (INVALID | FILLER):
                if capped := not ended[row]:
                    group.info.end_episode(row)
                info = group.info.last.get(row, {})
                yield (
                    int(numbers[row]),
                    Played(float(returns[row]), int(lengths[row]), capped, info),
                )
                numbers[row] += group.size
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
