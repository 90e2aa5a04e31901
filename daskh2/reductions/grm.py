"""GRMs as a Dask reduction over blocks of variants, a band of rows at a time."""

import math
import operator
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
from daskh2.kernels.grm_lists import Triangle
from daskh2.kernels.grm_planes import TILE
from daskh2.kernels.lookups import Vector
from daskh2.kernels.weight_runs import STRETCH_WORDS
from daskh2.model import Model
from daskh2.reductions.blocks import blocks, has_dosages, is_quick, variant_bytes
from daskh2.reductions.counts import VariantCounts
from daskh2.reductions.scheduling import (
    compute,
    fold,
    on_cluster,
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

_VARIANT_BYTES = 200
"""What the cohort, the model and the tasks hold for each variant, whatever the samples."""

_BLOCK_BYTES = 112 << 20
_STRETCH = 32 * STRETCH_WORDS
_FEW_VARIANTS = 6
"""For each sample."""

_MOST_HANDS = 12
"""Each is read from all over the file. And the more variants there are, the less their rounding matters."""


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
    mean: Vector
    weights: Vector
    missing: Vector
    components: list[int]

    def take(self, places: Index) -> "_Share":
        columns = {
            name: value[places] for name, value in vars(self).items() if name != "components"
        }
        return replace(self, **columns)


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
    n, counted = ds.sizes["samples"], model.per_pair or with_counts
    entry_bytes, held = 4 + 4 * counted, held + _VARIANT_BYTES * ds.sizes["variants"]
    block_size, band_entries = _memory_plan(ds, entry_bytes, len(sizes), held)
    mean = 2 * (counts.frequency if frequency is None else frequency)
    weights, divisors = _scaling(model, counts, mean, n)
    shares = _shares(ds, list(_strata(model, mean, weights, 1 - counts.called / n)), block_size)
    del mean, weights

    def summed(share: _Share, block: Delayed, rows: range, tolerance: float) -> Delayed:
        # Blocks err independently, so each may take the square root of its part of a component.
        allowed = tolerance * abs(divisors) * np.sqrt(len(share.variants) / sizes)
        how = allowed[share.components].min(), model.coding == "dominance", counted
        return task(block_sums, block, rows, share.mean, share.weights, share.missing, *how)

    def computed(wave: list[range], tolerance: float) -> tuple[list[Band], float]:
        """Bands, and the tolerance that their pair with the fewest calls in common needs."""
        genotypes, finished = blocks(ds, [share.variants for share in shares]), []
        for rows in wave:
            sums = [summed(*pair, rows, tolerance) for pair in zip(shares, genotypes)]
            finished += [
                task(_finish, total, divisor, size if model.per_pair else None, with_counts)
                for total, divisor, size in zip(_totals(shares, sums, len(sizes)), divisors, sizes)
            ]
        first, last = wave[0].start + 1, wave[-1].stop
        label = "GRM" if (first, last) == (1, n) else f"GRM, rows {first:,}-{last:,} of {n:,}"
        values, pair_counts, shared = map(list, zip(*compute(finished, label)))
        parts = (slice(at, at + len(sizes)) for at in range(0, len(values), len(sizes)))
        bands = [
            Band(rows, values[at], pair_counts[at] * with_counts) for rows, at in zip(wave, parts)
        ]
        return bands, TOLERANCE * min(shared) ** 0.5

    tolerance, at_once = TOLERANCE, math.ceil(workers() / len(shares))
    results = runtime.spare_memory(held) // (2 * entry_bytes * len(sizes) * at_once)  # a cluster's
    for wave in _waves(start, n, max(1, min(band_entries, results)), at_once):
        bands, needed = computed(wave, tolerance)
        # In merged arrays, a few blocks may be all that a pair has, and none of them can know it.
        if needed < 0.7 * tolerance:
            del bands
            bands, _ = computed(wave, tolerance := needed)
        while bands:
            yield bands.pop(0)


def _scaling(model: Model, counts: VariantCounts, mean: Vector, n: int) -> tuple[Vector, Vector]:
    """What multiplies each variant's z z, and what divides each component's sum."""
    heterozygosity = mean * (1 - mean / 2)
    weights = model.weights * heterozygosity ** (model.alpha - (model.coding == "dominance"))
    if model.per_pair or model.coding == "dominance":  # the expected diagonal
        return weights, model.members.T @ model.expected(heterozygosity)
    deviations = counts.squares - 2 * mean * counts.total + mean**2 * counts.called
    return weights, model.members.T @ (weights * deviations / n)  # the mean diagonal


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


def _strata(model: Model, mean: Vector, weights: Vector, missing: Vector) -> Iterator[_Share]:
    """Sets of variants that lie in the same components, so that each is summed only once."""
    members = model.members.tocsr()
    marks = np.random.default_rng(0).integers(1, 2**48, len(model.names))
    patterns = (members != 0) @ marks * (weights > 0)
    distinct = np.setdiff1d(patterns, [0])
    # Every stratum costs a pass over the triangle, so a multitude of them would not pay.
    if np.isin(members.data, (0, 1)).all() and len(distinct) <= 2 * len(model.names):
        for pattern in distinct:
            at = np.flatnonzero(patterns == pattern)
            components = members[at[:1]].nonzero()[1].tolist()
            yield _Share(at, mean[at], weights[at], missing[at], components)
        return
    for component in range(len(model.names)):
        scaled = weights * model.members[:, [component]].toarray()[:, 0]
        at = np.flatnonzero(scaled)
        yield _Share(at, mean[at], scaled[at], missing[at], [component])


def _shares(ds: xr.Dataset, strata: list[_Share], most: int) -> list[_Share]:
    """The strata in blocks of at most ``most`` variants."""
    size = total = sum(len(stratum.variants) for stratum in strata)
    # Every block has a triangle of its own, so with few variants the workers share the rows instead.
    if total > min(most, _FEW_VARIANTS * ds.sizes["samples"]):
        n_blocks = workers() * math.ceil(total / most / workers())
        size = min(most, max(_STRETCH, math.ceil(total / n_blocks)))
    may_deal, shares = is_quick(ds) and not has_dosages(ds) and size >= 4 * _STRETCH, []
    for stratum in strata:
        places = np.arange(len(stratum.variants))
        count = math.ceil(len(places) / size - 0.01) or 1
        if may_deal and 1 < count <= _MOST_HANDS:
            # Weights group best if sorted over all blocks. Dealt like cards, the blocks cost alike.
            looked_up, hands = is_sparse(stratum.mean, stratum.missing), np.empty_like(places)
            order = np.argsort(np.where(looked_up, np.inf, stratum.weights))
            hands[order] = places // (_STRETCH // 4) % count
            shares += [stratum.take(places[hands == hand]) for hand in range(count)]
        else:
            shares += map(stratum.take, np.array_split(places, count))
    return shares


def _totals(shares: list[_Share], sums: list[Delayed], n_components: int) -> list[Delayed]:
    """Each component's sum. Small components come first, and larger ones reuse those within them."""
    pieces = {frozenset([index]): total for index, total in enumerate(sums)}
    needs = [
        frozenset(index for index, share in enumerate(shares) if component in share.components)
        for component in range(n_components)
    ]
    # Adding in place saves fresh memory, if a sum is wanted once and no task can be run again.
    in_place = all(len(share.components) == 1 for share in shares) and not on_cluster()
    for needed in sorted(needs, key=len):
        terms, left = [], set(needed)
        for piece in sorted(pieces, key=len, reverse=True):
            if piece <= left:
                terms.append(pieces[piece])
                left -= piece
        pieces[needed] = fold(operator.iadd if in_place else np.add, terms)
    return [pieces[needed] for needed in needs]


def _memory_plan(
    ds: xr.Dataset, entry_bytes: int, n_components: int, held: float
) -> tuple[int, int]:
    """The most variants in a block, and the most entries in a band before its last row of tiles."""
    n, tasks = ds.sizes["samples"], workers()
    # A task holds its block as read and as planes, in some rounds, with tables for each variant.
    per_variant = (1.5 if has_dosages(ds) else 3.5) * variant_bytes(ds) + 600
    per_task = n * (6 * DEPTH if has_dosages(ds) else 300)
    # Beside the running tasks' sums, others wait to be added and some components are finished.
    per_entry = entry_bytes * (2 * tasks + 4 + n_components)
    least_blocks = tasks * (min(ds.sizes["variants"], 1024) * per_variant + per_task)
    least_entries = min(TILE * n, triangle_size(n))
    least = least_blocks + per_entry * least_entries
    require_task_memory(held, least, f"A GRM of {n:,} samples", "lower --threads")
    spare = task_memory(held) - least
    entries = min(
        0.7 * spare / per_entry,
        max(_USUAL_BAND_ENTRIES, n * min(6000, ds.sizes["variants"] / 20)),
        triangle_size(n),
    )
    block_bytes = least_blocks + spare - per_entry * min(entries, triangle_size(n) - least_entries)
    fitting = (block_bytes / tasks - per_task) / per_variant
    usual = np.clip(_BLOCK_BYTES / variant_bytes(ds), 8 * _STRETCH, 24 * _STRETCH)
    return max(1, int(min(fitting, usual))), max(1, int(entries))


def _waves(start: int, n: int, most_entries: int, at_once: int) -> Iterator[list[range]]:
    """Bands of like size, in groups that are computed together. Each ends with a whole tile."""
    while start < n:
        left = triangle_size(n) - triangle_size(start)
        entries = math.ceil(left / at_once / math.ceil(left / most_entries / at_once))
        wave: list[range] = []
        while start < n and len(wave) < at_once:
            stop = min(n, (triangle_row(triangle_size(start) + entries) // TILE + 1) * TILE)
            wave.append(range(start, stop))
            start = stop
        yield wave
