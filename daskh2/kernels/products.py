"""A block of centred genotypes times a matrix, in both directions.

Z is variants by samples: a dosage less its variant's mean, and 0 where the call is missing. With G
the dosages (0 where missing) and S marking the missing calls,

    Z = G - mean 1' + diag(mean) S,

which is a dense product in integers, a term of rank one and a sparse correction.

Accuracy: for calls, each entry of the matrix is first rounded by at most 2**-23 of the largest among
its 256 neighbours in the column, and the rest is as exact as float64. Imputed dosages are multiplied
in float32.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskh2.io.packed import LOW_BITS, Block, is_packed
from daskh2.jit import kernel
from daskh2.kernels.digits import (
    DEPTH,
    DIGITS,
    LARGEST,
    QUADS,
    ROW_STEP,
    WIDTH,
    add_products,
    add_row,
    spread_along_samples,
    spread_along_variants,
)
from daskh2.kernels.vectors import aligned, trailing_zeros

Matrix = NDArray[np.float64]
Vector = NDArray[np.float64]

_STRIP_VARIANTS = 128
_VARIANT_PLACES = np.arange(DEPTH)
_SAMPLE_PLACES = _VARIANT_PLACES.reshape(-1, 4, 4).transpose(0, 2, 1).ravel()


@dataclass(frozen=True)
class Rounded:
    """A matrix in the form that the kernel takes. It can serve any number of blocks."""

    padded: Matrix
    digits: NDArray[np.int8]
    units: Matrix
    sums: Vector

    @classmethod
    def of(cls, matrix: NDArray[Any], places: NDArray[np.int64] = _SAMPLE_PLACES) -> "Rounded":
        """From samples by columns."""
        length, columns = matrix.shape
        padded = np.zeros((length, columns + -columns % ROW_STEP))
        padded[:, :columns] = matrix
        digits = np.zeros((-(-length // DEPTH), columns, QUADS, DIGITS, 4), np.int8)
        units, sums = np.zeros(digits.shape[:2]), np.zeros(columns)
        _round(padded, places, digits, units, sums)
        return cls(padded, digits, units, sums)

    @property
    def values(self) -> Matrix:
        return self.padded[:, : len(self.sums)]


@dataclass(frozen=True)
class Centred:
    """A block as the matrix Z."""

    block: Block
    n_samples: int
    mean: Vector
    """Each variant's 2p."""
    dominance: bool = False
    """For calls, code the dominance deviation: (2p - 1)(dosage - 2p) + (heterozygous - 2pq)."""

    def take(self, rows: NDArray[np.integer]) -> "Centred":
        """Some of the variants, at ascending positions."""
        if len(rows) == len(self.block):
            return self
        return Centred(self.block[rows], self.n_samples, self.mean[rows], self.dominance)

    def times(self, matrix: Rounded) -> Matrix:
        """Z B: variants by columns, from samples by columns."""
        if not is_packed(self.block):
            values = matrix.values.astype(np.float32)
            return np.vstack([strip @ values for _, strip in self.strips()], dtype=np.float64)
        product = self._product(matrix, transposed=False)
        if self.dominance:
            product *= self.mean[:, None] - 1
            product += self._product(matrix, transposed=False, heterozygotes=True)
        return product

    def transposed_times(self, matrix: Matrix) -> Matrix:
        """Z' A: samples by columns, from variants by columns."""
        if not is_packed(self.block):
            total = np.zeros((matrix.shape[1], self.n_samples))
            for rows, strip in self.strips():
                total += matrix[rows].T.astype(np.float32) @ strip
            return total.T
        rounded = Rounded.of(matrix, _VARIANT_PLACES)
        product = self._product(rounded, transposed=True, heterozygotes=self.dominance)
        if self.dominance:
            additive = Rounded.of(matrix * (self.mean[:, None] - 1), _VARIANT_PLACES)
            product += self._product(additive, transposed=True)
        return product

    def dense(self) -> NDArray[np.float32]:
        """Z itself, for a block of imputed dosages."""
        return next(self.strips(len(self.block) or 1))[1]

    def strips(self, size: int = _STRIP_VARIANTS) -> Iterator[tuple[slice, NDArray[np.float32]]]:
        """The same, a few rows at a time in memory that is reused."""
        space = np.empty((min(size, len(self.block)), self.n_samples), np.float32)
        for first in range(0, len(self.block), size):
            rows = slice(first, first + size)
            dosages = np.ascontiguousarray(self.block[rows])
            _centre(dosages, self.mean[rows].astype(np.float32), space)
            yield rows, space[: len(dosages)]

    def _product(self, matrix: Rounded, transposed: bool, heterozygotes: bool = False) -> Matrix:
        mean = self.mean * (1 - self.mean / 2) if heterozygotes else self.mean
        shape = len(self.block), self.n_samples
        if len(matrix.padded) != shape[not transposed] or len(mean) != shape[0]:
            raise ValueError(f"A block of shape {shape} cannot multiply {matrix.values.shape}.")
        length, columns = shape[transposed], len(matrix.sums)
        tiles = aligned((-(-length // WIDTH), columns, WIDTH), np.float64)
        product = aligned((length, matrix.padded.shape[1]), np.float64)
        tiles[:] = product[:] = 0
        _multiply(
            np.ascontiguousarray(self.block).view(np.uint32),
            np.uint32(0 if heterozygotes else 0xFFFFFFFF),
            np.ascontiguousarray(mean, np.float64),
            matrix.padded,
            matrix.digits,
            matrix.units,
            transposed,
            aligned((QUADS, WIDTH), np.uint32),
            tiles,
            product,
        )
        left, right = (np.ones(length), mean @ matrix.values) if transposed else (mean, matrix.sums)
        _gather(tiles, np.ascontiguousarray(left, np.float64), right, product)
        return product[:, :columns]


@kernel
def find_missing(words: NDArray[np.uint64], scratch: NDArray[np.uint64]) -> int:
    """Count one variant's missing calls, and list their samples, unordered, in ``scratch[0]``.

    ``scratch`` has two rows, each of 32 entries a word and one more. Branches would be guessed
    wrongly at every call, so words with calls left to list go round a queue instead.
    """
    one, half = np.uint64(1), np.uint64(len(words) + 1) >> np.uint64(1)
    last, place, left = np.uint64(len(words)) - half, scratch[0], scratch[1]
    for index in range(half):  # two words in one, on the even and the odd bits
        left[index] = words[index] & ~(words[index] >> one) & LOW_BITS
    for index in range(last):
        word = words[half + index]
        left[index] |= (word & ~(word >> one) & LOW_BITS) << one
    head = tail = np.uint64(0)
    for index in range(half):
        bits = left[index]
        place[tail], left[tail] = index, bits
        tail += np.uint64(bits != 0)
    while head < tail:
        word, bits = place[head], left[head]
        bit = trailing_zeros(bits)
        place[tail], left[tail] = word, bits & bits - one
        tail += np.uint64(bits & bits - one != 0)
        place[head] = (word + half * (bit & one) << np.uint64(5)) + (bit >> one)
        head += one
    return np.int64(tail)  # type: ignore[return-value]


@kernel
def _centre(dosages: Block, mean: NDArray[np.float32], centred: Block) -> None:
    for variant in range(len(dosages)):
        for sample in range(dosages.shape[1]):
            value = dosages[variant, sample] - mean[variant]
            centred[variant, sample] = np.float32(0) if np.isnan(value) else value


@kernel
def _round(
    matrix: Matrix, places: NDArray[np.int64], digits: NDArray[np.int8], units: Matrix, sums: Vector
) -> None:
    for tile in range(len(units)):
        rows = matrix[tile * DEPTH : (tile + 1) * DEPTH]
        for column in range(len(sums)):
            largest, total = 1e-290, 0.0
            for row in range(len(rows)):
                largest = max(largest, abs(rows[row, column]))
            unit, inverse = largest / LARGEST, LARGEST / largest
            for row in range(len(rows)):
                whole = np.rint(rows[row, column] * inverse)
                rows[row, column] = whole * unit
                total += whole
                place, biased = np.uint64(places[row]), np.int64(whole) + 0x808080
                quad, byte = place >> np.uint64(2), place & np.uint64(3)
                for digit in range(DIGITS):
                    digits[tile, column, quad, digit, byte] = (biased >> 8 * digit) - 0x80
            units[tile, column] = unit
            sums[column] += total * unit


@kernel
def _multiply(
    words: NDArray[np.uint32],
    homozygotes: np.uint32,
    mean: Vector,
    matrix: Matrix,
    digits: NDArray[np.int8],
    units: Matrix,
    transposed: bool,
    panel: NDArray[np.uint32],
    tiles: Matrix,
    corrections: Matrix,
) -> None:
    """Add the product with G to ``tiles``, and that with diag(mean) S to ``corrections``."""
    height, breadth = (DEPTH, WIDTH // 16) if transposed else (WIDTH, DEPTH // 16)
    edge = np.zeros((height, breadth), np.uint32)
    missing = np.empty((2, 16 * words.shape[1] + 1), np.uint64)
    long_words = words.view(np.uint64)
    for strip in range(-(-len(words) // height)):
        first = strip * height
        # This search reads the strip in order, which also brings it into the cache.
        for variant in range(first, min(first + height, len(words))):
            for index in range(find_missing(long_words[variant], missing)):
                sample = np.int64(missing[0, index])
                to, row = (sample, variant) if transposed else (variant, sample)
                add_row(corrections, to, matrix, row, mean[variant])
        for across in range(-(-words.shape[1] // breadth)):
            tile = words[first : first + height, across * breadth : (across + 1) * breadth]
            if tile.size < edge.size:  # what else lies in `edge` meets zeros or is never read
                for row in range(len(tile)):
                    for word in range(tile.shape[1]):
                        edge[row, word] = tile[row, word]
                tile = edge
            if transposed:
                spread_along_variants(tile, homozygotes, panel)
            else:
                spread_along_samples(tile, homozygotes, panel)
            summed, kept = (strip, across) if transposed else (across, strip)
            add_products(panel, digits[summed], units[summed], tiles[kept])


@kernel
def _gather(tiles: Matrix, left: Vector, right: Vector, product: Matrix) -> None:
    """Add the tiles to ``product``, less the outer product of ``left`` and ``right``."""
    for row in range(len(product)):
        for column in range(len(right)):
            dense = tiles[row // WIDTH, column, row % WIDTH]
            product[row, column] += dense - left[row] * right[column]
