"""Signed LD: the matrix of a region, or a band stored for the whole genome."""

import os
from pathlib import Path
from typing import Unpack

import numpy as np
import polars as pl
import xarray as xr

from daskh2.errors import InputError, examples
from daskh2.io import chromosomes
from daskh2.io.atomic import StrPath, atomic
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.regions import RegionList, inside, read_regions
from daskh2.io.summary.ld_store import is_ld_store, new_ld_store, open_ld_store
from daskh2.io.table_writer import write_draft
from daskh2.messages import log
from daskh2.protocols.cohort import Filters, load_cohort
from daskh2.protocols.ld.ld_source import LDSource, Window
from daskh2.reductions.stored_ld import FromStore, store_band

STORE_WINDOW = Window(3000)

_DESCRIBED = ("variant_id", "chromosome", "position", "effect_allele", "other_allele", "frequency")


def open_ld(panel: Genotypes, **filters: Unpack[Filters]) -> LDSource:
    """The LD of genotypes, or of a store that `ld_store` wrote.

    Of the filters (see `select`), a store takes ``chr``, ``maf`` and ``max_maf``.
    """
    if not (isinstance(panel, str | os.PathLike) and is_ld_store(panel)):
        return LDSource.of(load_cohort(panel, **filters))
    given = {name for name, value in filters.items() if value is not None}
    if unusable := sorted(given - {"chr", "maf", "max_maf"}):
        raise InputError(f"{panel} holds stored LD, to which --{unusable[0]} cannot be applied.")
    store = open_ld_store(panel)
    source = LDSource(
        store.variants.with_columns(row=np.arange(len(store.stops))),
        FromStore.whole(store.values, store.stops),
        store.n_samples,
        str(panel),
        Window(store.window_size, store.window_unit),
    )
    kept = (source["maf"] >= (filters.get("maf") or 0)) & (
        source["maf"] <= (filters.get("max_maf") or 1)
    )
    if "ALL" not in (wanted := chromosomes.parse_list(filters.get("chr") or "all")):
        kept &= source.variants["chromosome"].is_in(wanted).to_numpy()
    if not kept.any():
        raise InputError(f"No variant of {panel} passes --{' and --'.join(sorted(given))}.")
    log.info(f"{panel}: using LD within {source.stored_window} of {kept.sum():,} variants.")
    return source.take(kept)


def ld_matrix(
    panel: Genotypes,
    *,
    region: RegionList | None = None,
    out: StrPath | None = None,
    **filters: Unpack[Filters],
) -> xr.DataArray:
    """The correlations between the effect alleles of every two variants of a region.

    Parameters
    ----------
    panel
        Genotypes, or a store that `ld_store` wrote.
    region
        ``chromosome:start-end``, a BED file or ``"mhc"``. By default, all that the filters leave.
    out
        Write the matrix to ``out.ld`` and its variants to ``out.variants.tsv``.
    **filters
        See `select`.
    """
    source = open_ld(panel, **filters)
    if region is not None:
        loci = source.table("chromosome", "position")
        if not (chosen := inside(read_regions(region), *loci)).any():
            held = examples(loci["chromosome"].unique(maintain_order=True).to_list())
            raise InputError(f"{source.name} has no variant in {region} (chromosomes: {held}).")
        source = source.take(chosen)
    matrix = source.matrix(np.arange(len(source)))
    if out:
        with atomic(f"{out}.ld", f"{out}.variants.tsv") as drafts:
            write_draft(drafts[0], pl.from_numpy(matrix.T, orient="row"), header=False, decimals=6)
            write_draft(drafts[1], source.table(*_DESCRIBED))
    coords = {name: ("variants_0", source[name]) for name in _DESCRIBED}
    return xr.DataArray(matrix, coords, ("variants_0", "variants_1"), "correlation")


def ld_store(
    genotypes: Genotypes,
    out: StrPath,
    *,
    window_kb: float | None = None,
    window_cm: float | None = None,
    window_variants: int | None = None,
    overwrite: bool = False,
    **filters: Unpack[Filters],
) -> None:
    """Store the signed correlations within a window, in two bytes a pair, to use as a panel.

    Parameters
    ----------
    out
        The Zarr store to write.
    window_kb, window_cm, window_variants
        The window on either side of a variant; by default 3,000 kb.
    overwrite
        Replace an earlier store of LD.
    **filters
        See `select`.
    """
    window = STORE_WINDOW.unless(window_kb, window_cm, window_variants)
    if overwrite and not is_ld_store(out) and any(Path(out).glob("*")):
        raise InputError(f"{out} exists and holds no stored LD; it will not be replaced.")
    source = LDSource.of(load_cohort(genotypes, **filters))
    stops = source.stops(window)
    about = {"n_samples": source.n_samples, "window_size": window.size, "window_unit": window.unit}
    with new_ld_store(out, source.variants, stops, overwrite, **about) as writer:
        store_band(source.correlations, stops, writer.write, *writer.chunks)
    log.info(f"Stored {writer.shape[0]:,} correlations within {window} in {out}.")
