"""Pairs of GWAS, and the record of their genetic correlation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskh2.estimators.block_regression import Array
from daskh2.estimators.score_regression import Regression
from daskh2.io.summary.alleles import Rows, is_palindromic, orientation
from daskh2.io.summary.sumstats import tally
from daskh2.messages import log
from daskh2.protocols.summary.gwas_traits import Trait
from daskh2.results import brief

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


@dataclass(frozen=True)
class Pair:
    """The variants that two traits share, with the second's Z turned to the first's alleles."""

    traits: tuple[Trait, Trait]
    rows: Rows
    z: tuple[Array, Array]
    n: tuple[Array, Array]
    dropped: dict[str, int]

    @classmethod
    def of(
        cls,
        first: Trait,
        second: Trait,
        keep_palindromic: bool = False,
        product_max: float = math.inf,
    ) -> "Pair":
        assert first.alleles is not None and second.alleles is not None
        signs, product = orientation(second.alleles, first.alleles), np.abs(first.z * second.z)
        reasons = {"other alleles in the two traits": signs == 0}
        if not keep_palindromic:
            reasons["palindromic (A/T or C/G)"] = is_palindromic(first.alleles)
        reasons[f"product of Z of {product_max:g} or more"] = product >= product_max
        kept, dropped = ~np.isnan(product), {}
        for reason, applies in reasons.items():
            if count := int(np.count_nonzero(kept & applies)):
                dropped[reason] = count
                kept &= ~applies
        rows = np.flatnonzero(kept)
        z = (first.z[rows], second.z[rows] * signs[rows])
        return cls((first, second), rows, z, (first.n[rows], second.n[rows]), dropped)

    def too_few(self, method: str) -> GeneticCorrelation | None:
        """The empty record of a pair that cannot be fitted, so that it does not stop the others."""
        if len(self.rows) >= _FEWEST:
            return None
        flag = f"There is no rg, because only {len(self.rows)} usable variants are shared."
        return self._record(method, [flag])

    def record(
        self, method: str, own: Sequence[Regression], shared: Regression, details: dict[str, Any]
    ) -> GeneticCorrelation:
        """Form the correlation within each jackknife replicate of the three regressions."""
        first, second = own[0].totals, own[1].totals
        with np.errstate(all="ignore"):
            scale = np.sqrt(np.where((first > 0) & (second > 0), first * second, np.nan))
        rg = shared.fit.estimate(shared.totals / scale)
        converged = all(each.converged for each in (*own, shared))
        flags = [] if converged else ["The fit did not converge."]
        if math.isnan(rg.value):
            flags.append("There is no rg, because a heritability is not above 0.")
        elif math.isnan(rg.se):
            flags.append("rg has no SE, because a heritability falls below 0 in the jackknife.")
        if abs(rg.value) > 1:
            flags.append("rg is outside -1 to 1; the heritabilities are too uncertain.")
        factors = [trait.scale_factor for trait in self.traits]
        covariance = shared.total * math.sqrt(math.prod(factors))
        for index, (regression, factor) in enumerate(zip(own, factors), 1):
            details = details | (regression.total * factor).named(f"h2_{index}")
        ci_low, ci_high = rg.interval
        return self._record(
            method,
            flags,
            rg=rg.value,
            se=rg.se,
            ci_low=ci_low,
            ci_high=ci_high,
            p_value=rg.p_two_sided,
            **covariance.named("covariance"),
            converged=converged,
            details=details | {"dropped": self.dropped},
        )

    def _record(self, method: str, flags: list[str], **fields: Any) -> GeneticCorrelation:
        (first, second), size = (trait.name for trait in self.traits), len(self.rows)
        if self.dropped:
            log.info(f"{first} and {second}: kept {size:,} variants. Dropped:{tally(self.dropped)}")
        for flag in flags:
            log.warning(f"{first} and {second}: {flag}")
        return GeneticCorrelation(
            method=method, trait=first, other_trait=second, n_variants=size, flags=flags, **fields
        )
