"""Correlations between neighbouring variants of a block, a missing call taking the mean.

Calls are multiplied as bit planes, with words along the samples. There a missing call has both bits
set, which `add_distances` reads as a heterozygote. With s those dosages, m a variant's mean, and
u = m - 1 the amount by which its missing calls fall short,

    n cov(j, k) = sum(s_j s_k) + u_j A_jk + u_k A_kj + u_j u_k B_jk - n m_j m_k,

where A_jk sums s_k over the samples missing at j, and B_jk counts those missing at both. Every sum
is an exact integer, so a correlation does not depend on the block in which it is computed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import NDArray

from daskh2.band import Panel, Stops, empty_panels
from daskh2.io.packed import LOW_BITS, Block, is_packed
from daskh2.jit import kernel
from daskh2.kernels.bitplanes import LONGEST_RUN, STRIP, Planes, add_distances
from daskh2.kernels.counts import variant_sums
from daskh2.kernels.products import Centred, Vector
from daskh2.kernels.vectors import INT32, INT64, LANES, Vectors, aligned, intrinsic, trailing_zeros

_RUNS_AT_ONCE = 6
"""So many runs of a strip stay in the first-level cache."""


@dataclass(frozen=True)
class BlockPanels:
    """The panels of the first ``len(stops)`` variants of a block that also holds their partners."""

    block: Block
    n_samples: int
    stops: Stops

    def __iter__(self) -> Iterator[Panel]:
        called, total, squares = variant_sums(self.block, self.n_samples).T
        mean, missing = total / called, self.n_samples - called
        spread = squares - total * mean
        scale = np.where(spread > 0, spread, np.inf) ** -0.5  # without variance, no correlation
        if not is_packed(self.block):
            return self._by_blas(mean, scale)
        return self._by_counting(total, missing, mean, scale)

    def _by_counting(
        self, total: Vector, missing: Vector, mean: Vector, scale: Vector
    ) -> Iterator[Panel]:
        words = self.block.view(np.uint64)
        moments = np.pad([total + missing, mean, scale], [(0, 0), (0, STRIP)])
        n_runs = -(-words.shape[1] // LONGEST_RUN)
        run = -(-words.shape[1] // n_runs)
        planes = aligned((-(-len(words) // STRIP), n_runs * run, 2, STRIP), np.uint32)
        planes[-1], planes[:, words.shape[1] :] = 0, 0
        edges = np.cumsum(np.pad(missing, (1, STRIP)), dtype=np.int64)
        gaps = np.empty(edges[-1], np.uint32)
        _fill_planes(words, planes, gaps)
        scratch = aligned((STRIP, STRIP), np.float64), aligned((4, STRIP, STRIP), np.int32)
        for panel in empty_panels(self.stops):
            _correlate(planes, run, gaps, edges, moments, self.n_samples, *scratch, *panel)
            yield panel

    def _by_blas(self, mean: Vector, scale: Vector) -> Iterator[Panel]:
        z = Centred(self.block, self.n_samples, mean).dense()
        z *= scale.astype(np.float32)[:, None]
        for panel in empty_panels(self.stops):
            rows, size = z[panel.rows], len(panel.r)
            panel.r[:, :size], panel.r[:, size:] = rows @ rows.T, rows @ z[panel.columns][size:].T
            np.multiply(panel.r, panel.inside(), out=panel.r)
            yield panel


@kernel
def _fill_planes(words: Block, planes: Planes, gaps: NDArray[np.uint32]) -> None:
    """Fill the planes, and list the places in them of each variant's missing calls."""
    count = 0
    for variant in range(len(words)):
        strip, lane = variant // STRIP, variant % STRIP
        for word in range(words.shape[1]):
            calls = words[variant, word]
            low = (calls ^ calls >> np.uint64(1)) & LOW_BITS
            high = ~calls >> np.uint64(1) & LOW_BITS
            # The upper half's bits go between the lower's: the order of samples does not matter.
            low, high = (
                np.uint32(low | low >> np.uint64(31)),
                np.uint32(high | high >> np.uint64(31)),
            )
            planes[strip, word, 0, lane], planes[strip, word, 1, lane] = low, high
            missing = np.int64(low & high)
            while missing:
                gaps[count] = 32 * word + trailing_zeros(missing)
                count += 1
                missing &= missing - 1


@kernel
def _correlate(
    planes: Planes,
    run: int,
    gaps: NDArray[np.uint32],
    edges: NDArray[np.int64],
    moments: NDArray[np.float64],
    n_samples: int,
    square: NDArray[np.float64],
    sums: NDArray[np.int32],
    first: int,
    stops: Stops,
    r: NDArray[np.float64],
) -> None:
    """Fill a panel that starts with a strip, one square of two strips at a time."""
    n_words, step = planes.shape[1], run * _RUNS_AT_ONCE
    ones = np.ones(n_words, np.int32)
    for top in range(0, len(stops), STRIP):
        bottom = min(top + STRIP, len(stops))
        rows = planes[(first + top) // STRIP]
        for left in range(top, stops[bottom - 1], STRIP):
            columns = planes[(first + left) // STRIP]
            square.fill(0)
            for word in range(0, n_words, step):
                weights = ones[word : word + step]
                add_distances(rows[word:], columns[word:], run, weights, 1.0, square)
            _sum_at_gaps(columns, gaps, edges[first + top :], sums[:2])
            _sum_at_gaps(rows, gaps, edges[first + left :], sums[2:])
            _finish(square, sums, moments, first + top, first + left, float(n_samples))
            for j in range(top, bottom):
                for k in range(np.uint64(max(j + 1, left)), np.uint64(min(stops[j], left + STRIP))):
                    r[np.uint64(j), k] = square[np.uint64(j - top), k - np.uint64(left)]


@intrinsic
def _sum_at_gaps(_typing: Any, planes: Any, gaps: Any, edges: Any, sums: Any) -> Any:
    """The squares A and B, for the strip whose gaps begin at ``edges`` against that of ``planes``."""
    return numba.void(planes, gaps, edges, sums), _emit_sums


def _emit_sums(context: Any, b: Any, signature: Any, args: Any) -> None:
    v = Vectors(context, b, signature, args, lanes=STRIP)
    planes, gaps, edges, sums = v.args
    with cgutils.for_range(b, INT64(STRIP)) as row:
        start, stop = (b.load(v.at(edges.data, row.index, side)) for side in (0, 1))
        counts = [v.variable(v.constant(0)) for _ in range(3)]
        with cgutils.for_range_slice(b, start, stop, INT64(1)) as (index, _):
            gap = b.load(v.at(gaps.data, index))
            word = b.mul(b.zext(b.lshr(gap, INT32(5)), INT64), INT64(2 * STRIP))
            bit = v.splat(b.and_(gap, INT32(31)))
            low, high = (
                b.and_(b.lshr(v.load(v.at(planes.data, word, plane), INT32), bit), v.constant(1))
                for plane in (0, STRIP)
            )
            for count, bits in zip(counts, (low, high, b.and_(low, high))):
                v.increase(count, bits)
        low, high, both = map(b.load, counts)
        twos, target = b.sub(high, both), v.at(sums.data, b.mul(row.index, INT64(STRIP)))
        v.store(b.add(low, b.add(twos, twos)), target)
        v.store(both, v.at(target, STRIP * STRIP))


@intrinsic
def _finish(_typing: Any, square: Any, sums: Any, moments: Any, top: Any, left: Any, n: Any) -> Any:
    """Turn a square's distances into correlations. ``sums`` holds its A and B, then its mirror's."""
    return numba.void(square, sums, moments, top, left, n), _emit_finish


def _emit_finish(context: Any, b: Any, signature: Any, args: Any) -> None:
    v = Vectors(context, b, signature, args)
    square, sums, moments, top, left, n = v.args
    double, width = ir.DoubleType(), b.extract_value(moments.shape, 1)
    one, spare = v.splat(double(1)), 3 * STRIP * STRIP
    for j, k in product(range(0, STRIP, LANES), repeat=2):  # the mirror's A, in place of its B
        lines = [
            v.load(v.at(sums.data, (2 * STRIP + k + i) * STRIP + j), INT32) for i in range(LANES)
        ]
        for i, line in enumerate(v.transposed(lines)):
            v.store(line, v.at(sums.data, spare + (j + i) * STRIP + k))
    with cgutils.for_range_slice(b, INT64(0), INT64(STRIP), INT64(LANES)) as (k, _):
        total_k, mean_k, scale_k = (
            v.load(v.at(moments.data, left, k, *[width] * row), double) for row in range(3)
        )
        with cgutils.for_range(b, INT64(STRIP)) as j:
            total_j, mean_j, scale_j = (
                v.splat(b.load(v.at(moments.data, top, j.index, *[width] * row)))
                for row in range(3)
            )
            place = b.add(b.mul(j.index, INT64(STRIP)), k)
            a_jk, b_jk, a_kj = (
                b.sitofp(v.load(v.at(sums.data, place, start), INT32), v.of(double))
                for start in (0, STRIP * STRIP, spare)
            )
            u_j, u_k, target = b.fsub(mean_j, one), b.fsub(mean_k, one), v.at(square.data, place)
            total = b.fsub(b.fadd(total_j, total_k), v.load(target, double))
            total = b.fadd(total, b.fmul(u_j, a_jk))
            total = b.fadd(total, b.fmul(u_k, b.fadd(a_kj, b.fmul(u_j, b_jk))))
            total = b.fsub(total, b.fmul(b.fmul(v.splat(n), mean_j), mean_k))
            v.store(b.fmul(b.fmul(total, scale_j), scale_k), target)
