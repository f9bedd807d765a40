"""The pictures of a series: the last, one file each, or a movie."""

import os
import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from subprocess import CalledProcessError

from ..files import atomic_path
from ..io import OutputGuard
from ..io.paths import is_pattern, with_iteration
from .panels import Limits, Picture, View, fitted_view, shared_views

_STILLS = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")
_MOVIES = (".gif", ".mp4")
_FRAME_RATE = 10  # per second


def check_picture(path: Path, guard: OutputGuard, movie: bool = False) -> None:
    """Raise ValueError or OSError for a picture, or if allowed a movie, that could not be made."""
    guard.check(path)
    suffix = path.suffix.lower()
    if suffix not in _STILLS + _MOVIES:
        raise ValueError(
            f"the picture {path} must be a file that ends in .png, .pdf or .svg, or for a movie "
            "in .gif or .mp4"
        )
    if suffix in _MOVIES and not movie:
        raise ValueError(f"{path} is a movie, but there is only one picture: write a .png or .pdf")
    if suffix in _MOVIES and is_pattern(path):
        raise ValueError(f"a movie is one file: leave %T out of {path}")
    if suffix == ".mp4" and not shutil.which("ffmpeg"):
        raise ValueError(f"{path} needs the program ffmpeg: install it, or write a .gif")


def check_limits(clim: Limits | None) -> None:
    """Raise ValueError unless `clim` is None or a rising pair of numbers."""
    if clim is not None and not (len(clim) == 2 and -1e300 < clim[0] < clim[1] < 1e300):
        raise ValueError(f"the colour limits must be two finite numbers, rising, not {clim}")


class Album:
    """Takes the pictures of a series, as a context manager. At its end it draws those that wait.

    With %T in `path` each picture gets its own file. Otherwise `path` gets a movie if its suffix
    is that of one, and else the last picture. The frames of a movie always share their scales.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        guard: OutputGuard,
        log: bool,
        clim: Limits | None,
        shared: bool,
    ) -> None:
        self._path, self._guard, self._log, self._clim = Path(path).expanduser(), guard, log, clim
        check_picture(self._path, guard, movie=True)
        check_limits(clim)
        self._is_movie = self._path.suffix.lower() in _MOVIES
        self._shares = self._is_movie or (shared and is_pattern(self._path))
        self._views: list[list[View]] = []  # of each waiting picture's panels
        self._moving: list[bool] = []  # of the panels of the fullest picture
        self._failure: OSError | None = None

    def __enter__(self) -> "Album":
        # Frames wait on disk for their common scales, so memory does not grow with their number.
        self._waiting = tempfile.TemporaryFile()
        return self

    def add(self, label: int, make: Callable[[], Picture]) -> None:
        """Take one picture. A full disk is reported at the end, to stop no other output."""
        self._last = make
        try:
            if self._shares:
                picture = make()
                self._views.append([fitted_view(panel, self._log) for panel in picture.panels])
                self._moving = max(self._moving, [p.moving for p in picture.panels], key=len)
                pickle.dump((label, picture), self._waiting)
            elif is_pattern(self._path) and not self._failure:
                self._save(label, make(), None)
        except OSError as error:
            self._failure = error

    def __exit__(self, error: type | None, *details: object) -> None:
        with self._waiting:
            if error:
                return
            if self._failure:
                raise self._failure
            if self._is_movie:
                self._save_movie()
            elif self._shares:
                for frame in self._frames():
                    self._save(*frame)
            elif not is_pattern(self._path):
                self._save(0, self._last(), None)

    def _frames(self) -> Iterator[tuple[int, Picture, list[View]]]:
        # An iteration with fewer panels, as when a species is empty, fits its own.
        moving = self._moving
        alike = [views for views in self._views if len(views) == len(moving)]
        shared = zip(*map(shared_views, zip(*alike, strict=True), moving), strict=True)
        self._waiting.seek(0)
        for own in self._views:
            label, picture = pickle.load(self._waiting)
            yield label, picture, list(next(shared)) if len(own) == len(moving) else own

    def _save(self, label: int, picture: Picture, views: list[View] | None) -> None:
        from .draw import draw
        from .style import save_figure

        self._guard.protect(path := with_iteration(self._path, label))
        save_figure(draw(picture, self._log, self._clim, views), path)

    def _save_movie(self) -> None:
        from matplotlib.animation import FFMpegWriter, PillowWriter

        from .draw import draw

        frames = self._frames()
        _, picture, views = next(frames)
        figure = draw(picture, self._log, self._clim, views)
        writer = (PillowWriter if self._path.suffix.lower() == ".gif" else FFMpegWriter)(
            _FRAME_RATE
        )
        try:
            with atomic_path(self._path) as draft, writer.saving(figure, draft, dpi=100):
                writer.grab_frame()
                places = [axes.get_position() for axes in figure.axes]
                title = figure.texts[0].get_position()
                for _, picture, views in frames:
                    figure.clear()
                    figure.set_layout_engine("constrained")
                    draw(picture, self._log, self._clim, views, figure)
                    if len(places) == len(figure.axes):  # quicker, and the axes do not jitter
                        figure.set_layout_engine("none")
                        figure.texts[0].set_position(title)
                        for axes, place in zip(figure.axes, places, strict=True):
                            axes.set_position(place)
                    writer.grab_frame()
        except CalledProcessError as error:
            raise OSError(f"ffmpeg could not write {self._path}: {error.stderr}") from error
