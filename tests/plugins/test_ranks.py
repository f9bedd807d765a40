import subprocess
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).with_name("ranks_cases.py")


def launch(mpirun, ranks, *arguments):
    command = [mpirun, "-n", str(ranks), sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("case", ["equal", "empty", "errors"])
def test_two_ranks(mpirun, case):
    process = launch(mpirun, 2, CASES, case)
    assert process.stdout.count("finished") == 2, process.stderr


def test_an_uncaught_error_ends_every_rank_with_its_message(mpirun):
    process = launch(mpirun, 2, CASES, "uncaught")
    assert process.returncode
    assert "rank 1: x must be finite" in process.stderr
    assert "finished" not in process.stdout


def test_the_example_loop_runs_alike_on_one_rank_and_two(mpirun, tmp_path):
    example = Path(__file__).parents[2] / "examples/own_loop.py"
    one, two = (launch(mpirun, n, example, "--mpi", "--quick", "-o", tmp_path) for n in (1, 2))
    assert "axikde: 1e-10 C on the mesh" in one.stdout, one.stderr
    assert two.stdout == one.stdout
