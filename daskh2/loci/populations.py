"""The genetic correlation of a trait between two populations, each with its own LD."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, Unpack

import numpy as np

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array
from daskh2.io.atomic import StrPath, path_list
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.summary.alleles import match_variants
from daskh2.io.summary.sumstats import Sumstats, tally
from daskh2.io.variants import LOCUS
from daskh2.loci.aligned import require_room
from daskh2.loci.estimators.populations import partner_sums, regressions
from daskh2.loci.studies import DESCRIBED
from daskh2.messages import log
from daskh2.protocols.ld.ld_matrices import open_ld
from daskh2.protocols.ld.ld_source import LDSource, Window
from daskh2.protocols.summary.correlations import GeneticCorrelation, Pair
from daskh2.protocols.summary.gwas_traits import TraitOptions, load_traits
from daskh2.protocols.summary.munge import INFO_MIN, MAF_MIN, well_measured, well_sampled
from daskh2.reductions import ld
from daskh2.reductions.scheduling import compute, task
from daskh2.results import Results


def population_rg(
    sumstats: Sequence[StrPath],
    panel: Sequence[Genotypes],
    *,
    effects: Literal["per-allele", "standardised"] = "per-allele",
    maf: float = 0.05,
    window_kb: float = 1000,
    info_min: float = INFO_MIN,
    maf_min: float = MAF_MIN,
    n_min: float | None = None,
    **options: Unpack[TraitOptions],
) -> Results[GeneticCorrelation]:
    """The correlation of causal effects between two populations.

    Parameters
    ----------
    sumstats, panel
        Two GWAS files, and the genotypes or stored LD of each one's population, in one genome build.
    effects
        What is correlated: effects per allele, or per SD of the genotype in each population.
    maf
        Use the variants with at least this MAF in both panels.
    window_kb
        How far LD reaches.
    info_min, maf_min, n_min, **options
        As for `ldsc`.
    """
    paths = path_list(sumstats)
    if len(paths) != 2 or not isinstance(panel, list | tuple) or len(panel) != 2:
        raise InputError("Give two files of summary statistics, and a --panel for each.")
    window = Window(window_kb)
    sources = [open_ld(each, maf=maf) for each in panel]
    require_room([], *sources)
    sources, signs = _shared(*sources)

    def clean(gwas: Sumstats) -> Sumstats:
        return well_sampled(well_measured(gwas, info_min, maf_min), n_min)

    first, second = load_traits(paths, lambda: sources[0].table(*DESCRIBED), clean, options)
    pair, method = Pair.of(first, second), f"populations-{effects}"
    if empty := pair.too_few(method):
        return Results([empty])
    scores = cross_scores(sources, signs, window, effects == "per-allele")
    *own, shared = regressions(np.array(pair.z), np.array(pair.n), scores[:, pair.rows], len(signs))
    details: dict[str, Any] = {"maf": maf, "window_kb": window_kb}
    for index, fit in enumerate(own, 1):
        details |= fit.intercept.named(f"intercept_{index}")
    details |= shared.intercept.named("cross_intercept")
    record = pair.record(method, own, shared, details)
    if shared.intercept.value:
        record.flags.append("The two GWAS seem to share people, so an intercept was fitted.")
        log.warning(record.flags[-1])
    return Results([record])


def cross_scores(
    sources: Sequence[LDSource], signs: Array, window: Window, per_allele: bool
) -> Array:
    """Three rows: the LD scores of each population, and their cross scores."""
    shares = np.array([each["variance"] ** per_allele for each in sources], float)
    shares /= shares.mean(axis=1, keepdims=True)
    values = np.vstack([shares, np.sqrt(shares.prod(axis=0))])
    bias = np.array([1 / (each.n_samples - 2) for each in sources])
    stops = np.minimum(*(each.stops(window) for each in sources))
    length = min(ld.span_length(each.correlations, stops, 4 * values.nbytes) for each in sources)
    spans = list(pairwise([*range(0, len(stops), length), len(stops)]))
    reached = [slice(start, int(stops[end - 1])) for start, end in spans]
    tasks = [
        task(partner_sums, *panels, signs[part], values[:, part], bias)
        for part, *panels in zip(
            reached, *(each.correlations.panels(stops, spans) for each in sources)
        )
    ]
    scores = values.copy()
    for part, sums in zip(reached, compute(tasks, "Summing LD in both panels")):
        scores[:, part] += sums
    return scores


def _shared(first: LDSource, second: LDSource) -> tuple[list[LDSource], Array]:
    """Both panels at the variants that they have at one position, and the second's allele signs."""
    tables = [each.table(*DESCRIBED) for each in (second, first)]
    match = match_variants(*tables, palindromic="auto", names=(second.name, first.name))
    own, other = match.reference_rows, match.rows
    chromosome, position = first.table(*LOCUS)[own] == second.table(*LOCUS)[other]
    kept = (chromosome & position).to_numpy(writable=True)
    if not kept.sum() > len(kept) / 2:
        raise InputError(f"{first.name} and {second.name} must be in the same genome build.")
    kept[kept] = other[kept] == np.maximum.accumulate(other[kept])  # two variants at one position
    lost = match.dropped | {"at another position": int(np.sum(~kept))}
    log.info(f"The panels share {kept.sum():,} variants.{tally(lost)}")
    signs = np.where(match.swapped[kept], -1.0, 1.0)
    return [first.take(own[kept]), second.take(other[kept])], signs
