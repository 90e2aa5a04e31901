"""Chosen entries of a block's weighted products: the diagonal, and lists of pairs."""

import numpy as np
from numpy.typing import NDArray

from daskh2.io.packed import Block, is_packed
from daskh2.jit import kernel
from daskh2.kernels.lookups import CALLED, Table, centred_codes, sample_sums
from daskh2.kernels.products import Centred, Matrix, Vector

Floats = NDArray[np.float32]
Index = NDArray[np.int32]

STRIP = 32
"""Variants that `pair_sums` expands at a time, for every sample."""


def called(centred: Centred) -> Vector:
    """Each sample's number of calls."""
    if not is_packed(centred.block):
        return np.isfinite(centred.block).sum(axis=0, dtype=np.float64)
    return _by_sample(centred, np.tile(CALLED, (len(centred.block), 1)))


def squares(centred: Centred, weights: Vector) -> Vector:
    """The diagonal of Z' W Z."""
    if not is_packed(centred.block):
        sums = [
            np.einsum("i,ij,ij->j", weights[at].astype(z.dtype), z, z) for at, z in centred.strips()
        ]
        return np.sum(sums, axis=0, dtype=np.float64)
    return _by_sample(
        centred, centred_codes(centred.mean, centred.dominance) ** 2 * weights[:, None]
    )


def pair_sums(centred: Centred, first: Index, second: Index, weights: Vector) -> Matrix:
    """Two rows: the entries of Z' W Z at these pairs, and the variants called in both samples."""
    block, roots = centred.block, np.sqrt(weights)[:, None]
    sums = np.zeros((2, len(first)))
    strip = np.empty((centred.n_samples + 32, STRIP), np.float32)
    table = np.where(CALLED, centred_codes(centred.mean, centred.dominance) * roots, np.nan).T
    for start in range(0, len(block), STRIP):
        part = slice(start, start + STRIP)
        if is_packed(block):
            values = np.full((4, STRIP), np.nan, np.float32)
            values[:, : len(block[part])] = table[:, part]
            _expand(np.ascontiguousarray(block[part]).view(np.uint32), values, strip)
        else:
            scaled = (block[part] - centred.mean[part, None]) * roots[part]
            strip[:, len(scaled) :] = np.nan
            strip[: centred.n_samples, : len(scaled)] = scaled.T
        _add_pairs(strip, first, second, sums)
    return sums


def _by_sample(centred: Centred, table: Table) -> Vector:
    block = np.ascontiguousarray(centred.block)
    return sample_sums(block, np.arange(len(block)), centred.n_samples, table)[0]


@kernel
def _expand(words: Block, values: Floats, strip: Floats) -> None:
    """Fill samples by variants, from codes by variants of ``values``."""
    column = np.zeros(len(values[0]), np.uint32)
    for index in range(words.shape[1]):
        for variant in range(len(words)):
            column[variant] = words[variant, index]
        for place in range(16):
            low, high = np.uint32(1 << 2 * place), np.uint32(2 << 2 * place)
            for variant in range(len(column)):
                odd, upper = np.uint32(column[variant] & low), np.uint32(column[variant] & high)
                two, gap = values[0, variant], values[1, variant]
                one, none = values[2, variant], values[3, variant]
                strip[16 * index + place, variant] = (
                    (none if odd else one) if upper else (gap if odd else two)
                )


@kernel(fastmath={"reassoc", "nsz"})
def _add_pairs(strip: Floats, first: Index, second: Index, sums: Matrix) -> None:
    for pair in range(len(first)):
        one, other = np.uint32(first[pair]), np.uint32(second[pair])
        total = count = np.float32(0)
        for variant in range(strip.shape[1]):
            product = strip[one, variant] * strip[other, variant]
            total += np.float32(0) if np.isnan(product) else product
            count += np.float32(0) if np.isnan(product) else np.float32(1)
        sums[0, pair] += total
        sums[1, pair] += count
