"""The record of a genetic correlation from summary statistics."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskh2.estimators import ldsc, sumher
from daskh2.io.summary.sumstats import tally
from daskh2.messages import log
from daskh2.protocols.summary.gwas_traits import Pair, Trait
from daskh2.results import brief

Regression = ldsc.Regression | sumher.Regression

_FEWEST = 100


@dataclass(kw_only=True)
class GeneticCorrelation:
    """One method's estimate for a pair of traits. A value that does not exist is NaN."""

    method: str
    trait: str
    other_trait: str
    rg: float = math.nan
    se: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    p_value: float = math.nan
    """Two-sided, against no correlation."""
    covariance: float = math.nan
    covariance_se: float = math.nan
    """On the scales of the two heritabilities."""
    n_variants: int | None
    converged: bool = False
    flags: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    """Among them the two heritabilities, refitted on the variants that the traits share."""

    def __repr__(self) -> str:
        return brief(self)

    def row(self) -> dict[str, Any]:
        shown = "method trait other_trait rg se ci_low ci_high p_value covariance n_variants"
        return {name: getattr(self, name) for name in shown.split()}


def too_few(method: str, traits: tuple[Trait, Trait], pair: Pair) -> GeneticCorrelation | None:
    """The empty record of a pair that cannot be fitted, so that it does not stop the others."""
    if len(pair.rows) >= _FEWEST:
        return None
    first, second = (trait.name for trait in traits)
    flag = f"There is no rg, because only {len(pair.rows)} usable variants are shared."
    log.warning(f"{first} and {second}: {flag}")
    return GeneticCorrelation(
        method=method, trait=first, other_trait=second, n_variants=len(pair.rows), flags=[flag]
    )


def correlation_record(
    method: str,
    traits: tuple[Trait, Trait],
    pair: Pair,
    own: tuple[Regression, Regression],
    shared: Regression,
    details: dict[str, Any],
    converged: bool = True,
) -> GeneticCorrelation:
    """Form the correlation within each jackknife replicate of the three regressions."""
    first, second = own[0].totals, own[1].totals
    with np.errstate(all="ignore"):
        scale = np.sqrt(np.where((first > 0) & (second > 0), first * second, np.nan))
    rg = shared.fit.estimate(shared.totals / scale)
    flags = [] if converged else ["The fit did not converge."]
    if math.isnan(rg.value):
        flags.append("There is no rg, because a heritability is not above 0.")
    elif math.isnan(rg.se):
        flags.append("rg has no SE, because a heritability falls below 0 in the jackknife.")
    if abs(rg.value) > 1:
        flags.append("rg is outside -1 to 1; the heritabilities are too uncertain.")
    label = " and ".join(trait.name for trait in traits)
    if pair.dropped:
        log.info(f"{label}: kept {len(pair.rows):,} variants. Dropped:{tally(pair.dropped)}")
    for flag in flags:
        log.warning(f"{label}: {flag}")
    covariance = shared.total * math.sqrt(traits[0].scale_factor * traits[1].scale_factor)
    for index, (trait, regression) in enumerate(zip(traits, own), 1):
        details = details | (regression.total * trait.scale_factor).named(f"h2_{index}")
    ci_low, ci_high = rg.interval
    return GeneticCorrelation(
        method=method,
        trait=traits[0].name,
        other_trait=traits[1].name,
        rg=rg.value,
        se=rg.se,
        ci_low=ci_low,
        ci_high=ci_high,
        p_value=rg.p_two_sided,
        covariance=covariance.value,
        covariance_se=covariance.se,
        n_variants=len(pair.rows),
        converged=converged,
        flags=flags,
        details=details | {"dropped": pair.dropped},
    )
