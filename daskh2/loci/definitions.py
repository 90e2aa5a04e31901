"""Loci: approximately independent blocks, the user's regions, or the flanks of lead variants."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypedDict, Unpack

import numpy as np
import polars as pl

from daskh2.errors import InputError, examples
from daskh2.io import chromosomes
from daskh2.io.atomic import StrPath
from daskh2.io.regions import RegionList, read_regions
from daskh2.io.sources import Index
from daskh2.io.variants import read_ids
from daskh2.loci.aligned import Inputs
from daskh2.loci.blocks import BLOCK_KB, BLOCK_VARIANTS, Panels, block_loci
from daskh2.loci.tasks import Locus
from daskh2.messages import log
from daskh2.protocols.ld.ld_source import VariantList

FLANK_KB = 500


class LocusOptions(TypedDict, total=False):
    """The keyword arguments that choose loci; `choose_loci` describes them."""

    regions: RegionList | None
    leads: StrPath | Sequence[str] | None
    flank_kb: float
    block_kb: float
    block_variants: int


class LocusInputs(Inputs, LocusOptions, total=False):
    """The keyword arguments of `read_sumstats`, `select` and `choose_loci`."""


def choose_loci(
    source: VariantList, panels: Panels = (), **options: Unpack[LocusOptions]
) -> list[Locus]:
    """The loci that the user asks for; by default, blocks of the LD of ``panels`` or of the source.

    Parameters
    ----------
    regions
        A BED file, ``chromosome:start-end``, or a list of them. Each interval is a locus.
    leads, flank_kb
        IDs, or a file of them, each with 500 kb on either side. Loci that overlap are joined.
    block_kb, block_variants
        The limits of a block: 3,000 kb and 5,000 variants.
    """
    regions, leads = options.get("regions"), options.get("leads")
    if regions and leads:
        raise InputError("Give --regions or --leads, not both.")
    if regions:
        return region_loci(source, read_regions(regions))
    if leads:
        return _lead_loci(source, read_ids(leads), 1000 * options.get("flank_kb", FLANK_KB))
    limits = options.get("block_kb", BLOCK_KB), options.get("block_variants", BLOCK_VARIANTS)
    return block_loci(source, *limits, panels)[0]


def are_blocks(options: LocusOptions) -> bool:
    return not (options.get("regions") or options.get("leads"))


def region_loci(source: VariantList, regions: pl.DataFrame) -> list[Locus]:
    """A locus for each row of ``chromosome``, ``start``, ``end`` and, if there is one, ``name``."""
    edges = source.chromosome_edges
    names = source.variants["chromosome"][edges[:-1]].to_list()
    spans = {name: (name, *span) for name, span in zip(names, pairwise(edges))}
    if "X" in spans:
        spans.setdefault("23", spans["X"])
    loci = []
    for region in regions.iter_rows(named=True):
        chromosome, start, end = region["chromosome"], region["start"], region["end"]
        known, first, last = spans.get(chromosomes.canonical(chromosome), (chromosome, 0, 0))
        rows = np.arange(*first + np.searchsorted(source["position"][first:last], [start, end + 1]))
        name = region.get("name") or f"{chromosome}:{start}-{end}"
        loci.append(Locus(name, known, start, end, rows))
    if not any(len(locus.rows) for locus in loci):
        raise InputError(
            f"No variant lies in any region ({examples(locus.name for locus in loci)}); the "
            f"variants are on chromosomes {examples(names)}."
        )
    return loci


def flanked(source: VariantList, rows: Index, bases: float, most: int) -> Index:
    """Consecutive rows, with up to ``most`` others within ``bases`` on either side."""
    edges = source.chromosome_edges
    after = np.searchsorted(edges, rows[0], "right")
    first, last = max(edges[after - 1], rows[0] - most), min(edges[after], rows[-1] + 1 + most)
    bases = int(min(bases, 1e15))  # to search for a float would convert the whole chromosome
    reach = source["position"][rows[[0, -1]]] + [-bases, bases + 1]
    return np.arange(*first + np.searchsorted(source["position"][first:last], reach))


def rows_of_ids(source: VariantList, ids: pl.Series, what: str) -> Index:
    """The rising rows of the variants named. A warning names those that have none."""
    known = source.variants["variant_id"]
    rows = known.is_in(ids.implode()).arg_true().to_numpy().astype(np.intp)
    absent = ids.filter(~ids.is_in(known.implode()))
    missing = f"are not in both the statistics and the panel: {examples(absent)}."
    if not len(rows):
        raise InputError(f"The {what} {missing}")
    if len(absent):
        log.warning(f"{len(absent):,} {what} {missing}")
    return rows


def _lead_loci(source: VariantList, ids: pl.Series, flank: float) -> list[Locus]:
    groups: list[tuple[int, int, list[str]]] = []
    for lead in rows_of_ids(source, ids, "lead variants"):
        rows = flanked(source, np.array([lead]), flank, len(source))
        names: list[str] = []
        first = rows[0]
        if groups and first <= groups[-1][1]:
            first, _, names = groups.pop()
        groups.append((first, rows[-1], [*names, source.variants["variant_id"][int(lead)]]))
    return [Locus.of(source, np.arange(a, b + 1), ",".join(names)) for a, b, names in groups]
