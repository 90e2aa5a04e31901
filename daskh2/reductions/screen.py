"""The large entries of a GRM, from tiles that are computed and searched within a task.

The variants are few enough to be held, as a piece for each group of samples. A tile is one group's
rows against a few groups' columns, so nothing the size of the GRM is ever moved or kept.
"""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from daskh2.io.packed import Block, is_packed
from daskh2.kernels.entries import called
from daskh2.kernels.grm import block_sums
from daskh2.kernels.grm_floats import DEPTH
from daskh2.kernels.grm_planes import TILE
from daskh2.kernels.lookups import Vector
from daskh2.kernels.products import Centred
from daskh2.reductions.blocks import blocks, has_dosages, split_variants, variant_bytes
from daskh2.reductions.scheduling import compute, require_task_memory, task, task_memory, workers

GROUP = 24 * TILE
"""Samples. Every tile rearranges its genotypes anew, which costs about as much as 400 rows."""

_ACROSS = 4
"""Groups of columns in a tile. It also computes its own group's triangle, mostly in vain."""

_TOLERANCE = 1e-3
_STRIP_ROWS = 64
_LEAST_CALL_RATE = 0.05


@dataclass(frozen=True)
class _Tile:
    mean: Vector
    samples: NDArray[np.int32]
    """Those of the columns, and from ``start`` on those of the rows."""
    start: int
    limits: NDArray[np.float32]
    with_triangle: bool


def large_entries(
    ds: xr.Dataset, mean: Vector, limits: NDArray[np.floating], held: float
) -> NDArray[np.int32]:
    """Two rows: the pairs i > j whose entry in the GRM exceeds ``limits[i] @ limits[j]``.

    Entries are good to 0.001, and divided by both call rates in place of the calls in common.
    """
    n, pieces_bytes = ds.sizes["samples"], 1.2 * len(mean) * variant_bytes(ds)
    size = min(GROUP, n + -n % TILE)
    while size > TILE and pieces_bytes + _tiles_bytes(ds, size) > task_memory(held):
        size -= TILE
    require_task_memory(held, pieces_bytes + _tiles_bytes(ds, size), "Screening for relatives")
    groups = np.split(np.arange(n, dtype=np.int32), range(size, n, size))
    whole = blocks(ds, split_variants(ds, held=held + pieces_bytes))
    pieces = [
        task(_stacked, *(task(_columns, block, group[0], size) for block in whole))
        for group in groups
    ]
    tiles = []
    for row in range(len(groups)):
        for first in range(0, max(row, 1), _ACROSS):
            chosen = [*range(first, min(first + _ACROSS, row)), row]
            samples = np.concatenate([groups[index] for index in chosen])
            start, own = size * (len(chosen) - 1), limits[samples].astype(np.float32)
            tile = _Tile(mean, samples, start, own, with_triangle=first == 0)
            tiles.append(task(_search, tile, *(pieces[index] for index in chosen)))
    return np.hstack(compute(tiles, "Screening for relatives"))


def _tiles_bytes(ds: xr.Dataset, size: int) -> float:
    """The running tasks' sums, and their genotypes in each arrangement."""
    genotypes = 4 * ds.sizes["variants"] * variant_bytes(ds) / ds.sizes["samples"]
    per_sample = 4 * size + (6 * DEPTH + genotypes / 3 if has_dosages(ds) else genotypes)
    return workers() * min((_ACROSS + 1) * size, ds.sizes["samples"]) * per_sample


def _columns(block: Block, start: int, count: int) -> Block:
    per_item = 4 if is_packed(block) else 1
    return block[:, start // per_item : (start + count) // per_item].copy()


def _stacked(*parts: Block) -> Block:
    return np.vstack(parts)


def _search(tile: _Tile, *pieces: Block) -> NDArray[np.int32]:
    block, mean, rows = np.hstack(pieces), tile.mean, range(tile.start, len(tile.samples))
    weights = 1 / (mean * (1 - mean / 2) * len(mean))
    calls = called(Centred(block, rows.stop, mean))
    missing = np.full(len(mean), 1 - calls.mean() / len(mean))
    sums = block_sums(block, rows, mean, weights, missing, _TOLERANCE)[0]
    rates = np.maximum(calls / len(mean), _LEAST_CALL_RATE).astype(np.float32)
    limits, partners, offset = tile.limits * rates[:, None], [], 0
    strip = np.empty((_STRIP_ROWS, len(limits)), np.float32)
    for top in rows[::_STRIP_ROWS]:
        ours = limits[top : top + _STRIP_ROWS]
        for row, limit in enumerate(np.dot(ours, limits.T, out=strip[: len(ours)]), top):
            count = row if tile.with_triangle else rows.start
            partners.append(np.flatnonzero(sums[offset : offset + count] > limit[:count]))
            offset += row + 1
    return tile.samples[
        np.array([np.repeat(rows, [*map(len, partners)]), np.concatenate(partners)])
    ]
