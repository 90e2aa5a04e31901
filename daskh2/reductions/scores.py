"""What scores need of genotypes: weighted sums, and LD."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
import xarray as xr
from numpy.typing import NDArray

from daskh2.band import INT16_UNIT, Rows, Stops, starts_of
from daskh2.io.sources import Index
from daskh2.kernels.counts import variant_sums
from daskh2.kernels.gibbs import place_panel
from daskh2.kernels.products import Centred, Matrix, Vector
from daskh2.reductions.ld import Correlations, Panels, reduce_band
from daskh2.reductions.products import GenotypeMatrix
from daskh2.reductions.scheduling import compute, fold

Sets = tuple[Index, pl.DataFrame, NDArray[np.bool_]]
"""Rising positions of variants; their weights, by sets; and whether they are of the other allele."""

_FEW_CALLS = 50
_CLOSE_TAG, _TAG_NOISE, _DECISIVE = 0.7, 0.05, 10


def weighted_dosages(
    ds: xr.Dataset, frequency: Vector, parts: Sequence[Sets], held: float
) -> Matrix:
    """Samples by all the sets, in one pass.

    A missing call counts as the mean of the others or, if they are few, as twice any ``frequency``.
    """
    columns = sum(weights.width for _, weights, _ in parts)
    # The weights as read and as matched stand in for the dense ones that the plan counts.
    held += 16 * (sum(len(rows) * each.width for rows, each, _ in parts) - columns * len(frequency))
    matrix = GenotypeMatrix(ds, 2 * frequency, columns=columns, held=held)
    pieces = [[_within(group, *part) for part in parts] for group in matrix.groups]
    return compute([fold(np.add, matrix.tasks(_weighted, each=pieces))], "Scoring")[0]


def sign_votes(source: Correlations, stops: Stops, z: Vector) -> Vector:
    """For each Z score, how many close tags speak for its sign, less those that speak against it.

    The log likelihood ratio of a pair's signs against one being flipped is 2 r z1 z2 / (1 - r2).
    """
    votes = np.zeros(len(z))
    for part, cast in reduce_band(source, stops, "Checking signs", _votes, lambda part: (z[part],)):
        votes[part] += cast
    return votes


def tapered_rows(
    source: Correlations, stops: Stops, edges: Stops, places: Vector, held: float
) -> Rows:
    """The correlations within a window in two bytes each, without the diagonal.

    They fall to zero as their ``places`` come to be 1 apart. Chromosomes, which begin at ``edges``,
    are taken in turn, so that the tasks' results need little room beside the whole. That is among the
    bytes ``held``.
    """
    starts = starts_of(stops)
    offsets = np.r_[0, np.cumsum(stops - starts)]
    values = np.full(offsets[-1], 0, np.int16)  # adding to untouched zeros faults each page twice

    def layout(first: int, part: slice) -> tuple[Vector, Stops, int]:
        start, stop = first + part.start, first + part.stop
        origins = offsets[start:stop] - offsets[start] - (starts[start:stop] - start)
        return places[start:stop], origins, offsets[stop] - offsets[start]

    for first, last in pairwise(edges):
        own = source.take(np.arange(first, last)), stops[first:last] - first
        for part, rows in reduce_band(
            *own, "Correlating variants", _rows, partial(layout, first), held
        ):
            values[offsets[first + part.start] :][: len(rows)] += rows
    return Rows(starts, offsets, values, 1 / INT16_UNIT)


def _rows(panels: Panels, places: Vector, origins: Stops, size: int) -> NDArray[np.int16]:
    values = np.zeros(size, np.int16)
    for first, stops, r in panels:
        place_panel(r, stops, places[first:], origins[first : first + stops[-1]] + first, values)
    return values


def _votes(panels: Panels, z: Vector) -> Vector:
    votes = np.zeros(len(z))
    for panel in panels:
        pairs = np.nonzero(abs(panel.r) > _CLOSE_TAG)
        r, (j, k) = panel.r[pairs], np.add(pairs, panel.first)
        ratio = 2 * r * z[j] * z[k] / (1 - r**2 + _TAG_NOISE)
        np.add.at(votes, np.r_[j, k], np.tile(np.sign(ratio) * (abs(ratio) > _DECISIVE), 2))
    return votes


def _within(group: Index, rows: Index, weights: pl.DataFrame, swapped: NDArray[np.bool_]) -> Sets:
    span = slice(*np.searchsorted(rows, [group[0], group[-1] + 1]).tolist())
    return rows[span] - group[0], weights[span], swapped[span]


def _weighted(centred: Centred, pieces: list[Sets]) -> Matrix:
    called, total, _ = variant_sums(centred.block, centred.n_samples).T
    own = np.where(called > 0, total / np.maximum(called, 1), 1)
    mean = np.where((called < _FEW_CALLS) & ~np.isnan(centred.mean), centred.mean, own)
    columns, constants = [], []
    for rows, frame, swapped in pieces:
        weights = frame.to_numpy(order="c", writable=True)
        constants.append(np.where(swapped, 2 - mean[rows], mean[rows]) @ weights)
        weights[swapped] *= -1
        columns.append(weights)
        if len(rows) < len(mean):
            columns[-1] = np.zeros((len(mean), frame.width))
            columns[-1][rows] = weights
    matrix = np.hstack(columns) if len(columns) > 1 else columns[0]
    return replace(centred, mean=mean).transposed_times(matrix) + np.concatenate(constants)
