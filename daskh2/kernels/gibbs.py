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

from daskh2.band import Rows
from daskh2.jit import kernel
from daskh2.kernels import standardised

Vector = NDArray[np.float64]
Singles = NDArray[np.float32]

_REORDERED = {"reassoc", "contract"}
_LARGEST_EXPONENT = 600.0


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


@kernel(fastmath=_REORDERED)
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
    effects, sums, tally, uniforms, normals = state
    proportions, variances, shares, strata, tilt, least = mixture
    starts, offsets, values, scale = ld
    used = 0
    for j in range(len(effects)):
        estimate, share = marginal[j] - others[j], shares[j] * tilt[strata[j]]
        kind, effect, mean = _draw(
            estimate,
            n[j],
            share,
            proportions,
            variances,
            least,
            averaging,
            uniforms[j],
            normals[used],
        )
        if averaging:
            sums[j] += mean
        if kind:
            tally[0, kind, strata[j]] += 1
            tally[1, kind, strata[j]] += effect**2 / shares[j]
            used += 1
        if effect != effects[j]:
            change, effects[j] = np.float32((effect - effects[j]) * scale), effect
            start, offset = np.uint64(starts[j]), np.uint64(offsets[j])
            for k in range(np.uint64(offsets[j + 1] - offsets[j])):
                others[start + k] += change * np.float32(values[offset + k])
    variance = 0.0
    for j in range(len(effects)):
        variance += effects[j] * (effects[j] + others[j])
    return variance


@kernel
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
    effects, sums, tally, uniforms, normals = state
    proportions, variances, shares, strata, tilt, least = mixture
    used = 0
    for j in range(len(effects)):
        estimate = effects[j] + standardised.dot(words[j], codes[j], residuals) / n
        share = shares[j] * tilt[strata[j]]
        kind, effect, mean = _draw(
            estimate,
            precision,
            share,
            proportions,
            variances,
            least,
            averaging,
            uniforms[j],
            normals[used],
        )
        if averaging:
            sums[j] += mean
        if kind:
            tally[0, kind, strata[j]] += 1
            used += 1
        if effect != effects[j]:
            standardised.add(words[j], codes[j], np.float32(effects[j] - effect), residuals)
            effects[j] = effect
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
def taper(rows: Rows, places: Vector) -> None:
    """Multiply each entry by Parzen's window of its distance, which falls from 1 at 0 to 0 at 1.

    That window is positive definite, so the band of a correlation matrix stays so, as it does not
    when it is simply cut off.
    """
    for j in range(len(places)):
        row, near = rows.values[rows.offsets[j] : rows.offsets[j + 1]], places[rows.starts[j] :]
        for k in range(len(row)):
            x = min(abs(near[k] - places[j]), 1.0)
            factor = 1 - 6 * x * x * (1 - x) if x < 0.5 else 2 * (1 - x) ** 3
            row[k] = np.rint(row[k] * factor)


@kernel(inline="always")
def _draw(
    estimate: float,
    n: float,
    share: float,
    proportions: tuple[float, ...],
    variances: tuple[float, ...],
    least: float,
    averaging: bool,
    uniform: float,
    normal: float,
) -> tuple[int, float, float]:
    """A class, an effect and, if ``averaging``, the effect's conditional mean."""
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
    if causal < least * total:
        return 0, 0.0, 0.0
    mean, left = mean / total * estimate, uniform * total
    if left < causal:
        for kind in range(1, len(variances)):
            k, likelihood = _class(half, n * share * variances[kind], shift)
            left -= proportions[kind] * likelihood
            if (
                left < 0
            ):  # the noise takes the estimate's sign, so that a swap of alleles mirrors it
                return kind, k * estimate + math.copysign(math.sqrt(k / n), estimate) * normal, mean
    return 0, 0.0, mean


@kernel(inline="always")
def _class(half: float, ratio: float, shift: float) -> tuple[float, float]:
    rest = 1 / (1 + ratio)
    return ratio * rest, math.sqrt(rest) * math.exp(half * ratio * rest - shift)
