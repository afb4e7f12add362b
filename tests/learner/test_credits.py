"""The real credits and placement, under a simulated clock."""

import contextlib
import functools
import heapq
import itertools
import random
from collections import Counter

import pytest
from parts import Rig
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.learner.data.batch import Delivery
from pronk.learner.progress import Progress
from pronk.learner.server.credits import Credits
from pronk.learner.server.hosts import ActorState, Host
from pronk.learner.server.placement import Placement
from pronk.learner.server.server import Server
from pronk.protocol.spaces.space import Space
from pronk.protocol.spaces.spaces import Spaces
from pronk.protocol.wire.messages import Assignment, Group, Hello
from pronk.protocol.wire.unroll import UnrollLayout
from pronk.system.errors import ConfigError


def host(wanted, cores=2.0):
    return Host(None, b"", Hello("", "", cores, wanted), "", True, 0.0, wanted)


def simulate(max_lag, unroll_seconds, size, update_seconds, batches=300, **mishaps):
    assignments = (Assignment(i, (Group(0, size, 0),)) for i in range(len(unroll_seconds)))
    actors = [ActorState(host(1), assignment) for assignment in assignments]
    config = resolve(Config(max_lag=max_lag), "discrete")
    row_seconds = [x / size for x in unroll_seconds]
    return run_actors(config, actors, row_seconds, update_seconds, batches, **mishaps)


def run_actors(config, actors, row_seconds, update_seconds, batches, left_behind=0, spoilt=()):
    """Return the lags, the rows dropped, each actor's unrolls and the time taken.

    An actor that is gone has `left_behind` some rows, and the `spoilt` unrolls each lack a row.
    """
    layout = UnrollLayout(config, Spaces(*[Space("multibinary", (1,), "int8")] * 2))
    credits, order, rng = Credits(config, 0), itertools.count(), random.Random(0)
    unroll = functools.cache(layout.allocate)

    def size_of(actor):
        return actor.assignment.groups[actor.credits[0].group].envs

    if left_behind:
        credits.admit(gone := ActorState(host(1), Assignment(-1, (Group(0, left_behind, 0),))))
        credits.grant(0, lambda _, newest: newest, 0.0)
        credits.settle(gone, Delivery(unroll(left_behind), 0), 0, 1.0)
        credits.dismiss(gone)
    for actor in actors:
        credits.admit(actor)
    events, working, lags, served = [], set(), [], Counter()
    now, version, dropped, training = 0.0, 0, 0, False
    while version < batches:
        credits.write_off_overdue(now)
        if not training and (parts := credits.take()):
            assert sum(map(len, parts)) == config.batch_unrolls
            lags += [version - part.version for part in parts]
            heapq.heappush(events, (now + update_seconds, next(order), None, 0))
            training = True
        credits.grant(version, lambda _, newest: newest, now)
        dropped += sum(map(len, credits.take_stale()))
        assert credits._queued <= config.env_capacity + 2 * actors[0].envs
        for actor in actors:
            if actor.credits and actor not in working:
                working.add(actor)
                took = size_of(actor) * row_seconds[actor.id] * rng.uniform(0.7, 1.3)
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
            rows = unroll(size_of(actor) - (served.total() in spoilt))
            credits.settle(actor, Delivery(rows, used), version, now)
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


def random_layouts(count):
    """Accepted sizes, with the actors that the placement gives them."""
    rng = random.Random(0)
    while count:
        width, lag = rng.choice([1, 2, 8, 12, 16, 50, 64]), rng.choice([0, 1, 1, 1, 2, 2, 4])
        envs = rng.choice([rng.randint(1, (lag + 1) * width), (lag + 1) * width])
        asked = dict(unroll_steps=2, batch_steps=2 * width, max_lag=lag, envs=envs)
        asked |= dict(envs_per_actor=rng.randint(1, envs)) if rng.random() < 0.4 else {}
        with contextlib.suppress(ConfigError):
            config, wanted = (
                resolve(Config(**asked), "discrete"),
                rng.choice([1, 1, 2, 3, 5, 16, 40]),
            )
            (actors,) = Placement(config, 1.0, 0).plan([host(wanted, cores=64)]).values()
            count -= 1
            yield config, list(actors.values()), rng


def test_at_any_size_under_one_percent_is_dropped_and_stepping_overlaps_training():
    for config, actors, rng in random_layouts(150):
        width, batches = config.batch_unrolls, 60
        row_seconds = [rng.uniform(0.9, 1.1) / width for _ in actors]
        stepping = (
            max(1 / len(actors), actors[0].envs / width / (config.max_lag or 1))
            * max(row_seconds)
            * width
        )
        training = stepping * rng.choice([0.3, 1, 1, 3])
        lags, dropped, _, seconds = run_actors(config, actors, row_seconds, training, batches)
        case = (
            config.max_lag,
            width,
            config.envs_per_actor,
            len(actors),
            actors[0].assignment,
            stepping,
            training,
            dropped,
            seconds / batches,
        )
        assert max(lags) <= config.max_lag and dropped < 0.01 * batches * width, case
        exact = all(width % group.envs == 0 for group in actors[0].assignment.groups)
        if config.max_lag > 1 or (config.max_lag and (exact or not config.envs_per_actor)):
            assert seconds / batches < 1.1 * max(stepping, training) + 0.5 * min(
                stepping, training
            ), case


def one_batch_of_envs(actors, **mishaps):
    """The rows dropped and the seconds for each batch, where either side needs 1 for it."""
    _, dropped, _, seconds = simulate(1, [1.0] * actors, 16 // actors, 1.0, 600, **mishaps)
    return dropped, seconds / 600


@pytest.mark.parametrize("actors", [1, 2, 4])
@pytest.mark.parametrize("left_behind", [1, 4, 8, 15])
def test_overlap_survives_a_change_of_group_size(actors, left_behind):
    dropped, seconds = one_batch_of_envs(actors, left_behind=left_behind)
    assert dropped == left_behind % (16 // actors) and seconds < 1.15


@pytest.mark.parametrize("actors", [1, 2, 4])
def test_overlap_survives_a_spoilt_row(actors):
    dropped, seconds = one_batch_of_envs(actors, spoilt={200 * actors})
    assert dropped == 16 // actors - 1 and seconds < 1.15


@pytest.mark.parametrize("every", [1, 2, 7, 50])
def test_frequent_spoilt_rows_cost_under_one_percent_more(every):
    assert one_batch_of_envs(1, spoilt=range(0, 1000, every))[0] < 0.01 * 600 * 16


def test_a_fixed_vector_environment_larger_than_a_batch_waits_rather_than_wastes():
    config = resolve(Config(max_lag=1, envs_per_actor=32), "discrete")
    (actors,) = Placement(config, 1.0, 0, divisible=False).plan([host(1)]).values()
    assert actors[0].envs == 32 and run_actors(config, [actors[0]], [0.1], 1.0, 50)[1] == 0


def test_a_generous_limit_adds_no_needless_lag():
    assert max(simulate(50, [1.0] * 2, 8, 5.0)[0]) <= 2


def test_a_slow_actor_is_dropped_rather_than_waited_for():
    _, dropped, served, seconds = simulate(2, [1.0] * 4 + [40.0], 4, 0.1)
    assert dropped == 4 * served[4] > 0
    assert seconds < 1.15 * simulate(2, [1.0] * 4, 4, 0.1)[3]


@pytest.mark.parametrize(
    ("wanted", "cpu_share", "at_work", "size"),
    [
        ([1], 1.0, [1], 16),
        ([2], 1.0, [2], 8),
        ([36], 1.0, [4], 8),
        ([32], 0.02, [32], 1),
        ([100, 4], 0.01, [28, 4], 1),
        ([0, 2], 1.0, [0, 2], 8),
    ],
)
def test_environments_are_divided_and_surplus_actors_parked(wanted, cpu_share, at_work, size):
    placement = Placement(resolve(Config(batch_steps=1024), "discrete"), cpu_share, 0)
    plan = placement.plan([host(count) for count in wanted])
    assert ([len(actors) for actors in plan.values()], placement.size) == (at_work, size)
    seeds = [
        actor.assignment.groups[0].seed for actors in plan.values() for actor in actors.values()
    ]
    assert len(set(seeds)) == len(seeds)


def test_a_deterministic_run_keeps_versions_that_are_published_in_a_burst():
    rig = Rig("CartPole-v1", deterministic=True, max_lag=2)
    server = Server(rig.settings, rig.spaces, rig.device, Progress(), 1.0)
    for version in range(3):
        server.publish(version, lambda: b"weights")
    server.step()
    server.close(finished=True)
    assert list(server._intake.publisher._blocks) == [0, 1, 2]
