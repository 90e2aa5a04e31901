"""Solving with a matrix of LD."""

import numpy as np
from numpy.typing import NDArray

from daskh2.kernels.loci import eliminate

Matrix = NDArray[np.floating]

_DIRECT_SIZE = 100


def whitener(ld: Matrix, ridge: float) -> Matrix:
    """W, such that W'W is the inverse of ``ld`` with ``ridge`` added to its diagonal.

    LD that is cut off at a window has negative eigenvalues, by which the ridge is then raised.
    """
    unit = np.eye(len(ld), dtype=ld.dtype)
    try:
        return _inverse_root(ld + ridge * unit)
    except np.linalg.LinAlgError:
        return _inverse_root(ld + (ridge - np.linalg.eigvalsh(ld)[0]) * unit)


def _inverse_root(matrix: Matrix) -> Matrix:
    """The inverse of the Cholesky factor, by halves: products are far quicker than NumPy's solves."""
    if len(matrix) <= _DIRECT_SIZE:
        pair = np.eye(len(matrix), 2 * len(matrix), len(matrix), matrix.dtype)
        pair[:, : len(matrix)] = matrix
        if not eliminate(pair):
            raise np.linalg.LinAlgError("Singular matrix")
        return pair[:, len(matrix) :]
    root, half = np.zeros_like(matrix), len(matrix) // 2
    root[:half, :half] = first = _inverse_root(matrix[:half, :half])
    link = matrix[half:, :half] @ first.T
    root[half:, half:] = second = _inverse_root(matrix[half:, half:] - link @ link.T)
    root[half:, :half] = second @ (-link @ first)
    return root
