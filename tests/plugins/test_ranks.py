import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

MPIRUN = shutil.which(
    "mpirun", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
)
pytestmark = pytest.mark.skipif(
    not (MPIRUN and find_spec("mpi4py")), reason="needs mpirun and mpi4py: see .ci/install-hosts"
)
CASES = Path(__file__).with_name("ranks_cases.py")


def mpirun(ranks, *arguments):
    command = [MPIRUN, "-n", str(ranks), sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("case", ["equal", "empty", "errors"])
def test_two_ranks(case):
    process = mpirun(2, CASES, case)
    assert process.stdout.count("finished") == 2, process.stderr


def test_an_uncaught_error_ends_every_rank_with_its_message():
    process = mpirun(2, CASES, "uncaught")
    assert process.returncode
    assert "rank 1: x must be finite" in process.stderr
    assert "finished" not in process.stdout


def test_the_example_loop_runs_alike_on_one_rank_and_two(tmp_path):
    example = Path(__file__).parents[2] / "examples/own_loop.py"
    one, two = (mpirun(n, example, "--mpi", "--quick", "-o", tmp_path) for n in (1, 2))
    assert "axikde: 1e-10 C on the mesh" in one.stdout, one.stderr
    assert two.stdout == one.stdout
