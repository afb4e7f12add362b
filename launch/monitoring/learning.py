"""Saying whether a run learns and, if it does not, the likeliest cause and one change to try."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from ...config.resolved import Settings
from ...learner.algorithms.named import needs_of
from ...learner.progress import Progress
from ...learner.scores.curve import State, Trend
from ...learner.scores.sums import Sums
from ...protocol.spaces.spaces import Spaces
from ..display.numbers import as_flags, score

_LEAST_BATCHES = 20  # A run with fewer batches is too young to be called flat.
_LEAST_BATCHES_OF_IMAGES = 200  # A healthy Atari run can take over 100 batches to improve.
_LIKE_A_SLOW_START = ("short_horizon", "unclear")
_UNIT_ENTROPY = 0.5 * math.log(math.tau * math.e)  # of a Gaussian whose spread is 1
_URGENCY: tuple[State, ...] = ("falling", "improving", "unknown", "flat")


@dataclass(frozen=True)
class LearningVerdict:
    state: State
    text: str
    cause: str | None = None
    change: dict[str, Any] = field(default_factory=dict)


class _Diagnosis(NamedTuple):
    cause: str
    evidence: str
    change: dict[str, Any]
    otherwise: str = ""
    """The advice, where it is no setting."""


def judge_learning(
    progress: Progress, settings: Settings, spaces: Spaces, *, zero_sum: bool = False
) -> LearningVerdict:
    """With several tasks, it speaks of the one that most needs attention."""
    if zero_sum and not settings.self_play:
        text = "In a zero-sum game the mean return cannot show learning."
        if settings.deterministic or settings.eval_env_kwargs:
            return LearningVerdict("unknown", f"{text} Use pronk eval --opponent.")
        text += " Try --self-play."
        return LearningVerdict("unknown", text, "zero_sum", {"self_play": True})
    trends = [curve.trend() for curve in progress.curves]
    verdict = _judge_limits(trends[0], progress, settings)
    verdict = verdict or _judge_training(trends, progress, settings, spaces)
    if not (settings.eval_env_kwargs and progress.evaluation):
        return verdict
    for index, trend in enumerate(trends):
        if evidence := _overfitting(progress, index):
            where = f" in {settings.tasks[index]}" if len(trends) > 1 else ""
            text = (
                f"The policy is overfitting{where}: {evidence}. Train on more varied episodes, or "
                "with a smaller network. --best plays the policy that the held-out episodes chose."
            )
            return LearningVerdict(trend.state, text, "overfitting")
    text = f"{verdict.text} The held-out return is {score(progress.evaluation.mean)}."
    return dataclasses.replace(verdict, text=text)


def _judge_limits(trend: Trend, progress: Progress, settings: Settings) -> LearningVerdict | None:
    """Under limits, a return that falls or stands still may be the price of keeping them."""
    costs = {key: Sums.of(x) for key, x in progress.costs.items() if x}
    if not costs or trend.state == "unknown":
        return None
    for key, limit in settings.limits.items():
        if not costs[key].exceeds(Sums.of([limit])):
            continue
        text = f"The {key} of an episode is {score(costs[key].mean)}, over its limit of {limit:g}"
        if (
            progress.version < 2 * _LEAST_BATCHES
            or progress.savings[key].trend().state == "improving"
        ):
            return LearningVerdict("improving", f"{text}, which training is still working on.")
        advice = "No policy may be able to keep that limit. Raise it."
        text = f"{text}, and has stopped falling. {advice}"
        return LearningVerdict("flat", text, "limit_out_of_reach")
    if trend.state == "improving" or (trend.state == "flat" and trend.rose):
        return None
    over = [key for key, limit in settings.limits.items() if costs[key].mean > limit]
    how = f"{over[0]} a little over its limit" if over else "costs within their limits"
    return LearningVerdict("flat", f"The return is {score(trend.now)}, with the {how}.")


def _overfitting(progress: Progress, task: int) -> str | None:
    """The evidence, if training has gained what the held-out episodes do not show."""
    latest, peak, curve = progress.evaluation, progress.peak_evaluation, progress.curves[task]
    if not latest or latest.steps < curve.start:
        return None
    stretch, held_out = curve.around(latest.steps), Sums.of(latest.returns[task])
    first, trained = curve.first, stretch.episodes
    if not (stretch.enough and trained.exceeds(first)):
        return None
    rose = f"its training return rose from {score(first.mean)} to {score(trained.mean)}"
    if trained.exceeds(held_out) and held_out.mean < (first.mean + trained.mean) / 2:
        return f"{rose}, but its held-out return is {score(held_out.mean)}"
    if peak and peak.steps >= curve.start:
        top = Sums.of(peak.returns[task])
        if top.exceeds(held_out) and trained.exceeds(curve.around(peak.steps).episodes):
            fall = f"from {score(top.mean)} to {score(held_out.mean)}"
            return f"{rose}, but its held-out return has fallen {fall}"
    return None


def _judge_training(
    trends: list[Trend], progress: Progress, settings: Settings, spaces: Spaces
) -> LearningVerdict:
    stuck = [
        x.state == "flat" and not x.rose and curve.from_scratch
        for x, curve in zip(trends, progress.curves, strict=True)
    ]
    index = min(
        range(len(trends)), key=lambda i: 0.5 if stuck[i] else _URGENCY.index(trends[i].state)
    )
    trend, what = trends[index], "The rating" if settings.self_play else "The return"
    what += f" in {settings.tasks[index]}" if len(trends) > 1 else ""
    before, now = score(trend.before), score(trend.now)
    if trend.state == "unknown" or (stuck[index] and progress.version < _LEAST_BATCHES):
        return LearningVerdict("unknown", "Too few episodes have ended to judge the learning.")
    risen = trend.state == "improving" or (trend.state == "flat" and trend.rose)
    if risen and (loose := _loose_bounds(settings, spaces, 100)) and _only_noise(progress, spaces):
        # The return then rises as the exploration narrows, whether or not the policy learns.
        text = f"{what} rose from {before} to {now}. {loose.evidence}. {loose.otherwise}"
        return LearningVerdict(trend.state, text, loose.cause, loose.change)
    if trend.doubtful:
        text = f"{what} rose from {before} to {now}, and may still be rising."
        return LearningVerdict("improving", f"{text} The latest episodes are too few to tell.")
    if trend.state == "improving":
        return LearningVerdict("improving", f"{what} is improving, lately from {before} to {now}.")
    if trend.state == "flat" and not stuck[index]:
        course = f"rose from {before}, and has levelled off" if trend.rose else "is steady"
        return LearningVerdict("flat", f"{what} {course} at {now}.")
    course = f"has not risen beyond its noise, and is {now}"
    if trend.state == "falling":
        course = f"is falling, from {before} to {now}"
    found = next(_diagnoses(trend, progress, settings, spaces))
    images = any(leaf.image_axes for leaf in spaces.observation.leaves)
    early = images and stuck[index] and progress.version < _LEAST_BATCHES_OF_IMAGES
    if early and found.cause in _LIKE_A_SLOW_START:
        return LearningVerdict("unknown", f"{what} {course}. With images that is usual so early.")
    advice = found.otherwise or f"Try {as_flags(found.change)}."
    text = f"{what} {course}. {found.evidence}. {advice}"
    return LearningVerdict(trend.state, text, found.cause, found.change)


def _diagnoses(
    trend: Trend, progress: Progress, settings: Settings, spaces: Spaces
) -> Iterator[_Diagnosis]:
    """The diagnoses that the evidence supports, with causes before their effects."""
    signs = defaultdict[str, float](float, progress.signs)
    length = fmean(progress.lengths) if progress.lengths else math.inf
    horizon = 1 / max(1 - settings.gamma, 1e-6)
    more_entropy = {"entropy_weight": _rounded(max(0.02, 3 * settings.entropy_weight))}
    if signs["highest_kl"] > 0.15 and settings.learning_rate > 2e-4:
        evidence = f"Updates move the policy too far (a KL of up to {signs['highest_kl']:.2g})"
        rate = _rounded(min(settings.learning_rate / 5, 1e-3))
        yield _Diagnosis("large_kl", evidence, {"learning_rate": rate})
    if loose := _loose_bounds(settings, spaces, 10):
        yield loose
    if trend.constant and not settings.self_play:
        yield _Diagnosis(
            "no_reward",
            "No reward was ever seen that tells one episode from another",
            {},
            "Add a reward for progress, or start some episodes near the goal.",
        )
    if horizon < length / 3 and horizon < 50 and signs["reward_share"] * horizon < 0.5:
        evidence = f"The horizon of {horizon:,.0f} steps is too short for rewards that are so rare"
        gamma = round(1 - 1 / min(max(length, 100), 1000), 3)
        yield _Diagnosis("short_horizon", evidence, {"gamma": gamma})
    if signs["value_size"] > 3 * min(horizon, 10 * length) and signs["reward_share"] > 0.1:
        evidence = f"The values run away, to {signs['value_size']:,.0f} times the largest reward"
        yield _Diagnosis(
            "values_run_away", evidence, {"gamma": round(1 - 2 / max(min(horizon, length), 4), 3)}
        )
    # Without a floor of its own, the entropy of Gaussians is judged by their spread.
    lost = signs["first_entropy"] - signs["entropy"]
    if spaces.continuous_size:
        collapsed = lost > 2 * spaces.continuous_size and not settings.anneal_std
    else:
        collapsed = lost > 0.85 * signs["first_entropy"] > 0
    if collapsed and not needs_of(settings.algo).tunes_entropy:
        evidence = f"The entropy is gone ({signs['entropy']:.2g}), so the policy no longer explores"
        yield _Diagnosis("no_entropy", evidence, more_entropy)
    if settings.entropy_weight >= 0.1 and lost < 0.1 * abs(signs["first_entropy"]):
        weight = _rounded(min(settings.entropy_weight / 10, 0.01))
        yield _Diagnosis(
            "large_entropy", "The entropy bonus keeps the policy random", {"entropy_weight": weight}
        )
    if signs["highest_kl"] < 1e-4 and settings.learning_rate < 1e-4:
        yield _Diagnosis("small_kl", "Updates hardly move the policy", {"learning_rate": 5e-4})
    advice = "Try pronk sweep on this task."
    if settings.memory != "none" and settings.memory_reads != "rewards" and not spaces.agents:
        advice += " If only its rewards show what to do, add --memory-reads rewards."
    yield _Diagnosis("unclear", "No one cause stands out", {}, advice)


def _only_noise(progress: Progress, spaces: Spaces) -> bool:
    """Whether the actions are little larger than the noise on them."""
    noise = math.exp(progress.signs.get("entropy", 0) / spaces.continuous_size - _UNIT_ENTROPY)
    return progress.signs.get("action_size", math.inf) < 3 * noise


def _loose_bounds(settings: Settings, spaces: Spaces, least: float) -> _Diagnosis | None:
    """The diagnosis, if exploration spans an action's symmetric bounds of `least` or more."""
    boxes = (leaf for leaf in spaces.action.leaves if leaf.kind == "box")
    pairs = (pair for leaf in boxes for pair in zip(leaf.low, leaf.high, strict=True))
    bound = max((high for low, high in pairs if high and low == -high), default=0.0)
    if bound < least or settings.initial_std * bound <= 0.3 * least:
        return None
    return _Diagnosis(
        "loose_bounds",
        f"The action's bounds of ±{bound:g} look like placeholders, and exploration spans them",
        {"initial_std": _rounded(1 / bound)},
        "Narrow the bounds to the actions that make sense, or make them infinite.",
    )


def _rounded(value: float) -> float:
    return float(f"{value:.1g}")
