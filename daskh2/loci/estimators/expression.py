"""Tests of a gene's expression against a trait: TWAS, SMR and HEIDI (Zhu et al. 2016)."""

import math
from typing import NamedTuple

import numpy as np

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array, Estimate
from daskh2.kernels.mixtures import mixture_tail

HEIDI_CHISQ = 10.0
"""The least eQTL chi-square of a variant in HEIDI."""

_RIDGE = 0.1
_LEAST_R2, _MOST_R2 = 0.05, 0.9
_FEWEST, _MOST = 3, 20


class Predicted(NamedTuple):
    z: float
    r2: float
    """Between the predicted expression and the part of it that could be tested."""


def twas(ld: Array, z: Array, weights: Array) -> Predicted:
    """``w'z / sqrt(w'Rw)`` for weights of standardised genotypes.

    A variant whose Z is NaN hands its weight to the others, by its ridge regression on them. The test
    is thereby of imputed Z scores, with their true null variance.
    """
    typed = ~np.isnan(z)
    used = weights * typed
    if weights[~typed].any() and typed.any():
        among = ld[np.ix_(typed, typed)] + _RIDGE * np.eye(typed.sum())
        used[typed] += np.linalg.solve(among, (ld @ (weights - used))[typed])
    linked = ld @ used
    variance, whole = used @ linked, weights @ ld @ weights
    if not min(variance, whole) > 1e-9 * (weights @ weights):
        raise InputError("the variants with Z scores predict no expression")
    r2 = min(float((weights @ linked) ** 2 / (variance * whole)), 1.0)
    return Predicted(float(used[typed] @ z[typed] / math.sqrt(variance)), r2)


def smr(x: Estimate, y: Estimate) -> Estimate:
    """The trait's change for a unit of expression, from one variant's effects on the two."""
    ratio = y.value / x.value
    return Estimate(ratio, math.hypot(y.se, ratio * x.se) / abs(x.value))


def heidi(ld: Array, x: Array, x_se: Array, y: Array, y_se: Array) -> tuple[float, int]:
    """The P value of variants' giving one ratio y / x, and how many were set against the first.

    The variants come in order of their strength as eQTLs. Small P points to two linked causal variants.
    """
    chosen, free = [0], ld[0] ** 2 >= _LEAST_R2
    while len(chosen) <= _MOST and (free := free & (ld[chosen[-1]] ** 2 <= _MOST_R2)).any():
        chosen.append(int(free.argmax()))
    if len(chosen) <= _FEWEST:
        return math.nan, len(chosen) - 1
    ratio = y[chosen] / x[chosen]
    from_y, from_x = y_se[chosen] / x[chosen], ratio * x_se[chosen] / x[chosen]
    covariance = ld[np.ix_(chosen, chosen)] * (np.outer(from_y, from_y) + np.outer(from_x, from_x))
    contrasts = np.eye(len(chosen))[1:] - np.eye(len(chosen))[0]
    covariance = contrasts @ covariance @ contrasts.T
    sd = np.sqrt(covariance.diagonal())
    weights = np.linalg.eigvalsh(covariance / np.outer(sd, sd))
    return float(mixture_tail(weights, np.sum((contrasts @ ratio / sd) ** 2))[0]), len(chosen) - 1
