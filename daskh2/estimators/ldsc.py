"""LD score regression (Bulik-Sullivan et al. 2015; Finucane et al. 2015).

For variant j, with LD scores l_jc in annotations c,

    E[z1_j z2_j] = intercept + sqrt(N1_j N2_j) sum_c tau_c l_jc,

and sum_c M_c tau_c is the genetic covariance. Heritability is the case of a trait with itself.
Each variant is weighted by the inverse of its response's variance and of its overcounting.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array, Edges, Fit, block_edges, jackknife, solve
from daskh2.estimators.score_regression import Design, Linear, Regression, with_intercept

Variance = Callable[[float, float, Array, slice], Array]
"""Of a block's responses, up to a constant: from the total, the intercept and max(l, 1) / M."""


@dataclass(frozen=True)
class Settings:
    intercept: float | None = None
    """Fixed, or None to fit it."""
    two_step: float | None = None
    """Fit the intercept first, where chi-square is below this."""
    n_blocks: int = 200


def heritability(design: Design, z: Array, n: Array, settings: Settings) -> Regression:
    """Regress chi-square on the LD scores."""

    def variance(h2: float, intercept: float, load: Array, block: slice) -> Array:
        return (intercept + min(max(h2, 0), 1) * load * n[block]) ** 2

    chisq = z**2
    small = None if settings.two_step is None else chisq < settings.two_step
    return _Problem(design, chisq, n, variance).regress(settings, 1, small)


def covariance(
    design: Design,
    z: tuple[Array, Array],
    n: tuple[Array, Array],
    traits: tuple[Regression, Regression],
    settings: Settings,
) -> Regression:
    """Regress the product of two traits' Z, given the regression of each."""
    shared_n = np.sqrt(n[0] * n[1])
    own = [(np.clip(trait.total.value, 0, 1), trait.intercept.value) for trait in traits]

    def variance(total: float, intercept: float, load: Array, block: slice) -> Array:
        first, second = (a + h2 * load * size[block] for (h2, a), size in zip(own, n))
        return first * second + (intercept + min(max(total, -1), 1) * load * shared_n[block]) ** 2

    limit = settings.two_step
    small = None if limit is None else (z[0] ** 2 < limit) & (z[1] ** 2 < limit)
    return _Problem(design, z[0] * z[1], shared_n, variance).regress(settings, 0, small)


@dataclass(frozen=True)
class _Problem:
    design: Design
    response: Array
    n: Array
    variance: Variance

    def regress(
        self, settings: Settings, null_intercept: float, small: NDArray[np.bool_] | None
    ) -> Regression:
        design, fixed = self.design, settings.intercept
        intercept = null_intercept if fixed is None else fixed
        tagged = self.n @ design.summed / len(self.n) / design.counts.sum()
        start = ((self.response.mean() - intercept) / tagged, intercept)
        if small is None:
            edges = block_edges(len(self.n), settings.n_blocks)
            return Regression(self._fit(edges, start, fixed, design.credit), design.counts)
        if fixed is not None or len(design.scores) > 1:
            raise InputError("--two-step needs a free intercept and a single LD score.")
        return Regression(self._two_steps(start, small, settings.n_blocks), design.counts)

    def _two_steps(
        self, start: tuple[float, float], small: NDArray[np.bool_], n_blocks: int
    ) -> Fit:
        design, rows = self.design, np.flatnonzero(small)
        if len(rows) < 4:
            raise InputError(f"Only {len(rows)} variants are below the limit of --two-step.")
        # The regressions of an rg need equally many blocks, even if some are left empty.
        starts = np.linspace(0, len(rows), len(block_edges(len(self.n), n_blocks)))[1:-1]
        edges = np.r_[0, rows[starts.astype(np.intp)], len(self.n)]
        predictor = self.n * design.summed
        # In this step ldsc reweights by the predictor, where the LD score would be expected.
        load = np.maximum(predictor / self.n.mean(), 1) / design.counts.sum()
        intercepts = self._fit(edges, start, None, design.credit * small, load).values[:, 1]
        second = self._fit(edges, start, intercepts[0], design.credit)
        # The slope inherits the intercept's error, through the regression of 1 on the predictor.
        weighted = predictor * design.credit / self.variance(*start, design.load, slice(None))
        leverage = weighted.sum() / (weighted @ predictor)
        slopes = second.values[:, 0] - leverage * (intercepts - intercepts[0])
        return Fit(np.column_stack([slopes, intercepts]), second.spread)

    def _fit(
        self,
        edges: Edges,
        start: tuple[float, float],
        fixed: float | None,
        credit: Array,
        later_load: Array | None = None,
    ) -> Fit:
        """Two rounds of reweighting, then the fit. Stratified models keep the first weights."""
        design = self.design
        model = Linear(design, self.n, 1.0, self.response)
        if fixed is not None:
            model = Linear(design, self.n, None, self.response - fixed)
        guess, load = start, design.load

        def weights(rows: slice) -> Array:
            return credit[rows] / self.variance(*guess, load[rows], rows)

        for _ in range(2 if len(design.scores) == 1 else 0):
            found = solve(model.products(weights).sum(axis=0))
            guess = (found[0] * design.counts[0], found[1] if fixed is None else fixed)
            load = design.load if later_load is None else later_load
        fit = jackknife(model.products(weights, edges))
        return fit if fixed is None else with_intercept(fit, fixed)
