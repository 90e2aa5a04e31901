"""Least squares with coefficients that may not be negative, for banded problems."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dsbmv
from scipy.linalg.lapack import dpbtrf, dpbtrs

from daskh2.band import Panel, Stops
from daskh2.kernels.band import normal_equations

Array = NDArray[np.float64]

_TOLERANCE = 1e-14
_MOST_STEPS = 200
_RIDGE = 1e-13
"""Of the largest diagonal entry: usually enough for a singular matrix to be factorised. It damps
steps, and does not move the minimum."""


def levelling_weights(panels: Iterable[Panel], stops: Stops, sections: Stops) -> Array:
    """The w >= 0 that minimises |Cw - 1| in each section of a band C of r2, end to end.

    A section's row has where it starts, where the weights that are kept start and end, and its end.
    """
    problems = normal_equations(panels, np.minimum(stops, len(stops)), sections[:, [0, 3]])
    cores = sections[:, 1:3] - sections[:, :1]
    return np.concatenate(
        [minimise_quadratic(*problem)[start:end] for problem, (start, end) in zip(problems, cores)]
    )


def minimise_quadratic(gram: Array, target: Array) -> Array:
    """The w >= 0 that minimises w'Gw / 2 - target'w, where ``gram[d, j]`` is G[j + d, j].

    At the minimum the gradient z = Gw - target is not negative, and w_j z_j = 0. Mehrotra's
    interior-point method follows w_j z_j = mu down to zero. Each step factorises G + diag(z / w),
    which keeps the band, and the number of steps hardly grows as G nears singularity.
    """
    gram = np.asfortranarray(gram)
    size, width, ridge = len(target), len(gram) - 1, _RIDGE * gram[0].max()
    w, z = both = np.ones((2, size))
    w *= target / dsbmv(width, 1.0, gram, w, lower=1)
    for _ in range(_MOST_STEPS):
        gradient, mu = dsbmv(width, 1.0, gram, w, lower=1) - target, w @ z / size
        if mu < _TOLERANCE and np.abs(gradient - z).max() < 1e-9 * target.max():
            return np.where(w > z, w, 0)
        ratio, system = z / w, gram.copy(order="F")
        system[0] += ratio + ridge
        factor, failed = dpbtrf(system, lower=1, overwrite_ab=1)
        if failed:
            ridge *= 10
            continue
        aim = np.zeros(size)
        for is_trial in (True, False):
            dw, _ = dpbtrs(factor, aim - gradient, lower=1)
            step = np.array([dw, aim - z - ratio * dw])
            length = 1 / max(1, -(step / both).min() / 0.995)
            if is_trial:
                reached = np.dot(*(both + length * step)) / size
                aim = ((reached / mu) ** 3 * mu - length * step[0] * step[1]) / w
        both += length * step
    raise ArithmeticError(f"Non-negative least squares did not converge in {_MOST_STEPS} steps.")
