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
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numpy.typing import NDArray

from daskh2.band import Panel, Stops, empty_panels
from daskh2.io.packed import LOW_BITS, Block, is_packed
from daskh2.jit import kernel
from daskh2.kernels.bitplanes import LONGEST_RUN, STRIP, Planes, add_distances
from daskh2.kernels.counts import variant_sums
from daskh2.kernels.vectors import INT32, INT64, Vectors, aligned, intrinsic, trailing_zeros

_RUNS_AT_ONCE = 6
"""So many runs of a strip stay in the first-level cache."""


@dataclass(frozen=True)
class BlockPanels:
    """The panels of the first ``len(stops)`` variants of a block that also holds their partners."""

    block: Block
    n_samples: int
    stops: Stops

    def __iter__(self) -> Iterator[Panel]:
        return self._by_counting() if is_packed(self.block) else self._by_blas()

    def _by_counting(self) -> Iterator[Panel]:
        words = self.block.view(np.uint64)
        called, total, squares = variant_sums(self.block, self.n_samples).T
        mean, missing = total / called, self.n_samples - called
        moments = np.stack([total + missing, mean, _inverse_root(squares - total * mean)])
        n_runs = -(-words.shape[1] // LONGEST_RUN)
        run = -(-words.shape[1] // n_runs)
        planes = aligned((-(-len(words) // STRIP), n_runs * run, 2, STRIP), np.uint32)
        planes[-1], planes[:, words.shape[1] :] = 0, 0
        edges = np.cumsum(np.pad(missing, (1, STRIP)), dtype=np.int64)
        gaps = np.empty(edges[-1], np.uint32)
        _fill_planes(words, planes, gaps)
        for panel in empty_panels(self.stops):
            _correlate(planes, run, gaps, edges, moments, self.n_samples, *panel)
            yield panel

    def _by_blas(self) -> Iterator[Panel]:
        called, total, _ = variant_sums(self.block, self.n_samples).T
        z = self.block - (total / called).astype(np.float32)[:, None]
        z[np.isnan(z)] = 0
        z *= _inverse_root(np.einsum("ij,ij->i", z, z, dtype=float)).astype(np.float32)[:, None]
        for panel in empty_panels(self.stops):
            np.multiply(z[panel.rows] @ z[panel.columns].T, panel.inside(), out=panel.r)
            yield panel


def _inverse_root(sum_of_squares: NDArray[np.float64]) -> NDArray[np.float64]:
    """Zero for a variant without variance, which is then correlated with none."""
    return np.where(sum_of_squares > 0, sum_of_squares, np.inf) ** -0.5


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
    first: int,
    stops: Stops,
    r: NDArray[np.float64],
) -> None:
    """Fill a panel that starts with a strip, one square of two strips at a time."""
    n_words, step = planes.shape[1], run * _RUNS_AT_ONCE
    ones = np.ones(n_words, np.int32)
    distance = np.empty((STRIP, STRIP))
    at_row, at_column = np.empty((STRIP, 2, STRIP), np.int32), np.empty((STRIP, 2, STRIP), np.int32)
    total, mean, scale = moments[0, first:], moments[1, first:], moments[2, first:]
    for top in range(0, len(stops), STRIP):
        bottom = min(top + STRIP, len(stops))
        rows = planes[(first + top) // STRIP]
        for left in range(top, stops[bottom - 1], STRIP):
            columns = planes[(first + left) // STRIP]
            distance.fill(0)
            for word in range(0, n_words, step):
                weights = ones[word : word + step]
                add_distances(rows[word:], columns[word:], run, weights, 1.0, distance)
            for lane in range(STRIP):
                j, k = first + top + lane, first + left + lane
                _sum_at_gaps(columns, gaps, edges[j], edges[j + 1], at_row, lane)
                _sum_at_gaps(rows, gaps, edges[k], edges[k + 1], at_column, lane)
            for j in range(top, bottom):
                i, total_j, mean_j, scale_j = np.uint64(j - top), total[j], mean[j], scale[j]
                for k in range(np.uint64(max(j + 1, left)), np.uint64(min(stops[j], left + STRIP))):
                    c = k - np.uint64(left)
                    product = total_j + total[k] - distance[i, c] + (mean_j - 1) * at_row[i, 0, c]
                    product += (mean[k] - 1) * (at_column[c, 0, i] + (mean_j - 1) * at_row[i, 1, c])
                    r[j, k] = (product - n_samples * mean_j * mean[k]) * scale_j * scale[k]


@intrinsic
def _sum_at_gaps(
    _typing: Any, planes: Any, gaps: Any, start: Any, stop: Any, sums: Any, row: Any
) -> Any:
    """Over the samples ``gaps[start:stop]``: in ``sums[row]``, a strip's A and then its B."""
    return numba.void(planes, gaps, start, stop, sums, row), _emit_sums


def _emit_sums(context: Any, builder: Any, signature: Any, args: Any) -> None:
    v = Vectors(context, builder, signature, args, lanes=STRIP)
    planes, gaps, start, stop, sums, row = v.args
    dosages, missing = v.variable(v.constant(0)), v.variable(v.constant(0))
    with cgutils.for_range_slice(builder, start, stop, INT64(1)) as (index, _):
        gap = builder.load(v.at(gaps.data, index))
        word = builder.mul(builder.zext(builder.lshr(gap, INT32(5)), INT64), INT64(2 * STRIP))
        bit = v.splat(builder.and_(gap, INT32(31)))
        low, high = (
            builder.and_(
                builder.lshr(v.load(v.at(planes.data, word, plane), INT32), bit), v.constant(1)
            )
            for plane in (0, STRIP)
        )
        v.increase(dosages, builder.add(low, builder.add(high, high)))
        v.increase(missing, builder.and_(low, high))
    target, both = v.at(sums.data, builder.mul(row, INT64(2 * STRIP))), builder.load(missing)
    v.store(builder.sub(builder.load(dosages), builder.add(both, both)), target)
    v.store(both, v.at(target, STRIP))
