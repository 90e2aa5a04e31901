"""BayesR on genotypes: weights, heritability and the number of causal variants."""

from typing import Any, Unpack

import numpy as np
import xarray as xr

from daskh2 import runtime
from daskh2.errors import InputError
from daskh2.estimators.liability import liability_factor
from daskh2.estimators.prs import chains as sampling
from daskh2.estimators.prs.accuracy import Array, Baseline
from daskh2.estimators.prs.evidence import Individuals
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.sources import subset
from daskh2.io.table_writer import write_table
from daskh2.io.traits.phenotypes import Trait, TraitOptions
from daskh2.io.traits.sample_data import SampleData
from daskh2.keywords import split_keywords
from daskh2.model import Model
from daskh2.protocols.cohort import Cohort, Filters, load_cohort
from daskh2.protocols.ld.ld_source import LDSource
from daskh2.protocols.models import ModelOptions, Models
from daskh2.protocols.preparation.gwas import analysed_samples
from daskh2.protocols.prs.build import convergence_flags, weight_table
from daskh2.protocols.prs.job import facts_of, run_chains
from daskh2.protocols.prs.records import Fit, ScoreResults
from daskh2.protocols.prs.testing import PCS, usable_pcs, with_components
from daskh2.protocols.prs.training import DESCRIBED, expected_heritability, regressed, usual_window
from daskh2.reductions.blocks import variant_bytes, whole_block
from daskh2.reductions.products import GenotypeMatrix
from daskh2.reductions.scheduling import compute
from daskh2.results import Heritability


class BayesROptions(TraitOptions, Filters, ModelOptions, total=False):
    """The keyword arguments of `load_traits`, `select` and `Models`."""


def bayesr(
    genotypes: Genotypes,
    pheno: SampleData,
    out: StrPath | None = None,
    *,
    model: str | Model = "gcta",
    pcs: int = PCS,
    prevalence: float | None = None,
    chains: int = 4,
    burn_in: int = 1000,
    sweeps: int = 1000,
    seed: int = 0,
    **options: Unpack[BayesROptions],
) -> ScoreResults:
    """Fit all variants at once, with effects from a mixture of normals (Moser et al. 2015).

    Parameters
    ----------
    out
        Write the weights, as `prs` does.
    model
        A heritability model as the prior.
    pcs
        Principal components to add to the covariates.
    prevalence
        Of a disease: gives h2 on the scale of liability.
    chains, burn_in, sweeps, seed
        The sampler's chains, and the sweeps of each that are discarded and then averaged.
    **options
        Those of `reml` that read a trait, of `select`, and of `h2` that change a model.

    Returns
    -------
    The heritability, with a 95% credible interval, then a record of the fit. ``weights`` holds
    the table.
    """
    modelling, filters = split_keywords(options, ModelOptions)
    cohort, trait = _study(genotypes, pheno, pcs, filters)
    if prevalence is not None and not trait.binary:
        raise InputError(f"{trait.name} is not binary, so --prevalence does not apply.")
    factor = 1 if prevalence is None else liability_factor(prevalence, trait.values.mean())
    models = Models(cohort, genotypes, **modelling)
    prior = models.resolve(model)
    source = models.source.take(prior.used()[models.source["row"]])
    ds = subset(cohort.ds, variants=source["row"])
    runtime.require_memory(
        len(source) * (2 * variant_bytes(ds) + 1000),
        "Holding all the genotypes for BayesR",
        "use fewer variants",
    )
    baseline, deviation = Baseline(trait.values, trait.design().matrix), source["variance"] ** 0.5
    standardised = baseline.residuals / baseline.residuals.std()
    shares = sampling.Shares(_shares(prior, source, ds, standardised))
    (block,) = compute([whole_block(ds)], "Reading genotypes")
    mean = 2 * source["frequency"]
    evidence = Individuals.of(block, mean, deviation, standardised, baseline.basis)
    starts = [sampling.BayesR(h2) for h2 in np.linspace(0, 1, chains + 2)[1:-1]]
    if not (found := [*filter(None, run_chains(evidence, shares, starts, burn_in, sweeps, seed))]):
        raise InputError(f"The chains diverged for {trait.name}, so there are no weights.")
    chain = sampling.pooled(found)
    facts, h2 = facts_of(chain), chain.h2 * factor
    details = {"chains": chains, "chains_diverged": chains - len(found)}
    details |= {"burn_in": burn_in, "sweeps": sweeps, "seed": seed}
    (low, high), n_causal = (
        np.quantile(each, [0.025, 0.975]).tolist() for each in (h2, chain.n_causal)
    )
    heritability = Heritability(
        method="bayesr",
        trait=trait.name,
        n=len(trait.rows),
        h2=float(h2.mean()),
        se=float(h2.std()),
        ci_low=low,
        ci_high=high,
        converged=facts["converged"],
        scale="observed" if prevalence is None else "liability",
        prevalence=prevalence,
        constrained=True,
        n_variants=len(source),
        variants=f"{len(source):,} variants of {source.name}",
        flags=[*trait.flags, *convergence_flags(facts)],
        details={"n_causal": facts["n_causal"], "n_causal_ci": n_causal},
    )
    fit = Fit(
        method="bayesr",
        trait=trait.name,
        n_variants=len(source),
        file=str(out) if out else None,
        details=details,
        **facts,
    )
    results = ScoreResults([heritability, fit])
    weights = chain.effects * baseline.residuals.std() / deviation
    results.weights = weight_table(source.table(*DESCRIBED), {"weight": weights})
    if out is not None:
        write_table(out, results.weights)
    return results.warned()


def _study(genotypes: Genotypes, pheno: SampleData, pcs: int, options: Any) -> tuple[Cohort, Trait]:
    """The genotypes of the samples that have the trait."""
    reading, filters = split_keywords(options, TraitOptions)
    ds, traits = analysed_samples(genotypes, pheno, filters, reading)
    if len(traits) > 1:
        raise InputError("bayesr takes one trait at a time.")
    cohort = load_cohort(ds, **filters)
    count = usable_pcs(traits, pcs)
    return cohort, (with_components(cohort, traits, count) if count else traits)[0]


def _shares(model: Model, source: LDSource, ds: xr.Dataset, trait: Array) -> Array:
    """Several components are weighed by regression on the cohort's own association tests."""
    expected = expected_heritability(model, source)
    if expected.shape[1] == 1:
        return expected[:, 0] / expected.mean()
    sums = GenotypeMatrix(ds, 2 * source["frequency"], columns=1).times(trait[:, None])[:, 0]
    z, n = sums / np.sqrt(len(trait) * source["variance"]), np.full(len(source), float(len(trait)))
    return regressed(source, usual_window(source), z, n, expected).shares
