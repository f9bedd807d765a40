"""A scan: reading all of its files, and cleaning them."""

import hashlib
import math
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ..arrays import Floats
from .cleaning import Action, CleanProfile, CleanScreen, View, clean_screens, clean_wires, selects
from .images import read_image
from .optics import Optics, read_optics
from .profiles import MAX_TRACES, read_profiles
from .schema import suggest
from .settings import Settings, Source, parse_settings, read_settings
from .sources import expand
from .trace import Image, Trace

MAX_PROFILES = 500
Measurement = TypeVar("Measurement", Trace, Image)


@dataclass(frozen=True, kw_only=True, eq=False)
class Scan:
    """The settings and the content of the files, uncleaned."""

    settings: Settings
    traces: list[Trace]
    images: list[Image]
    optics: Optics
    files: dict[Path, str]  # each input and its SHA-256
    folder: Path  # where relative paths start

    @cached_property
    def sampling(self) -> str:
        """Wires on a fork sample the density; a camera's pixels and histograms integrate it."""
        detector = self.settings.detector
        is_wire = detector.wire_width > 0 or any(trace.travel_scale for trace in self.traces)
        return detector.sampling or ("point" if is_wire else "bin")

    def angle(self, plane: str) -> float:
        """The direction that a wire of this plane measures, rad from x towards y."""
        angle = {"x": 0.0, "y": math.pi / 2, "u": self.settings.u_angle}[plane]
        if angle is None:
            raise ValueError(
                'the scan has u profiles, so it needs u_angle: "45 deg" if u = (x + y)/√2, '
                '"-45 deg" if u = (x - y)/√2'
            )
        return angle

    def matrix(self, step: str) -> Floats:
        """The (6, 6) matrix of a step that is in use."""
        matrix = self.optics.matrix(step)
        if matrix is None:
            raise ValueError(f"step {step} has use = 0 in the optics")
        return matrix

    def row(self, step: str, plane: str) -> Floats:
        """What a wire measures, as a (6,) combination of the coordinates at the start."""
        angle, matrix = self.angle(plane), self.matrix(step)
        return math.cos(angle) * matrix[0] + math.sin(angle) * matrix[2]

    @cached_property
    def dispersion(self) -> Floats:
        """(4,), per δ, where the matrices start. What [beam] omits comes from a Twiss table."""
        beam = self.settings.beam
        stated = [beam.dispersion_x, beam.dispersion_xp, beam.dispersion_y, beam.dispersion_yp]
        tabled = np.zeros(4) if self.optics.dispersion is None else self.optics.dispersion
        return np.array([b if a is None else a for a, b in zip(stated, tabled, strict=True)])

    def view(self, step: str, plane: str) -> View:
        """What a wire sees of the betatron motion, and roughly what blurs it."""
        row, beam = self.row(step, plane), self.settings.beam
        dispersive = (row[:4] @ self.dispersion + row[5]) * beam.sigma_delta
        length = row[4] * (beam.sigma_z or 0)
        blur = math.hypot(dispersive, length, self.settings.detector.resolution)
        return View(row[:4], blur)


@dataclass(frozen=True, kw_only=True, eq=False)
class CleanScan:
    """What is fitted, and what was done to get it."""

    scan: Scan
    profiles: list[CleanProfile]
    screens: list[CleanScreen]
    actions: list[Action]


def read_scan(source: str | os.PathLike[str] | Mapping[str, Any]) -> Scan:
    """Read a scan.toml and the files that it names.

    A mapping with the same keys also works; its paths are relative to the working directory.
    """
    if isinstance(source, Mapping):
        settings, folder, paths = parse_settings(dict(source)), Path(), []
    else:
        settings, folder, paths = read_settings(Path(source)), Path(source).parent, [Path(source)]
    profiles = [one for entry in settings.profiles for one in expand(entry, folder)]
    optics = [one for entry in settings.optics for one in expand(entry, folder)]
    screens = [
        (one, entry)
        for entry in settings.screens
        for one in expand(Source(file=entry.file, step=entry.step), folder)
    ]
    traces = [trace for one in profiles for trace in read_profiles(one, settings.detector)]
    if len(traces) > MAX_TRACES:
        raise ValueError(f"the scan holds more than the limit of {MAX_TRACES:,} traces")
    paths += [Path(one.file) for one in [*profiles, *optics, *(one for one, _ in screens)]]
    return Scan(
        settings=settings,
        folder=folder,
        traces=traces,
        images=[read_image(one, entry) for one, entry in screens],
        optics=read_optics(optics, settings),
        files={path: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths},
    )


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

    def wanted(measurements: list[Measurement]) -> list[Measurement]:
        remaining = []
        for one in measurements:
            if any(selects(name, one) for name in options.exclude):
                actions.append(Action("exclude", one.name, "left out as asked"))
            elif scan.optics.matrix(one.step) is None:
                actions.append(Action("exclude", one.name, "left out: use = 0 in the optics"))
            else:
                remaining.append(one)
        return remaining

    with np.errstate(over="raise", invalid="raise", divide="raise"):
        try:
            profiles = clean_wires(wanted(scan.traces), options, scan.view, actions)
            screens = clean_screens(wanted(scan.images), options, actions)
        except FloatingPointError as error:
            raise ValueError(
                f"the scan's positions or signals are out of all scale: {error}"
            ) from None
    if not profiles and not screens:
        reasons = [
            f"{action.name} was {action.detail}"
            for action in actions
            if action.kind in ("dead", "exclude")
        ]
        raise ValueError(f"no profile is left to fit: {'; '.join(reasons[:3])}")
    return CleanScan(scan=scan, profiles=profiles, screens=screens, actions=actions)
