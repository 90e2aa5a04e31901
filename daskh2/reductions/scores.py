"""What scores need of genotypes: weighted sums, kinship across cohorts, and a check of signs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from dask.delayed import Delayed
from numpy.typing import NDArray

from daskh2 import runtime
from daskh2.band import Stops
from daskh2.io import packed
from daskh2.io.sources import Index
from daskh2.kernels.counts import variant_sums
from daskh2.kernels.products import Centred, Matrix, Vector
from daskh2.reductions.blocks import blocks, variant_bytes
from daskh2.reductions.ld import Correlations, Panels, reduce_band
from daskh2.reductions.products import GenotypeMatrix
from daskh2.reductions.scheduling import compute, fold, task, workers

Sets = tuple[Index, NDArray[np.floating], NDArray[np.integer]]
"""Rising positions of variants; their weights, by sets; and a sign for each variant."""

_TILE = 2048
_FEW_CALLS = 50
_CLOSE_TAG, _TAG_NOISE, _DECISIVE = 0.7, 0.05, 10


def weighted_dosages(ds: xr.Dataset, frequency: Vector, parts: Sequence[Sets]) -> Matrix:
    """Samples by all the sets, in one pass. Under a sign of -1, the other allele is counted.

    A missing call counts as the mean of the others or, if they are few, as twice any ``frequency``.
    """
    columns = sum(weights.shape[1] for _, weights, _ in parts)
    # The weights as read and as matched stand in for the dense ones that the plan counts.
    held = 2 * sum(weights.nbytes for _, weights, _ in parts) - 16 * columns * len(frequency)
    matrix = GenotypeMatrix(ds, 2 * frequency, columns=columns, held=held)
    pieces = [[_within(group, *part) for part in parts] for group in matrix.groups]
    return compute([fold(np.add, matrix.tasks(_weighted, each=pieces))], "Scoring")[0]


def whole_block(ds: xr.Dataset) -> Delayed:
    """The task that gives all the genotypes as one block."""
    return blocks(ds, [np.arange(ds.sizes["variants"])])[0]


def closest_kin(ds: xr.Dataset, other: xr.Dataset, swapped: NDArray[np.bool_]) -> Vector:
    """For each sample of ``ds``, its greatest kinship with one of ``other``.

    The two hold the same variants. Kinship is KING's, which needs no allele frequencies and is not
    raised by shared ancestry: 1/2 - sum((g1 - g2)^2) / (2 (heterozygotes1 + heterozygotes2)).
    """
    size, sizes = ds.sizes["variants"], (ds.sizes["samples"], other.sizes["samples"])
    held = size * (variant_bytes(ds) + variant_bytes(other) + workers() * 28 * _TILE)
    runtime.require_memory(held, "Looking for relatives of the training samples")
    own, theirs = whole_block(ds), whole_block(other)
    tasks = [task(_closest, own, tile, theirs, sizes[1], swapped) for tile in _tiles(sizes[0])]
    return np.concatenate(compute(tasks, "Looking for relatives"))


def sign_votes(source: Correlations, stops: Stops, z: Vector) -> Vector:
    """For each Z score, how many close tags speak for its sign, less those that speak against it.

    The log likelihood ratio of a pair's signs against one being flipped is 2 r z1 z2 / (1 - r2).
    """
    votes = np.zeros(len(z))
    for part, cast in reduce_band(source, stops, "Checking signs", _votes, lambda part: (z[part],)):
        votes[part] += cast
    return votes


def _votes(panels: Panels, z: Vector) -> Vector:
    votes = np.zeros(len(z))
    for panel in panels:
        pairs = np.nonzero(abs(panel.r) > _CLOSE_TAG)
        r, (j, k) = panel.r[pairs], np.add(pairs, panel.first)
        ratio = 2 * r * z[j] * z[k] / (1 - r**2 + _TAG_NOISE)
        np.add.at(votes, np.r_[j, k], np.tile(np.sign(ratio) * (abs(ratio) > _DECISIVE), 2))
    return votes


def _within(
    group: Index, rows: Index, weights: NDArray[np.floating], signs: NDArray[np.integer]
) -> Sets:
    span = slice(*np.searchsorted(rows, [group[0], group[-1] + 1]))
    return rows[span] - group[0], weights[span], signs[span]


def _weighted(centred: Centred, pieces: list[Sets]) -> Matrix:
    called, total, _ = variant_sums(centred.block, centred.n_samples).T
    own = np.where(called > 0, total / np.maximum(called, 1), 1)
    mean = np.where((called < _FEW_CALLS) & ~np.isnan(centred.mean), centred.mean, own)
    edges = np.cumsum([0, *(weights.shape[1] for _, weights, _ in pieces)])
    matrix, constant = np.zeros((len(mean), edges[-1]), order="F"), np.zeros(edges[-1])
    for (rows, weights, signs), start, stop in zip(pieces, edges, edges[1:]):
        if len(rows) == len(mean):
            np.multiply(weights, signs[:, None], out=matrix[:, start:stop])
        else:
            matrix[rows, start:stop] = weights * signs[:, None]
        constant[start:stop] = (1 + signs * (mean[rows] - 1)) @ weights
    return replace(centred, mean=mean).transposed_times(matrix) + constant


def _tiles(n_samples: int) -> list[Index]:
    return np.array_split(np.arange(n_samples), -(-n_samples // _TILE))


def _about_one(block: packed.Block, samples: Index) -> tuple[Any, Any]:
    """Dosages less 1, and 0 where missing; and which are called."""
    values = packed.dosages(packed.take_samples(block, samples), len(samples)) - 1
    return np.nan_to_num(values), (~np.isnan(values)).astype(np.float32)


def _closest(
    own: packed.Block,
    samples: Index,
    theirs: packed.Block,
    n_theirs: int,
    swapped: NDArray[np.bool_],
) -> Vector:
    left, left_called = _about_one(own, samples)
    left[swapped] *= -1
    best = np.full(len(samples), -1.0)
    for tile in _tiles(n_theirs):
        right, right_called = _about_one(theirs, tile)
        # For calls, a homozygote has a square of 1 and a heterozygote of 0.
        squares = (left**2).T @ right_called + left_called.T @ right**2
        heterozygotes = 2 * left_called.T @ right_called - squares
        kinship = 0.5 - (squares - 2 * left.T @ right) / (2 * np.maximum(heterozygotes, 1))
        kinship[heterozygotes < 0.05 * len(left)] = -1  # too few calls to tell
        best = np.maximum(best, kinship.max(axis=1))
    return best
