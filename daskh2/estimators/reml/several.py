"""Exact REML with any number of GRMs, by factorising V at each step."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from daskh2.estimators.implicit import Probing
from daskh2.estimators.reml.ascent import Array, Likelihood, Point, Summit, maximise
from daskh2.estimators.reml.dense import GrmStack, Square, multiply
from daskh2.estimators.reml.problem import (
    H2_TOLERANCE,
    Problem,
    Request,
    Solution,
    invert_information,
    shares_of,
)
from daskh2.estimators.reml.profile import Profile

_PROBES = 128
_LONG_STEP = 0.5
"""In standard errors."""


class Matrices(Protocol):
    """The K[c] of a likelihood; `GrmStack` describes the methods."""

    n: int

    def combine(self, weights: Array, out: NDArray[np.floating], shift: float = 0) -> None: ...

    def traces(self, lower: NDArray[np.floating]) -> Array: ...

    def times(self, vector: Array, dtype: DTypeLike) -> Array: ...


@dataclass(frozen=True)
class DensePoint(Point):
    py: Array
    py_slopes: Array
    """How Py changes with each parameter."""
    effects: Array
    effect_covariance: Array
    score_noise: float


class _Anchor(NamedTuple):
    """The last point at which V was inverted."""

    traces: Array
    solved: Array
    """P times each probe."""


class DenseLikelihood:
    """With P the inverse of V off the fixed effects, and the identity as the last K:

    score[c] = (y'P K[c] P y - tr(P K[c])) / 2, information[c, d] = y'P K[c] P K[d] P y / 2.

    Only the traces need P itself, which is two thirds of the work. So in float32, after a long step,
    random probes estimate how far they have moved since they were last known, and the point is rough.
    """

    def __init__(
        self,
        stack: Matrices,
        problem: Problem,
        trait: int,
        dtype: DTypeLike,
        tick: Callable[[], object],
    ) -> None:
        self._stack, self._problem, self._y = stack, problem, problem.y[trait]
        self._square, self._tick = Square(stack.n, dtype), tick
        count = _PROBES * (np.dtype(dtype) == np.float32)
        self._probes = problem.residual(Probing().draw(range(count), stack.n))
        self._anchor: _Anchor | None = None
        self._last = np.zeros(1)

    def __call__(self, theta: Array) -> DensePoint | None:
        self._tick()
        square, basis = self._square, self._problem.basis
        self._stack.combine(theta[:-1], square.lower, shift=theta[-1] - 1)
        within, between = square.project(basis)
        if theta[-1] == 1 and not theta[:-1].any():  # V = I is its own factor and inverse
            np.fill_diagonal(square.lower, 1)
            return self._point(theta, 0, within, between, invert=False)
        log_det = square.factor_plus_identity()
        return None if log_det is None else self._point(theta, log_det, within, between)

    def _point(
        self, theta: Array, log_det: float, within: Array, between: Array, invert: bool = True
    ) -> DensePoint:
        square, problem, dtype = self._square, self._problem, self._square.lower.dtype
        py = problem.residual(square.solve(self._y[None])[0])
        variates = problem.residual(np.vstack([self._stack.times(py, dtype), py]))
        block = square.solve(np.vstack([variates, between, self._probes]))
        solved, solved_between, probed = np.split(block, np.cumsum([len(theta), len(between)]))
        information, step, self._last = multiply(variates, solved.T), theta - self._last, theta
        far = invert and len(probed) and step @ information @ step > 2 * _LONG_STEP**2
        if anchor := self._anchor if far else None:
            square.become_outer(probed - anchor.solved, self._probes)
            traces = anchor.traces + self._traces()
        else:
            if invert:
                square.invert()
            square.subtract_outer(problem.basis)
            self._anchor = _Anchor(traces := self._traces(), probed)
        # Rounding errors add like a random walk, and grow with the size of P.
        growth = max(1, traces[-1] / len(py) * theta.sum())
        noise = 10 * float(np.finfo(dtype).eps) * math.sqrt(len(py)) * growth
        return DensePoint(
            parameters=theta,
            value=-(log_det + self._y @ py) / 2,
            score=(multiply(variates, py) - traces) / 2,
            information=(information + information.T) / 4,
            noise=100 * noise,
            py=py,
            py_slopes=-solved,
            effects=-multiply(between, py),
            effect_covariance=np.eye(len(within)) + within - multiply(between, solved_between.T),
            score_noise=noise * growth,
            rough=bool(anchor),
        )

    def _traces(self) -> Array:
        lower = self._square.lower
        return np.append(self._stack.traces(lower), lower.diagonal().sum(dtype=float))


def by_steps(
    stack: GrmStack,
    problem: Problem,
    trait: int,
    request: Request,
    dtype: DTypeLike,
    tick: Callable[[], object],
) -> Solution | None:
    """One trait's solution, or None if float32 was asked for and is not accurate enough."""
    single = np.dtype(dtype) == np.float32
    likelihood = DenseLikelihood(stack, problem, trait, dtype, tick)
    bounded = np.full(len(stack.grms) + 1, request.constrained)
    # The first step from V = I is a moment estimate, and costs no factorisation.
    null = likelihood(np.append(np.zeros(len(stack.grms)), 1))
    assert null is not None
    summit = maximise(likelihood, null, bounded, tolerance=2 * H2_TOLERANCE if single else 1e-7)
    point = summit.point
    covariance, above = invert_information(point.information)[0], np.append(request.counted, 0.0)
    moved = point.score_noise * np.linalg.norm(np.vstack([covariance, above @ covariance]), axis=1)
    if single and not (summit.converged and moved.max() < H2_TOLERANCE):
        return None
    py = point.py + (summit.parameters - point.parameters) @ point.py_slopes
    return solution_at(
        likelihood,
        summit,
        null,
        request,
        problem.freedom,
        slack=0.05 if single else 1e-3,
        effects=point.effects,
        effect_covariance=point.effect_covariance,
        py=py if request.py else None,
        path=f"average information in {np.dtype(dtype)}",
    )


def solution_at(
    likelihood: Likelihood[Any],
    summit: Summit[Any],
    null: Point,
    request: Request,
    freedom: int,
    slack: float,
    tested: bool = True,
    quadratic: bool = False,
    **fields: Any,
) -> Solution:
    """A maximum with its test and profile interval. ``null`` is the point where V = I."""
    covariance, identified = invert_information(summit.point.information)
    above, below = np.append(request.counted, 0.0), np.ones(len(covariance))
    bounded = np.full(len(covariance), request.constrained)
    profile = Profile(
        likelihood, summit, bounded, above, below, slack, request.inflation(freedom), quadratic
    )
    usable, null_value = summit.converged and identified, math.nan
    interval, curve = (math.nan, math.nan), None
    if usable and (request.interval or request.curve):
        share_covariance = shares_of(summit.parameters, covariance)[1]
        se = math.sqrt(above[:-1] @ share_covariance @ above[:-1])
        limits = (0.0, 1.0) if request.constrained else (-math.inf, math.inf)
        interval = profile.interval(se, limits)
        curve = _curve(profile, se, limits) if request.curve else None
    if usable and tested:
        null_value = _null_value(profile, null, request)
    return Solution(
        parameters=summit.parameters,
        value=summit.value,
        information=summit.point.information,
        null_value=null_value,
        interval=interval,
        curve=curve,
        converged=summit.converged,
        steps=summit.steps,
        **fields,
    )


def _null_value(profile: Profile, null: Point, request: Request) -> float:
    """The greatest likelihood at which h2 is 0."""
    if request.counted.all() and (request.constrained or len(request.counted) == 1):
        return null.value
    return _value(profile.at(0, null))


def _curve(profile: Profile, se: float, limits: tuple[float, float]) -> tuple[Array, Array]:
    ratios = np.unique(np.clip(profile.estimate + se * np.linspace(-3, 3, 9), *limits))
    return ratios, np.array([_value(profile.at(ratio)) for ratio in ratios])


def _value(summit: Summit[Point]) -> float:
    return summit.value if summit.converged else math.nan
