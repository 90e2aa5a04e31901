"""Genome-wide association: linear and logistic regression on each variant in turn."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import InitVar, dataclass, field, replace
from typing import Any, Unpack

import numpy as np
import polars as pl
import xarray as xr
from scipy.special import ndtri

from daskh2 import runtime
from daskh2.io import dataset
from daskh2.io.atomic import StrPath, atomic
from daskh2.io.genotypes.formats import Genotypes, open_for_analysis
from daskh2.io.samples import choose_samples
from daskh2.io.sources import subset
from daskh2.io.summary.fastgwa import fastgwa_paths, fastgwa_table, write_fastgwa
from daskh2.io.traits.phenotypes import Trait, TraitOptions, alike, checked, load_traits, restricted
from daskh2.io.traits.sample_data import SampleData
from daskh2.keywords import split_keywords
from daskh2.messages import log, quiet
from daskh2.protocols.cohort import Cohort, Filters, load_cohort
from daskh2.protocols.variant_table import VARIANT_BYTES, variant_table
from daskh2.reductions.association import associate
from daskh2.results import Results, brief

SIGNIFICANT = 5e-8

_FEW_COPIES = 5

_ROW_BYTES = 56
"""For a variant's statistics in a table that is returned."""


class GwasOptions(TraitOptions, Filters, total=False):
    """The keyword arguments of `load_traits` and of `select`."""


@dataclass(kw_only=True)
class Association:
    """The summary of one trait's tests. Unless they went to a file, they are in ``statistics``."""

    trait: str
    model: str
    n: int
    n_variants: int = 0
    """Those that could be tested."""
    significant: int = 0
    """The variants with P below 5e-8."""
    lambda_gc: float = math.nan
    """The median chi-square over its value under the null."""
    file: str | None = None
    flags: list[str] = field(default_factory=list)
    dropped_samples: dict[str, list[str]] = field(default_factory=dict)
    statistics: InitVar[pl.DataFrame | None] = None

    def __post_init__(self, statistics: pl.DataFrame | None) -> None:
        self.__dict__["statistics"] = statistics  # not a field, so not part of the JSON record

    def __repr__(self) -> str:
        return brief(self)

    def row(self) -> dict[str, Any]:
        shown = "trait model n n_variants significant lambda_gc file"
        return {name: getattr(self, name) for name in shown.split()}


def gwas(
    genotypes: Genotypes,
    pheno: SampleData,
    out: StrPath | None = None,
    *,
    pcs: int = 0,
    **options: Unpack[GwasOptions],
) -> Results[Association]:
    """Test each variant: by least squares, or for a binary trait by logistic regression.

    Each test uses the samples that have the trait, the covariates and a call at the variant.

    Parameters
    ----------
    pheno
        The traits: a file, a pandas or xarray object, a dict, or an array in the samples' order.
    out
        Write ``out.fastGWA`` or, with several traits, ``out.TRAIT.fastGWA``. Without it, each
        result's ``statistics`` holds the table.
    pcs
        Principal components to add as covariates. They come from all autosomes, whichever
        variants are tested.
    **options
        ``mpheno``, ``covar``, ``qcovar``, ``trait_type`` and ``missing_code`` as in `reml`, and the
        filters of `select`.
    """
    reading, filters = split_keywords(options, TraitOptions)
    ds, traits = analysed_samples(genotypes, pheno, filters, reading)
    cohort = load_cohort(ds, **filters)
    if pcs:
        traits = _with_components(ds, cohort, filters, traits, pcs)
    variants = variant_table(cohort.ds, cohort.chromosome)
    held = len(variants) * (VARIANT_BYTES + _ROW_BYTES * len(traits) * (out is None))
    runtime.require_memory(
        held, f"Testing {len(variants):,} variants", "give --out" * (out is None)
    )
    results = Results(map(_untested, traits))
    paths = [] if out is None else fastgwa_paths(out, [trait.name for trait in traits])
    groups = (
        (traits[members[0]].design().basis(), {index: traits[index] for index in members})
        for members in alike(traits)
    )
    with ExitStack() as stack:
        drafts = stack.enter_context(atomic(*paths)) if paths else []
        for index, statistics in associate(cohort.ds, groups, held):
            table = fastgwa_table(variants, statistics)
            results[index] = _summary(results[index], table, paths[index] if paths else None)
            if paths:
                write_fastgwa(drafts[index], table)
    for result in results:
        for flag in result.flags:
            log.warning(f"{result.trait}: {flag}")
    return results


def analysed_samples(
    genotypes: Genotypes, pheno: SampleData, filters: Filters, options: TraitOptions
) -> tuple[xr.Dataset, list[Trait]]:
    """The genotypes and traits of the samples that have any trait. Uses up the sample filters."""
    ds = open_for_analysis(genotypes, filters)
    samples = dataset.samples(ds)
    chosen = choose_samples(samples, filters.pop("keep", None), filters.pop("remove", None))
    traits = load_traits(samples, pheno, chosen=chosen, **options)
    used = np.any([~np.isnan(trait.column) for trait in traits if not trait.problem], axis=0)
    return subset(dataset.for_analysis(ds), samples=used), restricted(traits, np.flatnonzero(used))


def _with_components(
    ds: xr.Dataset, cohort: Cohort, filters: Filters, traits: Sequence[Trait], count: int
) -> list[Trait]:
    from daskh2.protocols.preparation.components import cohort_components

    narrowing = {"extract", "chr", "maf", "max_maf"}
    if narrowing & filters.keys():
        with quiet():
            wider: Any = {name: value for name, value in filters.items() if name not in narrowing}
            cohort = load_cohort(ds, **wider | {"chr": "all"})
    found = cohort_components(cohort, count)
    log.info(
        f"Adjusting for {len(found.names)} principal components of {len(found.variants):,} variants."
    )
    return checked(trait.adjusted_for(found.vectors, found.names) for trait in traits)


def _untested(trait: Trait) -> Association:
    return Association(
        trait=trait.name,
        model="logistic" if trait.binary else "linear",
        n=0 if trait.problem else len(trait.rows),
        flags=[*trait.flags, *[f"It was not analysed: {trait.problem}."] * bool(trait.problem)],
        dropped_samples=trait.dropped,
    )


def _summary(result: Association, table: pl.DataFrame, path: str | None) -> Association:
    p = table["P"].drop_nulls().to_numpy()
    flags = list(result.flags)
    if "N_CASES" in table.columns:
        rarer = pl.min_horizontal("N_CASES", "N_CONTROLS") * pl.min_horizontal(
            "AF1", 1 - pl.col("AF1")
        )
        if rare := table.select((2 * rarer < _FEW_COPIES).sum()).item():
            flags.append(
                f"{rare:,} variants have under {_FEW_COPIES} copies of the minor allele expected in "
                "the cases or the controls, so their P is only rough; --maf leaves them out."
            )
    return replace(
        result,
        flags=flags,
        n_variants=len(p),
        significant=int(np.sum(p < SIGNIFICANT)),
        lambda_gc=float(ndtri(np.median(p) / 2) / ndtri(0.25)) ** 2 if len(p) else math.nan,
        file=path,
        statistics=None if path else table,
    )
