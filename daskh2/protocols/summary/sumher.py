"""Heritability, enrichment, model choice and genetic correlation by SumHer."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np
import polars as pl

from daskh2.errors import InputError
from daskh2.estimators import sumher as estimator
from daskh2.estimators.block_regression import block_edges
from daskh2.estimators.score_regression import Regression
from daskh2.estimators.sumher import INFLATIONS
from daskh2.io.atomic import StrPath, path_list
from daskh2.io.summary.sumstats import Sumstats
from daskh2.io.summary.tagging import DECIMALS
from daskh2.protocols.summary.correlations import GeneticCorrelation, Pair
from daskh2.protocols.summary.gwas_traits import (
    Trait,
    TraitOptions,
    load_traits,
    singly_and_in_pairs,
)
from daskh2.protocols.summary.munge import INFO_MIN, well_measured, well_sampled
from daskh2.protocols.summary.tagging_reference import Tagged, load_taggings
from daskh2.results import Component, Heritability, Results
from daskh2.threads import meanwhile

_PAIR_BLOCKS = 200


def sumher(
    sumstats: StrPath | Sequence[StrPath],
    *,
    tagging: StrPath | Sequence[StrPath],
    inflation: str = "additive",
    alphas: Sequence[float] | None = None,
    explained_max: float | None = None,
    n_blocks: int | None = None,
    keep_palindromic: bool = False,
    info_min: float = INFO_MIN,
    maf_min: float = 0,
    n_min: float = 0,
    **options: Unpack[TraitOptions],
) -> Results[Heritability | GeneticCorrelation]:
    """The heritability of each GWAS under each model, then the genetic correlation of each pair.

    Parameters
    ----------
    sumstats
        One file or several, raw or munged.
    tagging
        A tagging file. Several are compared by AIC, on the variants that they share and with the
        first one's weights. From a file with several alphas, alpha is estimated.
    inflation
        What stands for confounding: ``"additive"``, ``"multiplicative"`` or ``"none"``.
    alphas
        The alpha of each block of categories, for a file such as LDAK's BLD-LDAK-Lite+Alpha that
        does not name them.
    explained_max
        Drop the variants that explain at least this share of the variance.
    n_blocks
        Take SEs from a jackknife of so many blocks. By default those of one trait come from the
        likelihood's curvature, and those of a pair from 200 blocks.
    keep_palindromic
        Keep A/T and C/G variants in pairs, trusting that all files are on one strand.
    info_min, maf_min, n_min
        As in `munge`.
    **options
        The liability scale, variants to leave out, and how to read the files: see `ldsc`.
    """
    if inflation not in INFLATIONS:
        raise InputError(f"--inflation is one of {', '.join(INFLATIONS)}, not '{inflation}'.")

    def clean(gwas: Sumstats) -> Sumstats:
        gwas = well_measured(gwas, info_min, maf_min)
        if explained_max is not None:
            explained = pl.col("z") ** 2 / (pl.col("z") ** 2 + pl.col("n"))
            gwas = gwas.without(
                {f"explains {explained_max:g} of the variance": explained >= explained_max}
            )
        return well_sampled(gwas, n_min) if n_min else gwas

    with meanwhile(partial(load_taggings, path_list(tagging), alphas)) as loaded:
        traits = load_traits(sumstats, lambda: loaded()[0], clean, options)
    _, files = loaded()
    if len(traits) > 1 and any(len(models) > 1 for models in files):
        raise InputError("A genetic correlation needs a tagging file with one alpha.")

    def single(index: int) -> list[Heritability]:
        return _compared([_best(traits[index], models, inflation, n_blocks) for models in files])

    def correlations(first: int, second: int) -> list[GeneticCorrelation]:
        pair = Pair.of(traits[first], traits[second], keep_palindromic)
        return [
            pair.too_few("sumher") or _correlation(pair, model, inflation, n_blocks or _PAIR_BLOCKS)
            for (model,) in files
        ]

    n_scores = sum(len(model.categories) for models in files for model in models)
    return singly_and_in_pairs(traits, n_scores, single, correlations)


def _best(trait: Trait, models: list[Tagged], inflation: str, n_blocks: int | None) -> Heritability:
    """The fit of the likeliest of one file's models."""
    rows = trait.rows
    z, n = trait.z[rows], trait.n[rows]
    edges = None if n_blocks is None else block_edges(len(rows), n_blocks)
    fits = []
    for model in models:
        design = model.design.take(rows)
        design.refuse_collinear(model.categories, DECIMALS, inflation != "none")
        fits.append(estimator.heritability(design, z, n, inflation, edges))
    model, regression = max(zip(models, fits), key=lambda each: each[1].log_likelihood)
    coverage = len(rows) / len(trait.z)
    flags = [f"The GWAS covers only {coverage:.0%} of the tagging."] if coverage < 0.8 else []
    details: dict[str, Any] = {"model": model.name, "inflation": inflation, "n_blocks": n_blocks}
    details |= _inflation(regression, inflation)
    if len(models) > 1:
        alphas = np.array([each.alpha for each in models])
        likelihoods = np.array([each.log_likelihood for each in fits])
        alpha = estimator.peak(alphas, likelihoods)
        profile = {"alpha": alphas.tolist(), "log_likelihood": likelihoods.tolist()}
        details |= alpha.named("alpha") | {"alpha_profile": profile}
        flags += ["The best alpha is at the end of those tried."] * math.isnan(alpha.se)
    parameters = len(model.categories) + (inflation != "none") + (len(models) > 1)
    details["aic"] = 2 * parameters - 2 * regression.log_likelihood
    details["null_log_likelihood"] = estimator.null_log_likelihood(z, design.credit, inflation)
    return trait.record(
        "sumher",
        regression,
        z,
        n,
        log_likelihood=regression.log_likelihood,
        components=_components(regression, model, trait.scale_factor),
        variants=f"{model.size:,} reference variants",
        flags=flags,
        details=details,
    )


def _inflation(regression: Regression, inflation: str, suffix: str = "") -> dict[str, float]:
    if inflation == "none":
        return {}
    name = "intercept" if inflation == "additive" else "scaling"
    return regression.intercept.named(name + suffix)


def _compared(records: list[Heritability]) -> list[Heritability]:
    if len(records) > 1:
        least = min(record.details["aic"] for record in records)
        for record in records:
            record.method = f"sumher:{record.details['model']}"
            record.details["delta_aic"] = record.details["aic"] - least
    return records


def _components(regression: Regression, model: Tagged, factor: float) -> list[Component]:
    """Each category's heritability is that of its members, whatever else they belong to."""
    fit, totals, components = regression.fit, regression.totals, []
    for index, name in enumerate(model.categories):
        h2, portion = regression.taus @ model.sums[:, index], model.members[index] / model.size
        details = (regression.coefficient(index) * factor).named("coefficient")
        if len(model.categories) > 1 and portion:
            gap = fit.estimate(h2 - portion * totals if portion < 1 else 0 * h2)
            details |= regression.enrichment(h2, portion)
            details |= {"enrichment_z": gap.z, "enrichment_p": gap.p_two_sided}
        own = fit.estimate(h2) * factor
        components.append(Component(name=name, h2=own.value, se=own.se, details=details))
    return components


def _correlation(pair: Pair, model: Tagged, inflation: str, n_blocks: int) -> GeneticCorrelation:
    design, edges = model.design.take(pair.rows), block_edges(len(pair.rows), n_blocks)
    first, second = (
        estimator.heritability(design, z, n, inflation, edges) for z, n in zip(pair.z, pair.n)
    )
    shared = estimator.covariance(design, pair.z, pair.n, (first, second), edges)
    details: dict[str, Any] = {"model": model.name, "inflation": inflation, "n_blocks": n_blocks}
    details |= shared.intercept.named("overlap")
    details |= _inflation(first, inflation, "_1") | _inflation(second, inflation, "_2")
    return pair.record("sumher", (first, second), shared, details)
