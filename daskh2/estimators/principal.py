"""The leading eigenvectors of a GRM."""

import numpy as np
from numpy.typing import NDArray

from daskh2.estimators.eigen import Array, leading_eigenpairs
from daskh2.estimators.implicit import ImplicitStack
from daskh2.io.triangle import Grm
from daskh2.runtime import require_memory

_RESIDUAL = 1e-4


def principal_components(
    grm: Grm, count: int, rows: NDArray[np.intp] | None = None, floor: float = -np.inf
) -> tuple[Array, Array]:
    """The ``count`` greatest eigenvalues of the GRM at ``rows``, and their vectors as columns.

    Vectors have length 1 and their largest entry positive. Eigenvalues under ``floor`` times the
    mean diagonal are left out, which saves the many steps that it takes to tell them apart.
    """
    n = len(grm.samples if rows is None else rows)
    require_memory(grm.values.nbytes + 6 * n**2, f"PCA of {n:,} samples")
    # NumPy multiplies here, as in the eigensolver: SciPy's own threads would stall both.
    matrix = (grm if rows is None else grm.subset(rows)).square(np.float32)
    least = floor * matrix.diagonal().mean()
    values, vectors, _ = leading_eigenpairs(
        lambda block: (matrix @ block.astype(np.float32)).astype(float), n, count, _RESIDUAL, least
    )
    return values[values >= least], vectors[:, values >= least]


def implicit_components(stack: ImplicitStack, weights: Array, count: int) -> Array:
    """The same vectors, of a weighted sum of GRMs that are not held."""
    mix = weights * stack.mean_diagonals
    return leading_eigenpairs(lambda b: stack.mixed(mix, b.T).T, stack.n, count, _RESIDUAL).vectors
