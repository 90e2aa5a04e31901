"""The counts behind quality control."""

import numpy as np
from numpy.typing import NDArray

from daskh2.io import packed
from daskh2.io.packed import Block
from daskh2.jit import kernel
from daskh2.kernels.counts import variant_sums
from daskh2.kernels.products import find_missing
from daskh2.kernels.vectors import popcount

Array = NDArray[np.float64]

_MISSING_CODE = 1


def genotype_counts(block: Block, group: NDArray[np.bool_]) -> Array:
    """For the samples marked: how many have 0, 1 and 2 copies, and no call; each by variant."""
    bits = np.zeros(4 * block.shape[1] * 2, bool)
    bits[: 2 * len(group) : 2] = group
    mask = np.packbits(bits, bitorder="little").view(np.uint64)
    counts = (
        _genotype_counts(block.view(np.uint64), mask) if group.any() else np.zeros((4, len(block)))
    )
    counts[0] = group.sum() - counts[1:].sum(axis=0)
    return counts


def dosage_sums(block: Block, group: NDArray[np.bool_]) -> Array:
    """For the samples marked: how many are called, their sum, and that of squares; each by variant."""
    return variant_sums(block if group.all() else block.compress(group, axis=1), 0).T


def sample_counts(block: Block, n_samples: int, expected: Array) -> Array:
    """By sample: missing calls, heterozygous calls, and the sum of ``expected`` over its calls.

    Variants at which no heterozygote is expected count only towards the first.
    """
    counts = _sample_counts(block, block.view(np.uint64), expected)[:, :n_samples]
    counts[2] = expected.sum() - counts[2]
    return counts


def mendel_counts(block: Block, trios: NDArray[np.intp]) -> tuple[Array, Array]:
    """Mendel errors by variant, and counts by trio of child, father and mother (-1 if absent).

    The counts are of errors, of variants at which the child and its father are opposite
    homozygotes, the same for its mother, and of variants called in the child and a parent.
    """
    child, father, mother = np.meshgrid(*[packed.DOSAGE_OF_CODE] * 3, indexing="ij")
    least, most = (father == 2) * 1 + (mother == 2), (father != 0) * 1 + (mother != 0)
    wrong = (child < least) | (child > most)
    compared = ~np.isnan(child) & ~(np.isnan(father) & np.isnan(mother))
    outcomes = np.reshape(
        [wrong, abs(child - father) == 2, abs(child - mother) == 2, compared], (4, 64)
    )
    by_variant, seen = _trio_codes(block, trios, outcomes[0].astype(np.int32))
    return by_variant, outcomes.astype(float) @ seen.T


@kernel
def _genotype_counts(words: Block, mask: Block) -> Array:
    counts = np.zeros((4, len(words)))
    for variant in range(len(words)):
        row = words[variant]
        missing = one = two = np.uint64(0)
        for index in range(len(row)):
            low, high = row[index], row[index] >> np.uint64(1)
            one += popcount(high & ~low & mask[index])
            two += popcount(~(high | low) & mask[index])
            missing += popcount(low & ~high & mask[index])
        counts[1, variant], counts[2, variant], counts[3, variant] = one, two, missing
    return counts


@kernel
def _sample_counts(block: Block, words: Block, expected: Array) -> Array:
    counts = np.zeros((3, 4 * block.shape[1]))
    missing = np.empty((2, counts.shape[1] + 1), np.uint64)
    # Heterozygotes are dense: each place in a byte has its own row of byte-wide counters.
    counters = np.zeros((4, block.shape[1]), np.uint8)
    for variant in range(len(block)):
        row = block[variant]
        for place in range(4 if expected[variant] > 0 else 0):
            counter, both, high = (
                counters[place],
                np.uint8(3 << 2 * place),
                np.uint8(2 << 2 * place),
            )
            for index in range(len(row)):
                counter[index] += np.uint8(np.uint8(row[index] & both) == high)
        if variant % 255 == 254 or variant == len(block) - 1:
            for sample in range(counts.shape[1]):
                counts[1, sample] += counters[sample & 3, sample >> 2]
            counters[:] = 0
        for index in range(find_missing(words[variant], missing)):
            counts[0, missing[0, index]] += 1
            counts[2, missing[0, index]] += expected[variant]
    return counts


@kernel
def _trio_codes(block: Block, trios: NDArray[np.intp], is_error: Block) -> tuple[Array, Block]:
    errors, seen = np.zeros(len(block)), np.zeros((len(trios), 64), np.int32)
    for variant in range(len(block)):
        row, total = block[variant], 0
        for trio in range(len(trios)):
            codes = 0
            for member in range(3):
                sample = trios[trio, member]
                code = row[sample >> 2] >> 2 * (sample & 3) & 3
                codes = 4 * codes + (code if sample >= 0 else _MISSING_CODE)
            seen[trio, codes] += 1
            total += is_error[codes]
        errors[variant] = total
    return errors, seen
