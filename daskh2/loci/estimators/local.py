"""Heritability and genetic covariance of a block, with effects taken as fixed (HESS, rho-HESS).

With r the variants' correlations with a trait, and (w, u) the k leading eigenpairs of the block's
LD, the quadratic form g = sum (u'r)^2 / w is the R2 of a regression on k principal components.
Chance adds k (1 - h2) / n to it.
"""

import numpy as np

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array
from daskh2.estimators.eigen import leading_eigenpairs

_DIRECT_SIZE = 500
"""Up to this many variants, a whole eigendecomposition is the quicker."""


def quadratic_forms(ld: Array, r: Array, most: int, least: float) -> tuple[int, Array]:
    """k, and the forms of every two traits (rows of ``r``), over eigenvalues above ``least``."""
    if len(ld) <= max(_DIRECT_SIZE, 10 * most):
        values, vectors = np.linalg.eigh(ld)
        values, vectors = values[-most:], vectors[:, -most:]
    else:
        single = ld.astype(np.float32)  # products are as slow as the matrix is to read
        values, vectors, converged = leading_eigenpairs(
            lambda block: (single @ block.astype(np.float32)).astype(float),
            len(ld),
            most,
            1e-3,
            least,
        )
        if not converged.all():
            raise InputError("the eigenvectors of LD did not converge")
    kept = values > least
    if not kept.any():
        raise InputError(f"no eigenvalue of LD is above {least:g}")
    scores = r @ vectors[:, kept] / np.sqrt(values[kept])
    return int(kept.sum()), scores @ scores.T


def corrected(forms: Array, k: Array, weight: float, total: float, coupled: bool) -> Array:
    """Solve form = value + weight k (total - value) in each block.

    For a heritability, ``weight`` is 1 / n and ``total`` is 1. For a covariance they are the shared
    samples over n1 n2, and the phenotypic correlation. HESS's ``coupled`` equations have the sum of
    k value over all blocks in place of a block's own.
    """
    excess = forms - weight * k * total
    if np.any(weight * (k.sum() if coupled else k) >= 1):
        raise InputError("There are more eigenvalues than samples; lower --eigenvalues.")
    if coupled:
        return excess + weight * (k @ excess) / (1 - weight * k.sum())
    return excess / (1 - weight * k)


def heritability_variance(h2: Array, k: Array, n: float) -> Array:
    """A noncentral chi-square's, where what the block leaves unexplained is noise."""
    noise = (1 - h2.clip(0, 1)) / n
    return (n / (n - k)) ** 2 * (2 * k * noise + 4 * h2) * noise


def covariance_variance(
    covariance: Array, h2: tuple[Array, Array], k: Array, n: tuple[float, float], null: float
) -> Array:
    """``null`` is the correlation that shared samples give to Z scores."""
    noise = [(1 - own.clip(0, 1)) / size for own, size in zip(h2, n)]
    shared = null * np.sqrt(noise[0] * noise[1])
    chance = k * (noise[0] * noise[1] + shared**2)
    return chance + noise[1] * h2[0] + noise[0] * h2[1] + 2 * shared * covariance
