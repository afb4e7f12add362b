"""Checking an exported model against the torch policy, on made-up inputs."""

from typing import Any

import numpy as np
import torch

from ...policy.networks.entities import EntityInput
from ...policy.networks.inputs import LeafInput
from ...policy.saved import Policy
from ...protocol.spaces.entities import unpadded
from ...system.errors import RunError
from .whole_policy import WholePolicy, input_type

VERIFIED_STEPS, _VERIFIED_ENTITIES = 200, 7


def sample_inputs(graph: WholePolicy, count: int, *, fixed: bool = False) -> dict[str, np.ndarray]:
    """Made-up inputs like those seen in training, so that export needs no environment."""
    rng, model, samples = np.random.default_rng(0), graph.model, {}
    for index, names in graph.names_of_leaves.items():
        source = model.leaves[index]
        if isinstance(source, EntityInput):
            most = _VERIFIED_ENTITIES if model.built_in and not fixed else source.leaf.shape[0]
            parts = (_sample_leaf(part, count * most, rng) for part in source.parts)
            arrays = [x.reshape(count, most, *x.shape[1:]) for x in parts]
            arrays.append(np.arange(most) < rng.integers(0, most + 1, (count, 1)))
            if source.leaf.reads == "edges":  # They join the nodes that were drawn just before.
                nodes = [*samples.values()][-1].sum(1, keepdims=True)
                arrays[0] = (rng.random(arrays[0].shape) * nodes[..., None]).astype(np.int32)
                arrays[-1] &= nodes > 0
        else:
            arrays = [_sample_leaf(source, count, rng, mask=index in model.spaces.mask_leaves)]
        samples |= zip(names, arrays, strict=True)
    if model.spaces.mask_apart:
        counts = model.spaces.choice_counts
        scores = np.split(rng.random((count, sum(counts))), np.cumsum(counts)[:-1], 1)
        samples["mask"] = np.concatenate([x >= x.max(1, keepdims=True) / 2 for x in scores], 1)
    if model.state_size:
        samples["state"] = np.zeros((count, model.state_size), np.float32)
    if model.feedback.rewards:
        samples["reward"] = rng.standard_normal(count, np.float32)
    if "noise" in graph.input_names:
        width = model.distribution.logits + model.distribution.numbers
        samples["noise"] = rng.standard_normal((count, width), np.float32)
    return samples


def _sample_leaf(
    source: LeafInput, count: int, rng: np.random.Generator, *, mask: bool = False
) -> np.ndarray:
    leaf, shape = source.leaf, (count, source.leaf.size)
    if mask:
        scores = rng.random(shape)
        values = scores >= scores.max(1, keepdims=True) / 2
    elif leaf.reads in ("text", "bytes"):
        values = rng.choice(list(b"abcde  ,"), shape) * (np.arange(leaf.size) < 30)
    elif leaf.counts:
        values = rng.integers(0, leaf.counts, shape) + np.array(leaf.low)
    elif leaf.stored_dtype == np.uint8:
        values = rng.integers(0, 256 if leaf.dtype == "uint8" else 2, shape)
    else:
        values = rng.standard_normal(shape)
        if (normaliser := source.normaliser) is not None and not source.axes:
            scale, mean = normaliser.scale.numpy(), normaliser.mean.numpy()
            values = values / np.where(scale, scale, np.inf) + mean + normaliser.origin.numpy()
    return values.astype(input_type(source)).reshape(count, *leaf.shape)


def _observation(graph: WholePolicy, feed: dict[str, np.ndarray]) -> Any:
    """One step's inputs in the form that `Policy` takes."""
    spaces, leaves = graph.model.spaces, []
    for index, names in graph.names_of_leaves.items():
        parts = [feed[name][0] for name in names]
        if spaces.leaves[index].feature:
            parts = [np.hstack([x.reshape(len(x), -1) for x in parts])]
        leaves += parts
    return unpadded(spaces.policy_observation, leaves)


def verify(session: Any, graph: WholePolicy, samples: dict[str, np.ndarray]) -> None:
    model, spaces = graph.model, graph.model.spaces
    policy, state, differences = Policy(model, None, graph.agents), {}, 0
    tolerance = 1e-3 * float(model.value_head.std)
    for step in range(VERIFIED_STEPS):
        feed, same = {name: x[step : step + 1] for name, x in samples.items()}, True
        if "noise" in feed:  # `Policy` draws noise of its own, so it is compared at none.
            with torch.no_grad():
                drawn = graph([torch.from_numpy(x) for x in (feed | state).values()])
            pairs = zip(session.run(None, feed | state), drawn, strict=True)
            same = all(np.allclose(*pair, 1e-3, max(1e-3, tolerance)) for pair in pairs)
            feed["noise"] = 0 * feed["noise"]
        results = dict(zip(graph.output_names, session.run(None, feed | state), strict=True))
        state = {"state": results["next_state"]} if model.memory is not None else {}
        observation, reward = _observation(graph, feed), feed.get("reward")
        if graph.has_value:
            value = policy.value(observation, reward=reward)
            same &= np.isclose(results["value"][0], value, 1e-3, tolerance)
        action = policy.act(observation, mask=feed.get("mask"), greedy=True, reward=reward)
        for name, part in zip(graph.output_names, spaces.action.flatten(action), strict=False):
            same &= np.allclose(results[name][0], part, 1e-3, 1e-3)
        differences += not same
    if differences > VERIFIED_STEPS // 100:  # Rounding may tip a near tie.
        raise RunError(
            f"ONNX Runtime disagreed with the policy on {differences} of {VERIFIED_STEPS} steps, "
            "so nothing was written. The network may use an operation that exports wrongly."
        )
