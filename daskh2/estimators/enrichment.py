"""Shares of heritability, against those that a model expects."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from daskh2.model import Model

Array = NDArray[np.float64]


def enrichment(model: Model, heterozygosity: Array) -> Callable[[Array, Array], dict[str, Array]]:
    """For each component's variants: their share of h2, the share expected, and the ratio.

    Where components overlap, a variant's h2 from all of them counts towards each that holds it.
    Gives a function of the components' h2 and their covariance; SEs are by the delta method.
    """
    expected, holds = model.expected(heterozygosity), (model.members != 0).astype(float)
    spread = model.members * expected[:, None]
    overlap = (holds.T @ spread).toarray() / spread.sum(axis=0)
    fair = holds.T @ expected / expected[holds.sum(axis=1) > 0].sum()

    def of(h2: Array, covariance: Array) -> dict[str, Array]:
        total = h2.sum() if h2.sum() > 0 else np.nan
        share = overlap @ h2 / total
        gradient = (overlap - share[:, None]) / total
        error = np.sqrt(np.maximum(np.einsum("ij,jk,ik->i", gradient, covariance, gradient), 0))
        return {
            "share": share,
            "expected_share": fair,
            "enrichment": share / fair,
            "enrichment_se": error / fair,
        }

    return of
