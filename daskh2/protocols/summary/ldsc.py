"""Heritability, enrichment and genetic correlation by LD score regression."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from daskh2.errors import InputError
from daskh2.estimators import ldsc as estimator
from daskh2.estimators.ldsc import Settings
from daskh2.estimators.score_regression import Linear, Regression
from daskh2.io.atomic import StrPath, path_list
from daskh2.io.chromosomes import ChromosomeList, parse_list
from daskh2.io.summary.alleles import Rows
from daskh2.io.summary.ldsc import DECIMALS
from daskh2.io.summary.sumstats import Sumstats
from daskh2.messages import log
from daskh2.protocols.summary.cell_types import CellType, read_cell_types, scan_cell_types
from daskh2.protocols.summary.correlations import GeneticCorrelation, Pair
from daskh2.protocols.summary.gwas_traits import (
    PerTrait,
    Trait,
    TraitOptions,
    load_traits,
    per_trait,
    singly_and_in_pairs,
)
from daskh2.protocols.summary.ld_reference import Reference, load_reference
from daskh2.protocols.summary.munge import (
    INFO_MIN,
    MAF_MIN,
    only_plain_snps,
    well_measured,
    well_sampled,
)
from daskh2.results import Component, Heritability, Results
from daskh2.threads import meanwhile


def ldsc(
    sumstats: StrPath | Sequence[StrPath],
    *,
    ld: StrPath | Sequence[StrPath],
    weights: StrPath | None = None,
    frq: StrPath | None = None,
    cell_types: StrPath | None = None,
    chr: ChromosomeList | None = None,
    all_variants: bool = False,
    disjoint: bool = False,
    intercept: PerTrait = None,
    cross_intercept: float | None = None,
    no_intercept: bool = False,
    two_step: float | None = None,
    chisq_max: float | None = None,
    product_max: float = math.inf,
    n_blocks: int = 200,
    info_min: float = INFO_MIN,
    maf_min: float = MAF_MIN,
    n_min: float | None = None,
    **options: Unpack[TraitOptions],
) -> Results[Heritability | GeneticCorrelation | CellType]:
    """The heritability of each GWAS, then the genetic correlation of each pair.

    Parameters
    ----------
    sumstats
        One file or several, raw or munged. Raw files are filtered as by `munge`.
    ld
        The prefix or folder of the LD scores. Several are joined side by side.
    weights
        LD scores over the regression variants. By default, the plain scores of ``ld``.
    frq
        The allele frequencies that enrichment needs, unless they lie beside ``ld``.
    cell_types
        A list of names and prefixes. Each is added to ``ld`` in turn, and the result is a
        `CellType` for each, in order of P.
    chr
        The chromosomes to use, such as ``"1-4"``, where some have no files.
    all_variants
        Let h2 refer to all reference variants, rather than those with MAF above 5%.
    disjoint
        Declares that each variant is in exactly one annotation, so none need be read.
    intercept, cross_intercept, no_intercept
        Fix the intercept of each trait, that of each pair, or both at 1 and 0.
    two_step
        Fit the intercept first, on chi-squares below this. ldsc's ``--h2`` uses 30.
    chisq_max
        Keep chi-squares below this. By default all, or with annotations max(80, N / 1,000).
    product_max
        In a pair, keep the variants with abs(Z1 Z2) below this.
    n_blocks
        Of the jackknife.
    info_min, maf_min, n_min
        As in `munge`.
    prevalence, sample_prevalence
        For the liability scale, one per file; None for a quantitative trait. The share of cases
        is needed only if the file does not tell it.
    extract, exclude, exclude_regions, build
        Variants to regress on or leave out: lists of IDs, or regions as for `read_regions`.
    keep_mhc
        Keep the MHC, which is otherwise left out of the regression in human data.
    **options
        How to read the files: see `read_sumstats`. Sample sizes may be given one per file.
    """
    paths, prefixes = path_list(sumstats), path_list(ld)
    if chr is not None and "ALL" in parse_list(chr):
        chr = None
    if no_intercept:
        if intercept is not None or cross_intercept is not None:
            raise InputError("--no-intercept fixes the intercepts; do not give them as well.")
        intercept, cross_intercept = 1, 0
    intercepts = per_trait("intercept", intercept, max(len(paths), 1))
    if any(value is not None and not 0 < value < 1e6 for value in intercepts):
        raise InputError("--intercept must be above 0 and below a million; no confounding is 1.")
    settings = [Settings(value, two_step, n_blocks) for value in intercepts]
    scan = None if cell_types is None else read_cell_types(cell_types, chr)

    def clean(gwas: Sumstats) -> Sumstats:
        loaded().check_covers(gwas)
        if gwas.munged:
            return gwas if n_min is None else well_sampled(gwas, n_min)
        return well_sampled(only_plain_snps(well_measured(gwas, info_min, maf_min)), n_min)

    load = partial(load_reference, prefixes, weights, frq, chr, all_variants, disjoint, not scan)
    with meanwhile(load) as loaded:
        traits = load_traits(paths, lambda: loaded().variants, clean, options)
    reference = loaded()
    stratified = len(reference.names) > 1 or scan is not None
    traits = [_capped(trait, chisq_max, stratified) for trait in traits]
    if scan is not None:
        return Results(scan_cell_types(scan, traits, settings, reference, chr, all_variants))
    run = {"ld": prefixes, "weights": weights, "two_step": two_step, "n_blocks": n_blocks}

    def single(index: int) -> list[Heritability]:
        return [_heritability(traits[index], reference, settings[index], run)]

    def correlation(first: int, second: int) -> list[GeneticCorrelation]:
        pair = Pair.of(traits[first], traits[second], product_max=product_max)
        every = [settings[first], settings[second], Settings(cross_intercept, two_step, n_blocks)]
        return [pair.too_few("ldsc") or _correlation(pair, reference, every, run)]

    return singly_and_in_pairs(traits, len(reference.names), single, correlation)


def _capped(trait: Trait, chisq_max: float | None, stratified: bool) -> Trait:
    """One large effect in a small annotation would decide its coefficient."""
    if chisq_max is None and not stratified:
        return trait
    limit = max(80, np.nanmax(trait.n) / 1000) if chisq_max is None else chisq_max
    above = trait.z**2 >= limit
    reason, count = f"chi-square of {limit:g} or more", int(above.sum())
    log.info(f"{trait.name}: dropped {count:,} variants with {reason}.")
    details = {"chisq_max": limit, "dropped": trait.details["dropped"] | {reason: count}}
    return replace(trait, z=np.where(above, np.nan, trait.z), details=trait.details | details)


def _heritability(
    trait: Trait, reference: Reference, settings: Settings, run: dict[str, Any]
) -> Heritability:
    rows = trait.rows
    design, z, n = reference.design.take(rows), trait.z[rows], trait.n[rows]
    design.refuse_collinear(reference.names, DECIMALS, settings.intercept is None)
    regression = estimator.heritability(design, z, n, settings)
    intercept, excess = regression.intercept, float(z @ z) / len(z) - 1
    fitted = excess > 0 and settings.intercept is None
    ratio = replace(intercept, value=intercept.value - 1) * (1 / excess if fitted else math.nan)
    points = _points(reference, rows, Linear(design, n, 1.0, z**2), regression)
    return trait.record(
        "ldsc",
        regression,
        z,
        n,
        components=_components(regression, reference, trait.scale_factor),
        variants=reference.description,
        flags=reference.flags,
        details=intercept.named("intercept") | ratio.named("ratio") | run | points,
    )


def _correlation(
    pair: Pair, reference: Reference, settings: list[Settings], run: dict[str, Any]
) -> GeneticCorrelation:
    design = reference.design.take(pair.rows)
    first, second = map(partial(estimator.heritability, design), pair.z, pair.n, settings)
    shared = estimator.covariance(design, pair.z, pair.n, (first, second), settings[2])
    model = Linear(design, np.sqrt(pair.n[0] * pair.n[1]), 1.0, pair.z[0] * pair.z[1])
    details = shared.intercept.named("intercept") | {"mean_z1z2": model.response.mean()}
    details |= first.intercept.named("intercept_1") | second.intercept.named("intercept_2") | run
    details |= _points(reference, pair.rows, model, shared)
    return pair.record("ldsc", (first, second), shared, details)


def _points(reference: Reference, rows: Rows, model: Linear, fitted: Regression) -> dict[str, Any]:
    line = model.predict(fitted.fit.values[0])
    return {"regression_points": reference.binned(rows, observed=model.response, fitted=line)}


def _components(regression: Regression, reference: Reference, factor: float) -> list[Component]:
    """Each annotation's heritability is that of its members, whatever else they belong to."""
    estimate, overlap, counts = regression.fit.estimate, reference.overlap, regression.counts
    if len(counts) == 1:
        total = regression.total * factor
        return [Component(name=reference.names[0], h2=total.value, se=total.se)]

    def component(index: int, name: str) -> Component:
        tau = regression.coefficient(index) * factor
        details = tau.named("coefficient") | {"coefficient_z": tau.z}
        if overlap is None or not overlap.binary[index] or not counts[index]:
            return Component(name=name, h2=math.nan, se=math.nan, details=details)
        h2, outside = regression.taus @ overlap.products[index], overlap.size - counts[index]
        details |= regression.enrichment(h2, counts[index] / overlap.size)
        details["enrichment_p"] = math.nan
        if outside > 1e-3 * overlap.size:
            from scipy.special import stdtr

            gap = estimate(h2 / counts[index] - (regression.totals - h2) / outside)
            details["enrichment_p"] = 2 * stdtr(len(h2) - 1, -abs(gap.z))
        own = estimate(h2) * factor
        return Component(name=name, h2=own.value, se=own.se, details=details)

    return [component(*each) for each in enumerate(reference.names)]
