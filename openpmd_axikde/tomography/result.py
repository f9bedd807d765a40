"""A reconstructed beam, and its file format."""

import json
import os
import zipfile
import zlib
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arrays import Floats
from ..beam import Beam
from ..files import atomic_path
from ..species import Species
from .detectors import ProfileFit, build_detectors
from .distribution import Distribution, Model
from .ellipse import (
    Twiss,
    core_emittances,
    intrinsic_emittances,
    mismatch,
    phase_advances,
    plane_slice,
    twiss,
)
from .flow import RidgeFlow
from .longitudinal import Longitudinal, make_beam
from .measurements import Measurement
from .ment import ProductForm, ThinnedFlow
from .priors import Gaussian
from .projection import Constraints, Projector
from .uncertainty import Uncertainty

FORMAT = "openpmd_axikde reconstruction"
VERSION = 1
_IN_HEADER = ("method", "seed", "relative_entropy", "undetermined", "contradicting")
_ARRAYS = ("mean", "covariance", "moment_covariance", "rows")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Reconstruction:
    """A beam in (x, x′, y, y′, z, δ), or the first 2 or 4 of them, where the matrices start."""

    method: str
    seed: int
    distribution: Distribution
    mean: Floats  # (d,)
    covariance: Floats  # (d, d)
    moment_covariance: Floats  # the fit of the profiles' rms sizes, (d, d)
    relative_entropy: float | None  # −KL(beam ‖ prior) in nats; None for "gpsr"
    fits: tuple[ProfileFit, ...] = ()
    rows: Floats  # each profile, and each axis of a screen, sees rows·x to first order, (k, d)
    undetermined: tuple[str, ...] = ()  # the second moments that come from the prior
    contradicting: tuple[str, ...] = ()  # the names of profiles that no one beam fits
    longitudinal: Longitudinal | None = None
    _uncertainty: Uncertainty | None = field(default=None)

    def __repr__(self) -> str:
        return (
            f"<Reconstruction in {self.dimension}D by {self.method} from {len(self.fits)} profiles>"
        )

    @property
    def dimension(self) -> int:
        return len(self.mean)

    def sample(self, count: int, seed: int | None = None) -> Floats:
        """Independent particles in SI, (count, d). They repeat unless `seed` changes."""
        return self.distribution.sample(count, self._random(seed, 0))

    def log_prob(self, points: ArrayLike) -> Floats:
        """ln of the density in SI at `points`, (n, d)."""
        return self.distribution.log_prob(points)

    def twiss(self, plane: str = "x") -> Twiss:
        return twiss(self.covariance, plane)

    def phase_advances(self, plane: str = "x") -> Floats:
        """To each of `rows`, rad in [0, π); NaN for those that also see the other plane."""
        return phase_advances(self.rows, self.covariance, plane)

    def uncertainty(self) -> Uncertainty:
        """Error bars. Each kind is computed when it is first asked for."""
        if self._uncertainty is None:
            raise ValueError(
                "error bars need the profiles: a loaded result, or a bare prior, has none"
            )
        return self._uncertainty

    def intrinsic_emittances(self) -> tuple[float, float]:
        """The larger and the smaller eigen-emittance, m. Their product is the 4D emittance."""
        plane_slice("y", self.dimension)
        larger, smaller = intrinsic_emittances(self.covariance).tolist()
        return larger, smaller

    def core_emittances(self, fraction: float, plane: str = "x") -> tuple[float, float]:
        """The area over π of the ellipse with this fraction in it, and that core's emittance."""
        return core_emittances(self._particles, plane, fraction)

    def mismatch(self, beta: float, alpha: float, plane: str = "x") -> float:
        """B = (β·γ₀ − 2α·α₀ + γ·β₀)/2 against a design's β₀ (m) and α₀."""
        return float(mismatch(self.covariance, plane, beta, alpha))

    def predict(self, measurement: Measurement) -> ProfileFit:
        """What the beam would show to a `Profile` or a `Screen` that took no part in the fit."""
        round_ = self.distribution.axisymmetric
        (detector,) = build_detectors([measurement], self.dimension, self.longitudinal, round_)
        frame, count = Gaussian.of(self.mean, self.covariance), len(self._particles)
        landing = Projector.of(detector.targets, detector.optics, frame, 0)(
            frame.whiten(self._particles)
        )
        constraints = Constraints(detector.targets)
        masses = constraints.split(constraints.blur(landing.masses(np.full(count, 1 / count))))
        fit = detector.compare(detector.targets, masses)
        # The masses end with the measured beam, and the predicted one may be wider.
        sizes = np.hypot(
            detector.optics[-1](self._particles).std(axis=0),
            [t.spread[0] for t in detector.targets[:2]],
        )
        measured = [target.sizes(target.mass)[0] for target in detector.targets[:2]]
        return replace(fit, simulated_size=sizes[0], oversize=max(measured / sizes - 1, key=abs))

    def describe_misfits(self) -> str:
        """The `contradicting` profiles, the worst first, each with how far it is off."""
        fits = [fit for fit in self.fits if fit.name in self.contradicting]
        worst = sorted((fit.misfit for fit in fits), reverse=True)
        return "; ".join(
            [words for _, words in worst[:6]] + [f"and {len(fits) - 6} more"] * (len(fits) > 6)
        )

    @cached_property
    def _particles(self) -> Floats:
        return self.sample(2**18)

    def to_beam(
        self,
        species: str | Species,
        energy: float,
        charge: float,
        count: int = 100_000,
        seed: int | None = None,
        **longitudinal: Any,
    ) -> Beam:
        """Macroparticles at t = 0, when the bunch's centre passes the start of the matrices.

        A bunch that is longer than its β function would make a snapshot far wider than the beam
        that was measured. It is given as it crosses that plane: at z = 0, each at its own time.

        `energy` is kinetic, in eV; `charge` is in C and takes the sign of the species. A 4D result
        needs a longitudinal plane: the one given to `reconstruct`, or else `Longitudinal`'s keys.
        """
        if self.dimension == 2:
            raise ValueError("a 2D result has no y plane: add y profiles, or use axisymmetric=True")
        if longitudinal and (self.dimension == 6 or self.longitudinal is not None):
            raise ValueError(
                f"this result has its longitudinal plane: drop {', '.join(longitudinal)}"
            )
        plane = self.longitudinal
        if plane is None and self.dimension == 4:
            if not {"sigma_z", "sigma_delta"} <= longitudinal.keys():
                raise ValueError("a 4D result needs sigma_z (m) and sigma_delta (rms Δp/p)")
            plane = Longitudinal(**longitudinal)
            if plane.dispersion.any():
                raise ValueError(
                    "the profiles already hold the dispersive size, and it would be counted twice: "
                    "give the dispersion to reconstruct(..., longitudinal=Longitudinal(...))"
                )
        points = self.sample(count, seed)
        if not count:
            raise ValueError("a beam needs a count of at least 1")
        if plane is not None:
            points = plane.extend(points, self._random(seed, 3))
        beam = make_beam(points, species, energy, charge)
        sizes = points.std(axis=0)
        return beam.at_z(0.0) if np.any(sizes[4] * sizes[[1, 3]] > sizes[[0, 2]]) else beam

    def _random(self, seed: int | None, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed if seed is None else seed, stream, 1])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a NumPy .npz archive of plain arrays, whole or not at all.

        `header` is JSON with the format's version and the scalar fields. `frame/mean` and
        `frame/factor` place the model's coordinates w at mean + factor·w, `model/...` holds the
        model, and `fits/K/...` the fields of `fits[K]`. Error bars are not saved.
        """
        model, frame = self.distribution.model, self.distribution.frame
        header = {name: getattr(self, name) for name in _IN_HEADER} | {
            "format": FORMAT,
            "version": VERSION,
            "model": model.kind,
            "axisymmetric": self.distribution.axisymmetric,
            "longitudinal": self.longitudinal and asdict(self.longitudinal),
            "fits": len(self.fits),
        }
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        arrays |= {"frame/mean": frame.mean, "frame/factor": frame.factor}
        arrays |= {f"model/{name}": array for name, array in model.state().items()}
        for index, fit in enumerate(self.fits):
            arrays |= {f"fits/{index}/{name}": value for name, value in vars(fit).items()}
        with atomic_path(path) as draft, draft.open("wb") as file:
            np.savez(file, header=json.dumps(header), **arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Reconstruction":
        """Read what `save` wrote. Nothing in the file is unpickled or run."""
        with Path(path).open("rb") as file:
            try:
                with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                    return _restore(dict(archive))
            except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError) as error:
                raise ValueError(
                    f"{path} is damaged or is no saved reconstruction ({error})"
                ) from None
            except ValueError as error:
                raise ValueError(f"{path} cannot be loaded: {error}") from None


def _restore(arrays: dict[str, NDArray]) -> Reconstruction:
    header = json.loads(str(arrays["header"]))
    if header["format"] != FORMAT:
        raise ValueError("it is no saved reconstruction")
    if header["version"] > VERSION:
        raise ValueError(f"its format {header['version']} needs a later openpmd_axikde")
    state = {k.removeprefix("model/"): v for k, v in arrays.items() if k.startswith("model/")}
    frame = Gaussian(arrays["frame/mean"], arrays["frame/factor"])
    model = _restore_model(header["model"], state, len(frame.mean))

    def fit(index: int) -> ProfileFit:
        keys = {entry.name: f"fits/{index}/{entry.name}" for entry in fields(ProfileFit)}
        stored = {name: arrays[key] for name, key in keys.items() if key in arrays}
        values: dict[str, Any] = {k: v if v.ndim else v.item() for k, v in stored.items()}
        return ProfileFit(**values)

    plain: dict[str, Any] = {name: arrays[name] for name in _ARRAYS}
    plain |= {k: tuple(header[k]) if isinstance(header[k], list) else header[k] for k in _IN_HEADER}
    return Reconstruction(
        distribution=Distribution(model, frame, header["axisymmetric"]),
        fits=tuple(map(fit, range(header["fits"]))),
        longitudinal=header["longitudinal"] and Longitudinal(**header["longitudinal"]),
        **plain,
    )


def _restore_model(kind: str, state: dict[str, NDArray], dimension: int) -> Model:
    for model in (RidgeFlow, ThinnedFlow, ProductForm):
        if kind == model.kind:
            return model.restore(state, dimension)
    from .neural import Generator, SplineFlow

    return {SplineFlow.kind: SplineFlow, Generator.kind: Generator}[kind].restore(state, dimension)
