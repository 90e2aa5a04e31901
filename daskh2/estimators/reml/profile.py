"""The profile likelihood of a ratio of parameters, such as h2, and the interval that it gives."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

from daskh2.estimators.reml.ascent import (
    Array,
    Likelihood,
    Mask,
    Point,
    Summit,
    maximise,
    model_maximum,
)

Z_95 = NormalDist().inv_cdf(0.975)


class _NoMaximum(Exception):
    """At a ratio within the interval, the likelihood climbs towards a singular covariance."""


@dataclass(frozen=True)
class Profile:
    """The greatest likelihood at each value of ``(above @ theta) / (below @ theta)``.

    Fixing the ratio is a linear constraint on theta. ``slack`` is how much of a last step's gain in
    log likelihood may be taken from the quadratic model without being evaluated. The likelihood
    ratio is divided by ``inflation`` before it is compared with chi-square.
    """

    likelihood: Likelihood[Point]
    summit: Summit[Point]
    bounded: Mask
    above: Array
    below: Array
    slack: float
    inflation: float = 1
    quadratic: bool = False
    """The interval is so narrow that the summit's quadratic model holds across it."""

    @property
    def estimate(self) -> float:
        return float(self.above @ self.summit.parameters / (self.below @ self.summit.parameters))

    def at(self, ratio: float, start: Point | None = None) -> Summit[Point]:
        """The maximum with the ratio fixed."""
        return maximise(
            self.likelihood,
            start or self.summit.point,
            self.bounded,
            normal=self.above - ratio * self.below,
            value_tolerance=self.slack,
            roughly=True,
            most_steps=20,
        )

    def interval(self, se: float, limits: tuple[float, float]) -> tuple[float, float]:
        """The 95% interval within ``limits``. An end that cannot be found is NaN."""
        return self._end(-se, limits[0]), self._end(se, limits[1])

    def _end(self, se: float, limit: float) -> float:
        """Solve on the summit's quadratic model, which is free, and then on the likelihood."""
        latest = self.summit.point

        def evaluate(ratio: float) -> Point | None:
            nonlocal latest
            found = self.at(ratio, latest)
            if not found.converged:
                reached = self.above @ found.parameters / (self.below @ found.parameters)
                if abs(reached - ratio) < 1e-6 and self._drop(found.value) < Z_95:
                    raise _NoMaximum
                return None
            latest = found.point
            return latest

        guess = self.estimate + Z_95 * se
        on_model = self._crossing(lambda _: self.summit.point, guess, limit)
        if self.quadratic:
            return on_model
        try:
            return self._crossing(evaluate, guess if math.isnan(on_model) else on_model, limit)
        except _NoMaximum:
            return math.nan

    def _crossing(self, near: Callable[[float], Point | None], ratio: float, limit: float) -> float:
        """Newton's method on sqrt(2 (max - profile)), which is nearly linear in the ratio."""
        inside, outside = self.estimate, math.nan
        side = math.copysign(1, limit - inside)
        if limit == inside:
            return limit
        for _ in range(12):
            ratio = side * min(side * ratio, side * limit)
            point = near(ratio)
            root = self._root(point, ratio) if point else math.inf
            if root < Z_95 and ratio == limit:
                return limit
            inside, outside = (ratio, outside) if root < Z_95 else (inside, ratio)
            nudge = 1e-3 * (ratio - self.estimate)
            rise = root - self._root(point, ratio - nudge) if point else 0
            if rise > 0:
                ratio += nudge * (Z_95 - root) / rise
                if abs(Z_95 - root) < math.sqrt(self.slack) / 2:
                    return side * min(side * ratio, side * limit)
            if math.isnan(outside):
                furthest = 2 * inside - self.estimate
                ratio = side * min(side * ratio, side * furthest) if rise > 0 else furthest
            elif not side * inside < side * ratio < side * outside:
                ratio = (inside + outside) / 2
        return math.nan

    def _root(self, point: Point, ratio: float) -> float:
        _, value = model_maximum(point, self.bounded, self.above - ratio * self.below)
        return self._drop(value)

    def _drop(self, value: float) -> float:
        return math.sqrt(2 * max(self.summit.value - value, 0) / self.inflation)
