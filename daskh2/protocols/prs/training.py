"""A GWAS laid over a panel: the variants that agree with it, their LD, and what is expected of each."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from daskh2 import runtime
from daskh2.band import Rows, starts_of
from daskh2.errors import InputError, examples
from daskh2.estimators import ldsc
from daskh2.estimators.block_regression import Array
from daskh2.estimators.score_regression import Design
from daskh2.io.summary.alleles import align
from daskh2.io.summary.sumstats import Sumstats, tally
from daskh2.io.variants import ALLELES, LOCUS, has, take
from daskh2.messages import log
from daskh2.model import Model
from daskh2.protocols.cohort import Mask
from daskh2.protocols.ld.ld_source import LDSource, Window
from daskh2.protocols.prs.target import Target
from daskh2.reductions.ld import weighted_sums
from daskh2.reductions.scores import sign_votes, tapered_rows

DESCRIBED = ("variant_id", *LOCUS, *ALLELES, "frequency")

_FREQUENCY_GAP = 0.2
_LEAST_SHARED = 0.05
_LEAST_TELLING_Z = 1.5
_TAGS_SOUGHT = 64
_LEAST_SHARE = 0.1
_VARIANTS_TO_REGRESS = 200
_TAPERED_REACH = 0.27
"""The mean square of the taper."""
_GWAS_BYTES, _PANEL_BYTES = 330, 450
"""The names and statistics of a variant, with the copies that aligning makes."""


class Regression(NamedTuple):
    """What LD score regression says of a trait."""

    h2: float
    shares: Array
    """Each variant's, relative to a mean of 1."""
    ld_scores: Array


@dataclass(frozen=True)
class Training:
    """Everything lies along the variants of ``source``, and is for their effect alleles."""

    source: LDSource
    variants: pl.DataFrame
    """As the panel describes them."""
    gwas: Sumstats

    @property
    def scale(self) -> Array:
        """What turns a standardised effect into one for a copy of the allele."""
        return self.gwas.variants["scale"].to_numpy()

    @property
    def z(self) -> Array:
        return self.gwas.variants["z"].to_numpy()

    @property
    def n(self) -> Array:
        return self.gwas.variants["n"].cast(pl.Float64).to_numpy(writable=True)

    @property
    def marginal(self) -> Array:
        """Each variant's correlation with the trait."""
        return self.z / np.sqrt(self.n + self.z**2)


def lay_over(
    gwas: Sumstats, source: LDSource, target: Target | None, unwanted: dict[str, Mask]
) -> Training:
    """Align a GWAS to a panel. ``unwanted`` marks, by reason, the rows of the panel not to use."""
    if not gwas.signed:
        raise InputError(f"{gwas.path} needs alleles and signed effects to give a score.")
    runtime.require_memory(
        _GWAS_BYTES * len(gwas) + _PANEL_BYTES * len(source),
        f"Laying {len(gwas):,} variants of {gwas.path} over {len(source):,} of {source.name}",
        "use fewer variants (--extract)",
    )
    panel, read = source.table(*DESCRIBED), gwas.variants
    gwas = align(gwas, panel, palindromic="auto", name=source.name)
    if len(gwas) < _LEAST_SHARED * min(len(read), len(panel)):
        raise InputError(
            f"{gwas.path} and {source.name} share only {len(gwas):,} variants. The first has "
            f"{examples(read['variant_id'])} and the second {examples(panel['variant_id'])}. "
            f"Dropped:{tally(gwas.dropped)}"
        )
    rows, shared = gwas.variants["row"].to_numpy(), len(gwas)
    gwas = _agreeing(
        gwas, source["frequency"][rows], source["variance"][rows] ** 0.5, source.n_samples
    )
    gwas = _without_flipped(gwas, source)
    if len(gwas) < shared / 2:
        raise InputError(
            f"Most variants of {gwas.path} are at odds with {source.name}. Check which allele the "
            f"frequencies are of, and that the two are of one ancestry. Dropped:{tally(gwas.dropped)}"
        )
    if target is not None:
        lacking = np.ones(len(panel), bool)
        lacking[target.match(panel, source.name).rows] = False
        unwanted = unwanted | {f"not usable in {target.name}": lacking}
    rows = gwas.variants["row"].to_numpy()
    gwas = gwas.without({reason: mask[rows] for reason, mask in unwanted.items()})
    gwas.log_counts()
    source = source.take(gwas.variants["row"].to_numpy())
    return Training(source, take(panel, gwas.variants["row"].to_numpy()), gwas)


def usual_window(source: LDSource) -> Window:
    """3 cM or, without a sound genetic map, 3,000 kb; stored LD has a window of its own.

    In a panel of under 1,000 samples distant LD is mostly noise, and the window is narrower.
    """
    size = round(3 * min(source.n_samples / 1000, 1) ** 0.5, 1)
    if stored := source.stored_window:
        widest = {"cm": size, "kb": 1000 * size, "variants": stored.size}[stored.unit]
        return Window(min(stored.size, widest), stored.unit)
    try:
        source.places("cm")
    except InputError:
        return Window(1000 * size)
    # A map in morgans or in base pairs would make 3 of its units far too wide or narrow.
    per_megabase = np.ptp(source["cm"]) / max(np.ptp(source["position"]) / 1e6, 1e-6)
    return Window(size, "cm") if 0.1 < per_megabase < 20 else Window(1000 * size)


def require_room_for_ld(source: LDSource, window: Window, vectors: int) -> int:
    """The bytes of `ld_rows`, the variants, and so many vectors of float32 along them."""
    stops = source.stops(window)
    pairs = np.add.reduceat(stops - starts_of(stops), source.chromosome_edges[:-1])
    held = (
        2 * pairs.sum() + 3 * pairs.max() + (_GWAS_BYTES + _PANEL_BYTES + 4 * vectors) * len(source)
    )
    job = f"LD within {window} of {len(source):,} variants"
    runtime.require_memory(held, job, "use fewer variants (--extract) or a narrower window")
    log.info(f"Holding {job}: {runtime.format_size(2 * pairs.sum())}.")
    return held


def ld_rows(source: LDSource, window: Window, tapered: bool, held: float) -> Rows:
    """The correlations within the window, without the diagonal, in two bytes each."""
    places = source.places(window.unit) / (window.size * (1000 if window.unit == "kb" else 1))
    stops, edges = source.stops(window), source.chromosome_edges
    return tapered_rows(source.correlations, stops, edges, places * tapered, held)


def expected_heritability(model: Model, source: LDSource) -> Array:
    """The source's variants by the model's components, up to a factor for each component."""
    rows = source["row"]
    heterozygosity = 2 * source["maf"] * (1 - source["maf"])
    expected = model.weights[rows] * heterozygosity ** (1 + model.alpha)
    columns = model.members.tocsr()[rows].toarray() * expected[:, None]
    return columns[:, columns.any(axis=0)]


def regressed(source: LDSource, window: Window, z: Array, n: Array, expected: Array) -> Regression:
    """However the components come out, a variant keeps a tenth of its share under equal ones."""
    bias, flat = 1 / (source.n_samples - 2), expected.sum(axis=1) / expected.mean(axis=0).sum()
    columns = np.column_stack([np.ones(len(z)), expected])
    scores = weighted_sums(source.correlations, source.stops(window), columns, bias).T
    ld_scores = np.maximum(scores[0], 1)
    if len(z) < _VARIANTS_TO_REGRESS * expected.shape[1]:
        return Regression(float(np.sum((z**2 - 1) / n / ld_scores)), flat, ld_scores)
    design = Design(np.ascontiguousarray(scores[1:]), ld_scores, expected.sum(axis=0))
    fit = ldsc.heritability(design, z, n, ldsc.Settings(intercept=1, n_blocks=20))
    if (h2 := float(fit.total.value)) <= 0:
        return Regression(h2, flat, ld_scores)
    shares = np.maximum(expected @ fit.taus[0] * len(z) / h2, _LEAST_SHARE * flat)
    return Regression(h2, shares / shares.mean(), ld_scores)


def precision(training: Training, window: Window, ld_scores: Array) -> Array:
    """Each variant's N, lowered for the sampling error of the panel's LD.

    That error adds to x - R b a noise of covariance R h / n_panel, where h is the heritability
    within reach of the tapered LD. It outweighs R / N near a strong locus or with a small panel.
    """
    source, n = training.source, training.n
    stops = source.stops(Window(_TAPERED_REACH * window.size, window.unit))
    sums = np.r_[0, np.cumsum((training.marginal**2 - 1 / n) / ld_scores)]
    nearby = np.maximum(sums[stops] - sums[starts_of(stops)], 0)
    return 1 / (1 / n + nearby / source.n_samples)


def _agreeing(gwas: Sumstats, frequency: Array, deviation: Array, n_panel: int) -> Sumstats:
    """Without the variants whose frequency or SD is far from the panel's; with their ``scale``.

    The statistics imply SD(genotype) = SD(trait) / sqrt(n se^2 + beta^2).
    """
    variants, reasons, scale = gwas.variants, {}, 1 / deviation
    if has(variants, "frequency"):
        gap = abs(variants["frequency"].to_numpy() - frequency)
        reasons[f"frequency more than {_FREQUENCY_GAP} from the panel's"] = gap > _FREQUENCY_GAP
    if has(variants, "se"):
        given = (variants["se"] * (variants["n"] + variants["z"] ** 2).sqrt()).to_numpy()
        known = np.isfinite(given) & (given > 0)
        # Effects per SD of genotype have errors that do not follow the frequency.
        if known.any() and np.log(given[known]).std() >= 0.1 * np.log(deviation[known]).std():
            trait_deviation = np.median((given * deviation)[known])
            scale = np.where(known, given, trait_deviation / deviation)
            implied, noise = trait_deviation / scale, 1 / n_panel**0.5
            odd = (implied < 0.5 * (deviation - noise)) | (implied > deviation + 0.1 + noise)
            reasons["SE and N imply an SD far from the panel's"] = odd
    return replace(gwas, variants=variants.with_columns(scale=scale)).without(reasons)


def _without_flipped(gwas: Sumstats, source: LDSource) -> Sumstats:
    """Without the Z scores that most of their close tags contradict. Small ones do no harm."""
    z, rows = gwas.variants["z"].to_numpy(), gwas.variants["row"].to_numpy()
    votes = np.zeros(len(z))
    if (large := abs(z) > _LEAST_TELLING_Z).any():
        telling = source.take(rows[large])
        ends = np.repeat(telling.chromosome_edges[1:], np.diff(telling.chromosome_edges))
        stops = np.minimum(np.arange(len(telling)) + _TAGS_SOUGHT, ends)
        votes[large] = sign_votes(telling.correlations, stops, z[large])
    wrong, judged = np.sum(votes < 0), np.count_nonzero(votes)
    doubt = (
        f"{wrong:,} of the {judged:,} signs that can be checked disagree with the LD of "
        f"{source.name}. Check that effects are for the effect allele, and the panel's ancestry."
    )
    if wrong > max(judged / 4, 20):
        raise InputError(f"{gwas.path}: {doubt}")
    gwas = gwas.flagged(doubt) if wrong > max(judged / 30, 5) else gwas
    return gwas.without({"sign disagrees with LD": votes < 0})
