"""The boundary at which a vector environment's torch or JAX arrays become NumPy's, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_array_api_obj, is_torch_array


def foreign_array_in(value: Any) -> Any:
    """An array of the observation that is not NumPy's, or None."""
    if isinstance(value, Mapping | tuple):
        found = map(foreign_array_in, value.values() if isinstance(value, Mapping) else value)
        return next((x for x in found if x is not None), None)
    return value if _is_foreign(value) else None


class Boundary:
    """Actions go out in the kind of array, and on the device, that the `sample` has."""

    def __init__(self, sample: Any) -> None:
        from gymnasium.wrappers.array_conversion import array_conversion, module_namespace

        self._convert, self._numpy = array_conversion, module_namespace(np)
        self._theirs = array_namespace(sample), device(sample)

    def outward(self, actions: Any) -> Any:
        return self._convert(actions, *self._theirs)

    def inward(self, value: Any) -> Any:
        """Whatever else a value holds stays as it is. Gymnasium would refuse that in an info."""
        if isinstance(value, Mapping):
            return {key: self.inward(part) for key, part in value.items()}
        if type(value) in (tuple, list):
            return type(value)(map(self.inward, value))
        if not _is_foreign(value):
            return value
        return self._convert(value.detach() if is_torch_array(value) else value, self._numpy)


def _is_foreign(value: Any) -> bool:
    return is_array_api_obj(value) and not isinstance(value, np.ndarray | np.generic)
