"""Which samples of a GRM are relatives, rather than alike by chance or by ancestry."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskh2.estimators.principal import principal_components
from daskh2.io.triangle import Grm, triangle_places, triangle_size
from daskh2.results import Histogram
from daskh2.runtime import require_memory, spare_memory

Array = NDArray[np.float64]
Index = NDArray[np.integer]

USUAL_CUTOFF = 0.05

MOST_AXES = 20
LEAST_EIGENVALUE = 5.0

_LEAST_CARRIERS = 15
_ABOVE_NOISE = 1.5
_SAMPLED_PAIRS = 200_000
_BYTES_PER_PAIR = 60
_EDGES = np.linspace(-0.5, 1.5, 801)


@dataclass(frozen=True)
class Relatives:
    """The pairs of samples, by position, whose relatedness exceeds ``cutoff``."""

    first: Index
    second: Index
    cutoff: float
    axes: int = 0
    """How many axes of population structure were first taken out of the GRM."""


@dataclass(frozen=True)
class Ancestry:
    """The population structure in a GRM, which is L L'."""

    loadings: Array
    """L, samples by axes."""
    scale: Array
    """What brings each diagonal entry, less ancestry, to 1: a minority's entries vary more."""

    @classmethod
    def of(cls, values: Array, vectors: Array, diagonal: Array) -> "Ancestry | None":
        """From leading eigenpairs, if any of them is beyond a family's and many samples carry it."""
        shared = 1 / np.sum(vectors**4, axis=0) >= _LEAST_CARRIERS
        large = values >= LEAST_EIGENVALUE * diagonal.mean()
        if (
            large.sum() == MOST_AXES
        ):  # a plateau with no end in sight is LD, or many sires' families
            large = values > _ABOVE_NOISE * values.min()
        shared &= large
        if not shared.any():
            return None
        loadings = np.ascontiguousarray(vectors[:, shared] * np.sqrt(values[shared]))
        left = diagonal - np.sum(loadings**2, axis=1)
        return cls(loadings, np.maximum(left, 0.1 * diagonal.mean()) ** -0.5)

    def beyond_noise(self, entries: Array) -> "Ancestry | None":
        """Only the axes that chance does not explain, given some entries as `removed` leaves them.

        Entries of variance v give eigenvalues up to (1 + sqrt(n v))^2 (Marchenko and Pastur), and
        uneven LD somewhat more.
        """
        left, squares = self.scale**-2, self.loadings**2
        edge = left.mean() * (1 + len(left) ** 0.5 * _noise(entries)[1]) ** 2
        real = squares.sum(axis=0) > _ABOVE_NOISE * edge
        if not real.any():
            return None
        left += squares[:, ~real].sum(axis=1)
        return Ancestry(np.ascontiguousarray(self.loadings[:, real]), left**-0.5)

    def removed(self, entries: NDArray[np.floating], first: Any, second: Any) -> Array:
        """The entries at these pairs, without it. Either side may be one sample or a slice."""
        entries = entries - np.einsum("...j,...j", self.loadings[first], self.loadings[second])
        entries *= self.scale[first] * self.scale[second]
        return entries


def close_pairs(grm: Grm, cutoff: float, ancestry: Ancestry | None = None) -> Relatives:
    """The pairs above ``cutoff``, after taking out any ``ancestry``."""
    rows = map(grm.row, range(len(grm.samples)))
    return pairs_above(rows, cutoff, ancestry, grm.values.nbytes)


def pairs_above(
    rows: Iterable[NDArray[np.float32]], cutoff: float, ancestry: Ancestry | None, held: float = 0
) -> Relatives:
    """As `close_pairs`, from the rows of a lower triangle, which may stream past."""
    partners, total, most = [], 0, spare_memory(held) / _BYTES_PER_PAIR
    for index, row in enumerate(rows):
        entries = ancestry.removed(row[:-1], slice(index), index) if ancestry else row[:-1]
        partners.append(np.flatnonzero(entries > cutoff).astype(np.int32))
        if (total := total + len(partners[-1])) > most:
            job = f"Pruning over {total:,} close pairs"
            require_memory(held + _BYTES_PER_PAIR * total, job, "raise --grm-cutoff")
        del row, entries  # or they would keep a whole band while the next is made
    first = np.repeat(np.arange(len(partners), dtype=np.int32), [*map(len, partners)])
    axes = ancestry.loadings.shape[1] if ancestry else 0
    return Relatives(first, np.concatenate(partners), cutoff, axes)


def likely_relatives(grm: Grm) -> Relatives:
    """The pairs closer than 0.05, and than sampling noise or shared ancestry would make them."""
    axes = principal_components(grm, MOST_AXES, floor=LEAST_EIGENVALUE)
    ancestry, n = Ancestry.of(*axes, grm.diagonal()), len(grm.samples)
    drawn = np.random.default_rng(0).integers(n, size=(2, _SAMPLED_PAIRS))
    second, first = np.sort(drawn[:, drawn[0] != drawn[1]], axis=0)
    entries = grm.values[triangle_places(first, second)].astype(np.float64)
    ancestry = ancestry and ancestry.beyond_noise(ancestry.removed(entries, first, second))
    entries = ancestry.removed(entries, first, second) if ancestry else entries
    return close_pairs(grm, noise_cutoff(entries, n), ancestry)


def noise_cutoff(entries: Array, n: int) -> float:
    """0.05, or if higher what noise would pass in one cohort of twenty, from some GRM entries."""
    median, deviation = _noise(entries)
    reach = -NormalDist().inv_cdf(0.05 / max(triangle_size(n - 1), 1))
    return max(USUAL_CUTOFF, round(median + reach * deviation, 3))


def _noise(entries: Array) -> tuple[float, float]:
    """The median, and the standard deviation on its lower side, since relatives only add."""
    lower, median = np.quantile(entries, [NormalDist().cdf(-1), 0.5]).tolist()
    return median, median - lower


def spread_of(grm: Grm) -> Histogram:
    """The entries off the diagonal. Those beyond the edges count in the outermost bins."""

    def counted(entries: NDArray[np.floating]) -> Any:
        inside = np.clip(entries.astype(np.float32), _EDGES[0], _EDGES[-1]).astype(np.float64)
        return np.histogram(inside, len(_EDGES) - 1, (_EDGES[0], _EDGES[-1]))[0]

    parts = np.array_split(grm.values, 1 + len(grm.values) // 2**20)
    return Histogram(sum(map(counted, parts)) - counted(grm.diagonal()), _EDGES)
