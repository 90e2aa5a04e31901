"""Burden, SKAT (Wu et al. 2011) and SKAT-O (Lee et al. 2012) from scores U ~ N(0, V).

With weights w, let u = w U and A = diag(w) V diag(w). SKAT-O tries the statistics
``Q(rho) = (1 - rho) sum(u^2) + rho sum(u)^2``, which run from SKAT to the burden test.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array, Estimate
from daskh2.kernels.mixtures import mixture_tail

_RHO = np.array([0, 0.01, 0.04, 0.09, 0.25, 0.5, 0.999])
_PAIRS = np.triu_indices(len(_RHO), 1)
_NODES, _MASSES = special.roots_sh_legendre(12)
_ROUNDING = 1e-9


class SetTests(NamedTuple):
    burden_z: float
    """Positive if minor alleles raise the trait."""
    p_burden: float
    q: float
    p_skat: float
    rho: float
    """The mix with the smallest P: 0 is SKAT, and 1 the burden test."""
    p_skato: float


def score_tests(scores: Array, covariance: Array, weights: Array) -> SetTests:
    """Burden, SKAT and SKAT-O of a set of variants.

    To combine cohorts, add their scores and add their covariances.

    Parameters
    ----------
    scores
        Each variant's score statistic, for its minor allele.
    covariance
        Of the scores under the null, from the same samples.
    weights
        They multiply the scores. The usual choice is ``25 * (1 - maf) ** 24``.
    """
    u, a = weights * scores, covariance * np.outer(weights, weights)
    if not a.trace() > 0:
        raise InputError("no variant varies beyond the covariates")
    u, a = u / math.sqrt(unit := float(a.trace())), a / unit
    values, axes = np.linalg.eigh(a)
    kept = values > _ROUNDING
    values, q = values[kept], float(u @ u)
    p_skat = float(mixture_tail(values, q)[0])
    if a.sum() < _ROUNDING:  # every sample has the same burden
        return SetTests(math.nan, math.nan, q * unit, p_skat, 0.0, p_skat)
    burden = Estimate(float(u.sum()), math.sqrt(a.sum()))
    rho, p_skato = 1.0, burden.p_two_sided
    if len(values) > 1:
        rho, p_skato = _optimal(
            values, np.sqrt(values) * axes.sum(axis=0)[kept], q, burden.value**2
        )
    return SetTests(burden.z, burden.p_two_sided, q * unit, p_skat, rho, p_skato)


def _optimal(values: Array, loading: Array, skat: float, burden: float) -> tuple[float, float]:
    """The best rho, and the chance of so small a P for any rho.

    For standard normal e, sum(u^2) is ``values @ e^2`` and sum(u) is ``loading @ e``.
    """
    plain, summed = np.diag(values), np.outer(loading, loading)
    spectra = np.array([np.linalg.eigvalsh((1 - rho) * plain + rho * summed) for rho in _RHO])
    statistics = (1 - _RHO) * skat + _RHO * burden
    p = np.concatenate([mixture_tail(*each) for each in zip(spectra, statistics)])
    least, best = float(p.min()), round(float(_RHO[p.argmin()]), 2)
    if least < 1e-300:
        return best, least * len(_RHO)
    # Given the burden's chi-square x, Q(rho) is tau(rho) x + (1 - rho) times one same remainder.
    total, shared = loading @ loading, np.sqrt(values) * loading
    rest = plain - np.outer(shared, shared) / total
    weights, tau = np.linalg.eigvalsh(rest), _RHO * total + (1 - _RHO) * (shared @ shared) / total
    mean, variance = weights.sum(), 2 * weights @ weights
    shrink = math.sqrt(variance / (variance + 4 * max(float(shared @ rest @ shared), 0) / total))
    limits = _matched_quantiles(spectra, least)
    heights, slopes = mean + shrink * (limits / (1 - _RHO) - mean), shrink * tau / (1 - _RHO)
    edges = np.sqrt(_corners(heights, slopes))
    root = (edges[:-1, None] + np.diff(edges)[:, None] * _NODES).ravel()
    mass = (
        np.outer(np.diff(edges), _MASSES).ravel() * np.exp(-(root**2) / 2) * math.sqrt(2 / math.pi)
    )
    allowed = np.min(heights[:, None] - slopes[:, None] * root**2, axis=0)
    chance = mass @ mixture_tail(weights, allowed) + math.erfc(edges[-1] / math.sqrt(2))
    return best, float(np.clip(chance, least, min(least * len(_RHO), 1)))


def _matched_quantiles(spectra: Array, tail: float) -> Array:
    """Those of the scaled and shifted chi-squares with each mixture's mean, variance and kurtosis."""
    mean, squares, fourths = (np.sum(spectra**power, axis=1) for power in (1, 2, 4))
    freedom = squares**2 / fourths
    return mean + (special.chdtri(freedom, tail) - freedom) * np.sqrt(squares / freedom)


def _corners(heights: Array, slopes: Array) -> Array:
    """Where the lowest of some falling lines changes, from 0 to where it reaches 0."""
    end, (i, j) = max(np.min(heights / slopes), 0), _PAIRS
    with np.errstate(divide="ignore", invalid="ignore"):
        x = (heights[i] - heights[j]) / (slopes[i] - slopes[j])
        lowest = np.argmin(heights - slopes * x[:, None], axis=1)
    return np.sort([0, end, *x[(x > 0) & (x < end) & ((lowest == i) | (lowest == j))]])
