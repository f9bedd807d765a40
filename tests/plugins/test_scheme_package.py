import os
import subprocess
import sys
from pathlib import Path

import pytest

USE = """
import numpy as np, openpmd_axikde as ak
from openpmd_axikde.cli.main import main
particles = np.random.default_rng(0).uniform(0, 0.7, (4, 1000))
for centering, periodic in [("node", False), ("cell", False), ("node", True)]:
    grid = ak.Grid(1, 0, 0.7, 9, 12, centering, periodic)
    theirs, ours = (ak.deposit(*particles, grid, name) for name in ("histogram", "ngp"))
    np.testing.assert_allclose(theirs, ours, rtol=1e-12, atol=0)
main()
"""


def test_the_example_package_offers_its_scheme_once_installed(tmp_path):
    pytest.importorskip("hatchling")
    package = Path(__file__).parents[2] / "examples/scheme_package"
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path, package]
    subprocess.run(install, check=True, capture_output=True)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    used = subprocess.run(
        [sys.executable, "-c", USE, "schemes"], env=environment, capture_output=True, text=True
    )
    assert "NumPy's histogram" in used.stdout, used.stderr
