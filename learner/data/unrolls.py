"""A batch as an algorithm gets it: whole unrolls, with any replayed ones after the new ones."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...policy.model import Model
from ...protocol.wire.unroll import FILLER, RESET, TERMINATED, TRUNCATED, Rows
from .batch import task_members


@dataclass(frozen=True)
class Unrolls:
    """B unrolls of T steps, on the learner's device. Episodes may end anywhere within one.

    An algorithm reads the properties, and may call `with_rewards`. The rest serves pronk itself.
    """

    model: Model
    rows: Rows[Tensor]
    """Their observations are arranged for the model: [B * (T + 1), ...] for each leaf."""
    orders: Tensor
    """[epochs, B * T]: shuffled steps, or with a memory [epochs, B]: shuffled unrolls."""
    final_values: Tensor
    """[B, T]: the values of the final observations, where a time limit cut."""
    novelty: Tensor
    """[B, T]: what `novelty_weight` adds to PPO's standardised advantages."""
    feedback: Tensor
    """[B, T, size]: what a memory reads of each step at the next one."""
    finals: list[Tensor]
    """For each leaf [B * T, ...], filled where a time limit cut. Empty unless asked for."""

    def tensors(self) -> list[Tensor]:
        """Every tensor that it holds."""
        return [
            self.orders,
            self.final_values,
            self.novelty,
            self.feedback,
            *self.finals,
            *self.rows.arrays(),
        ]

    def holding(self, tensors: list[Tensor]) -> "Unrolls":
        """The inverse of `tensors`."""
        orders, values, novelty, feedback, *finals = tensors[: (rest := 4 + len(self.finals))]
        return Unrolls(
            self.model, Rows.of(tensors[rest:]), orders, values, novelty, feedback, finals
        )

    def of_rows(self, chosen: Tensor) -> "Unrolls":
        """The unrolls with these indices, and the same `orders`."""
        orders, *others = self.tensors()
        count = len(self.rewards)
        picked = (x.unflatten(0, (count, len(x) // count))[chosen].flatten(0, 1) for x in others)
        return self.holding([orders, *picked])

    def with_rewards(self, rewards: Tensor) -> "Unrolls":
        """The same unrolls with other rewards [B, T]. The run's scores stay the environment's."""
        if rewards.shape != self.rewards.shape:
            wanted = list(self.rewards.shape)
            raise ValueError(f"rewards must have the shape {wanted}; got {list(rewards.shape)}")
        return dataclasses.replace(self, rows=self.rows._replace(rewards=rewards.detach()))

    @property
    def rewards(self) -> Tensor:
        """[B, T], as the environment gave them. `Algorithm.rewards` applies `clip_rewards`."""
        return self.rows.rewards

    @property
    def costs(self) -> Tensor:
        """[B, T, limits]: each step's costs, in the order of the setting `limit`."""
        return self.rows.measures[..., : len(self.model.settings.limit)]

    @property
    def discounts(self) -> Tensor | float:
        """What follows a step counts this much. It is `gamma`, or with `durations` is [B, T]."""
        settings = self.model.settings
        if not settings.durations:
            return settings.gamma
        return settings.gamma ** self.rows.measures[..., len(settings.limit)]

    @property
    def log_probs(self) -> Tensor:
        """[B, T]: of the actions, under the policy that chose them."""
        return self.rows.log_probs

    @property
    def terminated(self) -> Tensor:
        """[B, T]: true where the episode ended, and no value follows the step."""
        return self.rows.flags & TERMINATED > 0

    @property
    def truncated(self) -> Tensor:
        """[B, T]: true where a time limit cut the episode."""
        return self.rows.flags & TRUNCATED > 0

    @property
    def ends(self) -> Tensor:
        """[B, T]: true where the step is terminated or truncated."""
        return self.rows.flags & (TERMINATED | RESET) > 0

    @property
    def live(self) -> Tensor:
        """[B, T]: 0 for a step that a vector environment spent on a reset, and else 1."""
        return (self.rows.flags & FILLER == 0).float()

    @property
    def actions(self) -> Any:
        """[B, T, ...]: indices from 0, numbers where -1 and 1 are the bounds, or a pair of both.

        Several choices, and numbers, have a last axis.
        """
        return joined_actions(self.rows.discrete, self.rows.continuous)

    @property
    def observations(self) -> Any:
        """Raw [B, T, ...], in the observation's own tree."""
        return self._as_tree([x[:, :-1].flatten(0, 1) for x in self._by_unroll()])

    @property
    def next_observations(self) -> Any:
        """Raw [B, T, ...]: what each step led to.

        At a time limit that is the episode's final observation. After a termination it has no
        meaning.
        """
        cut, leaves = self.truncated.flatten(), []
        for seen, final in zip(self._by_unroll(), self.finals, strict=True):
            where = cut.view(-1, *[1] * (final.ndim - 1))
            leaves.append(torch.where(where, final, seen[:, 1:].flatten(0, 1)))
        return self._as_tree(leaves)

    def flat_actions(self) -> list[Tensor]:
        """The masks, choices and numbers that `Distribution.score` takes, a row for each step."""
        rows = self.rows
        return [x.flatten(0, 1) for x in (rows.masks, rows.discrete, rows.continuous)]

    def tasks(self, chosen: Tensor | None = None) -> Tensor | None:
        """The tasks [B, 1] of all unrolls, or [N] of the chosen ones. None if there is only one."""
        if not self.rows.tasks.shape[1]:
            return None
        return self.rows.tasks if chosen is None else self.rows.tasks[chosen, 0]

    def live_by_task(self) -> Tensor:
        """[tasks, B, T]: 1 for each live step of that task."""
        if (tasks := self.tasks()) is None:
            return self.live[None]
        return self.live * task_members(tasks, self.model.value_head.linear.out_features)

    def _by_unroll(self) -> list[Tensor]:
        return [x.unflatten(0, (len(self.rewards), -1)) for x in self.rows.observations]

    def _as_tree(self, arranged: list[Tensor]) -> Any:
        leaves = zip(self.model.leaves, arranged, strict=True)
        raw = (leaf.raw(x).unflatten(0, self.rewards.shape) for leaf, x in leaves)
        return self.model.spaces.observation.assemble(raw)


def joined_actions(discrete: Tensor, continuous: Tensor) -> Any:
    """The choices or the numbers, or a pair if the action has both."""
    parts = [x for x in (discrete.long().squeeze(-1), continuous) if x.numel()]
    return tuple(parts) if len(parts) > 1 else parts[0]
