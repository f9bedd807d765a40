"""The shape of the package, and its wheel."""

import ast
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import openpmd_axikde as ak

ROOT = Path(__file__).parents[1]
LAYERS = """
    constants arrays extras ranks files jit blas grid species beam mesh deposition density
    spacecharge beamline profiles tomography io plot postprocess scans cli __main__
""".split()  # noqa: SIM905


def python(code, **options):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_imports_run_one_way():
    for path in (ROOT / "openpmd_axikde").rglob("*.py"):
        parts = path.relative_to(ROOT / "openpmd_axikde").with_suffix("").parts
        module = ast.parse(path.read_text())
        for node in ast.walk(module):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                layer = (node.module or node.names[0].name).split(".")[0]
                assert LAYERS.index(layer) <= LAYERS.index(parts[0]), (path, layer)


@pytest.mark.parametrize("name", ak.__all__)
def test_each_public_name_loads_and_has_a_docstring(name):
    assert name == "Bandwidth" or getattr(ak, name).__doc__  # a union of types has none


def test_a_deposit_loads_nothing_that_it_does_not_need():
    loaded = python(
        "import sys, openpmd_axikde as ak; print('numpy' in sys.modules);"
        "ak.deposit(0, 0, 0, 1.0, ak.Grid(1, -1, 1, 8, 8));"
        "print({'torch', 'matplotlib', 'openpmd_api', 'h5py', 'pandas'} & set(sys.modules))"
    )
    assert loaded.split() == ["False", "set()"]


def test_torch_keeps_its_threads_beside_the_kernels():
    counts = python(
        "import torch, numpy as np, openpmd_axikde as ak; torch.set_num_threads(1);"
        "x = np.random.default_rng(0).random(10**6);"
        "ak.deposit(x, 0, x, 1.0, ak.Grid(1, 0, 1, 64, 128));"
        "print(torch.get_num_threads(), int((torch.ones(9, 9) @ torch.ones(9, 9)).sum()))"
    )
    assert counts.split() == ["1", "729"]


def test_the_wheel_works_away_from_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    places = python(
        "import openpmd_axikde as ak, axikde_plugins.wake_t as hook, axikde_plugins.warpx;"
        "assert ak.deposit(0, 0, 0, 1.0, ak.Grid(1, -1, 1, 8, 8), 'cic').any();"
        "print(ak.__file__); print(hook.__file__)",
        cwd=tmp_path,
    )
    assert all(Path(place).is_relative_to(tmp_path) for place in places.splitlines())
