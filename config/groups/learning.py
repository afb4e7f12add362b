"""The settings of learning that are no single algorithm's."""

import functools
from dataclasses import dataclass
from typing import Literal

from ..setting import LARGEST_NUMBER, MOST_STEPS, PARTS, setting

_setting = functools.partial(setting, "learning")


@dataclass(frozen=True, kw_only=True)
class LearningFields:
    algo: str = _setting(f"{', '.join(PARTS['algo'])} or module:Class")
    """docs/sac.md#which-algorithm helps you choose, and docs/parts.md#an-algorithm shows how to
    write one.
    """
    gamma: float = _setting("discount factor", least=0, most=1)
    gae_lambda: float = _setting("decay of the advantages' trace, as in GAE", least=0, most=1)
    """Under SAC it is the chance that a target reaches one step further, up to 8 steps, so 0 gives
    one-step targets.
    """
    optimiser: Literal["adam", "muon", "rmsprop"] = _setting(
        "optimiser of the hidden layers' weights"
    )
    """Adam has an epsilon of 1e-5. `muon` keeps Adam for biases, heads and small matrices, and
    moves every other weight matrix by the gradient's momentum (0.9) with its singular values made
    alike, scaled to a root mean square of 0.6 learning rates. That costs more time for each update.
    Try it where Adam stalls, as on memory tasks. Its steps do not shrink by themselves, so use it
    with the `linear` schedule.

    On a CPU, moments that have faded to almost nothing are set to 0 every 100 steps. A dead unit's
    would otherwise become subnormal numbers, which are very slow on Intel's processors.
    """
    learning_rate: float = _setting("learning rate at the start", above=0, most=LARGEST_NUMBER)
    schedule: Literal["constant", "linear", "kl"] = _setting("how the learning rate changes")
    """These are the choices.

    - `constant` stays at `learning_rate`.
    - `linear` falls to 0 at the end of `steps` or `seconds`, whichever comes first.
    - `kl` divides the rate by 1.5 when the metric `kl` exceeds 0.03, and multiplies it by 1.5 under
      0.0075. It stays between 1/50 and 6 times `learning_rate`. A2C and SAC refuse it.
    """
    unroll_steps: int = _setting(
        "consecutive steps that an environment sends at once", least=1, most=MOST_STEPS
    )
    batch_steps: int = _setting("new steps in each batch", least=2, most=MOST_STEPS)
    """It must be a multiple of `unroll_steps`. Actors get new weights after each batch."""
    minibatch_steps: int = _setting("steps in each gradient step", least=1, most=MOST_STEPS)
    entropy_weight: float = _setting("weight of the entropy bonus", least=0, most=LARGEST_NUMBER)
    """Under SAC it is a floor under the tuned temperature, as a share of one step's reward."""
    stagger_episodes: bool = _setting("put episodes of equal length out of step with each other")
    """If most of a group's first episodes end at the same step, and outlast an unroll, each of its
    environments is reset early once. That episode is trained on as if a time limit had cut it, and
    is not scored. This applies to single environments, and to EnvPool's and Gymnasium's vector
    environments without wrappers around them. It does not apply to several tasks or agents.
    """
    anneal_entropy: bool = _setting("let entropy_weight fall with a linear schedule")
    """The weight reaches 0 at 80% of the budget. Early play then varies, and the policy has time
    left to grow sharp.
    """
    value_weight: float = _setting("weight of the value loss", least=0, most=LARGEST_NUMBER)
    """That loss is in normalised units, so the weight does not depend on the size of the rewards.
    """
    max_grad_norm: float = _setting("clip the gradient's norm to this", above=0)
    attend_to_motion: bool = _setting(
        "with Muon on Atari, have the first filters favour what moves"
    )
    """What all four frames share, such as the bricks that are left, covers far more pixels than a
    ball, and lets the critic memorise single games. So the part of each filter that is the same in
    every frame starts, and moves, at 0.15 of its usual size. The network itself is an ordinary one.

    Its matrices are also held to a root mean square of 0.16. Muon's steps would otherwise let them
    grow all through a long run, and with them the features and the noise of the heads' steps.
    """
    uneven_start: bool = _setting("start with discrete actions that depend on the observation")
    """An agent can learn to read its partner's actions only if they already carry information. It
    applies to an MLP, and is on by default with several policies, except in self-play.
    """
    clip_rewards: bool = _setting("learn from rewards that are clipped to -1..1")
    """Reported returns stay raw."""
