"""LDAK's weights, which make every variant's weighted LD with its neighbours as near 1 as can be.

With C the squared correlations within a window, they minimise |Cw - 1|^2 subject to w >= 0. As in
LDAK, this is solved in sections of up to 1,000 variants, each with a window's buffer at either end.
"""

from itertools import pairwise
from typing import Unpack

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from daskh2.band import Stops, starts_of
from daskh2.estimators.nonnegative import levelling_weights
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.table_writer import write_table
from daskh2.messages import log
from daskh2.protocols.cohort import Filters, load_cohort
from daskh2.protocols.ld.ld_source import LDSource, Window
from daskh2.protocols.ld.pruning import THIN_R2, THIN_WINDOW, thinned
from daskh2.reductions.ld import span_length
from daskh2.reductions.scheduling import compute, task

Vector = NDArray[np.float64]

_SECTION = 1000


def ldak_weights(
    genotypes: Genotypes,
    *,
    thin_r2: float = THIN_R2,
    window_kb: float | None = None,
    window_cm: float | None = None,
    window_variants: int | None = None,
    out: StrPath | None = None,
    **filters: Unpack[Filters],
) -> xr.Dataset:
    """The genotypes with LDAK's weights as ``variant_weight``.

    Parameters
    ----------
    thin_r2
        Variants are first thinned at this r2; those left out have no weight.
    window_kb, window_cm, window_variants
        The window on either side of a variant, for thinning and weighting; by default 100 kb.
    out
        Write the ID and weight of each variant that has weight to this file.
    **filters
        See `select`.
    """
    window = THIN_WINDOW.unless(window_kb, window_cm, window_variants)
    cohort = load_cohort(genotypes, **filters)
    source = LDSource.of(cohort)
    source = source.take(thinned(source, thin_r2, window))
    weights = weights_of(source, window)
    if out:
        table = source.table("variant_id").with_columns(weight=weights).filter(weights > 0)
        write_table(out, table, header=False, separator=" ", decimals=6)
    spread = source.spread(weights, cohort.ds.sizes["variants"])
    return cohort.ds.assign(variant_weight=("variants", spread))


def weights_of(source: LDSource, window: Window) -> Vector:
    """The weights of thinned variants, to the six decimals that LDAK keeps."""
    stops = source.stops(window)
    sections = _sections(source.chromosome_edges, stops)
    reach = np.max(stops - np.arange(len(stops)))
    length = span_length(source.correlations, stops, extra=64 * reach)
    groups = np.array_split(sections, -(-len(sections) // max(1, length // _SECTION)))
    spans = [(group[0, 0], group[-1, 3]) for group in groups]
    tasks = [
        task(levelling_weights, panels, stops[start:end] - start, group - start)
        for panels, group, (start, end) in zip(
            source.correlations.panels(stops, spans), groups, spans
        )
    ]
    weights = np.concatenate(compute(tasks, "Solving for LDAK weights")).round(6)
    log.info(
        f"{np.sum(weights > 0):,} variants have an LDAK weight; the sum is {weights.sum():,.1f}."
    )
    return weights


def _sections(chromosome_edges: Stops, stops: Stops) -> Stops:
    """For each section: where its buffer starts, its core starts and ends, and its buffer ends."""
    starts, sections = starts_of(stops), []
    for first, last in pairwise(chromosome_edges):
        between_buffers = starts[last - 1] - stops[first]
        count = 1 if between_buffers <= _SECTION else -(-(last - first) // _SECTION)
        for start, end in pairwise([*range(first, last, -(-(last - first) // count)), last]):
            sections.append((starts[start], start, end, stops[end - 1]))
    return np.array(sections)
