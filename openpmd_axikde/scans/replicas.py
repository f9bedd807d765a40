"""Replicas of the fitted beam that hold every error, the stated ones of [errors] included.

The moments are fitted again with each stated quantity one error higher. A replica takes a normally
distributed multiple of each such change, and the same multiple of the change in the optics.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Floats
from ..tomography.uncertainty import REPLICAS, Uncertainty
from .scan import Scan
from .space_charge import ScanFit
from .tables import is_number


class Replicas:
    """Each array has the fitted value first, and then one for each replica."""

    def __init__(self, fitted: ScanFit) -> None:
        self.fitted, scan, result = fitted, fitted.scan, fitted.reconstruction
        varied = variations(scan, fitted.steps, is_tracked=fitted.envelope is not None)
        self._scans = list(varied.values())
        nominal = fitted.matrices(fitted.steps)
        cases = [fitted.matrices(fitted.steps, one) for one in self._scans]
        cases += [nominal / one[:, None, None] for one in _scale_factors(scan, fitted.steps)]
        draws = np.random.default_rng([result.seed, 6]).standard_normal((REPLICAS, len(cases)))
        self._draws = np.pad(draws[:, : len(varied)], ((1, 0), (0, 0)))
        changes = np.zeros((0, result.dimension, result.dimension))
        if cases:
            changes = _changes(result.uncertainty(), nominal, cases)

        def widened(draws: Floats) -> Uncertainty:
            maps = np.eye(result.dimension) + np.tensordot(draws, changes, 1)
            return result.uncertainty().mapped(lambda covariances: maps @ covariances @ maps.mT)

        self.errors = widened(draws).mapped(fitted.amplify)
        draws[:, [i for i, name in enumerate(varied) if name in ("charge", "sigma_z")]] = 0
        self.errors_without_space_charge = widened(draws)
        self.covariances = np.r_[[result.covariance], self.errors.covariances]
        beta_gamma = scan.settings.beam.beta_gamma
        growth = np.log([one.settings.beam.beta_gamma / beta_gamma for one in self._scans])
        self.beta_gammas = beta_gamma * np.exp(self._draws @ growth)

    def matrices(self, step: str) -> Floats:
        """To a step or a place, (1 + n, 6, 6)."""
        nominal, *varied = (self.fitted.matrices([step], one)[0] for one in (None, *self._scans))
        changes = np.reshape(varied, (-1, 6, 6)) - nominal
        return self.fitted.growth(step) @ (nominal + np.tensordot(self._draws, changes, 1))

    def covariances_at(self, step: str) -> Floats:
        """At a step or a place, (1 + n, d, d)."""
        dimension = self.covariances.shape[1]
        matrices = self.matrices(step)[:, :dimension, :dimension]
        return matrices @ self.covariances @ matrices.mT


def _changes(errors: Uncertainty, nominal: Floats, cases: list[Floats]) -> Floats:
    """The maps from the fitted beam to the fits with other matrices, less 1, (cases, d, d)."""
    roots = np.linalg.cholesky([errors.refitted(list(one)) for one in (nominal, *cases)])
    return roots[1:] @ np.linalg.inv(roots[0]) - np.eye(roots.shape[-1])


def variations(scan: Scan, steps: list[str], is_tracked: bool = False) -> dict[str, Scan]:
    """The scan with each key of [errors] that changes its matrices one error higher.

    At a higher energy the same fields focus less. Bare matrices stay as they are.
    """
    errors, beam, varied = scan.settings.errors, scan.settings.beam, {}
    lumping = scan.lumping(steps)

    def with_beam(**changes: Any) -> Scan:
        return replace(scan, settings=replace(scan.settings, beam=replace(beam, **changes)))

    if errors.magnets and math.isinf(lumping):
        raise ValueError(
            "magnets in [errors] needs optics that say where the magnets are: [quadrupole], "
            "[solenoid], [[elements]] or a lattice code's table, not bare matrices"
        )
    if errors.magnets:
        varied["magnets"] = replace(scan, magnet_factor=1 + errors.magnets)
    if errors.energy:
        energy = beam.energy * (1 + errors.energy)
        faster = with_beam(kinetic_energy=energy, total_energy=None, momentum=None)
        factor = 1.0 if math.isinf(lumping) else beam.rigidity / faster.settings.beam.rigidity
        varied["energy"] = replace(faster, magnet_factor=factor)
    if is_tracked:
        # What a table skips between its rows is as uncertain as a share of the charge.
        factor = 1 + math.hypot(errors.charge, min(lumping, 1))
        name = "charge" if beam.charge else "current"
        varied["charge"] = with_beam(**{name: factor * getattr(beam, name)})
    if is_tracked and beam.charge and beam.sigma_z:
        varied["sigma_z"] = with_beam(sigma_z=beam.sigma_z * (1 + errors.sigma_z))
    return varied


def _scale_factors(scan: Scan, steps: list[str]) -> list[Floats]:
    """For each scanner, the factors on the positions of all `steps` if its scale is too large."""
    if not (error := scan.settings.errors.scale):
        return []
    scanners = np.array([_scanner(scan, step) for step in steps])
    return [1 + error * (scanners == scanner) for scanner in np.unique(scanners)]


def _scanner(scan: Scan, step: str) -> str:
    """Where the line ends. With bare matrices, the last word of a step, unless it is a number."""
    if length := scan.line(step).length:
        return f"{length:.4f} m"
    name = step.split()[-1].casefold()
    return "" if is_number(name) else name
