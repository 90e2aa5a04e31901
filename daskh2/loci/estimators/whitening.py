"""Solving with a matrix of LD."""

import numpy as np

from daskh2.estimators.block_regression import Array

_DIRECT_SIZE = 32


def whitener(ld: Array, ridge: float) -> Array:
    """W, such that W'W is the inverse of ``ld`` with ``ridge`` added to its diagonal.

    LD that is cut off at a window has negative eigenvalues, by which the ridge is then raised.
    """
    try:
        return _inverse_root(ld + ridge * np.eye(len(ld)))
    except np.linalg.LinAlgError:
        return _inverse_root(ld + (ridge - np.linalg.eigvalsh(ld)[0]) * np.eye(len(ld)))


def _inverse_root(matrix: Array) -> Array:
    """The inverse of the Cholesky factor, by halves: products are far quicker than NumPy's solves."""
    if len(matrix) <= _DIRECT_SIZE:
        return np.asarray(np.linalg.inv(np.linalg.cholesky(matrix)), float)
    root, half = np.zeros(matrix.shape), len(matrix) // 2
    root[:half, :half] = first = _inverse_root(matrix[:half, :half])
    link = matrix[half:, :half] @ first.T
    root[half:, half:] = second = _inverse_root(matrix[half:, half:] - link @ link.T)
    root[half:, :half] = second @ (-link @ first)
    return root
