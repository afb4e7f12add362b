"""Seats, their transitions and their rows, on games worked out by hand."""

import dataclasses
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from pronk.actors.agents.collector import AgentCollector
from pronk.actors.agents.opponents import Opponents
from pronk.actors.agents.roles import role_of
from pronk.actors.envs.make import find_env
from pronk.actors.groups import open_group
from pronk.actors.networks import Networks
from pronk.actors.weight_store import WeightStore
from pronk.config.resolving import resolve
from pronk.launch import Config, ConfigError
from pronk.learner.budget import Budget
from pronk.learner.data.batch import Delivery, Stager
from pronk.learner.start import starting_models
from pronk.learner.trainer import Trainer
from pronk.policy.layouts import unroll_layouts
from pronk.policy.weights import weights_layout
from pronk.protocol.wire.messages import RANDOM_PLAYER, Unroll, Weights
from pronk.protocol.wire.unroll import RESET, TERMINATED, TRUNCATED
from pronk.system.timing import PhaseTimer
from torch.testing import assert_close

ENDED, CUT = TERMINATED | RESET, TRUNCATED | RESET


class Table:
    def __init__(self, env, seats, unroll_steps, store=None, **asked):
        sizes = dict(unroll_steps=unroll_steps, batch_steps=16 * unroll_steps)
        self.settings = resolve(Config(env=env, **sizes | asked), "discrete")
        self.group = open_group(self.settings.environment, seats, 0)
        self.networks, self.layouts = self.build(), unroll_layouts(self.settings, self.group.spaces)
        opponents = store and Opponents(store, self.build)
        self.collector = AgentCollector(self.group, self.layouts, 0, opponents)

    def build(self):
        return Networks(
            self.settings, starting_models(self.settings, self.group.spaces, None), None
        )

    @torch.inference_mode()
    def unroll(self):
        data = self.collector.collect(self.networks, PhaseTimer(""))
        layout = self.layouts[data.policy]
        return layout.decode(
            Unroll(0, 0, 0, 0, *data.counts()), layout.encode(data), self.group.size
        )


def test_a_transition_runs_from_a_move_to_the_next_and_holds_all_that_was_paid_between():
    table = Table("games:Turns", seats=1, unroll_steps=3)
    first, second, third = (table.unroll() for _ in range(3))
    # The first agent moves at 0 and 2. It is paid 1 + 4 between those, and 16 at the end.
    assert first.rows.observations[0].flatten().tolist() == [0, 2, 0, 2]
    assert first.rows.rewards.tolist() == [[5, 16, 5]] and first.rows.flags.tolist() == [
        [0, ENDED, 0]
    ]
    # Its next row goes on in the middle of that game.
    (own,) = [x for x in (second, third) if x.rows.observations[0].max() < 100]
    assert own.rows.rewards.tolist() == [[16, 5, 16]] and own.rows.flags.tolist() == [
        [ENDED, 0, ENDED]
    ]
    # The second moves once, at 1, and hears of the 8 + 32 when the first one's move cuts the game.
    (other,) = [x for x in (second, third) if x is not own]
    assert other.rows.observations[0].flatten()[:3].tolist() == [101] * 3
    assert other.rows.rewards.tolist() == [[40] * 3] and other.rows.flags.tolist() == [[CUT] * 3]
    assert other.finals[0].flatten().tolist() == [103] * 3
    # The 2 that it got before its move counts in its return, though no move earned it.
    assert sorted(first.episodes[:, :3].tolist()) == [[21, 2, 0], [42, 1, 0]]


def test_a_seat_whose_game_ends_before_its_first_move_has_a_return_and_no_step():
    data = Table("games:OverAtOnce", seats=2, unroll_steps=4).unroll()
    assert (data.rows.rewards == 1).all() and (data.rows.flags == ENDED).all()
    assert {tuple(x) for x in data.episodes[:, :3].tolist()} == {(1, 1, 0), (-1, 0, 0)}


def test_agents_join_die_and_are_cut_apart_and_each_role_has_its_rows():
    table = Table("games:Crowd", seats=3, unroll_steps=6)
    assert [agent.policy for agent in table.group.spaces.agents] == [0, 0, 0, 1]
    unrolls = [table.unroll() for _ in range(12)]
    patterns = [
        {tuple(row) for x in unrolls if x.policy == i for row in x.rows.flags.tolist()}
        for i in (0, 1)
    ]
    assert patterns[0] == {(0, 0, 0, 0, 0, CUT), (0, ENDED) * 3, (0, 0, ENDED) * 2}
    assert patterns[1] == {(0, 0, 0, 0, 0, ENDED)}
    for rows in (x.rows for x in unrolls if x.policy == 0):
        assert (rows.rewards == (rows.discrete[..., 0] == rows.observations[0][:, :-1])).all()


@pytest.mark.parametrize("env", ["games:Nim", "games:Crowd", "classic/connect_four-v3"])
def test_the_learner_sees_each_seats_own_memory_and_mask(env):
    table = Table(env, seats=4, unroll_steps=5, lstm=True)
    for model in table.networks.models:
        model.policy_head.weight.data.normal_(0, 0.5)
        for leaf in model.leaves:
            leaf.observe = lambda _: None
    for data in [table.unroll() for _ in range(6)]:
        cpu = torch.device("cpu")
        trainer = Trainer(table.settings, table.networks.models[data.policy], cpu)
        batch = Stager(table.layouts[data.policy], 16, cpu).stage([Delivery(data, 0)], 0)
        targets = trainer.algorithm.targets(
            trainer.algorithm.prepare(batch, Budget(), torch.default_generator)
        )
        assert_close(targets.log_p, batch.rows.log_probs.flatten(), atol=0.05, rtol=0)
    assert data.rows.state.any()


def test_a_nan_is_replaced_and_its_episode_is_marked():
    table = Table("games:Crowd", seats=6, unroll_steps=7, env_kwargs={"nan_rate": 0.03})
    unrolls = [table.unroll() for _ in range(80)]
    assert all(np.isfinite(x).all() for data in unrolls for x in data.arrays())
    endings = np.concatenate([data.episodes[:, 4] for data in unrolls])
    assert 0 < np.mean(endings == 3) < 0.4


def test_frozen_seats_make_no_rows_and_their_games_are_reported(tmp_path):
    store = WeightStore(tmp_path)
    table = Table("games:OverAtOnce", seats=8, unroll_steps=8, store=store)
    block = weights_layout(table.settings, table.networks.models).pack().numpy().tobytes()
    for version, kept in (3, (3,)), (7, (7,)):
        assert not store.add_chunk(Weights(version, 0, len(block), kept), block, 0)
    for _ in range(20):
        table.unroll()
    games = Counter(table.collector.games)
    assert games.keys() == {(x, outcome) for x in (7, RANDOM_PLAYER) for outcome in (1, -1)}
    # Only the first seat moves. The policy has it in the 40% of games against itself and in
    # 30% against others, so those wins are 3/7 of the steps, and not 3/10.
    assert (games[7, 1] + games[RANDOM_PLAYER, 1]) / (20 * 64) == pytest.approx(3 / 7, abs=0.05)


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("adversary_0", "adversary"),
        ("red-12", "red"),
        ("p1", "p"),
        ("3", "agent"),
        ("x_1_b", "x_1_b"),
    ],
)
def test_a_role_is_a_name_without_its_number(name, role):
    assert role_of(name) == role


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        (dict(env="games:Crowd", policies="shared"), "pointer cannot share one with picker_0"),
        (dict(env=["games:Nim", "games:OtherNim"]), "cannot be a task"),
        (dict(env="classic/tictactoe-v3", env_kwargs="size=4"), "env_kwargs does not fit"),
        (dict(env="classic/conect_four-v3"), "Did you mean 'classic/connect_four-v3'"),
    ],
)
def test_what_cannot_work_is_refused(asked, said):
    with pytest.raises(ConfigError, match=said):
        open_group(resolve(Config(**asked), "discrete").environment, 2, 0)


def test_a_missing_pettingzoo_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pettingzoo", None)
    with pytest.raises(ConfigError, match="pip install pettingzoo"):
        find_env("classic/connect_four-v3")


def played_out(group):
    """Each role's outcomes after its moves, as (reward, flags), and the game."""
    outcomes, moved = {0: [], 1: []}, set()
    while not group.games:
        moved |= set(group.waiting)
        group.step(dict.fromkeys(group.waiting, 0))
        for outcome in group.outcomes:
            if outcome.seat in moved:
                moved.remove(outcome.seat)
                outcomes[outcome.seat.agent].append((outcome.reward, outcome.flags))
    return outcomes[0], outcomes[1], group.games[0]


def test_a_busy_agent_is_paid_when_it_next_moves():
    red, blue, game = played_out(Table("games:Busy", 2, 4).group)
    assert red == [(7, 0), (8, ENDED)] and blue == [(10, 0), (60, 0), (80, ENDED)]
    assert [(x.total, x.moves) for x in game.episodes] == [(15, 2), (150, 3)]


def test_an_agents_episode_holds_all_its_lives():
    red, _, game = played_out(Table("games:Respawning", 2, 4).group)
    assert red == [(3, 0), (2, ENDED)]
    assert [x.total for x in game.episodes] == [5, 4] and game.outcome(frozenset([0])) == 1


def test_a_stored_run_still_learns_each_life_apart_but_scores_them_together():
    table = Table("games:Respawning", 2, 4)
    stored = dataclasses.replace(table.group.spaces, joins_lives=False)
    red, _, game = played_out(open_group(table.settings.environment, 2, 0, expected=stored))
    assert red == [(3, ENDED), (2, ENDED)] and [x.total for x in game.episodes] == [5, 4]


def test_a_world_that_never_ends_gives_rows_for_every_role():
    table = Table("games:Endless", 2, 4)
    rows = {x.policy: x.rows.rewards[0].tolist() for x in (table.unroll() for _ in range(6))}
    assert rows == {0: [3] * 4, 1: [1] * 4}


def test_a_world_in_which_nobody_ever_moves_again_is_refused():
    with pytest.raises(ConfigError, match="No agent got an observation in 20,000 steps"):
        Table("games:Asleep", 2, 4).unroll()
