"""A group of worlds. A seat is one agent's place in one of them."""

import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from ...config.resolved import EnvSettings
from ...protocol.spaces.masks import flat_mask
from ...protocol.spaces.spaces import Spaces
from ...protocol.wire.unroll import FLOAT32_MAX, RESET, TERMINATED, TRUNCATED, is_sound
from ...system.errors import ConfigError
from ..envs.group import BROKEN, MOST_BROKEN_STEPS, Beat, Group, agreed, env_seeds
from ..envs.gym import another
from ..envs.make import close_env
from ..envs.returned import holds_a_nan, mask_in, scalar_reward, unsound
from .roles import describe_agents, possible_agents
from .views import Views, with_team_state
from .worlds import Sight, as_world

_MOST_EMPTY_EPISODES = 100
_MOST_IDLE_STEPS = 20_000


@dataclass(eq=False)
class Seat:
    world: int
    agent: int
    """Its place in `Spaces.agents`."""
    policy: int
    observation: list[np.ndarray] = field(default_factory=list)
    """An array for each of its policy's `Spaces.leaves`."""
    mask: np.ndarray | None = None
    last_reward: float = 0.0
    broken_steps: int = 0
    """How many of its latest sights in a row held a NaN or an infinity."""
    broken: bool = False
    """Whether any in the current game did."""
    memory: np.ndarray | None = None
    """An LSTM's state, which whoever plays the seat keeps here."""
    playing: bool = False
    """Whether it has taken part in the current game."""
    has_seen: bool = False
    """Whether its observation is from the current game."""
    ending: int = 0
    """While it is dead, the flags with which its life ended."""
    owed: float = 0.0
    """What it was paid since its last outcome."""
    total: float = 0.0
    moves: int = 0


def stacked(seats: Sequence[Seat], spaces: Spaces) -> tuple[list[np.ndarray], np.ndarray | None]:
    """The leaves [N, ...] and masks of seats that have one policy, with those spaces.

    The last leaf is always the agent's identity, since an opponent from another run may read it.
    """
    leaves = [np.array(leaf) for leaf in zip(*(seat.observation for seat in seats), strict=True)]
    if not spaces.identity:
        leaves.append(np.array([seat.agent for seat in seats]))
    if spaces.mask_leaves:
        return leaves, spaces.observed_mask(leaves)
    return leaves, np.array([seat.mask for seat in seats]) if spaces.masked else None


class Outcome(NamedTuple):
    """What followed a seat's last move, if it has made one."""

    seat: Seat
    reward: float
    flags: int
    observation: list[np.ndarray]
    """The next observation, or the final one. After a termination, the previous one stands in."""
    measures: list[float]


class Episode(NamedTuple):
    """A seat's whole game, with all its lives."""

    seat: Seat
    total: float
    moves: int
    info: dict[str, float]
    broken: bool


class WorldEpisode(NamedTuple):
    """A whole game."""

    world: int
    episodes: list[Episode]

    def outcome(self, side: frozenset[int]) -> Literal[-1, 0, 1] | None:
        """1 if that side's mean return is above the others', 0 if equal, and -1 if below."""
        ours = [x.total for x in self.episodes if x.seat.agent in side]
        theirs = [x.total for x in self.episodes if x.seat.agent not in side]
        if not (ours and theirs):
            return None
        mine, other = np.mean(ours), np.mean(theirs)
        return 0 if np.isclose(mine, other, atol=0) else 1 if mine > other else -1


class SeatGroup(Group):
    """It has enough worlds for about `size` seats. One that ends is reset within the same step.

    A seat's last move has its outcome when the seat is next to move, or else when the game ends.
    Until then the seat may be busy or dead. `outcomes`, `episodes` and `games` describe the latest
    step.
    """

    def __init__(
        self,
        first: Any,
        make: Callable[[], Any],
        size: int,
        seed: int,
        settings: EnvSettings,
        beat: Beat,
        expected: Spaces | None,
    ) -> None:
        self.worlds, self._beat = [as_world(first)], beat
        self.outcomes: list[Outcome] = []
        self.episodes: list[Episode] = []
        self.games: list[WorldEpisode] = []
        try:
            seeds = env_seeds(seed, size).tolist()
            starts = [self.worlds[0].reset(seeds[0])]
            self.seats_each = max(1, len(first.agents))
            spaces = agreed(describe_agents(first, settings, starts[0]), expected)
            if expected is None:
                spaces = with_team_state(spaces, first, settings)
            super().__init__(spaces, size, settings.info)
            for world_seed in seeds[1 : size // self.seats_each]:
                self.worlds.append(as_world(another(make)))
                starts.append(self.worlds[-1].reset(world_seed))
                beat()
            self._keys = possible_agents(first)
            envs = [world.env for world in self.worlds]
            self._views = Views(envs, spaces, settings, self.notices)
            self._seats: list[dict[Hashable, Seat]] = [{} for _ in self.worlds]
            self._waiting: list[list[Seat]] = [[] for _ in self.worlds]
            for world, sights in enumerate(starts):
                self._advance(world, sights)
        except BaseException:
            self.close()
            raise

    @property
    def members(self) -> Sequence[Any]:
        return [world.env for world in self.worlds]

    @property
    def waiting(self) -> list[Seat]:
        """The seats that are to move. Every world has one."""
        return [seat for seats in self._waiting for seat in seats]

    def step(self, actions: Mapping[Seat, Any]) -> None:
        """Step each world whose seats have actions."""
        self.outcomes, self.episodes, self.games = [], [], []
        for index, seats in enumerate(self._waiting):
            if seats[0] in actions:
                for seat in seats:
                    seat.moves += 1
                moves = {self._keys[seat.agent]: actions[seat] for seat in seats}
                self._advance(index, self.worlds[index].step(moves))
                self._beat()

    def cut(self, world: int) -> None:
        """End a world's game here and now, as a step that ended it would."""
        self.outcomes, self.episodes, self.games = [], [], []
        self._advance(world, [])

    def restart(self) -> None:
        for world in range(len(self.worlds)):
            self.cut(world)

    def render(self) -> np.ndarray | None:
        with contextlib.suppress(AttributeError, NotImplementedError):
            picture = self.worlds[0].env.render()
            return picture if isinstance(picture, np.ndarray) else None

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            while self.worlds:
                stack.callback(close_env, self.worlds.pop().env)

    def _advance(self, world: int, sights: list[Sight]) -> None:
        self._until_a_move(world, sights)
        for _ in range(_MOST_EMPTY_EPISODES):
            if self._waiting[world]:
                return
            self._end_game(world)
            self._until_a_move(world, self.worlds[world].reset(next(self.seeds, None)))
        raise ConfigError(
            f"No agent was to move after {_MOST_EMPTY_EPISODES} resets in a row. "
            "Have reset fill the list `agents`."
        )

    def _until_a_move(self, world: int, sights: list[Sight]) -> None:
        """Step on while every live agent is busy."""
        for _ in range(_MOST_IDLE_STEPS):
            seats = self._seats[world].values()
            if any(seat.broken_steps >= MOST_BROKEN_STEPS for seat in seats):
                sights = [
                    x._replace(flags=x.flags or TRUNCATED | RESET, busy=False) for x in sights
                ]
            self._waiting[world] = []
            self._views.look(world, sights)
            for sight in sights:
                self._see(self._seat(world, sight.agent), sight)
            if self._waiting[world] or not any(sight.busy for sight in sights):
                return
            sights = self.worlds[world].step({})
            self._beat()
        raise ConfigError(
            f"No agent got an observation in {_MOST_IDLE_STEPS:,} steps, although `agents` lists "
            f"{sights[0].agent if sights else 'some'} as alive. When a game is over, set each "
            "agent's termination or truncation, or empty that list."
        )

    def _see(self, seat: Seat, sight: Sight) -> None:
        """Numbers that are not finite are replaced as in `EnvGroup`."""
        spaces, reward = self.spaces.policies[seat.policy], sight.reward
        reward = float(reward if isinstance(reward, int | float) else scalar_reward(reward))
        before = seat.observation if seat.has_seen else None
        seat.playing, seat.ending = True, sight.flags
        if not (sound := abs(seat.owed + reward) <= FLOAT32_MAX):
            reward = min(seat.last_reward, 0.0)
        if sight.flags & TERMINATED and (not sound or holds_a_nan(sight.observation)):
            sound, seat.ending = False, TRUNCATED | RESET if seat.last_reward < 0 else sight.flags
        self.info.add_all(seat, sight.info)
        # An agent that is cut without an observation is valued at the one before.
        if not sight.flags & TERMINATED and sight.observation is not None:
            leaves = self._views.leaves(seat.world, seat.agent, sight.observation, before)
            if not all(map(is_sound, leaves)):
                pairs = zip(leaves, seat.observation or map(np.zeros_like, leaves), strict=True)
                leaves, sound = [np.where(unsound(x), last, x) for x, last in pairs], False
            seat.observation, seat.has_seen = leaves, True
        seat.owed, seat.last_reward = seat.owed + reward, reward
        seat.broken_steps, seat.broken = (
            (seat.broken_steps + 1) * (not sound),
            seat.broken or not sound,
        )
        if sight.flags and not self.spaces.joins_lives:
            self._settle(seat, sight.flags)
        elif not (sight.flags or sight.busy):
            if sight.observation is None:
                raise ConfigError(
                    f"The agent {sight.agent} is to move, but its observation is None."
                )
            mask = mask_in(sight.info)
            if spaces.mask_apart:
                seat.mask = flat_mask(mask, spaces)
            elif mask is not None and spaces.choice_counts and not spaces.masked:
                self._note_late_mask()
            self._waiting[seat.world].append(seat)
            self._settle(seat, 0)

    def _settle(self, seat: Seat, flags: int) -> None:
        """Give the seat's last move its outcome."""
        flags |= BROKEN * bool(seat.broken_steps)
        self.outcomes.append(
            Outcome(seat, seat.owed, flags, seat.observation, self.info.measures(seat))
        )
        seat.total, seat.owed = seat.total + seat.owed, 0.0
        if flags & RESET:
            seat.memory = None

    def _end_game(self, world: int) -> None:
        episodes = []
        for seat in self._seats[world].values():
            if seat.playing:
                self._settle(seat, seat.ending or TERMINATED | RESET)
                self.info.end_episode(seat)
                info = self.info.last.get(seat, {})
                episodes.append(Episode(seat, seat.total, seat.moves, info, seat.broken))
                seat.playing, seat.ending, seat.total, seat.moves = False, 0, 0.0, 0
                seat.has_seen, seat.broken, seat.broken_steps = False, False, 0
        self.episodes += episodes
        self.games.append(WorldEpisode(world, episodes))

    def _seat(self, world: int, key: Hashable) -> Seat:
        if key not in (seats := self._seats[world]):
            if key not in self._keys:
                raise ConfigError(f"The agent {key} is not in possible_agents. List it there.")
            agent = self._keys.index(key)
            seats[key] = Seat(world, agent, self.spaces.agents[agent].policy)
        return seats[key]
