import hashlib
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from openpmd_viewer import OpenPMDTimeSeries
from scan_models import PROTON_BETA_GAMMA, Model
from scipy.constants import c, m_p

import openpmd_axikde as ak
from openpmd_axikde.cli.main import axikde
from openpmd_axikde.scans import template

EXAMPLE = Path(__file__).parent / "data" / "first_release"


def phase_space(beam):
    """(6, n): x, x′, y, y′, z and δ."""
    momentum = np.sqrt(beam.px**2 + beam.py**2 + beam.pz**2)
    delta = momentum / (PROTON_BETA_GAMMA * m_p * c) - 1
    return np.array([beam.x, beam.px / beam.pz, beam.y, beam.py / beam.pz, beam.z, delta])


def emittances(covariance):
    return np.sqrt([np.linalg.det(covariance[i : i + 2, i : i + 2]) for i in (0, 2)])


def invoke(*arguments):
    return CliRunner().invoke(axikde, list(map(str, arguments)))


def test_the_command_on_protons_with_dispersion(tmp_path):
    model = Model(beam="skewed")
    scan, output = model.write(tmp_path), tmp_path / "out" / "beam.h5"
    run = invoke("reconstruct", scan, "-o", output)
    assert run.exit_code == 0, run.output

    coordinates = phase_space(ak.read_beam(output))
    covariance = np.cov(coordinates)
    assert coordinates.shape == (6, 100_000)
    np.testing.assert_allclose(np.sqrt(np.diag(covariance)[4:]), [3e-3, 2e-3], rtol=0.01, atol=0)
    dispersion = covariance[:4, 5] / covariance[5, 5]
    np.testing.assert_allclose(dispersion, model.dispersion, rtol=0, atol=0.015)
    betatron = covariance[:4, :4] - np.outer(dispersion, dispersion) * covariance[5, 5]
    np.testing.assert_allclose(emittances(betatron), model.emittances(), rtol=0.03, atol=0)

    report = json.loads((tmp_path / "out/beam_report/report.json").read_text(encoding="utf-8"))
    normalised = [report[plane]["norm_emittance_m"] for plane in "xy"]
    np.testing.assert_allclose(
        normalised, PROTON_BETA_GAMMA * model.emittances(), rtol=0.03, atol=0
    )
    assert f"{1e6 * normalised[0]:.4g}" in run.output
    assert "coupling is undetermined" in run.output
    assert (tmp_path / "out/beam_report/report.png").read_bytes().startswith(b"\x89PNG")

    with h5py.File(output) as file:
        digest = hashlib.sha256((tmp_path / "profiles.csv").read_bytes()).hexdigest()
        assert json.loads(file.attrs["axikdeInputs"])["profiles.csv"] == digest
        assert json.loads(file.attrs["axikdeSettings"])["beam"]["sigma_z"] == 3e-3
        assert (file.attrs["axikdeSeed"], file.attrs["axikdeLongitudinal"]) == (0, b"assumed")
    # The report beside the beam must not confuse a reader that takes the folder.
    assert len(OpenPMDTimeSeries(str(output.parent)).get_particle(["x"], iteration=0)[0]) == 100_000


def test_a_scan_of_the_first_release_gives_its_hollow_beam():
    result = ak.reconstruct_scan(EXAMPLE / "scan.toml")
    for plane in "xy":
        assert result.report[plane]["norm_emittance_m"] == pytest.approx(0.25e-6, rel=0.03)
        assert result.report[plane]["beta_m"] == pytest.approx(1.2, rel=0.03)
    low, high = result.report["x"]["low"], result.report["x"]["high"]
    assert low["norm_emittance_m"] < 0.25e-6 < high["norm_emittance_m"]
    radius = np.hypot(result.beam.x, result.beam.y)
    core, ring = np.mean(radius < 1e-3), np.mean((radius > 2e-3) & (radius < 3e-3)) / 5
    assert core < 0.7 * ring


def test_a_prior_fills_in_for_a_plane_that_was_not_scanned(tmp_path):
    model = Model(planes="x", settings='[fit]\nmethod = "ment"\nparticles = 1000\n')
    with pytest.raises(ValueError, match="do not determine"):
        ak.reconstruct_scan(model.write(tmp_path))
    prior = "".join(f'norm_emittance_{p} = "0.3 um"\nbeta_{p} = "2 m"\n' for p in "xy")
    result = ak.reconstruct_scan(
        model.but(settings=f"{model.settings}[prior]\n{prior}").write(tmp_path)
    )
    assert len(result.beam) == 1000
    assert result.report["x"]["emittance_m"] == pytest.approx(3e-6, rel=0.03)
    assert result.report["y"]["norm_emittance_m"] == pytest.approx(0.3e-6, rel=0.03)
    assert any("on the prior: <y^2>" in caveat for caveat in result.report["caveats"])


def test_six_dimensions_find_the_energy_spread(tmp_path):
    scan = Model(steps=12, r16=2.0, settings="[fit]\ndimensions = 6").write(tmp_path)
    scan.write_text(scan.read_text().replace("sigma_delta = 0.002", "sigma_delta = 0.0015"))
    result = ak.reconstruct_scan(scan)
    assert result.report["longitudinal"]["origin"] == "partly assumed"  # nothing shows z
    assert phase_space(result.beam)[5].std() == pytest.approx(2e-3, rel=0.1)


def test_screens_measure_the_coupling(tmp_path):
    model = Model(beam="skewed", steps=5, sigma_delta=0, dispersion=(0, 0, 0, 0))
    scan, rng = model.write(tmp_path), np.random.default_rng(0)
    y, x = np.meshgrid(
        np.linspace(0.02, -0.02, 161), np.linspace(-0.025, 0.025, 201), indexing="ij"
    )
    for step, matrix in enumerate(model.matrices):
        view, image = matrix[[0, 2], :4], np.zeros(x.shape)
        for share, mean, covariance in zip(*model.parts(), strict=True):
            offsets = np.stack([x - 2e-3, y + 1e-3], axis=-1) - view @ mean
            inverse = np.linalg.inv(view @ covariance @ view.T)
            exponent = np.einsum("...i,ij,...j", offsets, inverse, offsets)
            image += share * np.sqrt(np.linalg.det(inverse)) * np.exp(-exponent / 2)
        image = 1000 * image / image.max() + 50 + 5 * rng.normal(size=x.shape)
        image[20, 20] = 4000
        np.save(tmp_path / f"screen{step}.npy", image)
    keys = '[[screens]]\nfile = "screen{step}.npy"\npixel = "0.25 mm"\n'
    scan.write_text(scan.read_text().replace('profiles = "profiles.csv"', "") + keys)
    result = ak.reconstruct_scan(scan)
    found, truth = result.reconstruction.covariance, model.covariance()
    np.testing.assert_allclose(emittances(found), model.emittances(), rtol=0.04, atol=0)
    assert found[0, 2] == pytest.approx(truth[0, 2], rel=0.2)


def test_mistakes_end_in_one_line_and_damage_nothing(tmp_path):
    scan, output = Model(steps=2).write(tmp_path), tmp_path / "beam.h5"
    output.write_text("earlier")
    for arguments, message in [
        ([scan, "-o", output], "do not determine"),
        ([scan, "-o", output, "--code", "madx"], "unknown code"),
        ([scan, "-o", tmp_path / "profiles.csv"], "would overwrite the input"),
        ([tmp_path / "none.toml"], "none.toml"),
    ]:
        run = invoke("reconstruct", *arguments)
        assert run.exit_code == 1
        assert message in run.output
    assert output.read_text() == "earlier"


def test_the_template_command_overwrites_nothing(tmp_path):
    path = tmp_path / "scan.toml"
    assert invoke("template").output == template()
    assert invoke("template", "-o", path).exit_code == 0
    assert path.read_text(encoding="utf-8") == template()
    assert "exists already" in invoke("template", "-o", path).output


def test_a_dispersion_that_one_plane_has_no_room_for_is_refused(tmp_path):
    scan = Model().write(tmp_path)
    scan.write_text(scan.read_text().replace('dispersion_x = "0.6 m"', 'dispersion_x = "6 m"'))
    with pytest.raises(ValueError, match="narrower than their known spread"):
        ak.reconstruct_scan(scan)
