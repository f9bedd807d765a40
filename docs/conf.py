"""Sphinx's settings. Building the site runs the tutorials, which draw their own pictures."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

DOCS = Path(__file__).parent
sys.path.insert(0, str(DOCS))

from blocks import run_page  # noqa: E402

project = "openpmd_axikde"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
exclude_patterns = ["figures/*", "_build"]
html_theme = "furo"
html_title = project
html_show_copyright = False
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "literal"
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"


def run_tutorials(app):
    for page in sorted(DOCS.glob("tutorials/*.md")):
        with tempfile.TemporaryDirectory() as folder:
            run_page(page, Path(folder))
            for picture in re.findall(r"\]\((out/.*?)\)", page.read_text()):
                (page.parent / picture).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(Path(folder) / picture, page.parent / picture)


def keep_formulas(app, kind, name, thing, options, lines):
    """Docstrings are plain text, in which bars are absolute values and indented lines formulas."""
    text = re.sub(r"(?<=[^:\n])\n\n(?=    [^ >])", "\n\n::\n\n", "\n".join(lines))
    lines[:] = [
        line if line.startswith((" ", ">>>", "...")) else line.replace("|", r"\|")
        for line in text.split("\n")
    ]


def setup(app):
    app.connect("builder-inited", run_tutorials)
    app.connect("autodoc-process-docstring", keep_formulas)
