"""A trained policy, for use in a program."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..protocol.spaces.actions import ActionDecoder
from ..protocol.spaces.masks import flat_mask, flat_masks
from ..system.errors import ConfigError
from ..system.trust import Trust
from .checkpoint import Checkpoint, load_checkpoint
from .distribution import Sampler
from .model import Model
from .size import model_size


def restore_model(checkpoint: Checkpoint) -> Model:
    settings, stored = checkpoint.settings, sum(x.numel() for x in checkpoint.model.values())
    size = model_size(settings, checkpoint.spaces)
    if not settings.own_parts and size.parameters > stored:
        raise ConfigError(
            "The checkpoint is damaged (it holds fewer weights than its settings need)."
        )
    with torch.random.fork_rng(devices=[]):  # Loading should not disturb the caller's seed.
        model = Model(settings, checkpoint.spaces)
    load_weights(model, checkpoint)
    return model.requires_grad_(False)


def restore_models(checkpoint: Checkpoint) -> list[Model]:
    """One for each policy, to act with."""
    count = len(checkpoint.spaces.policies)
    return [restore_model(checkpoint.policy(index)) for index in range(count)]


def load_weights(model: Model, checkpoint: Checkpoint) -> None:
    try:
        model.load_state_dict(checkpoint.model)
    except RuntimeError as error:
        raise ConfigError(
            f"The saved policy has another network: {str(error).splitlines()[1].strip()[:200]} "
            "Use the network, hidden, memory, critic and distribution that it was trained with."
        ) from None


def open_policy(run: str | Path, *, best: bool, allow: Iterable[str]) -> Checkpoint:
    """A stored policy whose network may be built."""
    checkpoint = load_checkpoint(run, best=best)
    Trust.of(run, allow).check_parts(checkpoint.settings.policy_parts.values())
    return checkpoint


def single_policy(checkpoint: Checkpoint, agent: str | None, task: str | None) -> Checkpoint:
    """The policy of the agent or role named, with the value output of the task named."""
    tasks, agents = checkpoint.settings.tasks, checkpoint.spaces.agents
    if task is not None and task not in tasks:
        raise ConfigError(f"The run has no task {task!r}. Name one of {', '.join(tasks)}.")
    if agent is not None and not agents:
        raise ConfigError(f"The run has a single agent, and none named {agent!r}. Leave that out.")
    named = [x for x in agents if x.name == str(agent)]
    named = named or [x for x in agents if agent is None or x.role == agent]
    policies = {x.policy for x in named} if agents else {0}
    if len(policies) != 1:
        problem = "several policies" if policies else f"no agent {agent!r}"
        choices = ", ".join({x.policy: x.name for x in reversed(agents)}.values())
        raise ConfigError(
            f"The run has {problem}. Name an agent or a role, such as {choices} "
            "(--agent, or in Python agent=)."
        )
    return checkpoint.policy(policies.pop()).task(tasks.index(task) if task else 0)


class Policy:
    """Takes the environment's raw observations and answers in its own units. See `load_policy`."""

    def __init__(self, _model: Model, _seed: int | None = None) -> None:
        self._model = _model
        self._sampler = Sampler(_model.distribution)
        self._decoder = ActionDecoder(_model.spaces.action)
        self._rng = np.random.default_rng(_seed)
        self._state: torch.Tensor | None = None

    def reset(self, rows: Any = None) -> None:
        """Clear the memory. Call it at the start of each episode.

        With `act_batch`, `rows` picks those whose episodes start, by indices or by booleans.
        """
        if rows is None:
            self._state = None
        elif self._state is not None and np.size(rows):
            self._state.numpy()[np.asarray(rows)] = 0

    def act(self, observation: Any, *, mask: Any = None, greedy: bool = False) -> Any:
        """An action for `env.step`: sampled, or the most likely one. Advances the memory."""
        masks = None if mask is None else flat_mask(mask, self._model.spaces)[None]
        leaves = self._leaves(observation, batched=False)
        return self._decoder.each(*self._choose(leaves, masks, greedy))[0]

    def act_batch(self, observations: Any, *, masks: Any = None, greedy: bool = False) -> Any:
        """The same with a leading batch axis. Each row has a memory."""
        spaces, leaves = self._model.spaces, self._leaves(observations, batched=True)
        if masks is not None:
            masks = flat_masks(masks, spaces, len(leaves[0]))
        parts = self._decoder.batched(*self._choose(leaves, masks, greedy))
        return spaces.action.assemble(iter(parts))

    @torch.inference_mode()
    def value(self, observation: Any) -> float:
        """The discounted return expected from here. Call it before `act`; it changes no memory."""
        leaves = self._leaves(observation, batched=False)
        return float(self._model.value(self._arranged(leaves), self._memory(1)))

    def _choose(
        self, leaves: list[np.ndarray], masks: np.ndarray | None, greedy: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        spaces, count = self._model.spaces, len(leaves[0])
        if masks is None and spaces.mask_leaves:
            masks = spaces.observed_mask(leaves)
        elif masks is None and spaces.masked:
            raise ConfigError(
                "This policy was trained with action masks, and without one it may choose an "
                "illegal action. Pass mask= to act, or masks= to act_batch. If every action is "
                "legal, pass a mask of ones."
            )
        with torch.inference_mode():
            outputs, self._state = self._model.act(self._arranged(leaves), self._memory(count))
        noise = 0.0 if greedy else self._sampler.noise(self._rng, count)
        return self._sampler.choose(outputs.numpy(), masks, noise)

    def _memory(self, count: int) -> torch.Tensor:
        if self._state is None or not self._model.state_size:
            return torch.zeros(count, self._model.state_size)
        if len(self._state) != count:
            raise ValueError(
                f"The policy remembers {len(self._state)} episodes, but got {count} observations. "
                "Call reset() before changing their number."
            )
        return self._state

    def _arranged(self, leaves: list[np.ndarray]) -> list[torch.Tensor]:
        return self._model.arrange([torch.from_numpy(leaf) for leaf in leaves])

    def _leaves(self, observation: Any, *, batched: bool) -> list[np.ndarray]:
        space = self._model.spaces.observation
        if batched and space.children and isinstance(observation, list):  # one tree for each row
            parts: Any = zip(*map(space.flatten, observation), strict=True)
        else:
            parts = space.flatten(observation)
        leaves = []
        for leaf, part in zip(space.leaves, parts, strict=True):
            given = np.array(part, leaf.stored_dtype)
            leaves.append(array := given if batched else given[None])
            if not array.ndim or array.shape != (len(leaves[0]), *leaf.shape):
                what = "observations with a leading batch axis" if batched else "one observation"
                raise ValueError(
                    f"The observation has shape {given.shape}, but the policy was trained on "
                    f"{leaf}. Pass {what}, after the wrappers used in training."
                )
        return leaves


def load_policy(
    run: str | Path,
    *,
    best: bool = False,
    seed: int | None = None,
    allow: Iterable[str] = (),
    agent: str | None = None,
    task: str | None = None,
) -> Policy:
    """Load a run folder's latest policy, its best one, or a checkpoint file.

    `seed` fixes the sampling of actions. `allow` lists modules that the run may name for its
    network, beyond those that are trusted anyway. `agent` names an agent or a role, where a run
    has several policies. `task` picks the value output; the default is the first task's.
    """
    checkpoint = open_policy(run, best=best, allow=allow)
    return Policy(restore_model(single_policy(checkpoint, agent, task)), seed)
