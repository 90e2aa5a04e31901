"""The heritability of each locus, and two traits' genetic covariance there."""

import math
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array
from daskh2.io.atomic import StrPath, path_list
from daskh2.io.genotypes.formats import Genotypes
from daskh2.keywords import split_keywords
from daskh2.loci.aligned import Aligned, load_aligned
from daskh2.loci.definitions import LocusInputs, LocusOptions, choose_loci
from daskh2.loci.estimators import local
from daskh2.loci.estimators.susie import standardised
from daskh2.loci.findings import LocusRecord, Record, saved
from daskh2.loci.studies import Paths, p_values
from daskh2.loci.tasks import LD, Failure, run_loci
from daskh2.results import Results


@dataclass(kw_only=True)
class LocalHeritability(LocusRecord):
    """Of a locus, on the observed scale. ``p_value`` is against none."""

    eigenvalues: int = 0
    h2: float = math.nan
    se: float = math.nan
    p_value: float = math.nan


@dataclass(kw_only=True)
class LocalCovariance(LocusRecord):
    """Of a locus. ``p_value`` is against no covariance."""

    eigenvalues: int = 0
    h2_first: float = math.nan
    se_first: float = math.nan
    h2_second: float = math.nan
    se_second: float = math.nan
    covariance: float = math.nan
    se: float = math.nan
    p_value: float = math.nan
    rg: float = math.nan
    """Given only where both heritabilities are above twice their SE."""


@dataclass(kw_only=True)
class LocalTotal(Record):
    """The sum over the loci that have an estimate."""

    total: str
    n_loci: int
    estimate: float
    se: float


def local_h2(
    sumstats: Paths,
    panel: Genotypes,
    out: StrPath | None = None,
    *,
    eigenvalues: int = 50,
    least_eigenvalue: float = 1.0,
    overlap: float | None = None,
    rp: float | None = None,
    cross_intercept: float | None = None,
    as_hess: bool = False,
    ld_check: bool = True,
    **options: Unpack[LocusInputs],
) -> Results[LocalHeritability | LocalCovariance | LocalTotal]:
    """The heritability in each locus; of two files, also the genetic covariance.

    Only variants with a MAF of 0.05 or more are used, unless ``maf`` is given.

    Parameters
    ----------
    eigenvalues, least_eigenvalue
        Use at most so many principal components of a locus's LD, with eigenvalues above the least.
    overlap, rp
        For two files: how many samples they share, which may be 0, and the traits' correlation.
    cross_intercept
        In place of those two, the intercept of the pair in `ldsc`.
    as_hess
        Solve HESS's equations, which couple the loci and so add heritability to those without any.
    """
    where, inputs = split_keywords({"maf": 0.05, **options}, LocusOptions)
    count = len(path_list(sumstats))
    _check_overlap(count, overlap, rp, cross_intercept)
    aligned = load_aligned(sumstats, panel, ld_check=ld_check, **inputs)
    loci = choose_loci(aligned.source, **where)
    r, n = _correlations(aligned, as_hess)
    most = min(eigenvalues, math.ceil(min(n) / (2 * len(loci)))) if as_hess else eigenvalues
    results = run_loci(
        loci,
        local.quadratic_forms,
        lambda at: (LD(aligned.source, at.rows), r[:, at.rows], most, least_eigenvalue),
        "Local heritability",
        copies=5,
    )
    if not (good := [each for each in results if not isinstance(each, Failure)]):
        raise InputError(f"No locus has an estimate. {loci[0].name}: {results[0].cause}.")  # type: ignore[union-attr]
    k, forms = (np.array(each) for each in zip(*good))
    if k.max() >= min(n):
        raise InputError(f"A GWAS of {min(n):.0f} people is too small for {k.max()} --eigenvalues.")
    if count == 1:
        kind: Any = LocalHeritability
        columns, totals = _one_trait(forms, k, n[0], as_hess)
    else:
        kind, root = LocalCovariance, math.sqrt(n[0] * n[1])
        shared = (overlap or 0) / root**2
        null = cross_intercept or shared * root * (rp or 0)
        columns, totals = _two_traits(forms, k, n, shared, null, as_hess)
    rows = pl.DataFrame({"eigenvalues": k} | columns).iter_rows(named=True)
    records = [
        kind(
            **at.described(), **({"problem": one.cause} if isinstance(one, Failure) else next(rows))
        )
        for at, one in zip(loci, results)
    ]
    return saved([*records, *totals], out)


def _check_overlap(
    count: int, overlap: float | None, correlation: float | None, intercept: float | None
) -> None:
    if count > 2:
        raise InputError(f"Give one or two files of summary statistics, not {count}.")
    if count == 1 and (overlap, correlation, intercept) != (None, None, None):
        raise InputError("Shared samples concern two files of summary statistics; one was given.")
    if count == 2 and (
        (overlap is None) == (intercept is None) or (overlap and correlation is None)
    ):
        raise InputError(
            "Shared samples would pass for genetic covariance. Give either --overlap 0, or --overlap N "
            "with --rp, or the --cross-intercept that `ldsc` finds."
        )


def _correlations(aligned: Aligned, as_hess: bool) -> tuple[Array, tuple[float, ...]]:
    """Those of the variants with each trait, and the n for which chance gives r2 a mean of 1 / n."""
    z, n = aligned["z"], aligned["n"] - (not as_hess)
    r = (z if as_hess else standardised(z, aligned["n"])) / np.sqrt(n)
    return r, tuple(1 / np.mean(1 / n, axis=1))


def _heritability(
    forms: Array, k: NDArray[Any], n: float, as_hess: bool
) -> tuple[Array, Array, Array]:
    """The estimates, their SEs, and their variances as they add up.

    For a sum, negative estimates must stand; a block's own SE is never below that under the null.
    """
    h2 = local.corrected(forms, k, 1 / n, 1, as_hess)
    se = np.sqrt(local.heritability_variance(h2.clip(0), k, n))
    return h2, se, local.heritability_variance(h2, k, n)


def _total(name: str, values: Array, variances: Array, least: Array) -> LocalTotal:
    se = math.sqrt(max(variances.sum(), least.sum()))
    return LocalTotal(total=name, n_loci=len(values), estimate=float(values.sum()), se=se)


def _one_trait(
    forms: Array, k: NDArray[Any], n: float, as_hess: bool
) -> tuple[dict[str, Array], list[LocalTotal]]:
    from scipy.special import betaincc

    h2, se, variances = _heritability(forms[:, 0, 0], k, n, as_hess)
    p_value = betaincc(k / 2, (n - k) / 2, forms[:, 0, 0].clip(0, 1))  # the F test
    total = _total("h2", h2, variances, local.heritability_variance(0 * h2, k, n))
    return {"h2": h2, "se": se, "p_value": p_value}, [total]


def _two_traits(
    forms: Array, k: NDArray[Any], n: Any, shared: float, null: float, as_hess: bool
) -> tuple[dict[str, Array], list[LocalTotal]]:
    columns: dict[str, Array] = {}
    totals = []
    for index, name in enumerate(("first", "second")):
        own, (total,) = _one_trait(forms[:, index:, index:], k, n[index], as_hess)
        columns |= {f"h2_{name}": own["h2"], f"se_{name}": own["se"]}
        totals.append(replace(total, total=f"h2_{name}"))
    first, second, zero = columns["h2_first"], columns["h2_second"], np.zeros(len(k))
    covariance = local.corrected(
        forms[:, 0, 1] - k * null / math.sqrt(n[0] * n[1]), k, shared, 0, as_hess
    )
    least = local.covariance_variance(zero, (zero, zero), k, n, null)
    variances = local.covariance_variance(covariance, (first, second), k, n, null)
    se = np.sqrt(np.maximum(variances, least))
    clear = (first > 2 * columns["se_first"]) & (second > 2 * columns["se_second"])
    columns |= {"covariance": covariance, "se": se, "p_value": p_values(covariance / se)}
    columns["rg"] = covariance / np.sqrt(np.where(clear, first * second, np.nan))
    return columns, [*totals, _total("covariance", covariance, variances, least)]
