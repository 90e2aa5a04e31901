"""Quality control of genotypes."""

from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any, Unpack

import numpy as np
import polars as pl
import xarray as xr
from numpy.typing import NDArray

from daskh2 import runtime
from daskh2.errors import InputError
from daskh2.io import dataset
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes, open_genotypes
from daskh2.io.genotypes.imputation import QUALITY
from daskh2.io.genotypes.pedigree import parent_rows, with_pedigree
from daskh2.io.samples import Samples
from daskh2.io.sources import subset
from daskh2.io.traits.phenotypes import load_traits
from daskh2.io.traits.sample_data import SampleData, join_table
from daskh2.keywords import check_keywords
from daskh2.messages import log, quiet
from daskh2.protocols import cohort
from daskh2.protocols.cohort import Filters
from daskh2.protocols.preparation import qc_filters
from daskh2.protocols.preparation.qc_exclusions import Exclusions, Step, log_funnel
from daskh2.protocols.preparation.qc_filters import Thresholds
from daskh2.protocols.preparation.qc_result import QualityControl, check_tables
from daskh2.reductions.blocks import cached, has_dosages
from daskh2.reductions.counts import VariantCounts
from daskh2.reductions.quality import SINGLE_COPY, Columns, People, measure

LEAST_MAF, LEAST_INFO = 0.01, 0.3

_BYTES_PER_VARIANT = 450
"""Of descriptions, statistics and tables."""
_ANCESTRY_MAF = 0.05
_FEWEST_FOR_ANCESTRY = {"samples": 30, "variants": 200}


def qc(
    genotypes: Genotypes,
    out: StrPath | None = None,
    *,
    mind: float = 0.05,
    het_sd: float = 4,
    sex_check: bool = True,
    mendel: float = 0.02,
    batch: SampleData | None = None,
    ancestry_sd: float = 6,
    geno: float = 0.05,
    hwe: float = 1e-6,
    missing_p: float = 1e-5,
    pheno: SampleData | None = None,
    mpheno: int | str | None = None,
    trait_type: str | None = None,
    missing_code: float | str | None = -9,
    fam: StrPath | None = None,
    allow_large_losses: bool = False,
    overwrite: bool = False,
    **filters: Unpack[Filters],
) -> QualityControl:
    """Remove unreliable samples, and then the variants that are unreliable in the rest.

    Parameters
    ----------
    out
        A store, or a ``.bed`` file, for the cleaned genotypes. Beside it go the tables
        ``.excluded.tsv``, ``.samples.tsv`` and ``.variants.tsv``.
    mind, geno
        The greatest share of missing calls in a sample, and in a variant.
    het_sd
        Remove samples whose heterozygosity is further from the mean; 0 for none.
    sex_check
        Remove samples whose X (or Z) is clearly that of the other sex.
    mendel
        The greatest share of variants with Mendel errors in a child; 1 skips the pedigree's checks.
    batch
        A table of each sample's plate or batch. Those with outlying missingness or inbreeding go.
    ancestry_sd
        Remove samples further from the bulk on one of ten principal components; 0 skips the PCA.
    hwe, missing_p
        The least p-value of the exact tests of Hardy-Weinberg proportions, and of equal missingness
        in cases and controls.
    pheno, mpheno, trait_type, missing_code
        A binary trait. Hardy-Weinberg proportions are then tested in its controls.
    fam, overwrite
        As in `convert`.
    allow_large_losses
        Apply a filter even if it removes so much that it is unlikely to suit the cohort.
    **filters
        See `select`. Here every chromosome is kept, ``maf`` is 0.01, and for imputed data ``info``
        is 0.3 by default.
    """
    limits = Thresholds(mind, het_sd, sex_check, mendel, ancestry_sd, geno, hwe, missing_p)
    check_keywords(filters, Filters)
    with ExitStack() as stack:
        if out is None:
            ds = open_genotypes(
                genotypes, allow_absent_chunks=filters.get("allow_absent_chunks", False)
            )
        else:
            from daskh2.protocols.convert import opened_for

            check_tables(out, overwrite, [batch, pheno, fam, *filters.values()])
            ds = stack.enter_context(opened_for(genotypes, out, overwrite, filters))
        needed = _BYTES_PER_VARIANT * ds.sizes["variants"]
        runtime.require_memory(needed, "Quality control", "convert fewer variants first")
        ds = ds if fam is None else with_pedigree(ds, fam)
        samples = dataset.samples(ds)
        status = _status(
            samples, pheno, mpheno=mpheno, trait_type=trait_type, missing_code=missing_code
        )
        imputed = QUALITY in ds or has_dosages(ds)
        defaults = {"chr": "all", "maf": LEAST_MAF, "info": LEAST_INFO if imputed else None}
        chosen: Any = defaults | {name: it for name, it in filters.items() if it is not None}
        result = _control(ds, status, _batches(samples, batch), limits, chosen, allow_large_losses)
        log_funnel(result.funnel)
        if out is not None:
            result.write(out)
    return result


def _control(
    source: xr.Dataset,
    status: NDArray[np.float64] | None,
    batches: dict[str, NDArray[np.intp]],
    limits: Thresholds,
    filters: Filters,
    allow_large_losses: bool,
) -> QualityControl:
    ds, ids = dataset.for_analysis(source), dataset.samples(source)
    funnel: list[Step] = []
    samples, variants = (
        Exclusions(kind, ds.sizes[kind], funnel, allow_large_losses)
        for kind in ("samples", "variants")
    )
    with quiet():
        for reason, labels in cohort.sample_filters(ids, filters)[1].items():
            samples.remove(reason, pl.Series(ids.labels()).is_in(labels).to_numpy())
    chromosome, reasons = cohort.chromosome_filters(ds, filters)
    reasons |= cohort.list_filters(ds, filters) | {cohort.MULTIALLELIC: dataset.multiallelic(ds)}
    for reason, applies in reasons.items():
        if applies.any():
            variants.remove(reason, applies)
    rows = np.flatnonzero(variants.kept)
    ds, measured = cached(subset(ds, variants=rows)), chromosome[rows]

    people = People(samples.kept.copy(), dataset.sexes(ds), parent_rows(ds), status)
    by_variant, sums = measure(ds, measured, people)
    single_sex = SINGLE_COPY["Z" if "Z" in measured else "X"]
    by_sample = qc_filters.sample_statistics(sums, people.sex, single_sex)
    qc_filters.filter_samples(samples, by_sample, sums, people, batches, limits)
    eigenvalues: list[float] = []
    if limits.ancestry_sd:
        people_left = replace(people, present=samples.kept.copy())
        eigenvalues, scores = _filter_ancestry(
            ds, measured, by_variant, people_left, samples, limits
        )
        by_sample |= scores

    # Variants are judged in the samples that stay, with unrecorded sexes taken from the genotypes.
    sex = np.where(people.sex > 0, people.sex, by_sample["genetic_sex"]).astype(np.int8)
    if np.any(samples.kept != people.present) or np.any(sex != people.sex):
        by_variant, _ = measure(
            ds, measured, replace(people, present=samples.kept, sex=sex), by_sample=False
        )
    by_variant = _filter_variants(ds, rows, by_variant, variants, limits, filters)
    return QualityControl.of(
        source,
        chromosome,
        (samples, by_sample),
        (variants, by_variant),
        eigenvalues,
        asdict(limits) | {name: filters.get(name) for name in ("maf", "max_maf", "info")},
    )


def _filter_ancestry(
    ds: xr.Dataset,
    chromosome: NDArray[np.object_],
    by_variant: Columns,
    people: People,
    samples: Exclusions,
    limits: Thresholds,
) -> tuple[list[float], Columns]:
    """Returns the eigenvalues, and the components of the samples that were still there."""
    from daskh2.protocols.preparation.ancestry import ancestry_of
    from daskh2.protocols.preparation.components import autosomal

    # Calls that the removed samples lack must not count against a variant.
    removed = 1 - people.present.mean()
    usable = autosomal(chromosome) & (by_variant["maf"] >= _ANCESTRY_MAF)
    usable &= by_variant["missing"] <= limits.geno + removed
    sizes = {"samples": people.present.sum(), "variants": usable.sum()}
    if few := [name for name, size in sizes.items() if size < _FEWEST_FOR_ANCESTRY[name]]:
        log.warning(f"There are too few {few[0]} to look for ancestry outliers.")
        return [], {}
    fitted, limit = people.representative[people.present], limits.ancestry_sd
    found = ancestry_of(
        subset(ds, samples=people.present), chromosome, np.flatnonzero(usable), fitted, limit
    )
    distance, *scores = (_spread(it, people.present) for it in (found.distance, *found.scores.T))
    samples.remove(
        f"ancestry beyond {limit:g} SD", distance > limit, distance, qc_filters.ANCESTRY_ALARM
    )
    return found.eigenvalues.tolist(), {f"PC{k}": column for k, column in enumerate(scores, 1)}


def _filter_variants(
    ds: xr.Dataset,
    rows: NDArray[np.intp],
    measured: Columns,
    variants: Exclusions,
    limits: Thresholds,
    filters: Filters,
) -> Columns:
    """Returns the statistics of all variants; those not at ``rows``, which ``ds`` holds, are NaN."""
    sums = [measured.pop(name, np.zeros(len(rows))) for name in ("called", "total", "squares")]
    if filters.get("info") is not None:
        measured["info"] = cohort.imputation_quality(ds, VariantCounts(*sums))  # type: ignore[assignment]
    statistics = {name: _spread(measured.pop(name), variants.kept) for name in list(measured)}
    qc_filters.filter_call_rate(variants, statistics, limits)
    for reason, applies in cohort.maf_filters(statistics["maf"], filters).items():
        variants.remove(reason, applies, statistics["maf"])
    if (least := filters.get("info")) is not None:
        quality = statistics["info"]
        variants.remove(f"imputation quality below {least}", quality < np.float32(least), quality)
    qc_filters.filter_by_tests(variants, statistics, limits)
    return statistics


def _spread(values: NDArray[np.floating], where: NDArray[np.bool_]) -> NDArray[np.float64]:
    if where.all():
        return np.asarray(values, float)
    column = np.full(len(where), np.nan)
    column[where] = values
    return column


def _status(
    samples: Samples, pheno: SampleData | None, **options: Any
) -> NDArray[np.float64] | None:
    if pheno is None:
        return None
    trait, *others = load_traits(samples, pheno, **options)
    if others:
        raise InputError("qc takes one trait at a time.")
    if not trait.binary:
        log.info(f"{trait.name} is not binary, so it plays no part.")
    return trait.column if trait.binary else None


def _batches(samples: Samples, batch: SampleData | None) -> dict[str, NDArray[np.intp]]:
    """For each column of the table, the number of each sample's group, or -1."""
    if batch is None:
        return {}
    joined = join_table(samples, batch, "batch", "batch")
    batches = {}
    for name, column in joined.columns.items():
        numbers = joined.aligned(
            joined.table.text(column).rank("dense").cast(pl.Float64).to_numpy()
        )
        batches[name] = np.nan_to_num(numbers, nan=-1).astype(np.intp)
        if unknown := np.count_nonzero(batches[name] < 0):
            log.warning(f"{unknown:,} samples have no {name} in {joined.table.path}.")
    return batches
