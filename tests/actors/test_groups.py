import gymnasium as gym
import numpy as np
import pytest
from awkward_envs import Plain, ReusedBuffer, ThreeRooms
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from parts import Rig, in_one_process, saved
from pronk.actors.groups import open_group
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.launch import ConfigError, evaluate
from pronk.protocol.wire.unroll import FILLER, RESET, TERMINATED, TRUNCATED, is_sound


class CutReusedBuffer(ReusedBuffer):
    horizon, time_limited = 3, True


class BothFlags(Plain):
    def step(self, action):
        return self._observe(), 1.0, True, True, {}


class WrongShape(Plain):
    def _observe(self):
        return np.float32(1)


def test_a_final_observation_is_a_copy_from_before_the_reset():
    data = Rig(CutReusedBuffer).unroll()
    cut = data.rows.flags & TRUNCATED > 0
    assert cut.sum() == 20
    assert np.array_equal(data.finals[0], data.rows.observations[0][:, :-1][cut])


def test_terminated_wins_over_truncated():
    assert (Rig(BothFlags).unroll().rows.flags == TERMINATED | RESET).all()


def test_scores_carry_across_unrolls():
    rig = Rig("CartPole-v1", unroll_steps=7)
    episodes = np.concatenate([rig.unroll().episodes for _ in range(30)])
    assert len(episodes) > 20
    assert (episodes[:, 0] == episodes[:, 1]).all() and episodes[:, 0].min() > 7


@pytest.mark.parametrize("env", ["NanReward", "NanObservation"])
def test_a_nan_is_replaced_and_its_episode_counts(env):
    rig = Rig(f"awkward_envs:{env}", rows=16, env_kwargs={"rate": 0.05})
    header, frames = rig.encoded()
    data = rig.layout.decode(header, frames, 16)
    assert header.envs == len(data.episodes) == 16 and rig.collector.broken_steps
    assert all(map(is_sound, data.arrays()))
    assert (data.episodes[:, 1] == 10).all()


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vector_environment_gives_true_transitions_in_either_mode(mode):
    rig = Rig(lambda num_envs: SyncVectorEnv([ThreeRooms] * num_envs, autoreset_mode=mode), 4, 30)
    data = rig.unroll()
    real, rooms = data.rows.flags & FILLER == 0, data.rows.observations[0][:, :-1].argmax(-1)
    assert real.sum() == (100 if mode == AutoresetMode.NEXT_STEP else 120)
    assert np.array_equal(data.rows.rewards[real], rooms[real])
    assert np.array_equal(data.finals[0].argmax(-1), rooms[data.rows.flags & TRUNCATED > 0])
    assert (data.episodes[:, 1] == 5).all()
    assert rig.batch().steps == real.sum()


def test_kwargs_wrappers_stacking_and_info_come_from_the_settings():
    rig = Rig(
        "Pendulum-v1",
        env_kwargs="g=5.0",
        frame_stack=3,
        log_info=["speed"],
        wrappers=["TimeLimit(max_episode_steps=4)", "test_groups:Speed"],
    )
    assert (rig.unroll().episodes[:, 1] == 4).all()
    assert rig.group.envs[0].unwrapped.g == 5.0
    assert rig.spaces.observation.shape == (3, 3)
    assert rig.group.info.take() == {"speed": 2.5}


class Speed(gym.Wrapper):
    def step(self, action):
        return *self.env.step(action)[:4], {"speed": np.float32(2.5)}


def test_an_observation_that_would_broadcast_is_refused():
    with pytest.raises(ConfigError, match=r"shape \(\), but its space says \(3,\)"):
        Rig(WrongShape)


@pytest.mark.parametrize(
    ("env", "size", "asked", "repeatable", "twin"),
    [
        ("CartPole-v1", 32, {}, False, True),
        ("CartPole-v1", 32, dict(env_kwargs={"sutton_barto_reward": True}), False, True),
        ("CartPole-v1", 31, {}, False, False),
        ("CartPole-v1", 32, {}, True, False),
        ("CartPole-v1", 32, dict(frame_stack=2), False, False),
        ("CartPole-v1", 32, dict(log_info=["x"]), False, False),
        ("CartPole-v1", 32, dict(env_kwargs={"max_episode_steps": -1}), False, False),
        ("Acrobot-v1", 32, {}, False, False),
    ],
)
def test_an_ids_vector_implementation_stands_in_where_it_may(env, size, asked, repeatable, twin):
    settings = resolve(Config(env=env, **asked), "discrete").environment
    expected = open_group(settings, 1, 0).spaces
    group = open_group(settings, size, 0, expected=expected, repeatable=repeatable)
    assert group.size == size and len(group.members) == (1 if twin else size)
    group.step(np.zeros((size, 1), np.int64), np.zeros((size, 0)))
    assert not twin or (group.rewards == (0 if asked else 1)).all()


def test_an_environment_with_a_method_of_its_own_keeps_it(monkeypatch):
    monkeypatch.setattr(CartPoleEnv, "set_level", lambda self, level: None, raising=False)
    settings = resolve(Config(env="CartPole-v1"), "discrete").environment
    assert len(open_group(settings, 32, 0, repeatable=False).members) == 32


@pytest.mark.parametrize("stack", [1, 2])
def test_the_order_of_a_dicts_keys_does_not_matter(stack):
    folder = saved(in_one_process("subtle_envs:Shuffled", steps="10k", frame_stack=stack))
    assert evaluate(folder, env_kwargs="order=ba", greedy=True)["mean_return"] == 10
    tasks = in_one_process(["subtle_envs:Shuffled", "subtle_envs:Backwards"], steps="10k")
    assert all(task.mean(20) > 9 for task in tasks.progress.tasks.values())


def test_envpools_teams_get_their_masks_and_its_board_games_are_refused():
    spaces = Rig("envpool/Cleaner-v0").spaces
    assert spaces.masked and spaces.choice_counts == (4, 4, 4)
    with pytest.raises(ConfigError, match="has 2 players"):
        Rig("envpool/ConnectFour-v1")
