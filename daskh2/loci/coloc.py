"""Whether two traits share a causal variant: at given loci, or block by block over the genome."""

import math
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal, Unpack

import numpy as np

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.sources import Index
from daskh2.keywords import split_keywords
from daskh2.loci.aligned import Aligned, Inputs, load_aligned
from daskh2.loci.blocks import BLOCK_KB, BLOCK_VARIANTS, block_loci
from daskh2.loci.definitions import LocusInputs, LocusOptions, are_blocks
from daskh2.loci.effects import single_factors
from daskh2.loci.estimators import bayes
from daskh2.loci.estimators.susie import Fit, Settings
from daskh2.loci.findings import LocusRecord, Record, saved
from daskh2.loci.mapping import Mapper
from daskh2.loci.tasks import Failure, Locus
from daskh2.messages import log
from daskh2.protocols.summary.gwas_traits import per_trait
from daskh2.results import Results

HYPOTHESES = ("neither", "first", "second", "distinct", "shared")

_SIGNAL = 1e-5
"""SuSiE is fitted where both traits have a P value below this."""


@dataclass(kw_only=True)
class Colocalisation(LocusRecord):
    """The posteriors of H0 to H4 for a locus, or for one signal of each trait in it."""

    method: str
    first_lead: str | None = None
    second_lead: str | None = None
    neither: float = math.nan
    first: float = math.nan
    second: float = math.nan
    distinct: float = math.nan
    shared: float = math.nan
    shared_lead: str | None = None
    """The likeliest variant, should there be a shared one."""
    shared_low: float = math.nan
    shared_high: float = math.nan
    """``shared`` with a tenth, and with ten times, its prior."""
    disagreeing: list[dict[str, Any]] = field(default_factory=list)


@dataclass(kw_only=True)
class Pleiotropy(Record):
    """The shares of the genome's blocks under each hypothesis."""

    n_blocks: int
    neither: float
    first: float
    second: float
    distinct: float
    shared: float
    z_correlation: float
    """Between the traits' Z scores, signals apart; shared samples make it differ from 0."""


def coloc(
    first: StrPath,
    second: StrPath,
    panel: Genotypes,
    out: StrPath | None = None,
    *,
    method: Literal["abf", "susie"] = "abf",
    p1: float = bayes.CAUSAL,
    p2: float = bayes.CAUSAL,
    p12: float = 1e-5,
    prior_sd: float | list[float | None] | None = None,
    exact_ld: bool = False,
    ld_check: bool = True,
    **options: Unpack[LocusInputs],
) -> Results[Colocalisation]:
    """Colocalise two traits at each locus, on the variants that both have.

    Parameters
    ----------
    method
        ``"abf"`` allows each trait one causal variant. ``"susie"`` compares each credible set of
        one trait with each of the other; a locus where either has none is left to ``"abf"``.
    p1, p2, p12
        The prior probability that a variant is causal for the first trait, the second, and both.
    prior_sd, exact_ld, ld_check
        See `finemap`. ``prior_sd`` may have a value for each trait.
    """
    if p1 + p2 + p12 >= 1:
        raise InputError("--p1, --p2 and --p12 must add up to less than 1.")
    where, inputs = split_keywords(options, LocusOptions)
    both = load_aligned([first, second], panel, ld_check=ld_check, mend_signs=True, **inputs)
    settings, sds = Settings(), per_trait("prior_sd", prior_sd, 2)
    mappers = [Mapper.of([both.only(i)], settings, exact_ld, sds[i]) for i in range(2)]
    loci = mappers[0].loci(where)
    fitted = _fitted(mappers, loci, are_blocks(where)) if method == "susie" else {}
    priors, records = np.log([1, p1, p2, p1 * p2, p12]), []
    for index, locus in enumerate(loci):
        blank, pairs = _blank(both, locus), []
        if blank.disagreeing:
            blank.problem = f"Z scores that disagree with LD: {len(blank.disagreeing)}"
        if not len(locus.rows):
            pairs = [replace(blank, problem="no variant")]
        elif index in fitted:
            pairs = _pairs(both, replace(blank, method="susie"), locus, *fitted[index], priors)
        one, other = (mapper.log_factors[locus.rows] for mapper in mappers)
        records += pairs or [_compared(both, blank, locus.rows, one, other, priors)]
    return saved(records, out)


def pleiotropy(
    first: StrPath,
    second: StrPath,
    panel: Genotypes,
    out: StrPath | None = None,
    *,
    block_kb: float = BLOCK_KB,
    block_variants: int = BLOCK_VARIANTS,
    prior_sd: float | list[float | None] | None = None,
    ld_check: bool = True,
    **inputs: Unpack[Inputs],
) -> Results[Colocalisation | Pleiotropy]:
    """Colocalise two traits in every block of the genome, with priors fitted to all the blocks.

    Gives a record for each block, and lastly the fitted shares. For the options see `coloc`.
    """
    both = load_aligned([first, second], panel, ld_check=ld_check, mend_signs=True, **inputs)
    loci, _ = block_loci(both.source, block_kb, block_variants)
    one, other = (
        single_factors(both, i, sd) for i, sd in enumerate(per_trait("prior_sd", prior_sd, 2))
    )
    ways = bayes.placements(np.array([len(at.rows) for at in loci]))
    sums = np.array([bayes.hypotheses(one[at.rows], other[at.rows]) for at in loci])
    shares = bayes.mixture(sums - ways)
    records: list[Colocalisation | Pleiotropy] = []
    for at, own_ways in zip(loci, ways):
        factors, priors = (one[at.rows], other[at.rows]), np.log(shares) - own_ways
        records.append(_compared(both, _blank(both, at), at.rows, *factors, priors))
    if len(loci) < 50:
        log.warning(f"{len(loci)} blocks are few to fit priors to; `coloc` uses fixed ones.")
    fitted = dict(zip(HYPOTHESES, shares.tolist()))
    return saved(
        [*records, Pleiotropy(n_blocks=len(loci), **fitted, z_correlation=_overlap(both))], out
    )


def _fitted(
    mappers: list[Mapper], loci: list[Locus], widen: bool
) -> dict[int, tuple[Index, Fit | Failure, Fit | Failure]]:
    """For each locus where both traits have a signal: the variants fitted, and SuSiE's two fits."""
    reached, windows = [mapper.reaches(_SIGNAL) for mapper in mappers], {}
    for index, at in enumerate(loci):
        rows = np.union1d(*(mapper.widened(at).rows for mapper in mappers)) if widen else at.rows
        if all(one[rows].any() for one in reached):
            windows[index] = replace(at, rows=rows)
    chosen, weights = list(windows.values()), np.zeros(len(reached[0]))
    first, second = (mapper.susie(chosen, weights) for mapper in mappers)
    return dict(zip(windows, zip((at.rows for at in chosen), first, second)))


def _pairs(
    both: Aligned,
    blank: Colocalisation,
    locus: Locus,
    rows: Index,
    one: Fit | Failure,
    other: Fit | Failure,
    log_priors: Array,
) -> list[Colocalisation]:
    """A record for each of the first trait's signals in the locus with each of the second's."""
    if isinstance(one, Failure) or isinstance(other, Failure):
        causes = {fit.cause for fit in (one, other) if isinstance(fit, Failure)}
        return [replace(blank, problem="; ".join(sorted(causes)))]
    return [
        _compared(
            both, blank, rows, one.log_factors[a.effect], other.log_factors[b.effect], log_priors
        )
        for a, b in product(one.signals, other.signals)
        if rows[a.variants[0]] in locus.rows
    ]


def _blank(both: Aligned, at: Locus) -> Colocalisation:
    disagreeing = both.disagreeing_in(at.chromosome, at.start, at.end)
    return Colocalisation(**at.described(), method="abf", disagreeing=disagreeing)


def _compared(
    both: Aligned,
    blank: Colocalisation,
    rows: Index,
    first: Array,
    second: Array,
    log_priors: Array,
) -> Colocalisation:
    """The record filled in from two traits' log Bayes factors, and the priors of one placement."""
    weights = bayes.hypotheses(first, second) + log_priors
    ids = both.source.variants["variant_id"]
    low, high = (bayes.normalised(weights + np.log([1, 1, 1, 1, times]))[-1] for times in (0.1, 10))
    return replace(
        blank,
        **dict(zip(HYPOTHESES, bayes.normalised(weights).tolist())),
        first_lead=ids[int(rows[first.argmax()])],
        second_lead=ids[int(rows[second.argmax()])],
        shared_lead=ids[int(rows[(first + second).argmax()])],
        shared_low=float(low),
        shared_high=float(high),
    )


def _overlap(both: Aligned) -> float:
    correlation = bayes.null_correlation(*both["z"])
    if abs(correlation) > 0.3:
        log.warning(
            f"The traits' Z scores have a correlation of {correlation:.2f} apart from their signals. "
            "If the studies share samples, weak signals will look shared too often."
        )
    return correlation
