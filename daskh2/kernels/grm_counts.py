"""For each pair of samples, the variants of a block that are called in both."""

from typing import Any

import numpy as np

from daskh2.io import packed
from daskh2.io.packed import LOW_BITS, Block
from daskh2.jit import kernel
from daskh2.kernels.grm_lists import Triangle, list_calls, triangle_line
from daskh2.kernels.grm_planes import plane_sums
from daskh2.kernels.lookups import CALLED, Vector

MOST_MISSING = 0.03
"""Above this share of missing calls, bit planes are quicker than visiting the pairs of them."""


def count_pairs(block: Block, missing: Vector, rows: range, out: Triangle) -> None:
    """Set ``out``, given each variant's share of missing calls."""
    n_variants, some = len(block), np.flatnonzero(missing)
    if not packed.is_packed(block):
        block = packed.pack(-np.isnan(block)[some, :, None].view(np.int8))
        some = np.arange(len(some))
    if np.dot(missing, missing) <= MOST_MISSING**2 * len(some):
        gaps = np.tile(1 - CALLED, (len(some), 1))
        _count_by_gaps(
            *list_calls(block, some, gaps, range(rows.stop)), n_variants, rows.start, out
        )
        return
    # With a dosage of 2 for each call and a mean of 1, z marks the calls, and gaps need no term.
    marks, ones = block[some].view(np.uint64), np.ones(len(some))
    marks &= LOW_BITS & ~(marks >> np.uint64(1))
    plane_sums(marks.view(np.uint8), np.arange(len(some)), ones, ones, 0 * ones, 0, 0.1, rows, out)
    np.rint(out, out=out)
    out += n_variants - len(some)


@kernel
def _count_by_gaps(starts: Any, terms: Any, n_variants: int, start: int, out: Triangle) -> None:
    """Going down the samples, list those that miss each variant, and meet the ones listed so far."""
    variants, firsts = terms.view(np.uint32)[::2], np.zeros(n_variants + 1, np.int64)
    for variant in variants:
        firsts[variant + 1] += 1
    firsts = np.cumsum(firsts)
    samples, ends = np.empty(len(terms), np.uint32), firsts.copy()
    absent = (starts[1:] - starts[:-1]).astype(np.int32)
    both = np.zeros(len(absent), np.int32)
    for row in range(len(absent)):
        for variant in variants[starts[row] : starts[row + 1]]:
            samples[ends[variant]] = row
            ends[variant] += 1
            if row >= start:
                for other in samples[firsts[variant] : ends[variant]]:
                    both[other] += 1
        if row >= start:
            target, called = triangle_line(out, start, row), np.int32(n_variants - absent[row])
            for index in range(len(target)):
                target[index] = np.int32(called - absent[index] + both[index])
                both[index] = 0
