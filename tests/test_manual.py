"""The examples print the right numbers, and the code of the docs and the docstrings runs."""

import doctest
import importlib
import re
import sys

import numpy as np
import pytest
from blocks import BLOCK, ROOT, run, run_page

import openpmd_axikde as ak

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]  # `make docs` runs the tutorials
NUMBER = r"([-+.\de]+)"
# For each example: where it prints a number (#) and, if it has one, the true value (@) to divide
# by; and the bounds. An error in per cent is against the example's own exact answer.
PRINTED = {
    "cheetah_tomography": (r"in x: found # m, true @", 0.9, 1.1),
    "cic_and_kde": (r"axikde: the rms error on the axis is #%", 0, 30),
    "own_loop": (r"axikde: # C", 0.99e-10, 1.01e-10),
    "paper_figures": (r"KDE, auto +#", 0, 2e-3),
    "photogun": (r"axikde.*emittance #", 0.88, 0.91),  # converged with `cic`: 0.897
    "sextupole_scan": (r"found # m, true @", 0.9, 1.1),
    "tracking_loop": (r"\| axikde \| # \|", 0, 0.2),
    "wake_t_hook": (r"\| axikde \| #", 0, 1.5),
    "warpx_from_scan": (r"(?s)rms size is # mm.*rms size is @", 0.97, 1.03),
    "warpx_hook": (r"\| axikde \| #", 0, 1.5),
}
DOCUMENTED = [
    ".".join(path.relative_to(folder.parent).with_suffix("").parts)
    for folder in (ROOT / "openpmd_axikde", ROOT / "plugins/axikde_plugins")
    for path in sorted(folder.rglob("*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(example, tmp_path, request):
    python = sys.executable
    if example.name.startswith("warpx_"):
        python = request.getfixturevalue("warpx_python")
    printed = run([python, example, "--quick", "-o", tmp_path / "out"], tmp_path)
    assert any((tmp_path / "out").iterdir())
    pattern, low, high = PRINTED[example.stem]
    found, true, *_ = *re.search(re.sub("[#@]", lambda _: NUMBER, pattern), printed).groups(), 1
    assert low < float(found) / float(true) < high, printed


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda path: path.name
)
def test_code_blocks(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("name", DOCUMENTED)
def test_docstring_examples(name, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(importlib.import_module(name), extraglobs={"np": np, "ak": ak})
    assert result.attempted and not result.failed


def test_the_links_of_the_readme_lead_somewhere():
    targets = re.findall(r"\]\((?!http)([^)#]+)", (ROOT / "README.md").read_text())
    assert [target for target in targets if not (ROOT / target).exists()] == []


def test_the_page_of_figures_holds_each_part_once():
    included = re.findall(r"figures/(\S+\.md)", (ROOT / "docs/figures.md").read_text())
    assert sorted(included) == sorted(path.name for path in ROOT.glob("docs/figures/*.md"))
