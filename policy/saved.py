"""A trained policy, for use in a program."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..protocol.spaces.actions import ActionDecoder
from ..protocol.spaces.entities import padded
from ..protocol.spaces.masks import flat_mask, flat_masks
from ..protocol.spaces.space import Space
from ..protocol.spaces.spaces import Spaces
from ..protocol.spaces.texts import as_bytes
from ..system.errors import ConfigError
from .distribution import ILLEGAL
from .in_numpy import NumpyInference, suits_numpy
from .model import Model
from .restoring import open_policy, restore_model, single_policy
from .sampler import Sampler

log = logging.getLogger("pronk")
_Leaves = dict[int, np.ndarray]
"""Arrays [N, ...] by their places in `Spaces.leaves`."""


class Policy:
    """A trained policy, as `load_policy` returns it.

    It takes the environment's raw observations, after any wrappers and frame stacking that were
    used in training. Its actions and values are in the environment's own units.
    """

    def __init__(
        self, _model: Model, _seed: int | None = None, _agents: Sequence[int] = ()
    ) -> None:
        self._agents = _agents
        self._use(_model)
        self._rng = np.random.default_rng(_seed)
        self._state: torch.Tensor | None = None
        self._warned = False

    def reset(self, rows: Any = None) -> None:
        """Clear the memory. Call it at the start of each episode.

        With `act_batch`, `rows` picks those whose episodes start, by indices or by booleans.
        """
        if rows is None:
            self._state = None
        elif self._state is not None and np.size(rows):
            self._state.numpy()[np.asarray(rows)] = 0

    def act(
        self, observation: Any, *, mask: Any = None, greedy: bool = False, reward: Any = None
    ) -> Any:
        """An action for `env.step`, from one `observation`. This advances the memory.

        The action is sampled, or with `greedy` is the most likely one. `mask` has a 1 for each
        legal option. A policy that was trained with masks raises `ConfigError` without it, unless
        the mask is part of the observation. A policy that picks from a Sequence or a Graph takes a
        mask of any length. `reward` is that of the last step, which a policy needs from its second
        step on if its `memory_reads` is `rewards`.
        """
        masks, leaves = self._one_mask(mask), self._seen(observation, batched=False)
        return self._decoder.each(*self._choose(leaves, masks, greedy, reward))[0]

    def act_batch(
        self, observations: Any, *, masks: Any = None, greedy: bool = False, rewards: Any = None
    ) -> Any:
        """Actions [N, ...] for `observations` [N, ...], as a vector environment takes them.

        Each row has a memory of its own. `masks` [N, options], `greedy` and `rewards` [N] are as
        for `act`. For a Sequence, a Graph or a Text, give a list with one for each row.
        """
        leaves = self._seen(observations, batched=True)
        if masks is not None:
            masks = flat_masks(masks, self._fitted(masks), _count(leaves))
        parts = self._decoder.batched(*self._choose(leaves, masks, greedy, rewards))
        return self._model.spaces.action.assemble(iter(parts))

    @torch.inference_mode()
    def probabilities(self, observation: Any, *, mask: Any = None, reward: Any = None) -> Any:
        """How likely `act` is to choose each option, given its `observation`, `mask` and `reward`.

        Call it before `act`; it changes no memory. The result has the action's own tree. Each
        discrete part is an array with the part's shape and a last axis of options, and each
        continuous part is None.
        """
        given, leaves = self._one_mask(mask), self._seen(observation, batched=False)
        model, spaces = self._model, self._model.spaces
        if not spaces.choice_counts:
            raise ConfigError(
                f"The action {spaces.action} has no discrete options to give probabilities for. "
                "Use act(observation, greedy=True) for the most likely action."
            )
        masks = self._masks(leaves, given)
        outputs = model.act_on_floats(self._floats(leaves), self._memory(1, reward))[0]
        logits = outputs[0, : model.distribution.logits].double()
        if masks is not None:
            logits = logits + ILLEGAL * torch.from_numpy(~masks[0])
        choices = (x.softmax(0) for x in logits.split(list(spaces.choice_counts)))
        return spaces.action.assemble(_table(leaf, choices) for leaf in spaces.action.leaves)

    @torch.inference_mode()
    def value(self, observation: Any, *, state: Any = None, reward: Any = None) -> float:
        """The discounted return that is expected after one `observation`. `reward` is as for `act`.

        Call it before `act`; it changes no memory. It needs any keys that only the critic reads. A
        team's critic also reads `state`, which is what `env.state()` returns; without it, an
        average state stands in. With `clip_rewards`, the value counts clipped rewards, and on Atari
        it ends at a lost life. Under SAC it holds no bonus for entropy.
        """
        spaces = self._model.spaces
        parts = _arrays(spaces.observation, observation, batched=False)
        if state is not None and spaces.team_state:
            parts += _arrays(spaces.team_state, state, batched=False, name="state")
        floats = self._floats(dict(enumerate(parts)))
        return float(self._model.both(floats, self._memory(1, reward))[1])

    def _use(self, model: Model) -> None:
        self._model, self._sampler = model, Sampler(model.distribution)
        self._decoder = ActionDecoder(model.spaces.action)
        fast = suits_numpy(model) and not model.spaces.identity
        self._in_numpy: Any = NumpyInference(model) if fast else None

    def _fitted(self, masks: Any) -> Spaces:
        """The spaces, once a policy that picks from a sequence has as many options as the masks."""
        model, spaces = self._model, self._model.spaces
        picks = any(x.sure and spaces.leaves[x.columns[0]].feature for x in model.structure.tables)
        if picks and spaces.action.kind == "discrete" and spaces.mask_apart:
            action = dataclasses.replace(spaces.action, counts=np.shape(masks)[-1:])
            if action != spaces.action:
                with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
                    self._use(Model(model.settings, dataclasses.replace(spaces, action=action)))
                    self._model.requires_grad_(False).load_state_dict(model.state_dict())
        return self._model.spaces

    def _one_mask(self, mask: Any) -> np.ndarray | None:
        return None if mask is None else flat_mask(mask, self._fitted(mask))[None]

    def _choose(
        self, leaves: _Leaves, masks: np.ndarray | None, greedy: bool, rewards: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        count, masks = _count(leaves), self._masks(leaves, masks)
        noise = 0.0 if greedy else self._sampler.noise(self._rng, count)
        if self._in_numpy and not self._model.state_size:  # This makes no call to torch.
            return self._sampler.choose(self._in_numpy(leaves, None)[0], masks, noise)
        with torch.inference_mode():
            memory = self._memory(count, rewards)
            if self._in_numpy:
                outputs, state = self._in_numpy(leaves, memory)
            else:
                outputs, state = self._model.act_on_floats(self._floats(leaves), memory)
        self._state, chosen = state, self._sampler.choose(np.asarray(outputs), masks, noise)
        self._model.feedback.note(state, *chosen, np.ones(count))
        return chosen

    def _masks(self, leaves: _Leaves, given: np.ndarray | None) -> np.ndarray | None:
        spaces = self._model.spaces
        if given is None and spaces.mask_leaves:
            return spaces.observed_mask(leaves)
        if given is None and spaces.masked:
            raise ConfigError(
                "This policy was trained with action masks, and without one it may choose an "
                "illegal action. Pass mask= to act, or masks= to act_batch. If every action is "
                "legal, pass a mask of ones."
            )
        return given

    def _memory(self, count: int, rewards: Any) -> torch.Tensor:
        if self._state is None or not self._model.state_size:
            return torch.zeros(count, self._model.state_size)
        if len(self._state) != count:
            raise ValueError(
                f"The policy remembers {len(self._state)} episodes, but got {count} observations. "
                "Call reset() before changing their number."
            )
        if not (self._model.feedback.rewards and self._state[:, -1].any()):
            return self._state
        if rewards is None or np.size(rewards) != count:
            raise ConfigError(
                "This policy's memory reads each step's reward. Pass the last one as reward= to "
                "act, or one for each row as rewards= to act_batch."
            )
        paid = torch.tensor(np.reshape(rewards, count), dtype=torch.float32)
        return self._model.feedback.paid(self._state, paid)

    def _floats(self, leaves: _Leaves) -> list[torch.Tensor]:
        raw = {index: torch.from_numpy(leaf) for index, leaf in leaves.items()}
        return self._model.completed(raw, self._agents)

    def _seen(self, observation: Any, *, batched: bool) -> _Leaves:
        spaces = self._model.spaces
        arrays = _arrays(spaces.policy_observation, observation, batched=batched)
        if not self._warned and (leaf := _first_out_of_range(spaces.policy_observation, arrays)):
            self._warned = True  # Training accepts such a value too, so it is not refused.
            log.warning(
                "An observation is outside its space %s, so the policy cannot see it.", leaf
            )
        return dict(zip(spaces.policy_leaves, arrays, strict=False))


def _count(leaves: _Leaves) -> int:
    return len(next(iter(leaves.values())))


def _first_out_of_range(space: Space, arrays: list[np.ndarray]) -> Space | None:
    """The first discrete leaf with a value that is none of its choices."""
    for leaf, array in zip(space.leaves, arrays, strict=True):
        if leaf.counts:
            choices = array.reshape(-1, leaf.size) - np.array(leaf.low, np.int64)
            if ((choices < 0) | (choices >= leaf.counts)).any():
                return leaf
    return None


def _arrays(
    space: Space, value: Any, *, batched: bool, name: str = "observation"
) -> list[np.ndarray]:
    """An array [N, ...] for each leaf, from what a program passed."""
    try:
        if batched and space.children and isinstance(value, list):  # one tree for each row
            parts: Any = space.flatten_each(value)
        else:
            parts = space.flatten(value)
    except KeyError as key:
        raise ValueError(f"The {name} lacks the key {key}. This call needs {space}.") from None
    leaves = []
    for leaf, part, path in zip(space.leaves, parts, space.paths(name), strict=True):
        if leaf.feature:
            given = array = padded(leaf, part if batched else [part], path, grow=True)
        else:
            text = leaf.reads == "text"
            given = np.array(as_bytes(leaf, part, path) if text else part, leaf.stored_dtype)
            array = given if batched else given[None]
        leaves.append(array)
        sides = array.shape[1:] if leaf.feature else leaf.shape
        if not array.ndim or array.shape != (len(leaves[0]), *sides):
            what = f"{name}s with a leading batch axis" if batched else f"one {name}"
            raise ValueError(
                f"The {name} has shape {given.shape}, but the policy was trained on "
                f"{leaf}. Pass {what}, after the wrappers used in training."
            )
    return leaves


def _table(leaf: Space, choices: Iterator[torch.Tensor]) -> np.ndarray | None:
    """A leaf's probabilities, from the next choices. One with fewer options ends in zeros."""
    if leaf.kind == "box":
        return None
    rows = [next(choices) for _ in range(leaf.size)]
    table = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return table.reshape(*leaf.shape, -1).numpy()


def load_policy(
    run: str | Path,
    *,
    best: bool = False,
    seed: int | None = None,
    allow: Iterable[str] = (),
    agent: str | None = None,
    task: str | None = None,
) -> Policy:
    """Load a trained policy.

    - `run`: a run folder or a checkpoint file.
    - `best`: take the folder's best policy, and not its latest.
    - `seed`: fixes the sampling of actions.
    - `allow`: modules that the run may name for its network, beyond those that are trusted anyway.
    - `agent`: the agent to play, or a role. If several agents fit that share one policy, it plays
      as their average and warns of that, since they can no longer take different jobs.
    - `task`: whose value output to use. The default is the first task's.
    """
    checkpoint = open_policy(run, best=best, allow=allow)
    single = single_policy(checkpoint, agent, task)
    return Policy(restore_model(single), seed, single.playing)
