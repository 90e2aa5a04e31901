"""The banded LD reduction: every pair of variants within a window, once.

Each task takes a span of variants with the partners that follow it, and reduces their correlations
a panel at a time, so the band as a whole is never held.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import xarray as xr
from dask.delayed import Delayed
from numpy.typing import NDArray

from daskh2 import runtime
from daskh2.band import PANEL_ROWS, Panel, Stops, offsets_of
from daskh2.io.sources import Index
from daskh2.kernels.band import Partners, claiming_turns, strong_partners
from daskh2.kernels.correlations import BlockPanels
from daskh2.reductions.blocks import blocks, variant_bytes
from daskh2.reductions.scheduling import compute, require_task_memory, task, task_memory, workers

Span = tuple[int, int]
Matrix = NDArray[np.float64]
Panels = Iterable[Panel]

_USUAL_SPAN_BYTES = 8 << 20
_LONGEST_USUAL_SPAN = 8192
_MOST_SPANS = 512
_MOST_PAIRS = 1 << 27
_LISTED = 300
"""The bytes that each variant's names, counts and window take meanwhile."""
_NARROWER = "use a narrower window or fewer variants"


class Correlations(Protocol):
    """Variants in a fixed order, whose correlations can be had within any window."""

    @property
    def variant_bytes(self) -> int:
        """What a task holds for each variant."""

    def take(self, rows: Index) -> "Correlations": ...

    def panels(self, stops: Stops, spans: Sequence[Span]) -> list[Delayed]:
        """For each span, the task that gives its panels, counted from the span's start."""

    def column(self, variant: int, span: Span) -> Delayed:
        """The task that gives the correlations of one variant with a span that holds it."""

    def covers(self, stops: Stops) -> bool:
        """Whether every pair of a window is known. Those that are not read as zero."""


@dataclass(frozen=True)
class FromGenotypes:
    ds: xr.Dataset
    rows: Index

    @property
    def variant_bytes(self) -> int:
        return 3 * variant_bytes(self.ds)

    def take(self, rows: Index) -> "FromGenotypes":
        return FromGenotypes(self.ds, self.rows[rows])

    def panels(self, stops: Stops, spans: Sequence[Span]) -> list[Delayed]:
        groups = [self.rows[start : stops[end - 1]] for start, end in spans]
        return [
            task(BlockPanels, block, self.ds.sizes["samples"], stops[start:end] - start)
            for block, (start, end) in zip(blocks(self.ds, groups), spans)
        ]

    def column(self, variant: int, span: Span) -> Delayed:
        ahead = self.take(np.append(variant, np.arange(*span)))
        return task(_first_row, *ahead.panels(np.array([len(ahead.rows)]), [(0, 1)]))

    def covers(self, stops: Stops) -> bool:
        return True


def span_length(source: Correlations, stops: Stops, held: float = 0, extra: float = 0) -> int:
    """The variants for one task: several windows' worth, so that few are read twice.

    ``held`` bytes are kept throughout, and a task needs ``extra`` bytes for each of its variants.
    """
    reach = int(np.max(stops - np.arange(len(stops))))
    held, each = held + _LISTED * len(stops), source.variant_bytes + extra
    least = (reach + PANEL_ROWS) * (each + 3 * 8 * PANEL_ROWS)
    job = f"LD of {len(stops):,} variants with up to {reach:,} in a window"
    require_task_memory(held, workers() * least, job, _NARROWER)
    fitting = (task_memory(held) / workers() - least) / (2 * each)
    usual = min(3 * _USUAL_SPAN_BYTES / each, _LONGEST_USUAL_SPAN)
    wanted = max(usual, 4 * reach, len(stops) / _MOST_SPANS)
    length = min(fitting, wanted, len(stops) / (2 * workers()))
    return PANEL_ROWS * max(1, int(length // PANEL_ROWS))


def reduce_band(
    source: Correlations,
    stops: Stops,
    label: str,
    reduce: Callable[..., Any],
    arguments: Callable[[slice], tuple[Any, ...]],
    held: float = 0,
    extra: float = 0,
) -> list[tuple[slice, Any]]:
    """``reduce(panels, *arguments(reached))`` for each span, beside ``reached``.

    That is the slice of the span's variants and their later partners.
    """
    length = span_length(source, stops, held, extra)
    spans = list(pairwise([*range(0, len(stops), length), len(stops)]))
    reached = [slice(start, int(stops[end - 1])) for start, end in spans]
    tasks = [
        task(reduce, panels, *arguments(part))
        for panels, part in zip(source.panels(stops, spans), reached)
    ]
    return list(zip(reached, compute(tasks, label)))


def weighted_sums(source: Correlations, stops: Stops, values: NDArray[Any], bias: float) -> Matrix:
    """For each variant j and column c, the sum over j's window of q_jk ``values[k, c]``.

    Here q = r2 - bias (1 - r2), and the window includes j itself.
    """
    held, extra = values.nbytes + 18 * values.size, 16 * values.shape[1]
    parts = reduce_band(
        source, stops, "Summing LD", _weighted_sums, lambda part: (values[part], bias), held, extra
    )
    sums = np.array(values, float, order="F")
    while parts:
        part, addition = parts.pop()
        sums[part] += addition
    return sums


def sums_and_maxima(source: Correlations, stops: Stops) -> Matrix:
    """Two rows: the sum and the greatest of each variant's r2 with its partners."""
    both = np.zeros((2, len(stops)))
    parts = reduce_band(
        source, stops, "Summing LD", _sums_and_maxima, lambda part: (part.stop - part.start,)
    )
    for part, (sums, maxima) in parts:
        both[0, part] += sums
        both[1, part] = np.maximum(both[1, part], maxima)
    return both


def strong_pairs(
    source: Correlations, stops: Stops, least: float, held: float = 0
) -> tuple[Stops, Partners]:
    """The later partners whose r2 is at least ``least``: where each variant's begin, and them all."""
    parts = reduce_band(
        source, stops, "Finding variants in LD", _strong_pairs, lambda at: (at.start, least), held
    )
    counts, partners = zip(*(found for _, found in parts))
    return np.cumsum(np.concatenate([[0], *counts])), np.concatenate(partners)


def clump(source: Correlations, stops: Stops, order: Index, least: float) -> Stops:
    """Let each unclaimed variant in ``order`` claim the partners whose r2 is at least ``least``.

    Gives each variant's claimant: itself if it had its turn, or -1 if nothing claimed it.
    """
    claimant, order = np.empty_like(stops), np.asarray(order, np.int64)
    for start, end in _unlinked(stops):
        own, held = order[(start <= order) & (order < end)], _LISTED * (len(stops) - end + start)
        part = source.take(np.arange(start, end))
        pairs = strong_pairs(part, stops[start:end] - start, least, held)
        claimant[start:end] = np.append(own, -1)[claiming_turns(own - start, *pairs)]
    return claimant


def dense(source: Correlations, size: int) -> Matrix:
    """The whole correlation matrix of ``size`` variants."""
    parts = reduce_band(
        source, np.full(size, size), "Correlating variants", list, lambda _: (), 12 * size**2
    )
    return assemble([(part.start, panels) for part, panels in parts], size)


def assemble(spans: Iterable[tuple[int, Panels]], size: int, dtype: type = float) -> NDArray[Any]:
    """The symmetric matrix that the panels of spans make up, each span given with its start."""
    matrix: NDArray[Any] = np.zeros((size, size), dtype)
    for start, panels in spans:
        corner = matrix[start:, start:]
        for panel in panels:
            r: NDArray[Any] = panel.r.astype(dtype, copy=False)
            r.clip(-1, 1, out=r)
            r[:, : len(r)] += r[:, : len(r)].T
            corner[panel.rows, panel.columns], corner[panel.columns, panel.rows] = r, r.T
    np.fill_diagonal(matrix, 1)
    return matrix


def _unlinked(stops: Stops) -> Iterable[Span]:
    """Stretches that no window joins, such as a few chromosomes, whose pairs could all be held."""
    most = np.clip(runtime.spare_memory(_LISTED * len(stops)) / 8, 1 << 20, _MOST_PAIRS)
    breaks = np.append(0, np.flatnonzero(stops[:-1] == np.arange(1, len(stops))) + 1)
    _, firsts = np.unique(offsets_of(stops)[breaks] // most, return_index=True)
    return pairwise([*breaks[firsts].tolist(), len(stops)])


def _first_row(panels: Panels) -> Matrix:
    return next(iter(panels)).r[0, 1:].clip(-1, 1)


def _weighted_sums(panels: Panels, values: NDArray[Any], bias: float) -> Matrix:
    values = np.asfortranarray(values, float).T
    sums = np.zeros(values.shape)
    for panel in panels:
        squares = panel.squared(bias)
        sums[:, panel.rows] += values[:, panel.columns] @ squares.T
        sums[:, panel.columns] += values[:, panel.rows] @ squares
    return sums.T


def _sums_and_maxima(panels: Panels, size: int) -> Matrix:
    sums, maxima = both = np.zeros((2, size))
    for panel in panels:
        squares = panel.squared()
        for axis, part in ((1, panel.rows), (0, panel.columns)):
            sums[part] += squares.sum(axis)
            np.maximum(maxima[part], squares.max(axis), out=maxima[part])
    return both


def _strong_pairs(panels: Panels, start: int, least: float) -> list[NDArray[Any]]:
    found = (strong_partners(start + first, stops, r, least) for first, stops, r in panels)
    return [np.concatenate(parts) for parts in zip(*found)]
