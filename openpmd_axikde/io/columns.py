"""The columns of a species over some of its rows, in SI."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from .stored import Loader

Values = Floats | float  # a number for a constant column
Buffers = dict[str, np.ndarray]  # by path; passing the same ones again reuses their memory


class Component(NamedTuple):
    """A stored column with what the file declares about it."""

    content: float | Loader
    unit: float  # its factor to SI
    weighting_power: float  # the power of the weighting that the stored values include


class Columns:
    """Reads the index ranges `spans`, and of those the `rows`, if they are given."""

    def __init__(
        self,
        component: Callable[[str], Component | None],
        spans: Sequence[range],
        buffers: Buffers,
        rows: NDArray[np.intp] | None = None,
    ) -> None:
        self._component, self._spans, self._buffers, self._rows = component, spans, buffers, rows
        self._stored_length = sum(map(len, spans))
        self.length = self._stored_length if rows is None else len(rows)

    def select(self, rows: NDArray[np.intp]) -> "Columns":
        """The same for some rows, in rising order. What lies before and after them is not read."""
        spans, rows = self._spans, rows if self._rows is None else self._rows[rows]
        if not len(rows):
            spans = []
        elif len(spans) == 1:
            spans, rows = [spans[0][rows[0] : rows[-1] + 1]], rows - rows[0]
        return Columns(self._component, spans, self._buffers, rows)

    def stored(self, path: str, dtype: type = np.float64) -> np.ndarray | float | None:
        """The column as it is stored, or None if it is absent."""
        if (component := self._component(path)) is None:
            return None
        if not callable(component.content):
            return component.content
        if path not in self._buffers or len(self._buffers[path]) < self._stored_length:
            self._buffers[path] = np.empty(self._stored_length, dtype)
        values = self._buffers[path][: self._stored_length]
        if self._stored_length:
            component.content(self._spans, values)
        return values if self.length == self._stored_length else values[self._rows]

    def get(
        self, path: str, default: float = 0.0, weight: Callable[[], Floats] | None = None
    ) -> Values:
        """The column in SI, or `default` if it is absent. The caller may change the array.

        With the `weight`, a value that is stored for a macroparticle is that of a real particle.
        """
        if (component := self._component(path)) is None:
            return default
        # The weight comes first, because checking it may read this column into the same buffer.
        counts = weight() if component.weighting_power and weight is not None else None
        values = self.stored(path)
        assert values is not None
        if component.unit != 1:
            values *= component.unit
        if counts is not None:
            values /= np.where(counts, counts, 1.0) ** component.weighting_power
        return values

    def full(self, values: Values) -> Floats:
        """The values as an array."""
        return values if isinstance(values, np.ndarray) else np.full(self.length, float(values))
