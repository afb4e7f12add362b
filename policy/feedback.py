"""What a memory reads of the step before: its action, and perhaps its reward.

These numbers are the end of the policy's state, so whatever clears the state clears them too.
"""

import numpy as np
import torch
from torch import Tensor, nn

from ..config.resolved import Settings
from ..protocol.spaces.spaces import Spaces
from ..protocol.spaces.structure import structure_of

_MOST_OPTIONS = 256  # A larger choice would outweigh the observation.
_FURTHEST = 3.0  # half-ranges


class Feedback(nn.Module):
    choices: Tensor
    options: Tensor

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        """The place of a thing that was chosen is left out, since that has no meaning."""
        super().__init__()
        reads = settings.memory != "none" and settings.memory_reads != "observations"
        self.rewards = reads and settings.memory_reads == "rewards"
        tables = structure_of(spaces, settings.choose_from, wanted=reads).tables
        picks = {choice for table in tables if table.sure for choice in table.choices}
        pairs = [
            (choice, option)
            for choice, count in enumerate(spaces.choice_counts)
            if reads and count <= _MOST_OPTIONS and choice not in picks
            for option in range(count)
        ]
        choices, options = torch.tensor(pairs, dtype=torch.long).view(-1, 2).T
        self.register_buffer("choices", choices.clone(), persistent=False)
        self.register_buffer("options", options.clone(), persistent=False)
        self.muted = False
        """Whether it gives zeros in the action's place."""
        self.size = len(pairs) + reads * spaces.continuous_size + self.rewards

    def forward(self, discrete: Tensor, continuous: Tensor, rewards: Tensor) -> Tensor:
        """[..., size], from actions [..., choices] and [..., numbers], and rewards [...]."""
        if not self.size:
            return continuous[..., :0]
        chosen = (discrete[..., self.choices] == self.options).float()
        parts = [chosen, continuous.clamp(-_FURTHEST, _FURTHEST)]
        parts = [0 * x for x in parts] if self.muted else parts
        return torch.cat([*parts, _squeezed(rewards)[..., None]] if self.rewards else parts, -1)

    def note(
        self, state: Tensor, discrete: np.ndarray, continuous: np.ndarray, rewards: np.ndarray
    ) -> None:
        """Write a step that has been taken into the `state` [N, state_size] that follows it."""
        if self.size:
            step = map(torch.from_numpy, (discrete, continuous, rewards))
            state.numpy()[:, -self.size :] = self(*step).numpy()

    def paid(self, state: Tensor, rewards: Tensor) -> Tensor:
        """For a program, which learns a step's reward only later. It notes the step with a reward
        of 1, so a state that has been cleared since then is known by its 0, and takes none."""
        return torch.cat([state[:, :-1], _squeezed(rewards)[:, None] * state[:, -1:].sign()], 1)


def _squeezed(rewards: Tensor) -> Tensor:
    """Large rewards keep their sign and their order, and stay near the size of other inputs."""
    return rewards.float().sign() * (2 * rewards.float().abs()).log1p()
