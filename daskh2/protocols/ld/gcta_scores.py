"""GCTA's LD scores, of each variant and of its region, on which GREML-LDMS stratifies."""

from itertools import pairwise
from typing import Unpack

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from daskh2.band import Stops, starts_of
from daskh2.errors import InputError
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.sources import subset
from daskh2.io.table_writer import write_table
from daskh2.protocols.cohort import Filters, load_cohort
from daskh2.protocols.ld.ld_source import LDSource, Window
from daskh2.reductions.ld import sums_and_maxima

Vector = NDArray[np.float64]

BLOCK_KB, REGION_KB = 10_000, 200
_WIDEST_GAP = 1_000_000


def gcta_ldscore(
    genotypes: Genotypes,
    *,
    block_kb: float = BLOCK_KB,
    region_kb: float = REGION_KB,
    adjust: bool = False,
    out: StrPath | None = None,
    **filters: Unpack[Filters],
) -> xr.Dataset:
    """The genotypes with GCTA's ``variant_ld_score`` and ``variant_regional_ld_score``.

    Parameters
    ----------
    block_kb
        Variants are partners if they share a block of this length, or the bridge between the
        middles of two blocks.
    region_kb
        The length over which scores are averaged, by way of its mean number of variants.
    adjust
        Subtract from each r2 what sampling noise adds, (1 - r2) / (n - 2).
    out
        Write GCTA's table to ``out.score.ld``.
    **filters
        See `select`.
    """
    if not region_kb > 0:
        raise InputError(f"A region must be longer than 0 kb, not {region_kb}.")
    cohort = load_cohort(genotypes, **filters)
    source = LDSource.of(cohort)
    stops = block_stops(source, block_kb)
    sums, maxima = sums_and_maxima(source.correlations, stops)
    partners = stops - starts_of(stops) - 1
    if adjust:
        sums -= (partners - sums) / (source.n_samples - 2)
    regional = regional_scores(source, 1 + sums, region_kb)
    if out:
        table = source.table("variant_id", "chromosome", "position", "frequency")
        table.columns = ["SNP", "chr", "bp", "freq"]
        table = table.with_columns(
            mean_rsq=sums / np.maximum(partners, 1),
            snp_num=partners,
            max_rsq=maxima,
            ldscore_SNP=1 + sums,
            ldscore_region=regional,
        )
        write_table(f"{out}.score.ld", table, separator=" ", decimals=8)
    return subset(cohort.ds, variants=source["row"]).assign(
        variant_ld_score=("variants", 1 + sums), variant_regional_ld_score=("variants", regional)
    )


def block_stops(source: LDSource, block_kb: float) -> Stops:
    """The window in which partners share one of GCTA's blocks or bridges."""
    position, reach = source["position"], source.stops(Window(block_kb))
    gaps = np.append(np.flatnonzero(np.diff(position) > _WIDEST_GAP) + 1, len(source))
    reach = np.minimum(reach, gaps[np.searchsorted(gaps, np.arange(len(source)), "right")])
    stops = np.empty_like(reach)
    for first, last in pairwise(source.chromosome_edges):
        edges = _pieces(reach, first, last)
        if len(edges) > 2 and position[last - 1] - position[edges[-2]] <= 500 * block_kb:
            edges = np.delete(edges, -2)
        stops[first:last] = np.repeat(edges[1:], np.diff(edges))
        for start, end in pairwise(_bridges(edges)):
            stops[start:end] = np.maximum(stops[start:end], end)
    return stops


def regional_scores(source: LDSource, scores: Vector, region_kb: float) -> Vector:
    """The mean score of each variant's run of variants, averaged with that of its bridge.

    A run holds as many variants as ``region_kb`` does on average. Unlike GCTA's, no bridge joins
    two chromosomes, and the shortest runs have their own mean.
    """
    reach, chromosomes = source.stops(Window(region_kb)), list(pairwise(source.chromosome_edges))
    sizes = np.concatenate([np.diff(_pieces(reach, *ends)) for ends in chromosomes])
    run = 1 + int(sizes[sizes >= 3].mean() if sizes.max() >= 3 else sizes.mean())
    regional = np.empty(len(scores))
    for first, last in chromosomes:
        edges = np.append(np.arange(first, last, run), last)
        regional[first:last] = _means(scores, edges)
        if len(bridges := _bridges(edges)) > 1:
            spanned = slice(bridges[0], bridges[-1])
            regional[spanned] = (regional[spanned] + _means(scores, bridges)) / 2
    return regional


def _pieces(reach: Stops, first: int, last: int) -> Stops:
    """The edges of pieces, each of which opens at the first variant out of the last one's reach."""
    edges = [first]
    while edges[-1] < last:
        edges.append(reach[edges[-1]])
    return np.array(edges)


def _bridges(edges: Stops) -> Stops:
    """The edges of bridges: just after the middle of each piece."""
    return (edges[:-1] + edges[1:] - 1) // 2 + 1


def _means(values: Vector, edges: Stops) -> Vector:
    """For each variant between the first edge and the last, the mean of its piece."""
    sizes = np.diff(edges)
    return np.repeat(np.add.reduceat(values[: edges[-1]], edges[:-1]) / sizes, sizes)
