"""Finding files, iterations and species; chunks; and files that cannot be read."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from particle_files import EXAMPLES, gaussian, run_process, write_series, write_species

import openpmd_axikde as ak
from openpmd_axikde.io import BeamSeries, NoLiveParticles
from openpmd_axikde.io.backends.compressed import WholeBlocks
from openpmd_axikde.io.records import Rows
from openpmd_axikde.io.stored import CHUNK_SIZE
from openpmd_axikde.io.workarounds.adios2 import whole_steps

STEPS = {label: {"beam": gaussian(10 + label, label)} for label in (0, 5, 100)}


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *((f"s_%T{suffix}", "file_based") for suffix in (".h5", ".bp", ".json")),
        *((f"s{suffix}", "group_based") for suffix in (".h5", ".bp4", ".json")),
        ("s_%06T.h5", "file_based"),
        ("s.bp5", "variable_based"),
    ],
)
def test_encodings(tmp_path, name, encoding):
    path = write_series(tmp_path / "diags" / name, STEPS, {"iteration_encoding": encoding})
    for place in (path, path.parent, tmp_path):
        for iteration, label in ((5, 5), (0, 0), (None, 100), (-2, 5)):
            beam = ak.read_beam(place, iteration=iteration)
            np.testing.assert_array_equal(beam.y, STEPS[label]["beam"]["position/y"])
            assert beam.t[0] == label * 1e-12
    with pytest.raises(ValueError, match="no iteration 1; it has 0, 5, 100"):
        ak.read_beam(path, iteration=1)


def test_other_names_for_hdf5(tmp_path):
    for name in ("a.hdf5", "b.H5", "ünï côde [1].h5"):
        shutil.copy(EXAMPLES / "warpx_rz/openpmd_000010.h5", tmp_path / name)
        beam = ak.read_beam(tmp_path / name, "protons", 10)
        assert beam.total_charge == pytest.approx(5e-12, rel=1e-12, abs=0)
        assert beam.t[0] == 2e-12
    with pytest.raises(ValueError, match=r"several series.*a\.hdf5"):
        ak.read_beam(tmp_path)


@pytest.mark.parametrize("species", [None, "muons"])
def test_the_choices_of_species_are_listed(species):
    with pytest.raises(ValueError, match="electrons, protons"):
        ak.read_beam(EXAMPLES / "warpx_rz", species)


COMPRESSED = {
    "hdf5": {
        "dataset": {"chunks": "auto", "permanent_filters": [{"type": "zlib", "aggression": 1}]}
    },
    "adios2": {"dataset": {"operators": [{"type": "blosc"}]}},
}


@pytest.mark.parametrize("options", [{}, COMPRESSED], ids=["plain", "compressed"])
@pytest.mark.parametrize("suffix", [".h5", ".bp"])
def test_chunks_and_shares_add_up_to_the_whole(tmp_path, suffix, options):
    count = 3 * CHUNK_SIZE + 7
    status = (np.arange(count) % 5 != 0).astype(np.int8)
    columns = gaussian(count, momentum=None, particleStatus=status)
    columns["position/z"].sort()
    alive = columns["position/z"][status == 1]
    path = write_species(tmp_path / f"a{suffix}", columns, options=options)
    with BeamSeries(path) as series, series.open(0) as iteration:
        reader = iteration.reader()
        pieces = [c.z.copy() for part in range(3) for c in reader.chunks(part=part, parts=3)]
        sample = reader.sample()
    np.testing.assert_array_equal(np.concatenate(pieces), alive)
    assert (sample.z.min(), sample.z.max()) == (alive[0], alive[-1])
    assert sample.weight.sum() == pytest.approx(100 * len(alive), rel=0.01)


@pytest.mark.parametrize("suffix", [".h5", ".bp"])
def test_a_selection_keeps_exact_ids_and_reads_only_what_it_needs(tmp_path, suffix, monkeypatch):
    count = 2 * CHUNK_SIZE + 9
    ids = np.arange(count, dtype=np.uint64) + np.uint64(2**63 + 1)
    status = (np.arange(count) % 3 != 0).astype(np.int8)
    columns = gaussian(count, id=ids, particleStatus=status)
    columns["position/z"].sort()
    wanted = (columns["position/z"] > -1e-4) & (columns["position/z"] < 1e-4) & (status == 1)
    path = write_species(tmp_path / f"a{suffix}", columns)
    lengths, stored = defaultdict(int), Rows.stored

    def counted(self, path, *kind):
        lengths[path] += sum(map(len, self.spans))
        return stored(self, path, *kind)

    monkeypatch.setattr(Rows, "stored", counted)
    beam = ak.read_beam(path, select=["z > -0.1 mm", "z < 0.1 mm"])
    np.testing.assert_array_equal(beam.id, ids[wanted])
    np.testing.assert_array_equal(beam.px, columns["momentum/x"][wanted])
    assert isinstance(beam.charge, float)
    assert lengths["momentum/x"] < 0.1 * count < lengths["position/z"]
    with pytest.raises(NoLiveParticles, match="selection"):
        ak.read_beam(path, select="z > 1 m")


def test_hdf5_with_one_step_and_no_numbered_group(tmp_path):
    path = write_series(tmp_path / "a.h5", {5: STEPS[5]}, {"iteration_encoding": "variable_based"})
    assert ak.read_beam(path).t[0] == 5e-12


def test_reading_needs_no_sysconf(monkeypatch):
    monkeypatch.delattr(os, "sysconf")
    assert len(ak.read_beam(EXAMPLES / "warpx_rz", "protons")) == 1500


def test_a_reader_ends_with_its_iteration():
    with BeamSeries(EXAMPLES / "warpx_rz") as series, series.open(0) as iteration:
        reader = iteration.reader("protons")
    with pytest.raises(ValueError, match="closed"):
        reader.read()


@given(st.sets(st.integers(1, 99)), st.sets(st.integers(0, 100), min_size=2))
def test_each_compressed_block_is_unpacked_once(inner_edges, cuts):
    edges, fetched = [0, *sorted(inner_edges), 100], []

    def load(spans, out):
        assert {spans[0].start, spans[0].stop} <= set(edges)
        out[:] = spans[0]
        fetched.extend(spans[0])

    spans = [range(*pair) for pair in pairwise(sorted(cuts))][::2]
    out = np.empty(sum(map(len, spans)))
    WholeBlocks(load, edges)(spans, out)
    assert list(out) == [index for span in spans for index in span]
    assert len(fetched) == len(set(fetched))


def test_reading_from_several_threads():
    def charge(_):
        return ak.read_beam(EXAMPLES / "warpx_rz", "protons").total_charge

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(charge, range(24))) == {charge(0)}


def test_unreadable_files_name_the_cause(tmp_path):
    whole = (EXAMPLES / "warpx_rz/openpmd_000000.h5").read_bytes()
    contents = {
        "empty.h5": (b"", "is empty"),
        "cut.h5": (whole[: len(whole) // 2], "truncated"),
        "text.h5": (b"x y z\n", "not an openPMD file"),
        "other.json": (b'{"a": 1}', "not an openPMD file"),
        "list.json": (b"[1, 2]", "not an openPMD file"),
        "deep.json": (b"[" * 10**5, "as JSON"),
        "cut.json": (b'{"attributes": {', "as JSON"),
        "text.bp": (b"x y z\n" * 99, "ADIOS2"),
    }
    messages = {"absent.h5": "does not exist", "a_%T.h5": "no file matches", "bare": "no openPMD"}
    messages |= {"foreign.h5": "not an openPMD file", "bare.bp": "ADIOS2"}
    for name, (content, messages[name]) in contents.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare.bp").mkdir()
    h5py.File(tmp_path / "foreign.h5", "w").close()
    for name, message in messages.items():
        with pytest.raises((ValueError, OSError), match=message) as caught:
            ak.read_beam(tmp_path / name)
        assert name in str(caught.value)


def without_each_key(node):
    """Take each key out of a JSON tree in turn, and yield its name."""
    for key in list(node) if isinstance(node, dict) else ():
        value = node.pop(key)
        yield key
        node[key] = value
        yield from without_each_key(value)


@pytest.mark.parametrize("style", ["long", "short"])
def test_json_with_any_key_missing_is_read_right_or_refused(tmp_path, style):
    options = {"json": {"attribute": {"mode": style}}}
    path = write_species(tmp_path / "a.json", gaussian(3, weighting=7.0), options=options)
    whole, tree = ak.read_beam(path), json.loads(path.read_text())
    refused = set()
    for key in without_each_key(tree):
        path.write_text(json.dumps(tree))
        try:
            beam = ak.read_beam(path)
        except (ValueError, OSError):
            refused.add(key)
        else:
            np.testing.assert_array_equal(beam.x, whole.x)
            assert key == "weighting" or np.array_equal(beam.weight, whole.weight)
    assert {"attributes", "datatype", "data", "value", "unitSI", "unitDimension"} <= refused


@pytest.mark.parametrize("part", ["data.0", "md.0", "md.idx"])
@pytest.mark.parametrize("suffix", [".bp4", ".bp5"])
def test_adios2_cut_anywhere_is_refused(tmp_path, part, suffix):
    path = write_series(tmp_path / f"a{suffix}", STEPS, {"iteration_encoding": "variable_based"})
    (path / "profiling.json").unlink()
    assert len(ak.read_beam(path)) == 110
    size = (path / part).stat().st_size
    for length in sorted({0, 64, 128, 192, *range(size - 1, 0, -size // 40)}, reverse=True):
        os.truncate(path / part, length)
        # Only the check is run, since a miss would hang ADIOS2 and this process with it.
        with pytest.raises(OSError, match=r"a\.bp"), whole_steps(path):
            pass


def test_a_truncated_adios2_file_does_not_hang(tmp_path):
    path = write_species(tmp_path / "a.bp", gaussian())
    (path / "profiling.json").unlink()
    os.truncate(path / "data.0", 100_000)
    assert "truncated: its data.0" in run_process("info", path).stderr


@pytest.mark.parametrize("share", [0, 0.005, 0.7, 0.99])
def test_truncated_formats_of_adios2(tmp_path, share):
    formats = write_species(tmp_path / "a.bp5", gaussian()) / "mmd.0"
    os.truncate(formats, int(share * formats.stat().st_size))
    with pytest.raises(OSError, match="truncated"):
        ak.read_beam(formats.parent)


KILLED_WRITER = """
import os, sys, openpmd_api
from particle_files import gaussian, store_species
options = {"iteration_encoding": sys.argv[2]}
series = openpmd_api.Series(sys.argv[1], openpmd_api.Access.create_linear, options)
for label in range(3):
    store_species(series.snapshots()[label].particles["beam"], gaussian(10, label))
series.flush()
os._exit(0)
"""


@pytest.mark.parametrize("encoding", ["variable_based", "group_based"])
@pytest.mark.parametrize("suffix", [".bp4", ".bp5"])
def test_the_whole_steps_of_a_killed_writer_are_read(tmp_path, suffix, encoding):
    path = tmp_path / f"a{suffix}"
    words = [sys.executable, "-c", KILLED_WRITER, path, encoding]
    subprocess.run(words, cwd=Path(__file__).parents[1], check=True)
    index = (path / "md.idx").read_bytes()
    assert run_process("info", path).returncode == 0  # a hang would end here, at the time-out
    with BeamSeries(path) as series:
        assert series.labels() == [0, 1]
    np.testing.assert_array_equal(ak.read_beam(path).x, gaussian(10, 1)["position/x"])
    assert (path / "md.idx").read_bytes() == index


def test_a_locked_file(tmp_path):
    path = write_species(tmp_path / "a.h5", gaussian(10))
    with path.open() as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        with pytest.raises(OSError, match="locked"):
            ak.read_beam(path)


@pytest.mark.parametrize(("count", "message"), [(10**13, "limit"), (10**10, "memory")])
def test_absurd_counts_are_refused(tmp_path, count, message):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for axis in "xyz":
            file.create_group(f"position/{axis}").attrs.update(value=0.0, shape=[count])
    with pytest.raises(ValueError, match=message):
        ak.read_beam(tmp_path / "a.h5")
