"""How many actors each host runs, with how many environments, and with which seeds."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ...config.resolved import Settings
from ...config.resolving import widened
from ...protocol.wire.messages import Assignment, Group, Hello
from .hosts import ActorState, Host
from .ordered_credits import fixed_groups

_EFFICIENT_GROUP = 4  # Inference on fewer environments than this is mostly overhead.
_ASSUMED_ACTOR_BYTES = 500 << 20
MOST_ACTORS = 4096


def useful_actors(cores: float, cpu_share: float) -> int:
    """How many actors some cores can keep going, if each computes for that share of its time."""
    return max(1, math.ceil(cores / cpu_share - 0.25))


def group_size(settings: Settings, actors: int, cpu_share: float) -> int:
    """Divide the run's environments among actors, adding some only as far as lag allows."""
    if settings.envs_per_actor:
        return settings.envs_per_actor
    if settings.deterministic:
        return fixed_groups(settings)[1]
    size = -(-settings.envs // actors)
    if cpu_share > 0.5:
        size = max(size, min(_EFFICIENT_GROUP, _comfortable_envs(settings) // actors))
    most, width = max(1, settings.env_capacity // actors), settings.batch_unrolls
    if settings.max_lag > 1:
        return min(size, most)
    # With so little lag, rows that do not fill batches exactly make one side wait for the other.
    fitting = [n for n in range(1, min(most, 2 * size) + 1) if width % n == 0 or n % width == 0]
    return next(
        (n for n in fitting if n >= size and settings.max_lag), max(n for n in fitting if n <= size)
    )


def _comfortable_envs(settings: Settings) -> int:
    """As many as can work while the learner trains on another batch."""
    return max(settings.envs, settings.max_lag * settings.batch_unrolls)


class Placement:
    def __init__(
        self,
        settings: Settings,
        cpu_share: float,
        resumes: int,
        *,
        divisible: bool = True,
        most_on_a_host: int = MOST_ACTORS,
        one_by_default: bool = False,
    ) -> None:
        """Environments are not `divisible` if they come as a vector environment of a fixed size."""
        self._divisible, self._first = divisible, settings
        self._most_on_a_host, self._one_by_default = most_on_a_host, one_by_default
        self.settings = settings
        """With the sizes that suit the present width."""
        self.cpu_share, self._resumes = cpu_share, resumes
        self._group_serials = itertools.count()
        self.actors_made = 0
        self.size = 0

    def most_for(self, hello: Hello) -> int:
        """The most actors that a pool is to run."""
        return 1 if self._one_by_default and hello.actors is None else self._most_on_a_host

    def first_guess(self, hello: Hello, local: bool) -> int:
        """Actors for a pool that leaves their number open, until measurements say better."""
        useful = useful_actors(hello.cores, self.cpu_share)
        if local and self.cpu_share > 0.5:
            useful = max(useful - 1, min(useful, 2))  # a core for the learner
        by_memory = hello.free_memory // _ASSUMED_ACTOR_BYTES or useful
        return max(1, min(useful, by_memory, self.settings.envs))

    def follow_width(self, hosts: Sequence[Host]) -> int | None:
        """Fit the sizes to the environments that the hosts can run. If they change, return that
        number. They narrow only once it has fallen to a quarter, so that they do not swing."""
        present = sum(x.present_envs for host in hosts for x in host.actors.values())
        width = present or self._useful(hosts) * (self.settings.envs_per_actor or 1)
        rows = self.settings.batch_unrolls
        if self.settings.deterministic or not width or rows // 4 < width <= rows:
            return None
        before, self.settings = self.settings, widened(self._first, width)
        return width if before.batch_unrolls != self.settings.batch_unrolls else None

    def plan(self, hosts: Sequence[Host]) -> dict[Host, dict[int, ActorState]]:
        """The actors that each host should have. Those that can stay are the same objects."""
        if not any(host.wanted for host in hosts):
            return {host: {} for host in hosts}
        if self.settings.deterministic:
            return self._plan_fixed(hosts)
        useful = self._useful(hosts)
        # A new size restarts every environment, so one that still serves is kept.
        if not self.settings.envs <= useful * self.size <= _comfortable_envs(self.settings):
            self.size = group_size(self.settings, useful, self.cpu_share)
        room = max(self.settings.env_capacity // self.size, sum(h.wanted > 0 for h in hosts))
        plan = {}
        for host, count in zip(hosts, _shares([h.wanted for h in hosts], room), strict=True):
            actors = [actor for actor in host.actors.values() if actor.all_envs == self.size][
                :count
            ]
            actors += [self._new_actor(host, self._groups()) for _ in range(count - len(actors))]
            plan[host] = {actor.id: actor for actor in actors}
        return plan

    def _useful(self, hosts: Sequence[Host]) -> int:
        return sum(min(h.wanted, useful_actors(h.hello.cores, self.cpu_share)) for h in hosts)

    def _plan_fixed(self, hosts: Sequence[Host]) -> dict[Host, dict[int, ActorState]]:
        """A group cannot move without restarting, so nothing changes until one is lost."""
        groups, self.size = fixed_groups(self.settings)
        if groups == sum(
            len(actor.assignment.groups) for h in hosts for actor in h.actors.values()
        ):
            return {host: host.actors for host in hosts}
        shares = _shares([host.wanted for host in hosts], groups)
        places = [host for host, count in zip(hosts, shares, strict=True) for _ in range(count)]
        seeds = [self._seed() for _ in range(groups)]
        plan: dict[Host, dict[int, ActorState]] = {host: {} for host in hosts}
        for index, host in enumerate(places):
            own = range(index, groups, len(places))
            actor = self._new_actor(host, [Group(g, self.size, seeds[g]) for g in own])
            plan[host][actor.id] = actor
        return plan

    def _groups(self) -> list[Group]:
        """No group is larger than a batch, or part of each unroll would be too old for its turn."""
        count = -(-self.size // self.settings.batch_unrolls) if self._divisible else 1
        return [Group(g, len(range(g, self.size, count)), self._seed()) for g in range(count)]

    def _new_actor(self, host: Host, groups: list[Group]) -> ActorState:
        self.actors_made += 1
        return ActorState(host, Assignment(self.actors_made - 1, tuple(groups)))

    def _seed(self) -> int:
        """Never the same twice, so a replacement does not replay its predecessor's crash."""
        entropy = [self.settings.seed, self._resumes, next(self._group_serials)]
        return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0] >> np.uint64(1))


def _shares(wanted: Sequence[int], room: int) -> list[int]:
    """Hand out `room` places as evenly as the wishes allow."""
    shares = [0] * len(wanted)
    for rank, index in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        shares[index] = min(wanted[index], -(-room // (len(wanted) - rank)))
        room -= shares[index]
    return shares
