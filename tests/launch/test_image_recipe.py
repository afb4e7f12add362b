import numpy as np
import pytest
from gymnasium import spaces
from parts import filled_spaces_env
from pronk.actors.probing.probe import ProbeOrders
from pronk.actors.probing.trial import examine
from pronk.config.presets import PRESETS
from pronk.config.resolved import EnvSettings
from pronk.config.settings import Config
from pronk.launch.run.prepare import complete
from pronk.system.imports import named


def settings_for(shape, on_gpu=False, action=None, **asked):
    factory = filled_spaces_env(spaces.Box(0, 255, shape, np.uint8), action or spaces.Discrete(3))
    with named(factory) as name:
        sent, config = [], Config(env=name, **asked)
        examine(ProbeOrders(EnvSettings.of(config, None), 0, 20.0), sent.append)
        return complete(config, sent[0], on_gpu)


def test_atari_differs_from_other_images_only_in_its_frames_rewards_and_budget():
    different = {
        name for name, value in PRESETS["atari"].items() if PRESETS["image"][name] != value
    }
    assert different == {"frame_stack", "clip_rewards", "steps"}


@pytest.mark.parametrize(
    ("shape", "asked", "sizes"),
    [
        ((64, 64, 3), dict(steps=250_000), (8, 1024, 256)),
        ((64, 64, 3), dict(steps=500_000), (16, 2048, 256)),
        ((64, 64, 3), dict(steps=10**8), (64, 8192, 1024)),
        ((64, 64, 3), dict(steps=500_000, action=spaces.Box(-1, 1, (2,))), (16, 512, 256)),
        ((64, 64, 3), dict(seconds=60), (8, 1024, 256)),
        ((64, 64, 3), dict(steps=10**8, batch_steps=1024), (8, 1024, 256)),
        ((64, 64, 3), dict(steps=10**8, max_envs=16), (16, 2048, 256)),
        ((200, 200, 3), dict(steps=10**8), (16, 2048, 256)),
    ],
)
def test_batches_of_images_grow_with_the_budget_as_far_as_memory_allows(shape, asked, sizes):
    found = settings_for(shape, **asked)
    assert (found.envs, found.batch_steps, found.minibatch_steps) == sizes


@pytest.mark.parametrize(
    ("asked", "replay", "gamma"),
    [
        (dict(steps=250_000), 1, 0.99),
        (dict(steps=500_000), 0, 0.99),
        (dict(steps=250_000, action=spaces.Box(-1, 1, (2,))), 0, 0.997),
    ],
)
def test_a_short_budget_replays_and_continuous_actions_look_further_ahead(asked, replay, gamma):
    found = settings_for((40, 40, 3), **asked)
    assert (found.replay, found.gamma) == (replay, gamma)


def test_a_users_own_algorithm_gets_all_of_its_epochs():
    assert settings_for((5,)).fit_epochs
    assert not settings_for((5,), algo="pronk.learner.algorithms.ppo:PPO").fit_epochs


def test_large_images_are_not_replayed():
    assert settings_for((224, 224, 3), steps=100_000).replay == 0


@pytest.mark.parametrize(
    ("on_gpu", "asked", "network"),
    [
        (True, dict(steps=10**8), "pooled-resnet"),
        (True, dict(steps=10**8, device="cpu"), "pooled-cnn"),
        (False, dict(steps=10**8), "pooled-cnn"),
        (True, dict(steps=10**6), "pooled-cnn"),
        (True, dict(steps=10**8, imitate="teachers:zero"), "pooled-cnn"),
        (True, dict(algo="sac", steps=10**8), "auto"),
        (False, dict(algo="sac", preset="atari-large"), "nature-cnn"),
    ],
)
def test_only_a_long_run_on_a_gpu_gets_the_larger_network(on_gpu, asked, network):
    assert settings_for((40, 40, 3), on_gpu, **asked).network == network


def test_the_image_preset_also_serves_a_policy_that_sees_no_image():
    assert settings_for((5,), preset="image").network == "auto"
