"""Common variants' share of a GRM, on bit planes.

Let x be the dosage less 1, and 0 for a missing call, m mark a missing call, and c be the variant's
mean less 1. With a = x - c the centred genotype is z = a + c m. Summed with weights w, z_j z_k is

    w x_j x_k                          counted on bit planes,
    - w c (a_j + c / 2)                a sum for sample j, and likewise for k,
    + w c m_j (a_k + c m_k / 2)        a term for each missing call of j, and likewise for k.

All three use the weights as `weight_runs` rounds them, so the rounding errs only by the small,
centred products z_j z_k.
"""

from typing import Any

import numpy as np

from daskh2.io.packed import Block
from daskh2.io.triangle import Positions
from daskh2.jit import kernel
from daskh2.kernels.bitplanes import STRIP, Planes, add_distances
from daskh2.kernels.grm_lists import Triangle, add_products, triangle_line
from daskh2.kernels.lookups import CALLED, Vector, centred_codes, sample_sums
from daskh2.kernels.vectors import aligned
from daskh2.kernels.weight_runs import plan

TILE = 128
"""The side of a square of entries whose sums stay in the cache."""

_STRIPS = TILE // STRIP
_SQUARES = 128


def plane_sums(
    block: Block,
    variants: Positions,
    mean: Vector,
    weights: Vector,
    missing: Vector,
    outlier: int,
    tolerance: float,
    rows: range,
    out: Triangle,
) -> None:
    """Set ``out`` to the sums of w z_j z_k, none further than ``tolerance`` from the truth.

    The plan for rounding the weights assumes independent variants. Its actual error is measured on
    the diagonal, where each sample is paired with its twin: that shows up LD. But z z hardly varies
    in an inbred line, so the error is also measured on one whole row, that of the ``outlier``.
    """
    z, c = centred_codes(mean), mean[:, None] - 1
    a, heterozygosity = z - c * (1 - CALLED), mean * (1 - mean / 2)
    probe = np.take_along_axis(z, block[variants, outlier // 4, None] >> outlier % 4 * 2 & 3, 1)
    budget = (tolerance / 10) ** 2
    while True:
        stretches, leftover = plan(weights, heterozygosity * (1 - heterozygosity) + 1e-9, budget)
        errors, pull = leftover[:, None] * z, (weights - leftover)[:, None] * c
        twins, others, shift = sample_sums(
            block, variants, rows.stop, errors * z, errors * probe, -pull * a
        )
        excess = max(2 * abs(twins).max(), 8 * np.mean(others**2) ** 0.5) / tolerance
        if not excess > 1:
            break
        budget *= 0.7 / excess**2
    shift += np.dot(weights - leftover, 1 - c[:, 0] ** 2) / 2  # as x x = 1 - d

    words = np.append(variants, -1)[np.concatenate([stretch.words for stretch in stretches])]
    planes = aligned((-(-rows.stop // TILE) * _STRIPS, len(words), 2, STRIP), np.uint32)
    _transpose_bits(block.view(np.uint32), words, planes)
    edges = np.cumsum([0] + [len(stretch.words) for stretch in stretches])
    runs, integers, scales = map(np.hstack, zip(*(stretch[1:] for stretch in stretches)))
    tile = aligned((_STRIPS, _STRIPS, STRIP, STRIP), np.float64)
    _dense_term(planes, edges, runs, integers, scales, shift, rows.start, tile, out)
    del planes

    some = np.flatnonzero(missing)
    left, right = pull[some] * (1 - CALLED), (a[some] + z[some]) / 2
    add_products(
        block,
        variants[some],
        left,
        right,
        np.zeros(len(some)),
        missing[some],
        rows,
        out,
        mirrored=True,
    )


@kernel
def _transpose_bits(calls: Block, words: Positions, planes: Planes) -> None:
    """Planes of the 32 variants in each row of ``words``; a missing call becomes a heterozygote.

    Squares of 32 variants by 16 samples' two bits are transposed, many side by side.
    """
    bits = np.zeros((32, _SQUARES), np.uint32)
    for word in range(len(words)):
        for left in range(0, 2 * len(planes), _SQUARES):
            count = min(_SQUARES, 2 * len(planes) - left)
            for place in range(32):
                row = calls[words[word, place]][left : left + count]
                used = np.uint32(0 if words[word, place] < 0 else 0xFFFFFFFF)
                for index in range(len(row)):
                    bits[place, index] = (row[index] ^ row[index] >> 1 & 0x55555555) & used
            step, mask = 16, np.uint32(0x0000FFFF)
            while step:
                for place in range(32):
                    if not place & step:
                        upper, lower, shift = bits[place], bits[place + step], np.uint32(step)
                        for index in range(count):
                            swap = np.uint32((upper[index] >> shift ^ lower[index]) & mask)
                            upper[index] ^= swap << shift
                            lower[index] ^= swap
                step >>= 1
                mask = np.uint32(mask ^ mask << step)
            for index in range(count):
                out, first = planes[(left + index) // 2, word], index % 2 * 16
                for plane in range(2):
                    for sample in range(16):
                        out[plane, first + sample] = bits[2 * sample + plane, index]


@kernel
def _dense_term(
    planes: Planes,
    edges: Any,
    runs: Any,
    weights: Any,
    scales: Vector,
    shift: Vector,
    start: int,
    tile: Vector,
    out: Triangle,
) -> None:
    """``out[j, k] = shift[j] + shift[k] - sum(w d)``, a tile at a time."""
    for top in range(start, len(shift), TILE):
        for left in range(0, top + 1, TILE):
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
            for row in range(top, min(top + TILE, len(shift))):
                down, within = divmod(row - top, STRIP)
                for across in range(_STRIPS):
                    first = left + across * STRIP
                    target = triangle_line(out, start, row)[first : first + STRIP]
                    others, distances = shift[first:], tile[down, across, within]
                    for index in range(len(target)):
                        target[index] = shift[row] + others[index] - distances[index]
