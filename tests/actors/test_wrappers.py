"""Wrappers on ALE games, and wrappers that keep statistics."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
import torch
from awkward_envs import Plain
from games import Crowd
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TransformObservation
from parts import Rig
from pettingzoo.utils import BaseParallelWrapper
from pronk.actors.groups import open_group
from pronk.actors.probing.probe import ProbeOrders
from pronk.actors.probing.trial import examine
from pronk.config.resolved import EnvSettings
from pronk.launch import Config, ConfigError
from pronk.launch.playing.episodes import Plan, play_alone
from pronk.launch.run.prepare import complete
from pronk.learner.data.frames import stack_frames
from pronk.protocol.wire.unroll import RESET, TERMINATED, TRUNCATED
from pronk.system.imports import named
from test_atari import Watching


def probed(env, **asked):
    """The settings that a run would have, the facts and the trial."""
    config, sent = Config(env=env, **asked), []
    examine(ProbeOrders(EnvSettings.of(config, None), 0, 0.2), sent.append)
    return complete(config, sent[0]), *sent


class PaysLives(gym.RewardWrapper):
    def reward(self, reward):
        return self.unwrapped.ale.lives()


class Skips(gym.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


class ReadsColours(gym.ObservationWrapper):
    def observation(self, observation):
        return observation[:, :, ::-1]


def test_wrappers_on_an_ale_game_sit_between_the_preprocessing_and_the_stack():
    wrappers = "test_wrappers:PaysLives,TimeLimit(max_episode_steps=100)"
    rig = Rig("BreakoutNoFrameskip-v4", 2, 220, preset="atari-fast", wrappers=wrappers)
    data = rig.unroll(watching := Watching(rig.model))
    frames, flags = map(torch.tensor, (data.rows.observations[0], data.rows.flags))
    seen = np.stack([*watching.seen, rig.group.observations[0]], 1)
    assert seen.shape[2:] == (4, 84, 84) and np.array_equal(stack_frames(frames, flags, 4), seen)
    assert set(data.rows.flags.ravel()) == {0, TERMINATED, TRUNCATED | RESET}
    assert data.rows.rewards.max() == 5 and (data.episodes[:, 1] == 100).all()
    assert 80 <= rig.group.envs[0].unwrapped.ale.getEpisodeFrameNumber() <= 111


@pytest.mark.parametrize(
    ("wrappers", "shape", "why_plain"),
    [
        ("ClipReward(min_reward=-1,max_reward=1)", (4, 84, 84), None),
        ("FrameStackObservation(stack_size=2)", (2, 84, 84), None),
        ("test_wrappers:Floats", (4, 84, 84), None),
        ("test_wrappers:Skips", (210, 160, 3), "skip frames"),
        ("test_wrappers:Halves", (105, 80, 3), "shrink the picture"),
        ("test_wrappers:ReadsColours", (210, 160, 3), "fail on the preprocessed game"),
    ],
)
def test_the_atari_recipe_stays_unless_the_wrappers_do_its_work(wrappers, shape, why_plain):
    settings, facts, trial = probed("ALE/Pong-v5", wrappers=wrappers)
    assert facts.spaces.observation.shape == shape and not trial.problems
    assert settings.preset == ("image" if why_plain else "atari")
    assert not why_plain or why_plain in trial.remarks[-1]
    actors = open_group(settings.environment, 1, 0, expected=facts.spaces)
    assert actors.observations[0].shape[1:] == shape


class Floats(gym.wrappers.DtypeObservation):
    def __init__(self, env):
        super().__init__(env, np.float32)


class Halves(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        shape = self.observation(env.observation_space.low).shape
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)

    def observation(self, observation):
        return observation[::2, ::2]


def test_a_stored_run_on_the_plain_game_stays_there():
    rig = Rig("ALE/Pong-v5", 1, wrappers="test_wrappers:PaysLives", env_kwargs="obs_type=rgb")
    settings = dataclasses.replace(rig.settings.environment, env_kwargs={})
    assert open_group(settings, 1, 0, expected=rig.spaces).observations[0].shape[1:] == (
        210,
        160,
        3,
    )


class Mean:
    def __init__(self):
        self.count, self.mean = 0, None

    def __call__(self, x):
        self.count += 1
        self.mean = x if self.mean is None else self.mean + (x - self.mean) / self.count
        return x - self.mean


class Centres(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.centred = Mean()

    def observation(self, observation):
        return self.centred(observation)


class CentresRewards(gym.RewardWrapper):
    mean = 0.0

    def __init__(self, env):
        super().__init__(env)
        self.rate = 0.01

    def reward(self, reward):
        self.mean += self.rate * (reward - self.mean)
        return reward - self.mean


class CentresAgents(BaseParallelWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.centred = Mean()

    def step(self, actions):
        seen, rewards, *rest = self.env.step(actions)
        return seen, {agent: self.centred(x) for agent, x in rewards.items()}, *rest


class Shifts(gym.ObservationWrapper):
    """Each `kind` changes over time, but learns nothing from the data."""

    def __init__(self, env, kind):
        super().__init__(env)
        self.kind, self.rng, self.steps, self.level = kind, np.random.default_rng(0), 0, 0.0

    def observation(self, observation):
        self.steps += 1
        self.level += 0.01 if self.kind == "anneals" else 0.1 * (self.rng.normal() - self.level)
        shift = {"noise": self.rng.normal(), "counts": self.steps}.get(self.kind, self.level)
        return observation + np.float32(shift)


class Promotes(gym.Wrapper):
    """A curriculum that follows the rewards, and acts on the environment."""

    def __init__(self, env):
        super().__init__(env)
        self.score = 0.0

    def step(self, action):
        result = self.env.step(action)
        self.score += 0.1 * (result[1] - self.score)
        self.unwrapped.gravity = 9.8 + self.score
        return result


class PaysProgress(gym.Wrapper):
    """It remembers one number, which no reset clears."""

    last = 0.0

    def step(self, action):
        seen, _, *rest = self.env.step(action)
        reward, self.last = seen[0] - self.last, seen[0]
        return seen, reward, *rest


def pole():
    return gym.make("CartPole-v1")


def frozen():
    env = NormalizeObservation(pole())
    env.update_running_mean = False
    return env


def normalised():
    return NormalizeObservation(Plain())


KEEPERS = {
    "NormalizeObservation": normalised,
    "NormalizeReward": lambda: gym.wrappers.TimeLimit(NormalizeReward(pole()), 9),
    "NormalizeReward vector": lambda: gym.wrappers.vector.NormalizeReward(SyncVectorEnv([pole])),
    "NormalizeObservation sync": lambda: SyncVectorEnv([normalised]),
    "NormalizeObservation async": lambda: AsyncVectorEnv([normalised]),
    "Centres": lambda: Centres(pole()),
    "Centres sync": lambda: SyncVectorEnv([lambda: Centres(pole())]),
    "CentresRewards": lambda: Shifts(CentresRewards(pole()), "noise"),
    "CentresAgents": lambda: CentresAgents(Crowd()),
    "TransformObservation": lambda: TransformObservation(pole(), Mean(), None),
}
HARMLESS = {
    "frozen": frozen,
    "progress": lambda: PaysProgress(pole()),
    "promotes": lambda: Promotes(pole()),
    "stack": lambda: gym.wrappers.FrameStackObservation(pole(), 3),
    **{x: lambda x=x: Shifts(pole(), x) for x in ("noise", "drifts", "counts", "anneals")},
}


@pytest.mark.parametrize("case", KEEPERS)
def test_a_wrapper_that_keeps_statistics_is_refused(case):
    said = f"wrapper {case.split()[0]} .* pronk normalises"
    with named(KEEPERS[case]) as name, pytest.raises(ConfigError, match=said):
        probed(name)


@pytest.mark.parametrize("case", HARMLESS)
def test_noise_schedules_and_frozen_statistics_are_accepted(case):
    with named(HARMLESS[case]) as name:
        assert not probed(name)[2].problems


class Constant(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, "f4"), {}

    def step(self, action):
        return np.ones(1, "f4"), 1.0, True, False, {}


class PaysSteps(gym.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.steps = 0

    def reward(self, reward):
        self.steps += 1
        return self.steps


@pytest.mark.parametrize(
    ("wrapper", "score"), [("test_wrappers:CentresRewards", 0), ("test_wrappers:PaysSteps", 1)]
)
def test_a_stored_run_fills_its_wrappers_statistics_before_it_is_scored(wrapper, score):
    checkpoint = Rig("test_wrappers:Constant", wrappers=wrapper).checkpoint()
    with torch.inference_mode():
        (played,) = play_alone(checkpoint, Plan(episodes=1, max_steps=5), None)
    assert played.total == pytest.approx(score, abs=1e-3)
