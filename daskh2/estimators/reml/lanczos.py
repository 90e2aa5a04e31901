"""Lanczos recurrences: functions of a symmetric matrix that is known only by its products."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Product = Callable[[Array], NDArray[np.floating]]
"""The matrix E times each row of a block."""


class Lanczos:
    """One recurrence for each row of ``start``, all advanced by the same block product.

    After k steps, v'f(E)v is a k-point Gauss quadrature for any f, so one basis serves every h in
    (I + hE)^-1. Loss of orthogonality only delays that, so none is restored. The basis is stored
    for the first ``kept`` rows, which `solve` needs.
    """

    def __init__(self, product: Product, start: Array, kept: int = 0) -> None:
        self._product, self._kept = product, kept
        self._norms = np.linalg.norm(start, axis=1)
        self._current, self._previous = _unit(start, self._norms), np.zeros_like(start)
        self._diagonal: list[Array] = []
        self._beside: list[Array] = [np.zeros(len(start))]
        self._basis: list[NDArray[np.float32]] = []

    @property
    def steps(self) -> int:
        return len(self._diagonal)

    def advance(self, steps: int) -> None:
        for _ in range(steps):
            self._basis.append(self._current[: self._kept].astype(np.float32))
            rest = self._product(self._current) - self._beside[-1][:, None] * self._previous
            self._diagonal.append(np.einsum("ij,ij->i", rest, self._current))
            rest -= self._diagonal[-1][:, None] * self._current
            self._beside.append(np.sqrt(np.einsum("ij,ij->i", rest, rest)))
            self._previous, self._current = self._current, _unit(rest, self._beside[-1])
        self.__dict__.pop("_ritz", None)

    def quadrature(self) -> tuple[Array, Array]:
        """Nodes and weights, rows by steps: v'f(E)v is about sum(weights * f(nodes))."""
        nodes, vectors = self._ritz
        return nodes, (self._norms[:, None] * vectors[:, 0]) ** 2

    def residual(self, h: float) -> float:
        """The largest relative residual left in solving (I + hE) x = v."""
        nodes, vectors = self._ritz
        last = np.sum(vectors[:, 0] * vectors[:, -1] / (1 + h * nodes), axis=1)
        return float(np.abs(h * self._beside[-1] * last).max())

    def solve(self, rows: slice, h: float) -> Array:
        """(I + hE)^-1 v for some of the kept rows."""
        nodes, vectors = (each[rows] for each in self._ritz)
        rotated = self._norms[rows, None] * vectors[:, 0] / (1 + h * nodes)
        coefficients = np.einsum("ijk,ik->ji", vectors, rotated).astype(np.float32)
        terms = (weight[:, None] * basis[rows] for weight, basis in zip(coefficients, self._basis))
        return np.asarray(sum(terms), np.float64)

    @cached_property
    def _ritz(self) -> tuple[Array, Array]:
        index = np.arange(self.steps)
        tridiagonal = np.zeros((len(self._norms), self.steps, self.steps))
        tridiagonal[:, index, index] = np.transpose(self._diagonal)
        tridiagonal[:, index[1:], index[:-1]] = np.transpose(self._beside)[:, 1:-1]
        return np.linalg.eigh(tridiagonal)


class TraceEstimate:
    """tr f(E) as a sum over nodes, from the quadratures of random probes of unit variance.

    Each trace that is known exactly is a control variate: the weights are tilted to reproduce it,
    and only the part of f that the known functions cannot fit is left to chance.
    """

    def __init__(self, nodes: Array, weights: Array) -> None:
        self.nodes = nodes.ravel()
        self._plain = weights.ravel() / len(nodes)
        # By chance alone, a sum of f(nodes) has the variance sum((spread * f(nodes)) ** 2).
        self._spread = np.sqrt(2 * self._plain / len(nodes))
        self._known: list[tuple[Array, float, float]] = []
        self.weights = self._plain

    def pin(self, values: Array, trace: float, noise: float) -> None:
        """Declare the trace, good to ``noise``, of the function with these values at the nodes."""
        self._known.append((values, trace, noise))
        functions, traces, noises = map(np.array, zip(*self._known))
        fitted = np.vstack([(functions * self._spread).T, np.diag(noises)])
        self._directions, triangle = np.linalg.qr(fitted)
        shortfall = np.linalg.solve(triangle.T, traces - functions @ self._plain)
        self.weights = self._plain + self._spread * (self._directions[: len(values)] @ shortfall)

    def error(self, values: Array) -> Array:
        """The standard error in the trace of each row of function values. Pin something first."""
        rest = np.pad(values * self._spread, ((0, 0), (0, len(self._known))))
        return np.linalg.norm(rest - rest @ self._directions @ self._directions.T, axis=1)


def _unit(block: Array, norms: Array) -> Array:
    """Rows at length 1. A zero row, whose recurrence is complete, stays zero."""
    return block / np.where(norms > 0, norms, 1)[:, None]
