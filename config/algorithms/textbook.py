"""The published PPO and IMPALA. Their sizes are in the presets of the same names."""

from .a2c import A2C
from .ppo import EXTRAS
from .recipe import OF_A_LONG_REPLAY, Recipe

_IGNORED = OF_A_LONG_REPLAY | EXTRAS | {"final_value_weight", "advantage_scale"}

TEXTBOOK_PPO = Recipe(_IGNORED)
TEXTBOOK_IMPALA = Recipe(_IGNORED | A2C.ignored, reports_kl=False)
