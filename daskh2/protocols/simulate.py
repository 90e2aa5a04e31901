"""Cohorts and traits whose heritability is known."""

from dataclasses import replace
from pathlib import Path
from statistics import NormalDist
from typing import Any, Unpack

import numpy as np
import polars as pl
import xarray as xr
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io import dataset
from daskh2.io.atomic import StrPath, one_set
from daskh2.io.genotypes.formats import Genotypes, open_genotypes
from daskh2.io.genotypes.plink_writer import fileset
from daskh2.io.sources import subset
from daskh2.io.table_writer import write_table
from daskh2.messages import log, quiet
from daskh2.protocols.cohort import Filters, load_cohort
from daskh2.protocols.convert import convert
from daskh2.reductions.population import FAMILY_SIZE, Population
from daskh2.reductions.products import GenotypeMatrix
from daskh2.runtime import require_memory

_BYTES_PER_VARIANT, _BYTES_PER_SAMPLE = 180, 2500
_TRUTH = ["sample_trait", "sample_genetic_value", "variant_effect"]


def simulate(
    out: StrPath | None = None,
    *,
    samples: int = 2000,
    variants: int = 20_000,
    seed: int = 0,
    families: int = 0,
    populations: int = 1,
    fst: float = 0.01,
    missing: float = 0.003,
    spacing_kb: float = 8,
    sequenced: bool = False,
    sample_prevalence: float | None = None,
    overwrite: bool = False,
    **trait_options: Any,
) -> xr.Dataset:
    """Simulate genotypes with LD, and traits on them.

    The genotypes are lazy, so a cohort of any size takes little memory.

    Parameters
    ----------
    out
        A PLINK prefix, or a store if it ends in ``.zarr``. Beside either go ``PREFIX.pheno`` and
        the true effects, ``PREFIX.effects``.
    families
        Families of two parents and two children among the samples.
    populations, fst
        Populations of equal size, and how far their allele frequencies have drifted apart.
    missing
        The share of calls that are missing.
    spacing_kb
        The mean distance between variants.
    sequenced
        Mostly rare variants, as in sequence data, in place of an array's.
    sample_prevalence
        With ``prevalence``: sample cases of the first trait to make up this share of the cohort.
    overwrite
        Replace earlier files of those names.
    **trait_options
        ``h2``, ``traits``, ``causal``, ``alpha``, ``rg``, ``prevalence`` and ``max_maf`` (of causal
        variants), as in `simulate_traits`.

    Returns
    -------
    The genotypes, with the variables of `simulate_traits`.
    """
    _require(samples >= 2 and variants >= 1, "at least 2 samples and 1 variant")
    _require(0 <= FAMILY_SIZE * families <= samples, f"{FAMILY_SIZE} samples for each family")
    _require(0 <= missing <= 0.5 and 0 <= fst < 1, "missing in [0, 0.5] and fst in [0, 1)")
    _require(
        populations >= 1 and 0.001 <= spacing_kb <= 1e6,
        "a population, and a spacing of 1 bp to 1 Gb",
    )
    _require(seed >= 0, "a seed that is not negative")
    if out is not None:
        _check_output(str(out), overwrite)
    size = samples
    if sample_prevalence is not None:
        prevalence = trait_options.get("prevalence") or 0
        _require(bool(prevalence) and not families, "a prevalence and no families to sample cases")
        _require(
            0 < sample_prevalence < 1 and 0 < prevalence < 1, "shares of cases between 0 and 1"
        )
        pools = (sample_prevalence / prevalence, (1 - sample_prevalence) / (1 - prevalence))
        size = int(max(pools) * (samples + 8 * (samples / min(sample_prevalence, 0.5)) ** 0.5))
    width = 8 * trait_options.get("traits", 1)
    needed = (_BYTES_PER_VARIANT + width) * variants + (_BYTES_PER_SAMPLE + 4 * width) * size
    require_memory(needed, f"Simulating {size:,} people at {variants:,} variants")
    population = Population(
        size=size,
        people=np.arange(size),
        n_variants=variants,
        seed=seed,
        families=families,
        populations=populations,
        fst=fst,
        missing=0,  # traits come from the true genotypes
        spacing=round(1000 * spacing_kb),
        sequenced=sequenced,
    )
    with quiet():
        truth = simulate_traits(population.dataset(), seed=seed, **trait_options)[_TRUTH]
    people = population.people
    if sample_prevalence is not None:
        people = _ascertain(truth.sample_trait.values[:, 0] == 2, samples, sample_prevalence, seed)
    ds = replace(population, people=people, missing=missing).dataset()
    ds = ds.assign(truth.isel(samples=people))
    if out is not None:
        write_simulation(ds, str(out))
    return ds


def simulate_traits(
    genotypes: Genotypes,
    *,
    h2: float = 0.5,
    traits: int = 1,
    causal: int = 2000,
    alpha: float = -1,
    rg: float = 0,
    prevalence: float | None = None,
    seed: int = 0,
    **filters: Unpack[Filters],
) -> xr.Dataset:
    """Simulate traits of variance 1 on any genotypes.

    Parameters
    ----------
    h2
        The variance of the genetic values, exactly. Noise is drawn with variance ``1 - h2``.
    traits, rg
        How many traits, and the expected correlation of their effects.
    causal
        How many variants are drawn to have effects; all, if there are fewer.
    alpha
        A causal variant's expected share of h2 goes with ``(2p(1 - p)) ** (1 + alpha)``.
    prevalence
        Make this share of the population cases (2, controls 1). ``h2`` is then the liability's.
    **filters
        The variants that may be causal, as in `select`.

    Returns
    -------
    The genotypes with ``sample_trait``, ``sample_genetic_value`` and ``variant_effect`` (per copy
    of allele 1), each along ``traits``.
    """
    _require(0 <= h2 <= 1 and -1 <= rg <= 1, "h2 in [0, 1] and rg in [-1, 1]")
    _require(traits >= 1 and causal >= 1, "at least one trait and one causal variant")
    _require(abs(alpha) <= 10, "alpha in [-10, 10]")
    _require(rg >= 0 or traits <= 2, "at most two traits for a negative rg")
    _require(prevalence is None or 0 < prevalence < 1, "a prevalence between 0 and 1")
    rng = np.random.default_rng([seed, 3])
    ds = open_genotypes(genotypes)
    numbered = ds.assign(variant_number=("variants", np.arange(ds.sizes["variants"])))
    if not filters:  # only the causal variants need be read
        numbered = subset(numbered, variants=_draw(rng, ds.sizes["variants"], causal))
    cohort = load_cohort(numbered, **filters)
    _require(cohort.ds.sizes["samples"] == ds.sizes["samples"], "filters on variants only")
    cohort = cohort.take(_draw(rng, cohort.ds.sizes["variants"], causal))

    shared, own = np.split(rng.standard_normal((len(cohort.chromosome), 1 + traits)), [1], axis=1)
    effects = (
        abs(rg) ** 0.5 * shared * np.sign(rg) ** np.arange(traits) + (1 - abs(rg)) ** 0.5 * own
    )
    effects *= cohort.counts.heterozygosity[:, None] ** (alpha / 2)
    centred = GenotypeMatrix(cohort.ds, 2 * cohort.counts.frequency, columns=traits)
    values = centred.transposed_times(effects)
    scale = h2**0.5 / np.maximum(values.std(axis=0), 1e-300)
    trait = values * scale + (1 - h2) ** 0.5 * rng.standard_normal(values.shape)
    if prevalence is not None:
        trait = 1.0 + (trait > -NormalDist().inv_cdf(prevalence))
    every_effect = np.zeros((ds.sizes["variants"], traits))
    every_effect[cohort.ds.variant_number.values] = effects * scale
    return ds.assign(
        sample_trait=(("samples", "traits"), trait),
        sample_genetic_value=(("samples", "traits"), values * scale),
        variant_effect=(("variants", "traits"), every_effect),
    ).assign_coords(traits=[f"trait{index + 1}" for index in range(traits)])


def _require(condition: bool, need: str) -> None:
    if not condition:
        raise InputError(f"A simulation needs {need}.")


def _draw(rng: np.random.Generator, available: int, count: int) -> NDArray[np.integer]:
    return np.sort(rng.choice(available, min(count, available), replace=False))


def _ascertain(case: NDArray[np.bool_], size: int, share: float, seed: int) -> NDArray[np.integer]:
    rng, cases = np.random.default_rng([seed, 4]), round(size * share)
    quotas = ((np.flatnonzero(case), cases), (np.flatnonzero(~case), size - cases))
    _require(all(len(pool) >= n for pool, n in quotas), "more causal variants to sample cases")
    return np.sort(np.concatenate([pool[_draw(rng, len(pool), n)] for pool, n in quotas]))


def _outputs(out: str) -> tuple[str, str]:
    """The store or ``.bed`` file, and the prefix of the tables."""
    if (store := out.rstrip("/")).endswith(".zarr"):
        return store, store.removesuffix(".zarr")
    prefix = out.removesuffix(".bed")
    return f"{prefix}.bed", prefix


def _check_output(out: str, overwrite: bool) -> None:
    """A real cohort's files have the same names."""
    genotypes, prefix = _outputs(out)
    paths = [*(fileset(genotypes) if genotypes.endswith(".bed") else [Path(genotypes)])]
    for path in (*paths, Path(f"{prefix}.pheno"), Path(f"{prefix}.effects")):
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists already. Give --overwrite to replace it.")


@one_set()
def write_simulation(ds: xr.Dataset, out: str) -> None:
    (genotypes, prefix), names = _outputs(out), list(ds.traits.values)
    convert(ds.drop_dims("traits"), genotypes, overwrite=True)
    ids = dataset.samples(ds)
    values = ds.sample_trait.values
    pheno = pl.DataFrame(
        values.astype(int) if np.all(values % 1 == 0) else values, names, orient="row"
    )
    pheno = pl.DataFrame({"FID": list(ids.family), "IID": list(ids.individual)}).hstack(pheno)
    # Without a header GCTA and LDAK read the file too.
    write_table(f"{prefix}.pheno", pheno, header=False, decimals=6)
    causal = ds.variant_effect.values.any(axis=1)
    effects = {
        "variant_id": dataset.given_ids(ds).filter(causal),
        "effect_allele": dataset.alleles(ds).to_series(1).filter(causal),
    } | dict(zip(names, ds.variant_effect.values[causal].T))
    write_table(f"{prefix}.effects", pl.DataFrame(effects))
    log.info(f"Wrote {prefix}.pheno and {prefix}.effects.")
