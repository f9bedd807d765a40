"""Reading pieces of a compressed column without unpacking a block again for each piece."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np

from ..stored import Loader


class WholeBlocks:
    """A loader that reads whole blocks and keeps the last. `edges` run from 0 to the length."""

    def __init__(self, load: Loader, edges: Sequence[int]) -> None:
        self._load, self._edges = load, edges
        self._held, self._values = range(0), np.empty(0)

    def __call__(self, spans: Sequence[range], out: np.ndarray) -> None:
        filled = 0
        for span in spans:
            while span:
                if span.start not in self._held:
                    self._fetch(span, out.dtype)
                first = span.start - self._held.start
                piece = self._values[first : first + len(span)]
                out[filled : filled + len(piece)] = piece
                filled += len(piece)
                span = span[len(piece) :]
        if len(out) == self._edges[-1]:  # the whole column is not worth keeping twice
            self._held, self._values = range(0), np.empty(0)

    def _fetch(self, span: range, dtype: np.dtype) -> None:
        start = self._edges[bisect_right(self._edges, span.start) - 1]
        blocks = range(start, self._edges[bisect_left(self._edges, span.stop)])
        self._held, self._values = range(0), np.empty(len(blocks), dtype)
        self._load([blocks], self._values)
        self._held = blocks
