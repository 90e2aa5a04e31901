"""Genetic correlation between two populations with different LD (Brown et al. 2016).

A variant's standardised effect in population p has variance in proportion to s_p^2, which averages 1 over
M variants: s is the genotype's SD if per-allele effects are what correlates, and constant otherwise. Then

    E[z_pj z_qj] = intercept + sqrt(N_p N_q) cov_pq / M sum_k r_p,jk r_q,jk s_pk s_qk,

where cov_pp is a heritability. Two populations should share no samples, so their product's intercept is
taken as 0, which is much more precise, unless the data clearly say otherwise.
"""

from collections.abc import Iterable

import numpy as np

from daskh2.band import Panel
from daskh2.estimators.block_regression import Array, block_edges, block_products, jackknife, solve
from daskh2.estimators.ldsc import Settings, heritability
from daskh2.estimators.score_regression import Design, Regression, with_intercept

_OVERLAP_Z = 3


def partner_sums(
    first: Iterable[Panel], second: Iterable[Panel], signs: Array, values: Array, bias: Array
) -> Array:
    """Each variant's sums over its partners of r1^2, r2^2 and r1 r2, times these rows of ``values``.

    ``signs`` turn the second panel's alleles to the first's. Only the squares have a ``bias``.
    """
    sums = np.zeros(values.shape)
    for one, other in zip(first, second):
        rows, columns = one.rows, one.columns
        product = one.r * other.r * signs[rows, None] * signs[columns]
        for index, matrix in enumerate((one.squared(bias[0]), other.squared(bias[1]), product)):
            sums[index, rows] += matrix @ values[index, columns]
            sums[index, columns] += values[index, rows] @ matrix
    return sums


def regressions(z: Array, n: Array, scores: Array, n_variants: int) -> list[Regression]:
    """Each population's heritability, then their covariance."""
    count = np.array([float(n_variants)])
    settings = Settings()
    designs = [Design(own[None], own, count) for own in scores[:2]]
    fits = [heritability(*each, settings) for each in zip(designs, z, n)]
    variances = [
        max(fit.intercept.value, 1) + np.clip(fit.total.value, 0, 1) * design.load * size
        for fit, design, size in zip(fits, designs, n)
    ]
    credit = np.sqrt(designs[0].credit * designs[1].credit)
    unshared, edges = variances[0] * variances[1], block_edges(len(credit), settings.n_blocks)
    variables = np.array([np.sqrt(n[0] * n[1]) * scores[2], np.ones(len(credit)), z[0] * z[1]])
    slope = 0.0

    def block(rows: slice) -> tuple[Array, Array]:
        variance = unshared[rows] + (slope * variables[0, rows]) ** 2
        return variables[:, rows], credit[rows] / variance

    for _ in range(3):
        products = block_products(block, edges)
        slope = solve(products.sum(axis=0))[0]
    free = Regression(jackknife(products), count)
    if abs(free.intercept.z) > _OVERLAP_Z:
        return [*fits, free]
    return [*fits, Regression(with_intercept(jackknife(products[:, ::2, ::2]), 0), count)]
