"""One block's share of a GRM, on bit planes.

With s the copies of the minor allele (0 if missing), m marking a missing call and u the variant's
mean, the centred genotype is z = s - u + u m. Summed over variants with weights w, z_j z_k is

    w s_j s_k                          counted on bit planes,
    - w u (s_j + u m_j - u / 2)        a sum for sample j, and likewise for k,
    + w u m_j s_k                      a row of the block for each missing call, and likewise for k,
    + w u u m_j m_k                    a term for each pair that misses the same variant.

All four use the weights as `weight_runs` rounds them, so the rounding errs only by the small,
centred products z_j z_k. The diagonal is computed with the true weights.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskh2.io.packed import DOSAGE_OF_CODE, Block
from daskh2.io.triangle import triangle_size
from daskh2.jit import kernel
from daskh2.kernels.bitplanes import STRIP, Planes, add_distances
from daskh2.kernels.panels import (
    PANEL,
    Panels,
    Rearranged,
    Vector,
    bit_planes,
    panel_sums,
    rearrange,
    sample_sums,
)
from daskh2.kernels.vectors import aligned, popcount
from daskh2.kernels.weight_runs import Stretch, plan

Triangle = NDArray[np.float32]

LEAST_SHARED = 0.03
"""With less of a block called in both, a pair's small sum is lost in the rounding of large terms."""

_STRIPS = PANEL // STRIP


def plane_sums(
    block: Block,
    rows: range,
    mean: Vector,
    weights: Vector,
    n_missing: int,
    tolerance: float,
    with_counts: bool,
    more_spread: Vector | float = 1e-9,
) -> Triangle:
    """For some rows of the lower triangle: the sums of w z_j z_k and, if asked, of variants called.

    ``rows`` starts at a multiple of PANEL. No sum is further than ``tolerance`` from the truth.
    ``more_spread`` is the variance of z z beyond what Hardy-Weinberg proportions would give.
    """
    swapped = mean > 1
    parts = rearrange(block, swapped, rows.stop, n_missing)
    mean = np.minimum(mean, 2 - mean)
    heterozygosity = mean * (1 - mean / 2)
    spread = heterozygosity * (1 - heterozygosity) + more_spread
    squares = _diagonal(parts, mean, weights)[: rows.stop]
    byte, place = divmod(int(squares.argmax()), 4)
    calls = DOSAGE_OF_CODE[block[:, byte] >> 2 * place & 3]
    probe = np.nan_to_num(np.where(swapped, 2 - calls, calls) - mean)
    stretches, rounded = _round_weights(parts, rows.stop, mean, weights, spread, probe, tolerance)
    planes = bit_planes(parts.panels, np.concatenate([stretch.words for stretch in stretches]))
    edges = np.cumsum([0] + [len(stretch.words) for stretch in stretches])
    runs, integers, scales = map(np.hstack, zip(*(stretch[1:] for stretch in stretches)))

    shift = _dosage_sums(planes, integers * np.repeat(scales, np.diff(edges)))
    shift -= sample_sums(parts.panels, rounded * mean) + _missing_sums(parts, rounded * mean**2)
    shift += np.dot(rounded, mean**2) / 2

    size = triangle_size(rows.stop) - triangle_size(rows.start)
    out = np.empty((1 + with_counts, size), np.float32)
    tile = aligned((_STRIPS, _STRIPS, STRIP, STRIP), np.float64)
    _dense_term(planes, edges, runs, integers, scales, shift, rows.start, rows.stop, tile, out[0])
    del planes
    if n_missing:
        factors = (rounded * mean).astype(np.float32)
        _missing_term(parts.panels, *parts.missing_variants, factors, rows.start, rows.stop, out[0])
    if n_missing or with_counts:
        factors = (rounded * mean**2).astype(np.float32)
        _shared_term(
            *parts.missing_variants, *parts.missing_samples, factors, rows.start, rows.stop, out
        )
    diagonal = np.cumsum(np.array(rows) + 1) - 1
    out[0, diagonal] = squares[rows.start :]
    return out


def _round_weights(
    parts: Rearranged,
    n_samples: int,
    mean: Vector,
    weights: Vector,
    spread: Vector,
    probe: Vector,
    tolerance: float,
) -> tuple[list[Stretch], Vector]:
    """Runs of shared weights whose error is within ``tolerance`` for every pair.

    The plan assumes independent variants. Its actual error is then measured on the diagonal, where
    each sample is paired with its twin: that shows up LD and rare alleles. But z z hardly varies in
    an inbred line at a common variant, so the error is also measured on one whole row, that of the
    most outlying sample, whose z is ``probe``.
    """
    # A pair with few calls in common divides its error by few variants.
    most_missing = np.diff(parts.missing_variants.starts).max() / len(mean)
    tolerance *= max(1 - 2 * most_missing, LEAST_SHARED**2) ** 0.5
    budget = (tolerance / 10) ** 2
    while True:
        stretches, leftover = plan(weights, spread, budget)
        twins = _diagonal(parts, mean, leftover)[:n_samples]
        others = _centred_sums(parts, mean, leftover * probe)[:n_samples]
        excess = max(2 * abs(twins).max(), 8 * np.mean(others**2) ** 0.5) / tolerance
        if not excess > 1:
            return stretches, weights - leftover
        budget *= 0.7 / excess**2


def _diagonal(parts: Rearranged, mean: Vector, weights: Vector) -> Vector:
    """The sum of w z z for each sample, using s s = s + (s & 2)."""
    sums = sample_sums(parts.panels, weights * (1 - 2 * mean)) + sample_sums(
        parts.panels, weights, 2
    )
    return sums + np.dot(weights, mean**2) - _missing_sums(parts, weights * mean**2)


def _centred_sums(parts: Rearranged, mean: Vector, factors: Vector) -> Vector:
    """The sum of ``factors`` times z for each sample."""
    sums = sample_sums(parts.panels, factors) - np.dot(factors, mean)
    return sums + _missing_sums(parts, factors * mean)


def _missing_sums(parts: Rearranged, factors: Vector) -> Vector:
    """For each sample, the sum of ``factors`` over the variants that it misses."""
    return _list_sums(*parts.missing_variants, factors)


@kernel
def _list_sums(starts: Any, items: Any, factors: Vector) -> Vector:
    sums = np.zeros(len(starts) - 1)
    for index in range(len(sums)):
        total = 0.0
        for item in items[starts[index] : starts[index + 1]]:
            total += factors[item]
        sums[index] = total
    return sums


@kernel
def _dosage_sums(planes: Planes, weights: Vector) -> Vector:
    """The sum of w s for each sample, exactly: it cancels against sums as large."""
    sums = np.zeros(len(planes) * STRIP)
    for strip in range(len(planes)):
        out = sums[strip * STRIP :]
        for word in range(len(weights)):
            low, high, weight = planes[strip, word, 0], planes[strip, word, 1], weights[word]
            for sample in range(len(low)):
                out[sample] += weight * np.int32(popcount(low[sample]) + 2 * popcount(high[sample]))
    return sums


@kernel(inline="always")
def _row(out: Triangle, start: int, row: int) -> Triangle:
    """One row of a part of a triangle that begins with row ``start``."""
    offset = (row * (row + 1) - start * (start + 1)) // 2
    return out[offset : offset + row + 1]


@kernel
def _dense_term(
    planes: Planes,
    edges: Any,
    runs: Any,
    weights: Any,
    scales: Vector,
    shift: Vector,
    start: int,
    stop: int,
    tile: Vector,
    out: Triangle,
) -> None:
    """``out[j, k] = shift[j] + shift[k] - sum(w d)``, a tile that fits the cache at a time."""
    for top in range(start, stop, PANEL):
        for left in range(0, top + 1, PANEL):
            tile[:] = 0
            for stretch in range(len(runs)):
                words = slice(edges[stretch], edges[stretch + 1])
                for across in range(_STRIPS):
                    columns = planes[left // STRIP + across][words]
                    for down in range(across if left == top else 0, _STRIPS):
                        rows, run = planes[top // STRIP + down][words], runs[stretch]
                        add_distances(
                            rows, columns, run, weights[words], scales[stretch], tile[down, across]
                        )
            for row in range(top, min(top + PANEL, stop)):
                down, within = divmod(row - top, STRIP)
                for across in range(_STRIPS):
                    first = left + across * STRIP
                    target, others = _row(out, start, row)[first : first + STRIP], shift[first:]
                    distances = tile[down, across, within]
                    for index in range(len(target)):
                        target[index] = shift[row] + others[index] - distances[index]


@kernel
def _missing_term(
    panels: Panels, starts: Any, missing: Any, factors: Any, start: int, stop: int, out: Triangle
) -> None:
    """For each variant that sample j misses, add its factor times s_k to entry (j, k)."""
    tile = np.empty((PANEL, PANEL))
    for left in range(0, stop, PANEL):
        for top in range(0 if left >= start else start, stop, PANEL):
            for row in range(top, min(top + PANEL, stop)):
                variants, sums = missing[starts[row] : starts[row + 1]], tile[row - top]
                panel_sums(panels[left // PANEL], variants, factors, np.int64(3), sums)
                if top >= left:
                    target = _row(out, start, row)[left : left + PANEL]
                    for index in range(len(target)):
                        target[index] += sums[index]
            if top <= left:  # above the diagonal, so mirrored
                for row in range(left, min(left + PANEL, stop)):
                    target = _row(out, start, row)[top : top + PANEL]
                    for index in range(len(target)):
                        target[index] += tile[index, row - left]


@kernel
def _shared_term(
    starts: Any,
    missing: Any,
    sample_starts: Any,
    samples: Any,
    factors: Any,
    start: int,
    stop: int,
    out: Triangle,
) -> None:
    """Add the factor of each variant that both samples miss, and count those that neither does."""
    sums, both = np.zeros(stop), np.zeros(stop, np.int32)
    absent = (starts[1:] - starts[:-1]).astype(np.int32)
    for row in range(start, stop):
        for variant in missing[starts[row] : starts[row + 1]]:
            for other in samples[sample_starts[variant] : sample_starts[variant + 1]]:
                if other > row:
                    break
                sums[other] += factors[variant]
                both[other] += 1
        target = _row(out[0], start, row)
        for index in range(len(target)):
            target[index] += sums[index]
        if len(out) > 1:
            target, called = _row(out[1], start, row), np.int32(len(factors) - absent[row])
            for index in range(len(target)):
                target[index] = np.int32(called - absent[index] + both[index])
        sums[: row + 1], both[: row + 1] = 0, 0
