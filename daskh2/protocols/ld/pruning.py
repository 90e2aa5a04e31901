"""Choosing variants that are not in LD with one another: pruning, and LDAK's thinning."""

from typing import Unpack

import numpy as np
import polars as pl
import xarray as xr
from numpy.typing import NDArray

from daskh2.band import Stops
from daskh2.errors import InputError
from daskh2.io.atomic import StrPath, atomic
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.sources import subset
from daskh2.messages import log
from daskh2.protocols.cohort import Cohort, Filters, Mask, load_cohort
from daskh2.protocols.ld.ld_source import ROUNDING, LDSource, Window
from daskh2.reductions.ld import clump, strong_pairs

PRUNE_R2, PRUNE_WINDOW = 0.2, Window(1000)
THIN_R2, THIN_WINDOW = 0.98, Window(100)

_FIRST_REACH = 256
"""Dense variants are first pruned among this many neighbours, which leaves few for the rest."""


def ld_prune(
    genotypes: Genotypes,
    *,
    r2: float = PRUNE_R2,
    window_kb: float | None = None,
    window_cm: float | None = None,
    window_variants: int | None = None,
    out: StrPath | None = None,
    **filters: Unpack[Filters],
) -> xr.Dataset:
    """The genotypes at variants of which no two in a window have an r2 above ``r2``.

    Commoner variants are kept first.

    Parameters
    ----------
    window_kb, window_cm, window_variants
        The window on either side of a variant; by default 1,000 kb.
    out
        Write the IDs of the variants kept and left to ``out.prune.in`` and ``out.prune.out``.
    **filters
        See `select`.
    """
    window = PRUNE_WINDOW.unless(window_kb, window_cm, window_variants)
    cohort = load_cohort(genotypes, **filters)
    source = LDSource.of(cohort)
    return _chosen(cohort, source, pruned(source, r2, window), out and f"{out}.prune")


def thin(
    genotypes: Genotypes,
    *,
    r2: float = THIN_R2,
    window_kb: float | None = None,
    window_cm: float | None = None,
    window_variants: int | None = None,
    out: StrPath | None = None,
    **filters: Unpack[Filters],
) -> xr.Dataset:
    """The genotypes at the variants that LDAK's thinning keeps.

    Of two variants in a window with an r2 of ``r2`` or more, the earlier is left out.

    Parameters
    ----------
    window_kb, window_cm, window_variants
        The window on either side of a variant; by default 100 kb.
    out
        Write the IDs of the variants kept and left to ``out.in`` and ``out.out``.
    **filters
        See `select`.
    """
    window = THIN_WINDOW.unless(window_kb, window_cm, window_variants)
    cohort = load_cohort(genotypes, **filters)
    source = LDSource.of(cohort)
    return _chosen(cohort, source, thinned(source, r2, window), out)


def pruned(source: LDSource, r2: float, window: Window) -> Mask:
    """Which variants pruning keeps."""
    _check_threshold(r2)
    stops, reach = source.stops(window), _FIRST_REACH
    kept = np.ones(len(source), bool)
    while True:
        rows = np.flatnonzero(kept)
        whole, own = np.cumsum(kept)[stops[rows] - 1], np.arange(len(rows))
        near = np.minimum(whole, own + reach)
        table = pl.DataFrame({"own": own, "maf": source["maf"][rows]})
        order = table.sort("maf", descending=True, maintain_order=True)["own"].to_numpy()
        kept[rows] = clump(source.correlations.take(rows), near, order, r2 + ROUNDING) == own
        if np.array_equal(near, whole):
            break
        reach *= 8
    log.info(f"Pruning at r2 {r2:g} within {window} kept {kept.sum():,} of {len(kept):,} variants.")
    return kept


def thinned(source: LDSource, r2: float, window: Window) -> Mask:
    """Which variants LDAK's thinning keeps. Above 25 kb, it thins within 10 kb first."""
    _check_threshold(r2)
    if (usual := np.median(source["call_rate"]) ** 2) < r2:
        log.warning(
            f"Missing calls bring the r2 of identical variants down to about {usual:.3f}, so "
            f"thinning at {r2:g} keeps most of them. Lower the threshold, or impute first."
        )
    stops = source.stops(window)
    offsets, later = strong_pairs(source.correlations, stops, max(r2 - ROUNDING, ROUNDING))
    pairs = np.array([np.arange(len(source), dtype=later.dtype).repeat(np.diff(offsets)), later])
    kept = np.ones(len(source), bool)
    if window.unit == "kb" and window.size > 25:
        _thin_once(kept, pairs, source.stops(Window(10)))
    _thin_once(kept, pairs, stops)
    log.info(
        f"Thinning at r2 {r2:g} within {window} kept {kept.sum():,} of {len(kept):,} variants."
    )
    return kept


def _thin_once(kept: Mask, pairs: NDArray[np.int32], stops: Stops) -> None:
    """Of each pair of survivors drop the earlier, or as in LDAK the later if j + k % 2 == 1."""
    first, second = pairs
    first, second = pairs[:, kept[first] & kept[second] & (second < stops[first])]
    rank = np.cumsum(kept) - 1
    leading = np.searchsorted(rank[first], 2)
    for j, k in zip(first[:leading], second[:leading]):
        if kept[j] and kept[k]:
            kept[k if rank[j] + rank[k] % 2 == 1 else j] = False
    kept[first[leading:][kept[second[leading:]]]] = False


def _check_threshold(r2: float) -> None:
    if not 0 < r2 <= 1:
        raise InputError(f"An r2 threshold must be above 0 and at most 1, not {r2}.")


def _chosen(cohort: Cohort, source: LDSource, kept: Mask, out: StrPath | None) -> xr.Dataset:
    if out:
        with atomic(f"{out}.in", f"{out}.out") as drafts:
            for draft, mask in zip(drafts, (kept, ~kept)):
                source.table("variant_id").filter(mask).write_csv(
                    draft, include_header=False, quote_style="never"
                )
    return subset(cohort.ds, variants=np.sort(source["row"][kept]))
