"""From GRM arguments to what a fit needs: aligned matrices, unrelated samples, components."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from scipy.linalg.blas import saxpy

from daskh2.errors import InputError
from daskh2.estimators.principal import principal_components
from daskh2.estimators.pruning import unrelated
from daskh2.estimators.relatedness import USUAL_CUTOFF, Relatives, close_pairs, likely_relatives
from daskh2.io.atomic import StrPath
from daskh2.io.relatedness.grm import is_gcta_prefix, read_gcta
from daskh2.io.relatedness.kinship import Kinship
from daskh2.io.samples import SampleList, choose_samples, drop
from daskh2.io.text import read_lines
from daskh2.io.traits.phenotypes import (
    MOST_DESCRIBED,
    Trait,
    TraitOptions,
    alike,
    checked,
    load_traits,
)
from daskh2.io.traits.sample_data import SampleData
from daskh2.io.triangle import AnyGrm, Grm
from daskh2.messages import log

GrmSource = Any
"""A GCTA prefix, a `Grm`, a Zarr store of GRMs, or an xarray object."""


def load_study(
    grm: GrmSource | None,
    mgrm: StrPath | Sequence[GrmSource] | None,
    pheno: SampleData,
    keep: SampleList | None = None,
    remove: SampleList | None = None,
    **options: Unpack[TraitOptions],
) -> tuple[list[Grm], list[Trait]]:
    """GRMs and traits on the same samples. Those not chosen stay in the GRMs, without values."""
    if pheno is None:
        raise InputError("Give the traits as --pheno.")
    lost: dict[str, list[str]] = {}
    grms = load_grms(grm, mgrm, lost)
    chosen, dropped = choose_samples(grms[0].samples, keep, remove)
    traits = load_traits(grms[0].samples, pheno, chosen=(chosen, lost | dropped), **options)
    return grms, without_uncalled(traits, grms)


def without_uncalled(traits: list[Trait], grms: Sequence[AnyGrm]) -> list[Trait]:
    """A sample without a call has a row of zeros, and would pass for one without genetic variance."""
    diagonal = np.sum([abs(each.diagonal()) for each in grms], axis=0)
    if not (uncalled := diagonal < 1e-9 * diagonal.mean()).any():
        return traits
    quiet = len(traits) > MOST_DESCRIBED
    return checked(trait.without(uncalled, "no genotype is called", quiet) for trait in traits)


def load_grms(
    grm: GrmSource | None = None,
    mgrm: StrPath | Sequence[GrmSource] | None = None,
    dropped: dict[str, list[str]] | None = None,
) -> list[Grm]:
    """Open GRMs, on the samples that all of them have. Those lost are added to ``dropped``."""
    if (grm is None) == (mgrm is None):
        raise InputError("Give either --grm or --mgrm.")
    sources = _listed(mgrm) if isinstance(mgrm, str | os.PathLike) else mgrm
    if mgrm is None:
        sources = grm if isinstance(grm, list | tuple) else [grm]
    grms = [each for source in sources or () for each in _open(source)]
    if not grms:
        raise InputError(f"--mgrm {mgrm} lists no GRM.")
    if len({each.name for each in grms}) < len(grms):
        grms = [replace(each, name=f"{k}:{each.name}") for k, each in enumerate(grms, 1)]
    samples = grms[0].samples
    rows = np.array([samples.match(each.samples) for each in grms])
    shared = np.all(rows >= 0, axis=0)
    if not shared.any():
        raise InputError("No sample is in all of the GRMs.")
    drop({} if dropped is None else dropped, "not in every GRM", samples[~shared])
    return [each.subset(places[shared]) for each, places in zip(grms, rows)]


def average(grms: Sequence[Grm]) -> Grm:
    """The mean of GRMs, weighted by their numbers of variants where all of those are known."""
    if len(grms) == 1:
        return grms[0]
    sizes = np.array([each.n_variants or 0 for each in grms], float)
    weights = sizes / sizes.sum() if sizes.all() else np.full(len(grms), 1 / len(grms))
    values = np.zeros_like(grms[0].values)
    for each, weight in zip(grms, weights):
        saxpy(each.values, values, a=weight)
    return Grm("mean", grms[0].samples, values)


def adjust_traits(
    grms: Sequence[Grm], traits: Sequence[Trait], grm_cutoff: float | str | None, pcs: int
) -> tuple[list[Trait], float | None]:
    """`prune_traits` and then `add_components`, on the mean of the GRMs."""
    if grm_cutoff is None and not pcs:
        return list(traits), None
    whole = average(grms)
    pruned, cutoff = prune_traits(whole, traits, grm_cutoff)
    return add_components(whole, pruned, pcs), cutoff


def prune_traits(
    grm: Grm, traits: Sequence[Trait], cutoff: float | str | None
) -> tuple[list[Trait], float | None]:
    """Leave relatives out of each trait, among those who have it. Also returns the cutoff used.

    ``cutoff`` is a number, ``"none"``, or ``"auto"``: 0.05 or the reach of sampling noise, with
    population structure set aside.
    """
    if (limit := parse_cutoff(cutoff)) == math.inf:
        return list(traits), None
    relatives = likely_relatives(grm) if limit is None else close_pairs(grm, limit)
    return without_relatives(traits, relatives, limit is None), relatives.cutoff


def parse_cutoff(cutoff: float | str | None) -> float | None:
    """``--grm-cutoff`` as a number: infinite for ``"none"``, and None for ``"auto"``."""
    word = str(cutoff).lower()
    if word in ("none", "auto"):
        return math.inf if word == "none" else None
    with suppress(ValueError):
        if math.isfinite(number := float(word)):
            return number
    raise InputError(f"--grm-cutoff must be a number, auto or none, not '{cutoff}'.")


def listed_relatives(table: Kinship, cutoff: float | None) -> Relatives:
    """The pairs of a kinship table that are closer than ``cutoff``, by default 0.05."""
    cutoff = USUAL_CUTOFF if cutoff is None else cutoff
    close = table.relatedness > cutoff
    return Relatives(table.first[close], table.second[close], cutoff)


def without_relatives(
    traits: Sequence[Trait], relatives: Relatives, automatic: bool
) -> list[Trait]:
    """Keep one sample at most of each pair. An ``automatic`` cutoff may not cost most samples."""
    aside = f", beyond {relatives.axes} axes of population structure" * bool(relatives.axes)
    log.info(
        f"{len(relatives.first):,} pairs are related by more than {relatives.cutoff:g}{aside}."
    )
    pruned = list(traits)
    for group in alike(traits):
        present = ~np.isnan(traits[group[0]].column)
        both = present[relatives.first] & present[relatives.second]
        kept = unrelated(len(present), relatives.first[both], relatives.second[both])
        problem, left = "", np.sum(kept & present)
        if automatic and left < present.sum() / 2:
            problem = (
                f"pruning relatives at {relatives.cutoff:g} would keep only {left:,} of "
                f"{present.sum():,} samples. Choose --grm-cutoff none to use them all, as is usual "
                "in livestock; --method threshold for human families; or a number for --grm-cutoff"
            )
        for index in group:
            reason = f"related to another by more than {relatives.cutoff:g}"
            trait = traits[index].without(
                ~kept, reason, bool(problem) or len(traits) > MOST_DESCRIBED
            )
            pruned[index] = replace(trait, problem=problem)
    return checked(pruned)


def add_components(grm: Grm, traits: Sequence[Trait], count: int) -> list[Trait]:
    """Add to each trait's covariates the GRM's leading principal components in its samples."""
    if count < 0:
        raise InputError(f"--pcs cannot be negative ({count}).")
    adjusted = list(traits)
    for group in alike(traits) if count else ():
        rows = traits[group[0]].rows
        _, vectors = principal_components(grm, count, rows)
        columns = np.full((len(grm.samples), vectors.shape[1]), np.nan)
        columns[rows] = vectors
        names = [f"PC{k + 1}" for k in range(vectors.shape[1])]
        for index in group:
            adjusted[index] = traits[index].adjusted_for(columns, names)
    return checked(adjusted)


def _open(source: GrmSource) -> list[Grm]:
    if isinstance(source, Grm):
        return [source]
    if isinstance(source, str | os.PathLike) and is_gcta_prefix(source):
        return [read_gcta(source)]
    from daskh2.io.relatedness.grm_dataset import to_grms

    return to_grms(source)


def _listed(path: StrPath) -> list[StrPath]:
    """The GRMs in a list file: where GCTA would look, or beside the list."""
    if not Path(path).exists() and Path(f"{path}.mgrm").exists():
        path = f"{path}.mgrm"
    found: list[StrPath] = []
    for line in (Path(text.strip("\"'")) for text in read_lines(path)):
        places = [line, Path(path).parent / line]
        # `grm` writes PREFIX.1, PREFIX.2... beside PREFIX.mgrm, and they move with it.
        if Path(path).name == f"{line.stem}.mgrm" and _exists(own := Path(path).parent / line.name):
            places = [own]
        existing = {each.resolve(): each for each in places if _exists(each)}
        if len(existing) > 1:
            raise InputError(f"{path} lists {line}, which is both here and beside the list.")
        found.append(next(iter(existing.values()), line))
    return found


def _exists(source: Path) -> bool:
    return source.exists() or Path(f"{source}.grm.bin").exists()
