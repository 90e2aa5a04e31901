"""PCGC's transform of a case/control trait (Golan, Lander and Rosset 2014).

Logistic regression gives each sample its chance p of being a case in the study. Undoing the
oversampling of cases turns that into a risk in the population, and so into a threshold on the
liability. To first order in the GRM K, the standardised statuses z = (y - p) / sqrt(p (1 - p)) have

    E[z[i] z[l]] = h2 * weights[i] * weights[l] * K[i, l],

where h2 is on the liability scale, as a share of what the covariates leave.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_MOST_LOG_ODDS = 25


@dataclass(frozen=True)
class Status:
    """A case/control trait, ready for a regression over pairs."""

    response: Array
    """z."""
    weights: Array
    basis: Array
    """Orthonormal columns that z is orthogonal to: the covariates, weighted as in the fit."""
    explained: float
    """The share of the population's liability that is due to the covariates."""
    separated: int
    """How many samples the covariates classify for certain. These carry no weight."""


def standardise_status(cases: Array, design: Array, prevalence: float) -> Status:
    """Transform ``cases``, 1 or 0, given a design with an intercept."""
    from scipy.special import expit, ndtri

    design = np.linalg.qr(design)[0]
    log_odds = _logistic(cases, design)
    chance, share = expit(log_odds), cases.mean()
    spread = np.sqrt(chance * expit(-log_odds))
    control_rate = prevalence * (1 - share) / (share * (1 - prevalence))
    population_odds = log_odds + np.log(control_rate)
    threshold = -np.sign(population_odds) * ndtri(expit(-np.abs(population_odds)))
    density = np.exp(-(threshold**2) / 2) / np.sqrt(2 * np.pi)
    # The slope of the study's chance in the liability, over the chance's standard deviation
    weights = density * spread / (expit(population_odds) * expit(-population_odds))
    people = np.where(cases == 1, prevalence / share, (1 - prevalence) / (1 - share))
    variance = float(np.cov(threshold, aweights=people, ddof=0))
    return Status(
        response=(cases - chance) / spread,
        weights=weights,
        basis=np.linalg.qr(design * spread[:, None])[0],
        explained=variance / (1 + variance),
        separated=int(np.sum(spread < 1e-4)),
    )


def _logistic(cases: Array, design: Array) -> Array:
    """The fitted log odds, by Newton's method with halved steps."""

    def deviance(log_odds: Array) -> float:
        return float(np.logaddexp(0, log_odds * (1 - 2 * cases)).sum())

    log_odds = np.full(len(cases), np.log(cases.mean() / (1 - cases.mean())))
    for _ in range(100):
        chance = np.exp(-np.logaddexp(0, -log_odds))
        information = design.T * (chance * (1 - chance)) @ design + 1e-14 * np.eye(design.shape[1])
        step, before = (
            design @ np.linalg.solve(information, (cases - chance) @ design),
            deviance(log_odds),
        )
        while deviance(log_odds + step) > before + 1e-9:
            step /= 2
        log_odds += step
        if before - deviance(log_odds) < 1e-10:
            break
    return np.clip(log_odds, -_MOST_LOG_ODDS, _MOST_LOG_ODDS)
