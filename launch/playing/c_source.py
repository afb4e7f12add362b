"""A policy's ONNX model as C that needs only the standard library, and allocates nothing."""

import re
from typing import Any

from ...system.errors import ConfigError

_ALL_WEIGHTS = 0  # As the library's threshold, this keeps every weight in the source.


def require_generator() -> None:
    try:
        import emx_onnx_cgen  # noqa: F401
    except ImportError:
        raise ConfigError("Export as C needs more. Run: pip install emx-onnx-cgen") from None


def c_source(model: Any) -> tuple[str, str]:
    """The source of a function `policy`, and its declaration. Every shape must be fixed."""
    from emx_onnx_cgen.compiler import Compiler, CompilerOptions
    from emx_onnx_cgen.errors import CompilerError

    options = CompilerOptions(model_name="policy", large_weight_threshold=_ALL_WEIGHTS)
    try:
        source = Compiler(options).compile(model)
    except CompilerError as error:
        raise ConfigError(
            f"This network cannot be written as C: {error!s:.300}. Export it with --onnx."
        ) from None
    return source, re.findall(r"(?m)^void policy\(.*\)", source)[-1]
