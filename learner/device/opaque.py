"""An operator through which compiled code calls one of torch's own, exactly as it was recorded.

torch's compiler knows oneDNN's operators only for inference. It needs constant weights for a
product, and would not keep what an LSTM's gradient needs.
"""

import functools
import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

PRODUCT = "mkldnn._linear_pointwise.default"
OPERATIONS = (PRODUCT, "aten.mkldnn_rnn_layer.default", "aten.mkldnn_rnn_layer_backward.default")


def call_opaquely(call: dict[str, Any], args: list[Any]) -> list[Tensor]:
    """Make a recorded call, whose arguments are now `args`."""
    places = [index for index, x in enumerate(args) if isinstance(x, Tensor)]
    others = [None if isinstance(x, Tensor) else x for x in args]
    text = json.dumps([call["op"], call["grad"], others, places, call["results"]])
    return torch.ops.pronk.opaque(text, [args[index] for index in places])


def operation(name: str) -> Callable[..., Any]:
    return functools.reduce(getattr, name.split("."), torch.ops)  # pyright: ignore[reportReturnType]


def _run(text: str, tensors: list[Tensor]) -> list[Tensor]:
    name, with_gradients, args, places, _ = json.loads(text)
    for place, tensor in zip(places, tensors, strict=True):
        args[place] = tensor.contiguous()
    with torch.set_grad_enabled(with_gradients):
        found = operation(name)(*args)
    results = [found] if isinstance(found, Tensor) else [x for x in found if x is not None]
    # Compiled code may write over any result, so no two may be one tensor.
    return [x.clone() if any(x is y for y in results[:i]) else x for i, x in enumerate(results)]


def _shapes(text: str, tensors: list[Tensor]) -> list[Tensor]:
    return [
        tensors[0].new_empty_strided(shape, strides, dtype=getattr(torch, dtype))
        for shape, strides, dtype in json.loads(text)[-1]
    ]


_library = torch.library.Library("pronk", "DEF")
_library.define("opaque(str call, Tensor[] tensors) -> Tensor[]")
_library.impl("opaque", _run, "CPU")
_library.impl("opaque", _shapes, "Meta")
