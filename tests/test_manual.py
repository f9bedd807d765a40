"""Every example and every code block of the docs runs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run(command, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(example, tmp_path, request):
    python = sys.executable
    if example.name.startswith("warpx_"):
        python = request.getfixturevalue("warpx_python")
    run([python, example, "--quick", "-o", tmp_path / "out"], tmp_path)
    assert any((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda path: path.name
)
def test_code_blocks(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    steps = [
        code
        if language == "python"
        else f"__import__('subprocess').check_call({['bash', '-ec', code]})"
        for language, code in BLOCK.findall(page.read_text())
    ]
    (tmp_path / "page.py").write_text("\n".join(steps))
    run([sys.executable, "page.py"], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
