"""Whether the wires of a solenoid scan are to be read as those of a round beam."""

from dataclasses import replace

import numpy as np

from ..beamline.elements import ROTATION
from ..tomography import Profile, Screen
from .scan import Scan
from .space_charge.sizes import squared_sizes

AGREEMENT = 0.05  # of a squared size, beyond its errors


def with_symmetry(scan: Scan, measured: list[Profile | Screen], steps: list[str]) -> Scan:
    """The scan with `axisymmetric` settled. If it was left open, it is on where the scan needs it.

    A solenoid turns the beam as it focuses it, so wires in x and y alone hardly tell an oval
    beam's planes apart, and noise would pass for ovality. The beam is taken as round unless its
    sizes in x and y differ.
    """
    fit = scan.settings.fit
    is_open = fit.axisymmetric is None and fit.dimensions == 4 and not scan.settings.prior
    is_round = fit.axisymmetric or (is_open and _looks_round(scan, measured, steps))
    return replace(scan, settings=replace(scan.settings, fit=replace(fit, axisymmetric=is_round)))


def _looks_round(scan: Scan, measured: list[Profile | Screen], steps: list[str]) -> bool:
    matrices = np.array([scan.matrix(step)[:4, :4] for step in steps])
    is_turned = np.abs(matrices[:, 0, 2:]).max() > 1e-3
    is_symmetric = np.allclose(matrices @ ROTATION, ROTATION @ matrices, rtol=1e-3, atol=1e-6)
    angles = [one.angle if isinstance(one, Profile) else None for one in measured]
    if not (is_turned and is_symmetric and set(angles) <= {scan.angle("x"), scan.angle("y")}):
        return False
    x, y = (
        {step: i for i, step in enumerate(steps) if angles[i] == scan.angle(plane)}
        for plane in "xy"
    )
    if not (pairs := [(x[step], y[step]) for step in x if step in y]):
        return True
    variances, errors = (values[np.transpose(pairs)] for values in squared_sizes(measured))
    allowed = np.hypot(2 * np.hypot(*errors / variances), AGREEMENT)
    return bool(np.mean((np.log(variances[0] / variances[1]) / allowed) ** 2) <= 1)
