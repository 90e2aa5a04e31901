"""Samples whose ancestry sets them apart on the principal components."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from daskh2.estimators.outliers import robust_deviations
from daskh2.io.sources import Index, subset
from daskh2.protocols.cohort import Cohort, Mask
from daskh2.protocols.preparation.components import cohort_components
from daskh2.reductions.counts import count_variants
from daskh2.reductions.kinship import kinship

COMPONENTS = 10

_MOST_VARIANTS = 60_000
_MOST_COMPARED, _KINSHIP_VARIANTS = 30, 20_000
_RELATED = 2**-4.5
"""KING's least kinship for third-degree relatives."""


@dataclass(frozen=True)
class Ancestry:
    eigenvalues: NDArray[np.float64]
    scores: NDArray[np.float64]
    """Samples by components."""
    distance: NDArray[np.float64]
    """Each sample's greatest distance on a component that shows ancestry, in robust SDs."""


def ancestry_of(
    ds: xr.Dataset, chromosome: NDArray[np.object_], variants: Index, fitted: Mask, limit: float
) -> Ancestry:
    """Components of the ``fitted`` samples, on which the others are projected."""
    variants = _thinned(variants, _MOST_VARIANTS)
    ds = subset(ds, variants=variants)
    found = cohort_components(
        Cohort(ds, count_variants(ds), chromosome[variants]), COMPONENTS, fitted
    )
    distance = np.zeros(len(fitted))
    for scores in found.vectors.T:
        distances = abs(robust_deviations(scores))
        if distances.max() > limit and not _shows_a_family(
            ds, found.variants, distances * fitted, limit
        ):
            distance = np.maximum(distance, distances)
    return Ancestry(found.values, found.vectors, distance)


def _shows_a_family(
    ds: xr.Dataset, variants: Index, distances: NDArray[np.float64], limit: float
) -> bool:
    """Whether relatives, who also draw a component to themselves, make up most of its outliers."""
    furthest = np.sort(np.argsort(-distances)[:_MOST_COMPARED])
    few = subset(ds, variants=_thinned(variants, _KINSHIP_VARIANTS), samples=furthest)
    has_relative = np.sum(kinship(few) > _RELATED, axis=1) > 1
    weights = (distances**2 * (distances > limit))[furthest]
    return bool(weights @ has_relative > weights.sum() / 2)


def _thinned(rows: Index, count: int) -> Index:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(int)]
