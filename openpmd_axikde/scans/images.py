"""Reading screen images."""

from pathlib import Path

import numpy as np
from PIL import Image as Picture

from .settings import ScreenSource, Source
from .tables import label, read_tables, require_readable
from .trace import Image

MAX_PIXELS = 50_000_000
_PICTURES = {".png", ".tif", ".tiff", ".bmp", ".pgm", ".jpg", ".jpeg"}


def read_image(source: Source, screen: ScreenSource) -> Image:
    """One image, as a camera shows it: columns run along +x, and the first row is the top."""
    path = Path(source.file)
    if source.step is None:
        raise ValueError(f"the screen {path} needs a step, or {{step}} in its file pattern")
    require_readable(path)
    rows = _pixels(path)
    if rows.ndim != 2 or min(rows.shape) < 5 or rows.dtype.kind not in "fiu":
        raise ValueError(f"{path} must hold one image of at least 5 × 5 numbers, not {rows.shape}")
    return Image(
        step=label(source.step),
        shot=source.shot and label(source.shot),
        counts=np.array(rows[::-1].T, dtype=float),
        pixel=(screen.pixel, screen.pixel_y or screen.pixel),
    )


def _pixels(path: Path) -> np.ndarray:
    try:
        if path.suffix.lower() == ".npy":
            return np.lib.format.open_memmap(path, mode="r")
        if path.suffix.lower() in _PICTURES:
            with Picture.open(path) as picture:
                if picture.width * picture.height > MAX_PIXELS:
                    raise ValueError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
                return np.asarray(picture.convert("F"))
    except (ValueError, OSError, Picture.DecompressionBombError) as error:
        raise ValueError(f"{path} is not a readable image: {error}") from None
    tables = read_tables(path, None, None)
    if len(tables) != 1:
        raise ValueError(f"{path} must hold one table of numbers")
    columns = [tables[0].numbers(column) for column in range(len(tables[0].header))]
    return np.array([column for column in columns if not np.isnan(column).all()]).T
