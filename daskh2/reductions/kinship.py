"""KING's robust kinship, which needs no allele frequencies and is not raised by shared ancestry.

For a pair it is 1/2 - sum((g1 - g2)^2) / (2 (heterozygotes1 + heterozygotes2)), over the variants
called in both. Dosages count as the nearest call.
"""

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from daskh2 import runtime
from daskh2.io import packed
from daskh2.io.packed import Block
from daskh2.io.sources import Index
from daskh2.reductions.blocks import variant_bytes, whole_block
from daskh2.reductions.scheduling import compute, task, workers

Array = NDArray[np.floating]

_TILE = 2048


def kinship(ds: xr.Dataset) -> Array:
    """Between every two of a few samples."""
    calls = task(_about_one, whole_block(ds), np.arange(ds.sizes["samples"]))
    return compute([task(_between, calls, calls)], "Looking for relatives")[0]


def closest_kin(ds: xr.Dataset, other: xr.Dataset, swapped: NDArray[np.bool_]) -> Array:
    """For each sample of ``ds``, its greatest kinship with one of ``other``, at the same variants."""
    size = ds.sizes["variants"]
    held = size * (variant_bytes(ds) + variant_bytes(other) + workers() * 28 * _TILE)
    runtime.require_memory(held, "Looking for relatives of the training samples")
    own, theirs = whole_block(ds), whole_block(other)
    tasks = [task(_closest, own, tile, theirs, _tiles(other), swapped) for tile in _tiles(ds)]
    return np.concatenate(compute(tasks, "Looking for relatives"))


def _tiles(ds: xr.Dataset) -> list[Index]:
    return np.array_split(np.arange(ds.sizes["samples"]), -(-ds.sizes["samples"] // _TILE))


def _closest(
    own: Block, samples: Index, theirs: Block, tiles: list[Index], swapped: NDArray[np.bool_]
) -> Array:
    calls = _about_one(own, samples)
    calls[0][swapped] *= -1
    return np.max([_between(calls, _about_one(theirs, it)).max(axis=1) for it in tiles], axis=0)


def _about_one(block: Block, samples: Index) -> tuple[Array, Array]:
    """Calls less 1, and 0 where missing; and which are called."""
    values = packed.dosages(packed.take_samples(block, samples), len(samples)).round() - 1
    return np.nan_to_num(values), (~np.isnan(values)).astype(np.float32)


def _between(first: tuple[Array, Array], second: tuple[Array, Array]) -> Array:
    """Pairs with too few heterozygous calls to tell have -1."""
    (left, left_called), (right, right_called) = first, second
    # A homozygote has a square of 1 and a heterozygote of 0.
    squares = (left**2).T @ right_called + left_called.T @ right**2
    heterozygotes = 2 * left_called.T @ right_called - squares
    found = 0.5 - (squares - 2 * left.T @ right) / (2 * np.maximum(heterozygotes, 1))
    return np.where(heterozygotes < 0.05 * len(left), -1, found)
