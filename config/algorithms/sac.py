"""The settings of SAC, and of any other algorithm with a long replay."""

import functools
from dataclasses import dataclass, fields
from typing import Any

from ..setting import setting
from .ppo import WITHOUT_EXTRAS, PpoFields
from .recipe import Recipe

_setting = functools.partial(setting, "learning")


@dataclass(frozen=True, kw_only=True)
class SacFields:
    samples_per_step: float = _setting(
        "samples that SAC trains on for each step taken", above=0, most=10**6
    )
    """Each batch of new steps gets its samples before the next is taken, so the ratio holds to
    within one minibatch at any speed. A slow learner holds the actors back, and a fast one waits.
    """
    recency: float = _setting("how strongly SAC's samples favour recent steps", least=1, most=100)
    """A sample's age, as a share of the replay, is an even draw from 0 to 1 raised to this power.
    So 1 draws evenly, and 3 takes half of the samples from the newest eighth. Drawn evenly at a low
    `samples_per_step`, most new steps would wait long to be trained on at all.
    """
    replay_steps: int = _setting("the most steps that SAC's replay keeps", least=1, most=10**10)
    """The replay lives on the learner's GPU if it takes at most half of the free memory there, and
    else on the host. It is never larger than `steps` can fill, and a run whose replay cannot fit is
    refused with the estimate. A stack of images is kept as single frames, apart from each unroll's
    first. Stacks made by your own wrapper, or under `train_wrappers`, are kept as they come.

    Each checkpoint adds the new steps to `RUN/replay/`, in files of up to 64 MB with checksums, and
    removes those of forgotten steps. If they cannot be written, the run warns once, and tries again
    at each checkpoint.

    `resume` uses the newest steps that fit, and gives a notice if a file is damaged or missing. The
    replay starts empty if `env`, `env_kwargs`, a wrapper, `frame_stack` or `unroll_steps` has
    changed, apart from credentials. The earlier steps then stay on disk, and are used again if the
    change is undone. A callback's `call_envs` does not empty it.
    """
    hindsight: float = _setting("share of SAC's samples that get another goal", least=0, most=1)
    """The new goal is one that the episode went on to achieve within the same unroll. It is 0.8 if
    the observation has `achieved_goal` and `desired_goal`, and their reward is known. See
    docs/objectives.md#reach-a-goal.
    """
    hold_noise: bool = _setting("keep the noise on continuous actions for several steps at a time")
    """An environment keeps its noise for n steps, where n is at most 16 and its chance falls as
    1 / n². Fresh noise at each step mostly cancels out in a heavy body, which then never gets far.
    It does not apply to several agents. It is meant for SAC, since PPO's gradient is right only if
    the noise is fresh.
    """
    short_start: bool = _setting("keep each environment's first episodes short")
    """For an environment's first 8,192 / `envs` steps, its episodes are cut after at most 128. A
    few environments with long episodes otherwise spend those steps wherever they first got stuck,
    and SAC then learns to go there. One environment in eight plays whole episodes meanwhile. A cut
    is made as by `stagger_episodes`, and applies to the same environments.
    """


_FOR_VECTORS: dict[str, Any] = WITHOUT_EXTRAS | dict(
    anneal_std=False,
    epochs=1,
    replay=0,
    hold_noise=True,
    short_start=True,
    stagger_episodes=False,
    steps=200_000,
    envs=8,
    max_lag=2,
    unroll_steps=32,
    batch_steps=256,
    minibatch_steps=128,
    samples_per_step=256.0,
    recency=1.0,
    replay_steps=1_000_000,
    hidden=(128, 128),
    activation="relu",
    critic_norm=True,
    initial_std=1.0,
    gamma=0.99,
    gae_lambda=0.6,
    optimiser="adam",
    learning_rate=3e-3,
    schedule="linear",
    max_grad_norm=100.0,
    entropy_weight=0.0,
    value_weight=1.0,
    anneal_entropy=False,
    attend_to_motion=False,
    uneven_start=False,
)
# A sample of images costs about 30 times the arithmetic and 100 times the memory.
_FOR_IMAGES = _FOR_VECTORS | dict(
    steps=500_000,
    network="auto",
    short_start=False,
    samples_per_step=6.0,
    recency=3.0,
    replay_steps=250_000,
    hidden=(256,),
    optimiser="muon",
    attend_to_motion=True,
    learning_rate=1e-3,
    gamma=0.98,
    gae_lambda=0.85,
    value_weight=4.0,
)

# A new goal comes from the same unroll, so those are longer. Far from any goal that has been
# reached, the values are flat. Without a floor for the temperature, the policy follows their noise.
_FOR_GOALS = dict(
    envs=4,
    unroll_steps=64,
    gamma=0.97,
    short_start=False,
    entropy_weight=0.05,
    minibatch_steps=256,
    samples_per_step=128.0,
)

SAC = Recipe(
    frozenset(x.name for x in fields(PpoFields)),
    _FOR_VECTORS,
    _FOR_IMAGES,
    _FOR_GOALS,
    reports_kl=False,
    sizes_follow_width=False,
)
