"""Genomic relationship matrices in memory: the lower triangle, row by row."""

import math
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from daskh2.io.samples import Samples

Positions = NDArray[Any]
Rows = TypeVar("Rows", int, Positions)


def triangle_size(n: Rows) -> Rows:
    """The entries in the lower triangle of ``n`` samples, which is also where row ``n`` starts."""
    return n * (n + 1) // 2


def triangle_row(place: int) -> int:
    """The row of the entry at ``place``, which is also how many whole rows lie before it."""
    return (math.isqrt(8 * place + 1) - 1) // 2


def triangle_places(first: Positions, second: Positions) -> Positions:
    """Where the entries of these pairs of samples lie, whichever of each is the later."""
    return triangle_size(np.maximum(first, second, dtype=np.int64)) + np.minimum(first, second)


class AnyGrm(Protocol):
    """What a record says of a GRM, whether it is held or only known by its products."""

    @property
    def name(self) -> str: ...

    @property
    def n_variants(self) -> int | None: ...

    def diagonal(self) -> NDArray[np.float64]: ...


@dataclass(frozen=True)
class Grm:
    """A symmetric matrix, held as its lower triangle row by row in float32."""

    name: str
    samples: Samples
    values: NDArray[np.float32]
    n_variants: int | None = None
    counts: NDArray[np.float32] | None = None
    """For each pair, the number of variants called in both; laid out like ``values``."""

    def row(self, index: int) -> NDArray[np.float32]:
        """Entries of sample ``index`` with the samples up to and including itself."""
        return self.values[triangle_size(index) : triangle_size(index + 1)]

    def diagonal(self) -> NDArray[np.float64]:
        return self.values[triangle_size(np.arange(1, len(self.samples) + 1)) - 1].astype(
            np.float64
        )

    def square(self, dtype: DTypeLike = np.float64) -> NDArray[np.floating]:
        """The whole matrix."""
        n = len(self.samples)
        matrix = np.zeros((n, n), dtype)
        for index in range(n):
            matrix[index, : index + 1] = self.row(index)
        for start in range(0, n, 128):  # mirrored in strips, which stay in the cache
            strip = slice(start, start + 128)
            matrix[:start, strip] = matrix[strip, :start].T
            matrix[strip, strip] += np.tril(matrix[strip, strip], -1).T
        return matrix

    def subset(self, rows: Positions) -> "Grm":
        """The matrix of the samples at ``rows``, in that order."""
        if np.array_equal(rows, np.arange(len(self.samples))):
            return self
        values, starts = np.empty(triangle_size(len(rows)), np.float32), triangle_size(rows)
        ascending = np.all(np.diff(rows) > 0)
        for index, row in enumerate(rows):
            partners, out = rows[: index + 1], values[triangle_size(index) :][: index + 1]
            if ascending:
                self.row(row).take(partners, out=out, mode="clip")
            else:
                place = np.where(
                    partners <= row, starts[index] + partners, starts[: index + 1] + row
                )
                self.values.take(place, out=out, mode="clip")
        return Grm(self.name, self.samples[rows], values, self.n_variants)
