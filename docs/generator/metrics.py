"""The page of metrics, from metrics.toml."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_PLACES = {"both": "", "metrics": " (metrics only)", "summary": " (summary only)", "columns": ""}


def sections() -> dict[str, dict[str, Any]]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def page() -> Iterator[str]:
    yield "# Metrics"
    yield (
        "These are the keys of each line of `metrics.jsonl` and of `summary.json`. Callbacks get "
        "the first, and `train` returns the second. A slash leads into a nested table, except "
        "after `episode`, `info` and `algo`, where it is part of the key. Capitals stand for "
        "names of your own."
    )
    for title, section in sections().items():
        yield f"## {title}"
        yield section.get("intro", "")
        yield "\n".join(
            f"- `{name}`{note}: {' '.join(meaning.split()).removesuffix('.')}."
            for place, note in _PLACES.items()
            for name, meaning in section.get(place, {}).items()
        )
        yield section.get("rules", "")
