"""Dense linear algebra on packed GRMs, in the memory of one square matrix."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.linalg import eigh_tridiagonal, get_blas_funcs, get_lapack_funcs
from scipy.linalg.blas import dgemm

from daskh2.errors import InputError
from daskh2.estimators.implicit import scaled_diagonals
from daskh2.io.triangle import Grm, triangle_size

Array = NDArray[np.float64]

MOST_SAMPLES = 46_340
"""LAPACK counts a matrix's entries in 32 bits."""

TILE = 4096
"""Matrices over twice this wide are factored and inverted in tiles. Whole, they would crash
OpenBLAS, whose threaded syrk overruns a buffer from about 15,000 rows on."""

_STRIP_ENTRIES = 1 << 17


def multiply(left: NDArray[np.floating], right: NDArray[np.floating]) -> Array:
    """``left @ right`` in SciPy's BLAS. NumPy has its own, whose threads, once woken, would spin
    beside the next factorisation and slow it by half."""
    product = dgemm(1, right.reshape(len(right), -1).T, np.atleast_2d(left).T).T
    return product.reshape(left.shape[:-1] + right.shape[1:])


class GrmStack:
    """GRMs of one cohort, at the ascending ``rows``, each scaled there to a mean diagonal of 1.

    Samples are picked out as the entries stream past, so the GRMs are not copied unless that
    would halve the work.
    """

    def __init__(self, grms: Sequence[Grm], rows: NDArray[np.intp]) -> None:
        if len(rows) > MOST_SAMPLES:
            raise InputError(
                f"Exact REML takes at most {MOST_SAMPLES:,} samples, not {len(rows):,}. "
                "Use daskh2 h2 --solver matrix-free."
            )
        if len(rows) < 0.7 * len(grms[0].samples) or len(grms[0].samples) > MOST_SAMPLES:
            grms, rows = [grm.subset(rows) for grm in grms], np.arange(len(rows))
        self.grms, self.rows, self.n = grms, rows, len(rows)
        self._size = len(grms[0].samples)
        self._columns = rows if self.n < self._size else None
        self.mean_diagonals, self._diagonals = scaled_diagonals(grms, rows)

    def combine(self, weights: Array, out: NDArray[np.floating], shift: float = 0) -> None:
        """Fill the lower triangle of ``out`` with sum(weights[c] K[c]) + shift I."""
        axpy = get_blas_funcs("axpy", dtype=out.dtype)
        for entries, rows in self._strips():
            strip = np.zeros(entries.stop - entries.start, out.dtype)
            for grm, weight in zip(self.grms, weights / self.mean_diagonals):
                if weight:
                    axpy(grm.values[entries], strip, a=weight)
            for index, start in rows:
                out[index, : index + 1] = strip[start:][self._up_to(index + 1)]
        np.fill_diagonal(out, multiply(weights, self._diagonals) + shift)

    def traces(self, lower: NDArray[np.floating]) -> Array:
        """tr(K[c] S) for each GRM, where the symmetric S is given by its lower triangle."""
        dot = get_blas_funcs("dot", dtype=lower.dtype)
        # The diagonal is summed apart, or float32 would lose the small terms beside it.
        total = multiply(self._diagonals, lower.diagonal()) * self.mean_diagonals
        for entries, rows in self._strips():
            strip = np.zeros(entries.stop - entries.start, lower.dtype)
            for index, start in rows:
                strip[start:][self._up_to(index)] = lower[index, :index]
            total += [2 * dot(grm.values[entries], strip) for grm in self.grms]
        return total / self.mean_diagonals

    def times(self, vector: Array, dtype: DTypeLike) -> Array:
        """K[c] times ``vector`` for each GRM, as rows."""
        spmv = get_blas_funcs("spmv", dtype=dtype)
        padded = np.zeros(self._size)
        padded[self.rows] = vector
        products = [spmv(self._size, 1, grm.values, padded)[self.rows] for grm in self.grms]
        return np.array(products) / self.mean_diagonals[:, None]

    def _up_to(self, count: int) -> Any:
        return slice(count) if self._columns is None else self._columns[:count]

    def _strips(self) -> Iterator[tuple[slice, list[tuple[int, int]]]]:
        """Runs of packed entries that fit the cache, with each chosen row and its start there."""
        starts = triangle_size(self.rows)
        cuts = np.flatnonzero(np.diff(starts // _STRIP_ENTRIES)) + 1
        for indices in np.split(np.arange(self.n), cuts):
            entries = slice(starts[indices[0]], triangle_size(self.rows[indices[-1]] + 1))
            yield entries, list(zip(indices.tolist(), (starts[indices] - entries.start).tolist()))


class Square:
    """A symmetric matrix, held in the lower triangle of ``lower`` and changed in place.

    LAPACK sees the transpose, an upper triangle. Blocks of vectors are rows.
    """

    def __init__(self, n: int, dtype: DTypeLike) -> None:
        self.lower: NDArray[np.floating] = np.zeros((n, n), dtype)
        side = TILE if n > 2 * TILE else n
        self._tiles = [slice(start, start + side) for start in range(0, n, side)]

    def times(self, block: NDArray[np.floating]) -> NDArray[np.floating]:
        return self._blas("symm")(1, self.lower.T, block.T).T

    def project(self, basis: Array) -> tuple[Array, Array]:
        """Replace A by R A R, where R = I - Q'Q and the rows of Q, ``basis``, are orthonormal.

        Returns the parts that were removed, Q A Q' and Q A R.
        """
        product = self.times(basis)
        within = multiply(product, basis.T)
        inside = multiply(within, basis)
        half = product - inside / 2
        self._blas("syr2k")(-1, basis.T, half.T, 1, self.lower.T, overwrite_c=True)
        return within, product - inside

    def subtract_outer(self, block: Array) -> None:
        self._blas("syr2k")(-0.5, block.T, block.T, 1, self.lower.T, overwrite_c=True)

    def become_outer(self, left: Array, right: Array) -> None:
        """Become the mean over rows of their outer products, made symmetric."""
        self._blas("syr2k")(0.5 / len(left), left.T, right.T, 0, self.lower.T, overwrite_c=True)

    def factor_plus_identity(self) -> float | None:
        """Become the Cholesky factor of I + A. Returns log det, or None if there is no factor."""
        np.einsum("ii->i", self.lower)[:] += 1
        u = self.lower.T
        gemm, syrk, trsm = map(self._blas, ("gemm", "syrk", "trsm"))
        for done, k in enumerate(self._tiles, 1):
            u[k, k], failed = self._lapack("potrf")(u[k, k], clean=False, overwrite_a=True)
            if failed:
                return None
            for place, j in enumerate(self._tiles[done:], done):
                u[k, j] = solved = trsm(1, u[k, k], u[k, j], trans_a=True)
                u[j, j] = syrk(-1, solved, 1, u[j, j], trans=True)
                for i in self._tiles[done:place]:
                    u[i, j] = gemm(-1, u[k, i], solved, 1, u[i, j], trans_a=True)
        return 2 * float(np.log(self.lower.diagonal(), dtype=float).sum())

    def solve(self, block: Array) -> Array:
        """After factoring, the inverse times each row."""
        return self._lapack("potrs")(self.lower.T, block.T)[0].T.astype(np.float64)

    def invert(self) -> None:
        """After factoring, become the inverse."""
        u = self.lower.T
        gemm, syrk, trmm = map(self._blas, ("gemm", "syrk", "trmm"))
        self._lapack("trtri")(u, overwrite_c=True)
        for place, j in enumerate(self._tiles):  # U U', a column of tiles at a time
            for i in self._tiles[:place]:
                u[i, j] = trmm(1, u[j, j], u[i, j], side=True, trans_a=True)
            u[j, j] = self._lapack("lauum")(u[j, j], overwrite_c=True)[0]
            for k in self._tiles[place + 1 :]:
                u[j, j] = syrk(1, u[j, k], 1, u[j, j])
                for i in self._tiles[:place]:
                    u[i, j] = gemm(1, u[i, k], u[j, k], 1, u[i, j], trans_b=True)

    def diagonalise(self, block: NDArray[np.floating]) -> tuple[Array, Array]:
        """The eigenvalues, and each row of ``block`` in the eigenvectors. The matrix is used up.

        Only those of the tridiagonal form are made, which nearly halves the work.
        """
        n, lapack = len(self.lower), self._lapack
        u, diagonal, beside, tau, _ = lapack("sytrd")(self.lower.T, lwork=64 * n, overwrite_a=True)
        # Read backwards, the reflectors lie as those of a QR factorisation do.
        columns, reflectors = block.T.astype(u.dtype), u[-2::-1, :0:-1]
        work = 64 * (len(block) + 65)
        columns[-2::-1] = lapack("ormqr")("L", "T", reflectors, tau[::-1], columns[-2::-1], work)[0]
        values, vectors = eigh_tridiagonal(diagonal, beside, lapack_driver="stevd")
        return values.astype(float), self._blas("gemm")(1, columns, vectors, trans_a=True).astype(
            float
        )

    def trace_of_inverse(self) -> float:
        """After factoring, the trace of the inverse, at half the cost of the inverse."""
        self._lapack("trtri")(self.lower.T, overwrite_c=True)
        return sum(self.squared_entries())

    def squared_entries(self) -> tuple[float, float]:
        """The sums of squares on the diagonal and below it."""
        dot = self._blas("dot")
        below = sum(dot(row, row, n=index) for index, row in enumerate(self.lower) if index)
        return float(np.square(self.lower.diagonal(), dtype=float).sum()), float(below)

    def _blas(self, name: str) -> Any:
        return get_blas_funcs(name, dtype=self.lower.dtype)

    def _lapack(self, name: str) -> Any:
        return get_lapack_funcs(name, dtype=self.lower.dtype)
