"""Weighted least squares over consecutive blocks of variants, with standard errors.

Going block by block keeps the arrays in cache, and gives the jackknife at no extra cost.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError

Array = NDArray[np.float64]
Edges = NDArray[np.intp]

_STEP = 1e-3
"""In standard errors, how far the delta method's finite differences reach."""


@dataclass(frozen=True)
class Estimate:
    value: float
    se: float

    def __mul__(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.se * factor)

    @property
    def z(self) -> float:
        return self.value / self.se if self.se > 0 else math.nan

    @property
    def p_above(self) -> float:
        """One-sided, against a value of 0."""
        return math.erfc(self.z / math.sqrt(2)) / 2

    @property
    def p_two_sided(self) -> float:
        return math.erfc(abs(self.z) / math.sqrt(2))

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval."""
        half = NormalDist().inv_cdf(0.975) * self.se
        return self.value - half, self.value + half

    def named(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_se": self.se}


@dataclass(frozen=True)
class Fit:
    """Coefficients with their replicates, through which any function of them gets an SE."""

    values: Array
    """The estimate in row 0, then a replicate in each row."""
    spread: float
    """What turns the replicates' sum of squares into a variance."""

    @classmethod
    def of_covariance(cls, estimate: Array, covariance: Array) -> "Fit":
        """Replicates a small step either way along each axis, which amounts to the delta method."""
        scale = np.sqrt(np.abs(np.diag(covariance)))
        variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
        steps = _STEP * (axes * np.sqrt(np.maximum(variances, 0))).T * scale
        return cls(np.vstack([estimate, estimate + steps, estimate - steps]), 0.5 / _STEP**2)

    def estimate(self, derived: Array) -> Estimate:
        """Summarise a quantity that was computed from each row of `values`."""
        squares = np.sum((derived[1:] - derived[1:].mean()) ** 2)
        return Estimate(float(derived[0]), math.sqrt(self.spread * squares))


def block_edges(n_variants: int, n_blocks: int) -> Edges:
    """Where each block starts, and where the last ends."""
    if n_blocks < 2:
        raise InputError(f"The jackknife needs at least 2 blocks, not {n_blocks}.")
    return np.linspace(0, n_variants, min(n_blocks, n_variants) + 1).astype(np.intp)


def block_products(block: Callable[[slice], tuple[Array, Array]], edges: Edges) -> Array:
    """A W A' for each block, where ``block`` gives A (a row per variable) and the weights W."""
    products = []
    for start, stop in pairwise(edges.tolist()):
        variables, weights = block(slice(start, stop))
        products.append((variables * weights) @ variables.T)
    return np.array(products)


def solve(products: Array) -> Array:
    """Regress the last variable on the others, for one matrix of products or a stack of them."""
    gram, moments = products[..., :-1, :-1], products[..., :-1, -1]
    scale = np.sqrt(np.diagonal(gram, axis1=-2, axis2=-1).clip(1e-300))
    # Leaving out a block can empty a small annotation, whose coefficient is then taken as 0.
    inverse = np.linalg.pinv(gram / scale[..., None] / scale[..., None, :], 1e-13, hermitian=True)
    return np.einsum("...ij,...j", inverse, moments / scale) / scale


def jackknife(products: Array) -> Fit:
    """The fit to all blocks, and to all but each in turn."""
    total = products.sum(axis=0)
    return Fit(solve(np.concatenate([[total], total - products])), 1 - 1 / len(products))
