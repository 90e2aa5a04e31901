"""The restricted likelihood of several traits, with Var(Y) = sum(S[c] (x) K[c]).

Each S[c] is a covariance of the traits, and the last K is the identity. The parameters are the
lower triangles of the S[c], row by row. Traits are scaled to a residual variance of 1.
"""

import math
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.linalg import block_diag

from daskh2.errors import InputError
from daskh2.estimators.reml.ascent import Array, Point
from daskh2.estimators.reml.dense import MOST_SAMPLES, TILE, GrmStack, Square
from daskh2.estimators.reml.exact import FEW_SAMPLES
from daskh2.estimators.reml.problem import Problem
from daskh2.estimators.reml.several import DenseLikelihood
from daskh2.runtime import require_memory, spare_memory

Index = NDArray[np.intp]

_MOST_FOR_EIGENVECTORS = 32_000
"""LAPACK counts the workspace, 2 n^2 numbers, in 32 bits."""


@dataclass(frozen=True)
class JointPoint(Point):
    score_noise: float
    """How far rounding may have moved each entry of ``score``."""


JointLikelihood = Callable[[Array], JointPoint | None]


class Study:
    """Traits, each with its design and the ascending places of its samples among all ``n``.

    ``shared`` is a design on all ``n`` that lies within each trait's own.
    """

    def __init__(
        self,
        places: Sequence[Index],
        values: Sequence[Array],
        designs: Sequence[Array],
        shared: Array,
    ) -> None:
        self.places, self.n, self.count = places, len(shared), len(places)
        self.problems = [Problem(y[None], design) for y, design in zip(values, designs)]
        self.shared = np.linalg.qr(shared)[0].T
        self.scales = np.array([problem.scales[0] for problem in self.problems])
        self.offset = sum(problem.offset(0) for problem in self.problems)
        """What the log likelihood on the traits' own scales is lower by."""


def packed(matrices: NDArray[Any]) -> Array:
    """The parameters of covariances, ... by components by traits by traits."""
    rows, columns = np.tril_indices(matrices.shape[-1])
    return matrices[..., rows, columns].reshape(*matrices.shape[:-3], -1)


def unpacked(theta: Array, count: int) -> Array:
    """The inverse of `packed`, for ``count`` traits."""
    rows, columns = np.tril_indices(count)
    place = np.empty((count, count), int)
    place[rows, columns] = place[columns, rows] = np.arange(len(rows))
    return theta.reshape(*theta.shape[:-1], -1, len(rows))[..., place]


def likelihoods(
    stack: GrmStack, study: Study, tick: Callable[[], object]
) -> Iterator[JointLikelihood]:
    """The likelihood by its cheapest path: first in float32 if that pays, then in float64."""
    n, total = study.n, sum(map(len, study.places))
    fixed = sum(len(problem.basis) for problem in study.problems) + study.count * n - total
    # In the time of n^3 operations: an eigendecomposition and some 25 steps, or 8 dense steps
    by_eigenvectors = 7 + 25 * (10 * (fixed / n) ** 2 + 4 * (fixed / n) ** 3)
    rotate = len(stack.grms) == 1 and by_eigenvectors < 8 * (total / n) ** 3
    held = sum(grm.values.nbytes for grm in stack.grms)
    for dtype in (np.float32, np.float64)[total <= 2 * FEW_SAMPLES :]:
        size = np.dtype(dtype).itemsize
        needed = held + 3 * size * n * n + 24 * fixed * (n + fixed)
        if rotate and n <= _MOST_FOR_EIGENVECTORS and spare_memory(needed) > 0:
            yield Rotated.of(stack, study, dtype)
            continue
        job, remedy = f"Joint REML of {total:,} values", "use summary statistics (daskh2 ldsc)"
        if total > MOST_SAMPLES:
            raise InputError(f"{job} is past the limit of {MOST_SAMPLES:,}; {remedy}.")
        tiles = 4 * TILE**2 * (total > 2 * TILE)
        require_memory(held + size * (total**2 + 3 * n * n + tiles), job, remedy)
        yield Stacked(stack, study, dtype, tick)


@dataclass(frozen=True)
class Rotated:
    """Independent observations of all the traits, with covariances sum(nodes[c, i] S[c])."""

    nodes: Array
    y: Array
    """Traits by observations."""
    designs: Sequence[Array]
    """For each trait, orthonormal rows."""
    noise: float = 0

    @classmethod
    def of(cls, stack: GrmStack, study: Study, dtype: DTypeLike) -> "Rotated":
        """A study in the eigenvectors of its one GRM.

        A missing value is given a fixed effect of its own, which leaves the restricted likelihood
        as it is without the value.
        """
        square = Square(study.n, dtype)
        stack.combine(np.ones(1), square.lower, shift=-1)
        square.project(study.shared)  # along fixed effects K may be anything; 1 is safe
        blocks = []
        for places, problem in zip(study.places, study.problems):
            missing, known = np.setdiff1d(np.arange(study.n), places), 1 + len(problem.basis)
            blocks.append(block := np.zeros((known + len(missing), study.n), dtype))
            block[:known, places] = np.vstack([problem.y, problem.basis])
            block[known + np.arange(len(missing)), missing] = 1
        nodes, whole = square.diagonalise(np.vstack(blocks))
        rotated = [whole[at] for at in _spans(blocks)]
        return cls(
            np.array([1 + nodes, np.ones(study.n)]),
            np.array([rows[0] for rows in rotated]),
            [rows[1:] for rows in rotated],
            10 * float(np.finfo(dtype).eps) * (math.sqrt(study.n) + float(nodes[-1])),
        )

    @classmethod
    def sketch(cls, stack: GrmStack, covariances: Array) -> "Rotated":
        """A few observations whose likelihood has the shape of a study's with these estimates.

        Each GRM's eigenvalues are stood for by two, a standard deviation either side of 1.
        """
        squares = np.array([2 * (grm.values @ grm.values) for grm in stack.grms], float)
        size = len(stack.grms[0].samples)
        variances = (squares / stack.mean_diagonals**2 / size - 2) * stack.n / size
        shifts = np.eye(len(covariances), len(variances)) * np.sqrt(np.clip(variances, 0.01, 0.8))
        nodes, count = 1 + np.hstack([shifts, -shifts]), covariances.shape[-1]
        values, vectors = np.linalg.eigh(np.einsum("ci,cab->iab", nodes, covariances))
        y = np.hstack(vectors * np.sqrt(count * np.maximum(values, 1e-6))[:, None])
        return cls(nodes.repeat(count, axis=1), y, [y[:0]] * count)

    def __call__(self, theta: Array) -> JointPoint | None:
        count, designs, spans = len(self.y), self.designs, _spans(self.designs)
        entries = _entries(count)
        covariances = np.einsum("ci,cab->iab", self.nodes, unpacked(theta, count))
        inner = np.zeros((spans[-1].stop,) * 2)  # X' V^-1 X
        try:
            log_det = _log_det(covariances)
            inverse = np.linalg.inv(covariances)
            for a, b in entries:
                inner[spans[a], spans[b]] = designs[a] * inverse[:, a, b] @ designs[b].T
                inner[spans[b], spans[a]] = inner[spans[a], spans[b]].T
            log_det += _log_det(inner)
        except np.linalg.LinAlgError:
            return None
        inner = np.linalg.inv(inner)

        def times_p(block: Array) -> Array:
            solved = np.einsum("iab,kbi->kai", inverse, block)
            effects = np.hstack([solved[:, a] @ x.T for a, x in enumerate(designs)]) @ inner
            fitted = np.stack([effects[:, at] @ x for at, x in zip(spans, designs)], axis=1)
            return solved - np.einsum("iab,kbi->kai", inverse, fitted)

        leverage = np.empty_like(inverse)
        for a, b in entries:
            mixed = inner[spans[a], spans[b]] @ designs[b]
            leverage[:, a, b] = leverage[:, b, a] = np.einsum("ki,ki->i", designs[a], mixed)
        traces = np.einsum("ci,iab->cab", self.nodes, inverse - inverse @ leverage @ inverse)
        py = times_p(self.y[None])[0]
        variates = _variates(self.nodes[:, None] * py)
        flat = variates.reshape(len(theta), -1)
        growth = max(1, float(inverse.diagonal(axis1=1, axis2=2).mean()))
        return JointPoint(
            parameters=theta,
            value=-(log_det + float(np.vdot(self.y, py))) / 2,
            score=(flat @ py.ravel() - packed(traces * (2 - np.eye(count)))) / 2,
            information=flat @ times_p(variates).reshape(flat.shape).T / 2,
            noise=1e-12 * py.size * growth,
            score_noise=self.noise * growth**2,
        )


class Stacked:
    """Any GRMs and any gaps: the observed values, trait after trait, are one long trait.

    For `DenseLikelihood` this stands in for a `GrmStack`, with a matrix for each parameter. That
    adds an identity of its own, which is taken out of the residual covariance.
    """

    def __init__(
        self, stack: GrmStack, study: Study, dtype: DTypeLike, tick: Callable[[], object]
    ) -> None:
        self._stack, self._places, self._count = stack, study.places, study.count
        self.n, self._spans = sum(map(len, study.places)), _spans(study.places)
        self._entries = _entries(study.count)
        y = np.hstack([problem.y for problem in study.problems])
        problem = Problem(y, block_diag(*(problem.basis.T for problem in study.problems)))
        self._dense = DenseLikelihood(self, problem, 0, dtype, tick)

    def __call__(self, theta: Array) -> JointPoint | None:
        covariances = unpacked(theta, self._count)
        covariances[-1] -= np.eye(self._count)
        if (point := self._dense(np.append(packed(covariances), 1))) is None:
            return None
        return JointPoint(
            theta,
            point.value,
            point.score[:-1],
            point.information[:-1, :-1],
            point.noise,
            point.score_noise,
            rough=point.rough,
        )

    def combine(self, weights: Array, out: NDArray[np.floating], shift: float = 0) -> None:
        covariances = unpacked(weights, self._count)
        half = np.zeros((self._stack.n,) * 2, out.dtype)
        for a, b in self._entries:
            self._stack.combine(covariances[:-1, a, b], half, shift=covariances[-1, a, b])
            block = out[self._spans[a], self._spans[b]]
            block[:] = half[self._block(a, b)]
            if a != b:
                np.fill_diagonal(half, 0)
                block += half[self._block(b, a)].T
        np.einsum("ii->i", out)[:] += shift

    def traces(self, lower: NDArray[np.floating]) -> Array:
        traces = []
        for a, b in self._entries:
            spread = np.zeros((self._stack.n,) * 2, lower.dtype)
            spread[self._block(a, b)] = lower[self._spans[a], self._spans[b]]
            if a != b:
                spread = spread + spread.T
            traces.append(np.append(self._stack.traces(spread), spread.diagonal().sum(dtype=float)))
        return np.transpose(traces).ravel()

    def times(self, vector: Array, dtype: DTypeLike) -> Array:
        spread = np.zeros((self._count, self._stack.n))
        for row, places, at in zip(spread, self._places, self._spans):
            row[places] = vector[at]
        related = np.stack(
            [np.vstack([self._stack.times(row, dtype), row]) for row in spread], axis=1
        )
        variates = _variates(related)
        return np.hstack([variates[:, a, places] for a, places in enumerate(self._places)])

    def _block(self, a: int, b: int) -> tuple[Index, ...] | slice:
        whole = len(self._places[a]) == len(self._places[b]) == self._stack.n
        return slice(None) if whole else np.ix_(self._places[a], self._places[b])


def _entries(count: int) -> list[tuple[int, int]]:
    """The pairs of traits, in the order of the parameters."""
    return [(a, b) for a in range(count) for b in range(a + 1)]


def _spans(parts: Sequence[Sized]) -> list[slice]:
    """Where each part lies when they are joined."""
    return [slice(*ends) for ends in pairwise(accumulate(map(len, parts), initial=0))]


def _variates(related: Array) -> Array:
    """The derivative of V by each parameter, times Py, from each K times each trait's Py."""
    components, count, n = related.shape
    rows, columns = np.tril_indices(count)
    variates, entry = np.zeros((components, len(rows), count, n)), np.arange(len(rows))
    variates[:, entry, rows], variates[:, entry, columns] = related[:, columns], related[:, rows]
    return variates.reshape(-1, count, n)


def _log_det(matrices: Array) -> float:
    """The sum over matrices, which must be positive definite by more than rounding."""
    pivots = np.linalg.cholesky(matrices).diagonal(axis1=-2, axis2=-1)
    if np.any(pivots < 1e-6):
        raise np.linalg.LinAlgError
    return 2 * float(np.log(pivots).sum())
