"""A policy that a user wrote as a function, or one that acts at random."""

import contextlib
import inspect
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ...config.resolved import Settings
from ...protocol.spaces.actions import ActionDecoder, LeafRule, random_actions
from ...protocol.spaces.entities import unpadded
from ...protocol.spaces.space import Space
from ...protocol.spaces.spaces import Spaces
from ...system.errors import ConfigError
from ...system.imports import UNNAMED, import_callable

RANDOM = "random"
_ROUNDING = 1e-6  # of a bound, which float32 may have rounded


class Script:
    """`name` is `random`, or module:callable for a function from an observation to an action."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self._frames = name.removeprefix(UNNAMED), settings.frame_stack
        self._function = None if name == RANDOM else import_callable(name)
        self._takes_mask = False
        self._decoders: dict[Space, ActionDecoder] = {}
        with contextlib.suppress(ValueError):  # Compiled code may have no signature.
            if self._function:
                self._takes_mask = "mask" in inspect.signature(self._function).parameters

    def act(
        self,
        spaces: Spaces,
        observations: Sequence[np.ndarray],
        masks: np.ndarray | None,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Flat actions [N, choices] and [N, numbers], for each leaf's observations [N, ...]."""
        count = len(observations[0])
        if self._function is None:
            return random_actions(spaces, count, masks, rng)
        observations = observations[: len(spaces.observation.leaves)]
        if self._frames > 1 and not (spaces.stacked_frames or spaces.wrapped_ale_frames):
            # A script sees only the newest frame of a stack.
            observations = [x[:, -1] for x in observations]
        leaves = list(map(_as_declared, spaces.observation.leaves, observations))
        if masks is None and spaces.choice_counts and self._takes_mask:
            masks = np.ones((count, sum(spaces.choice_counts)), bool)
        actions = []
        for row in range(count):
            seen = unpadded(spaces.observation, (x[row] for x in leaves))
            mask = None if masks is None else masks[row].astype(np.int8)
            try:
                actions.append(self._function(seen, **({"mask": mask} if self._takes_mask else {})))
            except Exception as error:
                raise ConfigError(
                    f"{self.name} raised {type(error).__name__}: {error!s:.300}. It was given the "
                    f"observation {seen!r:.200}, and must map that to an action."
                ) from error
        if spaces.action not in self._decoders:
            self._decoders[spaces.action] = ActionDecoder(spaces.action)
        decoder, culprit = self._decoders[spaces.action], f"{self.name} returned"
        discrete, continuous = flat_actions(decoder, actions, culprit)
        if masks is not None and (row := _first_masked(spaces, discrete, masks)) is not None:
            raise ConfigError(
                f"{culprit} {actions[row]!r:.60}, an illegal action: the mask was "
                f"{masks[row].astype(int).tolist()!s:.200}. Choose among the ones of the mask, "
                "which the function gets if it has a parameter named mask."
            )
        return discrete, continuous


def flat_actions(
    decoder: ActionDecoder, actions: Sequence[Any], culprit: str
) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `decoder.each`. An action outside the space is refused."""
    space = decoder.space

    def refuse(row: int, why: str) -> NoReturn:
        raise ConfigError(
            f"{culprit} {actions[row]!r:.80}, an illegal action: it {why} the action space {space}."
        )

    tables = [np.zeros((len(actions), rule.leaf.size)) for rule in decoder.rules]
    for row, action in enumerate(actions):
        try:
            for table, part in zip(tables, space.flatten(action), strict=True):
                if part is None or isinstance(part, str):
                    raise TypeError
                table[row] = np.asarray(part, float).reshape(table.shape[1])
        except (LookupError, TypeError, ValueError, RuntimeError):
            refuse(row, "does not have the form of")
    discrete, continuous = [np.zeros((len(actions), 0), np.int64)], [np.zeros((len(actions), 0))]
    for rule, table in zip(decoder.rules, tables, strict=True):
        if not (inside := _inside(rule, table).all(1)).all():
            refuse(int(inside.argmin()), "lies outside")
        if rule.leaf.kind == "box":
            continuous.append((table - rule.offset) / np.where(rule.scale > 0, rule.scale, 1))
        else:
            discrete.append((table - rule.offset).astype(np.int64))
    return np.hstack(discrete), np.hstack(continuous)


def _inside(rule: LeafRule, values: np.ndarray) -> np.ndarray:
    if rule.leaf.kind == "box":
        low, high = rule.low - _ROUNDING * abs(rule.low), rule.high + _ROUNDING * abs(rule.high)
        return np.isfinite(values) & (values >= low) & (values <= high)
    options = values - rule.offset
    return (options == np.rint(options)) & (options >= 0) & (options < (rule.leaf.counts or 2))


def _first_masked(spaces: Spaces, discrete: np.ndarray, masks: np.ndarray) -> int | None:
    """The first row with a forbidden option. A choice that has no legal one may take any."""
    firsts = np.cumsum([0, *spaces.choice_counts[:-1]])
    legal = np.take_along_axis(masks, discrete + firsts, 1)
    wrong = (np.logical_or.reduceat(masks, firsts, 1) & (legal == 0)).any(1)
    return int(wrong.argmax()) if wrong.any() else None


def _as_declared(leaf: Space, array: np.ndarray) -> Any:
    """A copy in the environment's own type, since a function may change what it is given."""
    if leaf.counts and array.ndim == 1:
        return array.tolist()
    if "float" not in leaf.dtype and (array == (whole := array.astype(leaf.dtype))).all():
        return whole
    return array.copy()
