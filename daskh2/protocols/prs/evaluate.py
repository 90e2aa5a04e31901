"""Applying weights to a cohort, and measuring how well scores predict."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from daskh2.errors import InputError, examples
from daskh2.estimators.liability import check_prevalence
from daskh2.estimators.prs.accuracy import Array, Baseline, auc, liability_r2
from daskh2.io.atomic import StrPath, check_writable
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.samples import (
    FAMILY_COLUMNS,
    INDIVIDUAL_COLUMNS,
    SampleList,
    Samples,
    choose_samples,
    samples_of,
)
from daskh2.io.summary.weights import Weights, WeightSource, read_weights
from daskh2.io.table_writer import write_table
from daskh2.io.tables import read_table
from daskh2.io.traits.phenotypes import Trait, TraitOptions, checked, load_traits
from daskh2.io.traits.sample_data import SampleData, join_table
from daskh2.messages import quiet
from daskh2.protocols.cohort import Cohort, load_cohort
from daskh2.protocols.prs.overlap import without_training
from daskh2.protocols.prs.records import Accuracy, ScoreResults
from daskh2.protocols.prs.target import LEAST_OVERLAP, Target, score_table
from daskh2.provenance import recorded

PCS = 10

_SAMPLES_PER_PC = 20


class Testing(TraitOptions, total=False):
    """The keyword arguments of an evaluation in genotyped samples; `score` describes them."""

    prevalence: float | None
    pcs: int
    training: Genotypes | None
    training_ids: SampleList | None
    drop_overlap: bool


@recorded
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
    if out is not None:
        check_writable(out)
    check_testing(pheno, testing)
    sources = [weights] if isinstance(weights, str | os.PathLike | pl.DataFrame) else weights
    if not len(sources):
        raise InputError("Give at least one file of weights.")
    sets = _named_apart([read_weights(source) for source in sources])
    target = Target.open(genotypes, keep, remove, allow_absent_chunks)
    traits = [] if pheno is None else testable_traits(target, pheno, testing)
    scores, records = target.score(sets, min_overlap)
    names, results = [record.score for record in records], ScoreResults(records)
    results += [
        accuracy(*pair, trait, testing.get("prevalence"))
        for trait in traits
        for pair in zip(names, scores.T)
    ]
    results.scores = score_table(target.samples, names, scores)
    if out is not None:
        write_table(out, results.scores)
    return results.warned()


@recorded
def evaluate(
    scores: StrPath | pl.DataFrame,
    pheno: SampleData,
    *,
    prevalence: float | None = None,
    keep: SampleList | None = None,
    remove: SampleList | None = None,
    **options: Unpack[TraitOptions],
) -> ScoreResults:
    """Measure how well scores predict traits, beyond the covariates.

    Parameters
    ----------
    scores
        A table with a header: sample IDs, and a column for each score.
    prevalence, keep, remove, **options
        As in `score`.
    """
    check_testing(pheno, {"prevalence": prevalence})
    if isinstance(scores, pl.DataFrame):
        families = scores["FID"].to_list() if "FID" in scores else None
        samples, data = (
            Samples.of(scores["IID"].to_list(), families, source="scores"),
            scores.to_dict(),
        )
    else:
        table = read_table(data := scores)  # type: ignore[assignment]
        samples = samples_of(table, table.find(*FAMILY_COLUMNS), table.require(*INDIVIDUAL_COLUMNS))
    joined = join_table(samples, data, "scores", "score")
    traits = load_traits(samples, pheno, chosen=choose_samples(samples, keep, remove), **options)
    # PLINK writes counts and the trait beside its scores.
    others = ("PHENO", "CNT", "ALLELE_CT", "NAMED_ALLELE_DOSAGE_SUM", "DENOM")
    names = [
        name for name in joined.columns if not (joined.is_text(name) or name.startswith(others))
    ]
    if not names:
        raise InputError(f"{joined.table.path} has no score among {examples(joined.columns)}.")
    columns = {name: joined.aligned(joined.numbers(name)) for name in names}
    return ScoreResults(
        accuracy(*pair, trait, prevalence) for trait in traits for pair in columns.items()
    ).warned()


def check_testing(pheno: SampleData | None, testing: Testing) -> None:
    if unknown := testing.keys() - Testing.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {examples(sorted(unknown))}")
    if pheno is None and (idle := [name for name, value in testing.items() if value is not None]):
        raise InputError(
            f"--{idle[0].replace('_', '-')} is for evaluating a score, which needs --pheno."
        )
    if (prevalence := testing.get("prevalence")) is not None:
        check_prevalence(prevalence)


def testable_traits(target: Target, pheno: SampleData, testing: Testing) -> list[Trait]:
    """The traits in the samples on which a score may be judged, with their covariates."""
    reading: Any = {
        name: value for name, value in testing.items() if name in TraitOptions.__annotations__
    }
    traits = load_traits(target.samples, pheno, unfiltered=target.unfiltered, **reading)
    training = testing.get("training"), testing.get("training_ids")
    traits = without_training(target, traits, *training, testing.get("drop_overlap", False))
    if count := usable_pcs(traits, testing.get("pcs", PCS)):
        with quiet():
            return with_components(load_cohort(target.ds), traits, count)
    return traits


def usable_pcs(traits: Sequence[Trait], wanted: int) -> int:
    if wanted < 0:
        raise InputError(f"--pcs cannot be negative ({wanted}).")
    return min(
        wanted, *(len(trait.rows) // _SAMPLES_PER_PC for trait in traits if not trait.problem)
    )


def with_components(cohort: Cohort, traits: Sequence[Trait], count: int) -> list[Trait]:
    from daskh2.protocols.preparation.components import cohort_components

    found = cohort_components(cohort, count)
    return checked(trait.adjusted_for(found.vectors, found.names) for trait in traits)


def accuracy(name: str, column: Array, trait: Trait, prevalence: float | None) -> Accuracy:
    """Of a score that has a value, or NaN, for each of the trait's cohort."""
    if not trait.problem and np.isnan(column[trait.rows]).any():
        (trait,) = checked([trait.without(np.isnan(column), f"no value for {name}")])
    record = Accuracy(
        score=name, trait=trait.name, n=0, flags=[*trait.flags], dropped_samples=trait.dropped
    )
    if trait.problem:
        return replace(record, flags=[f"{trait.name} was not analysed: {trait.problem}."])
    design, values = trait.design(), column[trait.rows]
    baseline = Baseline(trait.values, design.matrix)
    r = baseline.correlation(values)
    record.n, record.covariates, record.covariates_r2 = len(values), design.names[1:], baseline.r2
    record.correlation, record.r2, record.p_value = float(r), float(r**2), baseline.p_value(r)
    record.ci_low, record.ci_high = baseline.interval(values)
    record.deciles = baseline.deciles(values)
    if r < 0 and record.ci_low > 0:
        record.flags.append(
            f"{name} predicts {trait.name} in reverse. Check how the trait and the alleles are coded."
        )
    if trait.binary:
        record.n_cases, record.nagelkerke_r2 = int(trait.values.sum()), baseline.nagelkerke(values)
        record.auc, record.auc_se = auc(values, trait.values == 1)
    if prevalence is not None and not trait.binary:
        record.flags.append(f"{trait.name} is not binary, so --prevalence does not apply to it.")
    elif prevalence is not None:
        record.prevalence, observed = prevalence, (record.r2, record.ci_low, record.ci_high)
        record.liability_r2, *record.liability_ci = (
            liability_r2(r2, prevalence, trait.values.mean()) for r2 in observed
        )
    return record


def _named_apart(sets: list[Weights]) -> list[Weights]:
    """A name that is taken gets a number."""
    seen = Counter(["FID", "IID"])

    def unique(name: str) -> str:
        seen[name] += 1
        return name if seen[name] == 1 else unique(f"{name}_{seen[name]}")

    return [replace(each, names=[*map(unique, each.names)]) for each in sets]
