"""Heritability, enrichment and genetic correlation by LD score regression."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, Unpack

import numpy as np

from daskh2.errors import InputError
from daskh2.estimators import ldsc as estimator
from daskh2.estimators.block_regression import Array, refuse_collinear
from daskh2.estimators.ldsc import Design, Regression, Settings
from daskh2.io.atomic import StrPath, path_list
from daskh2.io.chromosomes import ChromosomeList, parse_list
from daskh2.io.summary.ldsc import DECIMALS
from daskh2.io.summary.sumstats import Sumstats
from daskh2.messages import log
from daskh2.protocols.summary.cell_types import CellType, read_cell_types, scan_cell_types
from daskh2.protocols.summary.correlations import GeneticCorrelation, correlation_record, too_few
from daskh2.protocols.summary.gwas_traits import (
    Pair,
    PerTrait,
    Trait,
    TraitOptions,
    load_traits,
    pair_of,
    per_trait,
)
from daskh2.protocols.summary.ld_reference import Reference, load_reference
from daskh2.protocols.summary.munge import (
    INFO_MIN,
    MAF_MIN,
    only_plain_snps,
    well_measured,
    well_sampled,
)
from daskh2.provenance import recorded
from daskh2.results import Component, Heritability, Results
from daskh2.threads import in_threads


@recorded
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
    if any(value is not None and value <= 0 for value in intercepts):
        raise InputError("--intercept must be above 0; no confounding is 1.")
    settings = [Settings(value, two_step, n_blocks) for value in intercepts]
    scan = None if cell_types is None else read_cell_types(cell_types, chr)

    def clean(gwas: Sumstats) -> Sumstats:
        loading.result().check_covers(gwas)
        if gwas.munged:
            return gwas if n_min is None else well_sampled(gwas, n_min)
        return well_sampled(only_plain_snps(well_measured(gwas, info_min, maf_min)), n_min)

    load = partial(load_reference, prefixes, weights, frq, chr, all_variants, disjoint, not scan)
    with ThreadPoolExecutor(1) as pool:  # reads the reference while the first GWAS is read
        loading = pool.submit(copy_context().run, load)
        traits = load_traits(paths, lambda: loading.result().variants, clean, options)
    reference = loading.result()
    stratified = len(reference.names) > 1 or scan is not None
    traits = [_capped(trait, chisq_max, stratified) for trait in traits]
    design = Design(reference.scores, reference.overcounting, reference.counts)
    if scan is not None:
        return Results(scan_cell_types(scan, traits, settings, reference, chr, all_variants))
    run = {"ld": prefixes, "weights": weights, "two_step": two_step, "n_blocks": n_blocks}

    def single(index: int) -> Heritability:
        return _heritability(traits[index], reference, design, settings[index], run)

    def correlation(indices: tuple[int, int]) -> GeneticCorrelation:
        first, second = indices
        pair = _within(pair_of(traits[first], traits[second]), product_max)
        every = (settings[first], settings[second], Settings(cross_intercept, two_step, n_blocks))
        return _correlation((traits[first], traits[second]), pair, reference, design, every, run)

    indices = range(len(traits))
    singles = in_threads(single, indices)
    return Results([*singles, *in_threads(correlation, list(combinations(indices, 2)))])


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


def _within(pair: Pair, product_max: float) -> Pair:
    if product_max == math.inf:
        return pair
    keep = np.abs(pair.z[0] * pair.z[1]) < product_max
    dropped = pair.dropped | {f"product of Z of {product_max:g} or more": int((~keep).sum())}
    z, n = ((first[keep], second[keep]) for first, second in (pair.z, pair.n))
    return Pair(pair.rows[keep], z, n, dropped)


def _heritability(
    trait: Trait, reference: Reference, design: Design, settings: Settings, run: dict[str, Any]
) -> Heritability:
    rows = trait.rows
    design, z, n = design.take(rows), trait.z[rows], trait.n[rows]
    refuse_collinear(design.scores, reference.names, DECIMALS, settings.intercept is None)
    regression = estimator.heritability(design, z, n, settings)
    intercept, excess = regression.intercept, float(z @ z) / len(z) - 1
    fitted = excess > 0 and settings.intercept is None
    ratio = replace(intercept, value=intercept.value - 1) * (1 / excess if fitted else math.nan)
    points = _points(regression, design, reference.plain[rows], z**2, n)
    return trait.record(
        "ldsc",
        regression.total,
        z,
        n,
        converged=True,
        components=_components(regression, reference, trait.scale_factor),
        variants=reference.description,
        flags=reference.flags,
        details=intercept.named("intercept") | ratio.named("ratio") | run | points,
    )


def _points(
    regression: Regression, design: Design, plain: Array, response: Array, n: Array
) -> dict[str, Any]:
    fitted = regression.intercept.value + n * (regression.taus[0] @ design.scores)
    return {"regression_points": estimator.binned(plain, response, fitted)}


def _components(regression: Regression, reference: Reference, factor: float) -> list[Component]:
    """Each annotation's heritability is that of its members, whatever else they belong to."""
    estimate, overlap, counts = regression.fit.estimate, reference.overlap, reference.counts
    if len(counts) == 1:
        total = regression.total * factor
        return [Component(name=reference.names[0], h2=total.value, se=total.se)]
    components = []
    for index, name in enumerate(reference.names):
        tau = estimate(regression.taus[:, index]) * factor
        details = tau.named("coefficient") | {"coefficient_z": tau.z}
        component = Component(name=name, h2=math.nan, se=math.nan, details=details)
        components.append(component)
        if overlap is None or not overlap.binary[index] or not counts[index]:
            continue
        inner, outside = overlap.products[index], overlap.size - counts[index]
        h2, portion = regression.taus @ inner, counts[index] / overlap.size
        share = estimate(h2 / regression.totals)
        component.h2, component.se = vars(estimate(h2) * factor).values()
        details |= {"share_of_variants": portion} | share.named("share")
        details |= (share * (1 / portion)).named("enrichment") | {"enrichment_p": math.nan}
        if outside > 1e-3 * overlap.size:
            from scipy.special import stdtr

            gap = estimate(h2 / counts[index] - (regression.totals - h2) / outside)
            details["enrichment_p"] = 2 * stdtr(len(h2) - 1, -abs(gap.z))
    return components


def _correlation(
    traits: tuple[Trait, Trait],
    pair: Pair,
    reference: Reference,
    design: Design,
    settings: tuple[Settings, Settings, Settings],
    run: dict[str, Any],
) -> GeneticCorrelation:
    if empty := too_few("ldsc", traits, pair):
        return empty
    design = design.take(pair.rows)
    first, second = map(partial(estimator.heritability, design), pair.z, pair.n, settings)
    shared = estimator.covariance(design, pair.z, pair.n, (first, second), settings[2])
    product, n = pair.z[0] * pair.z[1], np.sqrt(pair.n[0] * pair.n[1])
    details: dict[str, Any] = shared.intercept.named("intercept") | {"mean_z1z2": product.mean()}
    details |= first.intercept.named("intercept_1") | second.intercept.named("intercept_2") | run
    details |= _points(shared, design, reference.plain[pair.rows], product, n)
    return correlation_record("ldsc", traits, pair, (first, second), shared, details)
