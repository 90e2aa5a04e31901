"""A cell's replicates, each fitted with the method's defaults."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import polars as pl

import daskh2
from calibration.cells import PREVALENCE, Cell, Design
from calibration.traits import Array, cohort_of, draw_traits
from daskh2.estimators import ldsc, score_regression, sumher
from daskh2.estimators.liability import liability_factor

COLUMNS = ("h2", "se", "ci_low", "ci_high", "p_value", "converged", "stand_in")

_TRAITS_AT_ONCE = 100


def fit_cell(cell: Cell, replicates: int, seed: int) -> pl.DataFrame:
    """A row of `COLUMNS` for each replicate."""
    traits = draw_traits(cell.design, cell.architecture, cell.h2, replicates, seed)
    fit = _from_summaries if cell.method.name in ("ldsc", "sumher") else _from_genotypes
    return pl.DataFrame(list(fit(cell, traits, seed)), COLUMNS, orient="row")


def _from_genotypes(cell: Cell, traits: Array, seed: int) -> Iterator[tuple[float, ...]]:
    options = {"method": cell.method.name} | cell.method.options
    if cell.design.ascertained:
        options["prevalence"] = PREVALENCE
    # Traits that are fitted together share their random probes, and so their Monte Carlo error.
    size = _TRAITS_AT_ONCE if "solver" in options else traits.shape[1]
    for first in range(0, traits.shape[1], size):
        ds, batch = cohort_of(cell.design, seed).cohort.ds, traits[:, first : first + size]
        for record in daskh2.h2(ds, batch, mpheno="all", seed=first, **options):
            yield *(getattr(record, name) for name in COLUMNS[:-1]), "stand_in" in record.details


def _from_summaries(cell: Cell, traits: Array, seed: int) -> Iterator[tuple[float, ...]]:
    """What `daskh2.ldsc` and `daskh2.sumher` give, without a file for each replicate."""
    ds = cohort_of(cell.design, seed).cohort.ds
    by_ldsc, by_sumher = _references(cell.design, seed)
    factor = liability_factor(PREVALENCE, 0.5) if cell.design.ascertained else 1
    for first in range(0, traits.shape[1], _TRAITS_AT_ONCE):
        batch = traits[:, first : first + _TRAITS_AT_ONCE]
        for gwas in daskh2.gwas(ds, batch, mpheno="all", trait_type="quantitative"):
            columns = gwas.statistics.select(pl.col("BETA") / pl.col("SE"), "N")
            z, n = columns.to_numpy().T
            rows = np.flatnonzero(np.isfinite(z))
            if cell.method.name == "ldsc":
                fit = ldsc.heritability(by_ldsc.take(rows), z[rows], n[rows], ldsc.Settings())
            else:
                fit = sumher.heritability(by_sumher.take(rows), z[rows], n[rows], "additive")
            h2 = fit.total * factor
            yield h2.value, h2.se, *h2.interval, h2.p_above, fit.converged, False


@lru_cache(maxsize=2)
def _references(design: Design, seed: int) -> list[score_regression.Design]:
    models = cohort_of(design, seed)
    ds, heterozygosity = models.cohort.ds, models.cohort.counts.heterozygosity
    scores = daskh2.ldscore(ds).variant_ld_score.values.T
    tagging = daskh2.tagging(ds).variant_tagging.values.T
    total = models.build("ldak-thin").expected(heterozygosity).sum(keepdims=True)
    both = (scores, np.array([scores.shape[1]])), (tagging, total)
    return [score_regression.Design(own, scores[0], counts) for own, counts in both]
