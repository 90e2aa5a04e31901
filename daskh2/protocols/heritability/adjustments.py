"""Traits without relatives, and with a GRM's principal components among their covariates."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.estimators.implicit import ImplicitStack
from daskh2.estimators.principal import implicit_components, principal_components
from daskh2.estimators.pruning import unrelated
from daskh2.estimators.relatedness import USUAL_CUTOFF, Relatives, close_pairs, likely_relatives
from daskh2.io.relatedness.kinship import Kinship
from daskh2.io.traits.phenotypes import MOST_DESCRIBED, Trait, alike, checked
from daskh2.io.triangle import AnyGrm, Grm
from daskh2.messages import log


def without_uncalled(traits: list[Trait], grms: Sequence[AnyGrm]) -> list[Trait]:
    """A sample without a call has a row of zeros, and would pass for one without genetic variance."""
    diagonal = np.sum([abs(each.diagonal()) for each in grms], axis=0)
    if not (uncalled := diagonal < 1e-9 * diagonal.mean()).any():
        return traits
    quiet = len(traits) > MOST_DESCRIBED
    return checked(trait.without(uncalled, "no genotype is called", quiet) for trait in traits)


def average(grms: Sequence[Grm]) -> Grm:
    """The mean of GRMs, weighted by their numbers of variants where all of those are known."""
    if len(grms) == 1:
        return grms[0]
    from scipy.linalg.blas import saxpy

    values = np.zeros_like(grms[0].values)
    for each, weight in zip(grms, _weights(grms)):
        saxpy(each.values, values, a=weight)
    return Grm("mean", grms[0].samples, values)


def adjust_traits(
    grms: Sequence[Grm], traits: Sequence[Trait], grm_cutoff: float | str | None, pcs: int
) -> tuple[list[Trait], float | None]:
    """Prune relatives and then add components, on the mean of the GRMs. Also gives the cutoff used.

    ``grm_cutoff`` is a number, ``"none"``, or ``"auto"``: 0.05 or the reach of sampling noise, with
    population structure set aside.
    """
    if (limit := parse_cutoff(grm_cutoff)) == math.inf:
        return add_components(grms, traits, pcs), None
    whole = average(grms)
    relatives = likely_relatives(whole) if limit is None else close_pairs(whole, limit)
    unrelated = without_relatives(traits, relatives, automatic=limit is None)
    return add_components([whole], unrelated, pcs), relatives.cutoff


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


def add_components(grms: Sequence[Any], traits: Sequence[Trait], count: int) -> list[Trait]:
    """Add to each trait's covariates the mean GRM's leading principal components in its samples."""
    adjusted = list(traits)
    if not count:
        return adjusted
    whole = average(grms) if isinstance(grms[0], Grm) else None
    for group in alike(traits):
        rows = traits[group[0]].rows
        if whole:
            _, vectors = principal_components(whole, count, rows)
        else:
            vectors = implicit_components(ImplicitStack(grms, rows), _weights(grms), count)
        columns = np.full((len(traits[0].samples), vectors.shape[1]), np.nan)
        columns[rows] = vectors
        names = [f"PC{k + 1}" for k in range(vectors.shape[1])]
        for index in group:
            adjusted[index] = traits[index].adjusted_for(columns, names)
    return checked(adjusted)


def _weights(grms: Sequence[AnyGrm]) -> NDArray[np.float64]:
    sizes = np.array([each.n_variants or 0 for each in grms], float)
    return sizes / sizes.sum() if sizes.all() else np.full(len(grms), 1 / len(grms))
