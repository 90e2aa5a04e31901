"""The expected accuracy of a thresholded score (Dudbridge 2013), and its inverse (AVENGEME).

Of m independent variants a share 1 - pi0 have effects of variance a, which are estimated with error
of variance e. Let T(v) be the mean square of a normal of variance v, counting as zero the values
whose P is not selected. The score then has

    variance = m (1 - pi0) T(a + e) + m pi0 T(e),    covariance with the target = c T(a + e) / (a + e),

where c is the genetic covariance of the two traits.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from daskh2.estimators.liability import liability_factor, liability_threshold

Array = NDArray[np.float64]
Parameters = dict[str, float]

BOUNDS = {"h2": (1e-6, 1.0), "causal_fraction": (1e-6, 1.0), "covariance": (-1.0, 1.0)}

_CHI_SQUARE_95 = 3.841459


@dataclass(frozen=True)
class Sample:
    """A study of a quantitative trait or, with a prevalence, of a disease."""

    n: float
    prevalence: float | None = None
    sample_prevalence: float = 0.5

    @property
    def observed(self) -> float:
        """What multiplies a variance on the scale of liability to give that which is observed."""
        return (
            1 / liability_factor(self.prevalence, self.sample_prevalence) if self.prevalence else 1
        )


@dataclass(frozen=True)
class Plan:
    """Scores of the variants whose P in ``training`` lies between ``lower`` and ``upper``."""

    n_variants: float
    training: Sample
    target: Sample
    lower: Array
    upper: Array

    def correlation(
        self, h2: float, causal_fraction: float, covariance: float | None = None
    ) -> Array:
        """Of each score with the target's observed trait. By default the traits are the same."""
        error, causal = 1 / self.training.n, self.n_variants * causal_fraction
        spread = h2 * self.training.observed / causal + error
        selected = self._selected(spread)
        variance = causal * selected + (self.n_variants - causal) * self._selected(error)
        shared = (h2 if covariance is None else covariance) * selected / spread
        observed = (self.training.observed * self.target.observed) ** 0.5
        return shared * observed / np.sqrt(np.maximum(variance, 1e-300))

    def expected_z(self, correlation: Array) -> Array:
        """Of the test of each score in the target; its square is the non-centrality."""
        return correlation * np.sqrt(self.target.n / np.maximum(1 - correlation**2, 1e-10))

    def _selected(self, variance: float) -> Array:
        def beyond(p: Array) -> Array:
            x = np.minimum(-ndtri(p / 2) / np.sqrt(self.training.n * variance), 40)
            return 2 * variance * (ndtr(-x) + x * np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi))

        return beyond(self.upper) - beyond(self.lower)


def power(expected_z: Array, significance: float) -> Array:
    """Of a two-sided test."""
    return ndtr(ndtri(significance / 2) + expected_z) + ndtr(ndtri(significance / 2) - expected_z)


def expected_auc(liability_r2: Array, prevalence: float) -> Array:
    """From the normal approximation to the scores of cases and of controls (Wray et al. 2010)."""
    threshold, density = liability_threshold(prevalence)
    means = density / prevalence, -density / (1 - prevalence)
    variances = sum(1 - liability_r2 * mean * (mean - threshold) for mean in means)
    return ndtr((means[0] - means[1]) * np.sqrt(liability_r2 / variances))


def fit_architecture(
    plan: Plan, z: Array, free: list[str], fixed: Parameters
) -> dict[str, tuple[float, float, float]]:
    """Each free parameter's estimate and 95% profile limits, taking each Z as normal about its mean."""
    from scipy.optimize import brentq

    def misfit(values: Parameters) -> Array:
        return plan.expected_z(plan.correlation(**values)) - z

    least, best = _minimise(misfit, free, fixed)

    def limit(name: str, bound: float) -> float:
        def excess(value: float) -> float:
            others = [each for each in free if each != name]
            return _minimise(misfit, others, fixed | {name: value})[0] - least - _CHI_SQUARE_95

        if excess(bound) <= 0:
            return bound
        return float(brentq(excess, best[name], bound, xtol=1e-9, rtol=1e-5))

    return {
        name: (best[name], limit(name, BOUNDS[name][0]), limit(name, BOUNDS[name][1]))
        for name in free
    }


def _minimise(
    misfit: Callable[[Parameters], Array], free: list[str], fixed: Parameters
) -> tuple[float, Parameters]:
    """The least sum of squares, from several starts. Positive parameters move by their logs."""
    from scipy.optimize import least_squares

    if not free:
        return float(np.sum(misfit(fixed) ** 2)), fixed
    bounds = np.array([BOUNDS[name] for name in free]).T
    logged = bounds[0] > 0
    bounds[:, logged] = np.log(bounds[:, logged])

    def values(x: Array) -> Parameters:
        return fixed | dict(zip(free, np.where(logged, np.exp(x), x).tolist()))

    starts = ({"h2": -1.0, "causal_fraction": log, "covariance": 0.1} for log in (-1, -4, -8))
    fits = [
        least_squares(lambda x: misfit(values(x)), start, bounds=bounds)
        for start in sorted({tuple(start[name] for name in free) for start in starts})
    ]
    best = min(fits, key=lambda fit: fit.cost)
    return 2 * best.cost, values(best.x)
