"""Samples of a target that were in the training set, or are close relatives of those who were."""

from dataclasses import replace

import numpy as np
import polars as pl

from daskh2.errors import InputError, examples
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.samples import SampleList, is_listed
from daskh2.io.sources import subset
from daskh2.io.traits.phenotypes import Trait, checked
from daskh2.io.variants import has
from daskh2.messages import log
from daskh2.protocols.cohort import Mask
from daskh2.protocols.prs.target import Target
from daskh2.protocols.prs.training import Training
from daskh2.reductions.counts import count_variants
from daskh2.reductions.kinship import closest_kin

_SECOND_DEGREE, _FIRST_DEGREE, _SAME_PERSON = 2**-3.5, 2**-2.5, 2**-1.5
"""The least kinship of such relatives."""

_VARIANTS_TRIED, _VARIANTS_USED, _VARIANTS_NEEDED = 40_000, 8_000, 1_000
_BLOCKS = 50


def without_training(
    target: Target,
    traits: list[Trait],
    training: Genotypes | None,
    ids: SampleList | None,
    drop: bool,
) -> list[Trait]:
    """Refuse the traits' samples that are not independent of the training set, or ``drop`` them."""
    reason, found = "in the training set, or related to someone in it", None
    if training is not None:
        cohort = Target.open(training, keep=ids)
        found, ids = _relatives(target, cohort), cohort.samples
    if ids is None:
        return traits
    if found is None:
        reason, found = "in the training set", is_listed(target.samples, ids)
    found &= np.any([~np.isnan(trait.column) for trait in traits], axis=0)
    if found.any() and not drop:
        raise InputError(
            f"{found.sum():,} samples of {target.name} are {reason} "
            f"({examples(target.samples[found].labels())}), and would inflate the score's accuracy. "
            "--drop-overlap leaves them out of the evaluation."
        )
    return checked(trait.without(found, reason) for trait in traits)


def checked_against_gwas(target: Target, trait: Trait, training: Training) -> Trait:
    """Refuse samples whose allele frequencies are closer to the GWAS's than chance allows.

    In units of the n samples' own sampling variance, the mean squared difference is 1 + n / N if
    none of them was in the GWAS of N, and 1 - n / N if all were. Above 1 there is only a flag, since
    the frequencies may be of more than N samples; far below, they were borrowed from a panel.
    """
    if not has((gwas := training.gwas).variants, "frequency"):
        return trait
    variants = training.variants.with_columns(gwas.variants.select("frequency", "n"))
    variants = variants.filter(pl.col("frequency").is_between(0.05, 0.95))
    if len(variants) < _VARIANTS_NEEDED:
        return trait
    match = target.match(variants, gwas.path)
    counts = count_variants(subset(target.ds, variants=match.reference_rows, samples=trait.rows))
    given = abs(match.swapped - variants["frequency"].to_numpy()[match.rows])
    counts, given = counts[counts.maf > 0], given[counts.maf > 0]
    noise = (counts.squares / counts.called - 4 * counts.frequency**2) / (4 * counts.called)
    if len(noise) < _VARIANTS_NEEDED:
        return trait
    pairs = np.array_split(np.array([(counts.frequency - given) ** 2, noise]), _BLOCKS, axis=1)
    ratios = np.array([squares.sum() / expected.sum() for squares, expected in pairs])
    ratio, margin = ratios.mean(), 5 * ratios.std() / _BLOCKS**0.5
    share = len(trait.rows) / variants["n"].to_numpy().mean()
    if not 1 - 1.5 * share - margin < ratio < 1 + share - margin:
        return trait
    doubt = (
        f"Samples of {target.name} seem to have been in {gwas.path}: their allele frequencies are "
        "closer to its than chance allows. That would inflate the score's accuracy. Name the samples "
        "of the GWAS with --training-ids or --training, and add --drop-overlap."
    )
    if ratio < 1 - margin:
        raise InputError(doubt)
    return replace(trait, flags=[*trait.flags, doubt])


def _relatives(target: Target, training: Target) -> Mask | None:
    """By kinship at common variants; None if the two share too few."""
    autosomal = np.flatnonzero(training.variants["chromosome"].str.contains(r"^\d+$"))
    match = target.match(training.variants[autosomal], training.name)
    tried = _spread(np.arange(len(match.rows)), _VARIANTS_TRIED)
    counts = count_variants(subset(training.ds, variants=autosomal[match.rows[tried]]))
    used = _spread(tried[counts.maf > 0.1], _VARIANTS_USED)
    if len(used) < _VARIANTS_NEEDED:
        log.warning(
            f"{len(used):,} common variants cannot show relatives, so only IDs are compared."
        )
        return None
    own = subset(target.ds, variants=match.reference_rows[used])
    theirs = subset(training.ds, variants=autosomal[match.rows[used]])
    kinship = closest_kin(own, theirs, match.swapped[used])
    # With few independent variants, everybody's closest stranger seems a distant relative.
    stranger, cutoff = np.quantile(kinship, 0.25), _SECOND_DEGREE
    if 2 * stranger > cutoff:
        cutoff = float(np.clip(3.5 * stranger, _FIRST_DEGREE, _SAME_PERSON))
    log.info(
        f"{np.sum(kinship > cutoff):,} samples have kinship above {cutoff:.3f} with {training.name}."
    )
    return kinship > cutoff


def _spread(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]
