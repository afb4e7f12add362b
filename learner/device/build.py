"""The child process that compiles one program into the cache."""

import os
import shutil
import tempfile
from pathlib import Path

from ...system.child import as_child
from ...system.processes import lower_priority

PROGRAM = "program.json"


def build(draft: Path, entry: Path) -> None:
    """`draft` is a folder that holds the program. All that the compiler writes stays within it."""
    from .library_cache import LIBRARY, LibraryCache
    from .translation import compile_program

    tempfile.tempdir = None
    for name in "TORCHINDUCTOR_CACHE_DIR", "TMPDIR", "TEMP", "TMP":
        os.environ[name] = str(draft)
    (made := draft / "made").mkdir()
    (kept := draft / "kept").mkdir()
    compile_program((draft / PROGRAM).read_text(), made / LIBRARY)
    (made / LIBRARY).rename(kept / LIBRARY)
    # This file describes the operators that the library calls by name.
    for calls in made.glob("*.wrapper.json"):
        calls.rename((kept / LIBRARY).with_suffix(".json"))
    LibraryCache().add(kept, entry)


def main() -> None:
    with as_child("pronk-compile") as (channel, (draft, entry, in_background)):
        if in_background:
            lower_priority()
        try:
            build(draft, entry)
            problem = None
        except Exception as error:  # The compiler raises many kinds.
            lines = f"{type(error).__name__}: {error}".splitlines()
            problem = next((line for line in lines if "error:" in line), lines[0])[-300:]
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        channel.send(problem)


if __name__ == "__main__":
    main()
