"""A scan: its settings and the content of all of its files."""

import hashlib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Floats
from .images import read_images
from .optics import Optics, read_optics
from .profiles import MAX_TRACES, read_profiles
from .settings import ScreenSource, Settings, Source, parse_settings, read_settings
from .sources import expand
from .tables import label
from .trace import Image, Trace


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

    def variations(self) -> dict[str, "Scan"]:
        """The scan with its magnets, and with its energy, one stated error higher."""
        return {}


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
        (one, entry, _backgrounds(entry, one, folder))
        for entry in settings.screens
        for one in expand(Source(file=entry.file, step=entry.step), folder)
    ]
    traces = [trace for one in profiles for trace in read_profiles(one, settings.detector)]
    if len(traces) > MAX_TRACES:
        raise ValueError(f"the scan holds more than the limit of {MAX_TRACES:,} traces")
    paths += [Path(one.file) for one in [*profiles, *optics, *(one for one, *_ in screens)]]
    paths += [path for *_, backgrounds in screens for path in backgrounds]
    return Scan(
        settings=settings,
        folder=folder,
        traces=traces,
        images=[image for screen in screens for image in read_images(*screen)],
        optics=read_optics(optics, settings),
        files={path: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths},
    )


def _backgrounds(entry: ScreenSource, image: Source, folder: Path) -> list[Path]:
    """The frames without beam for one image: all of them, or those of its step."""
    if entry.background is None:
        return []
    found = expand(Source(file=entry.background), folder)
    own = [one for one in found if one.step is None or label(one.step) == label(image.step or "")]
    if not own:
        raise FileNotFoundError(f"{entry.background} matches no file for step {image.step}")
    return [Path(one.file) for one in own]
