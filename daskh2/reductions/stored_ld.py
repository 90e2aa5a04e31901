"""Writing a band of correlations to a store, and reading panels back from it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Protocol

import numpy as np
from dask.delayed import Delayed
from numpy.typing import NDArray

from daskh2.band import INT16_UNIT, Panel, Stops, empty_panels, offsets_of
from daskh2.io.sources import Index
from daskh2.kernels.band import fill_from_band
from daskh2.reductions.ld import Correlations, Matrix, Panels, Span, span_length
from daskh2.reductions.scheduling import compute, task

Write = Callable[[NDArray[np.int16], int], object]
"""Stores whole chunks of a band's values, from a place onwards."""


class Chunked(Protocol):
    """A band's values, wherever they are stored."""

    @property
    def chunk_length(self) -> int: ...

    def chunk(self, index: int) -> NDArray[np.int16]: ...


@dataclass(frozen=True)
class FromStore:
    """The variants at ``rows`` of a store. Pairs beyond its window read as zero."""

    values: Chunked
    rows: Stops
    begins: Stops
    ends: Stops
    """Where each variant's correlations lie among the stored values."""
    variant_bytes = 24

    @classmethod
    def whole(cls, values: Chunked, stops: Stops) -> "FromStore":
        offsets = offsets_of(stops)
        return cls(values, np.arange(len(stops)), offsets[:-1], offsets[1:])

    def take(self, rows: Index | slice) -> "FromStore":
        return replace(self, rows=self.rows[rows], begins=self.begins[rows], ends=self.ends[rows])

    def panels(self, stops: Stops, spans: Sequence[Span]) -> list[Delayed]:
        return [
            task(_StoredPanels, self.take(slice(start, stops[end - 1])), stops[start:end] - start)
            for start, end in spans
        ]

    def column(self, variant: int, span: Span) -> Delayed:
        return task(_column, self.take(slice(*span)), variant - span[0])

    def covers(self, stops: Stops) -> bool:
        return bool(np.all(self.rows[stops - 1] - self.rows <= self.ends - self.begins))


@dataclass(frozen=True)
class _StoredPanels:
    source: FromStore
    stops: Stops

    def __iter__(self) -> Iterator[Panel]:
        source, length = self.source, self.source.values.chunk_length
        chunk = lru_cache(maxsize=1)(source.values.chunk)
        for panel in empty_panels(self.stops):
            begins, ends = source.begins[panel.rows], source.ends[panel.rows]
            needed = map(range, begins // length, -(-ends // length))
            for index in sorted({index for indices in needed for index in indices}):
                at = index * length
                rows = source.rows[panel.columns]
                fill_from_band(chunk(index), begins - at, ends - at, rows, panel.stops, panel.r)
            yield panel


def _column(source: FromStore, variant: int) -> Matrix:
    others = np.arange(len(source.rows))
    earlier, later = np.minimum(others, variant), np.maximum(others, variant)
    places = source.begins[earlier] + source.rows[later] - source.rows[earlier] - 1
    held = np.flatnonzero((places < source.ends[earlier]) & (others != variant))
    chunks, offsets = np.divmod(places[held], source.values.chunk_length)
    column = (others == variant).astype(float)
    for index in np.unique(chunks).tolist():
        inside = chunks == index
        column[held[inside]] = source.values.chunk(index)[offsets[inside]] / INT16_UNIT
    return column


def store_band(source: Correlations, stops: Stops, write: Write, chunk: int) -> None:
    """Each task writes whole chunks, so the variant at a border is computed on both sides."""
    offsets = offsets_of(stops)
    reach = np.max(np.diff(offsets))
    borders = offsets[: -1 : span_length(source, stops, extra=4 * reach)] // chunk * chunk
    ranges = list(pairwise(np.unique([*borders, offsets[-1]]).tolist()))
    spans = [
        (int(np.searchsorted(offsets, begin, "right")) - 1, int(np.searchsorted(offsets, end)))
        for begin, end in ranges
    ]
    tasks = [
        task(_write, panels, write, begin, end, offsets[start])
        for panels, (begin, end), (start, _) in zip(source.panels(stops, spans), ranges, spans)
    ]
    compute(tasks, "Storing LD")


def _write(panels: Panels, write: Write, begin: int, end: int, origin: int) -> None:
    parts = [np.rint(panel.r[panel.inside()] * INT16_UNIT).astype(np.int16) for panel in panels]
    write(np.concatenate(parts)[begin - origin : end - origin], begin)
