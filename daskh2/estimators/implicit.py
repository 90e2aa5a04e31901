"""GRMs that are never formed, but known by their diagonals and their products with vectors."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io.triangle import AnyGrm

Array = NDArray[np.float64]

ALLOWED_SHARE = 0.2
"""Of the standard error of h2, that its Monte Carlo error may be."""

MOST_PROBES = 256
MOST_COLUMNS = 48
"""In one pass over the genotypes. By then, reading them is a small part of the cost."""


class Term(Protocol):
    """Some GRMs that one pass serves."""

    @property
    def diagonals(self) -> Array:
        """GRMs by samples."""

    def each(self, block: Array) -> Array:
        """Each GRM times samples by columns. The caller may overwrite the result."""

    def mixed(self, weights: Array, block: Array) -> Array:
        """The weighted sum of the GRMs times samples by columns."""


@dataclass(frozen=True)
class ImplicitGrm:
    """One of a term's GRMs, as far as a record describes it."""

    name: str
    n_variants: int | None
    term: Term
    index: int
    room: float
    """The bytes that a pass may take."""

    def diagonal(self) -> Array:
        return self.term.diagonals[self.index]


@dataclass(frozen=True)
class Probing:
    """The random vectors that stand for traces. Without a ``count``, as many as it takes."""

    count: int | None = None
    seed: int = 0

    def draw(self, numbers: range, n: int) -> Array:
        """Rows of random signs. A probe depends only on the seed and its number."""
        rows = [np.random.default_rng([self.seed, k]).integers(2, size=n) for k in numbers]
        return 2.0 * np.reshape(rows, (-1, n)) - 1

    def further(self, used: int, share: float) -> range:
        """The probes to add when the Monte Carlo error is this ``share`` of the standard error."""
        if self.count or not share > ALLOWED_SHARE:
            return range(0)
        wanted = 1.3 * used * min(share / ALLOWED_SHARE, 10) ** 2
        return range(used, min(2 * math.ceil(wanted / 2), MOST_PROBES))

    def report(self, used: int, error: float) -> dict[str, object]:
        """The details of a record."""
        return {
            "solver": "matrix-free",
            "probes": used,
            "seed": self.seed,
            "monte_carlo_error": float(error),
        }


def scaled_diagonals(grms: Sequence[AnyGrm], rows: NDArray[np.integer]) -> tuple[Array, Array]:
    """Each GRM's mean diagonal at ``rows``, and its diagonal there over that."""
    diagonals = np.array([grm.diagonal()[rows] for grm in grms])
    for grm, mean in zip(grms, means := diagonals.mean(axis=1)):
        if not mean > 0:
            raise InputError(f"The GRM {grm.name} has a mean diagonal of {mean:.3g}.")
    return means, diagonals / means[:, None]


def columns_in(room: float, n: int, products: int) -> int:
    """How wide a pass can be in ``room`` bytes, if it gives so many products of each column."""
    return int(np.clip(room / (8 * n * (3 * products + 20)), 1, MOST_COLUMNS))


class ImplicitStack:
    """GRMs at some ``rows``, each scaled there to a mean diagonal of 1. Vectors are rows.

    Each pass calls ``tick``.
    """

    def __init__(
        self,
        grms: Sequence[ImplicitGrm],
        rows: NDArray[np.integer],
        tick: Callable[[], object] = lambda: None,
    ) -> None:
        self.n, self._rows, self._room, self._tick = len(rows), rows, grms[0].room, tick
        self._size = len(grms[0].diagonal())
        self._terms = [(grm.term, at) for at, grm in enumerate(grms) if grm.index == 0]
        self.mean_diagonals, self.diagonals = scaled_diagonals(grms, rows)

    def each(self, block: Array) -> Iterator[Array]:
        """For each vector in turn, its product with every GRM."""
        for part in self._passes(block, len(self.diagonals)):
            products = [term.each(part) for term, _ in self._terms]
            for column in range(part.shape[1]):
                whole = np.vstack([product[..., column] for product in products])
                yield whole.take(self._rows, axis=1) / self.mean_diagonals[:, None]
            del products

    def mixed(self, weights: Array, block: Array) -> Array:
        """The weighted sum of the GRMs times each vector."""
        weights, product, done = weights / self.mean_diagonals, np.zeros_like(block), 0
        for part in self._passes(block, 1) if weights.any() else ():
            for term, start in self._terms:
                if (own := weights[start : start + len(term.diagonals)]).any():
                    product[done : done + part.shape[1]] += term.mixed(own, part)[self._rows].T
            done += part.shape[1]
        return product

    def _passes(self, block: Array, products: int) -> Iterator[Array]:
        """The vectors as columns, with zeros for the other samples."""
        count = math.ceil(len(block) / columns_in(self._room, self._size, products))
        for part in np.array_split(block, count):
            self._tick()
            padded = np.zeros((self._size, len(part)))
            padded[self._rows] = part.T
            yield padded
