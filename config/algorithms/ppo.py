"""PPO's settings. Other algorithms that learn from whole unrolls read some of them too."""

import functools
from dataclasses import dataclass
from typing import Any, Literal

from ..setting import LARGEST_NUMBER, setting
from .recipe import OF_A_LONG_REPLAY, Recipe

_setting = functools.partial(setting, "learning")


@dataclass(frozen=True, kw_only=True)
class PpoFields:
    two_traces: bool = _setting("average the advantages of a shorter and a longer trace")
    """Their 1 - lambda are 6 and 0.2 times that of `gae_lambda`. The long trace is first shrunk to
    the short one's spread.
    """
    fit_horizon: bool = _setting("discount more strongly where a time limit keeps episodes short")
    """If a time limit cuts an episode every T steps, the discount is 1 - 1 / T, kept between 0.95
    and `gamma`. That applies only if the observation shows nothing like a clock, and the run says
    when it does. It is off by default if you change `gamma`. See docs/learning.md#the-horizon.
    """
    anneal_std: bool = _setting("keep a Gaussian's spread in a band that falls with the budget")
    """With s the square of the budget's share that is left, the standard deviation stays between s
    / 2 and s + 0.05, in units of `initial_std`. The upper edge rests at 0.25, and falls on to 0.05
    in the last fifth of the budget, unless the network sees an image. It needs the `linear`
    schedule. The lower edge never rises for a policy that still works: see
    docs/learning.md#training-on.
    """
    critic_rate_factor: float = _setting(
        "a separate critic learns this many times as fast", above=0, most=100
    )
    """It has no effect where the policy and the critic share their network."""
    epochs: int = _setting("number of PPO's passes over each batch", least=1, most=10_000)
    fit_epochs: bool = _setting(
        "make fewer passes over a wide batch while the learner is the limit"
    )
    """A batch that the learner did not have to wait for gets about 8 x `epochs` gradient steps, in
    at least two passes, and in more if the budget of `steps` would have under 500 in all. It is off
    by default if you set `epochs`, `batch_steps` or `minibatch_steps`, and for your own `algo`. See
    docs/learning.md#width.
    """
    replay: int = _setting("recent steps that PPO reuses for each new one", least=0, most=15)
    """Each batch is joined by this many times as many unrolls, drawn from the last 16 batches.
    Those stay on the learner's device (120 MB for Atari's batches of 1,024), and are not saved in
    checkpoints.

    Step counts, `lag`, `lag_kl` and the observation statistics cover new steps only. A replayed
    time limit keeps the final value that it had when new. With a memory, a replayed unroll starts
    from the state that its actor had.
    """
    clip: float = _setting(
        "PPO's clip range for the probability ratio", above=0, most=LARGEST_NUMBER
    )
    lag_penalty: bool = _setting("pull PPO towards the policy that made stale data")
    """This adds beta times the KL divergence from the acting policy to PPO's loss, where beta is
    (`lag_kl` / 0.03 - 1) / 2, kept between 0 and 2. So it does nothing while the data is fresh. It
    is on by default when `max_lag` is above 2 and there is no replay. See
    docs/learning.md#high-lag.
    """
    extra_loss: str | None = _setting("add the term of this module:callable to the loss", None)
    """With several policies it is called for each. The update then runs without a CUDA graph. See
    docs/steering.md#your-own-loss.
    """
    max_kl: float | None = _setting("slow down while an update's KL is above this", above=0)
    """After a batch whose metric `kl` is larger, the learning rate is multiplied by √(`max_kl` /
    `kl`). It recovers by 5% for each batch, up to what the schedule says. See
    docs/learning.md#updates-that-run-away.
    """
    novelty_weight: float = _setting(
        "weight of PPO's bonus for rare observations", least=0, most=100
    )
    """At 1 it pulls the policy as strongly as the rewards do. It applies until a task's first
    reward, and early in a run while training stands still. Returns and values do not include it.
    See docs/learning.md#novelty.
    """
    advantage_scale: Literal["running", "batch"] = _setting(
        "which spread PPO divides the advantages by"
    )
    """`running` is their standard deviation over about the last ten batches, or longer where a
    large reward is rare. `batch` is each batch's own, which shrinks exactly the batches that hold
    such a reward. The default is `batch` with `clip_rewards`, and else `running`.

    If the largest reward, or one within a hundredth of its size, does not come again for ten
    batches, the running scale starts afresh. So do values that the remaining rewards could not add
    up to. Once such a reward has returned, the wait is three times its longest gap, up to 100
    batches.
    """


WITHOUT_EXTRAS: dict[str, Any] = dict(
    two_traces=False, fit_horizon=False, max_kl=None, novelty_weight=0.0, critic_rate_factor=1.0
)
EXTRAS = frozenset({*WITHOUT_EXTRAS, "lag_penalty", "fit_epochs"} - {"critic_rate_factor"})
"""The settings of the mechanisms that only `PPO` has."""

PPO = Recipe(ignored=OF_A_LONG_REPLAY)
"""The presets are PPO's own."""
_WITHOUT = {name: WITHOUT_EXTRAS[name] for name in EXTRAS & WITHOUT_EXTRAS.keys()}
OWN = Recipe(OF_A_LONG_REPLAY | EXTRAS, _WITHOUT, _WITHOUT)
"""For a user's own `Algorithm`."""
