"""Speed and learning measurements. README.md is the index.

The benchmarks, and the runs that they start, can import their own environments and the tests'.
"""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_FOLDERS = [str(ROOT / "benchmarks" / "envs"), *map(str, ROOT.glob("tests/support/[a-z]*"))]
sys.path += _FOLDERS
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*_FOLDERS, os.getenv("PYTHONPATH")]))
