"""`pronk export`: the whole policy, from raw observations to actions, as an ONNX model."""

import contextlib
import io
import logging
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...policy.checkpoint import Checkpoint
from ...policy.model import Model
from ...policy.networks.entities import EntityInput
from ...policy.networks.inputs import LeafInput
from ...policy.restoring import restore_model
from ...policy.saved import Policy
from ...protocol.spaces.actions import ActionDecoder, LeafRule
from ...protocol.spaces.entities import unpadded
from ...protocol.spaces.space import Space
from ...system.errors import ConfigError, RunError
from ...system.files import check_output, write_output
from .c_source import c_source, require_generator

FORMAT = 1
_OPSET = 20  # torch's own choice changes with its version.
_VERIFIED_STEPS, _VERIFIED_ENTITIES = 200, 7
_FINEST_SIGNAL = 1e-4  # in standard deviations


class _Graph(nn.Module):
    def __init__(self, model: Model, agents: Sequence[int], *, sampled: bool) -> None:
        super().__init__()
        self.model, self.agents, spaces = model, agents, model.spaces
        self.rules = ActionDecoder(spaces.action).rules
        memory, self.has_value = model.memory is not None, not spaces.critic_leaves
        self.names_of_leaves = {
            index: _input_names(spaces.leaves[index], spaces.paths[index])
            for index in spaces.policy_leaves[: len(spaces.policy_observation.leaves)]
        }
        self.input_names = [name for names in self.names_of_leaves.values() for name in names]
        self.input_names += ["mask"] * spaces.mask_apart + ["state"] * memory
        self.input_names += ["reward"] * model.feedback.rewards + ["noise"] * sampled
        self.output_names = spaces.action.paths("action") + ["value"] * self.has_value
        self.output_names += ["next_state"] * memory

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        model, named = self.model, dict(zip(self.input_names, inputs, strict=True))
        raw = {
            index: self._leaf(model.spaces.leaves[index], [named[name] for name in names])
            for index, names in self.names_of_leaves.items()
        }
        floats, state, values = model.completed(raw, self.agents), named.get("state", inputs[0]), []
        if model.feedback.rewards:
            state = model.feedback.paid(state, named["reward"])
        if self.has_value:
            outputs, *values, state = model.both(floats, state)
        else:
            outputs, state = model.act_on_floats(floats, state)
        distribution: Any = model.distribution
        mask = named.get("mask")
        if observed := [
            raw[i].reshape(raw[i].shape[0], -1)[:, -size:].float()
            for i, size in model.spaces.mask_sizes.items()
        ]:
            mask = torch.cat(observed, 1)
        logits, rest = outputs[:, : distribution.logits], outputs[:, distribution.logits :]
        if (noise := named.get("noise")) is None:
            means = distribution.greedy(rest)
        else:
            logits = logits + _as_gumbel(noise[:, : distribution.logits])
            means = distribution.from_noise(rest, noise[:, distribution.logits :])
        choices = distribution.most_likely(logits, mask) if distribution.counts else means
        if size := model.feedback.size:
            last = model.feedback(choices, means, torch.ones_like(state[:, 0]))
            state = torch.cat([state[:, :-size], last], 1)
        actions = []
        for rule in self.rules:
            if rule.leaf.kind == "box":
                dtype = torch.float64 if _needs_float64(rule) else torch.float32
                numbers = rule.scale, rule.offset, rule.low, rule.high
                scale, offset, low, high = (torch.tensor(x, dtype=dtype) for x in numbers)
                part = (
                    (means[:, rule.columns].to(dtype) * scale + offset).maximum(low).minimum(high)
                )
                part = part if rule.leaf.dtype.startswith("float") else part.round()
            else:
                part = choices[:, rule.columns] + torch.from_numpy(rule.offset)
            actions.append(part.to(getattr(torch, rule.leaf.dtype)).reshape(-1, *rule.leaf.shape))
        results = *actions, *values
        return (*results, state) if model.memory is not None else results

    def _leaf(self, leaf: Space, parts: list[Tensor]) -> Tensor:
        if leaf.feature is None:
            return parts[0]
        dtype, present = getattr(torch, leaf.dtype), parts[-1][..., None]
        columns = [(x.flatten(2) if x.ndim > 2 else x[..., None]).to(dtype) for x in parts]
        rows = torch.where(present, torch.cat(columns, 2), 0)
        # A row of padding gives a maximum something to work on when there is no entity.
        return nn.functional.pad(rows, (0, 0, 0, 1)) if self.model.built_in else rows


def _as_gumbel(normal: Tensor) -> Tensor:
    """The largest of some logits plus such numbers is a sample from their softmax."""
    even = (0.5 + 0.5 * (normal / math.sqrt(2)).erf()).clamp(1e-7, 1 - 1e-7)
    return -(-even.log()).log()


def _input_names(leaf: Space, path: str) -> list[str]:
    """A sequence has an input for each of its features, and one that says which rows count."""
    if leaf.feature is None:
        return [path]
    return [*leaf.feature.paths(path), "present" + path.removeprefix("observation")]


def _needs_float64(rule: LeafRule) -> bool:
    """Some runtimes lack float64, so it is used only where the action's own type needs it."""
    if rule.leaf.dtype.startswith("float"):
        return np.dtype(rule.leaf.dtype).itemsize > 4
    bounds = np.abs([rule.low, rule.high])
    return bool((bounds[np.isfinite(bounds)] > 2**24).any())


def _input_type(source: LeafInput) -> str:
    """float32 serves for float64, unless it would blur a small signal on a large offset."""
    if source.leaf.dtype != "float64":
        return source.leaf.dtype
    if normaliser := source.normaliser:
        sizes = (normaliser.origin.abs() + normaliser.mean.abs()) * normaliser.scale
        return "float64" if sizes.max() * torch.finfo().eps > _FINEST_SIGNAL else "float32"
    return "float32"


def _with_declared_inputs(model: Model) -> Model:
    """Round each origin to float32 where the model's input has no more digits than that."""
    for source in model.leaves:
        if (normaliser := source.normaliser) and np.can_cast(_input_type(source), np.float32):
            rounded = normaliser.origin.float()
            normaliser.mean.add_(normaliser.origin - rounded.double())
            normaliser.origin = rounded
    return model


def write_model(
    checkpoint: Checkpoint, path: Path, *, sampled: bool = False, as_c: bool = False
) -> dict[str, Any]:
    """Write the model once ONNX Runtime agrees with the torch policy. Return its interface.

    As C, it takes one observation, with `max_entities` rows for each sequence.
    """
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise ConfigError(
            "Export needs more. Run: pip install onnx onnxruntime onnxscript"
        ) from None
    if as_c:
        require_generator()
    check_output(path)
    if sampled and (own := checkpoint.settings.own_parts.get("distribution")):
        raise ConfigError(
            f"The distribution {own} cannot take its noise as an input. Leave sampled out."
        )
    model = restore_model(checkpoint).to(memory_format=torch.contiguous_format)  # pyright: ignore[reportCallIssue]
    graph = _Graph(_with_declared_inputs(model), checkpoint.playing, sampled=sampled).eval()
    samples, rows = _sample_inputs(graph, _VERIFIED_STEPS, fixed=as_c), 1 if as_c else 3
    example = [torch.from_numpy(samples[name][:rows].copy()) for name in graph.input_names]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        try:
            program: Any = torch.onnx.export(
                graph,
                (example,),
                input_names=graph.input_names,
                output_names=graph.output_names,
                dynamic_shapes=None if as_c else (_free_axes(graph),),
                opset_version=_OPSET,
                verbose=False,
            )
        except RuntimeError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise RunError(f"torch cannot export this network to ONNX: {cause}") from None
    program.model.metadata_props["pronk_format"] = str(FORMAT)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    data = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    _verify(session, graph, samples)
    written = {"onnx": str(path)}
    if as_c:
        source, declaration = c_source(program.model_proto)
        data, written = source.encode(), {"c": str(path), "declaration": declaration}
    write_output(path, data)
    tables = {"inputs": session.get_inputs(), "outputs": session.get_outputs()}
    return (
        written
        | {"sampled": sampled, "verified_steps": _VERIFIED_STEPS}
        | {
            label: {value.name: {"type": value.type, "shape": value.shape} for value in values}
            for label, values in tables.items()
        }
    )


def _free_axes(graph: _Graph) -> list[dict[int, Any]]:
    """The batch may have any size, and so may each sequence that a built-in network reads."""
    batch = torch.export.Dim("batch")
    axes = {name: {0: batch} for name in graph.input_names}
    for index, names in graph.names_of_leaves.items():
        if graph.model.built_in and graph.model.spaces.leaves[index].feature:
            entities = torch.export.Dim(f"entities_{index}")
            axes |= {name: {0: batch, 1: entities} for name in names}
    return list(axes.values())


def _sample_inputs(graph: _Graph, count: int, *, fixed: bool = False) -> dict[str, np.ndarray]:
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
    return values.astype(_input_type(source)).reshape(count, *leaf.shape)


def _observation(graph: _Graph, feed: dict[str, np.ndarray]) -> Any:
    """One step's inputs in the form that `Policy` takes."""
    spaces, leaves = graph.model.spaces, []
    for index, names in graph.names_of_leaves.items():
        parts = [feed[name][0] for name in names]
        if spaces.leaves[index].feature:
            parts = [np.hstack([x.reshape(len(x), -1) for x in parts])]
        leaves += parts
    return unpadded(spaces.policy_observation, leaves)


def _verify(session: Any, graph: _Graph, samples: dict[str, np.ndarray]) -> None:
    model, spaces = graph.model, graph.model.spaces
    policy, state, differences = Policy(model, None, graph.agents), {}, 0
    tolerance = 1e-3 * float(model.value_head.std)
    for step in range(_VERIFIED_STEPS):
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
    if differences > _VERIFIED_STEPS // 100:  # Rounding may tip a near tie.
        raise RunError(
            f"ONNX Runtime disagreed with the policy on {differences} of {_VERIFIED_STEPS} steps, "
            "so nothing was written. The network may use an operation that exports wrongly."
        )
