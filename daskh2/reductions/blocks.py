"""A Dataset's genotypes as Dask tasks, one for each block of variants."""

from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from daskh2 import runtime
from daskh2.io import packed
from daskh2.io.packed import Block
from daskh2.io.sources import Index, InMemory, View, genotype_variable, view_of, with_view
from daskh2.reductions.scheduling import (
    compute,
    on_cluster,
    require_task_memory,
    task,
    task_memory,
    workers,
)

_USUAL_BLOCK_BYTES = 16 << 20
_MOST_BLOCKS = 512


def has_dosages(ds: xr.Dataset) -> bool:
    return genotype_variable(ds) == "call_dosage"


def is_quick(ds: xr.Dataset) -> bool:
    """Whether scattered variants are as cheap to read as consecutive ones."""
    view = view_of(ds)
    return view is not None and view.source.is_quick


def resident_bytes(ds: xr.Dataset) -> int:
    """The bytes of the genotypes, if they are held in memory."""
    view = view_of(ds)
    return view.source.block.nbytes if view and isinstance(view.source, InMemory) else 0


def variant_bytes(ds: xr.Dataset) -> int:
    """The bytes that one variant takes in a block."""
    n_samples = ds.sizes["samples"]
    return 4 * n_samples if has_dosages(ds) else packed.row_bytes(n_samples)


def split_variants(ds: xr.Dataset, expansion: float = 2, held: float = 0) -> list[Index]:
    """Runs of consecutive variants, enough to busy every worker and small enough for memory.

    Each task needs ``expansion`` times the bytes of its block; ``held`` bytes are kept besides.
    """
    n_variants, width = ds.sizes["variants"], variant_bytes(ds)
    require_task_memory(held, workers() * expansion * width, "Reading the genotypes")
    fitting = task_memory(held) / (2 * workers() * expansion * width)
    size = min(fitting, max(_USUAL_BLOCK_BYTES / width, n_variants / _MOST_BLOCKS))
    count = -(-n_variants // max(1, int(size)))
    return np.array_split(np.arange(n_variants), min(n_variants, count + -count % workers()) or 1)


def blocks(ds: xr.Dataset, groups: Sequence[Index]) -> list[Delayed]:
    """For each group of variant positions, the task that gives their block, in that order."""
    if view := view_of(ds):
        return [task(view.narrow(rows).read) for rows in groups]
    array = da.asarray(ds[genotype_variable(ds)].data)
    grid = array.to_delayed().reshape(array.numblocks[0], array.numblocks[1], -1)
    starts = np.cumsum([0, *array.chunks[0]])
    strips: dict[int, Delayed] = {}
    gathered = []
    for rows in groups:
        chunk = np.searchsorted(starts, rows, "right") - 1
        order = np.argsort(chunk, kind="stable")
        parts = []
        for index in np.unique(chunk).tolist():
            if index not in strips:
                strips[index] = task(_block_of_chunks, array.numblocks[1], *grid[index].ravel())
            parts.append(task(np.take, strips[index], rows[chunk == index] - starts[index], 0))
        gathered.append(task(_join, np.argsort(order), *parts))
    return gathered


def whole_block(ds: xr.Dataset) -> Delayed:
    """The task that gives all the genotypes as one block."""
    return blocks(ds, [np.arange(ds.sizes["variants"])])[0]


def map_blocks(
    ds: xr.Dataset, label: str, function: Callable[..., Any], *args: Any, expansion: float = 2
) -> list[Any]:
    """``function(block, *args)`` for each run of variants, in order."""
    tasks = [task(function, block, *args) for block in blocks(ds, split_variants(ds, expansion))]
    return compute(tasks, label)


def cached(ds: xr.Dataset) -> xr.Dataset:
    """``ds`` with genotypes that are slow to decode held in memory, if they take little of it."""
    n_variants, n_samples = ds.sizes["variants"], ds.sizes["samples"]
    if is_quick(ds) or on_cluster() or n_variants * variant_bytes(ds) > runtime.spare_memory() / 4:
        return ds
    dtype = np.dtype(np.float32 if has_dosages(ds) else np.uint8)
    whole = np.empty((n_variants, variant_bytes(ds) // dtype.itemsize), dtype)
    groups = split_variants(ds, held=whole.nbytes)
    copies = [task(whole.__setitem__, *pair) for pair in zip(groups, blocks(ds, groups))]
    compute(copies, "Reading genotypes")
    return with_view(ds, View(InMemory(whole, n_samples), np.arange(n_variants)))


def _block_of_chunks(across: int, *chunks: Any) -> Block:
    """The block of one row of Dask chunks, which lie ``across`` the samples, then along ploidy."""
    deep = len(chunks) // across
    if deep > 1:
        chunks = tuple(np.concatenate(chunks[i * deep :][:deep], axis=2) for i in range(across))
    values = np.concatenate(chunks, axis=1) if across > 1 else np.asarray(chunks[0])
    if values.ndim == 2:
        return np.where(values >= 0, values, np.nan).astype(np.float32, copy=False)
    return packed.pack(np.nan_to_num(values, nan=-1) if values.dtype.kind == "f" else values)


def _join(order: Index, *parts: Block) -> Block:
    block = np.concatenate(parts) if len(parts) > 1 else parts[0]
    return block if np.all(np.diff(order) > 0) else block[order]
