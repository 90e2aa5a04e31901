"""Gibbs sweeps over variants whose effects come from a mixture of normals.

Given all other effects, variant j has an estimate e of its own, with precision n. If its class has
prior variance v, and k = n v / (1 + n v), then

    P(class | e) goes with  proportion * sqrt(1 - k) * exp(n k e^2 / 2),   effect ~ N(k e, k / n).

The first class has no effect. Only a change of effect costs a pass over a row of LD or of genotypes.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskh2.band import INT16_UNIT, Rows, Stops
from daskh2.jit import kernel
from daskh2.kernels import standardised
from daskh2.kernels.vectors import prefetch

Vector = NDArray[np.float64]
Singles = NDArray[np.float32]

_REORDERED = {"reassoc", "contract"}
_LARGEST_EXPONENT = 600.0
_AHEAD = 48
"""How many variants before its turn a row of LD is sent for."""


class Mixture(NamedTuple):
    """In class c, variant j's effect has variance ``variances[c] * shares[j] * tilt[strata[j]]``."""

    proportions: tuple[float, ...]
    variances: tuple[float, ...]
    """Rising from 0."""
    shares: Vector
    strata: NDArray[np.uint8]
    tilt: Vector
    least: float = 0.0
    """A variant that is less likely than this to have an effect has none."""


class State(NamedTuple):
    """A chain between sweeps."""

    effects: Vector
    sums: Vector
    """Of each effect's conditional mean, over the sweeps that were averaged."""
    tally: NDArray[np.float64]
    """By class and stratum: the count of effects, and the sum of effect^2 / share."""
    uniforms: Vector
    """A sweep uses one for each variant."""
    normals: Vector
    """A sweep uses one for each effect that is not zero, from the start."""


@kernel(fastmath=_REORDERED, _nrt=False)
def sweep_summary(
    state: State,
    mixture: Mixture,
    averaging: bool,
    marginal: Vector,
    n: Vector,
    ld: Rows,
    others: Singles,
) -> float:
    """One sweep on summary statistics; gives the genetic variance b'R b.

    ``ld`` is R without its diagonal, and ``others`` is kept at ``ld`` times the effects.
    """
    starts, offsets, values, scale = ld
    effects, used, likely = state.effects, 0, 1.2 * (1 - mixture.proportions[0])
    for j in range(len(effects)):
        # A row takes five times as long from memory as from the cache, and most can be foreseen.
        later = min(j + _AHEAD, len(effects) - 1)
        if (effects[later] != 0) | (state.uniforms[later] < likely):
            for place in range(offsets[later], offsets[later + 1], 32):
                prefetch(values, place)
        change, used = _step(state, mixture, averaging, j, marginal[j] - others[j], n[j], used)
        if change:
            factor = np.float32(change * scale)
            start, offset = np.uint64(starts[j]), np.uint64(offsets[j])
            for k in range(np.uint64(offsets[j + 1] - offsets[j])):
                others[start + k] += factor * np.float32(values[offset + k])
    variance = 0.0
    for j in range(len(effects)):
        variance += effects[j] * (effects[j] + others[j])
    return variance


@kernel(_nrt=False)
def sweep_genotypes(
    state: State,
    mixture: Mixture,
    averaging: bool,
    words: NDArray[np.uint32],
    codes: Singles,
    n: int,
    precision: float,
    residuals: Singles,
) -> None:
    """One sweep on ``n`` samples' genotypes, which keeps their ``residuals`` up to date.

    ``words`` and ``codes`` are as `standardised.dot` takes them.
    """
    used = 0
    for j in range(len(words)):
        estimate = state.effects[j] + standardised.dot(words[j], codes[j], residuals) / n
        change, used = _step(state, mixture, averaging, j, estimate, precision, used)
        if change:
            standardised.add(words[j], codes[j], np.float32(-change), residuals)
            residuals[n:] = 0


@kernel(fastmath=_REORDERED)
def rows_times(rows: Rows, vector: Vector) -> Vector:
    """A banded matrix times a vector."""
    product = np.empty(len(vector))
    for j in range(len(vector)):
        row, near = rows.values[rows.offsets[j] : rows.offsets[j + 1]], vector[rows.starts[j] :]
        total = 0.0
        for k in range(len(row)):
            total += row[k] * near[k]
        product[j] = total * rows.scale
    return product


@kernel
def place_panel(
    r: NDArray[np.float64], stops: Stops, places: Vector, origins: Stops, values: NDArray[np.int16]
) -> None:
    """Put each entry (j, k) of a `Panel` at ``values[origins[j] + k]``, and so its mirror image.

    It is multiplied by Parzen's window of the distance between their ``places``, which falls from 1
    at 0 to 0 at 1. That window is positive definite, so the band of a correlation matrix stays so,
    as it does not when it is simply cut off.
    """
    for j in range(len(stops)):
        row, near, into = r[j, j + 1 : stops[j]], places[j + 1 :], values[origins[j] + j + 1 :]
        for k in range(len(row)):
            x = min(near[k] - places[j], 1.0)
            factor = 1 - 6 * x * x * (1 - x) if x < 0.5 else 2 * (1 - x) ** 3
            into[k] = np.rint(row[k] * factor * INT16_UNIT)
    first = 0
    for k in range(1, stops[-1]):
        while stops[first] <= k:
            first += 1
        for j in range(first, min(k, len(stops))):
            values[np.uint64(origins[k] + j)] = values[np.uint64(origins[j] + k)]


@kernel(inline="always")
def _step(
    state: State, mixture: Mixture, averaging: bool, j: int, estimate: float, n: float, used: int
) -> tuple[float, int]:
    """Redraw and tally effect j. Gives its change, and how many normals are now ``used``."""
    share, stratum = mixture.shares[j], mixture.strata[j]
    chance = state.uniforms[j], state.normals[used]
    kind, effect, mean = _draw(
        mixture, share * mixture.tilt[stratum], estimate, n, averaging, chance
    )
    if averaging:
        state.sums[j] += mean
    if kind:
        state.tally[0, kind, stratum] += 1
        state.tally[1, kind, stratum] += effect**2 / share
    change, state.effects[j] = effect - state.effects[j], effect
    return change, used + (kind > 0)


@kernel(inline="always")
def _draw(
    mixture: Mixture,
    share: float,
    estimate: float,
    n: float,
    averaging: bool,
    chance: tuple[float, float],
) -> tuple[int, float, float]:
    """A class, an effect and, if ``averaging``, the effect's conditional mean."""
    proportions, variances, (uniform, normal) = mixture.proportions, mixture.variances, chance
    half, null = n * estimate * estimate / 2, proportions[0]
    widest = n * share * variances[-1]
    # Since exp(t) < (1 - t / 8) ** -8, most variants are seen to have no effect without an exp.
    bound = max(1 - half * min(widest, 1.0) / 8, 0.0) ** 8
    if not averaging and uniform * null * bound > 1 - null:
        return 0, 0.0, 0.0
    shift = 0.0
    if half > _LARGEST_EXPONENT:
        shift = max(half * widest / (1 + widest) - _LARGEST_EXPONENT, 0.0)
    causal = mean = 0.0
    for kind in range(1, len(variances)):
        k, likelihood = _class(half, n * share * variances[kind], shift)
        causal += proportions[kind] * likelihood
        mean += proportions[kind] * likelihood * k
    total = causal + (0.0 if shift else null)
    if causal < mixture.least * total:
        return 0, 0.0, 0.0
    mean, left = mean / total * estimate, uniform * total
    if left < causal:
        for kind in range(1, len(variances)):
            k, likelihood = _class(half, n * share * variances[kind], shift)
            left -= proportions[kind] * likelihood
            if left < 0:
                # The noise takes the estimate's sign, so that a swap of alleles mirrors it.
                return kind, k * estimate + math.copysign(math.sqrt(k / n), estimate) * normal, mean
    return 0, 0.0, mean


@kernel(inline="always")
def _class(half: float, ratio: float, shift: float) -> tuple[float, float]:
    rest = 1 / (1 + ratio)
    return ratio * rest, math.sqrt(rest) * math.exp(half * ratio * rest - shift)
