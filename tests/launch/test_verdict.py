"""The verdict and the pipeline model, on timer readings whose cause is known."""

import heapq

import pytest
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.launch.monitoring.pipeline import Pipeline
from pronk.launch.monitoring.steady import SteadyVerdict
from pronk.launch.monitoring.verdict import Verdict, judge
from pronk.launch.monitoring.window import Machine
from windows import host, window_of


def verdict(hosts, update, machine=None, averages=None, busy=0, **settings):
    window = window_of(hosts, update, busy)
    config = resolve(Config(env="any", **{"batch_steps": 1024} | settings), "discrete")
    return judge(window, config, machine or Machine(8, 8), averages or {})


def test_a_busy_simulator_with_free_cores_wants_more_actors():
    found = verdict([host(env=19, inference=1)], update=4, max_lag=2)
    assert (found.bottleneck, found.cause) == ("actors", "simulator")
    assert found.advice.change == {"actors": 5} and found.advice.gain == pytest.approx(2.5)


def test_full_cores_are_told_how_many_more_would_fill_the_learner():
    found = verdict([host(cores=2, env=4, inference=15)], update=1, machine=Machine(2, 2))
    assert found.cause == "inference" and found.advice.change == {"cores": 19}


def test_waiting_actors_point_to_the_learner():
    found = verdict([host(env=4)], update=10, epochs=8)
    assert found.bottleneck == "learner" and found.advice.change == {"epochs": 4}


def test_an_idle_learner_suggests_sac_where_that_is_allowed_and_could_keep_up():
    slow, allowed = [host(env=19.9, steps=4000)], Machine(8, 8, could_use_sac=True)
    found = verdict(slow, 0.2, allowed)
    assert "--algo sac" in found.evidence and "actors" in found.advice.change
    assert "sac" not in verdict(slow, 0.2).evidence
    assert "sac" not in verdict(slow, 4, allowed).evidence
    assert "sac" not in verdict([host(env=19.9, steps=10**6)], 0.2, allowed).evidence


def test_under_sac_the_advice_is_about_its_ratio():
    busy = verdict([host(env=0.2)], update=10, algo="sac")
    assert busy.advice.change == {"samples_per_step": 128}
    assert busy.advice.gain == pytest.approx(2, abs=0.1)
    assert "--samples-per-step 128 " in busy.advice.text
    idle = verdict([host(env=19.9, steps=4000)], 0.2, Machine(8, 8, could_use_sac=True), algo="sac")
    assert "--samples-per-step 512" in idle.evidence and "--algo" not in idle.evidence


def test_when_both_sides_wait_it_is_the_link_or_the_lag_bound():
    slow = host("far", env=4, transfers=20, transfer_seconds=9, bytes_down=1e7)
    assert verdict([slow], update=2).bottleneck == "network"
    assert verdict([host(env=10)], update=5, max_lag=0).advice.change == {"max_lag": 2}


def test_actors_that_wait_a_little_for_an_idle_learner_are_still_the_limit():
    found = verdict([host(actors=48, env=370, cpu=5)], update=1, actors=48)
    assert (found.cause, found.advice.change) == ("simulator", {"batch_steps": 2048, "actors": 96})
    assert verdict([host(actors=48, env=100, cpu=5)], update=1, actors=48).cause == "max_lag"


def test_a_quota_is_named_with_the_gain_of_lifting_it():
    hosts = [host(cores=1, env=20, cpu=9)]
    found = verdict(hosts, update=1, machine=Machine(1, 8, quota=1), actors=2)
    assert found.cause == "quota" and found.advice.gain == pytest.approx(2 / 0.9)


def test_lifting_a_quota_promises_no_more_than_the_added_cores_could_give():
    """A short window may count more steps made than trained, and so too little CPU for each."""
    hosts = [host(actors=8, cores=1, env=80, cpu=9, steps=20_000, dropped_steps=10_000)]
    found = verdict(hosts, update=1, machine=Machine(1, 8, quota=1), actors=8)
    assert found.cause == "quota" and found.advice.gain == pytest.approx(8)


@pytest.mark.parametrize(
    ("warning", "hosts", "more"),
    [
        (None, [host(env=20)], {}),
        ("oversubscribed", [host(actors=12, wanted=36, cores=2, env=20)], {}),
        ("parked", [host(actors=2, wanted=4, env=20)], {}),
        ("slow_host", [host(env=20), host("far", env=20, dropped_steps=6000)], {}),
        ("other_processes", [host(env=20)], dict(busy=78)),
        ("cpu_fallback", [host(env=20)], dict(machine=Machine(8, 8, unused_gpu="no driver"))),
        ("lag", [host(env=20)], dict(averages={"lag": 20, "lag_kl": 0.3})),
    ],
)
def test_each_warning_comes_alone(warning, hosts, more):
    assert list(verdict(hosts, update=4, **more).warnings) == [warning] * bool(warning)


@pytest.mark.parametrize("max_lag", [0, 1, 3])
@pytest.mark.parametrize("update_seconds", [0.1, 1.0, 5.0])
def test_the_model_agrees_with_a_simulated_pipeline(max_lag, update_seconds):
    """Two actors each make a whole batch in a second, once the version that it needs exists."""
    free, published = [0.0, 0.0], []
    for batch in range(2000):
        allowed = published[batch - max_lag - 1] if batch > max_lag else 0.0
        made = max(free[0], allowed) + 1.0
        heapq.heapreplace(free, made)
        published.append(max([made, *published[-1:]]) + update_seconds)
    model = Pipeline(0.0, 1 / 512, update_seconds / 512, 1e-9, 512, 32, max_lag)
    assert model.rate(2, 16, cores=8) == pytest.approx(512 * 2000 / published[-1], rel=0.01)


def test_with_one_epoch_a_busy_learner_is_told_to_replay_less():
    found = verdict([host(env=4)], update=10, epochs=1, replay=2)
    assert found.advice.change == {"replay": 1} and found.advice.gain == pytest.approx(1.5)


def test_a_run_on_a_boundary_keeps_its_verdict_until_the_limit_has_really_moved():
    actors, learner = (
        verdict([host(env=19, inference=1)], update=4, max_lag=2),
        verdict([host(env=4)], update=10),
    )
    steady = SteadyVerdict()
    readings = [learner, actors, actors, *[learner, learner, actors] * 5]
    assert {steady.follow(x).cause for x in readings} == {"starting", "simulator"}
    assert steady.conclude(learner).cause == "simulator"
    assert [steady.follow(learner).cause for _ in range(6)][-2:] == ["simulator", "learner"]


def test_a_cause_that_was_read_while_the_run_started_gives_way_at_once():
    early, later = Verdict("actors", "simulator", ""), Verdict("actors", "quota", "")
    steady = SteadyVerdict()
    assert [steady.follow(early, early=True).cause for _ in range(9)][-1] == "simulator"
    assert steady.conclude(later).cause == "quota"
    causes = [steady.follow(x).cause for x in (later, later, early, early)]
    assert causes == ["simulator", "quota", "quota", "quota"]
