"""What evaluations during training have found."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from ...config.fields import Fields
from .sums import Lead, Sums


def chooses_best(settings: Fields) -> bool:
    """Whether evaluations choose the best policy, since training episodes are of another kind."""
    return bool(settings.eval_env_kwargs or (settings.train_wrappers and not settings.self_play))


@dataclass(frozen=True)
class Evaluation:
    steps: int
    """Those of the policy that was played."""
    returns: list[list[float]]
    """For each task, each episode's, in the order of their seeds."""
    interval: list[float] | None = None
    """The 95% confidence interval of `mean`."""
    capped: int = 0
    broken: int = 0
    """How many episodes were cut at the step cap, and how many met a NaN or an infinity."""
    excess: float = 0.0
    """How far their mean costs are over the limits. That counts before any return."""

    @property
    def means(self) -> list[float]:
        return [fmean(returns) for returns in self.returns]

    @property
    def mean(self) -> float:
        return fmean(self.means)

    def lead_over(self, other: "Evaluation", spreads: Sequence[float]) -> Lead:
        """Both played the same seeds. `spreads` are those of the tasks' training returns."""
        if self.excess != other.excess:
            return Lead.decisive(self.excess < other.excess)
        leads, scales = [], []
        for ours, theirs, spread in zip(self.returns, other.returns, spreads, strict=True):
            if len(ours) == len(theirs):
                differences = Sums.of(np.subtract(ours, theirs))
                leads.append(Lead(differences.mean, differences.error, 0.0))
            else:
                leads.append(Lead.between(Sums.of(ours), Sums.of(theirs)))
            scales.append(max(spread, Sums.of([*ours, *theirs]).spread))
        return Lead.over_tasks(leads, scales)
