"""Screens with the faults of real cameras. The true sizes are those of Gaussian mixtures."""

import numpy as np
import pytest
from PIL import Image
from scan_models import PIXELS, SCREEN_FAULTS, fitted_twiss

import openpmd_axikde as ak

PLAIN = SCREEN_FAULTS["noise of 1%"].but(steps=4)


def size_errors(model, cleaned):
    exact = model.but(sigma_delta=0)
    return [
        rms / exact.projection(int(screen.step), plane)[3] - 1
        for screen in cleaned.screens
        for plane, rms in zip("xy", screen.model.rms, strict=True)
    ]


@pytest.mark.parametrize("name", SCREEN_FAULTS)
def test_the_emittance_survives_each_fault(tmp_path, name):
    model = SCREEN_FAULTS[name]
    found, low, high = fitted_twiss(model.write_screens(tmp_path))[:, :, 0].T / model.emittances()
    np.testing.assert_allclose(found, 1, rtol=0, atol=0.04)
    assert np.all((low < 1.005) & (high > 0.995) & (high < 1.2 * low))


def test_clipped_pixels_keep_their_readings_and_count_for_nothing(tmp_path):
    model = SCREEN_FAULTS["saturated twice over"].but(steps=3)
    screen = ak.clean_scan(ak.read_scan(model.write_screens(tmp_path))).screens[1]
    assert screen.image.max() == pytest.approx(500, abs=10)
    assert screen.model.beam.max() == pytest.approx(1000, abs=40)
    assert np.isinf(screen.error.flat[screen.image.argmax()])


def test_pixels_under_a_threshold_stay_dark_and_count_for_nothing(tmp_path):
    model = SCREEN_FAULTS["5% subtracted and clipped"].but(steps=3)
    screen = ak.clean_scan(ak.read_scan(model.write_screens(tmp_path))).screens[1]
    assert (screen.image[0, 0], screen.error[0, 0]) == (0, np.inf)
    assert screen.model.beam.max() == pytest.approx(1000, abs=40)


def cleaned_sizes(folder, images):
    """Of (clean, measured) pairs: the sizes that cleaning finds, over direct sums of the first."""
    scan = PLAIN.write_screens(folder)
    for step, (_, image) in enumerate(images):
        np.save(folder / f"screen_{step}.npy", image)
    found = [screen.model.rms for screen in ak.clean_scan(ak.read_scan(scan)).screens]
    direct = [
        [np.cov(np.arange(len(clean)), aweights=clean.sum(axis), ddof=0) for axis in (0, 1)]
        for clean, _ in images
    ]
    return found / (PLAIN.pixel * np.sqrt(np.array(direct) - 1 / 12))


def histogram(x, y):
    return np.histogram2d(y, x, [np.arange(-50, 51)] * 2)[0]


@pytest.mark.parametrize("dimension", [4, 6])
def test_the_zeros_around_a_hard_edge_are_no_threshold(tmp_path, dimension):
    """Points on a sphere in 4D are a KV beam, and in 6D their shadow is a waterbag."""
    points = np.random.default_rng(0).normal(size=(dimension, 200_000))
    x, y = points[:2] / np.linalg.norm(points, axis=0)
    images = [2 * [histogram(a * x, b * y)] for a, b in [(30, 8), (15, 15), (6, 25), (20, 35)]]
    np.testing.assert_allclose(cleaned_sizes(tmp_path, images), 1, rtol=0, atol=0.015)


@pytest.mark.parametrize("shape", ["disc", "waterbag"])
def test_a_hard_edge_on_a_noisy_camera_gets_no_halo(tmp_path, shape):
    rng, (y, x) = np.random.default_rng(0), np.indices((120, 120)) - 59.5
    radii = [np.hypot(x / a, y / b) for a, b in ((20, 30), (28, 16), (14, 24), (32, 26))]
    beams = [1000 * (r < 1) * (1 if shape == "disc" else 1 - r * r) for r in radii]
    images = [(beam, 30 + beam + rng.normal(0, 2, beam.shape)) for beam in beams]
    np.testing.assert_allclose(cleaned_sizes(tmp_path, images), 1, rtol=0, atol=0.015)


def test_the_shot_noise_of_a_histogram_is_no_threshold(tmp_path):
    rng = np.random.default_rng(0)
    images = [2 * [histogram(*rng.normal(0, size, (2, 50_000)))] for size in (3, 5, 7, 9)]
    np.testing.assert_allclose(cleaned_sizes(tmp_path, images), 1, rtol=0, atol=0.015)


def test_a_beamlet_as_thin_as_a_speck_is_kept(tmp_path):
    model = PLAIN.but(beam=[(0.97, np.zeros(4), 1.0), (0.03, np.array([4, 0, 3, 0]), 0.1)])
    model = model.but(span=140, noise=0.003, pixel=3e-4)
    found = fitted_twiss(model.write_screens(tmp_path))[:, 0, 0]
    np.testing.assert_allclose(found, model.emittances(), rtol=0.03, atol=0)


def test_a_beam_that_never_changes_is_no_fixed_light(tmp_path):
    rng, beam = np.random.default_rng(0), PLAIN.but(noise=0).images()[1] - 50
    images = [(beam, 50 + beam + rng.normal(0, 5, beam.shape)) for _ in range(4)]
    np.testing.assert_allclose(cleaned_sizes(tmp_path, images), 1, rtol=0, atol=0.015)


def test_a_long_thin_tail_is_neither_cropped_nor_stray_light(tmp_path):
    rng, images = np.random.default_rng(0), []
    g = rng.normal(size=(3, 400_000))
    for size in (1.2, 1.6, 2.5, 3):
        x = size * (g[0] + (g[2] > 1) * rng.triangular(0, 0, 20, len(g[0]))) - 30
        clean = histogram(x, 2 * g[1] + 0.3 * (x + 30))
        images.append((clean, 1000 * clean / clean.max() + rng.normal(50, 2, clean.shape)))
    np.testing.assert_allclose(cleaned_sizes(tmp_path, images), 1, rtol=0, atol=0.04)


def test_an_excluded_screen_is_predicted_along_both_axes(tmp_path):
    model = PLAIN.but(steps=6, settings='[cleaning]\nexclude = ["2"]\n[fit]\nparticles = 100')
    rows = ak.reconstruct_scan(model.write_screens(tmp_path)).report["predictions"]
    exact = [model.but(sigma_delta=0).projection(2, plane)[3] for plane in "xy"]
    for key in ("measured_rms_m", "predicted_rms_m"):
        np.testing.assert_allclose([row[key] for row in rows], exact, rtol=0.01, atol=0)


def test_background_frames_take_out_a_fixed_pattern(tmp_path):
    pattern = 300.0 * (np.random.default_rng(1).random((PIXELS, PIXELS)) < 0.3)
    model = PLAIN.but(faults=(lambda image: image + pattern,))
    np.save(tmp_path / "dark.npy", [pattern + 49, pattern + 51])
    cleaned = ak.clean_scan(ak.read_scan(model.write_screens(tmp_path, 'background = "dark.npy"')))
    np.testing.assert_allclose(size_errors(model, cleaned), 0, rtol=0, atol=0.015)
    assert np.median(cleaned.screens[0].error) < 15


@pytest.mark.parametrize("suffix", ["tif", "npy"])
def test_each_page_of_a_stack_is_a_shot(tmp_path, suffix):
    scan = PLAIN.write_screens(tmp_path)
    empty = 50 + np.random.default_rng(0).normal(0, 10, (PIXELS, PIXELS)).round()
    for step, (first, second) in enumerate(zip(PLAIN.images(), PLAIN.images(1), strict=True)):
        stack = np.clip([empty, first, np.roll(second, 5, axis=0)], 0, None).astype(np.uint16)
        np.save(tmp_path / f"screen_{step}.npy", stack)
        pages = list(map(Image.fromarray, stack))
        pages[0].save(tmp_path / f"screen_{step}.tif", save_all=True, append_images=pages[1:])
    scan.write_text(scan.read_text().replace(".npy", f".{suffix}"))
    cleaned = ak.clean_scan(ak.read_scan(scan))
    assert [screen.shots for screen in cleaned.screens] == [2] * 4
    np.testing.assert_allclose(size_errors(PLAIN, cleaned), 0, rtol=0, atol=0.015)


def test_a_background_of_another_size_is_refused(tmp_path):
    np.save(tmp_path / "dark.npy", np.zeros((20, 30)))
    with pytest.raises(ValueError, match=r"dark.npy has 30 × 20 pixels"):
        ak.read_scan(PLAIN.write_screens(tmp_path, 'background = "dark.npy"'))
