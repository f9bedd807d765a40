"""Reading screen images: single frames, stacks of shots and frames without beam."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image as Picture
from PIL import ImageSequence

from ..arrays import Floats
from .settings import FileEntry, ScreenEntry
from .tables import label, read_tables, require_readable
from .trace import Image

MAX_PIXELS = 200_000_000  # of all frames in a file
MIN_SIDE = 5  # pixels
_PICTURES = {".png", ".tif", ".tiff", ".bmp", ".pgm", ".jpg", ".jpeg"}


def read_images(
    source: FileEntry, screen: ScreenEntry, background_files: Sequence[Path] = ()
) -> list[Image]:
    """The shots in one file, as a camera shows them: columns run along +x, the top row is +y.

    Each page of a TIFF file is a shot, and so is each entry of a (shots, rows, columns) array.
    """
    path = Path(source.file)
    if source.step is None:
        raise ValueError(f"the screen {path} needs a step, or {{step}} in its file pattern")
    frames = _frames(path)
    dark = {file: _frames(file) for file in background_files}
    for file, stack in dark.items():
        if stack.shape[1:] != frames.shape[1:]:
            raise ValueError(
                f"the background {file} has {stack.shape[1]} × {stack.shape[2]} pixels, but "
                f"{path} has {frames.shape[1]} × {frames.shape[2]}"
            )
    background = np.concatenate(list(dark.values())).mean(axis=0) if dark else None
    shot = source.shot and label(source.shot)
    pages = [f"{shot}.{page}" if shot else str(page) for page in range(1, len(frames) + 1)]
    return [
        Image(
            step=label(source.step),
            shot=page if len(frames) > 1 else shot,
            counts=frame,
            pixel=(screen.pixel, screen.pixel_y or screen.pixel),
            background=background,
            saturation=screen.saturation,
        )
        for page, frame in zip(pages, frames, strict=True)
    ]


def _frames(path: Path) -> Floats:
    """(shots, nx, ny), with x and y increasing along the axes."""
    require_readable(path)
    rows = _pixels(path)
    stack = rows[None] if rows.ndim == 2 else rows
    is_image = stack.ndim == 3 and stack.size > 0 and min(stack.shape[1:]) >= MIN_SIDE
    if not is_image or rows.dtype.kind not in "fiu":
        raise ValueError(
            f"{path} must hold an image of at least {MIN_SIDE} × {MIN_SIDE} numbers, or a stack of "
            f"them with the shot as its first axis, not {rows.shape}"
        )
    if stack.size > MAX_PIXELS:
        raise ValueError(f"{path} has more than the limit of {MAX_PIXELS:,} pixels")
    return np.array(stack[:, ::-1].transpose(0, 2, 1), dtype=float, order="C")


def _pixels(path: Path) -> np.ndarray:
    try:
        if path.suffix.lower() == ".npy":
            return np.lib.format.open_memmap(path, mode="r")
        if path.suffix.lower() in _PICTURES:
            with Picture.open(path) as picture:
                if picture.width * picture.height * getattr(picture, "n_frames", 1) > MAX_PIXELS:
                    raise ValueError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
                pages = [np.asarray(page.convert("F")) for page in ImageSequence.Iterator(picture)]
                if len({page.shape for page in pages}) > 1:
                    raise ValueError("its pages differ in size")
                return np.array(pages)
    except (ValueError, OSError, Picture.DecompressionBombError) as error:
        raise ValueError(f"{path} is not a readable image: {error}") from None
    return _text_pixels(path)


def _text_pixels(path: Path) -> Floats:
    """The numbers of a table, without empty columns at its sides and without its axes."""
    tables = read_tables(path, None, None)
    if len(tables) != 1:
        raise ValueError(f"{path} must hold one table of numbers")
    rows = np.transpose([tables[0].numbers(column) for column in range(len(tables[0].header))])
    filled = np.flatnonzero(~np.isnan(rows).all(axis=0))
    rows = rows[:, filled[0] : filled[-1] + 1] if len(filled) else rows
    return rows[int(_is_axis(rows[0, 1:])) :, int(_is_axis(rows[1:, 0])) :]


def _is_axis(values: Floats) -> bool:
    """Whether values go in even steps, as do the indices or positions that pandas writes."""
    if len(values) < MIN_SIDE or not np.isfinite(values).all():
        return False
    steps = np.diff(values)
    return bool(np.ptp(steps) < abs(steps.mean()) / 2)  # positions may be rounded
