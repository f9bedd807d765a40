"""From the beam's coordinates to those that a detector measures."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from .measurements import TorchMap


@dataclass(frozen=True, eq=False)
class Optics:
    """u = rows·x + offset. With a `function`, that linearises u = view·function(x) at x = 0."""

    rows: Floats  # (axes, d)
    offset: Floats  # (axes,), m
    view: Floats  # (axes, d)
    function: TorchMap | None = None

    @classmethod
    def of(cls, transport: Floats | TorchMap, view: Floats) -> "Optics":
        offset = np.zeros(len(view))
        if callable(transport):
            from .torch_bridge import refuse_collective

            refuse_collective(transport, view.shape[1])
            end, pull_back = track(transport, np.zeros(view.shape))
            rows, offset = pull_back(view), view @ end[0]
        else:
            rows = view @ transport
        if not (rows.any(axis=1).all() and np.isfinite(offset).all()):
            raise ValueError("its optics map the whole beam to one point")
        # A rounding error, such as cos(π/2), must not pass for a view of that coordinate.
        rows[np.abs(rows) < 1e-13 * np.abs(rows).max(axis=1, keepdims=True)] = 0
        return cls(rows, offset, view, transport if callable(transport) else None)

    def axis(self, index: int) -> "Optics":
        """The optics of one axis of a screen."""
        return Optics(self.rows[[index]], self.offset[[index]], self.view[[index]], self.function)

    def __call__(self, points: Floats) -> Floats:
        """The measured coordinates of `points` (n, d), m, (n, axes)."""
        if self.function is None:
            return points @ self.rows.T
        return track(self.function, points)[0] @ self.view.T


def track(function: TorchMap, points: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
    """`torch_bridge.transport`, with torch loaded only now."""
    from .torch_bridge import transport

    return transport(function, points)


def turn(points: Floats, angles: Floats | float) -> Floats:
    """4D `points`, (..., 4), turned about the beam's axis."""
    cos, sin = (np.asarray(f(angles), points.dtype)[..., None] for f in (np.cos, np.sin))
    x, y = points[..., :2], points[..., 2:]
    return np.concatenate([cos * x - sin * y, sin * x + cos * y], axis=-1)
