"""The inner steps of fitting a locus. As many small NumPy calls, they would keep threads waiting."""

import math

import numpy as np
from numpy.typing import NDArray

from daskh2.jit import kernel
from daskh2.kernels.newton import exp

Array = NDArray[np.float64]


@kernel(fastmath={"contract"})
def eliminate(pair: NDArray[np.floating]) -> bool:
    """Turn the right half of [A I] into the inverse of A's Cholesky factor, if there is one."""
    size = len(pair)
    for j in range(size):
        pivot = pair[j, j : j + size + 1]
        if not pivot[0] > 0:
            return False
        scale = np.sqrt(pivot[0])
        for k in range(len(pivot)):
            pivot[k] /= scale
        for i in range(j + 1, size):
            row, factor = pair[i, j : j + size + 1], pivot[i - j]
            for k in range(len(pivot)):
                row[k] -= factor * pivot[k]
    return True


@kernel
def best_ratio(chi_square: Array, held: Array, log_weights: Array, guess: float) -> float:
    """The ratio of prior to sampling variance that gives the greatest weighted mean Bayes factor.

    With t = 1 + ratio, the slope has the sign of E[chi_square - t] under the posterior, over the
    variants ``held``. A grid finds the best mode, and Newton's method, kept in a bracket, its top.
    """
    highest = chi_square.max() - 1
    if highest <= 0:
        return 0.0
    grid, heights = np.zeros(8), np.empty(8)
    for place in range(8):
        grid[place] = highest * 3.0 ** (place - 7) if place else 0
        heights[place] = _posterior(chi_square, held, log_weights, grid[place])[0]
    best = int(heights.argmax())
    low, high = grid[max(best - 1, 0)], grid[min(best + 1, 7)]
    ratio = guess if low < guess < high else grid[best]
    for _ in range(50):
        height, slope, square, share = _posterior(chi_square, held, log_weights, ratio)
        low, high = (ratio, high) if slope > 0 else (low, ratio)
        bend = (square - slope**2) / (2 * (1 + ratio) ** 2) - share
        step = ratio - slope / bend if bend < 0 else math.nan
        ratio, previous = step if low <= step <= high else (low + high) / 2, ratio
        if abs(ratio - previous) <= 1e-5 * ratio:
            break
    return ratio if height > heights[0] else 0.0


@kernel(fastmath={"reassoc", "nsz", "contract"})
def _posterior(
    chi_square: Array, held: Array, log_weights: Array, ratio: float
) -> tuple[float, float, float, float]:
    """The log sum of weighted Bayes factors; the means of chi_square - t, its square and ``held``."""
    shrinkage, cost = ratio / (1 + ratio) / 2, math.log1p(ratio) / 2
    logs, top = np.empty(len(held)), -math.inf
    for j in range(len(held)):
        logs[j] = log_weights[j] + shrinkage * chi_square[j] - cost * held[j]
    for value in logs:
        top = value if value > top else top
    total = mean = square = share = 0.0
    for j in range(len(held)):
        weight, excess = exp(logs[j] - top), chi_square[j] - 1 - ratio
        total += weight
        weight *= held[j]
        mean, square, share = mean + weight * excess, square + weight * excess**2, share + weight
    return top + math.log(total), mean / total, square / total, share / total
