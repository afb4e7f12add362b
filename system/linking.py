"""Finding the pointer through which a loaded library calls one of its own functions."""

import contextlib
import ctypes
import os

import psutil

from .platforms import LINUX


def linked_pointer(library: str, symbol: str) -> ctypes.c_void_p | None:
    """The library's entry for `symbol` in its global offset table, which may be written to.

    It is recognised as the only word of the library's writable memory that holds the function's
    address. None if there is no such function or word, as when the table is read-only.
    """
    if not LINUX:
        return None
    found = []
    with contextlib.suppress(OSError, AttributeError, psutil.Error):
        function = ctypes.cast(getattr(ctypes.CDLL(library), symbol), ctypes.c_void_p).value
        size, path = ctypes.sizeof(ctypes.c_void_p), os.path.realpath(library)
        for region in psutil.Process().memory_maps(grouped=False):
            if region.path == path and region.perms.startswith("rw"):
                start, end = (int(edge, 16) for edge in region.addr.split("-"))
                words = (ctypes.c_size_t * ((end - start) // size)).from_address(start)
                found += [start + size * at for at, word in enumerate(words) if word == function]
    return ctypes.c_void_p.from_address(found[0]) if len(found) == 1 else None
