"""Setting up a Windows Python with pronk's libraries, for tests/end_to_end/test_wine.py.

Usage: python tests/support/processes/wine.py FOLDER
It needs micromamba, and Debian's wine, wine64 and binutils-mingw-w64-x86-64.
"""

import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[3]
LINKER = "x86_64-w64-mingw32-ld"
PYTHON = "3.11"


def variables(folder):
    """Each of the last two works round something that Wine 8 lacks and Windows has."""
    return {
        "WINEPREFIX": str(folder / "prefix"),
        "WINEDEBUG": "-all",
        # NumPy needs Microsoft's own C library. The rest would open dialogues.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winedbg.exe=d",
        "KMP_AFFINITY": "disabled",  # torch's OpenMP would ask for the NUMA nodes.
    }


def install_libraries(python):
    """pip judges markers by this system, so it would give torch the libraries for Linux."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary", ":all:"]
    pip += ["--platform", "win_amd64", "--python-version", PYTHON]
    pip += ["--target", python / "Lib" / "site-packages", "--constraint", ROOT / "constraints.txt"]
    ours = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    wanted = [Requirement(line) for line in [*ours, *requires("torch")]]
    others = [str(x) for x in wanted if x.name != "torch" and not x.marker]
    subprocess.run([*pip, "--no-deps", "torch"], check=True)
    subprocess.run([*pip, *others], check=True)


def add_random_numbers(python):
    """safetensors needs a function that Wine 8 has only under an older name."""
    exports = python / "bcryptprimitives.def"
    exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
    command = [LINKER, "--shared", "--entry", "0", "-o", exports.with_suffix(".dll"), exports]
    subprocess.run(command, check=True)


def set_up(folder):
    if missing := [name for name in ("micromamba", "wine", LINKER) if not shutil.which(name)]:
        sys.exit(f"There is no {missing[0]} command.\n{__doc__}")
    python = folder / "python"
    create = ["micromamba", "create", "--yes", "--quiet", "--platform", "win-64", "-p", python]
    subprocess.run([*create, "-c", "conda-forge", f"python={PYTHON}"], check=True)
    install_libraries(python)
    add_random_numbers(python)
    subprocess.run(
        ["wine", "winecfg", "-v", "win10"], env=os.environ | variables(folder), check=True
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    set_up(Path(sys.argv[1]).resolve())
