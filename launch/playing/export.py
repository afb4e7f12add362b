"""`pronk export`: the whole policy, from raw observations to actions, as an ONNX model."""

import contextlib
import io
import logging
import warnings
from pathlib import Path
from typing import Any

import torch

from ...policy.checkpoint import Checkpoint
from ...policy.restoring import restore_model
from ...system.errors import ConfigError, RunError
from ...system.files import check_output, write_output
from .c_source import c_source, require_generator
from .verifying import VERIFIED_STEPS, sample_inputs, verify
from .whole_policy import WholePolicy, with_declared_inputs

FORMAT = 1
_OPSET = 20  # torch's own choice changes with its version.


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
    graph = WholePolicy(with_declared_inputs(model), checkpoint.playing, sampled=sampled).eval()
    samples, rows = sample_inputs(graph, VERIFIED_STEPS, fixed=as_c), 1 if as_c else 3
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
    verify(session, graph, samples)
    written = {"onnx": str(path)}
    if as_c:
        source, declaration = c_source(program.model_proto)
        data, written = source.encode(), {"c": str(path), "declaration": declaration}
    write_output(path, data)
    tables = {"inputs": session.get_inputs(), "outputs": session.get_outputs()}
    return (
        written
        | {"sampled": sampled, "verified_steps": VERIFIED_STEPS}
        | {
            label: {value.name: {"type": value.type, "shape": value.shape} for value in values}
            for label, values in tables.items()
        }
    )


def _free_axes(graph: WholePolicy) -> list[dict[int, Any]]:
    """The batch may have any size, and so may each sequence that a built-in network reads."""
    batch = torch.export.Dim("batch")
    axes = {name: {0: batch} for name in graph.input_names}
    for index, names in graph.names_of_leaves.items():
        if graph.model.built_in and graph.model.spaces.leaves[index].feature:
            entities = torch.export.Dim(f"entities_{index}")
            axes |= {name: {0: batch, 1: entities} for name in names}
    return list(axes.values())
