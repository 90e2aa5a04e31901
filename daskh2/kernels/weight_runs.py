"""Real weights as runs of variants that share one, which is all that the bit-plane kernel takes.

Variants are sorted by weight and each run gets its mean. Longer runs are quicker and less exact, so
their lengths are chosen against a budget for the error. Where the shortest runs still exceed it,
the variants that fit worst go round again, with what is left of their weights.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskh2.kernels.bitplanes import LONGEST_RUN

STRETCH_WORDS = 128
"""Words whose runs have one length and whose integer weights have one scale."""

Vector = NDArray[np.float64]

_RUNS = 2 ** np.arange(LONGEST_RUN.bit_length())
_LARGEST_WEIGHT = (2**31 - 1) // (STRETCH_WORDS * 32 * 2)
_FILLER = -1


class Stretch(NamedTuple):
    words: NDArray[np.int64]
    """The 32 variants of each word; -1 is a filler."""
    run: int
    weights: NDArray[np.int32]
    """Of each word, in units of ``scale``."""
    scale: float

    def add_weights(self, totals: Vector, sign: int) -> None:
        used = self.words != _FILLER
        totals[self.words[used]] += np.repeat(sign * self.scale * self.weights, used.sum(axis=1))


def plan(weights: Vector, spread: Vector, budget: float) -> tuple[list[Stretch], Vector]:
    """Stretches, and each variant's weight that they leave over, with
    ``sum(spread * leftover**2) <= budget``."""
    stretches: list[Stretch] = []
    leftover, pending = weights.copy(), np.arange(len(weights))
    while len(pending):
        errors = spread * leftover**2
        spare = budget - (errors.sum() - errors[pending].sum())
        for stretch in _one_round(pending, leftover, spread, spare):
            stretch.add_weights(leftover, -1)
            stretches.append(stretch)
        errors = spread * leftover**2
        if errors.sum() <= budget:
            break
        order = np.argsort(errors)
        pending = order[np.cumsum(errors[order]) > 0.7 * budget]
    return stretches, leftover


def _one_round(
    variants: NDArray[np.int64], weights: Vector, spread: Vector, budget: float
) -> list[Stretch]:
    words = _fill_words(variants[np.argsort(weights[variants])], weights)
    used = words != _FILLER
    values, spreads = weights[words] * used, spread[words] * used

    starts = np.arange(0, len(words), STRETCH_WORDS)
    means, errors = [], []
    for run in _RUNS:
        sums, sizes = (each.reshape(-1, 32 * run).sum(axis=1) for each in (values, used))
        means.append(np.repeat(sums / np.maximum(sizes, 1), run))
        of_word = np.einsum("ij,ij->i", spreads, (values - means[-1][:, None]) ** 2)
        errors.append(np.add.reduceat(of_word, starts))

    stretches = []
    for start, level in zip(starts, _levels(np.array(errors), budget)):
        shared = means[level][start : start + STRETCH_WORDS]
        scale = abs(shared).max() / _LARGEST_WEIGHT or 1.0
        integers = np.rint(shared / scale).astype(np.int32)
        stretches.append(Stretch(words[start:][: len(shared)], _RUNS[level], integers, scale))
    return stretches


def _fill_words(variants: NDArray[np.int64], weights: Vector) -> NDArray[np.int64]:
    """Variants sorted by weight, 32 to a word, or fewer where the weights lie far apart.

    No word spans more than three steps of their range, so every round shrinks what is left over.
    """
    values = weights[variants]
    step = (values[-1] - values[0]) / (32 + len(values) // 128) or 1.0
    lowest, highest = np.pad(values, (0, -len(values) % 32), "edge").reshape(-1, 32).T[[0, -1]]
    is_wide = np.repeat(highest - lowest > step, 32)[: len(values)]
    opens = is_wide & (np.diff((values - values[0]) // step, prepend=0) > 0)
    opens[1:] |= np.diff(values) > step
    firsts = np.append(0, np.flatnonzero(opens))
    sizes = np.diff(firsts, append=len(values))
    gaps = np.cumsum(np.append(0, -sizes[:-1] % 32))
    places = np.arange(len(values)) + np.repeat(gaps, sizes)
    words = np.full((LONGEST_RUN * (places[-1] // (32 * LONGEST_RUN) + 1), 32), _FILLER)
    words.flat[places] = variants
    return words


def _levels(errors: Vector, budget: float) -> NDArray[np.int64]:
    """How often to double each stretch's runs, taking first what saves most time for its error."""
    least = errors[0].sum()
    spare = 0.95 * (budget - least) if least < budget else budget / 4
    added = np.maximum(np.diff(errors, axis=0), 0)
    price = np.maximum.accumulate(added * _RUNS[1:, None], axis=0)
    order = np.argsort(price, axis=None, kind="stable")
    taken = order[np.cumsum(added.flat[order]) <= spare]
    return np.bincount(taken % errors.shape[1], minlength=errors.shape[1])
