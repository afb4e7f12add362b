"""An actor's copy of one version of the policies."""

from collections.abc import Callable, Sequence

import numpy as np

from ..config.resolved import Settings
from ..policy.inference import Inference, Observations
from ..policy.model import Model
from ..policy.sampler import Sampler
from ..policy.weights import weights_layout
from ..protocol.spaces.spaces import Agent
from .inference.fastest import fastest_inference


class Networks:
    def __init__(
        self,
        settings: Settings,
        models: Sequence[Model],
        tell: Callable[[str], None] | None,
        agents: Sequence[Agent] = (),
    ) -> None:
        """Without someone to `tell` of a fallback, inference is the plain one."""
        self.models, self.settings, self._tell = models, settings, tell
        self.agents = agents or models[0].spaces.agents
        self.samplers = [Sampler(model.distribution) for model in models]
        self._layout = weights_layout(settings, models)
        self._inferences: dict[int, Inference] = {}
        self._outdated: set[int] = set()

    def load(self, block: np.ndarray) -> None:
        self._layout.unpack(block)
        self._outdated = set(self._inferences)

    def inference(self, policy: int, sample: Observations) -> Inference:
        """A fast path is checked and calibrated on the sample."""
        if policy not in self._inferences:
            model = self.models[policy]
            self._inferences[policy] = (
                fastest_inference(model, self.settings, sample, self._tell)
                if self._tell
                else Inference(model)
            )
        elif policy in self._outdated:
            self._outdated.remove(policy)
            self._inferences[policy].refresh(sample)
        return self._inferences[policy]
