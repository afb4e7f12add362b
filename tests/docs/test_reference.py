import csv
import dataclasses
import importlib
import re
from pathlib import Path

import pytest
from manual import EXAMPLES, generator
from parts import Rig
from pronk.launch import train
from pronk.learner.progress import Progress
from pronk.learner.scores.evaluation import Evaluation
from pronk.protocol.spaces.spaces import Agent
from running import read_metrics

PUBLIC = generator.python.PUBLIC


def test_the_reference_is_up_to_date():
    pages = generator.pages()
    stale = [x.name for x, text in pages.items() if x.read_text(encoding="utf-8") != text]
    assert not stale, "Run: make reference"


@pytest.mark.parametrize("package", ["pronk.launch", "pronk.learner", "pronk.policy"])
def test_the_reference_has_every_exported_name(package):
    exported = importlib.import_module(package).__all__
    assert sorted(name for name, *_ in PUBLIC[package]) == sorted(exported)


def test_each_exported_function_and_method_describes_its_arguments():
    for name, file, members in (
        x for key in PUBLIC if key.startswith("pronk.") for x in PUBLIC[key]
    ):
        defined = generator.source.definition(file, name)
        for function in [defined, *map(defined.get_member, members.split())]:
            arguments = {x.name for x in function.parameters} if function.is_function else set()
            named = set(re.findall(r"`(\w+)`", function.docstring.value))
            assert arguments - {"self"} <= named, function.path


def names(table, prefix=""):
    """The keys as the reference spells them, with capitals for the user's own names."""
    open_ended = {"tasks/": "TASK", "agents/": "ROLE", "hosts/": "HOST", "costs/": "KEY"}
    open_ended |= {"learner_time/": "PHASE", "actor_time/": "PHASE", "limits/": "KEY"}
    for key, value in table.items():
        key = re.sub(r"^algo/.*", "algo/NAME", re.sub(r"^(episode|info)/.*", r"\1/KEY", key))
        name = prefix + open_ended.get(prefix, key)
        if isinstance(value, dict) and key not in ("change", "warnings"):
            yield from names(value, f"{name}/")
        else:
            yield name


def progress_with_every_score():
    """Tasks, agents, self-play and evaluations, which no single run can have together."""
    rig, evaluation = Rig("CartPole-v1"), Evaluation(0, [[1.0, 2.0], [3.0, 4.0]])
    progress = Progress(
        evaluation=evaluation, best_evaluation=evaluation, best_scores={"rating": 0.0}
    )
    progress.prepare(
        dataclasses.replace(rig.settings, env=("first", "second"), self_play=True),
        dataclasses.replace(rig.spaces, agents=(Agent("player_0", "player", 0),)),
    )
    return progress


def test_the_documented_metrics_are_those_that_runs_write(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr("pronk.launch.run.session._REPORT_SECONDS", 0)
    summary = train(
        "own_environment:Market",
        steps=4096,
        actors=1,
        algo="own_algorithm:Curious",
        extra_loss=lambda minibatch: minibatch.log_probs.mean(),
        log_info=["profit"],
        limit={"profit": 1e9},
        callback=lambda _, run: run.log(mine=1),
        run_dir="run",
    )
    progress, gpu = progress_with_every_score(), {"gpu_use", "gpu_memory_bytes"}
    in_metrics = {x for line in [*read_metrics("run"), progress.figures()] for x in names(line)}
    in_summary = {*names(summary | progress.figures() | progress.best_figures())}
    columns = next(csv.reader(Path("run/episodes.csv").read_text().splitlines()))

    def documented(*places):
        sections = generator.metrics.sections().values()
        return {name for section in sections for x in places for name in section.get(x, ())}

    assert in_metrics - {"mine"} | gpu | {"failed_evaluations"} == documented("both", "metrics")
    assert in_summary | {"failed_evaluations"} == documented("both", "summary")
    assert {*columns, "KEY", "role", "cost/KEY"} - {"profit", "cost/profit"} == documented(
        "columns"
    )
