"""A scan: its settings and the content of all of its files."""

import hashlib
import math
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Floats
from ..beamline import Beamline
from .images import read_images
from .optics import ScanOptics, find_segments, read_optics
from .patterns import expand, locate
from .settings import (
    DISPERSION_KEYS,
    FileEntry,
    ScreenEntry,
    Settings,
    parse_settings,
    read_settings,
)
from .tables import by_value, label
from .trace import Image, Trace
from .wire_tables import MAX_TRACES, read_traces


@dataclass(frozen=True, kw_only=True, eq=False)
class Scan:
    """The settings and the content of the files, uncleaned."""

    settings: Settings
    traces: list[Trace]
    images: list[Image]
    optics: ScanOptics
    files: dict[Path, str]  # each input and its SHA-256
    folder: Path  # where relative paths start
    magnet_factor: float = 1.0  # on the fields of all quadrupoles and solenoids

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
        return self.line(step).matrix

    def row(self, step: str, plane: str) -> Floats:
        """What a wire measures, as a (6,) combination of the coordinates at the start."""
        angle, matrix = self.angle(plane), self.matrix(step)
        return math.cos(angle) * matrix[0] + math.sin(angle) * matrix[2]

    @cached_property
    def dispersion(self) -> Floats:
        """(4,), per δ, where the matrices start. What [beam] omits comes from a Twiss table."""
        stated = [getattr(self.settings.beam, name) for name in DISPERSION_KEYS]
        tabled = np.zeros(4) if self.optics.dispersion is None else self.optics.dispersion
        return np.array([b if a is None else a for a, b in zip(stated, tabled, strict=True)])

    def line(self, step: str) -> Beamline:
        """The elements from the start to a step that is in use, or to a named place."""
        line = self.optics.line(step)
        if line is None:
            raise ValueError(f"step {step} has use = 0 in the optics")
        return line if self.magnet_factor == 1 else line.scaled(self.magnet_factor)

    def lumping(self, steps: list[str]) -> float:
        """The largest `Beamline.lumping` of these steps; infinite if one cannot be tracked."""
        return max(self.line(step).lumping for step in set(steps))

    @property
    def measured(self) -> list[Trace | Image]:
        return [*self.traces, *self.images]


def read_scan(source: str | os.PathLike[str] | Mapping[str, Any]) -> Scan:
    """Read a scan.toml and the files that it names.

    A mapping with the same keys also works; its paths are relative to the working directory.
    There, `optics` may be a Cheetah `Segment`, whose elements' names are the steps; a segment with
    a vector of settings, which are the steps 1, 2, …; or a dictionary from steps to segments.
    """
    segments: dict[str | None, Any] = {}
    if isinstance(source, Mapping):
        keys = dict(source)
        if segments := find_segments(keys.get("optics")):
            del keys["optics"]
        settings, folder, paths = parse_settings(keys), Path(), []
    else:
        settings, folder, paths = read_settings(Path(source)), Path(source).parent, [Path(source)]
    wire_files = [one for entry in settings.profiles for one in expand(entry, folder)]
    optics_files = [one for entry in settings.optics for one in expand(entry, folder)]
    optics = read_optics(settings, folder, optics_files, segments)
    traces = [trace for one in wire_files for trace in read_traces(one, settings.detector)]
    if len(traces) > MAX_TRACES:
        raise ValueError(f"the scan holds more than the limit of {MAX_TRACES:,} traces")
    paths += [Path(one.file) for one in wire_files + optics_files]
    paths += [locate(one.field_map, folder) for one in settings.line if one.field_map]
    images = []
    for entry in settings.screens:
        for one in expand(FileEntry(file=entry.file, step=entry.step), folder):
            backgrounds = _backgrounds(entry, one, folder)
            images += read_images(one, entry, backgrounds)
            paths += [Path(one.file), *backgrounds]
    files = {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in dict.fromkeys(paths)}
    scan = Scan(
        settings=settings, traces=traces, images=images, optics=optics, files=files, folder=folder
    )
    if settings.beam.sigma_delta is None and _has_dispersion(scan):
        raise ValueError(
            "the optics have dispersion, which widens the profiles, so [beam] needs sigma_delta, "
            "the rms Δp/p; add for example sigma_delta = 1e-3"
        )
    return _with_plain_steps(scan)


def _has_dispersion(scan: Scan) -> bool:
    steps = {one.step for one in scan.measured if one.step in scan.optics}
    matrices = [matrix for step in steps if (matrix := scan.optics.matrix(step)) is not None]
    return any(scan.dispersion) or any(np.abs(one[[0, 2], 5]).max() > 1e-6 for one in matrices)


def _with_plain_steps(scan: Scan) -> Scan:
    """Step 0.50 is called 0.5, unless the optics list both, as they may 1.1 and 1.10."""
    words = {word for name in scan.optics.places for word in name.split()}
    counts = Counter(map(by_value, words))

    def plain(name: str) -> str:
        return " ".join(one if counts[by_value(one)] > 1 else by_value(one) for one in name.split())

    first: dict[tuple[str, str, str | None], str] = {}
    for one in scan.measured:
        other = first.setdefault((plain(one.step), one.plane, one.shot), one.step)
        if other != one.step:
            raise ValueError(
                f"the profiles have the steps {other} and {one.step}, but the optics do not tell "
                "them apart; a spreadsheet drops such zeros unless the cells are formatted as text"
            )
    cleaning = scan.settings.cleaning
    cleaning = replace(
        cleaning, exclude=tuple(map(plain, cleaning.exclude)), keep=tuple(map(plain, cleaning.keep))
    )
    return replace(
        scan,
        settings=replace(scan.settings, cleaning=cleaning),
        traces=[replace(one, step=plain(one.step)) for one in scan.traces],
        images=[replace(one, step=plain(one.step)) for one in scan.images],
    )


def _backgrounds(entry: ScreenEntry, image: FileEntry, folder: Path) -> list[Path]:
    """The frames without beam for one image: all of them, or those of its step."""
    if entry.background is None:
        return []
    found = expand(FileEntry(file=entry.background), folder)
    own = [one for one in found if one.step is None or label(one.step) == label(image.step or "")]
    if not own:
        raise FileNotFoundError(f"{entry.background} matches no file for step {image.step}")
    return [Path(one.file) for one in own]
