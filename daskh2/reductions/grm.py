"""GRMs as a Dask reduction over blocks of variants, a band of rows at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr
from dask.delayed import Delayed

from daskh2 import runtime
from daskh2.errors import InputError
from daskh2.io.sources import Index
from daskh2.io.triangle import triangle_row, triangle_size
from daskh2.kernels.grm import block_sums, is_sparse
from daskh2.kernels.grm_floats import DEPTH
from daskh2.kernels.grm_planes import TILE
from daskh2.kernels.lookups import TERMS_AT_ONCE, Triangle, Vector
from daskh2.kernels.weight_runs import STRETCH_WORDS
from daskh2.model import Model
from daskh2.reductions.blocks import blocks, has_dosages, is_quick, variant_bytes
from daskh2.reductions.counts import VariantCounts
from daskh2.reductions.scheduling import (
    compute,
    fold,
    require_task_memory,
    task,
    task_memory,
    workers,
)

TOLERANCE = 2e-5
"""The furthest that any entry may lie from the formula in float64."""

_USUAL_BAND_ENTRIES = 1 << 24
"""Small bands reuse memory. But each rearranges the blocks anew, at the cost of about 500 of its rows,
so they are larger where there are many variants."""

_BLOCK_BYTES = 80 << 20
_STRETCH = 32 * STRETCH_WORDS


class Band(NamedTuple):
    """Consecutive rows of each component's lower triangle."""

    rows: range
    values: list[Triangle]
    counts: list[Triangle]
    """The variants called in both samples; empty unless asked for."""

    @property
    def entries(self) -> slice:
        return slice(triangle_size(self.rows.start), triangle_size(self.rows.stop))

    def each_row(self, component: int) -> Iterator[tuple[int, Triangle]]:
        """Each row's number, and a view of its entries up to the diagonal."""
        return zip(self.rows, np.split(self.values[component], np.cumsum(np.add(self.rows, 1))))


@dataclass(frozen=True)
class _Share:
    """Variants that one task sums, and the components that the sum goes into."""

    variants: Index
    weights: Vector
    components: list[int]


def grm_bands(
    ds: xr.Dataset,
    counts: VariantCounts,
    model: Model,
    *,
    frequency: Vector | None = None,
    with_counts: bool = False,
    held: float = 0,
    start: int = 0,
) -> Iterator[Band]:
    """The model's GRMs from top to bottom, in bands as large as memory allows.

    ``frequency`` replaces that of ``counts``. ``held`` bytes are kept for other things. The
    first row, ``start``, is a multiple of TILE.
    """
    if not np.all(sizes := model.sizes()):
        raise InputError(f"Component '{model.names[sizes.argmin()]}' has no variant with weight.")
    if model.coding == "dominance" and has_dosages(ds):
        raise InputError("A dominance GRM needs genotype calls; dosages do not show heterozygotes.")
    model = replace(model, weights=model.weights / model.weights.max())  # to suit float32
    n = ds.sizes["samples"]
    mean, missing = (
        2 * (counts.frequency if frequency is None else frequency),
        1 - counts.called / n,
    )
    heterozygosity = mean * (1 - mean / 2)
    weights = model.weights * heterozygosity ** (model.alpha - (model.coding == "dominance"))
    if model.per_pair or model.coding == "dominance":  # the expected diagonal
        divisors = model.members.T @ model.expected(heterozygosity)
    else:  # the mean diagonal
        deviations = counts.squares - 2 * mean * counts.total + mean**2 * counts.called
        divisors = model.members.T @ (weights * deviations / n)
    counted = model.per_pair or with_counts
    block_size, band_entries = _memory_plan(ds, 4 + 4 * counted, len(sizes), held)
    shares = _shares(
        model, weights, is_sparse(mean, missing), block_size, is_quick(ds) and not has_dosages(ds)
    )

    def summed(share: _Share, block: Delayed, rows: range, tolerance: float) -> Delayed:
        # Blocks err independently, so each may take the square root of its part of a component.
        allowed = tolerance * abs(divisors) * np.sqrt(len(share.variants) / sizes)
        variants = mean[share.variants], share.weights, missing[share.variants]
        how = allowed[share.components].min(), model.coding == "dominance", counted
        return task(block_sums, block, rows, *variants, *how)

    def computed(rows: range, tolerance: float) -> tuple[Band, float]:
        """A band, and the tolerance that its pair with the fewest calls in common needs."""
        genotypes = blocks(ds, [share.variants for share in shares])
        sums = [summed(share, block, rows, tolerance) for share, block in zip(shares, genotypes)]
        finished = [
            task(_finish, total, divisor, size if model.per_pair else None, with_counts)
            for total, divisor, size in zip(_totals(shares, sums, len(sizes)), divisors, sizes)
        ]
        label = "GRM" if len(rows) == n else f"GRM, rows {rows.start + 1:,}-{rows.stop:,} of {n:,}"
        values, pair_counts, shared = zip(*compute(finished, label))
        return Band(rows, [*values], [*pair_counts] * with_counts), TOLERANCE * min(shared) ** 0.5

    tolerance = TOLERANCE
    for rows in _bands(start, n, band_entries):
        band, needed = computed(rows, tolerance)
        # In merged arrays, a few blocks may be all that a pair has, and none of them can know it.
        if needed < 0.7 * tolerance:
            del band
            band, _ = computed(rows, tolerance := needed)
        yield band
        del band


def _finish(
    total: Triangle, divisor: float, size: int | None, with_counts: bool
) -> tuple[Triangle, Triangle | None, float]:
    """The entries, their counts if wanted, and the least share of the variants that divides one."""
    shared = 1.0
    if size is None:
        values = total[0] / np.float32(divisor)
    else:
        values = np.maximum(total[1], 1)
        values *= np.float32(divisor / size)
        np.divide(total[0], values, out=values)
        if not (shared := float(total[1].min()) / size):
            values[total[1] == 0] = 0
            shared = float(total[1].min(initial=size, where=total[1] > 0)) / size
    return values, total[1].copy() if with_counts else None, shared


def _strata(model: Model, weights: Vector) -> Iterator[tuple[Index, Vector, list[int]]]:
    """Sets of variants that lie in the same components, so that each is summed only once."""
    members = model.members.tocsr()
    marks = np.random.default_rng(0).integers(1, 2**48, len(model.names))
    patterns = (members != 0) @ marks * (weights > 0)
    distinct = np.setdiff1d(patterns, [0])
    # Every stratum costs a pass over the triangle, so a multitude of them would not pay.
    if np.isin(members.data, (0, 1)).all() and len(distinct) <= 2 * len(model.names):
        for pattern in distinct:
            variants = np.flatnonzero(patterns == pattern)
            yield variants, weights[variants], members[variants[:1]].nonzero()[1].tolist()
        return
    for component in range(len(model.names)):
        scaled = weights * model.members[:, [component]].toarray()[:, 0]
        yield np.flatnonzero(scaled), scaled[scaled != 0], [component]


def _shares(
    model: Model, weights: Vector, sparse: np.ndarray, block_size: int, scattered: bool
) -> list[_Share]:
    strata = list(_strata(model, weights))
    total = sum(len(variants) for variants, *_ in strata)
    n_blocks = workers() * math.ceil(total / block_size / workers())
    block_size = min(block_size, max(_STRETCH, math.ceil(total / n_blocks)))
    shares = []
    for variants, scaled, components in strata:
        count = math.ceil(len(variants) / block_size - 0.01) or 1
        if scattered and block_size >= 4 * _STRETCH:
            # Weights group best if sorted over all blocks. Dealt like cards, the blocks cost alike.
            hands = np.argsort(np.lexsort((scaled, sparse[variants]))) // (_STRETCH // 4) % count
            parts = [np.flatnonzero(hands == hand) for hand in range(count)]
        else:
            parts = np.array_split(np.arange(len(variants)), count)
        shares += [_Share(variants[part], scaled[part], components) for part in parts]
    return shares


def _totals(shares: list[_Share], sums: list[Delayed], n_components: int) -> list[Delayed]:
    """Each component's sum. Small components come first, and larger ones reuse those within them."""
    pieces = {frozenset([index]): total for index, total in enumerate(sums)}
    needs = [
        frozenset(index for index, share in enumerate(shares) if component in share.components)
        for component in range(n_components)
    ]
    for needed in sorted(needs, key=len):
        terms, left = [], set(needed)
        for piece in sorted(pieces, key=len, reverse=True):
            if piece <= left:
                terms.append(pieces[piece])
                left -= piece
        pieces[needed] = fold(np.add, terms)
    return [pieces[needed] for needed in needs]


def _memory_plan(
    ds: xr.Dataset,
    entry_bytes: int,
    n_components: int,
    held: float,
) -> tuple[int, int]:
    """The most variants in a block, and the most entries in a band."""
    n, tasks = ds.sizes["samples"], workers()
    # A task holds its block as read, as panels and as planes, with lists of the missing calls.
    per_variant = 3 * variant_bytes(ds) + 600
    per_task = 8 * n * (DEPTH if has_dosages(ds) else TERMS_AT_ONCE)
    # Beside the running tasks' sums, others wait to be added and some components are finished.
    per_entry = entry_bytes * (2 * tasks + 4 + n_components)
    least_blocks = tasks * (min(ds.sizes["variants"], 1024) * per_variant + per_task)
    least_entries = min(TILE * n, triangle_size(n))
    least = least_blocks + per_entry * least_entries
    require_task_memory(held, least, f"A GRM of {n:,} samples", "lower --threads")
    spare = task_memory(held) - least
    entries = min(
        least_entries + 0.7 * spare / per_entry,
        runtime.spare_memory(held) / (2 * entry_bytes * n_components),  # a cluster's results
        max(_USUAL_BAND_ENTRIES, n * min(6000, ds.sizes["variants"] / 20)),
        triangle_size(n),
    )
    block_bytes = least + spare - per_entry * max(entries, least_entries)
    fitting = (block_bytes / tasks - per_task) / per_variant
    usual = max(_BLOCK_BYTES / variant_bytes(ds), 8 * _STRETCH)
    return max(1, int(min(fitting, usual))), int(entries)


def _bands(start: int, n: int, most_entries: int) -> Iterator[range]:
    while start < n:
        stop = triangle_row(triangle_size(start) + most_entries)
        stop = n if stop >= n else min(n, max(start + TILE, stop - stop % TILE))
        yield range(start, stop)
        start = stop
