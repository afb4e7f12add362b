"""Sparing ALE a table that it builds whenever it loads a game, and that pronk never reads.

The table gives the nearest of the console's 128 colours for each of 262,144 others. It takes nine
tenths of a load's time, and only ALE's `color_averaging` reads it. ALE has no option to leave it
out. On Linux, though, ALE calls the function that fills it through a pointer that the dynamic
linker sets, so that another library could replace the function. Here that pointer leads to a
function that does nothing, for as long as games are being loaded. Wherever the pointer is not
found, games load in the usual way.
"""

import contextlib
import ctypes
import functools
from collections.abc import Iterator

from ...system.linking import linked_pointer

_FILL_TABLE = "_ZN3ale13PhosphorBlend18makeAveragePaletteEv"


@contextlib.contextmanager
def without_blend_table() -> Iterator[bool]:
    """Games that are loaded within this must not average colours. Yields whether it has effect."""
    if (found := _pointer_and_target()) is None:
        yield False
        return
    pointer, target = found
    # getpid is harmless.
    pointer.value = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p).value
    try:
        yield True
    finally:
        pointer.value = target


@functools.cache
def _pointer_and_target() -> tuple[ctypes.c_void_p, int | None] | None:
    from ale_py import _ale_py  # pyright: ignore[reportAttributeAccessIssue]

    pointer = linked_pointer(_ale_py.__file__, _FILL_TABLE)
    return None if pointer is None else (pointer, pointer.value)
