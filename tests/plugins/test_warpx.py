import json
import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.constants import e
from simulated_beams import fit_oscillation

PYTHON = os.environ.get("AXIKDE_WARPX_PYTHON")
pytestmark = pytest.mark.usefixtures("warpx_python")

FIELDS = "Er", "Ez", "Bt"
CIC, DEFAULT = {"hook": {"scheme": "cic"}}, {"hook": {}}
RELATIVISTIC = {"relativistic": True, "gamma": 3}
INPUTS = """
geometry.dims = RZ
geometry.prob_lo = 0 -5e-3
geometry.prob_hi = 5e-3 5e-3
amr.n_cell = 32 64
amr.max_level = 0
boundary.field_lo = none pec
boundary.field_hi = pec pec
warpx.do_electrostatic = Relativistic
my_constants.n0 = (149/100)*1e6
warpx.const_dt = 1e-12
warpx.use_filter = 0
warpx.random_seed = 1
algo.particle_shape = 1
particles.species_names = electrons
electrons.species_type = electron
electrons.injection_style = NUniformPerCell
electrons.num_particles_per_cell_each_dim = 1 1 2
electrons.profile = parse_density_function
electrons.density_function(x,y,z) = "1e15*exp(-(x*x+y*y+z*z)/2e-6)"
electrons.momentum_distribution_type = constant
electrons.uz = 2
electrons.addRealAttributes = first_z
electrons.attribute.first_z(x,y,z,ux,uy,uz,t) = z
"""


def start(folder, *cases, launcher=()):
    command = [
        *launcher,
        Path(PYTHON).absolute(),
        *["-m", "mpi4py"] * bool(launcher),  # an error on one rank then ends them all
        Path(__file__).with_name("warpx_cases.py"),
        json.dumps(cases),
    ]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MPIEXEC_TIMEOUT": "300"}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )


def run(folder, *cases):
    process = start(folder, *cases)
    assert process.returncode == 0, process.stdout[-1000:] + process.stderr[-3000:]
    return [dict(np.load(folder / f"{index}.npz")) for index in range(len(cases))]


def assert_same(actual, expected, tolerance):
    for name in FIELDS:
        atol = tolerance * np.abs(expected[name]).max()
        np.testing.assert_allclose(actual[name], expected[name], rtol=0, atol=atol, err_msg=name)


def differ(one, other):
    return np.abs(one["Er"] - other["Er"]).max() > 1e-2 * np.abs(other["Er"]).max()


SETUPS = {
    "lab frame": {},
    "relativistic": RELATIVISTIC,
    "two species": {"second": "protons", "box": 16},
    "two velocities": {"second": "protons", "box": 16} | RELATIVISTIC,
    "a species that must not deposit": {"second": "silent"},
    "ionisable": {"second": "ionisable"},
    "periodic, up to the wall": {"boundary": "periodic", "spread": 3, "box": 16},
    "periodic and relativistic": {"boundary": "periodic", "spread": 3} | RELATIVISTIC,
    "up to Neumann ends": {"boundary": "neumann", "spread": 3},
    "moving window": {"window": True, "spread": 2, "box": 16} | RELATIVISTIC,
    "moving window, lab frame": {"window": True, "gamma": 3},
    "filter": {"simulation": {"warpx_use_filter": True}},
    "embedded boundary": {"sphere": True},
}


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """Each set-up with WarpX's deposit and with cic; one process, because its start is slow."""
    cases = [setup | hook for setup in SETUPS.values() for hook in ({}, CIC)]
    results = run(tmp_path_factory.mktemp("warpx"), *cases)
    return dict(zip(SETUPS, zip(results[::2], results[1::2], strict=True), strict=True))


@pytest.mark.parametrize("setup", SETUPS)
def test_cic_gives_warpx_its_own_fields_and_particles(compared, setup):
    native, hooked = compared[setup]
    assert hooked["solves"] == 4
    assert_same(hooked, native, 1e-8)
    np.testing.assert_allclose(hooked["particles"], native["particles"], rtol=1e-7, atol=1e-12)


def test_each_species_is_reported(compared):
    assert compared["two species"][1]["counts"].tolist() == [3000, 0, 2000]
    _, hooked = compared["ionisable"]
    electrons, absent, ions = hooked["charges"]
    np.testing.assert_allclose(electrons, -e * hooked["particles"][3].sum(), rtol=1e-12, atol=0)
    # 1e8 ions, of which half weigh 1.5 times more, each charged twice.
    np.testing.assert_allclose([absent, ions], [0, 2.5e8 * e], rtol=0.02, atol=0)


def test_the_users_callbacks_see_the_real_particles(compared):
    _, hooked = compared["lab frame"]
    assert hooked["seen"].tolist() == [hooked["particles"].shape[1]] * 6


@pytest.mark.parametrize("setup", [{"boundary": "periodic", "shape": 3}, RELATIVISTIC])
def test_the_default_changes_the_fields_alike_for_any_number_of_boxes(tmp_path, setup):
    native, one, *many = run(tmp_path, setup, *(setup | DEFAULT | {"box": n} for n in (64, 16, 8)))
    assert differ(one, native)
    for result in many:
        assert_same(result, one, 1e-6)


def test_only_the_chosen_species_are_smoothed_and_the_hook_can_be_removed(tmp_path):
    both, wide = {"second": "silent", "steps": 1}, {"bandwidth": [1e-3, 1e-3]}
    native, ions, electrons, removed = run(
        tmp_path,
        both,
        both | {"hook": wide | {"species": "ions"}},
        both | {"hook": wide | {"species": ["electrons"]}},
        both | {"hook": wide, "undo": True},
    )
    assert_same(ions, native, 1e-8)
    assert np.abs(electrons["Er"]).max() < 0.6 * np.abs(native["Er"]).max()
    assert np.abs(removed["Er"]).max() > 0.9 * np.abs(native["Er"]).max()


def test_a_run_from_an_inputs_file(tmp_path):
    (tmp_path / "inputs").write_text(INPUTS)
    case, wide = {"inputs": "inputs"}, {"hook": {"bandwidth": [5e-4, 5e-4]}}
    before, native, cic, after = run(
        tmp_path, case | wide, case, case | CIC, case | wide | {"late": True}
    )
    assert_same(cic, native, 1e-8)
    assert differ(before, native)
    assert (before["solves"], after["solves"]) == (4, 3)
    assert_same(after, before, 1e-3)


def test_a_solver_name_with_a_dash(tmp_path):
    (tmp_path / "inputs").write_text(INPUTS.replace("Relativistic", "lab-frame"))
    native, cic = run(tmp_path, {"inputs": "inputs"}, {"inputs": "inputs"} | CIC)
    assert_same(cic, native, 1e-8)


def test_new_owners_of_the_boxes_change_nothing(tmp_path):
    setup = {"window": True, "box": 16, "second": "ionisable"} | RELATIVISTIC
    native, hooked = run(tmp_path, setup, setup | CIC | {"mock": "rebalance_at_every_solve"})
    assert_same(hooked, native, 1e-8)


def test_serial_processes_under_mpirun_share_the_charge_as_ranks_would(tmp_path, mpirun):
    """The field is linear in the charge, so the processes' fields must add up to one run's."""
    if subprocess.run([PYTHON, "-c", "import mpi4py"], capture_output=True).returncode:
        pytest.skip("needs mpi4py in WarpX's Python: see .ci/install-hosts")
    # The second rank has no particles. The runs take no step, since each feels only its own part.
    ranks = {"shares": [[-1, 5e-4], [2, 3], [5e-4, 1]]}
    setups = [setup | DEFAULT | {"steps": 0, "box": 16} for setup in ({}, RELATIVISTIC)]
    apart = {"ranks": {"shares": [None] * 3, "joined": False}}
    cases = setups[0] | apart, *(setup | {"ranks": ranks} for setup in setups)
    process = start(tmp_path, *cases, launcher=[mpirun, "-n", "3"])
    assert process.returncode == 0, process.stderr[-3000:]
    alone, *joined = ([np.load(tmp_path / f"{i}_{k}.npz") for k in range(3)] for i in range(3))
    wholes = run(tmp_path, *setups)
    for parts, whole in zip(joined, wholes, strict=True):
        assert_same({name: sum(part[name] for part in parts) for name in FIELDS}, whole, 1e-6)
        assert [part["counts"][0] for part in parts] == [3000] * 3
        assert parts[1]["particles"].size == 0
    for part in alone:  # a serial WarpX knows nothing of the other processes, so nor must the hook
        assert_same(part, wholes[0], 1e-9)


def test_a_warm_langmuir_wave_has_the_native_frequency_and_damping(tmp_path):
    hooks = None, {"species": "electrons"}
    runs = run(tmp_path, *({"wave": {"hook": hook}} for hook in hooks))
    native, hooked = (fit_oscillation(0.2 * np.arange(110), each["signal"], 1.16) for each in runs)
    np.testing.assert_allclose(native[0], 1.167, rtol=0.03, atol=0)  # Landau's dispersion relation
    np.testing.assert_allclose(hooked[0], native[0], rtol=0.02, atol=0)
    np.testing.assert_allclose(hooked[1], native[1], rtol=0.2, atol=0)


@pytest.mark.parametrize("setup", [{}, RELATIVISTIC])
def test_diagnostics_and_checkpoints_hold_the_real_particles(tmp_path, setup):
    restart = {"simulation": {"warpx_amr_restart": "hooked_saved000002"}, "steps": 1}
    _, whole, resumed = run(
        tmp_path,
        setup | {"diagnostics": "native"},
        setup | DEFAULT | {"diagnostics": "hooked"},
        setup | DEFAULT | restart,
    )
    assert_same(resumed, whole, 1e-6)
    for step in (0, 3):
        for name in ("rho", "rho_electrons"):
            values = []
            for folder in ("native", "hooked"):
                with h5py.File(tmp_path / folder / f"openpmd_{step:06}.h5") as file:
                    values.append(file[f"data/{step}/fields/{name}"][...])
            assert values[0].min() < -1e-4
            np.testing.assert_allclose(*values, rtol=0, atol=-1e-3 * values[0].min())


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"electromagnetic": True}, "electromagnetic solvers"),
        ({"solver": {"warpx_magnetostatic": True}}, "electromagnetostatic"),
        ({"grid": {"n_azimuthal_modes": 2}}, "2 azimuthal modes"),
        ({"refined": True}, "mesh refinement"),
        ({"grid": {"lower_bound": [1e-3, -5e-3]}}, "start on the axis"),
        ({"hook": {"scheme": "cloud"}}, "unknown scheme"),
        ({"hook": {"species": "muons"}}, "no species 'muons'"),
        ({"mock": "lose_stand_ins", "box": 16}, "but WarpX received"),
        ({"inputs": "inputs"}, "electromagnetic solvers"),
        ({"inputs": "inputs", "late": True}, "electromagnetic solvers"),
    ],
)
def test_what_the_hook_cannot_serve_stops_the_run(tmp_path, case, message):
    (tmp_path / "inputs").write_text(INPUTS.replace("Relativistic", "none").replace("e-12", "e-13"))
    process = start(tmp_path, DEFAULT | case)
    assert process.returncode
    assert message in process.stderr
    assert not (tmp_path / "0.npz").exists()


def test_the_default_has_a_third_of_the_error_at_the_axis_and_less_overall(tmp_path):
    example = Path(__file__).parents[2] / "examples/warpx_hook.py"
    command = [Path(PYTHON).absolute(), example, "-o", tmp_path]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=600).splitlines()
    native, hooked = (
        np.array(line.split("|")[2:4], float)
        for line in lines
        if line.startswith(("| WarpX's", "| axikde"))
    )
    assert hooked[0] < native[0] / 3
    assert hooked[1] < native[1]
