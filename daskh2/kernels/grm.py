"""One block's share of a GRM, each variant by whichever way is quickest within the tolerance.

Bit planes cost the same for every variant. Lookups are exact, and cost for each call that is not
the variant's usual one, so they take the rare alleles, and dominance. Dosages go to BLAS.
"""

import numpy as np
from numpy.typing import NDArray

from daskh2.io import packed
from daskh2.io.packed import Block
from daskh2.io.triangle import triangle_size
from daskh2.kernels.grm_counts import count_pairs
from daskh2.kernels.grm_floats import float_sums
from daskh2.kernels.grm_lists import Triangle, add_products
from daskh2.kernels.grm_planes import plane_sums
from daskh2.kernels.lookups import Vector, centred_codes, sample_sums

PLANE_COST = 0.07
"""A variant on bit planes takes as long as looking up this share of its calls."""

LEAST_SHARED = 0.03
"""With less of a block called in both, a pair's small sum is lost in the rounding of large terms."""


def block_sums(
    block: Block,
    rows: range,
    mean: Vector,
    weights: Vector,
    missing: Vector,
    tolerance: float,
    dominance: bool = False,
    with_counts: bool = False,
) -> Triangle:
    """For some rows of the lower triangle: the sums of w z_j z_k and, if asked, of variants called.

    ``rows`` starts at a multiple of TILE. ``missing`` is each variant's share of missing calls, which
    may be an estimate unless it is 0. No sum is further than ``tolerance`` from the truth.
    """
    out = np.zeros((1 + with_counts, triangle_size(rows.stop) - triangle_size(rows.start)), "f4")
    if with_counts:
        count_pairs(block, missing, rows, out[1])
    if not packed.is_packed(block):
        float_sums(block, mean, weights, rows, out[0])
        return out
    # A pair with few calls in common divides its error by few variants.
    shared = out[1].min() / len(block) if with_counts else 1
    few = out[1] < LEAST_SHARED * len(block) if shared < LEAST_SHARED else None
    only_calls = few is not None and out[1, few].any()
    tolerance *= max(shared, LEAST_SHARED) ** 0.5

    z, everything = centred_codes(mean, dominance), np.arange(len(block))
    weighted = z * weights[:, None]
    squares = sample_sums(block, everything, rows.stop, weighted * z)[0]
    unusual = 1 - missing if only_calls else _unusual_share(mean, missing)
    usual = np.where(mean > 1, weighted[:, 0], weighted[:, 3]) * (unusual < 1 - missing)
    is_listed = is_sparse(mean, missing) | (dominance or only_calls)
    if len(at := np.flatnonzero(~is_listed)):
        outlier = int(squares.argmax())
        plane_sums(block, at, mean[at], weights[at], missing[at], outlier, tolerance, rows, out[0])
    at = np.flatnonzero(is_listed)
    add_products(block, at, weighted[at], z[at], usual[at], unusual[at], rows, out[0])
    out[0, np.cumsum(np.add(rows, 1)) - 1] = squares[rows.start :]
    if few is not None and not only_calls:
        out[0, few] = 0
    return out


def is_sparse(mean: Vector, missing: Vector) -> NDArray[np.bool_]:
    """Which variants are quicker to look up. On bit planes, a missing call costs over two lookups."""
    return _unusual_share(mean, missing) < PLANE_COST + 2.5 * missing


def _unusual_share(mean: Vector, missing: Vector) -> Vector:
    """The calls that are not of the commonest kind: homozygous for the major allele, or missing."""
    return 1 - np.maximum((1 - missing) * np.maximum(mean / 2, 1 - mean / 2) ** 2, missing)
