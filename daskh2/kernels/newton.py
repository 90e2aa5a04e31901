"""One logistic regression, by Newton's method.

Where the likelihood has no maximum (separation), Firth's (1993) penalised likelihood takes over.
That is the same iteration with h/2 of a case and of a control added to each sample, h being its
leverage. Samples are held in float32, and a design has a row for each predictor.
"""

import numpy as np
from numpy.typing import NDArray

from daskh2.jit import kernel
from daskh2.kernels.linear import COLLINEAR
from daskh2.kernels.products import Matrix, Vector

Singles = NDArray[np.float32]

SETTLED, _SAFE_STEP, _LONGEST_STEP = 1e-4, 2.0, 5.0
"""Changes in any sample's log odds."""

_LEAST_RATIO = 0.01
"""A smaller likelihood ratio is too near to rounding to divide by."""

# As plain integers, each would have numba compile `_newton` anew.
_PLAIN, _FIRTH, _FIRTH_NULL = np.arange(3, dtype=np.int64)
_MOST_STEPS, _MOST_FIRTH_STEPS = 30, 300
_CHUNK = 2048
_REORDERED = {"reassoc", "contract"}


def fit_null(design: Singles, status: Singles) -> tuple[Singles, bool]:
    """Each sample's log odds, and whether the fit is Firth's."""
    share = status.mean(dtype=float)
    for method in (_PLAIN, _FIRTH):
        log_odds = np.full_like(status, np.log(share / (1 - share)))
        if np.isfinite(_newton(design, status, np.ones_like(status), log_odds, method)[0]):
            break
    return log_odds, bool(method == _FIRTH)


def fit_last(
    design: Singles, status: Singles, called: Singles, start: Singles, separated: bool
) -> tuple[float, float, bool]:
    """The last predictor's effect and its error, and whether the fit is Firth's.

    Firth's error is that under which Wald's test gives the penalised likelihood ratio. The curvature
    itself would make a variant of one control a significant risk for a rare disease.
    """
    if not separated:
        effect, error, _ = _newton(design, status, called, start.copy(), _PLAIN)
        if np.isfinite(effect):
            return effect, error, False
    log_odds = start.copy()
    null = _newton(design, status, called, log_odds, _FIRTH_NULL)[2]
    effect, error, best = _newton(design, status, called, log_odds, _FIRTH)
    ratio = 2 * (best - null)
    return effect, abs(effect) / ratio**0.5 if ratio > _LEAST_RATIO else error, np.isfinite(effect)


@kernel
def _newton(
    design: Singles, status: Singles, called: Singles, log_odds: Singles, method: np.int64
) -> tuple[float, float, float]:
    """Move ``log_odds`` to the maximum.

    Gives the last row's effect and its error, and for Firth's the penalised log likelihood; or
    NaN if there is no maximum.
    """
    size, firth = len(design), method != _PLAIN
    weights, residuals, change = np.empty_like(status), np.empty_like(status), np.empty_like(status)
    leverage, inverse, score = np.zeros_like(status), np.empty((size, size)), np.empty(size)
    effect, penalty, first_rank, longest, taken = 0.0, 0.0, 0, _LONGEST_STEP, 0.0
    for iteration in range(_MOST_FIRTH_STEPS if firth else _MOST_STEPS):
        for stage in range(1 + firth):
            _weigh(log_odds, status, called, leverage, np.float32(stage), weights, residuals)
            _information(design, weights, residuals, inverse, score)
            rank, log_determinant = _invert(inverse)
            if firth and not stage:
                penalty = log_determinant / 2
                _leverage(design, weights, inverse, leverage)
        first_rank = first_rank if iteration else rank
        if rank < first_rank or inverse[-1, -1] == 0:
            break
        if taken > _SAFE_STEP and _dot(change, residuals) < 0:
            longest = (
                taken / 2
            )  # it passed the maximum, and as long a step back could start a cycle
        if method == _FIRTH_NULL:  # a Lagrange multiplier, which makes the last row's step zero
            score[-1] -= _dot(inverse[-1], score) / inverse[-1, -1]
        change[:] = gain = step = 0.0
        for row in range(size):
            step = _dot(inverse[row], score)
            gain += step * score[row]
            _add(change, design[row], step)
        largest = _largest(change, called)
        if largest < SETTLED:
            value = penalty + _log_likelihood(log_odds, status, called) if firth else np.nan
            return effect + step, np.sqrt(inverse[-1, -1]), value
        if not firth and largest > 0.1 and gain < 1e-3 * largest**2:
            break  # the odds still run off, and the likelihood no longer rises
        taken = min(largest, longest)
        _add(log_odds, change, taken / largest)
        effect += step * taken / largest
    return np.nan, np.nan, np.nan


@kernel(inline="always")
def exp(power: float) -> float:
    """Cut at 40 either way: the 256th power of a short series, which the compiler can vectorise."""
    x = min(max(power, -40.0), 40.0) / 256
    value = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    for _ in range(8):
        value *= value
    return value


@kernel(fastmath=_REORDERED)
def _log_likelihood(log_odds: Singles, status: Singles, called: Singles) -> float:
    """One logarithm serves as many factors of at most 2 as a float can hold."""
    total = 0.0
    for start in range(0, len(status), 1000):
        product = 1.0
        for sample in range(np.uint64(start), np.uint64(min(start + 1000, len(status)))):
            against = np.float64(log_odds[sample]) * (1 - 2 * status[sample])
            total -= called[sample] * max(against, 0.0)
            product *= 1 + called[sample] * exp(-abs(against))
        total -= np.log(product)
    return total


@kernel(fastmath=_REORDERED)
def _weigh(
    log_odds: Singles,
    status: Singles,
    called: Singles,
    leverage: Singles,
    penalty: np.float32,
    weights: Singles,
    residuals: Singles,
) -> None:
    for sample in range(len(status)):
        odds = exp(np.float64(log_odds[sample]))
        healthy, added = 1 / (1 + odds), penalty * leverage[sample]
        risk = odds * healthy
        weights[sample] = called[sample] * risk * healthy * (1 + added)
        residuals[sample] = called[sample] * (status[sample] - risk + added * (0.5 - risk))


@kernel(fastmath=_REORDERED)
def _information(
    design: Singles, weights: Singles, residuals: Singles, information: Matrix, score: Vector
) -> None:
    """X'WX and X'r, summed in float32 within a chunk of samples that stays in the cache."""
    information[:] = score[:] = 0.0
    weighted = np.empty(_CHUNK, np.float32)
    for start in range(0, len(weights), _CHUNK):
        first, length = np.uint64(start), np.uint64(min(_CHUNK, len(weights) - start))
        for row in range(len(design)):
            total = np.float32(0)
            for i in range(length):
                weighted[i] = design[row, first + i] * weights[first + i]
                total += design[row, first + i] * residuals[first + i]
            score[row] += total
            for column in range(row + 1):
                total = np.float32(0)
                for i in range(length):
                    total += weighted[i] * design[column, first + i]
                information[column, row] = information[row, column] = (
                    information[row, column] + total
                )


@kernel
def _invert(matrix: Matrix) -> tuple[int, float]:
    """Invert in place; give the rank and log determinant. Rows that earlier ones explain become 0."""
    size, rank, log_determinant = len(matrix), 0, 0.0
    least = np.empty(size)
    for row in range(size):
        least[row] = COLLINEAR * matrix[row, row] + 1e-30
    for pivot in range(size):
        independent = matrix[pivot, pivot] > least[pivot]
        inverse = 1 / matrix[pivot, pivot] if independent else 0.0
        rank += independent
        log_determinant -= np.log(inverse) if independent else 0.0
        matrix[pivot, pivot] = 1
        for column in range(size):
            matrix[pivot, column] *= inverse
        for row in range(size):
            if row != pivot:
                factor, matrix[row, pivot] = matrix[row, pivot], 0
                for column in range(size):
                    matrix[row, column] -= factor * matrix[pivot, column]
    return rank, log_determinant


@kernel(fastmath=_REORDERED)
def _leverage(design: Singles, weights: Singles, inverse: Matrix, leverage: Singles) -> None:
    """w x' (X'WX)^-1 x for each sample."""
    leverage[:], partners = 0, np.empty_like(weights)
    for row in range(len(design)):
        partners[:] = 0
        for column in range(row + 1):
            _add(partners, design[column], inverse[row, column] * (1 + (column < row)))
        for i in range(len(weights)):
            leverage[i] += partners[i] * design[row, i] * weights[i]


@kernel(fastmath=_REORDERED)
def _dot(one: Singles, other: Singles) -> float:
    total = 0.0
    for index in range(len(one)):
        total += one[index] * other[index]
    return total


@kernel(fastmath=_REORDERED)
def _add(target: Singles, source: Singles, factor: float) -> None:
    for index in range(len(target)):
        target[index] += np.float32(factor) * source[index]


@kernel
def _largest(values: Singles, called: Singles) -> float:
    """The greatest magnitude. Bits order as magnitudes do, and comparing those vectorises."""
    bits, largest = values.view(np.int32), np.int32(0)
    for index in range(len(bits)):
        largest = max(largest, np.int32(bits[index] & 0x7FFFFFFF * (called[index] > 0)))
    return float(np.int32(largest).view(np.float32))
