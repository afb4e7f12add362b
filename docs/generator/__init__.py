"""Makes the reference in docs/api from the code. `make reference` runs it."""

from pathlib import Path

from . import commands, metrics, presets, python, settings
from .markdown import DOCS, finished

_PAGES = {
    "commands": commands.page,
    "settings": settings.page,
    "presets": presets.page,
    "metrics": metrics.page,
    "python": python.page,
}


def pages() -> dict[Path, str]:
    """Each file of the reference, and the text that it should hold."""
    return {DOCS / "api" / f"{name}.md": finished(page()) for name, page in _PAGES.items()}
