"""Structures for the covariances of several traits, and their fit to the joint likelihood.

A structure maps its parameters to the covariances S[c] of `joint`. The map takes batches and complex
numbers, so that its derivatives come from the complex step: f'(x) = Im f(x + ih) / h, to rounding.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from daskh2.estimators.reml.ascent import Array, Mask, Point, Summit, maximise
from daskh2.estimators.reml.dense import GrmStack
from daskh2.estimators.reml.joint import JointLikelihood, JointPoint, Rotated, packed, unpacked

Function = Callable[[Array], Array]
"""Of parameters along the last axis."""

_MOST_CLIMBS = 4
_WITHIN_REACH = 20
"""A maximum that is this much lower in the sketch is taken to be lower in the likelihood too."""


@dataclass(frozen=True)
class Structure:
    """A family of covariances."""

    covariances: Function
    """Gives ... by components by traits by traits."""
    bounded: Mask
    """The parameters that are variances."""
    starts: Callable[[Array], Sequence[Array]]
    """Parameters to start from, given positive definite covariances to come near."""


@dataclass(frozen=True)
class StructuredPoint(Point):
    joint: JointPoint


def free(components: int, count: int) -> Structure:
    """Any symmetric matrices."""
    size = components * count * (count + 1) // 2
    return Structure(
        lambda x: unpacked(x, count), np.zeros(size, bool), lambda near: [packed(near)]
    )


def cholesky(components: int, count: int) -> Structure:
    """Any covariances: each is LL', with L lower triangular."""
    return Structure(
        lambda x: _squared(np.tril(unpacked(x, count))),
        free(components, count).bounded,
        lambda near: [packed(np.linalg.cholesky(near))],
    )


def uncorrelated(components: int, count: int) -> Structure:
    """Genetic variances without covariances, and any residual covariance."""
    split, residual = (components - 1) * count, cholesky(1, count)

    def covariances(x: Array) -> Array:
        genetic = _diagonal(x[..., :split].reshape(*x.shape[:-1], -1, count))
        return np.concatenate([genetic, residual.covariances(x[..., split:])], axis=-3)

    return Structure(
        covariances,
        np.append(np.ones(split, bool), residual.bounded),
        lambda near: [np.append(near[:-1].diagonal(0, 1, 2), residual.starts(near[-1:]))],
    )


def independent_pathway(count: int) -> Structure:
    """A genetic factor and a residual one, each giving ll' + diag(s). Parameters: l, l, s, s."""

    def covariances(x: Array) -> Array:
        loadings, specific = np.moveaxis(x.reshape(*x.shape[:-1], 2, 2, count), -3, 0)
        return _squared(loadings[..., None]) + _diagonal(specific)

    def starts(near: Array) -> list[Array]:
        specific = near.diagonal(0, 1, 2) / 2
        pairs = ((one, other) for one in _loadings(near[0]) for other in _loadings(near[1]))
        return [np.append(pair, specific) for pair in pairs]

    return Structure(covariances, np.repeat([False, True], 2 * count), starts)


def common_pathway(count: int) -> Structure:
    """One latent trait of variance 1 and heritability q, giving q ll' and (1 - q) ll', each plus
    diag(s). Parameters: an angle whose squared sine is q, then l, s, s."""

    def covariances(x: Array) -> Array:
        shares = np.stack([np.sin(x[..., 0]), np.cos(x[..., 0])], axis=-1) ** 2
        common = _squared(x[..., None, 1 : 1 + count, None])
        specific = x[..., 1 + count :].reshape(*x.shape[:-1], 2, count)
        return shares[..., None, None] * common + _diagonal(specific)

    def starts(near: Array) -> list[Array]:
        specific = near.diagonal(0, 1, 2).ravel() / 2
        return [
            np.hstack([angle, loadings, specific])
            for angle, source in ((1.2, near[0]), (0.8, near.sum(axis=0)), (0.4, near[1]))
            for loadings in _loadings(source)
        ]

    return Structure(covariances, np.repeat([False, True], [1 + count, 2 * count]), starts)


def climb(
    likelihood: JointLikelihood,
    structure: Structure,
    start: Array | StructuredPoint,
    normal: Array | None = None,
    most_steps: int = 100,
    roughly: bool = False,
) -> Summit[StructuredPoint] | None:
    """The maximum above ``start``, or None if that lies outside the likelihood's domain.

    ``roughly`` is for a test, which needs the value only as well as rounding lets it be known.
    """

    def theta(x: Array) -> Array:
        return packed(structure.covariances(x))

    def chained(x: Array) -> StructuredPoint | None:
        if (point := likelihood(theta(x))) is None:
            return None
        slopes, nudges = jacobian(theta, x), 1e-4 * np.eye(len(x))
        # Where a covariance is singular, the map's own curvature is all that the likelihood has.
        bend = (jacobian(theta, x + nudges) - jacobian(theta, x - nudges)) @ point.score / 2e-4
        values, vectors = np.linalg.eigh(slopes @ point.information @ slopes.T - bend)
        information = vectors * np.abs(values) @ vectors.T
        return StructuredPoint(
            x, point.value, slopes @ point.score, information, point.noise, point, rough=point.rough
        )

    if (first := start if isinstance(start, StructuredPoint) else chained(start)) is None:
        return None
    enough = np.clip(first.noise / 100, 1e-11, 1e-5)  # a maximum that rounding would hide
    return maximise(
        chained,
        first,
        structure.bounded,
        normal=normal,
        value_tolerance=max(enough, roughly * first.noise),
        roughly=roughly,
        most_steps=most_steps,
    )


def fit_structure(
    likelihood: JointLikelihood,
    structure: Structure,
    stack: GrmStack,
    estimates: Array,
    roughly: bool = False,
) -> Summit[StructuredPoint]:
    """The greatest maximum found, given the ``estimates`` of the covariances without structure.

    The many starts climb only a sketch of the likelihood, which costs next to nothing. From the
    best places that they reach, the climb is made in earnest.
    """
    sketch = Rotated.sketch(stack, estimates)
    values, vectors = np.linalg.eigh(estimates)
    reached = {}
    for start in structure.starts(_squared(vectors * np.sqrt(np.maximum(values, 0.02))[:, None])):
        if found := climb(sketch, structure, start):
            reached[round(found.value * stack.n / sketch.y.shape[1], 2)] = start, found.parameters
    # Without genetic variance, V is definite whatever the GRMs are.
    identity = np.eye(estimates.shape[-1])
    safe = structure.starts(np.array([1e-6 * identity] * len(stack.grms) + [identity]))[0]
    summits = []
    for value in sorted(reached, reverse=True)[:_MOST_CLIMBS]:
        if value > max(reached) - _WITHIN_REACH:
            start, end = reached[value]
            # A little of the start keeps paths off zero, where the slope vanishes.
            tries = (
                climb(likelihood, structure, x, roughly=roughly)
                for x in (0.97 * end + 0.03 * start, start, safe)
            )
            summits.append(next(filter(None, tries)))
    return max(summits, key=lambda summit: (summit.converged, summit.value))


def jacobian(function: Function, x: Array) -> Array:
    """... by parameters by the function's values."""
    return function(x[..., None, :] + 1e-20j * np.eye(x.shape[-1])).imag * 1e20


def delta_method(function: Function, x: Array, covariance: Array) -> tuple[Array, Array]:
    """A function's values and their standard errors."""
    with np.errstate(all="ignore"):
        values, slopes = function(x), jacobian(function, x)
        variances = np.einsum("i...,ij,j...->...", slopes, covariance, slopes)
        return values, np.where(np.isfinite(values), np.sqrt(np.abs(variances)), np.nan)


def _squared(factors: Array) -> Array:
    return factors @ np.swapaxes(factors, -1, -2)


def _diagonal(variances: Array) -> Array:
    return variances[..., None] * np.eye(variances.shape[-1])


def _loadings(covariance: Array) -> list[Array]:
    """Guesses at one factor: the three leading components."""
    values, vectors = np.linalg.eigh(covariance)
    return list((vectors * np.sqrt(0.7 * values)).T[:-4:-1])
