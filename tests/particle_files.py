"""Writing small particle files, and running commands on them, independently of the package."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpmd_api
from click.testing import CliRunner
from scipy.constants import c, e, m_e

import openpmd_axikde as ak
from openpmd_axikde.cli.main import axikde

EXAMPLES = Path(__file__).parents[1] / "examples" / "data"
AXIKDE = [sys.executable, "-m", "openpmd_axikde"]


def gaussian(count=2000, seed=0, **changes):
    """The columns of a round electron bunch of 1 mm and γ ≈ 10; None removes a record."""
    rng = np.random.default_rng(seed)
    columns = {"weighting": rng.uniform(50, 150, count), "charge": -e, "mass": m_e}
    for axis in "xyz":
        columns[f"position/{axis}"] = rng.normal(0, 1e-3, count)
        columns[f"momentum/{axis}"] = rng.normal(10 * (axis == "z"), 1e-3, count) * m_e * c
    return {
        path: changes.get(path, values)
        for path, values in (columns | changes).items()
        if changes.get(path.split("/")[0], 0) is not None
    }


def store_species(group, columns, record_attributes=None):
    """Store columns by path: an array, a constant, or a pair of either and its unitSI."""
    pairs = {path: v if isinstance(v, tuple) else (v, 1.0) for path, v in columns.items()}
    count = len(pairs["position/x"][0])
    for path, (values, unit) in pairs.items():
        name, _, axis = path.partition("/")
        component = group[name][axis or openpmd_api.Record_Component.SCALAR]
        values = np.array(values)
        component.reset_dataset(openpmd_api.Dataset(values.dtype, values.shape or [count]))
        component.unit_SI = unit
        if not values.ndim:
            component.make_constant(values.item())
        elif len(values):
            component.store_chunk(values)
    for name, attributes in (record_attributes or {}).items():
        for key, value in attributes.items():
            group[name].set_attribute(key, value)


def write_series(path, iterations, options=None, record_attributes=None):
    """Write {iteration: {species: columns}}, and return the path."""
    series = openpmd_api.Series(str(path), openpmd_api.Access.create_linear, options or {})
    for label, species in iterations.items():
        iteration = series.snapshots()[label]
        iteration.time = label * 1e-12
        for name, columns in species.items():
            store_species(iteration.particles[name], columns, record_attributes)
        iteration.close()
    series.close()
    return path


def write_species(path, columns, name="beam", **options):
    return write_series(path, {0: {name: columns}}, **options)


def read_mesh(path, name="rho", iteration=None):
    """The values of a thetaMode mesh by component, its grid and its attributes."""
    series = openpmd_api.Series(str(path), openpmd_api.Access.read_only)
    labels = list(series.iterations)
    mesh = series.iterations[labels[-1] if iteration is None else iteration].meshes[name]
    values = {axis.strip("\v"): component.load_chunk()[0] for axis, component in mesh.items()}
    series.flush()
    nr, nz = next(iter(values.values())).shape
    (dr, dz), (_, z_min) = mesh.grid_spacing, mesh.grid_global_offset
    grid = ak.Grid(dr * (nr - 1), z_min, z_min + dz * (nz - 1), nr, nz)
    attributes = {key: mesh.get_attribute(key) for key in mesh.attributes}
    series.close()
    values = values.get("Scalar", values)
    charge = (values * grid.volumes).sum() if name == "rho" else None
    return SimpleNamespace(
        values=values, grid=grid, attributes=attributes, charge=charge, labels=labels
    )


def run(*arguments):
    """Run a command in this process."""
    return CliRunner().invoke(axikde, [str(word) for word in arguments], catch_exceptions=False)


def run_process(*arguments, launcher=(), **options):
    """Run a command as users do, so that the native libraries' messages show too."""
    words = [*launcher, *AXIKDE, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=300, **options)
