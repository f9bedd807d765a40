"""Test beams whose radial and (r, r′) densities are known exactly, in units of order one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.integrate import cumulative_trapezoid

_RADII = np.concatenate([np.linspace(0, 6, 60_001), np.geomspace(6.001, 3000, 5000)])


@dataclass(frozen=True)
class Part:
    """A radial profile, with r′ normal about `ridge(r)` and r·θ′ normal about `spin`·r."""

    profile: Callable
    ridge: Callable
    thickness: Callable
    share: float = 1.0
    spin: float = 0.0

    @cached_property
    def _enclosed(self):
        return cumulative_trapezoid(2 * np.pi * _RADII * self.profile(_RADII), _RADII, initial=0)

    def sample(self, count, rng):
        r = np.interp(rng.random(count) * self._enclosed[-1], self._enclosed, _RADII)
        radial, tangential = self.thickness(r) * rng.normal(size=(2, count))
        return r, radial + self.ridge(r), tangential + self.spin * r

    def radial(self, r):
        return self.share * self.profile(r) / self._enclosed[-1]

    def phase_space(self, r, rp):
        return self.radial(r) * normal(rp - self.ridge(r), self.thickness(r))


class Mixture:
    """A beam made of parts, to be looked at on 64 × 64 points."""

    r = np.linspace(0, 3, 64)
    rp = np.linspace(-1.5, 1.5, 64)

    def __init__(self, *parts):
        self.parts = parts

    def sample(self, count, seed):
        """x, y, xp and yp."""
        rng = np.random.default_rng(seed)
        counts = rng.multinomial(count, [part.share for part in self.parts])
        polar = [part.sample(n, rng) for part, n in zip(self.parts, counts, strict=True)]
        r, radial, tangential = np.concatenate(polar, axis=1)
        turn = np.exp(2j * np.pi * rng.random(count))
        position, velocity = r * turn, (radial + 1j * tangential) * turn
        return tuple(np.array([position.real, position.imag, velocity.real, velocity.imag]))

    def radial(self, r=r):
        return sum(part.radial(r) for part in self.parts)

    def phase_space(self, r=r, rp=rp):
        return sum(part.phase_space(r[:, None], rp) for part in self.parts)


def normal(x, width):
    return np.exp(-0.5 * (x / width) ** 2) / (np.sqrt(2 * np.pi) * width)


def relative_error(estimate, truth):
    """The integrated square error as a plain sum over the points, over that of the truth."""
    return float(((estimate - truth) ** 2).sum() / (truth**2).sum())


def _gaussian(width):
    return lambda r: np.exp(-0.5 * (r / width) ** 2)


def _line(slope, offset=0.0):
    return lambda r: offset + slope * r


def _shear(r):
    return 0.6 * r - 0.1 * r**3


BEAMS = {
    "sheared (the paper's)": Mixture(Part(_gaussian(1), _shear, _line(0, 0.2))),
    "thin and curved": Mixture(Part(_gaussian(1), _shear, _line(0, 0.02))),
    "magnetised": Mixture(Part(_gaussian(1), _line(0.3), _line(0, 0.05), spin=2.0)),
    "uniform disc": Mixture(Part(lambda r: 1.0 * (r < 1.93), _line(0.3), _line(0, 0.15))),
    "hollow": Mixture(Part(lambda r: _gaussian(0.25)(r - 1.8), _line(-0.3), _line(0, 0.2))),
    "core and halo": Mixture(
        Part(_gaussian(0.25), _line(-0.5), _line(0, 0.1), share=0.3),
        Part(_gaussian(1.2), _line(0.2), _line(0, 0.35), share=0.7),
    ),
    "heavy tails": Mixture(Part(lambda r: (1 + r * r / 1.5) ** -2.5, _line(0.2), _line(0, 0.3))),
    "bow tie": Mixture(Part(_gaussian(1), _line(0), lambda r: np.hypot(0.06, 0.25 * r))),
    "two streams": Mixture(
        Part(_gaussian(1), _line(0.4), _line(0, 0.08), share=0.6),
        Part(_gaussian(1), _line(-0.3), _line(0, 0.08), share=0.4),
    ),
}
SHEARED = BEAMS["sheared (the paper's)"]
