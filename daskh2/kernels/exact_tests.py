"""Exact tests for each variant: Hardy-Weinberg proportions, and Fisher's for a 2 x 2 table.

Both p-values are the total probability of the outcomes no likelier than the one seen. In both, a
step to the next outcome takes 1 from two counts a and b, adds 1 to two others c and d, and
multiplies the probability by ab / ((c + 1)(d + 1)). For Hardy-Weinberg a step turns one homozygote
of each kind into two heterozygotes: with h of those the factor is 4ab / ((h + 1)(h + 2)), which
makes c = (h - 1) / 2 and d = h / 2.
"""

import numpy as np
from numpy.typing import NDArray

from daskh2.jit import kernel

Vector = NDArray[np.float64]

_TIE = 1 + 1e-7
_NEGLIGIBLE, _HUGE = 1e-9, 1e290
_AT_ONCE = 64


def hardy_weinberg(homozygous: Vector, heterozygous: Vector, other_homozygous: Vector) -> Vector:
    return _p_values(homozygous, other_homozygous, (heterozygous - 1) / 2, heterozygous / 2)


def fisher(first_yes: Vector, first_no: Vector, second_yes: Vector, second_no: Vector) -> Vector:
    return _p_values(first_yes, second_no, first_no, second_yes)


def _p_values(a: Vector, b: Vector, c: Vector, d: Vector) -> Vector:
    tail, likelier = np.ones(len(a)), np.zeros(len(a))  # over the probability of the outcome seen
    cells = np.array([a, b, c, d], float)
    for way in (cells, np.roll(cells, 2, axis=0)):
        _walk(way, tail, likelier)
    return np.where(likelier < _HUGE, tail / (tail + likelier), 0)


@kernel
def _walk(cells: NDArray[np.float64], tail: Vector, likelier: Vector) -> None:
    """Add up the outcomes on one side of each that was seen, for many side by side."""
    term = np.empty(_AT_ONCE)
    for start in range(0, len(tail), _AT_ONCE):
        a, b, c, d = cells[0, start:], cells[1, start:], cells[2, start:], cells[3, start:]
        rarer, commoner = tail[start : start + _AT_ONCE], likelier[start:]
        term[:], step, walking = 1, 0.0, 1
        while walking:
            walking = 0
            for i in range(len(rarer)):
                value = term[i] * (
                    (a[i] - step) * (b[i] - step) / ((c[i] + step + 1) * (d[i] + step + 1))
                )
                rarer[i] += 0.0 if value > _TIE else value
                commoner[i] += value if value > _TIE else 0.0
                going = (value > _NEGLIGIBLE) & (value < _HUGE)
                term[i] = value if going else 0.0
                walking += going
            step += 1
