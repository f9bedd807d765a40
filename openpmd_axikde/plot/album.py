"""The pictures of a series: the last, one file each, or a movie."""

import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from ..files import atomic_path
from .panels import Limits, Picture, View, fitted_view, shared_views

_STILLS = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")
_MOVIES = (".gif", ".mp4")
_FRAME_RATE = 10  # per second


def check_picture(path: Path, movie: bool = True) -> None:
    """Raise ValueError for a picture that could not be made, before the work starts."""
    if path.is_dir() or path.suffix.lower() not in _STILLS + _MOVIES:
        raise ValueError(
            f"the picture {path} must be a file that ends in .png, .pdf or .svg, or for a movie "
            "in .gif or .mp4"
        )
    if path.suffix.lower() in _MOVIES and not movie:
        raise ValueError(f"{path} is a movie, but there is only one picture: write a .png or .pdf")
    if path.suffix.lower() == ".mp4" and not shutil.which("ffmpeg"):
        raise ValueError(f"{path} needs the program ffmpeg: install it, or write a .gif")


def check_limits(clim: Limits | None) -> None:
    """Raise ValueError unless `clim` is None or a rising pair of numbers."""
    if clim is not None and not (len(clim) == 2 and -1e300 < clim[0] < clim[1] < 1e300):
        raise ValueError(f"the colour limits must be two finite numbers, rising, not {clim}")


class Album:
    """Takes the pictures of a series, and draws them once all are there, unless it need not wait.

    `each` gives the file of one iteration's picture. Without it, `path` gets a movie if its suffix
    is that of one, and else the last picture. The frames of a movie always share their scales.
    """

    def __init__(
        self,
        path: Path,
        each: Callable[[int], Path] | None,
        log: bool,
        clim: Limits | None,
        shared: bool,
    ) -> None:
        check_picture(path)
        check_limits(clim)
        self._path, self._each, self._log, self._clim = path, each, log, clim
        self._is_movie = path.suffix.lower() in _MOVIES
        if each and self._is_movie:
            raise ValueError(f"a movie is one file: leave %T out of {path}")
        self._shares = self._is_movie or bool(shared and each)
        self._last: Callable[[], Picture] | None = None
        self._views: list[list[View]] = []
        self._moving: list[bool] = []
        # Frames wait on disk for their common scales, so memory does not grow with their number.
        self._waiting = tempfile.TemporaryFile() if self._shares else None  # noqa: SIM115

    def add(self, label: int, make: Callable[[], Picture]) -> None:
        if self._waiting:
            picture = make()
            self._views.append([fitted_view(panel, self._log) for panel in picture.panels])
            self._moving = [panel.moving for panel in picture.panels]
            pickle.dump((label, picture), self._waiting)
        elif self._each:
            self._save(make(), None, self._each(label))
        else:
            self._last = make

    def close(self) -> None:
        if self._waiting:
            self._waiting.close()

    def finish(self) -> None:
        """Draw what has been waiting."""
        if self._last:
            self._save(self._last(), None, self._path)
        elif self._is_movie:
            self._save_movie()
        elif self._each:
            for label, picture, views in self._frames():
                self._save(picture, views, self._each(label))

    def _frames(self) -> Iterator[tuple[int, Picture, list[View] | None]]:
        if not self._waiting:
            return
        # An iteration with other panels than the last, as when a species is empty, fits its own.
        alike = [views for views in self._views if len(views) == len(self._moving)]
        by_panel = map(shared_views, zip(*alike, strict=True), self._moving)
        shared = zip(*by_panel, strict=True)
        self._waiting.seek(0)
        for own in self._views:
            label, picture = pickle.load(self._waiting)
            yield label, picture, list(next(shared)) if len(own) == len(self._moving) else None

    def _save(self, picture: Picture, views: list[View] | None, path: Path) -> None:
        from .draw import draw
        from .style import save_figure

        save_figure(draw(picture, self._log, self._clim, views), path)

    def _save_movie(self) -> None:
        from subprocess import CalledProcessError

        from matplotlib.animation import FFMpegWriter, PillowWriter

        from .draw import draw

        frames = self._frames()
        _, picture, views = next(frames)
        figure = draw(picture, self._log, self._clim, views)
        kind = PillowWriter if self._path.suffix.lower() == ".gif" else FFMpegWriter
        writer = kind(_FRAME_RATE)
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
