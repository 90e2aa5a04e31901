"""Exact REML with one GRM: find the spectrum of E by the cheapest path that is accurate enough."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from scipy.linalg import eigh

from daskh2.estimators.reml.dense import Array, GrmStack, Square
from daskh2.estimators.reml.lanczos import Lanczos, TraceEstimate
from daskh2.estimators.reml.problem import H2_TOLERANCE, Problem, Request, Solution
from daskh2.estimators.reml.profile import Z_95
from daskh2.estimators.reml.spectral import Spectrum

PROBES = 32
_RESIDUAL = 3e-5
_VALUE_TOLERANCE = 1e-3
_MOST_STEPS = 200
_MOST_PINS = 20
_ROUNDING = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Decomposition:
    """A spectrum, with the solves that fixed effects and BLUP need. V is I + hE."""

    path: str
    spectrum: Spectrum
    estimates: tuple[Array, Array, Array]
    within: Array
    """Q (K - I) Q'."""
    forms: Callable[[int, float], tuple[Array, Array]]
    """For a trait and h, W V^-1 W' and W V^-1 y, where W is Q (K - I) off the fixed effects."""
    solve: Callable[[int, float], Array]
    """For a trait and h, V^-1 y."""


def by_eigenvectors(stack: GrmStack, problem: Problem, request: Request) -> Decomposition:
    """The whole eigendecomposition, in float64."""
    square = Square(stack.n, np.float64)
    within, between = _load(square, stack, problem)
    nodes, vectors = eigh(
        square.lower.T, lower=False, overwrite_a=True, check_finite=False, driver="evd"
    )
    y, between = problem.y @ vectors, between @ vectors
    spectrum = Spectrum(problem.freedom, nodes, np.ones_like(nodes), nodes[None], y**2)

    def forms(trait: int, h: float) -> tuple[Array, Array]:
        solved = between / (1 + h * nodes)
        return solved @ between.T, solved @ y[trait]

    def solve(trait: int, h: float) -> Array:
        return vectors @ (y[trait] / (1 + h * nodes))

    estimates = spectrum.estimates(request.constrained)
    return Decomposition("eigendecomposition", spectrum, estimates, within, forms, solve)


def by_krylov(
    stack: GrmStack, problem: Problem, request: Request, tick: Callable[[], object]
) -> Decomposition | None:
    """Lanczos quadrature in float32, or None if that cannot be made accurate enough.

    The quadratic forms converge to rounding. Log det comes from random probes, pinned by the exact
    traces of E and E^2, and by as many Cholesky factorisations as its error estimate calls for.
    """
    n, square = stack.n, Square(stack.n, np.float32)
    within, between = _load(square, stack, problem)
    effects, traits = slice(len(between)), slice(len(between), -PROBES)
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, n))
    kept = len(between) + request.py * len(problem.y)
    lanczos = Lanczos(square.times, np.vstack([between, problem.y, probes]), kept)
    trace = square.lower.diagonal().sum(dtype=float)
    on_diagonal, below = square.squared_entries()
    while True:
        tick()
        lanczos.advance(max(lanczos.steps // 3, 3) if lanczos.steps else 8)
        nodes, weights = lanczos.quadrature()
        traces = TraceEstimate(nodes[-PROBES:], weights[-PROBES:])
        for power, exact in enumerate([n, trace, on_diagonal + 2 * below]):
            traces.pin(traces.nodes**power, exact, _ROUNDING * (np.sqrt(n) + abs(exact)))
        spectrum = Spectrum(
            problem.freedom, traces.nodes, traces.weights, nodes[traits], weights[traits]
        )
        estimates = spectrum.estimates(request.constrained)
        if max(map(lanczos.residual, (np.min(estimates), np.max(estimates)))) < _RESIDUAL:
            break
        if lanczos.steps >= _MOST_STEPS:
            return None

    # In a flat likelihood, as of a GRM near the identity, rounding alone moves the maximum.
    if _ROUNDING * np.sqrt(n) * _expected_se(traces, estimates[0]).max() ** 2 > H2_TOLERANCE / 5:
        return None

    factored = None
    for pins in count():
        if (doubtful := _least_certain(spectrum, traces, estimates)) is None:
            break
        if pins == _MOST_PINS:
            return None
        tick()
        h = doubtful if factored is None else factored
        inverse = 1 / (1 + h * traces.nodes)
        noise = 10 * _ROUNDING * np.sqrt(n) * inverse.max()
        if factored is None:
            _load(square, stack, problem, h)
            if (log_det := square.factor_plus_identity()) is None:
                return None
            traces.pin(-np.log(inverse), log_det, noise)
            factored = h
        else:  # the factor at hand gives the slope there too
            traces.pin(inverse, square.trace_of_inverse(), noise * inverse.max())
            factored = None
        spectrum = replace(spectrum, weights=traces.weights)
        estimates = spectrum.estimates(request.constrained)
    if max(map(lanczos.residual, (np.min(estimates), np.max(estimates)))) > 3 * _RESIDUAL:
        return None

    def forms(trait: int, h: float) -> tuple[Array, Array]:
        solved = lanczos.solve(effects, h)
        return np.einsum("ik,jk->ij", solved, between), np.einsum(
            "ik,k->i", solved, problem.y[trait]
        )

    def solve(trait: int, h: float) -> Array:
        return lanczos.solve(slice(len(between) + trait, len(between) + trait + 1), h)[0]

    return Decomposition("Lanczos quadrature", spectrum, estimates, within, forms, solve)


def solutions(found: Decomposition, request: Request) -> Iterator[Solution]:
    """Each trait's solution."""
    spectrum, (h2, low, high) = found.spectrum, found.estimates
    variances, values, information = (
        spectrum.variance(h2),
        spectrum.value(h2),
        spectrum.information(h2),
    )
    limits = spectrum.limits(request.constrained)
    if request.curve:  # half as far again as the interval
        first, last = np.clip(h2 + 1.5 * (np.array([low, high]) - h2), *limits)
        grid = np.linspace(first, last, 101)
        curves = np.array([spectrum.value(h) for h in grid])
    for trait, (h, variance) in enumerate(zip(h2, variances)):
        effect_forms, trait_forms = found.forms(trait, h)
        covariance = np.eye(len(trait_forms)) + h * found.within - h**2 * effect_forms
        yield Solution(
            parameters=variance * np.array([h, 1 - h] if abs(1 - h) > 1e-6 else [1, 0]),
            value=values[trait],
            information=information[trait],
            null_value=-spectrum.freedom / 2,
            effects=-h * trait_forms,
            effect_covariance=variance * covariance,
            interval=(float(low[trait]), float(high[trait])),
            curve=(grid[:, trait], curves[:, trait]) if request.curve else None,
            py=found.solve(trait, h) / variance if request.py else None,
            converged=request.constrained or limits[0] < h < limits[1],
            path=found.path,
        )


def _load(square: Square, stack: GrmStack, problem: Problem, h: float = 1) -> tuple[Array, Array]:
    """Make ``square`` hE."""
    stack.combine(np.array([h]), square.lower, shift=-h)
    return square.project(problem.basis)


def _expected_se(traces: TraceEstimate, h: Array) -> Array:
    """From the expected information. Unlike the interval, it is not cut short by the bounds."""
    slopes = traces.nodes / (1 + h[:, None] * traces.nodes)
    return np.sqrt(2 / np.maximum(np.einsum("ij,j->i", slopes**2, traces.weights), 1e-300))


def _least_certain(
    spectrum: Spectrum, traces: TraceEstimate, estimates: tuple[Array, Array, Array]
) -> float | None:
    """The h at which to know log det exactly, if chance in it exceeds a tolerance for any trait."""
    h, low, high = estimates
    se = np.maximum(np.maximum(h - low, high - h) / Z_95, _expected_se(traces, h))
    log_dets = np.log1p(np.array(estimates)[..., None] * traces.nodes)
    in_slope = traces.error(traces.nodes / (1 + h[:, None] * traces.nodes)) / 2
    gain = spectrum.value(h) + spectrum.freedom / 2
    excess = np.maximum(
        in_slope * se**2 / H2_TOLERANCE,
        traces.error(log_dets[0]) / 2 / np.maximum(_VALUE_TOLERANCE, 1e-5 * gain),
    )
    if excess.max() > 1:
        return float(h[excess.argmax()])
    for end, log_det in zip((low, high), log_dets[1:]):
        steepness = np.maximum(np.abs(spectrum.slope(end)), 1 / se)
        in_end = traces.error(log_det - log_dets[0]) / 2 / steepness
        excess = np.maximum(excess, in_end / H2_TOLERANCE)
    trait = excess.argmax()
    if excess[trait] <= 1:
        return None
    return float(estimates[traces.error(log_dets[:, trait]).argmax()][trait])
