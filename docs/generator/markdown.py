"""Putting a page of Markdown together from its blocks."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1]
ROOT = DOCS.parent
_NOTICE = "<!-- Written by `make reference`. Edit the code or docs/generator, not this file. -->"
_PAGE_PATH = re.compile(r"\bdocs/(api/)?([\w-]+\.md)(#[\w-]+)?")


def finished(blocks: Iterable[str]) -> str:
    """The page. A path such as docs/remote.md, which is how docstrings cite, becomes a link."""
    text = "\n\n".join(block.strip() for block in blocks if block)
    return f"{_NOTICE}\n\n{_PAGE_PATH.sub(_link, text)}\n"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(x.replace("|", r"\|").split()) for x in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def sentence(text: str) -> str:
    """A help text, with a capital letter and a full stop."""
    starts_with_a_word = re.match(r"[a-z]+(?![\w,:])", text)
    text = re.sub(r"--[a-z-]+( lstm)?|[\w=]+:\w+(\([\w=]+\))?|\b[a-z]+_[a-z_]+", r"`\g<0>`", text)
    return f"{text[0].upper() if starts_with_a_word else text[0]}{text[1:]}."


def setting_link(name: str) -> str:
    return f"[`{name}`](settings.md#{name})"


def shown(value: object) -> str:
    """A setting's value, as it is typed on the command line."""
    if isinstance(value, tuple):
        return ",".join(map(shown, value))
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, int | float):
        for size, suffix in (10**6, "M"), (10**3, "k"):
            if 10**4 <= value < 10**9 and value % size == 0:
                return f"{value / size:g}{suffix}"
        return f"{value:g}".replace("e+", "e")
    return "none" if value is None else str(value)


def _link(path: re.Match[str]) -> str:
    in_reference, file, anchor = path[1], path[2], path[3] or ""
    if in_reference:
        return f"[the reference of {file.removesuffix('.md')}]({file}{anchor})"
    title = (DOCS / file).read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
    return f"[{title}](../{file}{anchor})"
