"""How well a score predicts a trait, beyond its covariates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from daskh2.estimators.liability import liability_factor, liability_threshold

Array = NDArray[np.float64]

Z_95 = 1.959964


@dataclass(frozen=True)
class Baseline:
    """A trait and its covariates, which include the intercept."""

    trait: Array
    design: Array
    covariates: Sequence[str] = ()
    """Their names."""

    @cached_property
    def basis(self) -> Array:
        centred = self.design - np.r_[0, self.design[:, 1:].mean(axis=0)]
        return np.linalg.qr(centred)[0]

    @cached_property
    def residuals(self) -> Array:
        return self.adjusted(self.trait)

    @cached_property
    def r2(self) -> float:
        """Of the covariates alone."""
        return max(0.0, float(1 - self.residuals.var() / self.trait.var()))

    def adjusted(self, values: Array) -> Array:
        return values - self.basis @ (self.basis.T @ values)

    def standardised(self, scores: Array) -> Array:
        """Scores adjusted for the covariates, with variance 1; zero if nothing of them is left."""
        left = self.adjusted(scores)
        spread = left.std(axis=0)
        return left / np.where(spread > 1e-10 * np.abs(scores).max(axis=0), spread, np.inf)

    def correlation(self, scores: Array) -> Array:
        """The semipartial correlation r of each column, whose square is the incremental R2."""
        return self.residuals @ self.standardised(scores) / (len(scores) * self.trait.std())

    def t(self, r: Array) -> Array:
        """Student's t for a score with this correlation."""
        return r * np.sqrt(self._freedom / np.maximum(1 - self.r2 - r**2, 1e-300))

    def p_value(self, r: Array) -> float:
        from scipy.special import stdtr

        return float(2 * stdtr(self._freedom, -abs(self.t(r))))

    def interval(self, score: Array) -> tuple[float, float]:
        """95% limits of the incremental R2, from each person's influence on r.

        That is the limit of a bootstrap over people. Where r may be of either sign, R2 may be 0.
        """
        r, s, spread = float(self.correlation(score)), self.standardised(score), self.trait.std()
        y = (self.trait - self.trait.mean()) / spread
        influence = self.residuals / spread * s - r / 2 * (s**2 + y**2)
        margin = Z_95 * influence.std() / math.sqrt(self._freedom)
        return max(abs(r) - margin, 0) ** 2, min(abs(r) + margin, 1) ** 2

    def nagelkerke(self, score: Array) -> float:
        """Of the logistic model with the score, against that with the covariates alone."""
        n, added = len(score), self.standardised(score)
        if not added.any():
            return 0.0
        without = self._null_log_likelihood
        full = _log_likelihood(np.column_stack([self.basis, added / n**0.5]), self.trait)
        return max(0.0, math.expm1(2 * (without - full) / n) / math.expm1(2 * without / n))

    def deciles(self, score: Array) -> dict[str, list[float]]:
        """The mean of the trait in each tenth of the score, both adjusted for the covariates."""
        tenth = ((midranks(self.standardised(score).round(9)) - 0.5) * 10 / len(score)).astype(int)
        groups = {
            k + 1: self.residuals[tenth == k] + self.trait.mean() for k in np.unique(tenth).tolist()
        }
        return {
            "decile": list(groups),
            "n": [len(values) for values in groups.values()],
            "mean": [values.mean() for values in groups.values()],
            "se": [values.std() / max(len(values) - 1, 1) ** 0.5 for values in groups.values()],
        }

    @cached_property
    def _null_log_likelihood(self) -> float:
        return _log_likelihood(self.basis, self.trait)

    @property
    def _freedom(self) -> int:
        return len(self.trait) - self.design.shape[1] - 1


def liability_r2(r2: float, prevalence: float, sample_prevalence: float) -> float:
    """From the linear R2 of a 0/1 trait in an ascertained sample (Lee et al. 2012)."""
    threshold, density = liability_threshold(prevalence)
    scaled = liability_factor(prevalence, sample_prevalence) * r2
    shift = density / prevalence * (sample_prevalence - prevalence) / (1 - prevalence)
    return scaled / (1 + scaled * shift * (shift - threshold))


def auc(score: Array, case: NDArray[np.bool_]) -> tuple[float, float]:
    """The chance that a case scores above a control, ties counting half, and DeLong's SE."""
    ranks = midranks(score)
    beaten = [(ranks[side] - midranks(score[side])) / np.sum(~side) for side in (case, ~case)]
    variance = sum(each.var(ddof=1) / len(each) if len(each) > 1 else math.nan for each in beaten)
    return float(beaten[0].mean()), math.sqrt(variance)


def midranks(values: Array) -> Array:
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[index]


def _log_likelihood(basis: Array, status: Array) -> float:
    from daskh2.kernels.logistic import LogisticModel

    log_odds = LogisticModel.of(basis, status).log_odds.astype(float)
    return float(status @ log_odds - np.logaddexp(0, log_odds).sum())
