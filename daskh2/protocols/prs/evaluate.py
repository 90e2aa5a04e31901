"""How well scores predict traits."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Unpack

import numpy as np
import polars as pl

from daskh2.errors import InputError, examples
from daskh2.estimators.liability import check_prevalence
from daskh2.estimators.prs.accuracy import Array, Baseline, auc, liability_r2
from daskh2.io.atomic import StrPath
from daskh2.io.samples import (
    FAMILY_COLUMNS,
    INDIVIDUAL_COLUMNS,
    SampleList,
    Samples,
    choose_samples,
    samples_of,
)
from daskh2.io.tables import read_table
from daskh2.io.traits.phenotypes import Trait, TraitOptions, checked, load_traits
from daskh2.io.traits.sample_data import SampleData, join_table
from daskh2.protocols.prs.records import Accuracy, ScoreResults
from daskh2.threads import in_threads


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
    if prevalence is not None:
        check_prevalence(prevalence)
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
    return ScoreResults(accuracies(columns, traits, prevalence)).warned()


def accuracies(
    scores: Mapping[str, Array], traits: Sequence[Trait], prevalence: float | None
) -> Iterator[Accuracy]:
    """For each trait, of scores that have a value, or NaN, for each of its cohort."""
    for trait in traits:
        baseline = None if trait.problem else _baseline(trait)
        judge = partial(_accuracy, trait, baseline, prevalence)
        each = 1 if baseline is None else 4 * baseline.design.nbytes
        yield from in_threads(
            judge, list(scores.items()), each, 8 * len(trait.column) * len(scores)
        )


def _baseline(trait: Trait) -> Baseline:
    design = trait.design()
    return Baseline(trait.values, design.matrix, design.names[1:])


def _accuracy(
    trait: Trait, baseline: Baseline | None, prevalence: float | None, score: tuple[str, Array]
) -> Accuracy:
    """Scores without gaps share the trait's ``baseline``."""
    name, column = score
    if baseline and np.isnan(column[trait.rows]).any():
        (trait,) = checked([trait.without(np.isnan(column), f"no value for {name}")])
        baseline = None if trait.problem else _baseline(trait)
    if baseline is None:
        flags = [f"{trait.name} was not analysed: {trait.problem}."]
        return Accuracy(
            score=name, trait=trait.name, n=0, flags=flags, dropped_samples=trait.dropped
        )
    values = column[trait.rows]
    r = baseline.correlation(values)
    record = Accuracy(
        score=name,
        trait=trait.name,
        n=len(values),
        r2=float(r**2),
        p_value=baseline.p_value(r),
        correlation=float(r),
        covariates_r2=baseline.r2,
        covariates=list(baseline.covariates),
        deciles=baseline.deciles(values),
        flags=list(trait.flags),
        dropped_samples=trait.dropped,
    )
    record.ci_low, record.ci_high = baseline.interval(values)
    if r < 0 and record.ci_low > 0:
        record.flags.append(
            f"{name} predicts {trait.name} in reverse. Check how the trait and the alleles are coded."
        )
    if trait.binary:
        record.n_cases, record.nagelkerke_r2 = (
            int(baseline.trait.sum()),
            baseline.nagelkerke(values),
        )
        record.auc, record.auc_se = auc(values, baseline.trait == 1)
    if prevalence is not None and not trait.binary:
        record.flags.append(f"{trait.name} is not binary, so --prevalence does not apply to it.")
    elif prevalence is not None:
        record.prevalence, observed = prevalence, (record.r2, record.ci_low, record.ci_high)
        record.liability_r2, *record.liability_ci = (
            liability_r2(r2, prevalence, baseline.trait.mean()) for r2 in observed
        )
    return record
