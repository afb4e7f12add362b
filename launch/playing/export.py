"""`pronk export`: the whole policy, from raw observations to actions, as an ONNX model."""

import contextlib
import io
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...policy.checkpoint import Checkpoint
from ...policy.model import Model
from ...policy.saved import Policy, restore_model
from ...protocol.spaces.actions import ActionDecoder, LeafRule
from ...system.errors import ConfigError, RunError
from ...system.files import check_output, write_output

FORMAT = 1
_OPSET = 20  # torch's own choice changes with its version.
_VERIFIED_STEPS = 200


class _Greedy(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, spaces = model, model.spaces
        self.rules = ActionDecoder(spaces.action).rules
        memory = model.memory is not None
        self.input_names = spaces.observation.paths("observation")
        self.input_names += ["mask"] * spaces.mask_apart + ["state"] * memory
        self.output_names = [*spaces.action.paths("action"), "value"] + ["next_state"] * memory

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        model, named = self.model, dict(zip(self.input_names, inputs, strict=True))
        state = named.get("state", inputs[0])
        outputs, value, state = model.both(model.arrange(inputs[: len(model.leaves)]), state)
        distribution = model.distribution
        mask = named.get("mask")
        if observed := [
            inputs[i].reshape(inputs[i].shape[0], -1).float() for i in model.spaces.mask_leaves
        ]:
            mask = torch.cat(observed, 1)
        means = distribution.greedy(outputs[:, distribution.logits :])
        choices = distribution.options(outputs, mask).argmax(-1) if distribution.counts else means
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
        results = *actions, value
        return (*results, state) if model.memory is not None else results


def _needs_float64(rule: LeafRule) -> bool:
    """Some runtimes lack float64, so it is used only where the action's own type needs it."""
    if rule.leaf.dtype.startswith("float"):
        return np.dtype(rule.leaf.dtype).itemsize > 4
    bounds = np.abs([rule.low, rule.high])
    return bool((bounds[np.isfinite(bounds)] > 2**24).any())


def _with_declared_inputs(model: Model) -> Model:
    """Round each origin to float32 where the model's input has no more digits than that."""
    for source in model.leaves:
        if (normaliser := source.normaliser) and np.can_cast(source.leaf.dtype, np.float32):
            rounded = normaliser.origin.float()
            normaliser.mean.add_(normaliser.origin - rounded.double())
            normaliser.origin = rounded
    return model


def write_onnx(checkpoint: Checkpoint, path: Path) -> dict[str, Any]:
    """Write the model once ONNX Runtime agrees with the torch policy. Return its interface."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise ConfigError(
            "Export needs more. Run: pip install onnx onnxruntime onnxscript"
        ) from None
    check_output(path)
    model = restore_model(checkpoint).to(memory_format=torch.contiguous_format)  # pyright: ignore[reportCallIssue]
    greedy = _Greedy(_with_declared_inputs(model)).eval()
    samples = _sample_inputs(model, _VERIFIED_STEPS)
    example = [torch.from_numpy(array[:3].copy()) for array in samples]
    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        try:
            program: Any = torch.onnx.export(
                greedy,
                (example,),
                input_names=greedy.input_names,
                output_names=greedy.output_names,
                dynamic_shapes=([{0: batch} for _ in example],),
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
    _verify(session, greedy, samples)
    write_output(path, data)
    tables = {"inputs": session.get_inputs(), "outputs": session.get_outputs()}
    return {"onnx": str(path), "verified_steps": _VERIFIED_STEPS} | {
        label: {value.name: {"type": value.type, "shape": value.shape} for value in values}
        for label, values in tables.items()
    }


def _sample_inputs(model: Model, count: int) -> list[np.ndarray]:
    """Made-up inputs like those seen in training, so that export needs no environment."""
    rng, arrays = np.random.default_rng(0), []
    for index, source in enumerate(model.leaves):
        leaf, shape = source.leaf, (count, source.leaf.size)
        if index in model.spaces.mask_leaves:
            scores = rng.random(shape)
            values = scores >= scores.max(1, keepdims=True) / 2
        elif leaf.counts:
            values = rng.integers(0, leaf.counts, shape) + np.array(leaf.low)
        elif leaf.stored_dtype == np.uint8:
            values = rng.integers(0, 256 if leaf.dtype == "uint8" else 2, shape)
        else:
            values = rng.standard_normal(shape)
            if (normaliser := source.normaliser) is not None and not source.axes:
                scale, mean = normaliser.scale.numpy(), normaliser.mean.numpy()
                values = values / np.where(scale, scale, np.inf) + mean + normaliser.origin.numpy()
        arrays.append(values.astype(leaf.dtype).reshape(count, *leaf.shape))
    if model.spaces.mask_apart:
        counts = model.spaces.choice_counts
        scores = np.split(rng.random((count, sum(counts))), np.cumsum(counts)[:-1], 1)
        arrays.append(np.concatenate([x >= x.max(1, keepdims=True) / 2 for x in scores], 1))
    return arrays + [np.zeros((count, model.state_size), np.float32)] * bool(model.state_size)


def _verify(session: Any, greedy: _Greedy, samples: list[np.ndarray]) -> None:
    model, spaces = greedy.model, greedy.model.spaces
    policy, state, differences = Policy(model), {}, 0
    tolerance = 1e-3 * float(model.value_head.std)
    for step in range(_VERIFIED_STEPS):
        feed = {n: x[step : step + 1] for n, x in zip(greedy.input_names, samples, strict=True)}
        results = dict(zip(greedy.output_names, session.run(None, feed | state), strict=True))
        state = {"state": results["next_state"]} if model.memory is not None else {}
        observation = spaces.observation.assemble(array[step] for array in samples)
        same = np.isclose(results["value"][0], policy.value(observation), 1e-3, tolerance)
        action = policy.act(observation, mask=feed.get("mask"), greedy=True)
        for name, part in zip(greedy.output_names, spaces.action.flatten(action), strict=False):
            same &= np.allclose(results[name][0], part, 1e-3, 1e-3)
        differences += not same
    if differences > _VERIFIED_STEPS // 100:  # Rounding may tip a near tie.
        raise RunError(
            f"ONNX Runtime disagreed with the policy on {differences} of {_VERIFIED_STEPS} steps, "
            "so nothing was written. The network may use an operation that exports wrongly."
        )
