"""Genotypes and traits, loaded and joined for an analysis."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io import dataset
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes, open_for_analysis
from daskh2.io.relatedness.kinship import Kinship, read_kinship
from daskh2.io.resume import remembered
from daskh2.io.samples import Samples
from daskh2.io.sources import Index
from daskh2.io.traits.covariates import Covariate, read_covariates
from daskh2.io.traits.phenotypes import Trait, TraitOptions, checked, load_traits, restricted
from daskh2.io.traits.sample_data import SampleData, join_table
from daskh2.keywords import split_keywords
from daskh2.messages import quiet
from daskh2.protocols.cohort import Cohort, load_cohort, sample_filters
from daskh2.protocols.heritability.fits.records import check_scale
from daskh2.protocols.preparation.components import cohort_components

_FEW_SAMPLES = 3000
_FEW_VARIANTS = 50_000


@dataclass(frozen=True)
class Study:
    cohort: Cohort
    """Everyone who passes the filters. They give the allele frequencies and LD."""
    genome: Callable[[], Cohort]
    """The same, or with all autosomes if ``cohort`` has a small part. It shows ancestry and kin."""
    rows: Index
    """The positions in the cohort of the samples that the traits lie on."""
    traits: list[Trait]
    environments: dict[str, NDArray[np.float64]]
    """Factors that may interact with the genotypes."""
    dc: int | None = None
    """The model of dosage compensation on X."""
    kinship: Kinship | None = None
    """A table of the only pairs that may be close, by their places among ``rows``."""

    def principal_components(self, count: int) -> Callable[[Sequence[Trait]], list[Trait]]:
        """Find the cohort's components, and return the function that adds them to traits."""
        if not count:
            return list
        found = remembered(["components", count], lambda: cohort_components(self.genome(), count))
        columns = found.vectors[self.rows]
        return lambda traits: checked(trait.adjusted_for(columns, found.names) for trait in traits)


def open_study(
    genotypes: Genotypes,
    pheno: SampleData,
    gxe: SampleData | None = None,
    prevalence: float | None = None,
    dc: int | None = None,
    kinship: StrPath | None = None,
    /,
    **options: Any,
) -> Study:
    """Load with these filters and trait options. Faults in tables show before genotypes are read."""
    trait_options, filters = split_keywords(options, TraitOptions)
    ds = open_for_analysis(genotypes, filters)
    everyone = dataset.samples(ds)
    table = None if kinship is None else read_kinship(kinship)
    chosen = sample_filters(everyone, filters)
    traits = load_traits(everyone, pheno, chosen=chosen, **trait_options)
    check_scale(traits, prevalence)
    factors = [] if gxe is None else _environments(everyone, gxe)
    for factor in factors:
        traits = [t.without(np.isnan(factor.values), f"no value for {factor.name}") for t in traits]
    if factors:
        traits = checked(replace(t, covariates=[*t.covariates, *factors]) for t in traits)

    cohort, places = load_cohort(ds, chosen, **filters), np.flatnonzero(chosen[0])
    if dc is not None and "X" not in cohort.chromosome:
        raise InputError("--dc applies to the X chromosome; include it with --chr all.")
    rows = np.flatnonzero(np.any([~np.isnan(trait.column[places]) for trait in traits], axis=0))
    # Where it costs little, relatedness is judged in everyone, whichever traits were asked for.
    if len(places) <= max(1.25 * len(rows), _FEW_SAMPLES):
        rows = np.arange(len(places))
    environments = {factor.name: factor.values[places[rows]] for factor in factors}
    genome = cache(partial(_genome, ds, cohort, filters))
    table = table and table.among(cohort.samples[rows])
    return Study(cohort, genome, rows, restricted(traits, places[rows]), environments, dc, table)


def _genome(ds: xr.Dataset, cohort: Cohort, filters: dict[str, Any]) -> Cohort:
    """A region's components are its haplotypes, and strangers who share one would pass for kin."""
    size, narrowing = cohort.ds.sizes["variants"], ("chr", "extract", "max_maf")
    few = size < _FEW_VARIANTS or 2 * len(set(cohort.chromosome)) < ds.sizes.get("contigs", 0)
    if (
        few
        and 2 * size < ds.sizes["variants"]
        and any(filters.get(k) is not None for k in narrowing)
    ):
        with quiet(), suppress(InputError):  # there may be no autosome
            whole = load_cohort(ds, **{k: v for k, v in filters.items() if k not in narrowing})
            if whole.ds.sizes["variants"] > 2 * size:
                return whole
    return cohort


def _environments(samples: Samples, gxe: SampleData) -> list[Covariate]:
    joined = join_table(samples, gxe, "gxe", "environment")
    factors = read_covariates(joined, factors=True, missing_code=-9)
    for factor in factors:
        if len(factor.levels or ()) < 2:
            raise InputError(
                f"{joined.table.path}: {factor.name} must be a factor with two levels or more."
            )
    return factors
