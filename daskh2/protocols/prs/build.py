"""From a GWAS and a panel to weights; with a target cohort, on to scores and their accuracy."""

import os
from typing import Any, Unpack

import numpy as np
import polars as pl

from daskh2.errors import InputError
from daskh2.estimators.prs.accuracy import Array, Baseline
from daskh2.io.atomic import StrPath, atomic
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.samples import SampleList, is_listed
from daskh2.io.summary.ld_store import is_ld_store
from daskh2.io.summary.sumstats import Reading, read_sumstats
from daskh2.io.summary.weights import Weights
from daskh2.io.table_writer import write_draft
from daskh2.io.traits.phenotypes import Trait, checked
from daskh2.io.traits.sample_data import SampleData
from daskh2.keywords import check_keywords, split_keywords
from daskh2.messages import log
from daskh2.model import Model
from daskh2.protocols.cohort import Filters, Mask, load_cohort
from daskh2.protocols.ld.ld_matrices import open_ld
from daskh2.protocols.ld.ld_source import LDSource
from daskh2.protocols.models import ModelOptions, Models
from daskh2.protocols.prs.evaluate import accuracies
from daskh2.protocols.prs.job import Job, Settings
from daskh2.protocols.prs.methods import METHODS, Candidates, check_settings
from daskh2.protocols.prs.overlap import checked_against_gwas
from daskh2.protocols.prs.records import Candidate, Fit, ScoreResults
from daskh2.protocols.prs.target import Target, score_table
from daskh2.protocols.prs.testing import Testing, check_testing, testable_traits
from daskh2.protocols.prs.training import lay_over

LEAST_MAF = 0.01


class PrsOptions(Settings, Reading, Filters, ModelOptions, Testing, total=False):
    """All the further keyword arguments of `prs`."""


def prs(
    sumstats: StrPath,
    panel: Genotypes,
    out: StrPath | None = None,
    *,
    method: str = "ldpred2-auto",
    model: str | Model | None = None,
    target: Genotypes | None = None,
    target_keep: SampleList | None = None,
    pheno: SampleData | None = None,
    tune: SampleList | None = None,
    all_weights: bool = False,
    seed: int = 0,
    **options: Unpack[PrsOptions],
) -> ScoreResults:
    """Make the weights of a polygenic score from a GWAS.

    Parameters
    ----------
    panel
        Genotypes of the GWAS's ancestry, or a store that `ld_store` wrote.
    out
        Write the weights here and, with a target, its scores to ``out.scores``.
    method
        ``ct``, ``sblup``, ``ldpred2-grid``, ``ldpred2-auto`` or ``sbayesr``.
    model
        A heritability model as the prior. The options of `h2` that change a model apply.
    target, target_keep
        Genotypes to score, and which of their samples. Only variants that they have are used.
    pheno
        A trait in the target, on which the score is evaluated. ``ct`` and ``ldpred2-grid`` choose
        their setting in half of the families and are tested in the others.
    tune
        The samples to choose in, in place of that half.
    all_weights
        Add a column of weights for every setting.
    seed
        Of the samplers, and of the split into halves.
    window_kb, window_cm, window_variants
        By default 250 kb for ``ct``, and otherwise 3 cM or, without a map, 3,000 kb; less
        for a panel of under 1,000 samples.
    clump_r2, thresholds
        For ``ct``: 0.1, and eleven limits on P from 5e-8 to 1.
    h2
        In place of the estimate by LD score regression.
    ld_shrink
        What correlations are multiplied by; 0.95.
    raw_ld
        Take the panel's LD as exact, as other programs do. By default it is tapered to zero at the
        window's edge, and its sampling error is allowed for.
    grid_p, sparse
        For ``ldpred2-grid``: the shares of causal variants, and whether unlikely effects are zero.
    chains, burn_in, sweeps
        30, 500 and 200 for ``ldpred2-auto``; 4, 1,000 and 1,000 for ``sbayesr``; 50 and 100 at
        each point of the grid.
    **options
        Those of `read_sumstats`; those of `select`, for the panel, with ``maf`` 0.01 by default;
        and those of an evaluation, as in `score`.

    Returns
    -------
    A record of the fit, one for each setting if there are several, and one of the accuracy.
    ``weights`` and ``scores`` hold the tables.
    """
    check_keywords(options, PrsOptions)
    settings, reading, filters, modelling, testing = (
        split_keywords(options, kind)[0]
        for kind in (Settings, Reading, Filters, ModelOptions, Testing)
    )
    model = "gcta" if model is None and modelling else model
    check_settings(method, settings | {"model": model})
    check_testing(pheno, testing)
    if target is None and (pheno is not None or target_keep is not None):
        raise InputError("--pheno and --target-keep need --target, the genotypes to score.")
    tuned = pheno is not None and method in ("ct", "ldpred2-grid")
    if tune is not None and not tuned:
        raise InputError("--tune needs --pheno, and --method ct or ldpred2-grid.")

    gwas = read_sumstats(sumstats, **reading)
    cohort = None if target is None else Target.open(target, target_keep)
    trait = None if cohort is None or pheno is None else _only_trait(cohort, pheno, testing)
    tuning = _tuning_samples(trait, tune, seed) if trait and tuned else None
    source, prior, unwanted = _panel(panel, model, modelling, {"maf": LEAST_MAF} | filters)
    training = lay_over(gwas, source, cohort, unwanted)
    del gwas, source  # which may be ten times as large as what they share
    if cohort and trait and testing.get("training") is None and testing.get("training_ids") is None:
        trait = checked_against_gwas(cohort, trait, training)

    job = Job(training, prior, settings, seed, whole_grid=tuned or all_weights)
    found = METHODS[method].run(job)
    values, candidates = found.effects, _candidates(found)
    values *= training.scale[:, None]
    choice, chosen_by, results = found.choice, found.chosen_by, ScoreResults()
    if cohort:
        sets = pl.DataFrame(values, orient="row")
        scores, _ = cohort.score([Weights("the weights", training.variants, sets)])
        uses = {}
        if trait and tuning is not None and len(candidates) > 1:
            choice = _tuned(candidates, scores, trait.without(~tuning, "", quiet=True))
            chosen_by = f"its R2 in {tuning.sum():,} tuning samples"
            trait = trait.without(tuning, "used for tuning", quiet=True)
            uses["used_for"] = np.select(
                [tuning, ~np.isnan(trait.column)], ["tuning", "testing"], "NA"
            )
        table = score_table(cohort.samples, ["score"], scores[:, [choice]])
        results.scores = table.with_columns(**uses)
        if trait:
            results += accuracies({method: scores[:, choice]}, [trait], testing.get("prevalence"))
    candidates[choice].chosen = True
    fit = Fit(
        method=method,
        trait=training.gwas.trait,
        setting=found.labels[choice] or None,
        chosen_by=chosen_by,
        n_variants=candidates[choice].n_variants,
        file=str(out) if out else None,
        flags=job.flags + convergence_flags(found.facts[choice]),
        details=job.details | {"seed": seed, "dropped_variants": training.gwas.dropped},
        **found.facts[choice],
    )
    columns = {"weight": values[:, choice]}
    if len(candidates) > 1:
        log.info(f"Chose {fit.setting}, by {chosen_by}.")
        results[:0] = candidates
        if all_weights:
            columns |= {f"weight_{label}": column for label, column in zip(found.labels, values.T)}
    results.insert(0, fit)
    results.weights = weight_table(training.variants, columns)
    if out is not None:
        _write(out, results.weights, results.scores)
    results.warned()
    fit.flags += training.gwas.flags  # logged as they arose
    return results


def weight_table(variants: pl.DataFrame, columns: dict[str, Any]) -> pl.DataFrame:
    """The variants that have any weight."""
    table = variants.with_columns(**columns).cast({pl.Float64: pl.Float32})
    return table.filter(pl.any_horizontal(pl.col(name) != 0 for name in columns))


def convergence_flags(facts: dict[str, Any]) -> list[str]:
    if facts.get("converged", True):
        return []
    return [
        f"The chains have not mixed (R-hat of h2 is {facts['rhat']:.2f}). The weights can be used, "
        "but h2 and the number of causal variants are rough; raise --burn-in and --sweeps."
    ]


def _panel(
    panel: Genotypes, model: str | Model | None, options: ModelOptions, filters: Any
) -> tuple[LDSource, Model | None, dict[str, Mask]]:
    """The panel's LD, the model on its variants, and those that the model leaves out."""
    if model is None:
        return open_ld(panel, **filters), None, {}
    if isinstance(panel, str | os.PathLike) and is_ld_store(panel):
        raise InputError(f"{panel} holds stored LD, but a heritability model needs genotypes.")
    models = Models(load_cohort(panel, **filters), panel, **options)
    prior = models.resolve(model)
    return models.source, prior, {"no weight in the model": ~prior.used()[models.source["row"]]}


def _write(out: StrPath, weights: pl.DataFrame, scores: pl.DataFrame | None) -> None:
    tables = {out: weights} | ({} if scores is None else {f"{out}.scores": scores})
    with atomic(*tables) as drafts:
        for draft, table in zip(drafts, tables.values()):
            write_draft(draft, table)


def _only_trait(cohort: Target, pheno: SampleData, testing: Testing) -> Trait:
    if len(traits := testable_traits(cohort, pheno, testing)) > 1:
        raise InputError("prs takes one trait; daskh2 score evaluates its weights on several.")
    return traits[0]


def _tuning_samples(trait: Trait, listed: SampleList | None, seed: int) -> Mask:
    """Half of the samples, in whole families, whatever their order."""
    samples, tuning = trait.samples, np.zeros(len(trait.samples), bool)
    if listed is not None:
        tuning[trait.rows] = is_listed(samples, listed)[trait.rows]
    else:
        families, individuals = (
            ids[trait.rows].astype(str) for ids in (samples.family, samples.individual)
        )
        names, sizes = np.unique(families, return_counts=True)
        cohorts = names[(sizes > len(families) / 10) | (names == "0")]  # such IDs are no families
        keys = np.char.add(
            np.char.add(families, " "), np.where(np.isin(families, cohorts), individuals, "")
        )
        _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        order = np.random.default_rng(seed).permutation(len(sizes))
        tuning[trait.rows] = np.isin(group, order[np.cumsum(sizes[order]) <= len(group) / 2])
    for half, use in ((tuning, "testing"), (~tuning, "tuning")):
        checked([trait.without(half, f"not among those for {use}", quiet=True)])
    return tuning


def _candidates(found: Candidates) -> list[Candidate]:
    sizes, thresholds = np.count_nonzero(found.effects, axis=0).tolist(), found.thresholds
    return [
        Candidate(
            setting=label, n_variants=sizes[k], threshold=thresholds[k] if thresholds else None
        )
        for k, label in enumerate(found.labels)
    ]


def _tuned(candidates: list[Candidate], scores: Array, trait: Trait) -> int:
    """Note how each candidate does in the trait's samples, and give the best."""
    baseline, scores = Baseline(trait.values, trait.design().matrix), scores[trait.rows]
    r = baseline.correlation(scores)
    added = baseline.t(baseline.correlation(np.diff(scores, axis=1, prepend=0)))
    for candidate, correlation, z in zip(candidates, r.tolist(), added.tolist()):
        candidate.tuning_r2, candidate.z_added = correlation**2, candidate.threshold and z
    return int(np.argmax([each if it.n_variants else -np.inf for each, it in zip(r, candidates)]))
