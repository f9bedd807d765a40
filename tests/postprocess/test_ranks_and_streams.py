"""`axikde deposit` on real MPI ranks, and behind a real ADIOS2 stream."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from particle_files import (
    AXIKDE,
    gaussian,
    read_mesh,
    run,
    run_process,
    write_series,
    write_species,
)
from scipy.constants import e

from openpmd_axikde.io.stored import CHUNK_SIZE


def test_two_ranks_equal_one(tmp_path, mpirun):
    count = 3 * CHUNK_SIZE
    large = gaussian(count, time=np.random.default_rng(1).normal(0, 1e-12, count))
    large["position/z"][-300] = 0.012  # only the second rank meets it, and the mesh must widen
    steps = {0: {"beam": large}, 1: {"beam": gaussian(0)}, 2: {"beam": gaussian(500)}}
    source = write_series(tmp_path / "in.h5", steps)
    options = ["deposit", source, "--center", "--fields", "-o"]
    alone = run(*options, tmp_path / "one.h5")
    shared = run_process(*options, tmp_path / "two.h5", launcher=[mpirun, "-n", "2"])
    assert (shared.returncode, shared.stdout.count("Iteration")) == (0, 2), shared.stderr
    assert "left out" not in alone.stdout + shared.stdout
    for label in (0, 2):  # the estimator works in single precision
        one, two = (read_mesh(tmp_path / name, iteration=label) for name in ("one.h5", "two.h5"))
        np.testing.assert_allclose(two.values, one.values, 0, 1e-6 * abs(one.values).max())


@pytest.mark.parametrize("fault", ["NaN", "cannot read", "must end in"])
def test_an_error_on_one_rank_ends_both(tmp_path, mpirun, fault):
    count = 4 * CHUNK_SIZE
    columns = gaussian(count, momentum=None)
    columns["position/x"][-300] = np.nan if fault == "NaN" else 0.0
    source = write_species(tmp_path / "in.h5", columns)
    if fault == "cannot read":
        damage_between_samples(source, count - 1000)
    output = tmp_path / ("rho.txt" if fault == "must end in" else "rho.h5")
    result = run_process("deposit", source, "-o", output, launcher=[mpirun, "-n", "2"])
    assert (bool(result.returncode), result.stderr.count(fault)) == (True, 1), result.stderr
    assert "Traceback" not in result.stderr
    assert list(tmp_path.iterdir()) == [source]


def damage_between_samples(path, index):

    with h5py.File(path, "r+") as file:
        position = file["data/0/particles/beam/position"]
        values = position.pop("x")[:]
        column = position.create_dataset("x", data=values, chunks=(256,), fletcher32=True)
        column.attrs["unitSI"] = 1.0
        column.id.write_direct_chunk((index // 256 * 256,), bytes(range(256)) * 8 + b"oops")


WRITER = """
import sys, time, pathlib, openpmd_api
from particle_files import AXIKDE, gaussian, store_species
loopback = {"NetworkInterface": "lo", "DataTransport": "WAN", "QueueLimit": "2"}
options = {"adios2": {"engine": {"parameters": loopback}}}
series = openpmd_api.Series(sys.argv[1], openpmd_api.Access.create_linear, options)
for label, count in ((0, 100), (5, 600_000), (10, 300)):
    iteration = series.snapshots()[label]
    store_species(iteration.particles["beam"], gaussian(count, label))
    iteration.close()
    # Go on only once this step's result is there, which shows that it is written live.
    while not pathlib.Path(sys.argv[2].replace("%T", str(label))).exists():
        time.sleep(0.05)
series.close()
"""


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("ADIOS2_IP", "127.0.0.1")


def test_steps_are_kept_when_the_writer_dies(tmp_path):
    stream, output = tmp_path / "live.sst", tmp_path / "rho.h5"
    writing = [sys.executable, "-c", WRITER, stream, tmp_path / "never"]
    reading = [*AXIKDE, "deposit", stream, "-o", output]
    with (
        subprocess.Popen(writing, cwd=Path(__file__).parents[1]) as writer,
        subprocess.Popen(
            reading, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as reader,
    ):
        first = reader.stdout.readline()
        writer.kill()
        _, errors = reader.communicate(timeout=120)
    assert (first, reader.returncode, "died" in errors) == ("Iteration 0\n", 1, True)
    assert read_mesh(output).labels == [0]


def test_following_a_stream(tmp_path):
    stream, output = tmp_path / "live.sst", tmp_path / "rho_%T.h5"
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, stream, output], cwd=Path(__file__).parents[1]
    ) as writer:
        try:
            result = run_process("deposit", stream, "-o", output)
            assert result.returncode == 0, result.stderr
            assert writer.wait(timeout=60) == 0
        finally:
            writer.kill()
    for label, count in ((0, 100), (5, 600_000), (10, 300)):
        charge = -e * gaussian(count, label)["weighting"].sum()
        assert read_mesh(tmp_path / f"rho_{label}.h5").charge == pytest.approx(
            charge, rel=1e-12, abs=0
        )
