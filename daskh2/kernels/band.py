"""Loops over panels and bands of correlations."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from daskh2.band import INT16_UNIT, Panel, Stops, starts_of
from daskh2.jit import kernel

Partners = NDArray[np.int32]


@kernel
def strong_partners(
    first: int, stops: Stops, r: NDArray[np.float64], least: float
) -> tuple[Stops, Partners]:
    """How many partners of each row of a panel have an r2 of at least ``least``, and which."""
    counts, partners, end = np.empty_like(stops), np.empty(r.size, np.int32), np.uint64(0)
    for j in range(len(stops)):
        row, begin = r[j, j + 1 : stops[j]], end
        for k in range(len(row)):  # without a branch, which would be guessed wrongly
            partners[end] = first + j + 1 + k
            end += np.uint64(row[k] * row[k] >= least)
        counts[j] = end - begin
    return counts, partners[:end].copy()


@kernel
def claiming_turns(order: Stops, offsets: Stops, partners: Partners) -> Stops:
    """Each unclaimed variant in ``order`` claims itself and its unclaimed partners.

    Gives the place in ``order`` at which each variant was claimed, or its length. Only later
    partners are listed, so a variant finds out for itself whether one of those has claimed it.
    """
    never, size = len(order), len(offsets) - 1
    claimed, leading = np.full(size, never), np.full(size, never)
    for turn in range(never):
        j = order[turn]
        later, free = partners[offsets[j] : offsets[j + 1]], claimed[j] == never
        for index in range(len(later) * free):
            free &= leading[later[index]] == never
        if free:
            claimed[j] = leading[j] = turn
            for k in later:
                claimed[k] = min(claimed[k], turn)
    for j in range(size):
        for k in partners[offsets[j] : offsets[j + 1]]:
            claimed[j] = min(claimed[j], leading[k])
    return claimed


def normal_equations(
    panels: Iterable[Panel], stops: Stops, squares: Iterable[tuple[int, int]]
) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """CC and C1 for squares C on the diagonal of a band of r2; (CC)[j + d, j] stands at [d, j].

    Each square is given by its first variant and that after its last.
    """
    starts = starts_of(stops)
    origins = np.cumsum(stops - starts) - stops  # of each row's column 0, were it there
    values = np.ones(np.sum(stops - starts))
    for panel in panels:
        _mirror_squares(*panel, origins, values)
    for first, last in squares:
        begins, ends = (each[first:last].clip(first, last) - first for each in (starts, stops))
        square, sums = np.zeros((last - first, np.max(ends - begins))), np.zeros(last - first)
        _add_outer_products(values, origins[first:last] + first, begins, ends, square, sums)
        yield square.T, sums


@kernel
def _mirror_squares(
    first: int, stops: Stops, r: NDArray[np.float64], origins: Stops, values: NDArray[np.float64]
) -> None:
    for j in range(first, first + len(stops)):
        for k in range(j + 1, min(first + stops[j - first], len(origins))):
            values[origins[j] + k] = values[origins[k] + j] = r[j - first, k - first] ** 2


@kernel
def _add_outer_products(
    values: NDArray[np.float64],
    origins: Stops,
    starts: Stops,
    stops: Stops,
    square: NDArray[np.float64],
    sums: NDArray[np.float64],
) -> None:
    for j in range(len(stops)):
        for k in range(starts[j], stops[j]):
            row, target = values[origins[j] + k : origins[j] + stops[j]], square[k]
            factor = row[0]
            sums[j] += factor
            for d in range(len(row)):
                target[d] += factor * row[d]


@kernel
def fill_from_band(
    values: NDArray[np.int16],
    begins: Stops,
    ends: Stops,
    variants: Stops,
    stops: Stops,
    r: NDArray[np.float64],
) -> None:
    """Copy into a panel of a band's ``variants`` whatever a stretch of its values has of it.

    The later partners of the panel's row j lie from ``begins[j]`` up to ``ends[j]`` of the stretch.
    """
    for j in range(len(stops)):
        origin, end = begins[j] - variants[j] - 1, min(ends[j], len(values))
        for k in range(j + 1, stops[j]):
            pair = origin + variants[k]
            if 0 <= pair < end:
                r[j, k] = values[pair] * (1 / INT16_UNIT)
