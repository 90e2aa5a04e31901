"""The restricted likelihood of one GRM, as sums over a spectrum, for many traits at once.

Let E be the GRM minus the identity, projected off the fixed effects, with m degrees of freedom
left. The covariance is s2 (I + hE), and with s2 at its best value, y'(I + hE)^-1 y / m,

    l(h) = -(log det(I + hE) + m log s2 + m) / 2.

Both terms are weighted sums over eigenvalues of E, or over quadrature nodes that stand for them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from daskh2.estimators.reml.profile import Z_95

Array = NDArray[np.float64]

_GRID_POINTS = 65
_WIDEST = 1e3


@dataclass(frozen=True)
class Spectrum:
    """Methods take and give one h per trait; a single h stands for all."""

    freedom: int
    nodes: Array
    weights: Array
    """tr f(E) = sum(weights * f(nodes))."""
    trait_nodes: Array
    trait_weights: Array
    """Traits by nodes: y'f(E)y = sum(trait_weights * f(trait_nodes))."""

    def variance(self, h: Array) -> Array:
        return self._forms(1 / (1 + h[:, None] * self.trait_nodes)) / self.freedom

    def value(self, h: Array) -> Array:
        log_det = np.einsum("ij,j->i", np.log1p(h[:, None] * self.nodes), self.weights)
        return -(log_det + self.freedom * (np.log(self.variance(h)) + 1)) / 2

    def slope(self, h: Array) -> Array:
        trace = np.einsum("ij,j->i", self.nodes / (1 + h[:, None] * self.nodes), self.weights)
        form = self._forms(self.trait_nodes / (1 + h[:, None] * self.trait_nodes) ** 2)
        return (form / self.variance(h) - trace) / 2

    def information(self, h: Array) -> Array:
        """Each trait's average information about its genetic and residual variances."""
        inverse = 1 / (1 + h[:, None] * self.trait_nodes)
        sums = [self._forms((1 + self.trait_nodes) ** k * inverse**3) for k in (2, 1, 1, 0)]
        return (sums / (2 * self.variance(h) ** 3)).T.reshape(-1, 2, 2)

    def limits(self, constrained: bool) -> tuple[float, float]:
        """The range of h: where I + hE is positive definite, and within [0, 1] if constrained."""
        greatest = max(self.nodes.max(), self.trait_nodes.max(), 1 / _WIDEST)
        least = min(self.nodes.min(), self.trait_nodes.min(), -1 / _WIDEST)
        low, high = -(1 - 1e-9) / greatest, -(1 - 1e-9) / least
        return (0.0, min(high, 1.0)) if constrained else (low, high)

    def estimates(self, constrained: bool) -> tuple[Array, Array, Array]:
        """Each trait's maximum, and the ends of its 95% profile interval."""
        grid = np.linspace(*self.limits(constrained), _GRID_POINTS)
        values = np.array([self.value(np.array([h])) for h in grid])
        best, last = values.argmax(axis=0), len(grid) - 1
        uphill = np.where(self.slope(grid[best]) > 0, 1, -1)
        ends = np.sort([best, np.clip(best + uphill, 0, last)], axis=0)
        h = _crossing(self.slope, *grid[ends])
        target = self.value(h) - Z_95**2 / 2

        def end(grid: Array, beyond: NDArray[np.bool_]) -> Array:
            first = beyond.argmax(axis=0)
            inside = np.where(beyond.any(axis=0), h, grid[-1])
            outside = np.where(beyond.any(axis=0), grid[first], grid[-1])
            return _crossing(lambda each: self.value(each) - target, inside, outside)

        low = end(grid[::-1], ((values < target) & (grid[:, None] < h))[::-1])
        return h, low, end(grid, (values < target) & (grid[:, None] > h))

    def _forms(self, values: Array) -> Array:
        return np.einsum("...j,...j->...", self.trait_weights, values)


def _crossing(function: Callable[[Array], Array], positive: Array, negative: Array) -> Array:
    """Where ``function`` changes sign between each pair of ends: bisection, then a secant."""
    for _ in range(18):
        middle = (positive + negative) / 2
        above = function(middle) > 0
        positive, negative = np.where(above, middle, positive), np.where(above, negative, middle)
    high, low = function(positive), function(negative)
    share = np.divide(high, high - low, out=np.zeros_like(high), where=high > low)
    return positive + np.clip(share, 0, 1) * (negative - positive)
