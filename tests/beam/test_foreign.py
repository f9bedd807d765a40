"""Other packages' beams, and the emittances and Twiss values that those packages compute."""

import numpy as np
import pytest
from particle_files import EXAMPLES
from scipy.constants import c, e

import openpmd_axikde as ak


@pytest.mark.parametrize("plane", "xy")
def test_a_weighted_dispersive_particle_group(plane):
    beamphysics = pytest.importorskip("beamphysics")
    rng = np.random.default_rng(0)
    a, b, delta, other = rng.normal(0, 1e-3, (4, 3000))
    data = {"x": other, "y": other, "px": 1e7 * other[::-1], "py": 1e7 * other[::-1]}
    data |= {plane: a + 0.7 * delta, f"p{plane}": 1e7 * (b - 2 * a + 0.3 * delta)}
    data |= {"z": 0 * a, "t": a[::-1] / c, "pz": 1e7 * (1 + delta), "species": "electron"}
    data |= {"weight": rng.uniform(1, 9, 3000) * 1e-15, "status": np.arange(3000).clip(max=1)}
    group = beamphysics.ParticleGroup(data=data)
    beam, group = ak.as_beam(group), group[group.status == 1]
    # NumPy's covariance, which it uses, divides by one particle less.
    bessel = 1 - (group.weight**2).sum() / group.charge**2
    theirs, ours = group.twiss(plane), beam.twiss(plane)
    np.testing.assert_allclose(
        [beam.total_charge, beam.mean(beam.energy) / e, beam.emittance(plane) / bessel],
        [-group.charge, group["mean_energy"], group[f"norm_emit_{plane}"]],
        rtol=1e-8,
        atol=0,
    )
    np.testing.assert_allclose(
        [ours.emittance / bessel, ours.beta, ours.alpha, ours.gamma, *beam.dispersion(plane)],
        [theirs[f"{key}_{plane}"] for key in ("emit", "beta", "alpha", "gamma", "eta", "etap")],
        rtol=1e-8,
        atol=0,
    )


@pytest.mark.parametrize(("species", "energy"), [("electron", 1e8), ("proton", 9.41e8)])
def test_a_cheetah_beam(species, energy):
    cheetah, torch = pytest.importorskip("cheetah"), pytest.importorskip("torch")
    torch.manual_seed(0)
    given = {"energy": energy, "total_charge": 1e-10, "sigma_tau": 1e-3, "sigma_p": 1e-3}
    theirs = cheetah.ParticleBeam.from_parameters(
        500,
        **{name: torch.tensor(value, dtype=torch.float64) for name, value in given.items()},
        species=cheetah.Species(species, dtype=torch.float64),
        dtype=torch.float64,
    )
    theirs.survival_probabilities[0] = 0
    beam, expected = ak.as_beam(theirs), theirs.to_xyz_pxpypz().numpy()[1:]
    np.testing.assert_allclose(beam.momenta, expected[:, 1:6:2].T, rtol=1e-7, atol=0)
    # Cheetah gives each particle the reference velocity here.
    np.testing.assert_allclose(beam.at_time(0.0).z, expected[:, 4], rtol=0.06, atol=0)
    assert abs(beam.total_charge) == pytest.approx(1e-10 * 499 / 500, rel=1e-12, abs=0)
    theirs.particles = theirs.particles.expand(3, -1, -1)
    with pytest.raises(ValueError, match="batch"):
        ak.as_beam(theirs)


@pytest.mark.parametrize("backend", ["h5py", "openpmd-api"])
def test_one_iteration_of_the_viewer(backend, tmp_path):
    viewer = pytest.importorskip("openpmd_viewer")
    beam = ak.read_beam(EXAMPLES / "warpx_rz", "protons")
    ak.write_beam(beam, tmp_path / "beam_0.h5")
    series = viewer.OpenPMDTimeSeries(str(tmp_path), backend=backend)
    for particles in (series, (series, 0), tmp_path):
        np.testing.assert_array_equal(ak.as_beam(particles).z, beam.z)
    with pytest.raises(ValueError, match="no iteration 3"):
        ak.as_beam((series, 3))
    with pytest.raises(ValueError, match="not list"):
        ak.as_beam([1.0])
