"""Each fault of real scans, put on profiles whose true rms sizes are known."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from scan_models import FAULTS, Model, add_ghost, fitted_twiss

from openpmd_axikde.profiles import Readout, fit_readouts, model_of
from openpmd_axikde.scans import clean_scan, read_scan
from openpmd_axikde.scans.cleaning.cleaned import clean_wires
from openpmd_axikde.scans.settings import Cleaning, DetectorSettings
from openpmd_axikde.scans.trace import Trace

POINTS = DetectorSettings(sampling="point")


@pytest.fixture
def clean(tmp_path):
    return lambda model, *shots: clean_scan(read_scan(model.write(tmp_path, shots)))


def size_errors(model, cleaned):
    return np.array(
        [one.rms / model.projection(int(one.step), one.plane)[3] - 1 for one in cleaned.profiles]
    )


def named(cleaned, kind):
    return {action.name for action in cleaned.actions if action.kind == kind}


def gaussian(position, seed, noise=0.005):
    """A unit Gaussian at `position`, which is in its σ."""
    scatter = np.random.default_rng(seed).normal(0, noise, len(position))
    return np.exp(-0.5 * position**2) + scatter


def clean_many(samples, degrees=None):
    """The profiles and the actions of x wires at these phase advances."""
    traces = [
        Trace(step=str(step), plane="x", position=position, signal=signal)
        for step, (position, signal) in enumerate(samples)
    ]
    phases, actions = np.radians(degrees or [0] * len(traces)), []
    rows = np.c_[np.cos(phases), np.sin(phases), np.zeros((len(phases), 2))]
    return clean_wires(
        traces, Cleaning(), POINTS, lambda step, _: (rows[int(step)], 0), actions
    ), actions


def clean_one(position, signal, **options):
    trace = Trace(step="1", plane="x", position=position, signal=signal)
    (profile,) = clean_wires([trace], Cleaning(**options), POINTS, lambda *_: (np.ones(4), 0), [])
    return profile


@pytest.mark.parametrize("name", FAULTS)
def test_sizes_survive_each_fault(clean, name):
    model = FAULTS[name]
    cleaned = clean(model)
    errors = size_errors(model, cleaned)
    assert len(errors) == 16
    assert abs(errors.mean()) < 0.025
    assert np.abs(errors).max() < 0.08


def test_a_sound_scan_gets_only_routine_actions(clean):
    for seed in range(2):
        kinds = {action.kind for action in clean(Model(seed=seed)).actions}
        assert kinds <= {"baseline", "noise", "gain", "centre", "crop"}


@pytest.mark.parametrize("beam", ["beamlet", "twin"])
def test_a_beamlet_is_no_ghost_though_it_is_as_faint(clean, beam):
    cleaned = clean(Model(beam=beam, window=(-8, 8), points=100, sigma_delta=0, planes="xyu"))
    assert named(cleaned, "beamlets")
    assert not named(cleaned, "ghosts") | named(cleaned, "holes")


def test_ghosts_are_reported_and_can_be_kept(clean):
    model = FAULTS["ghosts"]
    assert len(named(clean(model), "ghosts")) == 16
    assert size_errors(model, clean(model.but(settings="[cleaning]\nghosts = false"))).min() > 0.2
    kept = named(clean(model.but(settings='[cleaning]\nkeep = ["3 y"]')), "beamlets")
    assert "3 y" in kept


def test_ghosts_on_diagonal_wires(clean):
    assert len(named(clean(FAULTS["ghosts"].but(planes="xyu")), "ghosts")) == 24


@pytest.mark.parametrize("haunted", [[3], range(8)])
@pytest.mark.parametrize("height", [0.015, 0.05])
def test_ghosts_that_bunched_phase_advances_could_hide(haunted, height):
    position = np.linspace(-12, 12, 128)
    ghosts = [
        (step in haunted) * height * gaussian(position - 8 * (-1) ** (step // 2), 0, noise=0)
        for step in range(8)
    ]
    samples = [(position, gaussian(position, k, 0.003) + ghost) for k, ghost in enumerate(ghosts)]
    profiles, _ = clean_many(samples, [24, 34, 45, 110, 22, 27, 29, 30])
    np.testing.assert_allclose([one.rms for one in profiles], 1, rtol=0, atol=0.05)


@pytest.mark.parametrize("verdict", ["beamlets", "ghosts"])
def test_the_other_profiles_moments_judge_a_peak_that_one_profile_shows(verdict):
    """The profile at the waist looks from a direction of its own; the others hide a beamlet."""
    phases, position, samples = [-12, -7, -2, 3, 8, 13, 90], np.linspace(-12, 12, 128), []
    for step, phase in enumerate(phases):
        centre = 7 * np.sin(np.radians(phase)) if verdict == "beamlets" or phase == 90 else 0
        second = 0.04 * gaussian((position - centre) / 0.8, 0, noise=0)
        samples.append((position, gaussian(position, step, 0.002) + second))
    _, actions = clean_many(samples, phases)
    assert [action.name for action in actions if action.kind == verdict] == ["6 x"]


def test_a_faint_beamlet_among_ghosts_of_its_height(clean):
    model = Model(beam="beamlet", window=(-13, 13), points=200, noise=0.002, faults=(add_ghost,))
    cleaned = clean(model)
    assert len(named(cleaned, "ghosts")) == 16
    assert {"1 x", "2 x"} <= named(cleaned, "beamlets")
    assert np.abs(size_errors(model, cleaned)).mean() < 0.03


def test_a_halo_under_the_noise_of_each_profile_is_found_in_all(clean):
    parts = [(0.94, (0, 0, 0, 0), 1.0), (0.06, (0, 0, 0, 0), 3.0)]
    model = Model(beam=parts, steps=12, window=(-8, 8), points=100, noise=0.007, sigma_delta=0)
    errors = size_errors(model, clean(model))
    assert abs(errors.mean()) < 0.035
    assert errors.std() < 0.03
    alone = size_errors(model, clean(model.but(settings="[cleaning]\nhalo = false")))
    assert alone.min() < -0.1


def test_the_emittance_grows_smoothly_with_the_halo(tmp_path):
    ratios = []
    for share in np.linspace(0, 0.06, 5):
        parts = [(1 - share, (0, 0, 0, 0), 1.0), (share, (0, 0, 0, 0), 2.8)]
        model = Model(beam=parts, window=(-8, 8), points=80)
        found, low, high = fitted_twiss(model.write(tmp_path))[0, :, 0] / model.emittances()[0]
        assert low < 1.01 and high > 0.99
        ratios.append(found)
    assert np.abs(np.diff(ratios)).max() < 0.07


def test_the_pedestals_of_single_scanners_are_no_halo(tmp_path):
    def add_pedestal(position, signal, rms, rng):
        shape = np.exp(-np.abs(position - position[signal.argmax()]) / (rng.uniform(4, 7) * rms))
        return position, signal + rng.choice([0, 0.003, 0.01]) * signal.max() * shape

    model = Model(steps=4, window=(-15, 15), points=90, noise=5e-4, faults=(add_pedestal,))
    found, _, high = fitted_twiss(model.write(tmp_path))[:, :, 0].T / model.emittances()
    np.testing.assert_allclose(found, 1, rtol=0, atol=0.02)
    assert np.all(high > 1.05)  # the other reading


def test_pedestals_that_are_alike_are_no_halo_either():
    position = np.linspace(-20, 20, 100)
    pedestal = 0.002 * np.exp(-np.abs(position) / 4.5)
    samples = [(position, gaussian(position, seed, noise=3e-4) + pedestal) for seed in range(12)]
    np.testing.assert_allclose([one.rms for one in clean_many(samples)[0]], 1, rtol=0, atol=0.015)


@pytest.mark.parametrize("sign", [1, -1])
def test_saturated_samples_are_found_and_left_as_read(clean, sign):
    model = Model(faults=(lambda u, signal, *_: (u, sign * np.minimum(signal, 400)),))
    cleaned = clean(model)
    assert len(named(cleaned, "saturation")) == 16
    assert np.abs(size_errors(model, cleaned)).max() < 0.02
    profile = cleaned.profiles[0]
    assert profile.raw.max() * profile.model.area == pytest.approx(400, abs=1e-6)


def test_the_flat_halo_of_a_shell_is_not_continued_like_a_gaussian():
    position = np.linspace(-10, 10, 101)
    shell = 0.025 * np.sqrt(np.maximum(1 - (position / 6) ** 2, 0))
    truth = gaussian(position, 0, noise=0) + shell
    profiles, _ = clean_many([(position, gaussian(position, seed) + shell) for seed in range(20)])
    rms = np.sqrt(np.average(position**2, weights=truth))
    assert np.mean([one.rms for one in profiles]) == pytest.approx(rms, rel=0.035)


@pytest.mark.parametrize("beam", ["gaussian", "skewed", "twin"])
def test_no_halo_is_invented(clean, beam):
    for seed, reach in enumerate([3.5, 5, 7, 10]):
        model = Model(beam=beam, window=(-reach, reach), seed=seed)
        assert size_errors(model, clean(model)).mean() < 0.01


@pytest.mark.parametrize("stuck", [0, 0.03])
def test_a_stuck_run_on_a_flank_is_a_dropout(stuck):
    position = np.arange(-8, 8, 0.4)
    signal = 0.02 + gaussian(position, 0)
    signal[23:27] = stuck
    profile = clean_one(position, signal)
    assert np.isinf(profile.error).sum() == 4
    assert profile.rms == pytest.approx(1, rel=0.06)


def test_a_missed_pulse_on_a_steep_flank():
    position = np.arange(-12, 12, 0.55)
    signal = gaussian(position, 0, noise=2e-4) * (np.arange(len(position)) != 17)
    profile = clean_one(position, signal)
    assert np.flatnonzero(np.isinf(profile.error)).tolist() == [17]
    assert profile.rms == pytest.approx(1, rel=0.005)


def test_a_spike_beside_a_barely_resolved_beam():
    position = np.arange(-12, 12, 0.7)
    signal = gaussian(position, 0) + 2 * (np.arange(len(position)) == 28)
    assert clean_one(position, signal).rms == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("reach", [1.8, 2.1, 2.5])
def test_a_window_that_cuts_both_flanks(reach):
    position = np.arange(-reach, reach + 0.01, 0.1)
    profiles, _ = clean_many([(position, 0.01 + gaussian(position, seed)) for seed in range(30)])
    errors = np.abs([one.rms - 1 for one in profiles])
    assert np.quantile(errors, 0.8) < 0.03
    assert errors.max() < (0.12 if reach < 2 else 0.03)


def test_an_exponential_tail_is_followed_under_the_noise():
    """sech(πu/2) has a unit variance, a tenth of it where the signal is under twice the noise."""
    position = np.linspace(-6, 6, 81)
    shape = 1 / np.cosh(np.pi * position / 2)
    samples = [(position, shape + gaussian(position + 100, seed)) for seed in range(12)]
    assert np.mean([one.rms for one in clean_many(samples)[0]]) == pytest.approx(1, rel=0.03)


def test_a_dropout_hides_no_spike_beside_it():
    position = np.linspace(-5, 5, 51)
    signal = gaussian(position, 0)
    signal[[27, 29]] = 0, 4
    assert clean_one(position, signal).rms == pytest.approx(1, rel=0.01)


def test_the_order_of_the_profiles_changes_no_halo():
    position = np.linspace(-9, 9, 91)
    halo = 0.02 * np.exp(-0.5 * (position / 2.6) ** 2)
    readouts = [
        Readout(
            axes=[position],
            signal=gaussian(position, seed) + halo,
            error=0 * position,
            resolution=np.zeros(1),
            background=seed > 0,
        )
        for seed in range(5)
    ]
    forward, backward = (
        [model_of(fit).rms for fit in fit_readouts(readouts[::step])][::step] for step in (1, -1)
    )
    np.testing.assert_allclose(forward, backward, rtol=1e-6, atol=0)


def test_the_ends_of_a_coarse_tight_window_are_no_dropouts():
    position = np.arange(-2, 2.1, 0.4)
    assert np.isfinite(clean_one(position, gaussian(position, 0)).error).all()


@pytest.mark.parametrize("power", [0.5, 1.5])
def test_a_hard_edge_does_not_push_the_baseline_down(power):
    """A KV beam and a waterbag project to (1 − u²)^p, whose variance is 1/(2p + 3)."""
    position = np.linspace(-1.9, 1.9, 61)
    shape = np.maximum(1 - position**2, 0) ** power
    samples = [(position, shape + gaussian(position + 100, seed)) for seed in range(20)]
    sizes = [one.rms for one in clean_many(samples)[0]]
    np.testing.assert_allclose(sizes, (2 * power + 3) ** -0.5, rtol=0.025, atol=0)


@pytest.mark.parametrize("power", [0, 0.5, 1])
@pytest.mark.parametrize("noise", [5e-4, 2e-3])
def test_nor_does_it_in_a_tight_window_with_little_noise(power, noise):
    for count in (41, 77, 101):
        position = np.linspace(-1.6, 1.7, count)
        shape = np.maximum(1 - position**2, 0) ** power * (np.abs(position) < 1)
        profile = clean_one(position, shape + gaussian(position + 100, count, noise))
        assert profile.rms**2 == pytest.approx(np.cov(position, aweights=shape, ddof=0), rel=0.06)


def test_a_pedestal_that_is_level_across_a_tight_window_is_no_halo():
    position = np.linspace(-1.9, 1.9, 81)
    beam = 1 / (1 + np.exp((np.abs(position) - 0.85) / 0.06))
    pedestal = 0.004 * np.exp(-((position / 2.2) ** 4))
    samples = [(position, beam + pedestal + gaussian(position + 100, k, 5e-4)) for k in range(12)]
    rms = np.sqrt(np.average(position**2, weights=beam))
    np.testing.assert_allclose([one.rms for one in clean_many(samples)[0]], rms, rtol=0.02, atol=0)


def test_a_cut_off_halo_is_no_sloping_baseline():
    position = np.arange(-5, 40, 0.2)
    halo = 0.1 * gaussian(position / 3, 0, noise=0)
    profile = clean_one(position, gaussian(position, 0, noise=0.001) + halo + 0.05)
    assert profile.rms == pytest.approx(np.sqrt((1 + 0.3 * 9) / 1.3), rel=0.07)


def test_a_dropout_in_a_barely_resolved_beam():
    position = np.arange(-10, 10.1, 0.6)
    signal = gaussian(position, 0, noise=0.001)
    signal[signal.argmax()] = 0
    profile = clean_one(position, signal)
    assert np.isinf(profile.error).sum() == 1
    assert profile.rms == pytest.approx(1, rel=0.04)


def test_a_narrow_profile_takes_the_flicker_of_the_others():
    rng = np.random.default_rng(0)
    positions = [np.arange(-8, 8, step) for step in (0.1, 0.1, 0.1, 0.7)]
    samples = [(u, gaussian(u, 0, noise=1e-4) * rng.normal(1, 0.05, len(u))) for u in positions]
    narrow = clean_many(samples)[0][-1]
    assert narrow.error.max() / narrow.signal.max() == pytest.approx(0.05, rel=0.4)


def test_nine_samples_are_a_profile_and_specks_of_noise_are_not():
    wide, short = np.linspace(-5, 5, 64), np.linspace(-5, 5, 9)
    twin = gaussian(short / 0.7 + 1.8, 0) + 0.5 * gaussian(short / 0.7 - 1.8, 1)
    spike = gaussian(wide + 100, 2, noise=0.001) + 0.8 * (np.arange(64) == 20)
    scrap = np.array([0, 0.02, 0.04, 0.05, 0.04, 0.02, 0])
    samples = [(wide, gaussian(wide, seed)) for seed in range(6)]
    _, actions = clean_many([*samples, (short, twin), (wide, spike), (wide[:7], scrap)])
    assert [action.name for action in actions if action.kind == "dead"] == ["7 x", "8 x"]


def test_dead_channels_empty_shots_and_low_gains(clean):
    model, rng = Model(), np.random.default_rng(0)
    shots = [model.traces(shot) for shot in range(3)]
    shots[1][2, "x"][1][:] = 20 + 4 * rng.normal(size=model.points)
    shots[2][3, "x"] = tuple(values[30:33] for values in shots[2][3, "x"])
    for shot in shots:
        shot[5, "y"][1][:] = 0
        shot[6, "y"][1][:] *= 1e-3
    cleaned = clean(model, *shots)
    dead = {"2 x shot 1", "3 x shot 2", "5 y shot 0", "5 y shot 1", "5 y shot 2"}
    assert named(cleaned, "dead") == dead
    counts = {profile.name: profile.shots for profile in cleaned.profiles}
    assert (counts["2 x"], counts["6 y"], len(counts)) == (2, 3, 15)
    # Each shot has its own offset, of the order of the beam's size.
    assert np.abs(size_errors(model, cleaned)).max() < 0.03


@pytest.mark.parametrize("low_gain", [0.08, 0.04])
def test_three_wires_on_a_fork(low_gain):
    """Each wire picks up the others; one diagonal is alive at a low gain and one is dead."""
    travel, rng, traces = np.arange(0, 128e-3, 5e-4), np.random.default_rng(0), []
    wires = {"y": (0.02, 3e-3, 0.5**0.5), "u": (0.06, 4e-3, 1.0), "x": (0.1, 5e-3, 0.5**0.5)}
    peaks = {
        plane: np.exp(-0.5 * ((travel - centre) * scale / sigma) ** 2)
        for plane, (centre, sigma, scale) in wires.items()
    }
    for step, gain in (("live", low_gain), ("dead", 0.0)):
        for plane, (_, _, scale) in wires.items():
            pickup = sum(peak for other, peak in peaks.items() if other not in (plane, "u"))
            signal = peaks[plane] * (gain if plane == "u" else 1) + 0.005 + 0.03 * pickup
            counts = np.round(1600 * signal + 0.4 * rng.normal(size=len(travel)))
            labels = {"step": step, "plane": plane, "travel_scale": 1 / scale}
            traces.append(Trace(**labels, position=scale * travel, signal=counts))
    profiles = clean_wires(traces, Cleaning(), POINTS, lambda *_: (np.ones(4), 0), [])
    assert [one.name for one in profiles] == ["live y", "live u", "live x", "dead y", "dead x"]
    for profile in profiles:
        assert profile.rms == pytest.approx(wires[profile.plane][1], rel=0.03)


def test_sweeps_in_one_trace_are_shots(clean):
    model = Model()
    first, second = model.traces(0), model.traces(1)
    joined = {
        name: tuple(
            np.r_[up, down[::-1]] for up, down in zip(first[name], second[name], strict=True)
        )
        for name in first
    }
    for position, _ in joined.values():  # backlash of a tenth of the window
        up, down = np.split(position, 2)
        down += up.mean() - down.mean() + 0.1 * np.ptp(up)
    cleaned = clean(model, joined)
    assert {profile.shots for profile in cleaned.profiles} == {2}
    assert np.abs(size_errors(model, cleaned)).max() < 0.03


def test_sweeps_with_windows_of_their_own_are_shots():
    windows = [np.linspace(-4, 4, 40), np.linspace(-6, 6, 90), np.linspace(-5, 4, 50)]
    position = np.concatenate([u + offset for u, offset in zip(windows, [0, 3, -2], strict=True)])
    profile = clean_one(position, gaussian(np.concatenate(windows), 0))
    assert profile.shots == 3
    assert profile.rms == pytest.approx(1, rel=0.02)


def test_the_top_of_a_narrow_peak_on_shoulders_is_no_spike():
    position = np.arange(-20.0, 21)
    signal = np.pad([0.01, 0.05, 0.22, 0.5, 1, 0.36, 0.2, 0.04, 0.01], 16)
    assert np.isfinite(clean_one(position, signal).error).all()


def test_exclusions(clean):
    cleaned = clean(Model(settings='[cleaning]\nexclude = [3, "4 Y", "5 x 0"]'))
    assert named(cleaned, "exclude") == {"3 x shot 0", "3 y shot 0", "4 y shot 0", "5 x shot 0"}
    assert len(cleaned.profiles) == 12
    with pytest.raises(ValueError, match=r'"9 x" in \[cleaning\] names no profile'):
        clean(Model(settings='[cleaning]\nexclude = "9 x"'))


def test_with_every_action_off_only_the_gain_changes():
    position, signal = Model().traces()[0, "x"]
    signal[30] = 0
    off = dict.fromkeys(["baseline", "centre", "holes", "ghosts", "halo", "dead", "crop"], False)
    profile = clean_one(position, signal, noise=0.02, **off)
    np.testing.assert_allclose(profile.position, position, rtol=0, atol=1e-12)
    peak = profile.signal.max()
    np.testing.assert_allclose(profile.signal / peak, signal / signal.max(), rtol=0, atol=1e-9)
    np.testing.assert_allclose(profile.error / peak, 0.02, rtol=0, atol=1e-4)


def test_noise_is_measured_and_keeps_its_sign(clean):
    profiles = clean(Model(points=200, noise=0.01)).profiles
    levels = [np.median(profile.error) / profile.signal.max() for profile in profiles]
    assert np.mean(levels) == pytest.approx(0.01, rel=0.1)
    assert all(profile.signal.min() < 0 for profile in profiles)


def test_a_beam_one_sample_wide_is_not_turned_over():
    for seed in range(20):
        signal = gaussian((np.arange(30) - 12) / 0.6, seed, noise=0.01)
        assert clean_one(1e-3 * np.arange(30), signal).centroid == pytest.approx(12e-3, abs=5e-4)


def test_a_flat_top_in_a_tight_window_keeps_its_edges():
    position = np.linspace(-3e-3, 3e-3, 37)
    noise = 0.005 * np.random.default_rng(1).normal(size=37)
    profile = clean_one(position, 0.05 + (np.abs(position) < 1.75e-3) + noise)
    assert profile.rms == pytest.approx(1.75e-3 / np.sqrt(3), rel=0.03)


@settings(max_examples=20)
@given(
    gain=strategies.sampled_from([1e-12, -1.0, 3.0, 1e9]),
    level=strategies.floats(-3, 3),
    offset=strategies.floats(-0.1, 0.1),
    scale=strategies.sampled_from([1e-4, 1.0, 10.0]),
    seed=strategies.integers(0, 100),
)
def test_gain_baseline_offset_scale_and_order_do_not_matter(gain, level, offset, scale, seed):
    position, signal = Model(beam="skewed").traces()[1, "x"]
    order = np.random.default_rng(seed).permutation(len(signal))
    plain = clean_one(position, signal)
    moved = clean_one(scale * (position + offset)[order], gain * (signal + 1e3 * level)[order])
    assert moved.rms / scale == pytest.approx(plain.rms, rel=1e-5)
    assert moved.centroid / scale - offset == pytest.approx(plain.centroid, abs=1e-5 * plain.rms)
