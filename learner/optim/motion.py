"""Having a CNN on a stack of frames attend first to what moves.

What all frames share, such as the bricks that are left, covers far more pixels than a ball does,
and lets the values memorise single games. So the first layer starts, and moves, as if that part of
its input were faint. Only the learner knows: the network itself is an ordinary one.
"""

from torch import Tensor, nn

from ...config.resolved import Settings
from ...policy.model import Model

_STILL_SHARE = 0.15
_FIRST_GAIN = 1.5  # The first weights are scaled by this, to make up for the part that is shrunk.


def first_filters(settings: Settings, model: Model) -> Tensor | None:
    """The weights that read an ALE game's frames, if Muon is to train them in this way."""
    wanted = settings.attend_to_motion and settings.optimiser == "muon"
    if not (wanted and model.built_in and model.spaces.stacked_frames > 1):
        return None
    return next((x.weight for x in model.modules() if isinstance(x, nn.Conv2d)), None)


def with_faint_stills(filters: Tensor) -> Tensor:
    """Shrink the part of [filters, frames, height, width] that is the same in every frame."""
    return filters.sub(filters.mean(1, keepdim=True), alpha=1 - _STILL_SHARE)


def initialise(settings: Settings, model: Model) -> None:
    if (filters := first_filters(settings, model)) is not None:
        filters.data.copy_(_FIRST_GAIN * with_faint_stills(filters.data))
