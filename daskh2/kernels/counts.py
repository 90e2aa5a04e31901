"""Plain counts over a block."""

import numpy as np
from numpy.typing import NDArray

from daskh2.io.packed import LOW_BITS, Block, is_packed
from daskh2.jit import kernel
from daskh2.kernels.vectors import popcount


def variant_sums(block: Block, n_samples: int) -> NDArray[np.float64]:
    """For each variant: the samples called, the sum of their dosages and of the squares."""
    if is_packed(block):
        return _variant_sums(block.view(np.uint64), n_samples)
    return _dosage_sums(np.ascontiguousarray(block))


@kernel(fastmath={"reassoc"})
def _dosage_sums(dosages: Block) -> NDArray[np.float64]:
    sums = np.empty((len(dosages), 3))
    for variant in range(len(dosages)):
        row, called, total, squares = dosages[variant], 0, 0.0, 0.0
        for sample in range(len(row)):
            absent = np.isnan(row[sample])
            value = 0.0 if absent else np.float64(row[sample])
            called, total, squares = called + (not absent), total + value, squares + value * value
        sums[variant, 0], sums[variant, 1], sums[variant, 2] = called, total, squares
    return sums


@kernel
def _variant_sums(words: Block, n_samples: int) -> NDArray[np.float64]:
    sums = np.empty((len(words), 3))
    for variant in range(len(words)):
        row = words[variant]
        missing = one = two = np.uint64(0)
        for index in range(len(row)):
            low, high = row[index], row[index] >> np.uint64(1)
            missing += popcount(low & ~high & LOW_BITS)
            one += popcount(high & ~low & LOW_BITS)
            two += popcount(~(high | low) & LOW_BITS)
        sums[variant, 0] = n_samples - float(missing)
        sums[variant, 1] = float(one) + 2.0 * two
        sums[variant, 2] = float(one) + 4.0 * two
    return sums
