"""Allele counts of every variant."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from daskh2.kernels.counts import variant_sums
from daskh2.reductions.blocks import map_blocks

Vector = NDArray[np.float64]


@dataclass(frozen=True)
class VariantCounts:
    """Sums over the called samples, of copies of allele 1."""

    called: Vector
    total: Vector
    squares: Vector

    def __getitem__(self, index: NDArray[Any] | slice) -> "VariantCounts":
        return VariantCounts(self.called[index], self.total[index], self.squares[index])

    @property
    def frequency(self) -> Vector:
        """Of allele 1; 0 for a variant without calls."""
        return self.total / np.maximum(2 * self.called, 1)

    @cached_property
    def maf(self) -> Vector:
        """The minor allele's frequency, the same to the last bit whichever allele is counted."""
        return np.minimum(self.total, 2 * self.called - self.total) / np.maximum(2 * self.called, 1)

    @property
    def spread(self) -> Vector:
        """The sum of squares about the mean."""
        return self.squares - self.total**2 / np.maximum(self.called, 1)

    @property
    def heterozygosity(self) -> Vector:
        """2p(1 - p)."""
        return 2 * self.maf * (1 - self.maf)


def count_variants(ds: xr.Dataset) -> VariantCounts:
    sums = map_blocks(ds, "Counting alleles", variant_sums, ds.sizes["samples"])
    return VariantCounts(*(np.concatenate(columns) for columns in zip(*(each.T for each in sums))))


def variant_checksums(ds: xr.Dataset) -> NDArray[np.uint32]:
    return np.concatenate(map_blocks(ds, "Fingerprinting the genotypes", _checksums))


def _checksums(block: NDArray[Any]) -> NDArray[np.uint32]:
    return np.fromiter(map(crc32, np.ascontiguousarray(block)), np.uint32, len(block))
