"""Reading the manual's examples, and importing the generator of its reference."""

import importlib.util
import re
import shlex
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
DOCS, EXAMPLES = ROOT / "docs", ROOT / "examples"


def blocks(page, *languages):
    """The page's code blocks in these languages, each with its language."""
    found = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", Path(DOCS, page).read_text(encoding="utf-8"))
    return [(language, text) for language, text in found if language in languages]


def python_of(page):
    return [text for _, text in blocks(page, "python")]


def commands(language, text):
    """The words after `pronk`, for each such command in a block."""
    start = "$ pronk " if language == "console" else "pronk "
    lines = (line for line in text.splitlines() if line.startswith(start))
    return [shlex.split(line.removeprefix(start), comments=True) for line in lines]


def _import_generator():
    """Without putting the root on the path, where `config` and `system` would become modules."""
    spec = importlib.util.spec_from_file_location("generator", DOCS / "generator" / "__init__.py")
    sys.modules["generator"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


generator = _import_generator()
