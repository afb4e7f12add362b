"""One output of a Jupyter cell, redrawn in place."""

import io
import sys
from html import escape
from typing import Any


class NotebookCell:
    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, panel: Any) -> None:
        from rich.console import Console

        Console(
            file=(drawn := io.StringIO()), width=100, force_jupyter=False, color_system=None
        ).print(panel)
        text = drawn.getvalue()
        bundle = {
            "text/plain": text,
            "text/html": f'<pre style="line-height:1.2">{escape(text)}</pre>',
        }
        if self._handle is None:
            self._handle = sys.modules["IPython.display"].display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)


def notebook_cell() -> NotebookCell | None:
    """None outside a Jupyter kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython.display" in sys.modules else None
    return NotebookCell() if hasattr(shell, "kernel") else None
