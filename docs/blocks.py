"""Running the code blocks of a page of the manual, as a reader would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run(command, folder):
    """Run a command in `folder`, with this environment's programs, and return what it prints."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    if result.returncode:
        raise RuntimeError(f"{command} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def run_page(page, folder):
    """Run the page's `python` and `sh` blocks in order, in `folder`, beside a copy of examples/."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    steps = [
        code
        if language == "python"
        else f"__import__('subprocess').check_call({['bash', '-ec', code]})"
        for language, code in BLOCK.findall(page.read_text())
    ]
    (folder / "page.py").write_text("\n".join(steps))
    return run([sys.executable, "page.py"], folder)
