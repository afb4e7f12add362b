"""The published PPO and IMPALA. Their sizes are in the presets of the same names."""

from .a2c import A2C
from .ppo import EXTRAS, WITHOUT_EXTRAS
from .recipe import OF_A_LONG_REPLAY, Recipe

_IGNORED = OF_A_LONG_REPLAY | EXTRAS | {"advantage_scale"}

# What a preset that is made for pronk's own PPO would add.
_PLAIN = WITHOUT_EXTRAS | dict(
    anneal_std=False,
    stagger_episodes=False,
    critic_norm=False,
    replay=0,
    anneal_entropy=False,
    attend_to_motion=False,
    uneven_start=False,
)
_PPO = _PLAIN | dict(optimiser="adam")
_IMPALA = _PLAIN | dict(optimiser="rmsprop", epochs=1)

TEXTBOOK_PPO = Recipe(_IGNORED, _PPO, _PPO)
TEXTBOOK_IMPALA = Recipe(_IGNORED | A2C.ignored, _IMPALA, _IMPALA, reports_kl=False)
