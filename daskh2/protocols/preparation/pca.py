"""Principal component analysis, and the projection of other samples."""

from pathlib import Path
from typing import Unpack

import numpy as np
import polars as pl
import xarray as xr

from daskh2.errors import InputError
from daskh2.io import dataset
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes, open_genotypes
from daskh2.io.regions import RegionList
from daskh2.io.relatedness.pca import read_loadings, scores_dataset, with_loadings, write_pca
from daskh2.io.samples import SampleList, choose_samples
from daskh2.io.sources import Index, subset
from daskh2.io.summary.alleles import allele_codes, match_variants
from daskh2.io.summary.sumstats import tally
from daskh2.messages import log
from daskh2.protocols.cohort import Filters, Mask, load_cohort
from daskh2.protocols.ld.pruning import PRUNE_R2
from daskh2.protocols.preparation.components import LEAST_MAF, components_of, independent_variants
from daskh2.protocols.variant_table import variant_table
from daskh2.reductions.blocks import cached
from daskh2.reductions.counts import count_variants
from daskh2.reductions.products import GenotypeMatrix


def pca(
    genotypes: Genotypes,
    out: StrPath | None = None,
    *,
    pcs: int = 10,
    r2: float = PRUNE_R2,
    exclude_regions: RegionList | None = None,
    **filters: Unpack[Filters],
) -> xr.Dataset:
    """The leading principal components of the genotypes.

    Parameters
    ----------
    out
        Write ``out.eigenvec``, ``out.eigenval`` and ``out.loadings``.
    pcs
        How many.
    r2
        Prune variants until none within 1,000 kb exceed this r2; 1 keeps them all.
    exclude_regions
        BED files, spans such as ``"6:25000000-34000000"``, or ``"none"``. By default, in human
        data, the regions of long-range LD.
    **filters
        See `select`. Here ``maf`` is 0.01 by default.

    Returns
    -------
    A Dataset that can be given as ``qcovar`` or to `project`: ``sample_pc`` (each component has
    length 1), ``eigenvalue``, ``converged``, and the variants used with their ``variant_loading``.
    """
    if pcs < 1:
        raise InputError(f"--pcs must be at least 1, not {pcs}.")
    filters.setdefault("maf", LEAST_MAF)
    cohort = load_cohort(genotypes, **filters)
    found = components_of(cohort, independent_variants(cohort, None, r2, exclude_regions), pcs)
    if not len(found.values):
        raise InputError("No variant that differs between samples is left for PCA.")
    log.info(f"Eigenvalues: {', '.join(f'{value:.4g}' for value in found.values)}.")
    variants = variant_table(cohort.ds, cohort.chromosome).with_columns(
        frequency=cohort.counts.frequency
    )
    result = scores_dataset(cohort.samples, found.vectors, found.names).assign(
        eigenvalue=("components", found.values), converged=("components", found.converged)
    )
    result = with_loadings(result, variants[found.variants], found.loadings(cohort))
    if out is not None:
        write_pca(out, result)
        log.info(f"Wrote {out}.eigenvec, .eigenval and .loadings.")
    return result


def project(
    genotypes: Genotypes,
    loadings: StrPath | xr.Dataset,
    out: StrPath | None = None,
    *,
    keep: SampleList | None = None,
    remove: SampleList | None = None,
    allow_absent_chunks: bool = False,
) -> xr.Dataset:
    """Place samples on the principal components of another cohort.

    Dosages are centred at that cohort's frequencies. Each component is scaled up to make good the
    variants that these genotypes lack.

    Parameters
    ----------
    loadings
        The ``.loadings`` file of `pca`, or the Dataset that it returned.
    out
        Write ``out.eigenvec``.
    keep, remove, allow_absent_chunks
        See `select`.

    Returns
    -------
    A Dataset with ``sample_pc``, on the scale of the other cohort's.
    """
    if out is not None and Path(f"{out}.loadings").exists():
        raise InputError(
            f"{out}.eigenvec belongs to a PCA, and would be lost. Choose another --out."
        )
    variants, columns = read_loadings(loadings)
    ds = dataset.for_analysis(
        open_genotypes(genotypes, allow_absent_chunks=allow_absent_chunks, every_field=False)
    )
    ds = subset(ds, samples=choose_samples(dataset.samples(ds), keep, remove)[0])
    ds, rows, swapped = _shared_variants(variants, subset(ds, variants=~dataset.multiallelic(ds)))
    frequency, weights = variants["frequency"].to_numpy(), columns.to_numpy()
    variances = (frequency * (1 - frequency))[:, None] * weights**2
    scale = variances.sum(axis=0) / np.maximum(variances[rows].sum(axis=0), 1e-300)
    matrix = GenotypeMatrix(ds, 2 * abs(swapped - frequency[rows]), columns=columns.width)
    scores = matrix.transposed_times(weights[rows] * (1 - 2 * swapped)[:, None], "Projecting")
    result = scores_dataset(dataset.samples(ds), scores * scale, columns.columns)
    if out is not None:
        write_pca(out, result)
    return result


def _shared_variants(variants: pl.DataFrame, ds: xr.Dataset) -> tuple[xr.Dataset, Index, Mask]:
    """``ds`` at the ``variants`` that it has calls for, their rows, and whose alleles are swapped.

    Variants without variation stay: in a few samples, most are so.
    """
    source, own = dataset.source_of(ds), variant_table(ds)
    match = match_variants(variants, own, palindromic="keep", names=("The PCA", source))
    codes = allele_codes(variants[match.rows]), allele_codes(own[match.reference_rows])
    if np.any(np.sort(codes[0], axis=0) != np.sort(codes[1], axis=0)):  # the strands differ
        match = match_variants(variants, own, palindromic="drop", names=("The PCA", source))
    ds = cached(subset(ds, variants=match.reference_rows))
    called = count_variants(ds).called > 0 if len(match.rows) else np.zeros(0, bool)
    lost = {
        why: count
        for why, count in (match.dropped | {"no calls": int(np.sum(~called))}).items()
        if count
    }
    summary = f"{source} has {called.sum():,} of the PCA's {len(variants):,} variants.{tally(lost)}"
    if not called.any():
        raise InputError(summary)
    (log.info if called.sum() >= len(variants) / 2 else log.warning)(summary)
    return subset(ds, variants=called), match.rows[called], match.swapped[called]
