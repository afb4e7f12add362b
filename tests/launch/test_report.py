"""Groups of seeds in a report, and one point for each evaluation."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.launch.folder import write_config
from pronk.launch.reporting.charts import setting_chart
from pronk.launch.reporting.curves import band, interquartile_mean, points, with_interval
from pronk.launch.reporting.report import write_report
from pronk.launch.reporting.runs import SweptTrial, grouped, read_all
from pronk.learner.logs import Logs
from pronk.system.errors import ConfigError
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
    names.append(made_up("b", 9, clip=0.5, seed=7))
    first, second = grouped(read_all(names)[0])
    assert (first.name, len(first.runs), second.name) == ("clip=0.2", 4, "clip=0.5")
    curve = band(first.runs, "steps", "recent_return")
    assert curve.middle == pytest.approx(3 * curve.x / 100) and (curve.high > curve.middle).all()
    page = write_report(names, Path("page.html")).read_text()
    assert "episode/profit against wall time" in page and "&lt;b&gt;own against steps" in page


def test_a_run_counts_once_and_devices_differ_but_gpus_do_not():
    for name, device in ("a", "cpu"), ("b", "cuda:0"), ("c", "cuda:1"):
        made_up(name, 1, device=device)
    config = Path("b/config.toml")
    config.write_text(config.read_text().replace("steps = 1000000", "steps = 1M"))
    groups = grouped(read_all(["a", "b", "c", "./a/"])[0])
    assert [(x.name, len(x.runs)) for x in groups] == [("device=cpu", 1), ("device=cuda", 2)]


def test_an_evaluation_ranks_groups_before_the_training_return_does():
    for name, level, gamma, evaluated in ("overfit", 9, 0.5, 10), ("sound", 1, 0.9, 90):
        made_up(name, level, gamma=gamma)
        Path(name, "summary.json").write_text(
            json.dumps({"format": 1, "best_eval_return": evaluated})
        )
    page = write_report(["overfit", "sound"], None).read_text()
    assert page.index("gamma=0.9") < page.index("gamma=0.5")


def test_tasks_count_equally_in_the_ranking():
    for name, gamma, large, small in ("one", 0.5, 1100, 0.1), ("both", 0.9, 1000, 0.9):
        made_up(name, large, gamma=gamma)
        tasks = {
            "large": {"mean_return": large, "return_std": 500},
            "small": {"mean_return": small, "return_std": 0.3},
        }
        Path(name, "summary.json").write_text(json.dumps({"format": 1, "tasks": tasks}))
    page = write_report(["one", "both"], None).read_text()
    assert page.index("gamma=0.9") < page.index("gamma=0.5")


def test_a_settings_few_values_are_charted_by_size():
    rates = [1e-3, 1e-4, 3e-3, 3e-4]
    trials = [SweptTrial(n, {"rate": x}, "complete", 10 * n) for n, x in enumerate(rates)]
    labels = re.findall(r">(0\.00\d+)<", setting_chart("rate", trials))
    assert list(map(float, labels)) == sorted(rates)


def test_only_a_link_that_the_user_names_is_followed_and_a_pipe_is_kept():
    Path("target").write_text("old")
    Path(made_up("run", 1), "report.html").symlink_to("../target")
    write_report(["run"], None)
    assert Path("target").read_text() == "old"
    Path("link").symlink_to("target")
    write_report(["run"], Path("link"))
    assert Path("link").is_symlink() and "pronk report" in Path("target").read_text()
    os.mkfifo("pipe")
    with pytest.raises(ConfigError, match="Name a file"):
        write_report(["run"], Path("pipe"))


def test_each_evaluation_is_one_point_though_lines_repeat_it():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (run,), _ = read_all([made_up("run", 1)])
    assert sum("eval_return" in line for line in read_metrics("run")) == 6
    assert points(run, "steps", "eval_return").tolist() == [[300, 1], [600, 2]]
    assert points(run, "seconds", "eval_return").tolist() == [[6, 1], [12, 2]]
    events = EventAccumulator("run").Reload()
    assert [(x.step, x.value) for x in events.Scalars("eval_return")] == [(300, 1), (600, 2)]
    assert len(events.Scalars("recent_return")) == 9
