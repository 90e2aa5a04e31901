"""Heritability, enrichment, model choice and genetic correlation by SumHer."""

import math
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from itertools import chain, combinations
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import polars as pl

from daskh2.errors import InputError
from daskh2.estimators import sumher as estimator
from daskh2.estimators.block_regression import Array, block_edges, refuse_collinear
from daskh2.estimators.sumher import INFLATIONS, Design, Regression
from daskh2.io.atomic import StrPath, path_list
from daskh2.io.summary.alleles import Rows, match_variants
from daskh2.io.summary.sumstats import Sumstats
from daskh2.io.summary.tagging import DECIMALS, Tagging, read_tagging
from daskh2.protocols.summary.correlations import GeneticCorrelation, correlation_record, too_few
from daskh2.protocols.summary.gwas_traits import Trait, TraitOptions, load_traits, pair_of
from daskh2.protocols.summary.munge import INFO_MIN, well_measured, well_sampled
from daskh2.provenance import recorded
from daskh2.results import Component, Heritability, Results
from daskh2.threads import in_threads

_PAIR_BLOCKS = 200


@dataclass(frozen=True)
class _Model:
    """The categories of one tagging file, or of one alpha in it."""

    name: str
    alpha: float | None
    categories: list[str]
    scores: Array
    sums: Array
    members: Array
    size: int

    def design(self, rows: Rows, credit: Array) -> Design:
        return Design(self.scores.take(rows, axis=1), credit[rows], np.diag(self.sums))


@dataclass(frozen=True)
class _Reference:
    variants: pl.DataFrame
    credit: Array
    files: list[list[_Model]]


@recorded
def sumher(
    sumstats: StrPath | Sequence[StrPath],
    *,
    tagging: StrPath | Sequence[StrPath],
    inflation: str = "additive",
    alphas: Sequence[float] | None = None,
    cutoff: float | None = None,
    n_blocks: int | None = None,
    allow_ambiguous: bool = False,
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
    cutoff
        Drop the variants that explain at least this share of the variance.
    n_blocks
        Take SEs from a jackknife of so many blocks. By default those of one trait come from the
        likelihood's curvature, and those of a pair from 200 blocks.
    allow_ambiguous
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
        if cutoff is not None:
            explained = pl.col("z") ** 2 / (pl.col("z") ** 2 + pl.col("n"))
            gwas = gwas.without({f"explains {cutoff:g} of the variance": explained >= cutoff})
        return well_sampled(gwas, n_min) if n_min else gwas

    with ThreadPoolExecutor(1) as pool:  # reads the tagging while the first GWAS is read
        loading = pool.submit(copy_context().run, _load_reference, path_list(tagging), alphas)
        traits = load_traits(sumstats, lambda: loading.result().variants, clean, options)
    reference = loading.result()

    def single(trait: Trait) -> list[Heritability]:
        fits = [_best(trait, models, reference, inflation, n_blocks) for models in reference.files]
        return _compared(fits)

    def correlations(pair: tuple[Trait, Trait]) -> list[GeneticCorrelation]:
        settings = (reference.credit, inflation, n_blocks or _PAIR_BLOCKS, allow_ambiguous)
        return [_correlation(pair, models[0], *settings) for models in reference.files]

    if len(traits) > 1 and any(len(models) > 1 for models in reference.files):
        raise InputError("A genetic correlation needs a tagging file with one alpha.")
    singles = in_threads(single, traits)
    pairs = in_threads(correlations, list(combinations(traits, 2)))
    return Results([*chain(*singles), *chain(*pairs)])


def _load_reference(paths: list[StrPath], alphas: Sequence[float] | None) -> _Reference:
    """Likelihoods compare only on the same variants with the same weights."""
    if not paths:
        raise InputError("No tagging file was given.")
    files = [read_tagging(path) for path in paths]
    first = files[0]
    rows = np.full((len(files), len(first.variants)), -1)
    rows[0] = np.arange(len(first.variants))
    for path, other, into in zip(paths[1:], files[1:], rows[1:]):
        if _apart(first.variants, other.variants):
            raise InputError(
                f"{path} and {paths[0]} are of different chromosomes. Several tagging files are "
                "models to compare; make one file for the whole genome."
            )
        names = (str(path), str(paths[0]))
        match = match_variants(other.variants, first.variants, palindromic="keep", names=names)
        into[match.reference_rows] = match.rows
    if len(files) > 1:
        rows = rows[:, (rows >= 0).all(axis=0)]
        files = [replace(each, scores=each.scores[own]) for each, own in zip(files, rows)]
        first = replace(
            first, variants=first.variants[rows[0]], overcounting=first.overcounting[rows[0]]
        )
    models = [_models(each, path, alphas) for each, path in zip(files, paths)]
    return _Reference(first.variants, 1 / np.maximum(first.overcounting, 1), models)


def _apart(*tables: pl.DataFrame) -> bool:
    """Whether two tables of variants are known to share no chromosome."""
    first, second = (
        set(each.get_column("chromosome", default=pl.Series()).unique()) for each in tables
    )
    return bool(first and second) and first.isdisjoint(second)


def _models(tagging: Tagging, path: StrPath, alphas: Sequence[float] | None) -> list[_Model]:
    """One model, or one for each alpha in ascending order."""
    labels = [_label(name) for name in tagging.names]
    given = [alpha for alpha, _ in labels]
    if alphas is not None:
        if not len(alphas) or len(labels) % len(alphas):
            raise InputError(
                f"The {len(labels)} categories of {path} are not {len(alphas)} blocks."
            )
        given = np.repeat(np.array(alphas, float), len(labels) // len(alphas)).tolist()
    name = re.sub(r"(\.tagging)?(\.gz)?$", "", Path(path).name)
    models = []
    for alpha in sorted(set(given), key=lambda value: value or 0):
        own = np.flatnonzero([value == alpha for value in given])
        block = slice(own[0], own[-1] + 1) if np.ptp(own) < len(own) else own
        categories = [labels[index][1] for index in own]
        sums, members = tagging.sums[np.ix_(own, own)], tagging.members[own]
        scores = tagging.scores.T[block]
        models.append(
            _Model(name, alpha, categories, scores, sums, members, tagging.n_heritability)
        )
    return models


def _label(name: str) -> tuple[float | None, str]:
    """The alpha and the category in a column name such as ``alpha=-0.25:Base``."""
    match = re.fullmatch(r"alpha=(-?[\d.]+(?:e-?\d+)?):(.*)", name)
    return (float(match[1]), match[2]) if match else (None, name)


def _best(
    trait: Trait, models: list[_Model], reference: _Reference, inflation: str, n_blocks: int | None
) -> Heritability:
    """The fit of the likeliest of one file's models."""
    rows = trait.rows
    z, n = trait.z[rows], trait.n[rows]
    edges = None if n_blocks is None else block_edges(len(rows), n_blocks)
    fits = []
    for model in models:
        design = model.design(rows, reference.credit)
        refuse_collinear(design.scores, model.categories, DECIMALS, inflation != "none")
        fits.append(estimator.heritability(design, z, n, inflation, edges))
    model, regression = max(zip(models, fits), key=lambda each: each[1].log_likelihood)
    flags = [] if regression.converged else ["The fit did not converge."]
    if len(rows) < 0.8 * len(reference.variants):
        flags.append(
            f"The GWAS covers only {len(rows) / len(reference.variants):.0%} of the tagging."
        )
    details: dict[str, Any] = {"model": model.name, "inflation": inflation, "n_blocks": n_blocks}
    details |= _inflation(regression, inflation)
    if len(models) > 1:
        alphas = np.array([each.alpha for each in models])
        likelihoods = np.array([each.log_likelihood for each in fits])
        alpha = estimator.peak(alphas, likelihoods)
        profile = {"alpha": alphas.tolist(), "log_likelihood": likelihoods.tolist()}
        details |= alpha.named("alpha") | {"alpha_profile": profile}
        flags += ["The best alpha is at the end of those tried."] * math.isnan(alpha.se)
    parameters = regression.fit.values.shape[1] + (len(models) > 1)
    details["aic"] = 2 * parameters - 2 * regression.log_likelihood
    details["null_log_likelihood"] = estimator.null_log_likelihood(z, design.credit, inflation)
    return trait.record(
        "sumher",
        regression.total,
        z,
        n,
        converged=regression.converged,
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
    return regression.fit.estimate(1 + regression.fit.values[:, -1]).named(name + suffix)


def _compared(records: list[Heritability]) -> list[Heritability]:
    if len(records) > 1:
        least = min(record.details["aic"] for record in records)
        for record in records:
            record.method = f"sumher:{record.details['model']}"
            record.details["delta_aic"] = record.details["aic"] - least
    return records


def _components(regression: Regression, model: _Model, factor: float) -> list[Component]:
    """Each category's heritability is that of its members, whatever else they belong to."""
    fit, totals, components = regression.fit, regression.totals, []
    for index, name in enumerate(model.categories):
        h2, portion = regression.taus @ model.sums[:, index], model.members[index] / model.size
        details = (fit.estimate(regression.taus[:, index]) * factor).named("coefficient")
        if len(model.categories) > 1 and portion:
            share = fit.estimate(h2 / totals)
            gap = fit.estimate(h2 - portion * totals if portion < 1 else 0 * h2)
            details |= {"share_of_variants": portion} | share.named("share")
            details |= (share * (1 / portion)).named("enrichment")
            details |= {"enrichment_z": gap.z, "enrichment_p": gap.p_two_sided}
        own = fit.estimate(h2) * factor
        components.append(Component(name=name, h2=own.value, se=own.se, details=details))
    return components


def _correlation(
    traits: tuple[Trait, Trait],
    model: _Model,
    credit: Array,
    inflation: str,
    n_blocks: int,
    allow_ambiguous: bool,
) -> GeneticCorrelation:
    pair = pair_of(*traits, keep_palindromic=allow_ambiguous)
    if empty := too_few("sumher", traits, pair):
        return empty
    design, edges = model.design(pair.rows, credit), block_edges(len(pair.rows), n_blocks)
    first, second = (
        estimator.heritability(design, z, n, inflation, edges) for z, n in zip(pair.z, pair.n)
    )
    shared = estimator.covariance(design, pair.z, pair.n, (first, second), edges)
    details: dict[str, Any] = {"model": model.name, "inflation": inflation, "n_blocks": n_blocks}
    details |= shared.fit.estimate(shared.fit.values[:, -1] / shared.scaling).named("overlap")
    details |= _inflation(first, inflation, "_1") | _inflation(second, inflation, "_2")
    converged = first.converged and second.converged and shared.converged
    return correlation_record("sumher", traits, pair, (first, second), shared, details, converged)
