"""A mistake or an accident gives one message, and damages no earlier result."""

import os
import resource
import shutil
import signal
import subprocess

import numpy as np
import pytest
from particle_files import (
    AXIKDE,
    EXAMPLES,
    gaussian,
    read_mesh,
    run,
    run_process,
    write_series,
    write_species,
)

from openpmd_axikde.io import Mesh, MeshWriter
from openpmd_axikde.io.stored import CHUNK_SIZE

BEAM = EXAMPLES / "distgen_fixed_z.h5"


@pytest.fixture
def earlier(tmp_path):
    """An earlier result, which must be alone in its folder and unchanged after the test."""
    path = tmp_path / "out" / "rho.h5"
    path.parent.mkdir()
    path.write_text("earlier")
    yield path
    assert [(file, file.read_text()) for file in path.parent.iterdir()] == [(path, "earlier")]


def assert_one_message(result, text):
    lines = [line for line in result.stderr.splitlines() if not line.startswith("Compiling")]
    assert (result.returncode, len(lines)) == (1, 1), result.stderr
    assert text in lines[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([EXAMPLES / "warpx_rz"], "electrons, protons"),
        ([EXAMPLES / "warpx_rz", "-s", "protons", "-i", "3"], "it has 0, 10"),
        ([BEAM, "--iteration", "soon"], "last or all"),
        ([BEAM, "--scheme", "kde"], "axikde"),
        ([BEAM, "--grid", "1", "9"], "nr must be"),
        ([BEAM, "--grid", "60000", "60000"], "limit"),
        ([BEAM, "--bandwidth", "1e-4"], "(h_r, h_z) in metres"),
        ([BEAM, "--bandwidth", "-1", "nan"], "finite and not negative"),
        ([BEAM, "--r-max", "0"], "r_max"),
        ([BEAM, "--z-range", "5", "6"], "no particle"),
        ([BEAM, "--particle", "quark"], "electron, positron"),
        ([BEAM, "--plot", "rho.doc"], ".png"),
        ([BEAM, "--plot", "rho.pgf"], ".png"),
        ([BEAM, "--plot", "%T/rho.png"], "name of the file"),
        ([BEAM, "--plot", f"{__file__}/rho.png"], "not a folder"),
        ([BEAM, "-o", "rho.csv"], ".h5"),
        ([BEAM, "-o", BEAM], "overwrite the input"),
        ([BEAM, "--plot", BEAM], "overwrite the input"),
        ([BEAM, "-o", BEAM / "rho.h5"], "input"),
        ([BEAM, "-o", f"{__file__}/rho.h5"], "not a folder"),
        ([BEAM, "-o", "%T/rho.h5"], "name of the file"),
    ],
)
def test_mistakes(earlier, arguments, message):
    result = run("deposit", "-o", earlier, *arguments)
    assert result.exit_code
    assert message in result.stderr


def test_the_input_is_safe_under_other_names(tmp_path):
    shutil.copytree(EXAMPLES / "warpx_rz", tmp_path / "in")
    (tmp_path / "link.h5").symlink_to(tmp_path / "in" / "openpmd_000010.h5")
    before = {path: path.read_bytes() for path in (tmp_path / "in").iterdir()}
    for output in ("link.h5", "in/openpmd_%06T.h5", "in/new/../openpmd_000000.h5"):
        result = run("deposit", tmp_path / "in", "-s", "all", "-o", tmp_path / output)
        assert "overwrite the input" in result.stderr
    assert {path: path.read_bytes() for path in (tmp_path / "in").iterdir()} == before


@pytest.mark.parametrize("count", [1000, 2 * CHUNK_SIZE])
@pytest.mark.parametrize(("column", "name"), [("position/y", "y"), ("weighting", "weight")])
def test_nan_in_a_file(tmp_path, earlier, count, column, name):
    columns = gaussian(count, momentum=None)
    columns[column][300] = np.nan
    for options in ([], ["--center"]):
        result = run("deposit", write_species(tmp_path / "a.h5", columns), "-o", earlier, *options)
        assert f"{name} must be finite" in result.stderr
    assert f"{name} must be finite" in run("info", tmp_path / "a.h5").stderr


@pytest.mark.parametrize(("option", "name"), [("-o", "rho.h5"), ("--plot", "rho.png")])
def test_a_read_only_folder_is_refused_before_the_work(tmp_path, monkeypatch, option, name):
    monkeypatch.setattr("os.access", lambda path, mode: path != tmp_path)  # chmod cannot stop root
    result = run("deposit", BEAM, option, tmp_path / "new" / name)
    assert (result.stdout, f"{tmp_path} is read-only" in result.stderr) == ("", True)


def test_mpi_without_its_library(earlier):
    pytest.importorskip("mpi4py")
    launched = {**os.environ, "PMI_SIZE": "2", "MPI4PY_LIBMPI": str(earlier.with_name("none.so"))}
    assert_one_message(run_process("deposit", BEAM, "-o", earlier, env=launched), "MPI library")


def test_what_needs_momenta(tmp_path, earlier):
    path = write_species(tmp_path / "a.h5", gaussian(momentum=None))
    assert "no momenta" in run("deposit", path, "--fields", "-o", earlier).stderr


def test_no_noise_from_the_libraries(tmp_path, earlier):
    (tmp_path / "a.json").write_text("{}")
    assert_one_message(run_process("deposit", tmp_path / "a.json", "-o", earlier), "a.json")


def test_one_bad_iteration(tmp_path, earlier):
    source = write_series(tmp_path / "s%T.h5", {i: {"beam": gaussian(50, i)} for i in range(3)})
    (tmp_path / "s1.h5").write_bytes((tmp_path / "s1.h5").read_bytes()[:3000])
    assert_one_message(run_process("deposit", source, "-o", earlier), "iteration 1: ")
    result = run("deposit", source, "-o", tmp_path / "rho.h5", "--skip-bad")
    assert "Skipped iteration 1" in result.stderr
    assert read_mesh(tmp_path / "rho.h5").labels == [0, 2]


@pytest.mark.parametrize("command", ["deposit", "convert"])
@pytest.mark.parametrize(("suffix", "room"), [(".h5", 0), (".h5", 10**5), (".bp", 10**5)])
def test_a_full_disk(earlier, command, suffix, room):
    def fill_up():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    run(command, BEAM, "-o", earlier.parent.parent / "compiled.h5")
    result = run_process(command, BEAM, "-o", earlier.with_suffix(suffix), preexec_fn=fill_up)
    assert_one_message(result, "cannot write")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interruption(tmp_path, earlier, number):
    source = write_series(tmp_path / "in.h5", {i: {"beam": gaussian(9)} for i in range(100)})
    with subprocess.Popen(
        [*AXIKDE, "deposit", source, "-o", earlier, "--grid", "500", "500"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while "Iteration 1" not in process.stdout.readline():
            assert process.poll() is None
        process.send_signal(number)
        _, errors = process.communicate(timeout=120)
    assert process.returncode
    assert "Traceback" not in errors
    if number == signal.SIGKILL:  # nothing can tidy up after this one
        shutil.rmtree(*earlier.parent.glob(".axikde-*"))


def test_a_failure_inside_a_mesh(earlier):
    mesh = Mesh("rho", np.zeros(2), {"r": (0, 1, 2)}, {}, {"a/b": 1})
    with pytest.raises(ValueError, match="a/b"), MeshWriter(earlier) as writer:
        writer.write(0, [mesh])


def test_the_first_run_says_that_it_compiles(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    first, second = (run_process("deposit", BEAM, "--scheme", "cic") for _ in range(2))
    assert (first.stderr.count("Compiling"), second.stderr) == (1, "")
