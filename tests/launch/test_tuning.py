"""The forecaster, `tune` and the balancer, on made-up costs whose answers can be worked out."""

import dataclasses
from types import SimpleNamespace

import pytest
from parts import Rig
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.launch.monitoring.balancer import Balancer
from pronk.launch.monitoring.window import Machine
from pronk.launch.tuning import tune
from pronk.launch.tuning.forecast import Forecaster, Hardware
from pronk.launch.tuning.measure import ActorCosts
from pronk.launch.tuning.scaling import scaling
from windows import host, window_of


def forecaster(simulator, cpu, learner, cores, **settings):
    """Costs are seconds a step. Long unrolls make the messages' own cost too small to matter."""
    sizes = dict(envs_per_actor=1, unroll_steps=100_000, batch_steps=10_000_000, steps=3_600_000)
    costs = ActorCosts(1, simulator, 0, 0, 0, cpu, bytes_per_step=100, memory=10)
    resolved = resolve(Config(env="any", **sizes | settings), "discrete")
    return Forecaster(
        resolved, costs, costs, learner, learner, False, 10**9, 0, cores, None, 1000, 90
    )


@pytest.mark.parametrize(
    ("model", "actors", "rate", "limit"),
    [
        (forecaster(1e-3, 1e-3, 1e-4, 16), 4, 4000, "actors"),
        (forecaster(1e-3, 1e-3, 1e-4, 16), 12, 10_000, "learner"),
        (forecaster(1e-3, 1e-3, 1e-4, 4), 12, 4 / 1.1e-3, "cores"),
        (forecaster(1e-2, 1e-4, 1e-4, 4), 50, 5000, "actors"),
        (forecaster(1e-2, 1e-4, 1e-4, 4, max_lag=0), 100, 5000, "lag"),
    ],
)
def test_the_forecast_is_the_least_of_the_limits(model, actors, rate, limit):
    point = model.point(actors)
    assert point["predicted_steps_per_second"] == pytest.approx(rate, rel=1e-3)
    assert (point["limited_by"], point["predicted_memory_bytes"]) == (limit, 1000 + 100 * actors)


def test_other_hardware_is_sized_from_the_same_costs():
    here = forecaster(1e-3, 1e-3, 1e-3, 2)
    sized = here.on(Hardware(cores=64, learner_speed=20_000))[0].sizing()
    assert (sized["actors"], sized["limited_by"]) == (24, "learner")  # 20, and a fifth to spare
    assert sized["hours"] == pytest.approx(0.05) and sized["upstream_mbps"] == pytest.approx(16)
    linked = here.on(Hardware(cores=64, learner_speed=20_000, link_mbps=4))[0].best()
    assert (linked["limited_by"], linked["predicted_steps_per_second"]) == ("link", 5000)


@pytest.mark.parametrize(
    ("real_rate", "tried", "chosen"),
    [
        (lambda actors: 1000 * min(actors, 10), [12, 18, 8], 12),
        (lambda actors: 400 * min(actors, 25), [12, 18, 27, 40], 27),
        (lambda actors: 9000 - 200 * actors, [12, 18, 8], 8),
    ],
)
def test_tune_starts_at_the_forecast_and_follows_the_real_runs(
    real_rate, tried, chosen, monkeypatch
):
    def confirm(_, actors):
        return dict(
            actors=actors,
            envs_per_actor=1,
            steps_per_second=real_rate(actors),
            progress=real_rate(actors),
            hosts={},
            memory_bytes=0,
            learner_time={"wait": 0.9},
        )

    monkeypatch.setattr(tune, "_measure", lambda _: forecaster(1e-3, 1e-3, 1e-4, 64))
    monkeypatch.setattr(tune, "_confirm", confirm)
    result = tune.tune(Config(env="any"), Hardware())
    assert [run["actors"] for run in result["runs"]] == tried and result["actors"] == chosen


def test_the_learner_s_cost_is_the_mean_of_the_real_runs_that_kept_it_busy(monkeypatch):
    def confirm(_, actors):
        rate, wait = {12: (8000, 0.0), 18: (4000, 0.1), 8: (1000, 0.9)}.get(actors, (0, 1.0))
        return dict(
            actors=actors,
            envs_per_actor=1,
            steps_per_second=rate,
            progress=rate,
            hosts={},
            memory_bytes=0,
            learner_time={"wait": wait},
        )

    monkeypatch.setattr(tune, "_measure", lambda _: forecaster(1e-3, 1e-3, 1e-4, 64))
    monkeypatch.setattr(tune, "_confirm", confirm)
    seconds = tune.tune(Config(env="any"), Hardware())["seconds_per_step"]["update"]
    assert seconds == pytest.approx((1 / 8000 + 0.9 / 4000) / 2)


def wishes(actors, env, update, cores=16, windows=1, **settings):
    """What the balancer asks for after seeing these ten seconds some times."""
    view = dataclasses.replace(host(actors=actors, cores=cores, env=env), automatic=True)
    monitor = SimpleNamespace(
        recent=lambda *_, **__: window_of([view], update), machine=Machine(cores, cores)
    )
    asked = []
    balancer = Balancer(Rig("CartPole-v1", 16, **settings).trainer(), lambda x, _: asked.append(x))
    for _ in range(windows):
        balancer.adjust(monitor)
    return [wish["local"] for wish in asked]


def test_the_balancer_fills_a_starving_learner_as_far_as_the_cores_go():
    """Two busy actors feed a learner for 40% of its time: five fill it, and 30% more are spare."""
    assert wishes(2, env=20, update=4) == [7]
    assert wishes(2, env=20, update=1, cores=4) == [4]
    assert wishes(2, env=20, update=4, deterministic=True) == []


def test_the_balancer_widens_a_run_by_one_doubling_at_a_time():
    """The learner and the cores have room for hundreds of these actors."""
    assert wishes(16, env=160, update=0.1, cores=1024, max_envs=1024) == [32]


def test_the_balancer_parks_actors_only_on_lasting_evidence():
    assert wishes(10, env=20, update=10, windows=2) == []
    assert wishes(10, env=20, update=10, windows=3) == [3]


def test_a_full_sac_learner_is_offered_a_gpu_and_a_lower_ratio():
    found = scaling(forecaster(1e-3, 1e-3, 1e-3, 2, algo="sac"), Hardware(cores=64))
    assert "a GPU or --samples-per-step 128" in found["scaling_advice"]["cpu"]


def test_speed_against_cores_says_where_more_stop_paying_and_what_then_helps():
    found = scaling(forecaster(1e-3, 1e-3, 1e-3, 2, max_lag=1), Hardware(cores=1000))
    rates = {
        device: [row[device]["predicted_steps_per_second"] for row in found["scaling"]]
        for device in ("cpu", "gpu")
    }
    assert rates["cpu"] == pytest.approx([500] + [1000] * 10, rel=0.02)
    assert rates["gpu"][:7] == pytest.approx([1000 << i for i in range(7)], rel=0.02)
    assert (
        "than 2 cores" in found["scaling_advice"]["cpu"]
        and "--epochs 2" in found["scaling_advice"]["cpu"]
    )
    assert (
        "than 256 cores" in found["scaling_advice"]["gpu"]
        and "--envs" in found["scaling_advice"]["gpu"]
    )
