"""The correlation matrices of many groups of variants, as the squares on one band's diagonal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from dask.delayed import Delayed

from daskh2.band import Panel
from daskh2.io.sources import Index
from daskh2.reductions.ld import Correlations, Matrix, Panels, assemble
from daskh2.reductions.scheduling import task


def squares(source: Correlations, groups: Sequence[Index], dtype: type) -> Delayed:
    """The task that gives, one at a time, the matrix of each group's variants in their order."""
    rising, orders = zip(*(np.unique(rows, return_inverse=True) for rows in groups))
    edges = np.cumsum([0, *map(len, rising)])
    if not edges[-1]:
        return task(_Squares, [], edges, orders, dtype)
    stops = np.repeat(edges[1:], np.diff(edges))
    (panels,) = source.take(np.concatenate(rising)).panels(stops, [(0, len(stops))])
    return task(_Squares, panels, edges, orders, dtype)


@dataclass(frozen=True)
class _Squares:
    panels: Panels
    edges: Index
    orders: Sequence[Index]
    dtype: type

    def __iter__(self) -> Iterator[Matrix]:
        pieces = self._pieces()
        for size, order in zip(np.diff(self.edges), self.orders):
            own = iter(pieces.__next__, None) if size else ()
            yield _in_order(assemble([(0, own)], size, self.dtype), order)

    def _pieces(self) -> Iterator[Panel | None]:
        """The panels cut at the edges, each counted from its square's corner; None ends a square."""
        for panel in self.panels:
            top, bottom = panel.rows.start, panel.rows.stop
            first, last = self.edges.searchsorted(top, "right"), self.edges.searchsorted(bottom)
            for start, end in pairwise(np.unique(self.edges[first - 1 : last + 1]).tolist()):
                part = slice(max(start - top, 0), end - top)
                yield panel._replace(first=max(top - start, 0), r=panel.r[part, part])
                if end <= bottom:
                    yield None


def _in_order(matrix: Matrix, order: Index) -> Matrix:
    return matrix if np.all(np.diff(order) > 0) else matrix.take(order, 0).take(order, 1)
