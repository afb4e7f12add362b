"""The real ledger and roster, under a simulated clock."""

import heapq
import itertools
import random
from collections import Counter

import numpy as np
import pytest
from parts import Rig
from pronk.learner._batch import Rows
from pronk.learner._hosts import Host, Seat
from pronk.learner._hub import Hub
from pronk.learner._intake import Intake
from pronk.learner._ledger import Ledger
from pronk.learner._roster import Roster
from pronk.protocol._config import Config, env_capacity
from pronk.protocol._messages import Assignment, Group, Hello
from pronk.protocol._presets import resolve


def host(wanted, cores=2.0):
    return Host(None, b"", Hello("", "", cores, wanted), "", True, 0.0, wanted)


def simulate(max_lag, unroll_seconds, size, update_seconds, batches=300):
    """Return the lags, the rows dropped, each actor's unrolls and the time taken."""
    config, rng = resolve(Config(max_lag=max_lag), "discrete"), random.Random(0)
    ledger, order = Ledger(config, 0), itertools.count()
    seats = [Seat(host(1), Assignment(i, (Group(0, size, 0),))) for i in range(len(unroll_seconds))]
    for seat in seats:
        ledger.admit(seat)
    events, working, lags, served = [], set(), [], Counter()
    now, version, dropped, training = 0.0, 0, 0, False
    while version < batches:
        ledger.write_off_overdue(now)
        if not training and (parts := ledger.take()):
            assert sum(map(len, parts)) == 16
            lags += [version - part.version for part in parts]
            heapq.heappush(events, (now + update_seconds, next(order), None, 0))
            training = True
        ledger.grant(version, lambda _, newest: newest, now)
        dropped += sum(map(len, ledger.take_stale()))
        assert ledger._queued <= env_capacity(config) + 2 * size
        for seat in seats:
            if seat.credits and seat not in working:
                working.add(seat)
                took = unroll_seconds[seat.id] * rng.uniform(0.7, 1.3)
                heapq.heappush(events, (now + took, next(order), seat, version))
        assert events, "deadlock"
        if events[0][0] > now + 0.25:
            now += 0.25
            continue
        now, _, seat, used = heapq.heappop(events)
        if seat is None:
            version, training = version + 1, False
        else:
            working.remove(seat)
            served[seat.id] += 1
            ledger.settle(seat, Rows({"flags": np.zeros((size, 1), "u1")}, used), version, now)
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
    roster = Roster(resolve(Config(), "discrete"), cpu_share, 0)
    plan = roster.plan([host(count) for count in wanted])
    assert ([len(seats) for seats in plan.values()], roster.size) == (at_work, size)
    seeds = [seat.assignment.groups[0].seed for seats in plan.values() for seat in seats.values()]
    assert len(set(seeds)) == len(seeds)


def test_a_deterministic_run_keeps_versions_that_are_published_in_a_burst():
    rig = Rig("CartPole-v1", deterministic=True)
    intake = Intake(rig.config, rig.spaces, Roster(rig.config, 1.0, 0), 0)
    hub = Hub(rig.config, intake, rig.device)
    for version in range(3):
        hub.publish(version, lambda: b"weights")
    hub.step()
    hub.close(finished=True)
    assert list(intake.publisher._blocks) == [0, 1, 2]
