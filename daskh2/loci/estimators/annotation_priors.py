"""Which annotations causal variants favour.

Within a locus, the prior of variant j is softmax(a_j'g). An effect with Bayes factors B_j then has
likelihood sum_j softmax(a_j'g) B_j, and g maximises the product over effects, under a normal prior.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskh2.estimators.block_regression import Array
from daskh2.loci.estimators.bayes import log_sum, normalised

PRIOR_SD = 2.0
"""Of a log enrichment: for a 0/1 annotation, or for one standard deviation of any other."""


class Evidence(NamedTuple):
    """The effects of one locus."""

    annotations: Array
    """Variants by annotations."""
    log_prior: Array
    log_factors: Array
    """Effects by variants."""


class Enrichments(NamedTuple):
    log_enrichment: Array
    se: Array
    chi_square: Array
    """The likelihood ratio of each annotation, the others being fitted both times."""


def fit_enrichments(loci: Sequence[Evidence], units: Array) -> Enrichments:
    """Fit g. ``units`` are the changes in each annotation to which `PRIOR_SD` refers."""
    precision = (units / PRIOR_SD) ** 2
    free = np.ones(len(units), bool)
    best, height, information = _climb(loci, precision, np.zeros(len(units)), free)
    without = [free & (np.arange(len(units)) != index) for index in range(len(units))]
    lower = np.array([_climb(loci, precision, best * use, use)[1] for use in without])
    variances = np.linalg.inv(information).diagonal()
    return Enrichments(best, np.sqrt(variances), (2 * (height - lower)).clip(0))


def _climb(
    loci: Sequence[Evidence], precision: Array, g: Array, free: np.ndarray
) -> tuple[Array, float, Array]:
    """Newton's method with halving, in the ``free`` coordinates."""
    height, score, information = _point(loci, precision, g)
    for _ in range(100):
        step = np.zeros(len(g))
        step[free] = np.linalg.solve(information[np.ix_(free, free)], score[free])
        if step @ score < 1e-9:
            break
        while (trial := _point(loci, precision, g + step))[0] < height - 1e-10:
            step /= 2
        g, (height, score, information) = g + step, trial
    return g, height, information


def _point(loci: Sequence[Evidence], precision: Array, g: Array) -> tuple[float, Array, Array]:
    """The penalised log likelihood, its score, and its information, made at least the prior's."""
    height, score, information = -precision @ g**2 / 2, -precision * g, np.zeros((len(g), len(g)))
    for annotations, log_prior, log_factors in loci:
        weights = log_prior + annotations @ g
        height += np.sum(log_sum(weights + log_factors) - log_sum(weights))
        prior, posteriors = normalised(weights), normalised(weights + log_factors)
        centred = annotations - prior @ annotations
        means = posteriors @ centred
        score += means.sum(axis=0)
        spread = len(posteriors) * prior - posteriors.sum(axis=0)
        information += (centred.T * spread) @ centred + means.T @ means
    values, vectors = np.linalg.eigh(information)
    return float(height), score, (vectors * values.clip(0)) @ vectors.T + np.diag(precision)
