"""Making sure that an input which has never varied changes nothing when it begins to.

Such an input is read as 0, so the weights that read it never get a gradient, and keep their random
first values. Set to 0, they stay there until the input has something to teach.
"""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from ..policy.model import Model
from ..policy.normalisers import ObservationNormaliser

_MOST_ROWS, _MOST_NUMBERS = 256, 1 << 20
_FAINT = 1e-6  # An input this small switches no ReLU.


def silence_dormant_inputs(
    model: Model, read: Callable[[Sequence[Tensor]], Iterable[Tensor]], weights: Sequence[Tensor]
) -> None:
    """`read` gives all that is computed from the floats of the model's leaves, by those `weights`.

    The gradients show which weights read only dormant inputs, in a user's network too. Where there
    are none, as in a convolution, such an input is faded in over many batches instead.
    """
    device = model.device
    asleep = [torch.as_tensor(leaf.asleep(), device=device) for leaf in model.leaves]
    if not any(x.any() for x in asleep):
        return
    rows = max(2, min(_MOST_ROWS, _MOST_NUMBERS // sum(leaf.width for leaf in model.leaves)))
    generator = torch.Generator().manual_seed(0)
    noise = [leaf.made_up(rows, generator).to(device) for leaf in model.leaves]

    def outputs(loudness: float) -> Tensor:
        inputs = [torch.where(mask, loudness * x, x) for x, mask in zip(noise, asleep, strict=True)]
        return torch.cat([x.flatten() for x in read(inputs)])

    def gradients(loudness: float) -> Sequence[Tensor]:
        found = outputs(loudness)
        mixed = found @ torch.randn(len(found), generator=generator).to(device)
        return (
            torch.autograd.grad(mixed, weights, materialize_grads=True)
            if mixed.requires_grad
            else ()
        )

    for weight, silent, faint in zip(weights, gradients(0), gradients(_FAINT), strict=False):
        weight.data.masked_fill_((silent == 0) & (faint != 0), 0)
    with torch.no_grad():
        unchanged = (outputs(1) - (before := outputs(0))).norm() <= 0.01 * before.norm()
    for module in model.modules():
        if isinstance(module, ObservationNormaliser):
            module.fades_in = not unchanged
