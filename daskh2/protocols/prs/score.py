"""Applying weights to a cohort."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

import polars as pl

from daskh2.errors import InputError
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.samples import SampleList
from daskh2.io.summary.weights import Weights, WeightSource, read_weights
from daskh2.io.table_writer import write_table
from daskh2.io.traits.sample_data import SampleData
from daskh2.protocols.prs.evaluate import accuracies
from daskh2.protocols.prs.records import ScoreResults
from daskh2.protocols.prs.target import LEAST_OVERLAP, Target, score_table
from daskh2.protocols.prs.testing import Testing, check_testing, testable_traits


def score(
    genotypes: Genotypes,
    weights: WeightSource | Sequence[WeightSource],
    out: StrPath | None = None,
    *,
    pheno: SampleData | None = None,
    min_overlap: float = LEAST_OVERLAP,
    keep: SampleList | None = None,
    remove: SampleList | None = None,
    allow_absent_chunks: bool = False,
    **testing: Unpack[Testing],
) -> ScoreResults:
    """Sum each sample's copies of the effect alleles under any number of sets of weights.

    Parameters
    ----------
    weights
        Tables such as `prs` writes or returns, PGS Catalog scoring files, or PLINK's three columns.
    out
        Write ``FID``, ``IID`` and a column for each score.
    pheno
        Also evaluate each score on these traits. ``mpheno``, ``covar``, ``qcovar``, ``trait_type``
        and ``missing_code`` are as in `reml`.
    min_overlap
        Refuse a score of whose variants the genotypes have less than this share.
    keep, remove, allow_absent_chunks
        See `select`.
    prevalence
        Of a disease in the population: gives R2 on the scale of liability.
    pcs
        Principal components to add to the covariates: 10, or fewer in under 200 samples.
    training, training_ids
        The genotypes from which the weights were learnt, or a list of those samples, or both.
        Samples that are among them, or are their close relatives, are refused.
    drop_overlap
        Leave such samples out of the evaluation instead.

    Returns
    -------
    A record for each score, then one for each score and trait. ``scores`` holds the table.
    """
    check_testing(pheno, testing)
    sources = [weights] if isinstance(weights, str | os.PathLike | pl.DataFrame) else weights
    if not len(sources):
        raise InputError("Give at least one file of weights.")
    sets = _named_apart([read_weights(source) for source in sources])
    target = Target.open(genotypes, keep, remove, allow_absent_chunks)
    traits = [] if pheno is None else testable_traits(target, pheno, testing)
    scores, records = target.score(sets, min_overlap)
    names, results = [record.score for record in records], ScoreResults(records)
    results += accuracies(dict(zip(names, scores.T)), traits, testing.get("prevalence"))
    results.scores = score_table(target.samples, names, scores)
    if out is not None:
        write_table(out, results.scores)
    return results.warned()


def _named_apart(sets: list[Weights]) -> list[Weights]:
    """A name that is taken gets a number."""
    seen = Counter(["FID", "IID"])

    def unique(name: str) -> str:
        seen[name] += 1
        return name if seen[name] == 1 else unique(f"{name}_{seen[name]}")

    return [
        replace(
            each, values=each.values.rename({name: unique(name) for name in each.values.columns})
        )
        for each in sets
    ]
