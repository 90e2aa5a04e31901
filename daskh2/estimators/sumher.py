"""SumHer (Speed and Balding 2019; Speed, Holmes and Balding 2020).

With U_jq the tagging of category q by variant j, its chi-square S_j has expectation

    E_j = C (1 + n_j sum_q tau_q U_jq + A n_j / mean n),

where C is multiplicative and A additive inflation, and at most one is fitted. S_j / E_j is taken
as chi-square with one degree of freedom, and each variant counts 1 / u_j for its overcounting u_j:

    log L = -1/2 sum_j (S_j / E_j + log(S_j E_j) + log(2 pi)) / u_j.

E is linear in (C tau, C - 1 or A), so weighted least squares, iterated, is Fisher scoring.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from daskh2.estimators.block_regression import Array, Edges, Estimate, Fit, jackknife, solve
from daskh2.estimators.score_regression import Design, Linear, Regression, with_intercept

INFLATIONS = ("additive", "multiplicative", "none")

_LEAST = 1e-6
"""Stands in for a chi-square or an expectation that is not positive."""
_MOST_ROUNDS, _MOST_HALVINGS = 100, 30
_H2_TOLERANCE, _LIKELIHOOD_TOLERANCE = 1e-4, 1e-6


Variance = Callable[[Array, slice], Array]
"""Of a block's responses, up to a constant, from their fitted values."""


@dataclass(frozen=True, kw_only=True)
class Maximum(Regression):
    """Of one trait's likelihood. The intercept is 1 + A, or C."""

    scaling: Array
    """C, for each row of the fit."""
    expected: Array
    log_likelihood: float


def heritability(
    design: Design, z: Array, n: Array, inflation: str, edges: Edges | None = None
) -> Maximum:
    """Maximise the likelihood. SEs are by jackknife over ``edges``, or else from the information."""
    chisq, credit = _chisq(z), design.credit
    extra: Array | float | None = None if inflation == "none" else 1.0
    if inflation == "additive":
        extra = n * (credit.sum() / (n @ credit))
    model = Linear(design, n, extra, chisq - 1)

    def deviance(excess: Array) -> float:
        expected = _expected(excess)
        return float((chisq / expected) @ credit + np.log(expected, out=expected) @ credit)

    def scaling(coefficients: Array) -> Array:
        return 1 + coefficients[..., -1] * (inflation == "multiplicative")

    found, weights, converged = _iterate(
        model, lambda excess, _: _expected(excess) ** 2, scaling, deviance
    )
    excess = model.predict(found)
    expected = _expected(excess)
    if edges is None:
        curvature = credit * (chisq - expected / 2) / expected**3
        information = model.products(lambda rows: curvature[rows]).sum(axis=0)[:-1, :-1]
        fit = Fit.of_covariance(found, np.linalg.inv(information))
    else:
        fit = jackknife(model.products(weights, edges))
    fit = with_intercept(fit, 0) if extra is None else fit
    factors = scaling(fit.values)
    values = np.column_stack([fit.values[:, :-1] / factors[:, None], 1 + fit.values[:, -1]])
    return Maximum(
        replace(fit, values=values),
        design.counts,
        converged,
        scaling=factors,
        expected=expected,
        log_likelihood=-0.5 * deviance(excess) + _constant(chisq, credit),
    )


def null_log_likelihood(z: Array, credit: Array, inflation: str) -> float:
    """Of no heritability: a constant expectation, which is 1 unless inflation is fitted."""
    chisq = _chisq(z)
    mean = np.average(chisq, weights=credit)
    expected = 1 if inflation == "none" else mean
    return -0.5 * credit.sum() * (mean / expected + math.log(expected)) + _constant(chisq, credit)


def covariance(
    design: Design,
    z: tuple[Array, Array],
    n: tuple[Array, Array],
    traits: tuple[Maximum, Maximum],
    edges: Edges,
) -> Regression:
    """Regress the product of two traits' Z on the tagging and a constant for sample overlap."""
    model = Linear(design, np.sqrt(n[0] * n[1]), 1.0, z[0] * z[1])
    independent = traits[0].expected * traits[1].expected
    scaling = np.sqrt(traits[0].scaling * traits[1].scaling)

    def variance(fitted: Array, rows: slice) -> Array:
        return independent[rows] + fitted**2

    _, weights, converged = _iterate(model, variance, lambda _: scaling[0])
    fit = jackknife(model.products(weights, edges))
    return Regression(replace(fit, values=fit.values / scaling[:, None]), design.counts, converged)


def peak(alphas: Array, log_likelihoods: Array) -> Estimate:
    """The top of the parabola through the best alpha and its neighbours; no SE at the grid's end."""
    best = int(np.argmax(log_likelihoods))
    if not 0 < best < len(alphas) - 1:
        return Estimate(float(alphas[best]), math.nan)
    near = slice(best - 1, best + 2)
    bend, slope, _ = np.polyfit(alphas[near], log_likelihoods[near] - log_likelihoods[best], 2)
    return Estimate(-slope / (2 * bend), (-2 * bend) ** -0.5)


def _chisq(z: Array) -> Array:
    chisq = z**2
    chisq[chisq == 0] = _LEAST
    return chisq


def _constant(chisq: Array, credit: Array) -> float:
    return -0.5 * float(np.log(2 * math.pi * chisq) @ credit)


def _expected(excess: Array) -> Array:
    return np.maximum(1 + excess, _LEAST)


def _iterate(
    model: Linear,
    variance: Variance,
    scaling: Callable[[Array], Array],
    deviance: Callable[[Array], float] = lambda _: 0.0,
) -> tuple[Array, Callable[[slice], Array], bool]:
    """Reweight and refit from zero, halving any step that raises the deviance.

    Returns the coefficients, the weights of the last step, and whether both the total and the
    deviance came to rest.
    """
    counts, coefficients = model.design.counts, np.zeros(model.n_coefficients)
    before = fitted = np.zeros(len(model.n))
    total, misfit = 0.0, deviance(fitted)

    def weights(rows: slice) -> Array:
        return model.design.credit[rows] / variance(before[rows], rows)

    for _ in range(_MOST_ROUNDS):
        before, last_total, last_misfit = fitted, total, misfit
        step = solve(model.products(weights).sum(axis=0)) - coefficients
        for _ in range(_MOST_HALVINGS):
            fitted = model.predict(coefficients + step)
            if (misfit := deviance(fitted)) < last_misfit + _LIKELIHOOD_TOLERANCE:
                break
            step /= 2
        else:
            break
        coefficients = coefficients + step
        total = float(coefficients[: len(counts)] @ counts / scaling(coefficients))
        gain = (last_misfit - misfit) / 2
        if abs(total - last_total) < _H2_TOLERANCE and gain < _LIKELIHOOD_TOLERANCE:
            return coefficients, weights, True
    return coefficients, weights, False
