"""REML from products with the GRMs alone: stochastic Lanczos quadrature.

Solves and quadratic forms are iterated until their error is negligible. Only log det V and its
derivatives are left to random probes. The traces of the GRMs are known, so chance touches only the
part of log det V that is not linear in them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from daskh2.estimators.implicit import Array, ImplicitGrm, ImplicitStack, Probing
from daskh2.estimators.reml.ascent import Point, maximise, model_maximum
from daskh2.estimators.reml.lanczos import Lanczos, Product, TraceEstimate
from daskh2.estimators.reml.problem import Fit, Problem, Request, invert_information, shares_of
from daskh2.estimators.reml.several import solution_at
from daskh2.estimators.reml.single import Decomposition, solutions
from daskh2.estimators.reml.spectral import Spectrum

_FIRST_PROBES = 16
_TRAITS_AT_ONCE = 32
_RESIDUAL = 2e-3
"""In the solves behind an estimate, whose error goes with its square."""
_ROUGH_RESIDUAL = 0.04
"""In those behind standard errors and fixed effects."""
_MOST_STEPS = 300
_LAST_GAIN = 0.05
"""A step that gains less is a third of an SE long, and ends nearer the maximum than chance does."""
_NARROW = 0.05
"""If the SE of h2 is under this share of h2 and of the residual's share, the likelihood's third
derivative moves the interval by under a tenth of an SE. Evaluating it would take as long as the fit."""
_MOST_REFUSALS = 12
"""A climb that meets so many covariances that are not positive definite has no maximum ahead."""
_FAR_FROM_ZERO = 6
"""Standard errors. Beyond them, unbounded variances that sum to 0 seldom have a maximum either, and
seeking it would cost more than the fit. Wald's test stands in."""


def fit_random_reml(
    grms: Sequence[ImplicitGrm],
    rows: NDArray[np.intp],
    traits: Array,
    design: Array,
    request: Request,
    tick: Callable[[], object],
    probing: Probing,
) -> Iterator[Fit]:
    """What `fit_reml` gives, to within the Monte Carlo error in each fit's details."""
    stack = ImplicitStack(grms, rows, tick)
    for first in range(0, len(traits), _TRAITS_AT_ONCE):
        model = _Projected(stack, Problem(traits[first : first + _TRAITS_AT_ONCE], design))
        if len(stack.diagonals) == 1:
            yield from _fit_single(model, request, probing)
        else:
            yield from (_fit_several(model, k, request, probing) for k in range(len(model.y)))


def reml_bytes(n: int, grms: int, traits: int, covariates: int, probes: int | None) -> float:
    """What a fit keeps between passes, if its recurrences are no longer than usual."""
    probes = probes or 2 * _FIRST_PROBES
    kept = 4 * grms * covariates + 100 * max(covariates, grms)
    if grms == 1:
        return n * (kept + 56 * (min(traits, _TRAITS_AT_ONCE) + probes))
    return n * (kept + 24 * min(traits, _TRAITS_AT_ONCE) + 40 * grms + (4 * grms + 250) * probes)


class _Projected:
    """E[c], each GRM less the identity, projected off the fixed effects Q."""

    def __init__(self, stack: ImplicitStack, problem: Problem) -> None:
        self.stack, self.problem, self.y, self.basis = stack, problem, problem.y, problem.basis
        self._on_basis = np.empty((len(stack.diagonals), *self.basis.shape), np.float32)
        for row, product in enumerate(stack.each(self.basis)):
            self._on_basis[:, row] = product - self.basis[row]
        self.traces = -np.einsum("cqi,qi->c", self._on_basis, self.basis)

    def residual(self, block: Array) -> Array:
        return block - block @ self.basis.T @ self.basis

    def each(self, block: Array) -> Iterator[Array]:
        """Every E[c] times each vector, which lies off the fixed effects."""
        return (self.residual(ours - row) for row, ours in zip(block, self.stack.each(block)))

    def product(self, weights: Array) -> Product:
        """With E, the weighted sum of the E[c]."""
        return lambda block: self.residual(self.stack.mixed(weights, block) - weights.sum() * block)

    def solve(self, theta: Array, y: Array) -> Array:
        """Py at these variances."""
        lanczos = _iterated(self.product(theta[:-1] / theta.sum()), y[None], _RESIDUAL)
        return lanczos.solve(slice(None), 1)[0] / theta.sum() if lanczos else y * np.nan

    def removed(self, weights: Array) -> tuple[Array, Array]:
        """What projecting takes from E: its part within Q, and that between Q and the rest."""
        product = np.einsum("c,cqi->qi", weights, self._on_basis)
        return product @ self.basis.T, self.residual(product)

    def probes(self, probing: Probing, numbers: range) -> Array:
        """Off the fixed effects, and as long as gives the identity its trace."""
        probes = self.residual(probing.draw(numbers, self.stack.n))
        lengths = np.linalg.norm(probes, axis=1, keepdims=True)
        return probes * math.sqrt(self.problem.freedom) / lengths


def _iterated(product: Product, block: Array, tolerance: float, h: float = 1) -> Lanczos | None:
    """A recurrence that solves (I + hE) x = v for each row; None if that is not positive definite."""
    lanczos = Lanczos(product, block, len(block))
    while lanczos.steps < _MOST_STEPS:
        lanczos.advance(1 + lanczos.steps // 10)
        if np.min(1 + h * lanczos.quadrature()[0]) <= 0:
            return None
        if lanczos.residual(h) < tolerance:
            return lanczos
    return None


def _for_effects(product: Product, between: Array, h: float = 1) -> Callable[[float], Array]:
    """(I + hE)^-1 times ``between``, up to this h. Short rows, as the intercept's, hardly count."""
    length = np.clip(np.linalg.norm(between, axis=1).max(), 1e-9, 1)
    lanczos = _iterated(product, between, _ROUGH_RESIDUAL / length, h)
    return lambda h: lanczos.solve(slice(None), h) if lanczos else between * np.nan


def _spectrum(
    model: _Projected, runs: list[Lanczos], traits: int, trace: float
) -> tuple[Spectrum, TraceEstimate]:
    """From recurrences of equal length: first those of the traits, then those of probes."""
    nodes, weights = (np.vstack(each) for each in zip(*(run.quadrature() for run in runs)))
    traces, freedom = TraceEstimate(nodes[traits:], weights[traits:]), model.problem.freedom
    for power, exact in enumerate([freedom, trace]):
        traces.pin(traces.nodes**power, exact, 1e-6)
    spectrum = Spectrum(freedom, traces.nodes, traces.weights, nodes[:traits], weights[:traits])
    return spectrum, traces


def _fit_single(model: _Projected, request: Request, probing: Probing) -> Iterator[Fit]:
    """One Krylov basis gives the likelihood at every h2, for all traits."""
    product, problem, count = model.product(np.ones(1)), model.problem, len(model.y)
    first = range(probing.count or _FIRST_PROBES)
    runs = [
        Lanczos(product, np.vstack([model.y, model.probes(probing, first)]), request.py * count)
    ]
    runs[0].advance(4)
    while True:
        spectrum, traces = _spectrum(model, runs, count, model.traces[0])
        used = len(traces.nodes) // runs[0].steps
        estimates = spectrum.estimates(request.constrained)
        ends, h = (float(np.min(estimates)), float(np.max(estimates))), estimates[0]
        settled = max(run.residual(end) for run in runs for end in ends) < _RESIDUAL
        if not settled and runs[0].steps < _MOST_STEPS:
            for run in runs:
                run.advance(1 + run.steps // 10)
            continue
        parameters = spectrum.variance(h)[:, None] * np.column_stack([h, 1 - h])
        covariances = (invert_information(each)[0] for each in spectrum.information(h))
        variances = np.array([shares_of(*each)[1].item() for each in zip(parameters, covariances)])
        errors = variances * traces.error(traces.nodes / (1 + h[:, None] * traces.nodes)) / 2
        if not settled or not (more := probing.further(used, np.max(errors / np.sqrt(variances)))):
            break
        runs.append(Lanczos(product, model.probes(probing, more)))
        runs[-1].advance(runs[0].steps)

    within, between = model.removed(np.ones(1))
    effects = _for_effects(product, between, h[np.abs(h).argmax()])

    def forms(trait: int, h: float) -> tuple[Array, Array]:
        solved = effects(h)
        return solved @ between.T, solved @ model.y[trait]

    def solve(trait: int, h: float) -> Array:
        return runs[0].solve(slice(trait, trait + 1), h)[0]

    path = "stochastic Lanczos quadrature"
    found = Decomposition(path, spectrum, estimates, within, forms, solve)
    for trait, solution in enumerate(solutions(found, request)):
        solution = replace(solution, converged=solution.converged and settled, steps=runs[0].steps)
        fit = problem.fit(trait, solution, request, model.stack.mean_diagonals)
        yield replace(fit, details=probing.report(used, errors[trait]))


@dataclass(frozen=True)
class _RandomPoint(Point):
    py: Array
    scores: Array
    """By each probe alone."""


class _RandomLikelihood:
    """With s the sum of the variances, V = s (I + E), where E mixes the E[c] by their shares.

    For a probe p, log det(I + E) is p'log(I + E)p - b (p'Ep - tr E), which is right on average for
    any b. While ``adapting``, b is what leaves the least to chance at each point; then it stays,
    which makes the score the slope of the value.
    """

    def __init__(self, model: _Projected, y: Array, probes: Array) -> None:
        self._model, self._start = model, np.vstack([y, probes])
        self._on_probes = np.empty((len(probes), len(model.traces), len(y)), np.float32)
        self._excess = np.empty(self._on_probes.shape[:2])
        for row, product in enumerate(model.each(probes)):
            self._on_probes[row], self._excess[row] = product, product @ probes[row] - model.traces
        self.adapting, self._slope, self._refusals = True, 1.0, 0
        self._informed: tuple[Array, Array] | None = None

    def guess(self, null: Point) -> Array:
        """The first step from V = I, taken as far as is best. It falls short where LD is strong."""
        shares = np.maximum(model_maximum(null, np.ones(len(null.score), bool))[0][:-1], 0)
        if not shares.any():
            return null.parameters
        shares /= shares.sum()
        (lanczos := Lanczos(self._model.product(shares), self._start[:5])).advance(12)
        spectrum, _ = _spectrum(self._model, [lanczos], 1, shares @ self._model.traces)
        h = np.minimum(spectrum.estimates(constrained=True)[0], 0.9)
        return spectrum.variance(h) * np.append(h * shares, 1 - h)

    def __call__(self, theta: Array) -> _RandomPoint | None:
        if (total := theta.sum()) <= 0 or self._refusals == _MOST_REFUSALS:
            return None
        model, shares = self._model, theta[:-1] / total
        if not (lanczos := _iterated(model.product(shares), self._start, _RESIDUAL)):
            self._refusals += 1
            return None
        nodes, weights = (each[1:] for each in lanczos.quadrature())
        solved = lanczos.solve(slice(None), 1)
        del lanczos
        if self.adapting and shares.any():
            self._slope = np.sum(weights * nodes**2 / (1 + nodes)) / np.sum(weights * nodes**2)
        slope, py = self._slope, solved[0] / total
        variates = np.vstack([next(model.each(py[None])), py])
        if (information := self._information(theta, variates)) is None:
            return None
        excess = self._excess @ shares
        log_det = np.mean(np.sum(weights * np.log1p(nodes), axis=1) - slope * excess)
        forms = np.einsum("pi,pi->p", solved, self._start)
        traces = np.einsum("pci,pi->pc", self._on_probes, solved[1:]) - slope * self._excess
        traces = np.column_stack([traces, forms[1:] + slope * excess]) / total
        scores = (variates @ py - traces) @ self._to_variances.T / 2
        return _RandomPoint(
            parameters=theta,
            value=-(model.problem.freedom * math.log(total) + log_det + forms[0] / total) / 2,
            score=scores.mean(axis=0),
            information=information,
            noise=1.0,  # the score is not quite the slope of the value
            py=py,
            scores=scores,
        )

    @property
    def _to_variances(self) -> Array:
        """From the E[c] and the identity to the GRMs and the identity."""
        matrix = np.eye(len(self._model.traces) + 1)
        matrix[:, -1] = 1
        return matrix

    def _information(self, theta: Array, variates: Array) -> Array | None:
        """The average information, which is kept over short steps."""
        if self._informed:
            step, information = theta - self._informed[0], self._informed[1]
            if np.abs(step).max() < 0.02 and step @ information @ step < 9:
                return information
        # Solved in an orthonormal basis, it is as accurate for contrasts of similar GRMs.
        basis, triangle = np.linalg.qr(variates.T)
        basis, triangle = self._model.residual(basis.T), triangle @ self._to_variances.T
        product = self._model.product(theta[:-1] / theta.sum())
        if not (lanczos := _iterated(product, basis, _ROUGH_RESIDUAL)):
            return None
        forms = lanczos.solve(slice(None), 1) @ basis.T / theta.sum()
        self._informed = theta, triangle.T @ (forms + forms.T) @ triangle / 4
        return self._informed[1]


def _fit_several(model: _Projected, trait: int, request: Request, probing: Probing) -> Fit:
    """Average-information steps, on a likelihood that keeps its probes throughout."""
    count, used, theta = len(model.traces), probing.count or _FIRST_PROBES, None
    bounded, null = np.full(count + 1, request.constrained), None
    while True:
        likelihood = _RandomLikelihood(model, model.y[trait], model.probes(probing, range(used)))
        null = null or likelihood(np.append(np.zeros(count), 1))
        assert null is not None
        start = likelihood(likelihood.guess(null) if theta is None else theta) or null
        summit = maximise(likelihood, start, bounded, value_tolerance=_LAST_GAIN)
        point, theta, likelihood.adapting = summit.point, summit.parameters, False
        covariance, identified = invert_information(point.information)
        free = np.ix_(*[~bounded | (theta > 0)] * 2)
        response = np.zeros_like(covariance)
        response[free] = invert_information(point.information[free])[0]
        chance = response @ np.cov(point.scores.T) @ response / used
        se, error = (
            math.sqrt(abs(shares_of(theta, each)[1][request.counted][:, request.counted].sum()))
            for each in (covariance, chance)
        )
        if not (summit.converged and identified and (more := probing.further(used, error / se))):
            break
        used = more.stop
        del likelihood

    total, shares = point.parameters.sum(), point.parameters[:-1] / point.parameters.sum()
    within, between = model.removed(shares)
    forms = _for_effects(model.product(shares), between)(1) @ between.T
    h2, free_null = theta[:-1] @ request.counted / theta.sum(), not request.constrained
    free_null &= request.counted.sum() > 1
    solution = solution_at(
        likelihood,
        summit,
        null,
        request,
        model.problem.freedom,
        slack=0.1,
        tested=not (free_null and h2 > _FAR_FROM_ZERO * se),
        quadratic=se < _NARROW * min(h2, theta[-1] / theta.sum()),
        effects=-total * between @ point.py,
        effect_covariance=total * (np.eye(len(within)) + within - forms),
        py=model.solve(theta, model.y[trait]) if request.py else None,
        path="stochastic average information",
    )
    fit = model.problem.fit(trait, solution, request, model.stack.mean_diagonals)
    details = probing.report(used, error)
    if fit.converged and math.isnan(fit.p_value):
        fit, details["test"] = replace(fit, p_value=math.erfc(h2 / fit.se / 2**0.5) / 2), "wald"
    return replace(fit, details=details)
