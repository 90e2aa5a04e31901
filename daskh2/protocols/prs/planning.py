"""What a polygenic score can be expected to do, and what its results say of a trait."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from daskh2.errors import InputError
from daskh2.estimators.liability import check_prevalence
from daskh2.estimators.prs import planning
from daskh2.estimators.prs.planning import BOUNDS, Plan, Sample
from daskh2.estimators.prs.thresholds import THRESHOLDS
from daskh2.results import Results

INDEPENDENT_VARIANTS = 60_000

PerSample = float | Sequence[float | None] | None
"""One value for both samples, or one for the training sample and one for the target."""


@dataclass(kw_only=True)
class Expectation:
    """Of the score of all variants with P below ``threshold``."""

    threshold: float
    r2: float
    """For a disease, on the scale of liability."""
    ncp: float
    power: float
    auc: float | None

    def row(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(kw_only=True)
class Architecture:
    """One parameter, with its 95% interval by profile likelihood."""

    parameter: str
    estimate: float
    ci_low: float
    ci_high: float

    def row(self) -> dict[str, Any]:
        return asdict(self)


def prs_power(
    *,
    n_training: float,
    n_target: float,
    h2: float,
    causal_fraction: float = 1.0,
    covariance: float | None = None,
    variants: float = INDEPENDENT_VARIANTS,
    thresholds: Sequence[float] = THRESHOLDS,
    prevalence: PerSample = None,
    sample_prevalence: PerSample = 0.5,
    significance: float = 0.05,
) -> Results[Expectation]:
    """The expected accuracy of a thresholded score, and the power to detect it (Dudbridge 2013).

    Parameters
    ----------
    h2
        What the variants explain of the training trait, or of its liability.
    causal_fraction
        The share of the variants that have effects.
    covariance
        The genetic covariance with the target's trait, if that is another.
    variants
        The number of independent variants.
    prevalence, sample_prevalence
        For diseases: one value, or one for each sample, with None for a quantitative trait.
    significance
        The level of the two-sided test in the target.
    """
    plan = _plan(
        n_training, n_target, variants, thresholds, prevalence, sample_prevalence, nested=True
    )
    _check(h2=h2, causal_fraction=causal_fraction, covariance=covariance)
    check_prevalence(significance, "--significance")
    if covariance is not None and covariance**2 > h2:
        raise InputError(f"A covariance of {covariance} is impossible with an h2 of {h2}.")
    correlation = plan.correlation(h2, causal_fraction, covariance)
    z, r2 = plan.expected_z(correlation), correlation**2 / plan.target.observed
    areas = (
        planning.expected_auc(r2, plan.target.prevalence).tolist()
        if plan.target.prevalence
        else [None] * len(z)
    )
    columns = (each.tolist() for each in (plan.upper, r2, z**2, planning.power(z, significance)))
    return Results(
        Expectation(threshold=threshold, r2=r2, ncp=ncp, power=power, auc=auc)
        for threshold, r2, ncp, power, auc in zip(*columns, areas)
    )


def avengeme(
    z: Sequence[float],
    *,
    n_training: float,
    n_target: float,
    variants: float,
    thresholds: Sequence[float] = THRESHOLDS,
    nested: bool = False,
    two_traits: bool = False,
    h2: float | None = None,
    causal_fraction: float | None = None,
    prevalence: PerSample = None,
    sample_prevalence: PerSample = 0.5,
) -> Results[Architecture]:
    """Estimate h2, polygenicity and genetic covariance from scores' tests (Palla and Dudbridge 2015).

    Parameters
    ----------
    z
        For each threshold, the signed test in the target of the score of the variants whose P lies
        between it and the one before.
    nested
        The scores hold all variants below their thresholds. Their tests are then correlated, and
        the intervals too narrow.
    two_traits
        The target has another trait, so that the covariance is estimated apart from h2.
    h2, causal_fraction
        Hold at a known value.
    n_training, n_target, variants, thresholds, prevalence, sample_prevalence
        As in `prs_power`.
    """
    plan = _plan(n_training, n_target, variants, thresholds, prevalence, sample_prevalence, nested)
    fixed = _check(h2=h2, causal_fraction=causal_fraction)
    free = [name for name in BOUNDS if name not in fixed and (two_traits or name != "covariance")]
    if len(z) != len(thresholds) or not np.all(np.isfinite(z)):
        raise InputError(f"--z needs a number for each of the {len(thresholds)} thresholds.")
    if not 0 < len(free) <= len(z):
        raise InputError(f"{len(z)} thresholds cannot estimate {len(free)} parameters.")
    return Results(
        Architecture(parameter=name, estimate=estimate, ci_low=low, ci_high=high)
        for name, (estimate, low, high) in planning.fit_architecture(
            plan, np.array(z), free, fixed
        ).items()
    )


def _plan(
    n_training: float,
    n_target: float,
    variants: float,
    thresholds: Sequence[float],
    prevalence: PerSample,
    sample_prevalence: PerSample,
    nested: bool,
) -> Plan:
    edges = np.r_[0, thresholds]
    if not (len(edges) > 1 and np.all(np.diff(edges) > 0) and edges[-1] <= 1):
        raise InputError(f"--thresholds must rise from above 0 to at most 1, unlike {thresholds}.")
    if not all(1 <= size < np.inf for size in (n_training, n_target, variants)):
        raise InputError("The sample sizes and the number of variants must be at least 1.")
    if max(np.size(prevalence), np.size(sample_prevalence)) > 2:  # type: ignore[arg-type]
        raise InputError(
            "--prevalence and --sample-prevalence take one value, or one for each sample."
        )
    pairs = (np.broadcast_to(np.array(each, object), 2) for each in (prevalence, sample_prevalence))
    samples = [
        Sample(n, rate, 0.5 if share is None else share)
        for n, rate, share in zip((n_training, n_target), *pairs)
    ]
    for sample in samples:
        if sample.prevalence is not None:
            check_prevalence(sample.prevalence)
    return Plan(variants, samples[0], samples[1], edges[:-1] * (not nested), edges[1:])


def _check(**parameters: float | None) -> dict[str, float]:
    given = {name: value for name, value in parameters.items() if value is not None}
    for name, value in given.items():
        low, high = BOUNDS[name]
        if not low <= value <= high:
            raise InputError(
                f"--{name.replace('_', '-')} must be from {low:g} to {high:g}, not {value}."
            )
    return given
