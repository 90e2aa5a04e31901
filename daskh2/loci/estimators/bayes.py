"""Bayes factors of single variants, and what follows from them without LD."""

import math

import numpy as np
from numpy.typing import NDArray

from daskh2.estimators.block_regression import Array

Rows = NDArray[np.intp]

CAUSAL = 1e-4
"""The prior probability that a variant is causal for a trait."""


def log_sum(values: Array) -> Array:
    """The logarithm of the sum of the exponentials, along the last axis."""
    top = values.max(axis=-1, keepdims=True)
    return top[..., 0] + np.log(np.exp(values - top).sum(axis=-1))


def normalised(log_weights: Array) -> Array:
    """Probabilities in proportion to the weights, along the last axis."""
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def log_bayes_factors(chi_square: Array, ratio: Array | float) -> Array:
    """Wakefield's, for an effect whose prior variance is ``ratio`` times its sampling variance."""
    return (chi_square * (ratio / (1 + ratio)) - np.log1p(ratio)) / 2


def at_most_one(log_factors: Array, log_prior: Array) -> Array:
    """Each variant's probability of being the one causal variant, where there may be none."""
    some = min(CAUSAL * len(log_factors), 1 - CAUSAL)
    weights = np.append(log_factors + log_prior + math.log(some), math.log1p(-some))
    return normalised(weights)[:-1]


def credible_set(probabilities: Array, coverage: float) -> Rows:
    """The fewest variants that reach ``coverage``, best first, with all that tie with the last.

    It is empty if all together fall short.
    """
    if not probabilities.sum() >= coverage:
        return np.empty(0, np.intp)
    order = np.argsort(-probabilities, kind="stable")
    last = np.searchsorted(np.cumsum(probabilities[order[:-1]]), coverage)
    return order[probabilities[order] >= probabilities[order[last]] * (1 - 1e-4)]


def hypotheses(first: Array, second: Array) -> Array:
    """The log sums of Bayes factors under: no effect, one on each trait alone, two, one shared.

    The sum over pairs of different variants adds, for each, the others before and after it. To
    subtract the shared sum from that over all pairs would cancel.
    """
    before = np.logaddexp.accumulate(np.append(-np.inf, second[:-1]))
    after = np.logaddexp.accumulate(np.append(-np.inf, second[:0:-1]))[::-1]
    distinct = np.logaddexp.reduce(first + np.logaddexp(before, after))
    return np.array([0, log_sum(first), log_sum(second), distinct, log_sum(first + second)])


def placements(sizes: Rows) -> Array:
    """For blocks of these sizes, the log count of the terms in each of the sums of `hypotheses`."""
    ways = np.stack([np.ones(len(sizes)), sizes, sizes, sizes * (sizes - 1), sizes], axis=1)
    return np.log(ways.clip(1))


def mixture(log_factors: Array) -> Array:
    """The shares of blocks under the five `hypotheses`, fitted by EM to their Bayes factors.

    Each share is given a tenth of a block beforehand, and the first a whole one, so none falls to 0.
    """
    factors = normalised(log_factors)
    shares, before = np.full(5, 0.2), np.array([1, 0.1, 0.1, 0.1, 0.1])
    for _ in range(10_000):
        counts = shares * (1 / (factors @ shares) @ factors) + before
        previous, shares = shares, counts / counts.sum()
        if np.abs(shares - previous).max() < 1e-9:
            break
    return shares


def null_correlation(first: Array, second: Array) -> float:
    """The correlation of two sets of Z scores, by medians, on which signals have little pull."""
    together, apart = (np.median((first + sign * second) ** 2) for sign in (1, -1))
    return float((together - apart) / (together + apart)) if together + apart else math.nan
