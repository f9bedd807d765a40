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
        marginal.rms / exact.projection(int(screen.step), plane)[3] - 1
        for screen in cleaned.screens
        for plane, marginal in zip("xy", screen.model.marginals, strict=True)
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
    assert screen.model.density.max() == pytest.approx(1000, abs=40)
    assert np.isinf(screen.error.flat[screen.image.argmax()])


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
