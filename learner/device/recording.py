"""Recording the tensor operations of one call as a program, which is JSON.

A program has `inputs` (each one's shape and dtype), `calls` and `outputs`. Values are numbered in
the order in which the calls make them. It holds no tensor's content and none of a user's code, so
it can be a cache's key, and another process can compile it. torch's own tracers would have the
learner import its compiler, which takes seconds.
"""

import json
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Results = dict[Any, Tensor]
Work = Callable[[list[Tensor]], Results]

_MOST_CALLS = 3000  # More would take very long to compile.


@dataclass(frozen=True)
class Recording:
    program: str
    read: list[int]
    """Which of the call's inputs the program takes. It takes the `held` tensors after those."""
    held: list[Tensor]
    """The whole memory of each other tensor that it uses, such as a weight, as one flat row."""
    written: list[Tensor]
    """Those of them that it changes."""
    names: list[Hashable]
    """The keys of the call's results."""
    flaw: str | None
    """Why the program cannot take the call's place, if it cannot."""

    def matches(self, other: "Recording") -> bool:
        """Whether both made the same operations, with the same numbers, on the same memory."""
        ours, theirs = (
            (x.program, x.read, x.names, x.flaw, [tensor.data_ptr() for tensor in x.held])
            for x in (self, other)
        )
        return ours == theirs


def record(work: Work, inputs: Sequence[Tensor]) -> tuple[Results, Recording]:
    """Do the work in the plain way. Return its results, and what it did."""
    with torch.inference_mode(False):  # In that mode torch would show other operations.
        own = [x.clone(memory_format=torch.contiguous_format) for x in inputs]
        with _Recorder(own) as recorder:
            results = work(own)
        return results, recorder.finish(results)


def _is_plain(tensor: Tensor) -> bool:
    ordinary = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return ordinary and tensor.is_cpu and not (tensor.is_nested or tensor._is_zerotensor())


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


def _name(constant: Any) -> str:
    return str(constant).removeprefix("torch.")


class _Recorder(TorchDispatchMode):
    """Identifies a tensor by its address, since autograd gives one tensor several objects."""

    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self._given = {_memory(x): index for index, x in enumerate(inputs) if x.numel()}
        self._inputs, self._calls, self._flaw = inputs, [], None
        self._read: list[int] = []
        self._held: list[Tensor] = []
        self._written: set[int] = set()
        self._owners: dict[int, dict[str, int]] = {}
        self._known: dict[tuple[Any, ...], dict[str, int]] = {}
        self._values: list[Tensor] = []  # They are kept alive so that no address is used twice.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operation would import torch's compiler.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        call: dict[str, Any] = {"op": str(func), "grad": torch.is_grad_enabled()}
        if not self._flaw:
            call["args"] = self._encoded(args)
            call["kwargs"] = {name: self._encoded(x) for name, x in kwargs.items()}
        result = func(*args, **kwargs)
        if not all(map(_is_plain, _listed(result))):
            self._flaw = f"{func} makes a special kind of tensor"
        if self._flaw:
            return result
        given = dict(zip((x.name for x in func._schema.arguments), args, strict=False)) | kwargs
        for argument in func._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                self._written |= {_memory(x) for x in _listed(given.get(argument.name))}
        self._flaw = _flaw_of(func, args, result)
        if len(self._calls) >= _MOST_CALLS:
            self._flaw = f"it has more than {_MOST_CALLS:,} operations"
        if not self._flaw:
            self._calls.append(call | {"results": [self._made(x) for x in _listed(result)]})
        return result

    def finish(self, results: Results) -> Recording:
        outputs = self._encoded([*results.values()])
        if self._written & self._given.keys():
            self._flaw = self._flaw or "it changes the batch in place"
        taken = {"given": [self._inputs[index] for index in self._read], "held": self._held}
        inputs = {kind: [[x.shape, _name(x.dtype)] for x in xs] for kind, xs in taken.items()}
        program = json.dumps({"inputs": inputs, "calls": self._calls, "outputs": outputs})
        written = [x for x in self._held if _memory(x) in self._written]
        return Recording(program, self._read, self._held, written, [*results], self._flaw)

    def _made(self, tensor: Tensor) -> list[Any]:
        value = {"value": len(self._values)}
        self._values.append(tensor)
        self._owners.setdefault(_memory(tensor), value)
        self._known[_memory(tensor), tensor.dtype, *_layout(tensor)] = value
        return [tensor.shape, tensor.stride(), _name(tensor.dtype)]

    def _encoded(self, x: Any) -> Any:
        if isinstance(x, Tensor) and _is_plain(x):
            return self._found(x)
        if isinstance(x, list | tuple):
            return [self._encoded(item) for item in x]
        if isinstance(x, torch.dtype | torch.layout | torch.memory_format):
            return {"constant": _name(x)}
        if isinstance(x, torch.device):
            return {"device": str(x)}
        if x is None or isinstance(x, int | float | str):
            return x
        self._flaw = f"it gives torch a {type(x).__name__} of a special kind"
        return None

    def _found(self, tensor: Tensor) -> dict[str, Any]:
        if not tensor.numel():
            return {"empty": [tensor.shape, _name(tensor.dtype)]}
        memory = _memory(tensor)
        if known := self._known.get((memory, tensor.dtype, *_layout(tensor))):
            return known
        if memory in self._given and memory not in self._owners:
            self._owners[memory] = {"given": len(self._read)}
            self._read.append(self._given[memory])
        elif memory not in self._owners:
            self._owners[memory] = {"held": len(self._held)}
            self._held.append(torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()))
        return {"part of": self._owners[memory], "layout": _layout(tensor)}


def _listed(x: Any) -> list[Tensor]:
    return [
        item for item in (x if isinstance(x, list | tuple) else [x]) if isinstance(item, Tensor)
    ]


def _flaw_of(func: Any, args: Any, result: Any) -> str | None:
    if torch.Tag.nondeterministic_seeded in func.tags:
        return f"{func} draws random numbers"
    reads = isinstance(result, int | float) or torch.Tag.dynamic_output_shape in func.tags
    if func is torch.ops.aten.index.Tensor:
        reads = any(x.dtype == torch.bool for x in _listed(args[1]))
    return f"{func} reads a tensor's content in Python" if reads else None
