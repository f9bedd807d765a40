"""What was measured: wire profiles and screen images, with the optics that lead to them."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, require_finite
from ..profiles import ProfileModel, Readout

DIMENSIONS = (2, 4, 6)
MAX_POINTS = 10_000
MAX_PIXELS = 2**25

TorchMap = Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class Profile:
    """The beam's density along u = x·cos(angle) + y·sin(angle), after `matrix`.

    - position: m, (n,), in any order and with any steps.
    - signal: (n,), any gain, baseline subtracted. Keep the negative samples and the empty tails.
    - matrix: (d, d) from the place of the reconstruction to the wire, on (x, x′, y, y′, z, δ); or a
      differentiable function from a torch tensor (n, d) of such coordinates to another.
    - error: the rms noise of the signal, a number or (n,). Infinity marks a point that was not
      measured. Without it the noise is estimated from the profile.
    - sampling: "bin" if the signal is an integral over a bin, "point" if it is the density.
    - bin_width: m, a number or (n,). Without it the bins touch, except across missing ones.
    - wire_width: m, the full width over which the wire collects.
    - spread: m, the rms of a known Gaussian blur that is not part of the beam.
    - size_error: the relative error of the rms size beyond the noise, from shot to shot for
      instance.
    - dimension: d, needed only for a function, and only if nothing else tells it.
    - fitted: set by `scans.measurements`, so that cleaned samples are not fitted twice.
    """

    position: Floats
    signal: Floats
    matrix: Floats | TorchMap
    _: KW_ONLY
    angle: float = 0.0
    error: Floats | float | None = None
    sampling: str = "bin"
    bin_width: Floats | float | None = None
    wire_width: float = 0.0
    spread: float = 0.0
    size_error: float = 0.0
    dimension: int | None = None
    name: str | None = None
    fitted: "Fitted | None" = field(default=None, repr=False)

    @property
    def model(self) -> ProfileModel | None:
        """The fit that the cleaning of a scan made, unless the samples have changed since."""
        return _model(self, "position signal error sampling bin_width wire_width")

    def checked(self) -> "Profile":
        """A copy that holds float arrays, or a ValueError that says what is wrong."""
        position = _axis("position", self.position)
        if len(position) > MAX_POINTS:
            raise ValueError(f"{len(position)} points are over the limit of {MAX_POINTS}")
        signal, error = _reading("signal", self.signal, self.error, position.shape, self.sampling)
        _require_lengths(wire_width=self.wire_width, spread=self.spread, size_error=self.size_error)
        require_finite(angle=self.angle)
        bin_width = self.bin_width
        if bin_width is not None:
            bin_width = _per_point("bin_width", bin_width, position.shape)
            if not (np.isfinite(bin_width) & (bin_width > 0)).all():
                raise ValueError("bin_width must be positive and finite")
        return replace(
            self,
            position=position,
            signal=signal,
            error=error,
            bin_width=bin_width,
            matrix=_transport(self.matrix),
        )

    @property
    def axes(self) -> list[Floats]:
        return [self.position]

    @property
    def gains(self) -> Floats:
        """What each sample reads for a density of 1, (n,): its bin's width, or 1 for a point."""
        gains, order = np.ones(len(self.position)), np.argsort(self.position)
        if self.sampling == "bin" and self.bin_width is not None:
            gains[:] = self.bin_width
        elif self.sampling == "bin":
            gains[order] = _bin_widths(self.position[order], self.signal[order])
        return gains

    @property
    def resolution(self) -> Floats:
        """The rms over which the bins and the wire collect, m, (1,)."""
        bins = np.average(self.gains**2, weights=np.maximum(self.signal, 0))
        return np.sqrt([(bins * (self.sampling == "bin") + self.wire_width**2) / 12])

    def view(self, dimension: int) -> Floats:
        """The combination of the arriving coordinates that is measured, (1, d)."""
        return _views([self.angle], dimension)


@dataclass(frozen=True, eq=False)
class Screen:
    """The beam's density in x and y, after `matrix`.

    - x, y: pixel centres in m, (nx,) and (ny,), evenly spaced.
    - image: (nx, ny), as `numpy.histogram2d` gives it. A camera's rows and columns need
      transposing.
    - spread: m, the rms of a known Gaussian blur along x and along y.

    The rest is as for `Profile`. The fit continues a beam that leaves the image.
    """

    x: Floats
    y: Floats
    image: Floats
    matrix: Floats | TorchMap
    _: KW_ONLY
    error: Floats | float | None = None
    sampling: str = "bin"
    spread: tuple[float, float] = (0.0, 0.0)
    size_error: float = 0.0
    dimension: int | None = None
    name: str | None = None
    fitted: "Fitted | None" = field(default=None, repr=False)

    @property
    def model(self) -> ProfileModel | None:
        """As for `Profile`."""
        return _model(self, "x y image error sampling")

    def checked(self) -> "Screen":
        """A copy that holds float arrays, or a ValueError that says what is wrong."""
        x, y = _axis("x", self.x), _axis("y", self.y)
        if len(x) * len(y) > MAX_PIXELS or max(len(x), len(y)) > MAX_POINTS:
            raise ValueError(
                f"the image is over the limit of {MAX_PIXELS} pixels, {MAX_POINTS} a side"
            )
        for name, steps in (("x", np.diff(x)), ("y", np.diff(y))):
            if np.ptp(steps) > 0.02 * abs(steps.mean()):
                raise ValueError(
                    f"the pixels must be evenly spaced, but those along {name} are not"
                )
        image, error = _reading("image", self.image, self.error, (len(x), len(y)), self.sampling)
        if np.shape(self.spread) != (2,):
            raise ValueError(f"spread must be a pair, for x and y, not {self.spread!r}")
        _require_lengths(spread=self.spread, size_error=self.size_error)
        return replace(self, x=x, y=y, image=image, error=error, matrix=_transport(self.matrix))

    @property
    def axes(self) -> list[Floats]:
        return [self.x, self.y]

    @property
    def signal(self) -> Floats:
        return self.image

    @property
    def gains(self) -> Floats:
        return np.ones(self.image.shape)

    @property
    def resolution(self) -> Floats:
        """The rms over which a pixel collects, m, (2,)."""
        pixel = np.array([np.ptp(axis) / (len(axis) - 1) for axis in self.axes])
        return pixel * (self.sampling == "bin") / math.sqrt(12)

    def view(self, dimension: int) -> Floats:
        """The combinations of the arriving coordinates that are measured, (2, d)."""
        return _views([0.0, math.pi / 2], dimension)


Measurement = Profile | Screen
Fitted = tuple[Measurement, ProfileModel]  # a model, and what it is the model of


def readout_of(one: Measurement, spread: float) -> Readout:
    """Of a checked measurement, to whose core and halo alike the rms `spread` is added, m."""
    orders, gains = [np.argsort(axis) for axis in one.axes], one.gains
    error = np.zeros(gains.shape) if one.error is None else np.asarray(one.error)
    if one.error is not None:  # an error of √0 counts is no more exact than its neighbours
        error = np.maximum(error, error[error > 0].min(initial=error.max()))
    return Readout(
        axes=[axis[order] for axis, order in zip(one.axes, orders, strict=True)],
        signal=(one.signal / gains)[np.ix_(*orders)],
        error=(error / gains)[np.ix_(*orders)],
        resolution=one.resolution,
        spread=spread,
    )


def _bin_widths(position: Floats, signal: Floats) -> Floats:
    """The widths of the bins at the ascending centres `position`.

    Uneven centres do not fix their bins: the edges may lie midway, the bins may touch with each
    centre in the middle, or equal bins may be missing. The smoothest density decides.
    """
    steps = np.diff(position)
    if np.ptp(steps) < 0.02 * steps.mean():
        return np.full(len(position), steps.mean())
    # Touching bins obey w[i] + w[i+1] = 2·step[i], which leaves an alternating term free.
    signs = (-1.0) ** np.arange(len(position))
    touching = -signs * np.r_[0, np.cumsum(2 * steps * signs[:-1])]
    touching -= signs * np.median(np.diff(touching) / np.diff(signs))
    candidates = [np.gradient(position), np.full(len(position), np.median(steps))]

    def roughness(widths: Floats) -> float:
        slopes = np.diff(signal / widths) / steps
        return float(np.abs(np.diff(slopes)).sum() / np.abs(signal / widths).sum())

    return min(candidates + [touching] * bool((touching > 0).all()), key=roughness)


def _model(one: Measurement, names: str) -> Any:
    if one.fitted is None:
        return None
    then, model = one.fitted
    same = all(np.array_equal(getattr(one, name), getattr(then, name)) for name in names.split())
    return model if same else None


def _views(angles: list[float], dimension: int) -> Floats:
    views = np.zeros((len(angles), 6))
    views[:, 0], views[:, 2] = np.cos(angles), np.sin(angles)
    views[np.abs(views) < 1e-12] = 0
    if views[:, dimension:].any():
        raise ValueError("it sees y, so its matrix must be 4×4 or 6×6, not 2×2")
    return views[:, :dimension]


def _real(name: str, values: ArrayLike) -> Floats:
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values: drop those points, or give them error=inf")
    array = np.asarray(values)
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array.astype(float)


def _per_point(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    array = _real(name, values)
    if array.shape not in ((), shape):
        raise ValueError(f"{name} must be a number or have shape {shape}, not {array.shape}")
    return np.broadcast_to(array, shape)


def _axis(name: str, values: ArrayLike) -> Floats:
    axis = _real(name, values)
    if axis.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, but its shape is {axis.shape}")
    if len(axis) < 3:
        raise ValueError(f"it is empty or too short: {name} needs 3 points, and has {len(axis)}")
    require_finite(**{name: axis})
    distinct, counts = np.unique(axis, return_counts=True)
    if counts.max() > 1:
        raise ValueError(f"{name} holds {distinct[counts.argmax()]:g} m twice: average the repeats")
    return axis


def _reading(
    name: str, values: ArrayLike, error: ArrayLike | None, shape: tuple[int, ...], sampling: str
) -> tuple[Floats, Floats | None]:
    if sampling not in ("bin", "point"):
        raise ValueError(f'sampling must be "bin" or "point", not {sampling!r}')
    signal = _real(name, values)
    if signal.shape != shape:
        raise ValueError(f"{name} has shape {signal.shape}, but its positions call for {shape}")
    require_finite(**{name: signal})
    errors = None if error is None else _per_point("error", error, shape)
    if errors is not None and not (errors >= 0).all():
        raise ValueError("error must not be negative or NaN")
    measured = signal if errors is None else signal[np.isfinite(errors)]
    if measured.size < 3:
        raise ValueError("it is empty: fewer than 3 points have a finite error")
    if measured.max() <= max(-measured.min(), 0):
        raise ValueError(f"it is empty: the {name} has no positive peak")
    return signal, errors


def _require_lengths(**named: ArrayLike) -> None:
    for name, value in named.items():
        array = _real(name, value)
        if not (np.isfinite(array) & (array >= 0)).all():
            raise ValueError(f"{name} must be finite and not negative, but is {value!r}")


def _transport(matrix: ArrayLike | TorchMap) -> Floats | TorchMap:
    if callable(matrix):
        return matrix
    array = _real("matrix", matrix)
    if array.shape not in [(size, size) for size in DIMENSIONS]:
        raise ValueError(f"the matrix must be 2×2, 4×4 or 6×6, but its shape is {array.shape}")
    require_finite(matrix=array)
    return array
