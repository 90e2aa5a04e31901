"""Maximise a likelihood by average-information steps, within bounds and along a constraint.

Nothing here knows the model. Scale its parameters so that they are at most about 1.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

MOST_STEPS = 60
_MOST_HALVINGS = 12


@dataclass(frozen=True)
class Point:
    """A log likelihood with its derivatives. A model may subclass it to carry more."""

    parameters: Array
    value: float
    score: Array
    information: Array
    noise: float
    """How far rounding may have moved ``value``."""
    rough: bool = field(default=False, kw_only=True)
    """Whether ``score`` is a close estimate, which shows the way but not the very maximum."""


P = TypeVar("P", bound=Point)
Likelihood = Callable[[Array], P | None]
"""Gives None for parameters outside its domain."""


@dataclass(frozen=True)
class Summit(Generic[P]):
    """The end of an ascent: the last ``point`` evaluated, and the maximum one short step on."""

    point: P
    parameters: Array
    value: float
    converged: bool
    steps: int


def maximise(
    likelihood: Likelihood[P],
    start: P,
    bounded: Mask,
    *,
    tolerance: float = 1e-7,
    value_tolerance: float = 0,
    roughly: bool = False,
    normal: Array | None = None,
    most_steps: int = MOST_STEPS,
) -> Summit[P]:
    """Climb from ``start``, a point already evaluated, keeping ``bounded`` parameters from below 0.

    Parameters
    ----------
    tolerance
        Stop when the parameters, and their sum, are estimated to be this close to the maximum.
    value_tolerance
        Stop also when the next step promises less than this, for when only the value is wanted.
    roughly
        Let a rough point be the last.
    normal
        Stay where ``normal @ parameters`` is 0. ``start`` may lie elsewhere.
    """
    point, history, previous, steps = start, [start], np.inf, 0
    on_track = normal is None
    while True:
        target, value = model_maximum(point, bounded, normal, _curvature(history))
        step = target - point.parameters
        size = max(np.abs(step).max(), abs(step.sum()))
        rate = np.clip(size / previous, 0.2, 0.9) if steps else 0.9
        close = size * rate / (1 - rate) <= tolerance
        close |= on_track and value - point.value < value_tolerance
        if close and (roughly or not point.rough):
            return Summit(point, target, value, True, steps)
        found = None
        for halvings in range(_MOST_HALVINGS if steps < most_steps else 0):
            trial = likelihood(point.parameters + step / 2**halvings if halvings else target)
            if trial and not (on_track and trial.value < point.value - point.noise):
                found, on_track = trial, on_track or not halvings
                break
        if found is None:
            return Summit(point, point.parameters, point.value, False, steps)
        point, previous, steps = found, size, steps + 1
        history.append(point)


def model_maximum(
    point: Point, bounded: Mask, normal: Array | None = None, curvature: Array | None = None
) -> tuple[Array, float]:
    """Where the quadratic model around ``point`` is greatest within the bounds, and its value.

    An active-set method: parameters held at zero leave the system of equations, and return when
    the model rises away from their bound. The constraint enters as a stiff penalty.
    """
    curvature = point.information if curvature is None else curvature
    origin, scale = point.parameters, np.abs(curvature).max()
    hessian, slope = curvature + 1e-12 * scale * np.eye(len(origin)), point.score
    if normal is not None:
        penalty = 1e8 * scale / (normal @ normal) * np.outer(normal, normal)
        hessian, slope = hessian + penalty, slope - penalty @ origin
    step, held = np.zeros_like(origin), bounded & (origin <= 0)
    for _ in range(10 * len(origin)):
        move = np.zeros_like(step)
        free = np.flatnonzero(~held)
        move[free] = _solve(hessian[np.ix_(free, free)], (slope - hessian @ step)[free])
        crossing = np.flatnonzero(bounded & ~held & (origin + step + move < 0))
        if len(crossing):
            reach = (origin + step)[crossing] / -move[crossing]
            step += reach.min() * move
            held[crossing[reach.argmin()]] = True
            step[bounded] = np.where(held, -origin, np.maximum(step, -origin))[bounded]
            continue
        step += move
        pull = np.where(held, slope - hessian @ step, 0)
        if pull.max() <= 1e-9 * scale:
            break
        held[pull.argmax()] = False
    return origin + step, point.value + float((point.score - curvature @ step / 2) @ step)


def _solve(matrix: Array, vector: Array) -> Array:
    """Beside a singular covariance, one direction's curvature rounds all the others' away."""
    try:
        return np.asarray(np.linalg.solve(matrix, vector), np.float64)
    except np.linalg.LinAlgError:
        return np.asarray(np.linalg.lstsq(matrix, vector)[0], np.float64)


def _curvature(history: list[P]) -> Array:
    """The last point's information, corrected by how the score changed over short steps (BFGS).

    Average information is not the Hessian, and alone it converges slowly in small samples.
    """
    curvature = history[-1].information
    for before, after in zip(history[-6:], history[-6:][1:]):
        step, change = after.parameters - before.parameters, before.score - after.score
        away = history[-1].parameters - before.parameters
        expected = curvature @ step
        nearby = away @ curvature @ away < 1 and before.rough == after.rough
        if nearby and 0.02 * (step @ expected) < step @ change < 50 * (step @ expected):
            curvature = curvature + np.outer(change, change) / (step @ change)
            curvature -= np.outer(expected, expected) / (step @ expected)
    return curvature
