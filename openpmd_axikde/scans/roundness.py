"""Whether the wires of a solenoid scan are to be read as those of a round beam."""

from dataclasses import replace

import numpy as np

from ..beamline.elements import ROTATION
from ..tomography import Profile, Screen
from .scan import Scan
from .space_charge.sizes import squared_sizes

AGREEMENT = 0.05  # of a squared size, beyond its errors


def with_symmetry(scan: Scan, measured: list[Profile | Screen], steps: list[str]) -> Scan:
    """The scan with `axisymmetric` on, if that was left open and only a round beam can be fitted.

    A solenoid turns the beam as it focuses it, so wires in x and y alone hardly tell an oval
    beam's planes apart, and noise would pass for ovality. The beam is taken as round unless its
    sizes in x and y differ.
    """
    matrices = np.array([scan.matrix(step)[:4, :4] for step in steps])
    is_turned = np.abs(matrices[:, 0, 2:]).max() > 1e-3
    is_round = np.allclose(matrices @ ROTATION, ROTATION @ matrices, rtol=1e-3, atol=1e-6)
    planes = [one.view(4)[0] @ [1, 0, -1, 0] for one in measured if isinstance(one, Profile)]
    is_upright = len(planes) == len(measured) and np.allclose(np.abs(planes), 1, rtol=0, atol=1e-9)
    if not (scan.is_symmetry_open and is_turned and is_round and is_upright):
        return scan
    variances, errors = squared_sizes(measured)
    rows = {(step, plane > 0): i for i, (step, plane) in enumerate(zip(steps, planes, strict=True))}
    pairs = np.array(
        [
            (i, rows[step, False])
            for (step, is_x), i in rows.items()
            if is_x and (step, False) in rows
        ],
        int,
    )
    if len(pairs):
        allowed = np.hypot(2 * np.linalg.norm((errors / variances)[pairs], axis=1), AGREEMENT)
        if np.mean((np.diff(np.log(variances[pairs]))[:, 0] / allowed) ** 2) > 1:
            return scan
    fit = replace(scan.settings.fit, axisymmetric=True)
    return replace(scan, settings=replace(scan.settings, fit=fit))
