"""Groups of seeds in a report, and one point for each evaluation."""

from pathlib import Path

import numpy as np
import pytest
from pronk.launch.folder import write_config
from pronk.launch.reporting.curves import band, interquartile_mean, points, with_interval
from pronk.launch.reporting.report import write_report
from pronk.launch.reporting.runs import grouped, read_all
from pronk.learner.logs import Logs
from pronk.protocol.config.presets import resolve
from pronk.protocol.config.settings import Config
from running import read_metrics


def made_up(name, level, **asked):
    Path(name).mkdir()
    settings = resolve(Config(env="any", **asked), "discrete")
    write_config(Path(name), settings)
    logs = Logs(Path(name), settings, 0)
    for t in range(1, 10):
        line = dict(steps=100 * t, seconds=2 * t, recent_return=level * t, mean_return=level * t)
        line |= {"eval_return": t // 4, "eval_at_steps": t // 4 * 300} if t >= 4 else {}
        logs.write(line | {"episode/profit": t, "<b>own": t, "logged": ["<b>own"]})
    return name


def test_the_interquartile_mean_and_its_interval():
    values = np.array([1000, 1, 2, 3, 4, 5, 6, -1000.0])
    assert interquartile_mean(values) == 3.5
    samples = np.random.default_rng(0).normal(5, 1, (400, 12))
    _, low, high = with_interval(samples)
    assert 0.88 < ((low < 5) & (high > 5)).mean() < 0.99


def test_runs_that_differ_only_in_their_seed_are_one_curve():
    names = [made_up(f"a{seed}", level, seed=seed) for seed, level in enumerate([1, 2, 4, 100])]
    names.append(made_up("b", 9, gamma=0.5, seed=7))
    first, second = grouped(read_all(names)[0])
    assert (first.name, len(first.runs), second.name) == ("gamma=0.995", 4, "gamma=0.5")
    curve = band(first.runs, "steps", "recent_return")
    assert curve.middle == pytest.approx(3 * curve.x / 100) and (curve.high > curve.middle).all()
    page = write_report(names, Path("page.html")).read_text()
    assert "episode/profit against wall time" in page and "&lt;b&gt;own against steps" in page


def test_each_evaluation_is_one_point_though_lines_repeat_it():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (run,), _ = read_all([made_up("run", 1)])
    assert sum("eval_return" in line for line in read_metrics("run")) == 6
    assert points(run, "steps", "eval_return").tolist() == [[300, 1], [600, 2]]
    assert points(run, "seconds", "eval_return").tolist() == [[6, 1], [12, 2]]
    events = EventAccumulator("run").Reload()
    assert [(x.step, x.value) for x in events.Scalars("eval_return")] == [(300, 1), (600, 2)]
    assert len(events.Scalars("recent_return")) == 9
