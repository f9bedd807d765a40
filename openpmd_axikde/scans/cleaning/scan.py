"""The cleaning of a whole scan."""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...arrays import Floats
from ...blas import one_blas_thread
from ..scan import Scan
from ..schema import suggest
from ..trace import Image, Trace
from .actions import Action, selects
from .cleaned import CleanProfile, CleanScreen, clean_screens, clean_wires

MAX_PROFILES = 500


@dataclass(frozen=True, kw_only=True, eq=False)
class CleanScan:
    """What is fitted, and what was done to get it."""

    scan: Scan
    profiles: list[CleanProfile]
    screens: list[CleanScreen]
    actions: list[Action]
    excluded: "CleanScan | None" = None  # the profiles that `exclude` names, cleaned apart

    @property
    def measured(self) -> list[CleanProfile | CleanScreen]:
        return [*self.profiles, *self.screens]


def clean_scan(scan: Scan) -> CleanScan:
    """Clean a scan's profiles and images as its [cleaning] table says."""
    options = scan.settings.cleaning
    measured: list[Trace | Image] = [*scan.traces, *scan.images]
    names = Counter(f"{one.step} {one.plane}" for one in measured)
    if len(names) > MAX_PROFILES:
        raise ValueError(f"the scan has more than the limit of {MAX_PROFILES} profiles")
    for pattern in options.exclude + options.keep:
        if not any(selects(pattern, one) for one in measured):
            raise ValueError(
                f'"{pattern}" in [cleaning] names no profile; {suggest(pattern, names)}'
            )
    actions: list[Action] = []
    wanted, unwanted = [], []
    for one in measured:
        if any(selects(name, one) for name in options.exclude):
            actions.append(Action("exclude", one.name, "left out as asked"))
            unwanted.append(one)
        elif scan.optics.matrix(one.step) is None:
            actions.append(Action("exclude", one.name, "left out: use = 0 in the optics"))
        else:
            wanted.append(one)
    cleaned = _clean(scan, wanted, actions)
    if not cleaned.measured:
        reasons = [
            f"{action.name} was {action.detail}"
            for action in actions
            if action.kind in ("dead", "exclude")
        ]
        raise ValueError(f"no profile is left to fit: {'; '.join(reasons[:3])}")
    fitted = {(one.step, one.plane) for one in wanted}
    unwanted = [
        one
        for one in unwanted
        if (one.step, one.plane) not in fitted
        and one.step in scan.optics
        and scan.optics.line(one.step)
    ]
    with suppress(ValueError):  # what was excluded may well be broken
        return replace(cleaned, excluded=_clean(scan, unwanted, []))
    return cleaned


@one_blas_thread()
def _clean(scan: Scan, measured: list[Trace | Image], actions: list[Action]) -> CleanScan:
    options, detector = scan.settings.cleaning, scan.settings.detector
    traces = [one for one in measured if isinstance(one, Trace)]
    images = [one for one in measured if isinstance(one, Image)]
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        try:
            wires = replace(detector, sampling=scan.sampling)
            profiles = clean_wires(traces, options, wires, partial(_view, scan), actions)
            cameras = replace(detector, sampling=detector.sampling or "bin")
            screens = clean_screens(images, options, cameras, actions)
        except FloatingPointError as error:
            raise ValueError(
                f"the scan's positions or signals are out of all scale: {error}"
            ) from None
    return CleanScan(scan=scan, profiles=profiles, screens=screens, actions=actions)


def _view(scan: Scan, step: str, plane: str) -> tuple[Floats, float]:
    """What a wire sees of the betatron motion, and roughly what blurs it."""
    row, beam = scan.row(step, plane), scan.settings.beam
    dispersive = (row[:4] @ scan.dispersion + row[5]) * (beam.sigma_delta or 0)
    blur = math.hypot(dispersive, row[4] * (beam.sigma_z or 0), scan.settings.detector.resolution)
    return row[:4], blur
