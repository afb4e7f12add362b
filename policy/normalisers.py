"""Running statistics for observations and values. No method branches on a tensor's content."""

import torch
from torch import Tensor, nn

IMAGE_CLIP = 5.0
VECTOR_CLIP = 10.0
MOST_EXCESS = 1e12  # standard deviations
_KNEE, _TAIL = 5.0, 20.0
_FADING_BATCHES = 50
_OUTLIER_STDS = 30.0
_LEAST_REACH, _REACH_OF_A_CONSTANT = 2.0, 30.0  # A flag that is rarely set is no outlier.
_REAL_SHARE = 0.02
_LEAST_CHANGE, _ROUNDING_STEPS = 1e-12, 2  # Less than either is rounding, and no change.
_LARGEST, _FURTHEST = 4e18, 1e16  # Squares of these, and their sums, fit in float32.


def _blend(mean: Tensor, variance: Tensor, new_mean: Tensor, new_var: Tensor, rate: Tensor) -> None:
    """Move the moments to those of a mixture that gives the new ones the weight `rate`."""
    gap = new_mean - mean
    variance.copy_((1 - rate) * (variance + rate * gap * gap) + rate * new_var)
    mean.add_(rate * gap)


def _octiles(samples: Tensor) -> tuple[Tensor, ...]:
    """Each element's first octile, median and last octile, among 64 well-spread samples."""
    spread_out = torch.arange(64, device=samples.device) * 0.618034 % 1 * len(samples)
    return samples[spread_out.long()].sort(0).values[8::24].unbind()


class ObservationNormaliser(nn.Module):
    """Standardises each element by the statistics of all batches so far, without glitches.

    An element that has never varied gives 0 whatever its value, since no weight was trained on it.
    """

    origin: Tensor
    """A typical observation. It is subtracted before the cast to float32, which would round a
    small signal on a large offset away. The other statistics are relative to it."""
    mean: Tensor
    variance: Tensor
    scale: Tensor
    batches: Tensor
    tail: Tensor
    far: Tensor
    """Beyond the `knee`, a standardised number grows by `tail` * excess / (`far` + excess). Where
    outliers keep coming, `far` follows their size, so that the network can tell them apart."""
    outlier_share: Tensor
    worst_outlier: Tensor
    """For each element, the largest distance from its mean that was far beyond its reach."""

    def __init__(
        self,
        shape: tuple[int, ...],
        *,
        pixels: bool,
        picture: bool = False,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        """The `pixels` of a `picture` are clipped, since int8 convolutions need a narrow range."""
        super().__init__()
        dtype = torch.float32 if dtype == torch.uint8 else dtype
        self.register_buffer("origin", torch.zeros(shape, dtype=dtype))
        self._rounding = _ROUNDING_STEPS * torch.finfo(dtype).eps if dtype.is_floating_point else 0
        self.clip = IMAGE_CLIP if pixels else VECTOR_CLIP
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("scale", torch.full(shape, 1 / 255 if pixels else 1.0))
        self.register_buffer("batches", torch.zeros(()))
        self.register_buffer("tail", torch.tensor(_TAIL))
        self.register_buffer("far", torch.full(shape, _TAIL))
        self.register_buffer("outlier_share", torch.zeros(shape), persistent=False)
        self.register_buffer("worst_outlier", torch.zeros(shape), persistent=False)
        self._pixels, self._clips, self._updated_here = pixels, pixels and picture, False
        self.fades_in = False
        """Whether an element that begins to vary is shown only by degrees."""

    @property
    def knee(self) -> Tensor:
        """Up to this size, a standardised number is left as it is. Without a tail, it is a clip."""
        return self.clip + (_KNEE - self.clip) * self.tail.sign()

    @property
    def asleep(self) -> Tensor:
        """True for each element that has never varied."""
        return self.scale == 0

    @torch.no_grad()
    def update(self, samples: Tensor) -> None:
        if self._pixels:
            self._follow(samples.to(torch.float32, copy=True))
            self.scale.copy_((self.variance + 1).rsqrt())  # A still pixel may change later.
            return
        first = self.batches == 0
        if not self._updated_here:
            middle = _octiles(samples.to(self.origin.dtype))[1]
            self.origin.copy_(torch.where(first, middle, self.origin))
        samples = self._centred(samples).clamp_(-_LARGEST, _LARGEST)
        furthest = samples.abs().amax(0)
        changed = furthest > (self._rounding * self.origin.abs()).clamp(min=_LEAST_CHANGE)
        self._follow(self._without_outliers(samples))
        # The last term hides float32's rounding, should the mean lie far from the origin.
        scale = (self.variance + _LEAST_CHANGE**2 + (1e-5 * self.mean).square()).rsqrt()
        # An element that has only changed by outliers has no variance, but must be seen.
        before = self.scale * ~first
        least_seen = torch.where(changed, before.maximum(self.clip / furthest), before)
        scale = torch.where(self.variance > 0, scale, least_seen)
        if self.fades_in:
            scale = torch.where(first, scale, scale.minimum(before + scale / _FADING_BATCHES))
        self.scale.copy_(scale * (changed | (before > 0)))

    def _follow(self, samples: Tensor) -> None:
        mean = samples.mean(0)
        variance = samples.sub_(mean).square_().mean(0)
        self.batches.add_(1)
        _blend(self.mean, self.variance, mean, variance, self.batches.reciprocal())

    def _centred(self, x: Tensor) -> Tensor:
        if self._pixels:
            return x.to(torch.float32, copy=True)
        return (x.to(self.origin.dtype) - self.origin).float()

    def _without_outliers(self, samples: Tensor) -> Tensor:
        """Put the mean in each outlier's place, unless outliers have been common for a while."""
        centre, variance = self.mean, self.variance
        if not self._updated_here:  # The very first batch can be judged only by its own bulk.
            self._updated_here, first = True, self.batches == 0
            low, middle, high = _octiles(samples)
            centre = torch.where(first, middle, centre)
            variance = torch.where(first, ((high - low) / 2.3).square(), variance)
        rounding = 1e-5 * centre.abs() + 1e-6
        least = torch.where(variance.sqrt() <= rounding, _REACH_OF_A_CONSTANT, _LEAST_REACH)
        reach = torch.maximum(_OUTLIER_STDS * (variance.sqrt() + rounding), least)
        distances = (samples - centre).abs_()
        far, furthest = distances > reach, distances.amax(0)
        self.worst_outlier.copy_(self.worst_outlier.maximum(furthest * (furthest > 10 * reach)))
        # Capped, so that it takes five batches or more to pass for a real change of scale.
        self.outlier_share.lerp_(far.float().mean(0).clamp_(max=0.1), 0.05)
        real = self.outlier_share > _REAL_SHARE
        self.outlier_share.masked_fill_(real, 0)
        # A glitch can move `far` only by a factor of 2.
        usual = (distances * self.scale).clamp_(1, MOST_EXCESS).log_().mul_(far).sum(0) / far.sum(0)
        factor = (2 * usual.exp() / self.far).nan_to_num(1).sqrt().clamp(0.5, 2)
        self.far.mul_(factor).masked_fill_(real, 0).clamp_(min=_TAIL)
        return torch.where(far & ~real, centre, samples).clamp_(
            centre - _FURTHEST, centre + _FURTHEST
        )

    def forward(self, x: Tensor) -> Tensor:
        z = self._centred(x).sub_(self.mean).mul_(self.scale)
        if self._clips:
            return z.clamp_(-self.clip, self.clip)
        inside = z.clamp(-(knee := self.knee), knee)
        excess = z.sub_(inside).clamp_(-MOST_EXCESS, MOST_EXCESS)
        return inside.addcdiv_(excess * self.tail, excess.abs_().add_(self.far))


class ValueHead(nn.Module):
    """Predicts values in normalised units, and keeps its predictions when those move (PopArt).

    With several tasks, each has an output and statistics of its own. `tasks` then holds the task
    of each prediction, in a shape that broadcasts to theirs.
    """

    mean: Tensor
    variance: Tensor
    std: Tensor
    batches: Tensor
    SLOWEST_RATE = 0.003

    def __init__(self, features: int, tasks: int = 1) -> None:
        super().__init__()
        self.linear = nn.Linear(features, tasks)
        # With a std of 0 every value starts at 0, so the first targets have the rewards' scale.
        for name in "mean", "variance", "std", "batches":
            self.register_buffer(name, torch.zeros((tasks,) if tasks > 1 else ()))

    def forward(self, features: Tensor, tasks: Tensor | None = None) -> Tensor:
        values = self.linear(features)
        if tasks is not None:
            values = values.gather(-1, tasks.expand(values.shape[:-1])[..., None])
        return values.squeeze(-1)

    def scale(self, tasks: Tensor | None) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation."""
        return (self.mean, self.std) if tasks is None else (self.mean[tasks], self.std[tasks])

    def in_reward_units(self, features: Tensor, tasks: Tensor | None = None) -> Tensor:
        mean, std = self.scale(tasks)
        return self(features, tasks) * std + mean

    @torch.no_grad()
    def restart(self, tasks: Tensor) -> None:
        """Where `tasks` is true, predict 0 and take the next targets' scale, as at the start."""
        for tensor in *self.buffers(), self.linear.bias:
            tensor.mul_(~tasks)
        size = self.linear.weight.norm(dim=1, keepdim=True) + 1e-30
        self.linear.weight.mul_(torch.where(tasks.reshape(-1, 1), 0.1 / size, 1.0))

    @torch.no_grad()
    def update(
        self,
        target_mean: Tensor,
        target_variance: Tensor,
        mean_error: Tensor,
        seen: Tensor | bool = True,
    ) -> None:
        """Follow the targets' moments, and raise every prediction by `mean_error`, in the
        tasks that were `seen`.

        Left to gradient descent, a common drift of the targets would bend the whole network. Where
        rewards are costs, that makes unfamiliar states look bad, and the policy stops exploring.
        """
        state = [*self.buffers(), *self.parameters()]
        before = [tensor.clone() for tensor in state]
        old_mean, old_std, first = self.mean.clone(), self.std.clone(), self.batches == 0
        self.batches.add_(1)
        rate = self.batches.reciprocal().clamp(min=self.SLOWEST_RATE)
        _blend(self.mean, self.variance, target_mean, target_variance, rate)
        self.std.copy_((self.variance + (1e-2 * self.mean).square() + 1e-20).sqrt())
        ratio = torch.where(first, 1.0, old_std / self.std)
        shift = torch.where(first, 0.0, (old_mean + mean_error - self.mean) / self.std)
        self.linear.weight.mul_(ratio.reshape(-1, 1))
        self.linear.bias.mul_(ratio).add_(shift)
        sound = torch.cat([tensor.flatten() for tensor in state]).isfinite().all() & seen
        for tensor, old in zip(state, before, strict=True):
            tensor.copy_(
                torch.where(sound.reshape(-1, 1) if tensor.ndim == 2 else sound, tensor, old)
            )
