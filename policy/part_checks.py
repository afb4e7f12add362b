"""Trying a user's memory and distribution on made-up inputs, before a run depends on them."""

from typing import Any

import torch
from torch import Tensor

from ..config.resolved import Settings
from ..system.errors import ConfigError
from .distribution import Distribution
from .layouts import state_size
from .memory import Memory
from .model import Model

_ROWS, _STEPS = 3, 5


@torch.no_grad()
def check_parts(settings: Settings, model: Model) -> None:
    with torch.random.fork_rng(devices=[]):
        if model.memory is not None and "memory" in settings.own_parts:
            _check_memory(model.memory, model.encoder.features + model.feedback.size, settings)
        if "distribution" in settings.own_parts:
            _check_distribution(model.distribution, f"distribution {settings.distribution}")


def _check_memory(memory: Memory, inputs: int, settings: Settings) -> None:
    name = f"memory {settings.memory}"
    if memory.state_size != state_size(settings):
        raise ConfigError(
            f"The state_size of {name} depends on its inputs. Make it a fixed number."
        )
    x, state = torch.randn(_ROWS, _STEPS, inputs), torch.zeros(_ROWS, memory.state_size)
    if not (isinstance(result := memory.step(x[:, 0], state), tuple) and len(result) == 2):
        raise ConfigError(f"The step of {name} must return its output and its next state.")
    _require(result[0], (_ROWS, memory.outputs), f"The output of {name}")
    _require(state := result[1], (_ROWS, memory.state_size), f"The next state of {name}")
    resets = torch.arange(_ROWS * _STEPS).view(_ROWS, _STEPS) % 4 == 1
    stepped, unrolled = Memory.unroll(memory, x, state, resets), memory.unroll(x, state, resets)
    _require(unrolled, (_ROWS, _STEPS, memory.outputs), f"The unroll of {name}")
    if not torch.allclose(stepped, unrolled, rtol=1e-3, atol=1e-3):
        raise ConfigError(
            f"The unroll of {name} differs from its steps, so actors and the learner would "
            "disagree. Make them agree, also after a reset, and draw no random numbers in them."
        )


def _check_distribution(distribution: Distribution, name: str) -> None:
    outputs = torch.randn(_ROWS, distribution.outputs_each * distribution.numbers)
    shape = _ROWS, distribution.numbers
    _require(actions := distribution.sample(outputs), shape, f"A sample of {name}")
    _require(distribution.greedy(outputs), shape, f"The greedy action of {name}")
    log_probs, entropies = distribution.score_continuous(outputs, actions)
    _require(log_probs, (_ROWS,), f"The log-probability of {name}")
    _require(entropies, (_ROWS,), f"The entropy of {name}")


def _require(value: Any, shape: tuple[int, ...], what: str) -> None:
    if not isinstance(value, Tensor) or value.shape != shape:
        got = f"shape {list(value.shape)}" if isinstance(value, Tensor) else f"{value!r:.60}"
        raise ConfigError(f"{what} has {got}. For {_ROWS} rows it must have shape {list(shape)}.")
    if not value.isfinite().all():
        raise ConfigError(f"{what} holds a NaN or an infinity. It must be finite.")
