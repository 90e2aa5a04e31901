"""Approximately independent blocks of LD."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Unpack

import numpy as np
import polars as pl

from daskh2.estimators.block_regression import Array
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.sources import Index
from daskh2.io.table_writer import write_table
from daskh2.loci.estimators.cuts import cut_blocks
from daskh2.loci.findings import LocusRecord
from daskh2.loci.tasks import Locus
from daskh2.protocols.cohort import Filters
from daskh2.protocols.ld.ld_matrices import open_ld
from daskh2.protocols.ld.ld_source import LDSource, VariantList
from daskh2.reductions import ld
from daskh2.results import Results

Panels = Sequence[tuple[LDSource, Index]]
"""Sources of LD, each with the places of its variants in a list of them all."""

BLOCK_KB, BLOCK_VARIANTS = 3000, 5000

_CROSSING_BASES, _CROSSING_VARIANTS = 1_000_000, 500


@dataclass(kw_only=True)
class Block(LocusRecord):
    crossing_r2: float
    """The sum of r2, beyond chance, between this block and the one before."""


def ld_blocks(
    panel: Genotypes,
    out: StrPath | None = None,
    *,
    block_kb: float = BLOCK_KB,
    block_variants: int = BLOCK_VARIANTS,
    **filters: Unpack[Filters],
) -> Results[Block]:
    """Cut the genome into approximately independent blocks.

    Parameters
    ----------
    out
        Write a BED file, in which the blocks of a chromosome meet halfway between their variants.
    block_kb, block_variants
        A stretch is cut, where the least LD crosses, until it is within both limits.
    """
    loci, crossing = block_loci(open_ld(panel, **filters), block_kb, block_variants)
    blocks = Results(
        Block(**at.described(), crossing_r2=r2) for at, r2 in zip(loci, crossing.tolist())
    )
    if out:
        start, end = pl.col("start"), pl.col("end")
        bed = pl.DataFrame(block.row() for block in blocks).select(
            pl.col("chromosome").alias("#chromosome"),
            start=((start + end.shift(1).over("chromosome")) // 2).fill_null(0),
            end=((end + start.shift(-1).over("chromosome")) // 2).fill_null(end),
        )
        write_table(out, bed)
    return blocks


def block_loci(
    source: VariantList, kb: float, most: int, panels: Panels = ()
) -> tuple[list[Locus], Array]:
    """Blocks that cover the variants, and the sum of r2 that crosses the start of each."""
    position, spans = source["position"], list(pairwise(source.chromosome_edges))
    whole = all(b - a <= most and position[b - 1] - position[a] <= 1000 * kb for a, b in spans)
    if not panels and isinstance(source, LDSource):
        panels = [(source, np.arange(len(source)))]
    crossing = _crossing(len(source), () if whole else panels)
    loci = [
        Locus.of(source, np.arange(start + first, start + last))
        for start, end in spans
        for first, last in pairwise(
            cut_blocks(crossing[start:end], position[start:end], 1000 * kb, most)
        )
    ]
    return loci, crossing[[locus.rows[0] for locus in loci]]


def _crossing(size: int, panels: Panels) -> Array:
    """For each variant, the sum of r2 between those before it and the rest, beyond chance."""
    opened = np.zeros(size + 1)
    for source, places in panels:
        position, stops = source["position"], np.arange(len(source)) + 1 + _CROSSING_VARIANTS
        for start, end in pairwise(source.chromosome_edges):
            own = position[start:end]
            near = start + np.searchsorted(own, own + _CROSSING_BASES, "right")
            stops[start:end] = np.minimum(stops[start:end], near)
        reduce = partial(_opened, least=min(max(0.02, 20 / source.n_samples), 0.5))
        for part, sums in ld.reduce_band(
            source.correlations,
            stops,
            "Finding blocks of LD",
            reduce,
            lambda p: (p.stop - p.start,),
        ):
            opened[1 + places[part]] += sums
    return np.cumsum(opened[:-1]).round(6).clip(0)


def _opened(panels: ld.Panels, size: int, least: float) -> Array:
    """Each variant's r2 with later partners, less that with earlier ones."""
    sums = np.zeros(size)
    for panel in panels:
        squares = panel.squared()
        squares *= squares >= least
        sums[panel.rows] += squares.sum(axis=1)
        sums[panel.columns] -= squares.sum(axis=0)
    return sums
