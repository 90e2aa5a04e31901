"""Genomic relationship matrices in memory, and in GCTA's binary files."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from daskh2.errors import InputError
from daskh2.io.atomic import StrPath
from daskh2.io.samples import Samples, is_header, samples_of
from daskh2.io.tables import read_table

SUFFIXES = (".grm.bin", ".grm.N.bin", ".grm.id")

_LARGEST = 1e8
"""Beyond any relationship, even if it is a sum over variants and not a mean."""


def triangle_size(n: int) -> int:
    """The entries in the lower triangle of ``n`` samples, which is also where row ``n`` starts."""
    return n * (n + 1) // 2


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
        return self.values[np.cumsum(np.arange(1, len(self.samples) + 1)) - 1].astype(np.float64)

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

    def subset(self, rows: NDArray[np.integer]) -> "Grm":
        """The matrix of the samples at ``rows``, in that order."""
        if np.array_equal(rows, np.arange(len(self.samples))):
            return self
        values, starts = np.empty(triangle_size(len(rows)), np.float32), rows * (rows + 1) // 2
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


def read_gcta(prefix: StrPath) -> Grm:
    """Open ``PREFIX.grm.bin`` and its IDs. The values are mapped, and read as they are used."""
    stem = str(prefix)
    for suffix in (*SUFFIXES, ".grm"):
        stem = stem.removesuffix(suffix) if not Path(f"{stem}.grm.bin").exists() else stem
    values_path, counts_path, id_path = (Path(stem + suffix) for suffix in SUFFIXES)
    if not values_path.exists():
        several = Path(stem.removesuffix(".mgrm") + ".mgrm")
        hint = f" For several, give --mgrm {several}." * several.exists()
        raise InputError(f"There is no GRM at '{prefix}': {values_path} does not exist.{hint}")
    samples = read_grm_ids(id_path)
    values = _map_triangle(values_path, samples)
    counts = _map_triangle(counts_path, samples) if counts_path.exists() else None
    if not -_LARGEST < values.min() <= values.max() < _LARGEST:
        place = int(np.argmin(np.abs(values) < _LARGEST))
        row = (math.isqrt(8 * place + 1) - 1) // 2
        pair = samples[np.array([row, place - triangle_size(row)])].labels()
        fault = (
            f"{values[place]:g}, which is no relationship"
            if np.isfinite(values[place])
            else "not finite"
        )
        raise InputError(f"{values_path}: the entry of '{pair[0]}' and '{pair[1]}' is {fault}.")
    return Grm(Path(stem).name, samples, values, counts=counts)


def read_grm_ids(path: StrPath) -> Samples:
    table = read_table(path, header=is_header)
    family = table.columns[0] if len(table.columns) > 1 else None
    return samples_of(table, family, table.columns[bool(family)])


def _map_triangle(path: Path, samples: Samples) -> NDArray[np.float32]:
    expected, size = 4 * triangle_size(len(samples)), path.stat().st_size
    if size != expected:
        raise InputError(
            f"{path} has {size:,} bytes, but the {len(samples):,} samples of {samples.source} need "
            f"{expected:,}. It is truncated, one part of a GRM, or belongs to other IDs."
        )
    return np.asarray(np.memmap(path, "<f4", "r"))
