"""Running statistics for observations and values. No method branches on a tensor's content."""

import torch
from torch import Tensor, nn

IMAGE_CLIP = 5.0
VECTOR_CLIP = 10.0


def _blend(mean: Tensor, variance: Tensor, new_mean: Tensor, new_var: Tensor, rate: Tensor) -> None:
    """Move the moments to those of a mixture that gives the new ones the weight `rate`."""
    gap = new_mean - mean
    variance.copy_((1 - rate) * (variance + rate * gap * gap) + rate * new_var)
    mean.add_(rate * gap)


class ObservationNormaliser(nn.Module):
    """Standardises each element by the statistics of all batches so far."""

    mean: Tensor
    variance: Tensor
    scale: Tensor
    batches: Tensor

    def __init__(self, shape: tuple[int, ...], *, pixels: bool) -> None:
        super().__init__()
        # A pixel that never changes should not blow up when it first does.
        self.floor = 1.0 if pixels else 1e-12
        self.clip = IMAGE_CLIP if pixels else VECTOR_CLIP
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("scale", torch.full(shape, 1 / 255 if pixels else 1.0))
        self.register_buffer("batches", torch.zeros(()))

    @torch.no_grad()
    def update(self, samples: Tensor) -> None:
        samples = samples.to(torch.float32, copy=True)
        mean = samples.mean(0)
        variance = samples.sub_(mean).square_().mean(0)
        self.batches.add_(1)
        _blend(self.mean, self.variance, mean, variance, self.batches.reciprocal())
        # The last term hides float32's rounding of a large constant.
        self.scale.copy_((self.variance + self.floor + (1e-5 * self.mean).square()).rsqrt())

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(torch.float32, copy=True)
        return x.sub_(self.mean).mul_(self.scale).clamp_(-self.clip, self.clip)


class ValueHead(nn.Module):
    """Predicts values in normalised units, and keeps its predictions when those move (PopArt)."""

    mean: Tensor
    variance: Tensor
    std: Tensor
    batches: Tensor
    SLOWEST_RATE = 0.003

    def __init__(self, features: int) -> None:
        super().__init__()
        self.linear = nn.Linear(features, 1)
        # With a std of 0 every value starts at 0, so the first targets have the rewards' scale.
        for name in "mean", "variance", "std", "batches":
            self.register_buffer(name, torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features).squeeze(-1)

    def in_reward_units(self, features: Tensor) -> Tensor:
        return self(features) * self.std + self.mean

    @torch.no_grad()
    def update(self, target_mean: Tensor, target_variance: Tensor, mean_error: Tensor) -> None:
        """Follow the targets' moments, and raise every prediction by `mean_error`.

        Left to gradient descent, a common drift of the targets would bend the whole network. Where
        rewards are costs, that makes unfamiliar states look bad, and the policy stops exploring.
        """
        old_mean, old_std, first = self.mean.clone(), self.std.clone(), self.batches == 0
        self.batches.add_(1)
        rate = self.batches.reciprocal().clamp(min=self.SLOWEST_RATE)
        _blend(self.mean, self.variance, target_mean, target_variance, rate)
        self.std.copy_((self.variance + (1e-2 * self.mean).square() + 1e-20).sqrt())
        ratio = torch.where(first, 1.0, old_std / self.std)
        shift = torch.where(first, 0.0, (old_mean + mean_error - self.mean) / self.std)
        self.linear.weight.mul_(ratio)
        self.linear.bias.mul_(ratio).add_(shift)
