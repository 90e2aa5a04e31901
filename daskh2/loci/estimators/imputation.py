"""Z scores of untyped variants from their typed neighbours (ImpG)."""

import numpy as np

from daskh2.estimators.block_regression import Array
from daskh2.loci.estimators.whitening import whitener

RIDGE = 0.1


def impute_z(ld: Array, z: Array, ridge: float = RIDGE) -> tuple[Array, Array]:
    """``z`` with its NaNs predicted, and the share of each variant's variance that is known.

    With t typed and u not, A = R_tt + ridge I and W = R_ut A^-1, these are W z_t and diag(W A W').
    The predictions are not rescaled, so under the null their variance is below 1.
    """
    typed = ~np.isnan(z)
    filled, quality = z.copy(), np.ones(len(z))
    if not typed.all():
        root = whitener(ld[typed][:, typed], ridge)
        loadings = ld[~typed][:, typed] @ root.T
        filled[~typed] = loadings @ (root @ z[typed])
        quality[~typed] = np.einsum("ut,ut->u", loadings, loadings).clip(0, 1)
    return filled, quality
