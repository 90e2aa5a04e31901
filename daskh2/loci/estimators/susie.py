"""The sum of single effects (SuSiE), from summary statistics of one or several populations.

Effects are on the scale of Z scores. In each population x = sqrt(n - 1) r, r being the variants'
correlations with the trait, and x ~ N(R sum_l b_l, v R). Each b_l has one nonzero entry, at the same
variant in every population, drawn from N(0, V_l) in each. The fit takes the effects in turn, and
fits each to what the others leave of x.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array
from daskh2.kernels.loci import best_ratio
from daskh2.loci.estimators.agreement import allow_for_sizes, panel_noise
from daskh2.loci.estimators.bayes import (
    Rows,
    credible_set,
    log_bayes_factors,
    log_sum,
    normalised,
)

_TOLERANCE, _SWEEPS = 1e-3, 100
_LEAST_VARIANCE = 1e-9
_MOST_VARIANCE = 10.0
"""In units of the trait's variance; beyond it, effects are running away from each other."""


class Settings(NamedTuple):
    max_causal: int = 10
    coverage: float = 0.95
    purity: float = 0.5
    fit_residual: bool = False


class Population(NamedTuple):
    """The variants that one GWAS has at a locus."""

    places: Rows
    """Where they are among the variants of all populations."""
    z: Array
    n: Array
    n_panel: float
    """Infinite for LD that is taken to be exact."""


class Signal(NamedTuple):
    """One effect with a credible set."""

    effect: int
    variants: Rows
    coverage: float
    purity: float
    """The least absolute correlation within the set."""


@dataclass
class Fit:
    pip: Array
    signals: list[Signal]
    log_factors: Array
    """Effects by variants: the log Bayes factors, given the other effects."""
    converged: bool = True
    elbo: float = math.nan


def standardised(z: Array, n: Array) -> Array:
    """sqrt(n - 1) times the correlation between variant and trait that a least-squares Z implies."""
    return z * np.sqrt((n - 1) / (z**2 + n - 2))


def susie(
    settings: Settings,
    log_prior: Array,
    populations: Sequence[Population],
    *matrices: NDArray[Any],
) -> Fit:
    """Fit a locus, given each population's LD, which is overwritten. The priors sum to 1."""
    count = min(settings.max_causal, len(log_prior))
    parts = [_Part(each, ld, count) for each, ld in zip(populations, matrices) if len(each.z)]
    log_factors = np.zeros((count, len(log_prior)))
    alpha = np.tile(np.exp(log_prior), (count, 1))
    elbo, noisy, converged = -math.inf, any(part.noise for part in parts), False
    for _ in range(_SWEEPS):
        previous, divergence = alpha.copy(), 0.0
        for effect, factors in enumerate(log_factors):
            for part in parts:
                part.fit_factors(effect, factors, log_prior)
            alpha[effect] = normalised(factors + log_prior)
            divergence += alpha[effect] @ factors - log_sum(factors + log_prior)
            divergence += sum(part.update(effect, alpha[effect]) for part in parts)
        before, elbo = elbo, sum(part.log_likelihood() for part in parts) - divergence
        # Allowing for a panel's noise changes the objective from one sweep to the next.
        settled = noisy and np.abs(alpha - previous).max() < _TOLERANCE / 10
        if converged := bool(abs(elbo - before) < _TOLERANCE or settled):
            break
        for part in parts if settings.fit_residual else []:
            part.fit_residual()
    active = np.flatnonzero(np.any([p.prior > _LEAST_VARIANCE * p.n for p in parts], axis=0))
    signals: list[Signal] = []
    for effect in active.tolist():
        members = credible_set(alpha[effect], settings.coverage)
        if len(members) and not any(set(members) == set(known.variants) for known in signals):
            purity = _purity(parts, effect, members, settings.purity)
            if purity >= settings.purity:
                signals.append(Signal(effect, members, float(alpha[effect, members].sum()), purity))
    return Fit(1 - np.prod(1 - alpha[active], axis=0), signals, log_factors, converged, elbo)


class _Part:
    """The effects in one population."""

    def __init__(self, population: Population, ld: NDArray[Any], count: int) -> None:
        self.places, z, self.sizes, n_panel = population
        if self.sizes.min() <= 2:
            raise InputError(f"a sample size is {self.sizes.min():g}")
        self.ld, self.x = allow_for_sizes(ld, self.sizes), standardised(z, self.sizes)
        self.n = float(self.sizes.max())
        self.noise = panel_noise(self.n, n_panel)
        self.residual = 1.0
        self.prior, self.squares = np.zeros((2, count))
        self.means, self.fitted, self.factors = np.zeros((3, count, len(z)))

    def fit_factors(self, effect: int, total: Array, log_prior: Array) -> None:
        """Choose an effect's prior variance, and renew this population's share of ``total``."""
        others = self.fitted.sum(axis=0) - self.fitted[effect]
        explained = (self.means.sum(axis=0) - self.means[effect]) @ others
        self.left = self.x - others
        self.variance = self.residual * (1 + self.noise * max(explained, 0))
        total[self.places] -= self.factors[effect]
        chi_square, held = np.zeros((2, len(total)))
        chi_square[self.places], held[self.places] = self.left**2 / self.variance, 1
        ratio = best_ratio(chi_square, held, total + log_prior, self.prior[effect] / self.variance)
        self.prior[effect] = ratio * self.variance
        if self.prior[effect] > _MOST_VARIANCE * self.n:
            raise InputError("the fit diverged: the Z scores do not suit the panel's LD")
        self.factors[effect] = log_bayes_factors(chi_square[self.places], ratio)
        total[self.places] += self.factors[effect]

    def update(self, effect: int, alpha: Array) -> float:
        """Take up the effect's posterior, and give its divergence from the prior of sizes."""
        prior, alpha = self.prior[effect], alpha[self.places]
        shrinkage = prior / (prior + self.variance)
        second = shrinkage * self.variance + (shrinkage * self.left) ** 2
        self.means[effect] = mean = alpha * shrinkage * self.left
        self.squares[effect] = alpha @ second
        rows = np.flatnonzero(np.abs(mean) > 1e-10)
        chosen = rows if len(rows) < len(mean) / 4 else slice(None)
        self.fitted[effect] = mean[chosen].astype(self.ld.dtype) @ self.ld[chosen]
        return alpha @ (second / prior - 1 - math.log1p(-shrinkage)) / 2 if prior else 0.0

    def _residual_squares(self) -> float:
        mean, own = self.means.sum(axis=0), np.vdot(self.means, self.fitted)
        return self.n - 1 + mean @ (self.fitted.sum(axis=0) - 2 * self.x) - own + self.squares.sum()

    def log_likelihood(self) -> float:
        scale = self.n * math.log(2 * math.pi * self.residual)
        return -(scale + self._residual_squares() / self.residual) / 2

    def fit_residual(self) -> None:
        self.residual = self._residual_squares() / self.n
        if self.residual <= 0:
            raise InputError("the effects explain more than the trait's variance")


def _purity(parts: Sequence[_Part], effect: int, members: Rows, least: float) -> float:
    """In the population where the effect is strongest; only a bound if it is below ``least``."""
    part = max(parts, key=lambda each: each.squares[effect])
    rows = np.flatnonzero(np.isin(part.places, members))
    purity = 1.0
    for row in rows:
        sizes = part.sizes[rows] / part.sizes[row]  # undoes `allow_for_sizes`
        correlations = np.abs(part.ld[row, rows]) * np.sqrt(np.maximum(sizes, 1 / sizes))
        if (purity := min(purity, float(correlations.min()))) < least:
            break
    return purity
