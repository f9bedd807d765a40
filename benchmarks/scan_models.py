"""Synthetic wire and screen scans with known answers, for the benchmarks and the tests.

A beam is a mixture of Gaussians, so each profile is known in closed form.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from scipy.linalg import block_diag, expm
from scipy.ndimage import gaussian_filter
from scipy.special import ndtr
from scipy.stats import multivariate_normal

import openpmd_axikde as ak
from openpmd_axikde.scans.pipeline import measurements, stated_longitudinal
from openpmd_axikde.tomography import Uncertainty, twiss
from openpmd_axikde.tomography.detectors import build_detectors
from openpmd_axikde.tomography.problem import Problem

PIXELS = 140  # along each side of a screen
PROTON_BETA_GAMMA = 0.0730482  # at 2.5 MeV
ANGLES = {"x": 0.0, "y": np.pi / 2, "u": np.pi / 4}
TWISS = [(3e-6, 2.0, -0.8), (2e-6, 1.2, 0.5)]  # emittance, β and α of x and y
SPECIES = {"proton": "2.5 MeV", "H-": "2.5 MeV", "electron": "135 MeV"}  # and kinetic energy
# Each part's share, centre and size (or four sizes), in σ of the normalised coordinates.
BEAMS = {
    "gaussian": [(1.0, (0, 0, 0, 0), 1.0)],
    "halo": [(0.92, (0, 0, 0, 0), 1.0), (0.08, (0, 0, 0, 0), 2.5)],
    "skewed": [(0.7, (0, 0, 0, 0), 1.0), (0.3, (1.2, 0.6, -0.8, 1.0), 1.2)],
    "beamlet": [(0.96, (0, 0, 0, 0), 1.0), (0.04, (6, 4, 0, 0), 0.8)],
    "twin": [(0.6, (0, 0, 0, 0), 1.0), (0.4, (5, -3, 2, 2), 0.8)],
}


def fitted_twiss(scan):
    """Without any training: [x, y][fit, low, high][ε, β, α], with the ends of the 90% intervals."""
    cleaned = ak.clean_scan(ak.read_scan(scan))
    plane = stated_longitudinal(cleaned.scan)
    problem = Problem(build_detectors(measurements(cleaned), None, plane, False), None, False)
    fit = problem.frame.covariance
    errors = Uncertainty(problem, None, fit, 0)
    return np.array([[twiss(fit, name), *errors.interval(name)] for name in "xy"])


def rotation(emittance, beta, alpha, phase):
    """A 2×2 matrix that advances this beam's phase and leaves it with another β."""
    normalise = np.array([[1, 0], [alpha, beta]]) / np.sqrt(beta)
    cos, sin = np.cos(phase), np.sin(phase)
    size = np.sqrt(2 + np.sin(3 * phase))
    return np.diag([size, 1 / size]) @ np.array([[cos, sin], [-sin, cos]]) @ normalise


def lens_and_drift(k):
    """A 2×2 matrix: a quadrupole of 0.1 m and strength k (1/m²), then 1.5 m."""
    return np.array([[1, 1.5], [0, 1]]) @ expm(0.1 * np.array([[0, 1], [-k, 0]]))


@dataclass(frozen=True)
class Model:
    """A scan in a dispersive line, and its faults."""

    beam: str | list = "gaussian"  # one of BEAMS, or such a list of parts
    species: str = "proton"
    span: float | None = 180  # degrees of phase advance; None scans a quadrupole through its waists
    steps: int = 8
    planes: str = "xy"
    points: int = 64
    window: tuple[float, float] = (-5.0, 5.0)  # in rms sizes
    noise: float = 0.005  # of the peak
    baseline: float = 0.02  # of the peak, at most
    sigma_delta: float = 2e-3
    dispersion: tuple[float, ...] = (0.6, 0.2, 0.0, 0.0)
    r16: float = 0.8  # m, at most
    faults: tuple[Callable, ...] = ()  # each (position, signal, rms, rng) -> (position, signal)
    pixel: float = 4e-4  # m, of a screen
    offset: float = 1e-3  # m, of the beam on a screen along both axes
    seed: int = 0
    settings: str = field(default="", repr=False)  # more of scan.toml

    @cached_property
    def matrices(self):
        found = []
        for step in range(self.steps):
            phase = np.radians(self.span or 180) * step / self.steps
            planes = rotation(*TWISS[0], phase), rotation(*TWISS[1], 0.3 + 0.9 * phase)
            if self.span is None:
                k = -12 + 32 * step / (self.steps - 1)
                planes = lens_and_drift(k), lens_and_drift(-k)
            matrix = block_diag(*planes, np.eye(2))
            matrix[0, 5] = self.r16 * np.sin(1.0 + 2 * phase)
            found.append(matrix)
        return found

    def parts(self):
        """Shares, (k,), and the means, (k, 4), and covariances, (k, 4, 4), about the centroid."""
        roots = [np.sqrt(e / beta) * np.array([[beta, 0], [-alpha, 1]]) for e, beta, alpha in TWISS]
        root = block_diag(*roots)
        parts = BEAMS[self.beam] if isinstance(self.beam, str) else self.beam
        shares, centres = (np.array([part[k] for part in parts]) for k in (0, 1))
        means = (centres - shares @ centres) @ root.T
        return shares, means, np.array([root * np.square(size) @ root.T for *_, size in parts])

    def covariance(self):
        """The true betatron covariance, (4, 4)."""
        shares, means, covariances = self.parts()
        return np.tensordot(shares, covariances + means[:, :, None] * means[:, None, :], 1)

    def emittances(self):
        covariance = self.covariance()
        return np.sqrt([np.linalg.det(covariance[i : i + 2, i : i + 2]) for i in (0, 2)])

    def projection(self, step, plane):
        """The shares, means and σ of the parts on a wire, dispersion included, and their rms."""
        matrix, angle = self.matrices[step], ANGLES[plane]
        row = np.cos(angle) * matrix[0] + np.sin(angle) * matrix[2]
        spread = (row[:4] @ self.dispersion + row[5]) * self.sigma_delta
        shares, means, covariances = self.parts()
        means, variances = means @ row[:4], covariances @ row[:4] @ row[:4] + spread**2
        return shares, means, np.sqrt(variances), np.sqrt(shares @ (variances + means**2))

    def traces(self, shot=0):
        """{(step, plane): (position in m, signal)}, with offsets, gains, baselines and noise."""
        rng = np.random.default_rng([self.seed, shot])
        traces = {}
        for step in range(self.steps):
            for plane in self.planes:
                shares, means, sigmas, rms = self.projection(step, plane)
                edges = rms * (np.linspace(*self.window, self.points + 1) + rng.uniform(-0.1, 0.1))
                signal = np.diff(ndtr((edges[:, None] - means) / sigmas) @ shares)
                signal = signal / signal.max() + self.noise * rng.normal(size=self.points)
                signal = rng.uniform(500, 1000) * (signal + self.baseline * rng.uniform(-1, 1))
                position = (edges[1:] + edges[:-1]) / 2 + rng.uniform(-5e-3, 5e-3)
                for fault in self.faults:
                    position, signal = fault(position, signal, rms, rng)
                traces[step, plane] = position, signal
        return traces

    def write(self, folder, shots=None):
        """Write the scan's three files, from a list of `traces()`; return that of scan.toml."""
        folder = Path(folder)
        lines = ["step,shot,plane,position_mm,signal"]
        for shot, traces in enumerate(shots or [self.traces()]):
            for (step, plane), (position, signal) in traces.items():
                rows = zip(position, signal, strict=True)
                lines += [f"{step},{shot},{plane},{1e3 * x:.6f},{y:.4f}" for x, y in rows]
        (folder / "profiles.csv").write_text("\n".join(lines) + "\n")
        lines = ["step," + ",".join(f"R{i}{j}" for i in range(1, 7) for j in range(1, 7))]
        for step, matrix in enumerate(self.matrices):
            lines.append(f"{step}," + ",".join(f"{value:.12g}" for value in matrix.ravel()))
        (folder / "optics.csv").write_text("\n".join(lines) + "\n")
        (folder / "scan.toml").write_text(
            'profiles = "profiles.csv"\noptics = "optics.csv"\nu_angle = "45 deg"\n[beam]\n'
            f'species = "{self.species}"\nkinetic_energy = "{SPECIES[self.species]}"\n'
            'charge = "1 fC"\nsigma_z = "3 mm"\n'
            f'sigma_delta = {self.sigma_delta}\ndispersion_x = "{self.dispersion[0]} m"\n'
            f"dispersion_xp = {self.dispersion[1]}\n{self.settings}\n"
        )
        return folder / "scan.toml"

    def images(self, shot=0):
        """Each step as a camera shows it: a peak of 1,000 counts on 50, with noise and faults."""
        rng, images = np.random.default_rng([self.seed, shot]), []
        fine = (np.arange(3 * PIXELS) - 1.5 * PIXELS + 0.5) * self.pixel / 3
        y, x = np.meshgrid(-fine + self.offset, fine - self.offset, indexing="ij")
        for matrix in self.matrices:
            view, light = matrix[[0, 2], :4], 0
            for share, mean, covariance in zip(*self.parts(), strict=True):
                law = multivariate_normal(view @ mean, view @ covariance @ view.T)
                light += share * law.pdf(np.dstack([x, y]))
            light = light.reshape(PIXELS, 3, PIXELS, 3).mean(axis=(1, 3))
            image = 1000 * (light / light.max() + self.noise * rng.normal(size=light.shape)) + 50
            for fault in self.faults:
                image = fault(image)
            images.append(image.round())
        return images

    def write_screens(self, folder, keys=""):
        """Like `write`, for images of a beam without dispersion. `keys` go under [[screens]]."""
        scan = self.but(faults=(), sigma_delta=0, dispersion=(0, 0, 0, 0)).write(folder)
        for step, image in enumerate(self.images()):
            np.save(Path(folder) / f"screen_{step}.npy", image)
        keys = f'[[screens]]\nfile = "screen_{{step}}.npy"\npixel = "{self.pixel} m"\n{keys}'
        scan.write_text(scan.read_text().replace('profiles = "profiles.csv"', "") + keys)
        return scan

    def but(self, **changes):
        return replace(self, **changes)


def add_ghost(position, signal, rms, rng, height=0.04, distance=(7, 10), chance=1.0):
    if chance < 1 and rng.random() > chance:
        return position, signal
    centre = position[signal.argmax()] + rng.choice([-1, 1]) * rng.uniform(*distance) * rms
    shape = np.exp(-0.5 * ((position - centre) / (rng.uniform(0.5, 1.3) * rms)) ** 2)
    return position, signal + height * signal.max() * shape


def add_hole(position, signal, rms, rng):
    start = signal.argmax() + rng.integers(-6, 6)
    signal[start : start + rng.integers(1, 5)] = rng.choice([0, np.nan])
    return position, signal


def add_spike(position, signal, rms, rng):
    signal[rng.integers(len(signal))] += rng.uniform(0.2, 3) * np.nanmax(signal)
    return position, signal


def add_drift(position, signal, rms, rng):
    ramp = np.linspace(-1, 1, len(signal))
    return position, signal + rng.uniform(-0.02, 0.02) * signal.max() * ramp


def thin_and_reverse(position, signal, rms, rng):
    kept = np.sort(rng.choice(len(signal), int(0.6 * len(signal)), replace=False))[::-1]
    return position[kept], signal[kept]


def invert(position, signal, rms, rng):
    return position, 5000 - signal


def add_wander(position, signal, rms, rng):
    wander = gaussian_filter(rng.normal(size=len(signal)), 1.5)
    return position, signal + 0.007 * signal.max() * wander / wander.std()


def pad_with_zeros(position, signal, rms, rng):
    return position, np.pad(signal[4:-4] + 0.08 * signal.max(), 4)


def add_flicker(position, signal, rms, rng):
    return position, signal * rng.normal(1, 0.02, len(signal))


def random_beam(kind, rng):
    """The parts of a beam of one of KINDS."""

    def offset(distance):
        angles = rng.uniform(0, 2 * np.pi, 2)
        reach = distance * rng.permutation([1, rng.choice([0, rng.random()])])
        return (reach * [np.cos(angles), np.sin(angles)]).T.ravel()

    share, centre = 0.0, np.zeros(4)
    if kind == "halo":  # Gaussian or with a longer tail, and matched to the core or not
        share, mismatch = rng.uniform(0.03, 0.15), rng.choice([1, 1.3]) ** rng.uniform(-1, 1, 4)
        size = rng.uniform(2, 3.2) * mismatch
        layers = [[(1, 1)], [(0.4, 0.6), (0.45, 1), (0.15, 1.4)]][int(rng.random() < 0.4)]
        parts = [(share * part, centre, size * factor) for part, factor in layers]
    elif kind == "beamlet":
        share = 0.02 * 15 ** rng.random()
        parts = [(share, offset(rng.uniform(4, 8)), rng.uniform(0.5, 1))]
    elif kind == "skewed":
        share = rng.uniform(0.2, 0.5)
        parts = [(share, offset(rng.uniform(1, 3)), rng.uniform(0.7, 1.3, 4))]
    elif kind == "filament":  # an S in each plane, from flat-topped to long-tailed
        along = np.linspace(-1, 1, 25) * rng.uniform(1.5, 3.5)
        shares = np.exp(-(along**2) / 2) / np.exp(-(along**2) / 2).sum()
        curve = (along * np.exp(1j * rng.uniform(0.05, 0.4) * along**2))[:, None]
        centres = (1.3 * curve * np.exp(2j * np.pi * rng.random(2))).view(float)
        return [(*part, 0.5) for part in zip(shares, centres, strict=True)]
    elif kind == "long tails":  # slices with log-normal sizes, or only divergences
        scores, widths = np.linspace(-2.5, 2.5, 11), [[1, 1, 1, 1], [0, 1.3, 0, 1.3]]
        shares = np.exp(-(scores**2) / 2) / np.exp(-(scores**2) / 2).sum()
        sizes = np.exp(np.outer(scores, widths[rng.integers(2)]) * rng.uniform(0.15, 0.4))
        return [(share, centre, size) for share, size in zip(shares, sizes, strict=True)]
    else:
        parts = []
    return [(1 - share, centre, 1.0), *parts]


def random_model(kind, seed):
    """A scan with random optics, sampling and noise, and with up to four faults besides."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    ghost = partial(
        add_ghost, height=rng.uniform(0.015, 0.05), distance=(6, 11), chance=rng.choice([0.2, 1])
    )
    possible = [ghost, add_drift, add_flicker, add_hole, add_spike, thin_and_reverse, invert]
    faults = tuple(possible[k] for k in np.sort(rng.permutation(7)[: rng.integers(5)]))
    reach = rng.uniform(
        *{"halo": (5, 10), "long tails": (5, 10), "beamlet": (7, 10)}.get(kind, (3.5, 7))
    )
    reach = 13 if ghost in faults else reach
    is_cut = kind in ("gaussian", "skewed") and ghost not in faults and rng.random() < 0.15
    window = (-reach, rng.uniform(2, 3) if is_cut else reach)
    species = str(rng.choice(list(SPECIES)))
    return Model(
        beam=random_beam(kind, rng),
        species=species,
        span=[180, 180, 120, 70, None, None][rng.integers(6)],
        steps=int(rng.integers(5, 13)),
        planes=str(rng.choice(["xy", "xy", "xyu"])),
        points=int(np.ptp(window) * rng.uniform(4, 9)),
        window=window,
        noise=rng.choice([0.002, 0.005, 0.005, 0.01]),
        sigma_delta=2e-4 if species == "electron" else 1e-3,
        faults=faults,
        seed=seed,
    )


KINDS = ["gaussian", "skewed", "halo", "beamlet", "filament", "long tails"]
_WIDE = Model(window=(-13, 13), points=150)
FAULTS = {
    "baselines, gains, offsets": Model(),
    "skewed beam": Model(beam="skewed"),
    "window of ±3σ": Model(window=(-3, 3)),
    "cut off at 18%": Model(window=(-5, 1.85)),
    "window of ±40σ": Model(window=(-40, 40), points=400),
    "2,000 samples, 5% noise": Model(points=2000, noise=0.05),
    "uneven, descending axes": Model(points=100, faults=(thin_and_reverse,)),
    "negative signals": Model(faults=(invert,)),
    "drifting baselines": _WIDE.but(faults=(add_drift,)),
    "correlated noise": Model(window=(-6, 6), points=70, noise=0.002, faults=(add_wander,)),
    "padded with zeros": Model(window=(-6, 6), points=70, faults=(pad_with_zeros,)),
    "holes": Model(faults=(add_hole,)),
    "spikes": Model(faults=(add_spike,)),
    "ghosts": _WIDE.but(faults=(add_ghost,)),
    "beamlet of 4%": Model(beam="beamlet", window=(-8, 8), points=100),
    "two beamlets": Model(beam="twin"),
    "halo, 0.1% noise": Model(beam="halo", window=(-8, 8), points=100, noise=0.001),
    "halo, 0.5% noise": Model(beam="halo", window=(-8, 8), points=100),
}


def add_stray_light(image):
    """A slope of 2% of the peak, and a patch of 3% beside the beam."""
    v, u = np.indices(image.shape) / PIXELS
    return image + 20 * u + 30 * np.exp(-((u - 0.7) ** 2 + (v - 0.35) ** 2) / (2 * 0.2**2))


def add_reflections(image):
    """A spot of 10% of the peak, and a ring of 3% around the screen."""
    v, u = np.indices(image.shape) - PIXELS / 2
    spot = np.exp(-((u - 40) ** 2 + (v + 40) ** 2) / 18)
    return image + 100 * spot + 30 * np.exp(-((np.hypot(u, v) - 66) ** 2) / 4)


def add_hits(image):
    """Four clusters of 2 × 3 pixels, with up to twice the peak."""
    rng = np.random.default_rng(int(image.sum()))
    for row, column in rng.integers(PIXELS - 3, size=(4, 2)):
        image[row : row + 2, column : column + 3] += rng.uniform(100, 2000)
    return image


def add_blotches(image):
    """Noise of 0.75% that is correlated over 1.5 pixels."""
    white = np.random.default_rng(int(image.sum())).normal(size=image.shape)
    return image + 40 * gaussian_filter(white, 1.5)


def add_dead_column(image):
    return image * (np.arange(PIXELS) != PIXELS // 2 + 2)


_SCREEN = Model(span=None, steps=7, noise=0.01)
SCREEN_FAULTS = {
    "noise of 1%": _SCREEN,
    "skewed beam": _SCREEN.but(beam="skewed"),
    "stray light": _SCREEN.but(faults=(add_stray_light,)),
    "halo": _SCREEN.but(beam="halo"),
    "saturated twice over": _SCREEN.but(faults=(partial(np.minimum, 550),)),
    "the same, skewed": _SCREEN.but(beam="skewed", faults=(partial(np.minimum, 550),)),
    "zero under 5%": _SCREEN.but(faults=(lambda image: (image - 50) * (image > 100),)),
    "5% subtracted and clipped": _SCREEN.but(faults=(lambda image: np.maximum(image - 100, 0),)),
    "noise clipped at zero": _SCREEN.but(faults=(lambda image: np.maximum(image - 50, 0),)),
    "reflections": _SCREEN.but(faults=(add_reflections,)),
    "hits by radiation": _SCREEN.but(faults=(add_hits,)),
    "correlated noise": _SCREEN.but(faults=(add_blotches,)),
    "a dead column": _SCREEN.but(faults=(add_dead_column,)),
    "leaves the image": _SCREEN.but(pixel=1.5e-4, offset=3e-3),
}
