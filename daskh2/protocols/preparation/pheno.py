"""Preparing phenotypes: summaries, outliers, transforms and adjustment."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError, examples
from daskh2.estimators.outliers import deviations
from daskh2.io.atomic import StrPath
from daskh2.io.table_writer import write_table
from daskh2.io.traits.phenotypes import Trait, TraitOptions, load_traits
from daskh2.io.traits.sample_data import SampleData
from daskh2.io.traits.standalone import read_standalone
from daskh2.messages import log, quiet
from daskh2.results import Histogram, Results, histogram
from daskh2.threads import in_threads

_SKEWED = 2
_SAMPLE_BYTES = 500
"""For the steps of one trait, with its covariates."""


@dataclass(kw_only=True)
class TraitSummary:
    """One trait as it was read, and what was done to it."""

    trait: str
    type: str
    """``"quantitative"``, ``"binary"``, or ``"unusable"`` with the cause in ``flags``."""
    n: int = 0
    missing: int = 0
    cases: int | None = None
    mean: float = math.nan
    sd: float = math.nan
    minimum: float = math.nan
    median: float = math.nan
    maximum: float = math.nan
    skewness: float = math.nan
    outliers: list[str] = field(default_factory=list)
    """Who lies beyond the limit, after any logarithm and adjustment."""
    covariates_r2: float | None = None
    steps: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    spread: Histogram | None = field(default=None, repr=False, compare=False)
    """The values as they were read, for the report."""

    def row(self) -> dict[str, Any]:
        shown = "trait type n missing cases mean sd minimum median maximum skewness"
        row = {name: getattr(self, name) for name in shown.split()}
        return row | {"outliers": len(self.outliers), "steps": ", ".join(self.steps) or "none"}


class Phenotypes(Results[TraitSummary]):
    """A summary of each trait, with the prepared values in ``table``, which can be given as ``pheno``."""

    table: pl.DataFrame


def pheno(
    phenotypes: SampleData,
    out: StrPath | None = None,
    *,
    transform: Literal["log", "rank-normal"] | None = None,
    outlier_sd: float = 4,
    remove_outliers: bool = False,
    **options: Unpack[TraitOptions],
) -> Phenotypes:
    """Summarise traits and, if asked, prepare them. Binary traits are never altered.

    The steps come in this order: logarithm, adjustment, removal of outliers, rank-normal transform.

    Parameters
    ----------
    phenotypes
        A file, or a table with a column ``IID``.
    out
        Write the traits, with a header, to this file.
    transform
        The natural logarithm, or normal quantiles of (rank - 3/8) / (n + 1/4), ties sharing a rank.
    outlier_sd, remove_outliers
        Values further from the mean are reported, and if so asked become missing.
    **options
        ``covar`` and ``qcovar`` ask for least-squares residuals in place of the values. ``mpheno``
        is ``"all"`` by default. ``trait_type`` and ``missing_code`` are as in `reml`.
    """
    if transform not in (None, "log", "rank-normal"):
        raise InputError(f"transform must be 'log' or 'rank-normal', not '{transform}'.")
    if not outlier_sd > 0:
        raise InputError(f"--outlier-sd must be positive, not {outlier_sd}.")
    samples, joined = read_standalone(phenotypes)
    options["mpheno"] = options.get("mpheno") or "all"
    traits = with_covariates = load_traits(samples, joined, **options)
    if any(trait.covariates for trait in traits):
        with quiet():
            alone: Any = options | {"covar": None, "qcovar": None}
            traits = load_traits(samples, joined, **alone)

    def prepare(index: int) -> tuple[TraitSummary, pl.Series]:
        trait, covaried = traits[index], with_covariates[index]
        summary = _summary(trait)
        if summary.type == "quantitative":
            values = _prepared(covaried, summary, transform, outlier_sd, remove_outliers)
            if summary.steps:
                return summary, pl.Series(trait.name, values, nan_to_null=True)
        elif transform or covaried.covariates:
            summary.flags.append(f"{trait.name} is {summary.type}, so it is left as it was.")
        typed = joined.table.text(joined.columns[trait.name]).gather(joined.rows).alias(trait.name)
        return summary, typed if trait.problem else typed.set(
            pl.Series(np.isnan(trait.column)), None
        )

    summaries, columns = zip(*in_threads(prepare, range(len(traits)), _SAMPLE_BYTES * len(samples)))
    result = Phenotypes(summaries)
    for flag in (flag for summary in result for flag in summary.flags):
        log.warning(flag)
    ids = pl.DataFrame({"FID": samples.family.tolist(), "IID": samples.individual.tolist()})
    result.table = ids.with_columns(columns)
    if out is not None:
        write_table(out, result.table)
        log.info(f"Wrote {out}.")
    elif any(summary.steps for summary in result):
        log.info("Nothing was written; --out saves the prepared traits.")
    return result


def _summary(trait: Trait) -> TraitSummary:
    if trait.problem:
        return TraitSummary(
            trait=trait.name, type="unusable", flags=[f"{trait.name}: {trait.problem}."]
        )
    values = trait.values
    centred = values - values.mean()
    return TraitSummary(
        trait=trait.name,
        type="binary" if trait.binary else "quantitative",
        n=len(values),
        missing=len(trait.samples) - len(values),
        cases=int(values.sum()) if trait.binary else None,
        mean=values.mean(),
        sd=values.std(ddof=1),
        minimum=values.min(),
        median=np.median(values),
        maximum=values.max(),
        skewness=np.mean((centred / values.std()) ** 2 * centred) / values.std(),
        spread=histogram(values),
        flags=list(trait.flags),
    )


def _prepared(
    trait: Trait, summary: TraitSummary, transform: str | None, limit: float, remove_outliers: bool
) -> NDArray[np.float64]:
    """The trait's column after the steps asked for, which are noted in ``summary``."""
    if trait.problem:
        raise InputError(f"{trait.name} cannot be adjusted: {trait.problem}.")
    if transform == "log":
        if len(wrong := trait.samples[trait.column <= 0]):
            raise InputError(
                f"{trait.name} has no logarithm: {len(wrong):,} values are not positive "
                f"({examples(wrong.labels())}). Try --transform rank-normal."
            )
        trait = replace(trait, column=np.log(trait.column))
        summary.steps.append("log")
    elif transform is None and abs(summary.skewness) > _SKEWED:
        summary.flags.append(f"{trait.name} has skewness {summary.skewness:.1f}; see --transform.")
    column = _residuals(trait)
    outlying = abs(deviations(column)) > limit
    summary.outliers = trait.samples[outlying].labels()
    if remove_outliers and outlying.any():
        trait = trait.without(outlying, f"{trait.name} is beyond {limit:g} SD")
        column = _residuals(trait)
    if trait.covariates:
        summary.covariates_r2 = 1 - np.nanvar(column) / np.var(trait.values)
        summary.steps.append("adjusted")
    summary.steps += ["outliers removed"] * bool(remove_outliers and outlying.any())
    if transform == "rank-normal":
        from scipy.special import ndtri

        # Rounding keeps equal values tied, which adjustment may have left a last digit apart.
        values = np.round(column / np.nanstd(column), 11) if trait.covariates else column
        ranks = pl.Series(values, nan_to_null=True).rank("average").to_numpy()
        column = ndtri((ranks - 3 / 8) / (len(trait.rows) + 1 / 4))
        summary.steps.append("rank-normal")
    return column


def _residuals(trait: Trait) -> NDArray[np.float64]:
    """The column, less what its covariates explain if it has any."""
    column = trait.column.copy()
    if trait.covariates:
        basis, centred = trait.design().basis(), trait.values - trait.values.mean()
        column[trait.rows] = centred - basis @ (basis.T @ centred)
    return column
