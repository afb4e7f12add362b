"""From a recorded program to a shared library, by torch's AOTInductor."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import products
from . import opaque

_NARROW = 16
# A product needs this many multiplications to be worth a call through Python.
_WORTH_ONEDNN = 1.5e7
_OPTIONS: dict[str, Any] = {
    "cpp.threads": 1,
    "compile_threads": 1,
    "cpp.vec_isa_ok": True,  # Trying the compiler on each set of instructions takes ten seconds.
    # The pattern matcher would merge each bias back into its matrix product.
    "pattern_matcher": False,
    "aot_inductor.precompile_headers": False,
    "aot_inductor.enable_line_tables": False,
}


def compile_program(text: str, library: Path) -> None:
    from torch._inductor import aot_compile, config
    from torch.fx.experimental.proxy_tensor import make_fx

    program = json.loads(text)
    described = [*program["inputs"]["given"], *program["inputs"]["held"]]
    examples = tuple(torch.zeros(shape, dtype=getattr(torch, dtype)) for shape, dtype in described)
    known = config.get_config_copy()  # The options differ between versions of torch.
    options = {name: value for name, value in _OPTIONS.items() if name in known}
    # This check computes real numbers, which is impossible during tracing, so it is cached now.
    products.onednn_is_faster()
    with torch.no_grad():
        graph = make_fx(lambda *inputs: run_program(program, inputs), tracing_mode="fake")(
            *examples
        )
        aot_compile(graph, examples, options=options | {"aot_inductor.output_path": str(library)})


def run_program(program: dict[str, Any], inputs: Sequence[Tensor]) -> list[Tensor]:
    """Make the program's calls, each in the form that compiles best."""
    given = len(program["inputs"]["given"])
    tables = {"given": inputs[:given], "held": inputs[given:], "value": (values := [])}

    def decoded(x: Any) -> Any:
        match x:
            case list():
                return [decoded(item) for item in x]
            case {"part of": whole, "layout": layout}:
                return _part(decoded(whole), *layout)
            case {"empty": [shape, dtype]}:
                return torch.empty(shape, dtype=getattr(torch, dtype))
            case {"constant": name}:
                return getattr(torch, name)
            case {"device": name}:
                return torch.device(name)
            case dict():
                [(kind, index)] = x.items()
                return tables[kind][index]
        return x

    for call in program["calls"]:
        kwargs = {name: decoded(x) for name, x in call["kwargs"].items()}
        result = _called(call, decoded(call["args"]), kwargs)
        listed = result if isinstance(result, list | tuple) else [result]
        values += [x for x in listed if x is not None][: len(call["results"])]
    return [x.clone(memory_format=torch.contiguous_format) for x in decoded(program["outputs"])]


def _part(whole: Tensor, shape: list[int], strides: list[int], offset: int) -> Tensor:
    """A plain slice compiles better than the general form does."""
    dense = torch.empty_strided(shape, strides, device="meta").is_contiguous()
    if not (dense and whole.is_contiguous()):
        return whole.as_strided(shape, strides, offset)
    size = math.prod(shape)
    return (whole if size == whole.numel() else whole.view(-1)[offset : offset + size]).view(shape)


def _called(call: dict[str, Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    name = call["op"].split(".")[1]
    if call["op"] in opaque.OPERATIONS:
        return opaque.call_opaquely(call, args)
    if name in _REPLACED:
        return _REPLACED[name](*args, **kwargs)
    if name.startswith("_foreach_"):  # Taken apart, these fuse with their neighbours.
        each = getattr(Tensor, name.removeprefix("_foreach_"))
        columns = [x if isinstance(x, list) else [x] * len(args[0]) for x in args]
        return [each(*row, **kwargs) for row in zip(*columns, strict=True)]
    operation: Any = opaque.operation(call["op"])
    if torch.Tag.inplace_view in operation.tags:  # The tensor's earlier shape may still be in use.
        operation = opaque.operation(f"aten.{name.removesuffix('_')}")
    return operation(*args, **kwargs)


def _fused_adam(*lists: list[Tensor], lr: Tensor, **options: Any) -> None:
    """torch's kernel as arithmetic that can be fused, for the options that `Optimiser` uses."""
    from torch._inductor.inductor_prims import force_stride_order

    weights, gradients, firsts, seconds, _, counts = lists
    betas, skipped = (options["beta1"], options["beta2"]), options["found_inf"] > 0
    shares = [-(torch.stack(counts) * math.log(beta)).expm1() for beta in betas]
    shrink = options["grad_scale"].reciprocal().expand(len(counts))
    # With a fixed layout these are computed once, and not again for each weight.
    factors = force_stride_order(
        torch.stack([shrink, lr / shares[0], shares[1].rsqrt()], 1), (3, 1)
    )
    for weight, gradient, first, second, (scale, rate, correction) in zip(
        weights, gradients, firsts, seconds, factors, strict=True
    ):
        gradient = gradient * scale
        first.copy_(first.where(skipped, first.lerp(gradient, 1 - betas[0])))
        second.copy_(second.where(skipped, second.lerp(gradient.square(), 1 - betas[1])))
        step = rate * first / (second.sqrt() * correction + options["eps"])
        weight.copy_(weight.where(skipped, weight - step))


def _mm(a: Tensor, b: Tensor) -> Tensor:
    if a.is_contiguous():
        rows, columns = len(a), b.shape[1]
        large = a.numel() * columns >= _WORTH_ONEDNN and a.dtype == torch.float32
        if not (large and products.onednn_is_faster()):
            return a @ b
        results = [[[rows, columns], [columns, 1], "float32"]]
        call = {"op": opaque.PRODUCT, "grad": False, "results": results}
        return opaque.call_opaquely(call, [a, b.T, None, "none", [], ""])[0]
    # MKL is slow on a weight's gradient that has few columns, but not on one that has few rows.
    return (b.T @ a.T).T.contiguous() if b.shape[1] < min(len(a), _NARROW) else a @ b


def _addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Apart from its product, the bias fuses with the activation that follows."""
    return beta * bias + alpha * _mm(a, b)


_REPLACED: dict[str, Any] = {
    "_fused_adam_": _fused_adam,
    "addmm": _addmm,
    "lift_fresh": torch.clone,
    "mm": _mm,
}
