"""Blocks of genotypes in memory, variants by samples.

A block of calls is ``uint8`` with two bits a call in PLINK's codes, the first sample in the lowest
bits: 00 is two copies of allele 1 (``variant_allele[:, 1]``, column 5 of a ``.bim``), 10 one copy,
11 none, and 01 a missing call. Rows are padded with 11 to whole 64-bit words, so padding adds
nothing to any sum. A block of imputed dosages is ``float32``, with NaN where missing.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from daskh2.jit import kernel

Block = NDArray[Any]

SAMPLES_PER_WORD = 32
LOW_BITS = np.uint64(0x5555555555555555)
"""The low bit of each call in a word."""

DOSAGE_OF_CODE = np.array([2, np.nan, 1, 0])
CODES_OF_BYTE = (np.arange(256)[:, None] >> np.arange(0, 8, 2)) & 3

_ALLELES_OF_CODE = np.array([[1, 1], [-1, -1], [0, 1], [0, 0]], np.int8)


def row_bytes(n_samples: int) -> int:
    """The length of a packed row."""
    return 8 * -(-n_samples // SAMPLES_PER_WORD)


def is_packed(block: Block) -> bool:
    return block.dtype == np.uint8


def pad(block: Block, n_samples: int) -> Block:
    """Set all that lies beyond the last sample to padding, in place."""
    whole, rest = divmod(n_samples, 4)
    block[:, whole + bool(rest) :] = 0xFF
    if rest:
        block[:, whole] |= 0xFF << 2 * rest & 0xFF
    return block


def pack(calls: NDArray[np.integer]) -> Block:
    """Pack ``call_genotype`` values. Haploid calls count double; half-missing ones are missing."""
    if calls.shape[2] == 1:
        calls = calls.repeat(2, axis=2)
    block = np.empty((len(calls), row_bytes(calls.shape[1])), np.uint8)
    _pack(np.ascontiguousarray(calls, np.int8).reshape(len(calls), 2 * calls.shape[1]), block)
    return block


def unpack(block: Block, n_samples: int) -> NDArray[np.int8]:
    """The ``call_genotype`` values of a block: variants by samples by two alleles."""
    return expand(block, n_samples, _ALLELES_OF_CODE)


def dosages(block: Block, n_samples: int, dtype: DTypeLike = np.float32) -> NDArray[np.floating]:
    """Copies of allele 1 in a block of either kind, NaN where missing."""
    if is_packed(block):
        return expand(block, n_samples, DOSAGE_OF_CODE.astype(dtype))
    return block.astype(dtype)


def expand(block: Block, n_samples: int, value_of_code: NDArray[Any]) -> NDArray[Any]:
    """Replace each call by its code's entry in ``value_of_code``."""
    of_byte = np.ascontiguousarray(value_of_code[CODES_OF_BYTE]).reshape(256, -1)
    n_bytes = -(-n_samples // 4)
    values = of_byte.view(f"V{of_byte[0].nbytes}")[:, 0].take(block[:, :n_bytes], mode="wrap")
    shape = (len(block), 4 * n_bytes, *value_of_code.shape[1:])
    return values.view(value_of_code.dtype).reshape(shape)[:, :n_samples]


def take_samples(block: Block, columns: NDArray[np.integer]) -> Block:
    """The block of the samples at ``columns``, which ascend."""
    if not is_packed(block):
        return block.take(columns, axis=1)
    wanted = np.zeros((block.shape[1] // 8, SAMPLES_PER_WORD), bool)
    wanted.flat[columns] = True
    # Each wanted call moves down its word by the number of unwanted calls below it. Moving by one
    # binary digit of that distance at a time, lowest first, no two calls ever collide.
    distance = np.cumsum(~wanted, axis=1)
    masks = np.zeros((6, len(wanted)), np.uint64)
    for digit in range(6):
        place = np.arange(SAMPLES_PER_WORD) - distance % (1 << digit) * (digit < 5)
        moving = wanted & (distance >> digit & 1 == 1 if digit < 5 else True)
        bits = np.uint64(3) << (2 * np.where(moving, place, 0)).astype(np.uint64)
        masks[digit] = np.bitwise_or.reduce(bits * moving, axis=1)
    out = np.empty((len(block), row_bytes(len(columns))), np.uint8)
    starts = (2 * np.cumsum([0, *wanted.sum(axis=1)])).astype(np.uint64)
    _compress(block.view(np.uint64), masks, starts, out.view(np.uint64))
    return pad(out, len(columns))


@kernel
def copy_rows(
    source: Block, rows: NDArray[np.intp], block: Block, places: NDArray[np.intp]
) -> None:
    """``block[places, :width] = source[rows]``, in one copy."""
    for index in range(len(rows)):
        row, out = source[rows[index]], block[places[index]]
        for byte in range(len(row)):
            out[byte] = row[byte]


@kernel
def _pack(alleles: NDArray[np.int8], block: Block) -> None:
    codes = np.full(4 * block.shape[1], 3, np.uint8)
    fours = codes.view(np.uint32)
    for variant in range(len(block)):
        row, out = alleles[variant], block[variant]
        for sample in range(len(row) // 2):
            first, second = row[2 * sample], row[2 * sample + 1]
            second = first if second == -2 else second
            code = 2 * ((first == 0) | (second == 0)) + ((first == 0) & (second == 0))
            codes[sample] = 1 if (first | second) < 0 else code
        for byte in range(len(out)):
            out[byte] = np.uint32(fours[byte] * np.uint32(0x01041040)) >> 24


@kernel
def _compress(words: Block, masks: Block, starts: Block, out: Block) -> None:
    """Squeeze each word's wanted calls together, then join the words end to end."""
    squeezed = np.empty(words.shape[1], np.uint64)
    joined = np.empty(out.shape[1] + 2, np.uint64)
    for variant in range(len(words)):
        row = words[variant]
        for index in range(len(row)):
            word = row[index] & masks[5, index]
            for digit in range(5):
                moving = word & masks[digit, index]
                word = word ^ moving | moving >> np.uint64(2 << digit)
            squeezed[index] = word
        joined[:] = 0
        for index in range(len(row)):
            target, shift = starts[index] >> np.uint64(6), starts[index] & np.uint64(63)
            joined[target] |= squeezed[index] << shift
            joined[target + np.uint64(1)] = squeezed[index] >> np.uint64(1) >> np.uint64(63) - shift
        for index in range(out.shape[1]):
            out[variant, index] = joined[index]
