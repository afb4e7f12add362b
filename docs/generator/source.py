"""Reading definitions from the source, where an attribute's docstring can be seen too."""

import griffe

from .markdown import ROOT


def definition(file: str, name: str) -> griffe.Object:
    """The class or function of this name in a file of the repository."""
    path = ROOT / file
    return griffe.visit(path.stem, path, path.read_text(encoding="utf-8"))[name]


def docstring(defined: griffe.Object) -> str:
    return defined.docstring.value if defined.docstring else ""
