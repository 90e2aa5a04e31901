"""Correlations within a window, as they are computed (`Panel`) and as they are kept (`Rows`).

A window is given by ``stops``, which never fall: the later partners of variant j are the variants
from j + 1 up to, but without, ``stops[j]``.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskh2.jit import kernel

Stops = NDArray[np.int64]

PANEL_ROWS = 128
INT16_UNIT = 32767
"""A correlation of 1 in a band of ``int16``."""


class Panel(NamedTuple):
    """``r[j, k]`` correlates variants ``first + j`` and ``first + k`` where j < k < ``stops[j]``.

    It is zero elsewhere.
    """

    first: int
    stops: Stops
    r: NDArray[np.float64]

    @property
    def rows(self) -> slice:
        return slice(self.first, self.first + self.r.shape[0])

    @property
    def columns(self) -> slice:
        return slice(self.first, self.first + self.r.shape[1])

    def inside(self) -> NDArray[np.bool_]:
        """Which entries are pairs of the window."""
        k = np.arange(self.r.shape[1], dtype=np.int32)
        return (k > k[: len(self.stops), None]) & (k < self.stops.astype(np.int32)[:, None])

    def squared(self, bias: float = 0.0) -> NDArray[np.float64]:
        """Turn each r, in place, into r2 - bias (1 - r2)."""
        _square(self.r, self.stops, bias)
        return self.r


class Rows(NamedTuple):
    """Whole rows of a banded matrix: row j is ``values[offsets[j]:offsets[j + 1]] * scale``, and
    begins at column ``starts[j]``."""

    starts: Stops
    offsets: Stops
    values: NDArray[Any]
    scale: float


def empty_panels(stops: Stops) -> Iterator[Panel]:
    for first in range(0, len(stops), PANEL_ROWS):
        ends = stops[first : first + PANEL_ROWS] - first
        yield Panel(first, ends, np.zeros((len(ends), ends[-1])))


def starts_of(stops: Stops) -> Stops:
    """Each variant's first partner, or itself if it has none before it."""
    return np.searchsorted(stops, np.arange(len(stops)), "right")


def offsets_of(stops: Stops) -> Stops:
    """Where each variant's later partners begin among all pairs; lastly, the number of pairs."""
    return np.concatenate([[0], np.cumsum(stops - np.arange(1, len(stops) + 1))])


@kernel
def stops_within(chromosome: Stops, place: NDArray[np.float64], distance: float) -> Stops:
    """The window of sorted variants on one chromosome and no more than ``distance`` apart."""
    stops, k = np.empty(len(place), np.int64), 0
    for j in range(len(place)):
        while k < len(place) and chromosome[k] == chromosome[j] and place[k] - place[j] <= distance:
            k += 1
        stops[j] = k
    return stops


@kernel
def _square(r: NDArray[np.float64], stops: Stops, bias: float) -> None:
    for j in range(len(stops)):
        row = r[j, j + 1 : stops[j]]
        for k in range(len(row)):
            row[k] = row[k] * row[k] * (1 + bias) - bias
