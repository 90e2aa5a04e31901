"""Combining studies: fixed and random effects, Han and Eskin's RE2 test, and m-values.

Arrays are studies by variants. The effects of a variant are ``b ~ N(mu 1, C + tau2 I)``, where C is
diagonal unless studies overlap. Along the eigenvectors of C they are independent in either case:
``y_i ~ N(mu x_i, 1 / w_i + tau2)``, with x the image of 1.
"""

import math
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy import special

from daskh2.estimators.block_regression import Array

_GRID_POINTS, _GOLDEN_STEPS = 17, 24
_GOLDEN = (math.sqrt(5) - 1) / 2
_NULL_Z = 2.0
_FEWEST_NULL = 1000


@dataclass(frozen=True)
class Studies:
    """Independent observations of each variant's effect."""

    y: Array
    weight: Array
    """The inverse variance; 0 where a study lacks the variant."""
    x: Array | float = 1.0

    @classmethod
    def of(cls, beta: Array, weight: Array, correlation: Array | None = None) -> "Studies":
        """From effects, and the correlation that overlap gives their errors."""
        if correlation is None:
            return cls(beta, weight)
        present = (weight > 0).T
        se = np.divide(1, np.sqrt(weight.T), out=np.zeros(present.shape), where=present)
        covariance = se[:, :, None] * correlation * se[:, None, :]
        # An absent study stays apart from the others, and is known by its negative eigenvalue.
        np.einsum("vii->vi", covariance)[:] -= ~present * se.max(axis=1, keepdims=True) ** 2
        variance, axes = np.linalg.eigh(covariance)
        y, x = (np.einsum("vij,vi->jv", axes, values) for values in (beta.T, present))
        return cls(y, np.maximum(1 / variance.T, 0), x)

    @property
    def count(self) -> NDArray[np.intp]:
        return np.count_nonzero(self.weight, axis=0)

    def fit(self, tau2: Array | None = None) -> tuple[Array, Array, Array]:
        """The mean effect, its precision, and the weighted squares of residuals (Cochran's Q)."""
        weight = self.weight if tau2 is None else self.weight / (1 + self.weight * tau2)
        loading = weight * self.x
        precision = (loading * self.x).sum(axis=0)
        mean = np.einsum("iv,iv->v", loading, self.y) / precision
        residual = self.y - mean * self.x
        return mean, precision, np.einsum("iv,iv,iv->v", weight, residual, residual)

    def moment_tau2(self, precision: Array, q: Array) -> Array:
        """DerSimonian and Laird's estimate, from ``E[Q] = k - 1 + tau2 * slope``."""
        slope = self.weight.sum(axis=0) - np.square(self.weight * self.x).sum(axis=0) / precision
        excess = np.where(self.count > 1, q - self.count + 1, 0)
        return np.divide(excess, slope, out=np.zeros(len(q)), where=(excess > 0) & (slope > 0))

    def re2(self) -> Array:
        """Twice the log likelihood ratio of the best mu and tau2 against both being 0.

        The likelihood can have two modes in tau2, so a grid comes before the golden section.
        """
        unit = 1 / self.weight.max(axis=0)
        squares = np.square((self.y - self.fit()[0] * self.x) * (self.weight > 0)).sum(axis=0)
        step = np.log1p(squares / unit) / (_GRID_POINTS - 1)

        def deviance(place: Array) -> Array:
            tau2 = unit * np.expm1(place * step)
            return np.log1p(self.weight * tau2).sum(axis=0) + self.fit(tau2)[2]

        grid = np.array([deviance(np.full(len(unit), place)) for place in range(_GRID_POINTS)])
        near, far = np.maximum(grid.argmin(axis=0) - 1.0, 0), grid.argmin(axis=0) + 1.0
        best = far + _GOLDEN * (near - far)
        least = deviance(best)
        for _ in range(_GOLDEN_STEPS):  # `best` always lies closer to `near` than to `far`
            trial = near + _GOLDEN * (far - near)
            value = deviance(trial)
            better = value < least
            near, far = np.where(better, best, trial), np.where(better, far, near)
            best, least = np.where(better, trial, best), np.minimum(value, least)
        null = np.einsum("iv,iv,iv->v", self.weight, self.y, self.y)
        return np.maximum(null - np.minimum(least, grid.min(axis=0)), 0)


def re2_log_p(statistic: Array, count: NDArray[np.intp]) -> Array:
    """The logarithm of RE2's P value, exact for any number of equally large studies."""
    log_p = -statistic / 2
    for k in np.flatnonzero(np.bincount(count)):
        log_p[count == k] += np.interp(np.sqrt(statistic[count == k]), *_re2_table(int(k)))
    return np.minimum(log_p, 0)


@cache
def _re2_table(k: int) -> tuple[Array, Array]:
    """``log P + S / 2`` against the square root of the statistic S.

    Under the null, S is a chi-square on 1 df plus ``h(Q) = Q - k - k log(Q / k)`` where Q > k, with Q
    an independent chi-square on k - 1 df. Q's density times ``exp(h / 2)`` falls as ``Q^-1.5``.
    """
    root = np.r_[0:8:0.05, 8:41:0.5]
    scaled_tail = special.erfcx(root / math.sqrt(2))
    if k == 1:
        return root, np.log(scaled_tail)
    edges = np.linspace(0, math.sqrt(2000 + 10 * k), 1501)
    q, width = k + ((edges[1:] + edges[:-1]) / 2) ** 2, np.diff(edges**2)
    log_constant = (
        k / 2 * math.log(k / math.e) - (k - 1) / 2 * math.log(2) - math.lgamma(k / 2 - 0.5)
    )
    left = root[:, None] ** 2 - (q - k - k * np.log(q / k))
    tails = special.erfcx(np.sqrt(np.maximum(left, 0) / 2)) * np.exp(np.minimum(left, 0) / 2)
    heterogeneous = math.exp(log_constant) * tails @ (q**-1.5 * width)
    return root, np.log(special.chdtr(k - 1, k) * scaled_tail + heterogeneous)


def m_values(beta: Array, weight: Array, prior_sd: float) -> Array:
    """For one variant, each study's posterior probability of having the effect (Han and Eskin 2012).

    A uniformly distributed share of the studies has one effect, ``N(0, prior_sd^2)``. Given that share
    and effect the studies are independent, so two quadratures replace the sum over 2^k patterns.
    """
    k, reach = len(beta), 8 / np.sqrt(weight)
    limit = np.abs(beta).max() + 8 * prior_sd
    step = (weight.sum() + prior_sd**-2) ** -0.5
    low, high = np.clip([min(0, *(beta - reach)), max(0, *(beta + reach))], -limit, limit)
    effect = np.arange(low, high + step, step)
    mass = math.log(step / prior_sd / math.sqrt(2 * math.pi)) - (effect / prior_sd) ** 2 / 2
    share, share_mass = special.roots_sh_legendre(k // 2 + 1)
    on = np.log(share)[:, None, None] + weight * effect[:, None] * (beta - effect[:, None] / 2)
    either = np.logaddexp(on, np.log1p(-share)[:, None, None])
    joint = either.sum(axis=2) + mass + np.log(share_mass)[:, None]
    top = max(joint.max(), 0)
    posterior = np.exp(joint - top)
    beyond = (1 - np.exp(mass).sum()) / (k + 1) * math.exp(-top)  # no study has such an effect
    return np.einsum("se,sei->i", posterior, np.exp(on - either)) / (posterior.sum() + beyond)


def null_correlation(z: NDArray[np.floating]) -> Array:
    """The correlation of studies' Z scores without signal; NaN for pairs with too few variants.

    It is that of the bivariate normal which, cut to |Z| < 2, has the correlation that is seen there.
    """
    nodes, mass = special.roots_legendre(200)
    a, b = np.meshgrid(_NULL_Z * nodes, _NULL_Z * nodes)
    true = np.linspace(-0.995, 0.995, 100)
    seen = []
    for rho in true:
        density = np.outer(mass, mass) * np.exp((2 * rho * a * b - a**2 - b**2) / (2 - 2 * rho**2))
        seen.append(np.sum(density * a * b) / np.sum(density * a * a))
    null, correlation = np.abs(z) < _NULL_Z, np.eye(len(z))
    for i, j in combinations(range(len(z)), 2):
        both = null[i] & null[j]
        one, other = z[i, both].astype(float), z[j, both].astype(float)
        value = math.nan
        if len(one) >= _FEWEST_NULL:
            value = np.interp(one @ other / math.sqrt((one @ one) * (other @ other)), seen, true)
        correlation[i, j] = correlation[j, i] = value
    return correlation
