"""Muon's step for weight matrices: the gradient's momentum, with its singular values made alike.

Adam's steps mostly follow the few directions that all inputs share. These follow the rare ones as
far, such as a cue that is seldom seen.
"""

import math
from collections.abc import Callable

from torch import Tensor

from ..products import product

# Five rounds of this odd polynomial bring any singular value from 0.003 to 1 into 0.65 to 1.25.
_ROUNDS, _POLYNOMIAL = 5, (3.4445, -4.775, 2.0315)
_MOMENTUM = 0.9
_STEP_SIZE = 0.6  # the root mean square of a step, in learning rates
_LEAST_SIDE = 16
LARGEST_WEIGHTS = 0.16  # as a root mean square, which small-cnn nears in 500k steps of Atari


def suits(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(len(weight), weight[0].numel()) >= _LEAST_SIDE


def orthogonalised(matrix: Tensor) -> Tensor:
    """Nearly U Vᵀ, where the matrix is U S Vᵀ. The rounds work on the small Gram matrix."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    gram = product(matrix, matrix.T)
    squared_norm = gram.trace() + 1e-30
    gram, factor = gram / squared_norm, None
    for rounds_left in reversed(range(_ROUNDS)):
        step = product(gram, gram).mul_(_POLYNOMIAL[2]).add_(gram, alpha=_POLYNOMIAL[1])
        step.diagonal().add_(_POLYNOMIAL[0])
        factor = step * squared_norm.rsqrt() if factor is None else product(step, factor)
        if rounds_left:
            gram = product(product(step, gram), step)
    assert factor is not None
    return product(factor, matrix)


def descend(
    weight: Tensor,
    momentum: Tensor,
    gradient: Tensor,
    learning_rate: Tensor,
    basis: Callable[[Tensor], Tensor] | None = None,
) -> None:
    """The step is Muon's for w, where the weight is basis(w). `basis` is linear and symmetric."""
    momentum.lerp_(gradient, 1 - _MOMENTUM)
    basis = basis or (lambda x: x)
    direction = basis(momentum).movedim(1, -1)  # Channels-last memory flattens without a copy.
    step = orthogonalised(direction.flatten(1))
    size = _STEP_SIZE * math.sqrt(max(step.shape))
    weight.addcmul_(basis(step.reshape(direction.shape).movedim(-1, 1)), learning_rate, value=-size)


def bound(weight: Tensor) -> None:
    """Shrink a matrix that has outgrown LARGEST_WEIGHTS.

    Muon's steps keep their size however small the gradient is, so weights grow as the root of
    their count. The features grow as the product of the layers, and so does the heads' noise.
    """
    weight.mul_((LARGEST_WEIGHTS * math.sqrt(weight.numel()) / weight.norm()).clamp_(max=1))
