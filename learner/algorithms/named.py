"""The algorithm that the settings name."""

import torch

from ...config.resolved import Settings
from ...policy.model import Model
from ...system.imports import find_part
from . import mlp
from .a2c import A2C
from .base import Algorithm
from .off_policy import OffPolicy
from .ppo import PPO
from .sac import SAC
from .textbook import TextbookImpala, TextbookPPO

BUILT_IN: dict[str, type[Algorithm]] = {
    "ppo": PPO,
    "a2c": A2C,
    "sac": SAC,
    "textbook-ppo": TextbookPPO,
    "textbook-impala": TextbookImpala,
}


def off_policy_kind(settings: Settings) -> type[OffPolicy] | None:
    """The algorithm's class, if it keeps a long replay and trains by `samples_per_step`."""
    kind = BUILT_IN.get(settings.algo)
    return kind if kind and issubclass(kind, OffPolicy) else None


def build_algorithm(settings: Settings, model: Model, *, by_hand: bool) -> Algorithm:
    """With `by_hand`, PPO's gradient is the written-out one wherever that suits the model."""
    kind = find_part("algo", settings.algo, BUILT_IN, Algorithm)
    kind = mlp.MlpPPO if by_hand and mlp.suits(settings, model) else kind
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed + 1)
        return kind(model, settings)
