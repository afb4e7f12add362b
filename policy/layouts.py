"""The layout of each policy's unrolls, which depends on the size of its memory's state."""

import torch

from ..config.resolved import Settings
from ..protocol.spaces.spaces import Spaces
from ..protocol.wire.unroll import UnrollLayout
from .feedback import Feedback
from .model import build_memory


def unroll_layouts(settings: Settings, spaces: Spaces) -> list[UnrollLayout]:
    sizes = (state_size(settings) + Feedback(settings, own).size for own in spaces.policies)
    return [UnrollLayout(settings, spaces, policy, size) for policy, size in enumerate(sizes)]


def state_size(settings: Settings) -> int:
    with torch.device("meta"):
        return memory.state_size if (memory := build_memory(settings, 1)) else 0
