"""The verdict on learning: on made-up curves, and on real runs with planted causes."""

import dataclasses

import numpy as np
import pytest
from parts import Rig, in_one_process
from planted import PLANTED
from pronk.config.fields import SETTINGS, given
from pronk.launch.monitoring.learning import judge_learning
from pronk.learner.progress import Progress
from pronk.learner.scores.curve import Curve
from pronk.learner.scores.evaluation import Evaluation


def extend(curve, returns):
    """Add a batch in which these episodes began."""
    curve.add(np.full(len(returns), curve.steps), np.array(returns), curve.steps + 1024)


def trend(shape, noise, batches, episodes, seed):
    curve, rng = Curve(), np.random.default_rng(seed)
    for batch in range(batches):
        extend(curve, rng.normal(shape(batch / batches), noise, rng.poisson(episodes)))
    assert len(curve.blocks) <= 60
    return curve.trend()


@pytest.mark.parametrize(("batches", "episodes"), [(100, 3), (100, 100), (1500, 1)])
@pytest.mark.parametrize(
    ("shape", "state", "rose"),
    [
        (lambda t: 1e6, "flat", False),
        (lambda t: 10 * t, "improving", True),
        (lambda t: min(10, 40 * t), "flat", True),
        (lambda t: -10 * t, "falling", False),
        (lambda t: 20 * min(t, 1 - t), "falling", True),
    ],
)
def test_a_trend_is_told_from_noise(shape, state, rose, batches, episodes):
    found = [trend(shape, 1.0, batches, episodes, seed)[:2] for seed in range(10)]
    assert found.count((state, rose)) >= 9


def test_few_episodes_give_no_verdict():
    assert trend(lambda t: t, 0.0, 100, 0.15, 0).state == "unknown"


def test_a_noisy_rise_is_not_said_to_have_levelled_off():
    found = [trend(lambda t: 40 * min(1, 5 * t) + 10 * t, 20, 100, 2, seed) for seed in range(20)]
    assert sum(x.state == "flat" and x.rose for x in found) <= 1
    assert sum(x.doubtful for x in found) >= 10


@pytest.mark.parametrize(
    ("held_out", "cause"),
    [([2, 5, 9], None), ([2, 5, 7], None), ([0, 0, 1], "overfitting"), ([2, 9, 7], "overfitting")],
)
def test_overfitting_is_named_when_held_out_episodes_lack_the_gain(held_out, cause):
    rig, progress = Rig("awkward_envs:Plain"), Progress(curves=[Curve()])
    settings = dataclasses.replace(rig.settings, eval_env_kwargs={"split": "x"})
    for batch in range(50):
        extend(progress.curves[0], [batch / 5 - 1, batch / 5 + 1] * 5)
    for batch, level in zip((10, 25, 49), held_out, strict=True):
        progress.add_evaluation(Evaluation(1024 * batch, [[level - 1.0, level + 1.0] * 10]))
    found = judge_learning(progress, settings, rig.spaces)
    assert found.cause == cause and "held-out return" in found.text


def verdict(env, **asked):
    learner = in_one_process(env, **asked)
    return judge_learning(learner.progress, learner.settings, learner.trainer.model.spaces)


@pytest.mark.parametrize("cause", PLANTED)
def test_a_planted_cause_is_named(cause):
    env, asked = PLANTED[cause]
    asked = {"learning_rate": 1e-4} | asked  # At the usual rate, a policy may drift into luck.
    found = verdict(env, steps=24 * 512, batch_steps=512, **asked)
    assert found.state in ("flat", "falling") and found.cause == cause, found.text


def test_a_run_that_rose_and_levelled_off_needs_no_advice():
    found = verdict("awkward_envs:Plain", steps=20_000, batch_steps=512)
    assert (found.state, found.cause) == ("flat", None) and "levelled off" in found.text


@pytest.mark.parametrize(
    ("signs", "cause"),
    [({"value_size": 1e4}, "values_run_away"), ({"entropy": 0.01}, "no_entropy")],
)
def test_a_fall_is_put_down_to_what_the_statistics_show(signs, cause):
    learner = in_one_process("awkward_envs:Plain", steps=1024)
    progress = learner.progress
    progress.signs, progress.curves = progress.signs | signs, [Curve()]
    for batch in range(50):
        extend(progress.curves[0], [-batch, -batch - 1.0] * 5)
    found = judge_learning(progress, learner.settings, learner.trainer.model.spaces)
    assert (found.state, found.cause) == ("falling", cause) and found.change


@pytest.mark.parametrize(
    ("batches", "kl", "cause"), [(100, 0.01, None), (100, 1, "large_kl"), (200, 0.01, "unclear")]
)
def test_a_slow_start_on_images_gets_no_guess_at_a_cause(batches, kl, cause):
    rig = Rig("ALE/Boxing-v5", rows=1)
    signs = dict(highest_kl=kl, explained_variance=0.9, first_entropy=2.9, entropy=2.5)
    progress = Progress(version=batches, signs=signs, curves=[Curve()])
    for _ in range(batches):
        extend(progress.curves[0], [-1.0, 1.0])
    assert judge_learning(progress, rig.settings, rig.spaces).cause == cause


def test_the_defaults_follow_the_spaces_and_nothing_else():
    def learning(env, **asked):
        settings = given(in_one_process(env, steps=1, **asked).settings)
        return {k: x for k, x in settings.items() if SETTINGS[k].metadata["section"] == "learning"}

    short = learning("MountainCar-v0", wrappers="TimeLimit(max_episode_steps=25)")
    assert short == learning("awkward_envs:Plain") == learning("CartPole-v1")
    assert learning("envpool/Hopper-v5") == learning("awkward_envs:ScalarAction")


@pytest.mark.parametrize("top", [100, 8])
@pytest.mark.parametrize(("size", "cause"), [(0.11, "loose_bounds"), (0.6, None)])
def test_wide_bounds_are_named_after_a_rise_if_the_actions_are_only_noise(top, size, cause):
    rig, progress = Rig("planted:Loose", preset="continuous"), Progress()
    progress.version, progress.curves = 100, [curve := Curve()]
    for level in range(40):
        extend(curve, min(level, top) + np.linspace(-1, 1, 50))
    progress.signs = {"action_size": size, "entropy": 1.419 + np.log(0.1)}
    verdict = judge_learning(progress, rig.settings, rig.spaces)
    assert (verdict.state, verdict.cause) == ("improving" if top > 40 else "flat", cause)
