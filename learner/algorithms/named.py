"""The algorithm that the settings name. Only building one, or naming a user's, imports torch."""

from typing import TYPE_CHECKING

from ...config.resolved import Settings
from ...system.imports import find_part
from .needs import A2cNeeds, Needs, PpoNeeds, TextbookImpalaNeeds, TextbookPpoNeeds
from .sac_needs import SacNeeds

if TYPE_CHECKING:
    from ...policy.model import Model
    from .base import Algorithm

_NEEDS: dict[str, Needs] = {
    "ppo": PpoNeeds(),
    "a2c": A2cNeeds(),
    "sac": SacNeeds(),
    "textbook-ppo": TextbookPpoNeeds(),
    "textbook-impala": TextbookImpalaNeeds(),
}


def needs_of(algo: str) -> Needs:
    return _NEEDS.get(algo) or _class_of(algo).needs


def build_algorithm(settings: Settings, model: "Model") -> "Algorithm":
    import torch

    kind = _class_of(settings.algo)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed + 1)
        return kind(model, settings).to(model.device)


def _class_of(algo: str) -> "type[Algorithm]":
    from .a2c import A2C
    from .base import Algorithm
    from .ppo import PPO
    from .sac import SAC
    from .textbook import TextbookImpala, TextbookPPO

    classes = dict(zip(_NEEDS, (PPO, A2C, SAC, TextbookPPO, TextbookImpala), strict=True))
    return find_part("algo", algo, classes, Algorithm)
