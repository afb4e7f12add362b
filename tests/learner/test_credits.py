"""The real credits and placement, under a simulated clock."""

import heapq
import itertools
import random
from collections import Counter

import pytest
from parts import Rig
from pronk.learner.data.batch import Delivery
from pronk.learner.progress import Progress
from pronk.learner.server.credits import Credits
from pronk.learner.server.hosts import ActorState, Host
from pronk.learner.server.placement import Placement
from pronk.learner.server.server import Server
from pronk.protocol.config.presets import resolve
from pronk.protocol.config.settings import Config
from pronk.protocol.spaces.space import Space, Spaces
from pronk.protocol.wire.messages import Assignment, Group, Hello
from pronk.protocol.wire.unroll import UnrollLayout


def host(wanted, cores=2.0):
    return Host(None, b"", Hello("", "", cores, wanted), "", True, 0.0, wanted)


def simulate(max_lag, unroll_seconds, size, update_seconds, batches=300):
    """Return the lags, the rows dropped, each actor's unrolls and the time taken."""
    config, rng = resolve(Config(max_lag=max_lag), "discrete"), random.Random(0)
    layout = UnrollLayout(config, Spaces(*[Space("discrete", counts=(2,))] * 2))
    credits, order = Credits(config, 0), itertools.count()
    actors = [
        ActorState(host(1), Assignment(i, (Group(0, size, 0),))) for i in range(len(unroll_seconds))
    ]
    for actor in actors:
        credits.admit(actor)
    events, working, lags, served = [], set(), [], Counter()
    now, version, dropped, training = 0.0, 0, 0, False
    while version < batches:
        credits.write_off_overdue(now)
        if not training and (parts := credits.take()):
            assert sum(map(len, parts)) == 16
            lags += [version - part.version for part in parts]
            heapq.heappush(events, (now + update_seconds, next(order), None, 0))
            training = True
        credits.grant(version, lambda _, newest: newest, now)
        dropped += sum(map(len, credits.take_stale()))
        assert credits._queued <= config.env_capacity + 2 * size
        for actor in actors:
            if actor.credits and actor not in working:
                working.add(actor)
                took = unroll_seconds[actor.id] * rng.uniform(0.7, 1.3)
                heapq.heappush(events, (now + took, next(order), actor, version))
        assert events, "deadlock"
        if events[0][0] > now + 0.25:
            now += 0.25
            continue
        now, _, actor, used = heapq.heappop(events)
        if actor is None:
            version, training = version + 1, False
        else:
            working.remove(actor)
            served[actor.id] += 1
            credits.settle(actor, Delivery(layout.allocate(size), used), version, now)
    return lags, dropped, served, now


@pytest.mark.parametrize("max_lag", [0, 1, 2, 8])
@pytest.mark.parametrize(("actors", "size"), [(1, 16), (2, 8), (12, 4), (48, 1), (200, 2)])
@pytest.mark.parametrize("update_seconds", [0.01, 1.0, 5.0])
def test_lag_is_bounded_drops_are_rare_and_all_are_served(max_lag, actors, size, update_seconds):
    lags, dropped, served, _ = simulate(max_lag, [1.0] * actors, size, update_seconds, 150)
    assert 0 <= min(lags) <= max(lags) <= max_lag
    assert dropped <= 0.01 * 150 * 16
    assert len(served) == actors and min(served.values()) >= 0.7 * max(served.values())


@pytest.mark.parametrize("size", [3, 5, 7, 20])
def test_groups_need_not_divide_the_batch(size):
    lags, dropped, _, _ = simulate(2, [1.0] * 2, size, 0.5)
    assert max(lags) <= 2 and dropped <= 0.01 * 300 * 16


@pytest.mark.parametrize("update_seconds", [0.3, 3.0])
def test_acting_and_training_overlap(update_seconds):
    assert simulate(2, [1.0] * 2, 8, update_seconds)[3] < 1.05 * 300 * max(1.0, update_seconds)


def test_a_generous_limit_adds_no_needless_lag():
    assert max(simulate(50, [1.0] * 2, 8, 5.0)[0]) <= 2


def test_a_slow_actor_is_dropped_rather_than_waited_for():
    _, dropped, served, seconds = simulate(2, [1.0] * 4 + [40.0], 4, 0.1)
    assert dropped == 4 * served[4] > 0
    assert seconds < 1.15 * simulate(2, [1.0] * 4, 4, 0.1)[3]


@pytest.mark.parametrize(
    ("wanted", "cpu_share", "at_work", "size"),
    [([1], 1.0, [1], 16), ([2], 1.0, [2], 8), ([36], 1.0, [6], 8), ([32], 0.02, [32], 1),
     ([100, 4], 0.01, [44, 4], 1), ([0, 2], 1.0, [0, 2], 8)],
)  # fmt: skip
def test_environments_are_divided_and_surplus_actors_parked(wanted, cpu_share, at_work, size):
    placement = Placement(resolve(Config(), "discrete"), cpu_share, 0)
    plan = placement.plan([host(count) for count in wanted])
    assert ([len(actors) for actors in plan.values()], placement.size) == (at_work, size)
    seeds = [
        actor.assignment.groups[0].seed for actors in plan.values() for actor in actors.values()
    ]
    assert len(set(seeds)) == len(seeds)


def test_a_deterministic_run_keeps_versions_that_are_published_in_a_burst():
    rig = Rig("CartPole-v1", deterministic=True)
    server = Server(rig.settings, rig.spaces, rig.device, Progress(), 1.0)
    for version in range(3):
        server.publish(version, lambda: b"weights")
    server.step()
    server.close(finished=True)
    assert list(server._intake.publisher._blocks) == [0, 1, 2]
