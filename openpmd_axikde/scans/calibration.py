"""The stated errors of the magnets, the energy and the scanners' scales, in the error bars."""

from dataclasses import replace

import numpy as np

from ..arrays import Floats
from ..tomography import Reconstruction
from ..tomography.uncertainty import REPLICAS
from .cleaning import CleanScan
from .space_charge import SpaceChargeFit
from .tables import is_number


def with_calibration_errors(
    fitted: SpaceChargeFit, cleaned: CleanScan
) -> tuple[Reconstruction, Floats]:
    """The result with the errors of [errors] in its replicas, and the βγ of each replica.

    The moments are fitted again with each quantity one error higher. A replica takes a normally
    distributed multiple of each such change.
    """
    scan, result = cleaned.scan, fitted.reconstruction
    matrices = [np.asarray(one.matrix) for one in fitted.measured]
    beta_gamma = scan.settings.beam.beta_gamma
    cases = [
        ([np.asarray(one.matrix) for one in fitted.varied(other)], other.settings.beam.beta_gamma)
        for other in scan.variations().values()
    ]
    if error := scan.settings.errors.scale:
        scanners = np.array([_scanner(one.step) for one in cleaned.measured])
        for scanner in np.unique(scanners):
            factors = 1 + error * (scanners == scanner)
            cases.append((list(np.array(matrices) / factors[:, None, None]), beta_gamma))
    if not cases:
        return result, np.full(REPLICAS, beta_gamma)

    def root(some: list[Floats]) -> Floats:
        return np.linalg.cholesky(result.uncertainty().refitted(some)).astype(float)

    inverse, unit = np.linalg.inv(root(matrices)), np.eye(result.dimension)
    draws = np.random.default_rng([result.seed, 6]).standard_normal((REPLICAS, len(cases)))
    maps = unit + np.tensordot(draws, [root(some) @ inverse - unit for some, _ in cases], 1)
    wider = result.uncertainty().mapped(lambda covariances: maps @ covariances @ maps.mT)
    growth = draws @ np.log([other / beta_gamma for _, other in cases])
    return replace(result, _uncertainty=wider), np.asarray(beta_gamma * np.exp(growth), float)


def _scanner(step: str) -> str:
    """The last word of a step names its scanner. Steps that end in a number share one."""
    name = step.split()[-1].casefold()
    return "" if is_number(name) else name
