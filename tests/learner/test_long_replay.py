"""The long replay against the unrolls that went into it, and its files."""

import dataclasses
import itertools
from pathlib import Path

import pytest
import torch
from parts import Rig
from pronk.launch import ConfigError
from pronk.launch.run.memory import settings_and_device
from pronk.learner.data.frames import stack_frames
from pronk.learner.data.transitions import MOST_STEPS_AHEAD, LongReplay, replay_bytes
from pronk.protocol.wire.unroll import RESET, TERMINATED, TRUNCATED

NOISE, FOLDER = "known_values:Noise", Path("replay")
SMALL = dict(algo="sac", critic="separate", hidden=(8,), samples_per_step=0.01)


def rows_of(batch, stacked=0):
    """Each row's flags, rewards, whole observations, and final observations by their step."""
    rows, finals = batch.rows.map(torch.clone), iter(batch.finals[0].clone())
    seen = stack_frames(rows.observations[0], rows.flags, 4) if stacked else rows.observations[0]
    for flags, rewards, own in zip(rows.flags.tolist(), rows.rewards.tolist(), seen, strict=True):
        yield flags, rewards, own, {t: next(finals) for t, x in enumerate(flags) if x & TRUNCATED}


@pytest.mark.parametrize(
    ("env", "more"),
    [
        (NOISE, {}),
        (NOISE, dict(frame_stack=3, clip_rewards=True)),
        (
            "PongNoFrameskip-v4",
            dict(preset="atari", env_kwargs={"max_num_frames_per_episode": 70}, rows=2),
        ),
    ],
)
def test_every_transition_is_the_written_out_one_after_the_ring_has_wrapped(env, more):
    rig = Rig(env, unroll_steps=10, gamma=0.9, replay_steps=70, **SMALL | more)
    replay, kept = LongReplay(rig.settings, rig.spaces, rig.device), []
    for _ in range(9):
        batch = rig.batch()
        replay.add(batch.rows, batch.finals)
        kept += rows_of(batch, rig.spaces.stacked_frames)
    assert len(replay) == 7 and any(finals for *_, finals in kept[-7:])
    for row, (flags, rewards, seen, finals) in zip(replay.latest(7), kept[-7:], strict=True):
        for first, reach in itertools.product(range(10), (1, 3, MOST_STEPS_AHEAD)):
            total, step = 0.0, first
            while True:
                reward = min(1, max(-1, rewards[step])) if more else rewards[step]
                total += 0.9 ** (step - first) * reward
                if flags[step] & (TERMINATED | RESET) or step in (9, first + reach - 1):
                    break
                step += 1
            found = replay.at(row[None], torch.tensor([first]), torch.tensor([reach]))
            discount = 0 if flags[step] & TERMINATED else 0.9 ** (step + 1 - first)
            assert found.returns.item() == pytest.approx(total, abs=1e-5)
            assert found.discounts.item() == pytest.approx(discount)
            assert found.observations[0][0].equal(seen[first])
            assert found.next_observations[0][0].equal(finals.get(step, seen[step + 1]))


def test_a_step_reaches_further_with_the_chance_gae_lambda():
    rig = Rig("Pendulum-v1", unroll_steps=150, gamma=0.5, gae_lambda=0.5, **SMALL)
    replay, batch = LongReplay(rig.settings, rig.spaces, rig.device), rig.batch()
    replay.add(batch.rows, batch.finals)
    reach = -replay.draw(20_000, torch.Generator().manual_seed(0)).discounts.log2().round()
    shares = [(reach == n).float().mean().item() for n in (1, 2, 3)]
    assert shares == pytest.approx([0.5, 0.25, 0.125], abs=0.02)


@pytest.mark.parametrize("recency", [1, 3])
def test_a_samples_age_is_an_even_draw_to_the_power_recency(recency):
    rig = Rig(NOISE, replay_steps=16 * 10, recency=recency, **SMALL)
    replay, batch = LongReplay(rig.settings, rig.spaces, rig.device), rig.batch()
    batch.rows.flags.zero_()
    for first in range(0, 24, 4):
        batch.rows.discrete[:, :, 0] = 23 - torch.arange(first, first + 4)[:, None]
        replay.add(batch.rows, [x[:0] for x in batch.finals])
    rows_back = replay.draw(20_000, torch.Generator().manual_seed(0)).discrete[:, 0]
    shares = (rows_back.bincount().cumsum(0) / 20_000).tolist()
    assert shares == pytest.approx([(n / 10) ** (1 / recency) for n in range(1, 11)], abs=0.02)


def test_the_estimate_is_what_is_kept_and_has_each_frame_once():
    rig = Rig(NOISE, unroll_steps=32, frame_stack=4, replay_steps=3200, **SMALL)
    replay, batch = LongReplay(rig.settings, rig.spaces, rig.device), rig.batch()
    replay.add(batch.rows, batch.finals)
    estimate = replay_bytes(rig.settings, rig.spaces)
    assert estimate == pytest.approx(sum(x.nbytes for x in replay._rings.values()), rel=0.01)
    assert estimate < 3200 * 1.5 * 8 * 8


def test_a_replay_that_cannot_fit_is_refused_unless_the_run_cannot_fill_it():
    rig = Rig(NOISE, replay_steps=10**10, steps=10**10, device="cpu", **SMALL)
    with (
        pytest.raises(ConfigError, match="Lower replay_steps"),
        settings_and_device(lambda _: rig.settings, rig.spaces),
    ):
        pass
    with settings_and_device(lambda _: dataclasses.replace(rig.settings, steps=99), rig.spaces):
        pass


def saved_trainer(saves, **more):
    rig = Rig(NOISE, frame_stack=2, **SMALL | more)
    trainer = rig.trainer()
    trainer.algorithm.load_files(FOLDER, resumed=False)
    for version in range(saves):
        trainer.update(rig.batch(), version)
        trainer.algorithm.save_files(FOLDER)
    return rig, trainer


def resumed(trainer, **changes):
    settings = dataclasses.replace(trainer.settings, **changes)
    again = type(trainer)(settings, trainer.model, trainer.device)
    again.load(trainer.state)
    again.algorithm.load_files(FOLDER, resumed=True)
    return again


def same_rows(one, other, count):
    first, second = (x.algorithm.replay.newest(count) for x in (one, other))
    return all(first[name].equal(second[name]) for name in first)


def test_a_save_writes_only_new_rows_and_a_resumed_replay_is_the_same(caplog):
    rig, trainer = saved_trainer(5, replay_steps=160)
    before = {path: path.stat().st_mtime_ns for path in FOLDER.iterdir()}
    trainer.update(rig.batch(), 5)
    trainer.algorithm.save_files(FOLDER)
    after = {path: path.stat().st_mtime_ns for path in FOLDER.iterdir()}
    assert len(after) == 3 and len(after.items() & before.items()) == 2
    again = resumed(trainer)
    assert len(again.algorithm.replay) == 10 and same_rows(trainer, again, 10)
    assert same_rows(trainer, resumed(trainer, replay_steps=80), 5) and not caplog.text


@pytest.mark.parametrize("harm", ["flipped", "cut", "empty", "missing", "other arguments"])
def test_what_cannot_be_used_costs_a_notice_and_a_refill(harm, caplog):
    rig, trainer = saved_trainer(3)
    path = sorted(FOLDER.iterdir())[1]
    data = path.read_bytes()
    changed = {"flipped": data[:-1] + bytes([data[-1] ^ 1]), "cut": data[:-9], "empty": b""}
    path.unlink() if harm == "missing" else path.write_bytes(changed.get(harm, data))
    again = resumed(trainer, env_kwargs={"a": 1} if harm == "other arguments" else {})
    kept = 0 if harm == "other arguments" else 128
    cause = {"missing": "are missing", "other arguments": "env_kwargs has changed"}
    assert f"has {kept} of its 192 steps" in caplog.text
    assert cause.get(harm, "is damaged") in caplog.text
    again.update(rig.batch(), 3)
    again.algorithm.save_files(FOLDER)
    caplog.clear()
    assert len(resumed(again).algorithm.replay) == kept // 16 + 4 and not caplog.text


def test_a_replay_that_cannot_be_written_is_saved_once_it_can(caplog):
    FOLDER.touch()
    _, trainer = saved_trainer(2)
    assert caplog.text.count("The replay is not saved") == 1
    FOLDER.unlink()
    trainer.algorithm.save_files(FOLDER)
    assert same_rows(trainer, resumed(trainer), 8)


def test_a_replay_is_not_used_with_another_reward_for_goals(caplog):
    trainer = saved_trainer(1)[1]
    assert not len(resumed(trainer, goal_reward="objective_envs:matches").algorithm.replay)
    assert "goal_reward has changed" in caplog.text
