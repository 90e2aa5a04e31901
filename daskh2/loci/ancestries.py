"""One list of variants for studies that each have a panel of their own."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from daskh2.errors import InputError
from daskh2.io.sources import Index
from daskh2.io.summary.alleles import match_variants
from daskh2.io.variants import genome_order
from daskh2.loci.studies import DESCRIBED
from daskh2.protocols.ld.ld_source import LDSource, VariantList


def unite(sources: Sequence[LDSource]) -> tuple[VariantList, list[Index]]:
    """The variants of any source, as the first to have each describes it, and each source's places."""
    places: list[Index] = [np.arange(len(sources[0]))]
    if len(sources) == 1:
        return sources[0], places
    known = sources[0].table(*DESCRIBED)
    for source in sources[1:]:
        own = source.table(*DESCRIBED)
        names = source.name, sources[0].name
        match = match_variants(own, known, palindromic="keep", names=names)
        moved = own["position"][match.rows] != known["position"][match.reference_rows]
        if moved.sum() > len(moved) / 2:
            raise InputError(f"{' and '.join(names)} are in different builds of the genome.")
        new = np.setdiff1d(np.arange(len(own)), match.rows)
        places.append(place := np.empty(len(own), np.intp))
        place[match.rows], place[new] = match.reference_rows, len(known) + np.arange(len(new))
        known = pl.concat([known, own[new]])
    order = genome_order(known)
    rank = np.argsort(order)
    return VariantList(known[order]), [rank[each] for each in places]
