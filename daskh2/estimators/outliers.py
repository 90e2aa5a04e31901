"""Samples and batches that stand apart from the rest."""

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]

_SD_PER_MAD = 1.4826
_MEDIAN_SE = 1.2533
"""The standard error of a median over that of a mean, for normal values."""
_SMALLEST_BATCH = 5
_BATCHES_FOR_SPREAD = 5


def deviations(values: Vector, among: NDArray[np.bool_] | None = None) -> Vector:
    """Distances from the mean in standard deviations, both taken over the values marked."""
    basis = values[np.isfinite(values) & (True if among is None else among)]
    if len(basis) < 2 or np.ptp(basis) <= 1e-12 * np.abs(basis).max():
        return np.zeros(len(values))
    return (values - basis.mean()) / basis.std(ddof=1)


def robust_deviations(values: Vector) -> Vector:
    """Distances from the median, in the standard deviation of the bulk, which outliers do not raise."""
    distance = values - np.median(values)
    spread = _SD_PER_MAD * np.median(abs(distance))
    return distance / spread if spread > 0 else np.zeros(len(values))


def batch_deviations(values: Vector, batch: NDArray[np.intp], least_sd: float) -> Vector:
    """For each sample, how far its batch's median lies from the usual one, in standard deviations.

    The standard deviation is the largest of the spread between batches, the sampling error of the
    batch's median, and ``least_sd``. Samples in no batch (-1) or in a very small one get 0.
    """
    result = np.zeros(len(values))
    known = np.flatnonzero((batch >= 0) & np.isfinite(values))
    known = known[np.argsort(batch[known], kind="stable")]
    members = np.split(known, np.flatnonzero(np.diff(batch[known])) + 1)
    if len(members := [rows for rows in members if len(rows) >= _SMALLEST_BATCH]) < 2:
        return result
    medians = np.array([np.median(values[rows]) for rows in members])
    sizes = np.array([len(rows) for rows in members])
    usual = np.quantile(np.repeat(medians, sizes), 0.5, method="lower")
    within = np.median(abs(values[np.concatenate(members)] - np.repeat(medians, sizes)))
    between = np.median(abs(medians - usual)) * (len(members) >= _BATCHES_FOR_SPREAD)
    spread = _SD_PER_MAD * np.maximum(between, _MEDIAN_SE * within / np.sqrt(sizes))
    result[np.concatenate(members)] = np.repeat(
        (medians - usual) / np.maximum(spread, least_sd), sizes
    )
    return result
