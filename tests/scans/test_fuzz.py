"""Damaged files and odd signals give a result or a ValueError or OSError, never another fault."""

import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from openpmd_axikde.scans import clean_scan, read_scan, template
from openpmd_axikde.scans.cleaning.cleaned import clean_screens, clean_wires
from openpmd_axikde.scans.settings import Cleaning, DetectorSettings
from openpmd_axikde.scans.trace import Image, Trace

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CASES = 150
BINS = DetectorSettings(sampling="bin")
DATA = Path(__file__).parent / "data"
PEAK = [(x, round(100 * np.exp(-x * x / 8))) for x in range(-8, 9)]
WORDS = [*',;\t\n"()[]#=.-_ %', "", "nan", "inf", "1e308", "-1e-320", "0", "x", "u", "µ", "²", "\0"]
WORDS += ["position", "signal", "step", "shot", "error", "R16", "use", "{step}", "true", "[fit]"]
SAMPLES = {
    "long": (
        "profiles.csv",
        "step,shot,plane,position_mm,signal,error\n"
        + "".join(f"1,0,x,{x},{y},1\n" for x, y in PEAK),
    ),
    "wide": (
        "profiles.csv",
        "Position (mm);x_1;y_1\n" + "".join(f"{x},5;{y};{y}\n" for x, y in PEAK),
    ),
    "pta": (
        "profiles.csv",
        "1\nName\tX Fit\nPosition\tX Raw\tY Raw\tZ Raw\n---\n"
        + "".join(f"{x}\t{y}\t0\t{y}\t{x}\t{x}\t{x}\n" for x, y in PEAK),
    ),
    "matrices": ("optics.csv", "step,use,R11,R12,R21,R22,R33,R34,R43,R44\n1,1,1,2,0,1,1,2,0,1\n"),
    "quadrupole": ("optics.csv", "step,gradient_T/m\n1,0.5\n2,-1\n"),
    "tfs": ("optics.csv", (DATA / "twiss.tfs").read_text()[-3500:].split("\n", 1)[1]),
}


def damage(text, rng):
    for _ in range(rng.randint(1, 4)):
        start = int(len(text) * rng.random() ** 2)  # headers matter most
        length = rng.choice([0, 0, 1, 1, 3, 10, 60])
        piece = rng.choice(WORDS) if rng.random() < 0.85 else 2 * text[start : start + length]
        text = text[:start] + piece + text[start + length :]
    return text


def is_sound(profile):
    finite = np.isfinite([*profile.position, *profile.signal, profile.rms, profile.size_error])
    return finite.all() and (profile.error > 0).all() and (np.diff(profile.position) > 0).all()


@pytest.mark.parametrize("kind", SAMPLES)
def test_damaged_tables(read, kind):
    name, sample = SAMPLES[kind]
    keys = {"quadrupole": {"length": "0.1 m", "drift": "1 m"}} if kind == "quadrupole" else {}
    rng, accepted = random.Random(kind), 0
    for _ in range(CASES):
        with suppress(ValueError, OSError):
            scan = read({name: damage(sample, rng)}, u_angle="45 deg", **keys)
            for places in scan.optics.places.values():
                assert all(
                    np.isfinite(one.lattice.between(-1, one.end).matrices).all()
                    for one in places
                    if one
                )
            if name == "profiles.csv":
                assert all(map(is_sound, clean_scan(scan).profiles))
            accepted += 1
    assert 0 < accepted < CASES


def test_damaged_settings(read, tmp_path):
    read()
    rng, accepted = random.Random(0), 0
    lines = [line.split(" # ")[0].strip() for line in template().splitlines()]
    for _ in range(2 * CASES):
        chosen = [
            line.removeprefix("# ") if line.startswith("# [") and rng.random() < 0.1 else line
            for line in lines
        ]
        row = rng.randrange(len(chosen))
        chosen[row] = damage(chosen[row].removeprefix("# "), rng)
        (tmp_path / "scan.toml").write_text("\n".join(chosen), encoding="utf-8")
        with suppress(ValueError, OSError):
            assert read_scan("scan.toml").settings.beam.beta_gamma > 0
            accepted += 1
    assert 0 < accepted < 2 * CASES


def odd_signal(rng, count):
    x = np.linspace(-1, 1, count)
    parts = [
        np.exp(-(((x - rng.uniform(-1.2, 1.2)) / 10 ** rng.uniform(-2.5, 0.3)) ** 2)),
        rng.normal(size=count),
        rng.random(count) < 0.05,
        x > rng.uniform(-1, 1),
        x,
    ]
    signal = sum(part * rng.choice([0, 0, 1, -1, 0.01, 30]) for part in parts)
    return np.round(3 * signal) if rng.random() < 0.3 else signal.astype(float)


def odd_options(rng):
    names = ["baseline", "centre", "holes", "ghosts", "dead", "crop"]
    return Cleaning(**{name: rng.random() < 0.8 for name in names})


def test_odd_signals_are_cleaned_or_left_out():
    rng, cleaned = np.random.default_rng(0), []
    for _ in range(CASES):
        traces = []
        for _ in range(rng.integers(1, 7)):
            count = rng.choice([1, 4, 5, 6, 9, 30, 200])
            position = np.arange(count) if rng.random() < 0.7 else rng.normal(size=count) ** 3
            labels = {"step": str(rng.integers(3)), "plane": "x"}
            traces.append(Trace(**labels, position=1e-3 * position, signal=odd_signal(rng, count)))
        cleaned += clean_wires(
            traces, odd_options(rng), BINS, lambda *_: (rng.integers(0, 3, 4) * 1.0, 0), []
        )
    assert cleaned
    assert all(map(is_sound, cleaned))


def test_odd_images_are_cleaned_or_left_out():
    rng, cleaned = np.random.default_rng(0), []
    for _ in range(CASES):
        shape = rng.choice([5, 8, 40, 150], 2)
        images = [
            Image(
                step="1", counts=np.outer(*(odd_signal(rng, n) for n in shape)), pixel=(1e-5, 1e-5)
            )
            for _ in range(rng.integers(1, 3))
        ]
        with suppress(ValueError):
            cleaned += clean_screens(images, odd_options(rng), BINS, [])
    assert cleaned
    assert all(np.isfinite(one.image).all() and (one.error > 0).all() for one in cleaned)


def test_find_a_strength_that_overflows(read):
    quadrupole = {"length": "0.1 m", "drift": "1 m"}
    with pytest.raises(ValueError, match="line 2"):
        read({"optics.csv": "step,gradient_T/m\n1,1e308\n"}, quadrupole=quadrupole)


def test_find_positions_that_differ_by_rounding():
    position, signal = np.array([*PEAK, (-1e-320, 100)]).T
    trace = Trace(step="1", plane="x", position=1e-3 * position, signal=signal)
    (profile,) = clean_wires([trace], Cleaning(), BINS, lambda *_: (np.ones(4), 0), [])
    assert len(profile.position) == len(PEAK)
    assert profile.rms == pytest.approx(2e-3, rel=0.02)


def test_find_a_step_is_no_beam():
    signal = np.r_[np.zeros(10), np.ones(20)]
    trace = Trace(step="1", plane="x", position=1e-3 * np.arange(30), signal=signal)
    assert not clean_wires([trace], Cleaning(), BINS, lambda *_: (np.ones(4), 0), [])


def test_find_an_image_that_sums_to_nothing():
    counts = np.zeros((8, 8))
    counts[3:5, 3:5], counts[0, 0] = 1, -4
    image = Image(step="1", counts=counts, pixel=(1e-5, 1e-5))
    assert not clean_screens([image], Cleaning(baseline=False, crop=False), BINS, [])


def test_find_a_signal_that_is_flat_once_repeats_are_averaged():
    position, signal = np.repeat(1e-3 * np.arange(6), 2), np.tile([1.0, -1.0], 6)
    trace = Trace(step="1", plane="x", position=position, signal=signal)
    assert not clean_wires([trace], Cleaning(), BINS, lambda *_: (np.ones(4), 0), [])


def test_find_a_computed_tail_that_underflows():
    position = 1e-3 * np.arange(20.0, 30.0)
    trace = Trace(step="1", plane="x", position=position, signal=np.exp(-((1e3 * position) ** 2)))
    assert not clean_wires([trace], Cleaning(), BINS, lambda *_: (np.ones(4), 0), [])
