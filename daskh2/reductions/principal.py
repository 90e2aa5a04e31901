"""Products with a cohort's K = Z'WZ, for its principal components, by the quicker of two ways.

With n samples and M variants, a product with Z costs n M. Forming K costs n^2 M, in bits and only
once, after which a product costs n^2.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from daskh2 import runtime
from daskh2.kernels.products import Matrix, Vector
from daskh2.kernels.triangle import rows_times
from daskh2.model import Model
from daskh2.reductions.counts import VariantCounts
from daskh2.reductions.grm import grm_bands
from daskh2.reductions.products import GenotypeMatrix
from daskh2.threads import Pool

_FORMED_SAMPLES, _FORMED_VARIANTS = 9000, 20_000
"""Forming K pays while n (1 + so many variants / M) is under so many samples."""
_FEW_SAMPLES = 128
"""For these, K takes only a product or two with Z."""

_SHARES = 8
"""A product is summed in the same parts, whatever the number of threads."""


def standardising_weights(counts: VariantCounts) -> Vector:
    """The diagonal of W: 1 / (2pq M)."""
    return 1 / (counts.heterozygosity * len(counts.called))


@contextmanager
def relating(
    ds: xr.Dataset, counts: VariantCounts, columns: int, held: float
) -> Iterator[Callable[[Matrix], Matrix]]:
    """The function that multiplies samples by ``columns`` by K, while ``held`` bytes are kept."""
    size, weights = ds.sizes["samples"], standardising_weights(counts)
    pays = size > _FEW_SAMPLES and size * (1 + _FORMED_VARIANTS / len(weights)) < _FORMED_SAMPLES
    # Between products BLAS has little to do, and its idle threads would spin on the cores.
    with threadpool_limits(1), Pool(runtime.threads()) as pool:
        if not pays or runtime.spare_memory(2 * held + 8 * size**2) < 0:
            mean = 2 * counts.frequency
            yield GenotypeMatrix(ds, mean, weights, columns=columns, reused=True, held=held).relate
            return
        model = replace(Model.uniform(len(weights)), per_pair=False)
        bands = [band.values[0] for band in grm_bands(ds, counts, model, held=held + 2 * size**2)]
        triangle = np.concatenate(bands) if len(bands) > 1 else bands[0]
        mean_diagonal = weights @ counts.spread / size  # by which that model divides
        edges = np.rint(size * np.linspace(0, 1, _SHARES + 1) ** 0.5).astype(int)

        def relate(matrix: Matrix) -> Matrix:
            vectors = np.ascontiguousarray(matrix.T, np.float32)
            parts = pool.map(lambda rows: rows_times(triangle, *rows, vectors), pairwise(edges))
            return mean_diagonal * np.sum([*parts], axis=0, dtype=float).T

        yield relate
