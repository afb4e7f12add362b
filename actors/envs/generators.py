"""The global random generators, from which many simulators draw."""

import random
import sys

import numpy as np


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):  # The probe does without it, and starts sooner.
        torch.default_generator.manual_seed(seed)
