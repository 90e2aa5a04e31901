"""A REML problem in standard form, and its answer on the user's scales.

The model is y = Xb + g[1] + ... + g[r] + e, with Var(y) = V = sum(theta[c] K[c]) + theta[-1] I. The
solvers see GRMs with a mean diagonal of 1, an orthonormal basis Q of X, and the part of y that is
orthogonal to it, at unit variance. There the restricted log likelihood is
-(log det V + y'V^-1 y) / 2, which asks V to be positive definite only off the fixed effects.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from daskh2.estimators.reml.dense import multiply

Array = NDArray[np.float64]

H2_TOLERANCE = 2e-5
"""The standard error of computation allowed in h2: a fifth of the 1e-4 that is promised."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to fit and what to report."""

    constrained: bool
    counted: NDArray[np.bool_]
    """The GRMs whose variance makes up h2."""
    interval: bool = True
    curve: bool = False
    py: bool = False

    def inflation(self, freedom: int) -> float:
        """Bartlett's factor: the mean of twice the log likelihood ratio for the total.

        With r unbounded variances whose GRMs have unrelated eigenvectors, expanding the likelihood
        about V = I puts the mean for all of them at r + 2 r^2 / freedom. The total is the last one.
        """
        return 1 if self.constrained else 1 + 4 * (len(self.counted) - 1) / freedom


@dataclass(frozen=True, kw_only=True)
class Solution:
    """A solver's answer for one trait, in standard form."""

    parameters: Array
    value: float
    information: Array
    null_value: float
    """The greatest value at which h2 is 0."""
    effects: Array
    effect_covariance: Array
    """Generalised least squares on Q."""
    interval: tuple[float, float] = (math.nan, math.nan)
    curve: tuple[Array, Array] | None = None
    py: Array | None = None
    converged: bool = True
    steps: int = 0
    path: str


@dataclass(frozen=True, kw_only=True)
class Fit:
    """One trait's REML estimates. Arrays over variances end with the residual."""

    variances: Array
    covariance: Array
    """On each GRM's own scale, from the average information of all components."""
    shares: Array
    share_covariance: Array
    """Of the mean phenotypic variance, for each GRM."""
    h2: float
    se: float
    interval: tuple[float, float]
    log_likelihood: float
    null_log_likelihood: float
    """Both as GCTA defines them: without 2 pi or log det X'X."""
    p_value: float
    effects: Array
    effect_se: Array
    converged: bool
    identified: bool
    """Whether the data can tell all the variances apart."""
    steps: int
    path: str
    curve: tuple[Array, Array] | None
    """Values of h2, and the profile log likelihood at each."""
    py: Array | None
    details: dict[str, object] = field(default_factory=dict)
    """What else the solver has to say."""


class Problem:
    """Traits (rows) that share their samples and design (samples by columns)."""

    def __init__(self, traits: Array, design: Array) -> None:
        basis, self._triangle = np.linalg.qr(design)
        self.basis: Array = np.ascontiguousarray(basis.T)
        self.freedom = len(design) - design.shape[1]
        self._least_squares = traits @ basis
        residuals = self.residual(self.residual(traits))
        self.scales = np.linalg.norm(residuals, axis=1) / math.sqrt(self.freedom)
        self.y: Array = residuals / self.scales[:, None]

    def residual(self, block: Array) -> Array:
        return block - multiply(multiply(block, self.basis.T), self.basis)

    def offset(self, trait: int) -> float:
        """How much lower the log likelihood is on the scales of the trait and the design."""
        log_det = np.log(np.abs(self._triangle.diagonal())).sum()
        return float(self.freedom * math.log(self.scales[trait]) + log_det)

    def fit(self, trait: int, solution: Solution, request: Request, mean_diagonals: Array) -> Fit:
        """Undo the scaling, and add standard errors and the test."""
        scale, theta = self.scales[trait], solution.parameters
        covariance, identified = invert_information(solution.information)
        shares, share_covariance = shares_of(theta, covariance)
        counted = request.counted
        own_scale = scale**2 / np.append(mean_diagonals, 1)
        offset = self.offset(trait)
        to_effects = np.linalg.inv(self._triangle)
        effect_variance = np.sum(to_effects @ solution.effect_covariance * to_effects, axis=1)
        h2, statistic = shares[counted].sum(), max(2 * (solution.value - solution.null_value), 0)
        statistic /= request.inflation(self.freedom)
        return Fit(
            variances=theta * own_scale,
            covariance=covariance * np.outer(own_scale, own_scale),
            shares=shares,
            share_covariance=share_covariance,
            h2=float(h2),
            se=math.sqrt(max(share_covariance[np.ix_(counted, counted)].sum(), 0)),
            interval=solution.interval,
            log_likelihood=float(solution.value - offset),
            null_log_likelihood=float(solution.null_value - offset),
            p_value=(
                boundary_p_value(statistic, counted.sum())
                if request.constrained
                else math.erfc(math.copysign(math.sqrt(statistic / 2), h2)) / 2
            ),
            effects=to_effects @ (self._least_squares[trait] + scale * solution.effects),
            effect_se=scale * np.sqrt(np.where(effect_variance >= 0, effect_variance, np.nan)),
            converged=solution.converged,
            identified=identified,
            steps=solution.steps,
            path=solution.path,
            curve=solution.curve and (solution.curve[0], solution.curve[1] - offset),
            py=None if solution.py is None else solution.py / scale,
        )


def invert_information(information: Array) -> tuple[Array, bool]:
    """The covariance of the parameters, and whether the information has full rank."""
    scale = np.sqrt(np.maximum(information.diagonal(), 1e-12 * information.max()))
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    vectors = vectors / scale[:, None]
    return vectors / np.maximum(values, 1e-10) @ vectors.T, bool(values[0] > 1e-10)


def shares_of(theta: Array, covariance: Array) -> tuple[Array, Array]:
    """Each variance but the last over the sum of all, with covariances by the delta method."""
    shares = theta[:-1] / theta.sum()
    gradient = (np.eye(len(theta))[:-1] - shares[:, None]) / theta.sum()
    return shares, gradient @ covariance @ gradient.T


def chi_square_tail(statistic: float, freedom: int) -> float:
    if freedom == 1:
        return math.erfc(math.sqrt(statistic / 2))
    from scipy.special import chdtrc

    return float(chdtrc(freedom, statistic))


def boundary_p_value(statistic: float, count: int) -> float:
    """The likelihood-ratio test that ``count`` variances, which cannot be negative, are all zero.

    The statistic is a binomial mixture of chi-squares (Self and Liang 1987): exactly so for one
    variance, and conservatively for GRMs that are positively correlated.
    """
    count = int(count)
    terms = (
        math.comb(count, k) / 2**count * chi_square_tail(statistic, k) for k in range(1, count + 1)
    )
    return sum(terms)
