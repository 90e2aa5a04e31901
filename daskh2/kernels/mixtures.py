"""The tail of a weighted sum of independent chi-squares, each on one degree of freedom.

With K the cumulant generating function, P(Q > q) is the integral of exp(K(s) - s q) / (2 pi i s) up a
line in the complex plane. The path here goes through the integrand's saddlepoint and bends to the right,
where exp(-s q) dies away. The trapezoidal rule then gives about six digits, however far out the tail.
"""

import cmath
import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from daskh2.jit import kernel

Array = NDArray[np.float64]

_STEP = 0.125
_NODES = np.arange(0, 6, _STEP)
_PATH = 0.5 * (np.cosh(_NODES) - 1) + 1j * np.sinh(_NODES)
_SLOPE = (0.5 * np.sinh(_NODES) + 1j * np.cosh(_NODES)) * np.where(_NODES, _STEP, _STEP / 2)
_NEGLIGIBLE = 1e-10
_FACTORS_AT_ONCE = 64
"""A product of more could overflow."""


def mixture_tail(weights: NDArray[np.floating], q: ArrayLike) -> Array:
    """For each ``q``, the probability that it is exceeded. Weights that are rounding are ignored."""
    top = weights.max()
    weights = weights[weights > _NEGLIGIBLE * top] / top
    tails = np.maximum(np.atleast_1d(q) / top, 1e-16)
    _tails(weights, tails)
    return tails


@kernel
def _tails(weights: Array, values: Array) -> None:
    """Replace each q by its tail."""
    n = len(_PATH)
    for index, q in enumerate(values):
        upper = q > weights.sum()
        saddle = _saddlepoint(weights, q, upper)
        curvature, peak = saddle**-2, -saddle * q
        for weight in weights:
            curvature += 2 * (weight / (1 - 2 * weight * saddle)) ** 2
            peak -= math.log1p(-2 * weight * saddle) / 2
        width, integral = curvature**-0.5, 0.0
        # exp(K(s) - K(saddle)) is a product's inverse root. Each factor turns the product by under
        # half a circle, so counting its turns keeps the root's branch without a logarithm for each.
        x, y, turns, log_size = np.ones(n), np.zeros(n), np.zeros(n), np.zeros(n)
        for start in range(0, len(weights), _FACTORS_AT_ONCE):
            for weight in weights[start : start + _FACTORS_AT_ONCE]:
                tilted = 2 * weight * width / (1 - 2 * weight * saddle)
                for k in range(n):
                    a, b, above = 1 - tilted * _PATH[k].real, tilted * _PATH[k].imag, y[k] >= 0
                    x[k], y[k] = x[k] * a - y[k] * b, x[k] * b + y[k] * a
                    turns[k] += above & (y[k] < 0)
            for k in range(n):
                size = math.sqrt(x[k] ** 2 + y[k] ** 2)
                x[k], y[k], log_size[k] = x[k] / size, y[k] / size, log_size[k] + math.log(size)
        for k in range(n):
            angle, away = math.atan2(y[k], x[k]) + 2 * math.pi * turns[k], width * _PATH[k]
            height = cmath.exp((1j * angle - log_size[k]) / 2 - away * q)
            integral += (height / (saddle + away) * width * _SLOPE[k]).imag
        # A path to the left of 0 misses the pole there, whose residue is 1.
        values[index] = min(max(math.exp(peak) * integral / math.pi + (not upper), 0), 1)


@kernel
def _saddlepoint(weights: Array, q: float, upper: bool) -> float:
    """Where K'(s) = q + 1 / s: between 0 and 1/2 for an upper tail, and below 0 for a lower one."""
    place, step = 10.0, 32.0
    for _ in range(15):
        s = 0.5 / (1 + math.exp(-place)) if upper else -math.exp(place)
        excess, step = -q - 1 / s, step / 2
        for weight in weights:
            excess += weight / (1 - 2 * weight * s)
        place += step if (excess < 0) == upper else -step
    return s
