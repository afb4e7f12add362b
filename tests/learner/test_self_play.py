"""The rating, and the snapshots that it is measured against."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from parts import in_one_process
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.learner.checkpoints import Checkpoints
from pronk.learner.league import League
from pronk.learner.optim.schedule import entropy_weight
from pronk.learner.progress import Progress
from pronk.learner.scores.rating import Rating, expected_score
from pronk.learner.server.hosts import Host
from pronk.learner.server.publisher import Publisher
from pronk.policy.checkpoint import load_checkpoint
from pronk.policy.weights import weights_layout
from pronk.protocol.wire.messages import MOST_SNAPSHOTS, RANDOM_PLAYER


@pytest.mark.parametrize("strength", [-200, 150, 600])
def test_the_rating_finds_a_known_strength(strength):
    rng, rating = np.random.default_rng(0), Rating({RANDOM_PLAYER: 0.0, 5: 200.0, 9: 500.0})
    for _ in range(30):
        met = rng.choice(list(rating.opponents), 200).tolist()
        chances = [expected_score(strength - rating.opponents[x]) for x in met]
        readings = rating.add(
            [(x, 1 if rng.random() < p else -1) for x, p in zip(met, chances, strict=True)]
        )
    assert rating.value == pytest.approx(strength, abs=35)
    assert np.mean(readings) == pytest.approx(strength, abs=80)
    assert rating.figures()["win_rate_against_random"] == pytest.approx(
        expected_score(strength), abs=0.05
    )


def test_an_unbeaten_policy_has_a_finite_rating_and_unknown_opponents_do_not_count():
    rating = Rating()
    rating.add([(RANDOM_PLAYER, 1)] * 100 + [(77, -1)] * 100)
    assert rating.games == 100 and rating.value == pytest.approx(400 * np.log10(201), abs=1)


def test_snapshots_are_capped_span_the_run_and_survive_a_resumption():
    learner = in_one_process("games:Nim", steps=1, self_play=True, hidden=[4])
    progress, shared = learner.progress, []
    snapshot = Checkpoints(Path(), learner.trainers, progress).snapshot
    league = League(Path(), learner.settings, progress, snapshot, shared.append)
    progress.rating.games = 1000
    for version in range(1000):
        progress.version = progress.steps = progress.rating.value = version
        league.poll()
    kept = sorted(shared[-1])
    assert len(kept) == len(list(Path("snapshots").iterdir())) == MOST_SNAPSHOTS
    assert np.diff([0, *kept, 1000]).max() < 150

    earlier = Progress.stored(json.loads(json.dumps(progress.record())) | {"version": kept[5]})
    League(Path(), learner.settings, earlier, snapshot, shared.append)
    assert shared[-1] == {version: shared[-2][version] for version in kept[:6]}
    assert earlier.rating.opponents == {RANDOM_PLAYER: 0} | {x: x for x in kept[:6]}


def test_stored_snapshots_are_packed_in_the_present_precision():
    learner = in_one_process("games:Nim", steps=1, self_play=True, hidden=[256, 256])
    progress, shared = learner.progress, []
    snapshot = Checkpoints(Path(), learner.trainers, progress).snapshot
    progress.rating.games = progress.version = 1000
    League(Path(), learner.settings, progress, snapshot, shared.append).poll()
    wide = dataclasses.replace(learner.settings, precision="float32")
    League(Path(), wide, progress, snapshot, shared.append)
    size = weights_layout(wide, [learner.trainer.model]).size
    assert len(shared[-1][1000]) == size > len(shared[-2][1000])


def test_a_host_gets_each_snapshot_once_and_at_most_one_with_each_version():
    sent = []
    publisher = Publisher(resolve(Config(), "discrete"), lambda _, header, __: sent.append(header))
    host = Host(None, b"", None, "far", False, 0.0, 1)
    publisher.snapshots = {1: b"a", 2: b"b"}
    for version in 10, 11, 12:
        publisher.publish(version, b"w")
        publisher.version_for(host, version)
        publisher.confirm(host, version)
    assert [x.version for x in sent] == [10, 2, 11, 1, 12]


def test_best_follows_the_rating_and_not_the_return():
    learner = in_one_process("games:Nim", steps=1, self_play=True, hidden=[4])
    progress = learner.progress
    checkpoints, start = Checkpoints(Path(), learner.trainers, progress), progress.steps
    for batch, rating in enumerate([100] * 10 + [300] * 10 + [200] * 10, 1):
        steps = progress.steps = start + 1000 * batch
        progress.curves[0].add(np.full(40, steps - 1), np.full(40, rating), steps)
        progress.self_play_returns.add(np.full(40, steps - 1), np.full(40, batch), steps)
        checkpoints.note_best()
    checkpoints.save()
    assert 10_000 < load_checkpoint(".", best=True).progress["steps"] - start <= 20_000
    assert progress.best_figures()["best_rating"] == 300


def test_self_play_lets_the_entropy_weight_fall():
    settings = in_one_process("games:Nim", steps=1, self_play=True, entropy_weight=0.2).settings
    assert [entropy_weight(settings, x) for x in (0, 0.6, 0.9)] == pytest.approx([0.2, 0.05, 0])
    assert entropy_weight(dataclasses.replace(settings, anneal_entropy=False), 0.75) == 0.2


@pytest.mark.parametrize(
    ("env", "network"), [("games:Nim", "auto"), ("classic/connect_four-v3", "board-cnn")]
)
def test_self_play_on_a_board_gets_the_network_for_boards(env, network):
    assert in_one_process(env, steps=1, self_play=True).settings.network == network
