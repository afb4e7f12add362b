"""Sphinx's settings for `make docs`.

The source folder is the repository's root, so that a link which works in plain Markdown also works
on the site. A link to a file that is no page, such as an example, becomes a download.
"""

import shutil

from pronk.system import RELEASE
from sphinx.application import Sphinx

NAVIGATION = {
    "Start": "tutorial migrating gpu",
    "Guides": "environments structures simulators objectives settings runs policies not-learning "
    "tuning compiling experiments sac imitation agents images steering parts remote failures "
    "sharing",
    "Reference": "api/commands api/settings api/presets api/metrics api/python",
    "Background": "learning performance architecture protocol",
    "Project": "../CHANGELOG ../CONTRIBUTING ../benchmarks/README",
}

project = "pronk"
release = RELEASE

extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["*.md", "docs/**.md", "benchmarks/README.md"]
exclude_patterns = [".*", "build", "runs", "site", "tests", "wheels"]
myst_heading_anchors = 4
smartquotes = False
highlight_language = "text"

html_theme = "furo"
html_title = f"pronk {release}"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_copy_source = html_show_copyright = html_use_index = False


def _add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """Sphinx reads the navigation from the root page, where it would clutter the README."""
    for caption, names in NAVIGATION.items() if page == root_doc else ():
        entries = "\n".join(f"docs/{name}" for name in names.split())
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def _add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_navigation)
    app.connect("build-finished", _add_index)
