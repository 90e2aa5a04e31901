"""The sparse part of a GRM, from a list of each sample's unusual calls.

A row of the GRM is a sum of `lookups` with a term for each call on its sample's list, so the time
goes with the number of rare alleles or missing calls.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskh2.io.packed import LOW_BITS, SAMPLES_PER_WORD, Block
from daskh2.io.triangle import Positions
from daskh2.jit import kernel
from daskh2.kernels.lookups import (
    LOOKAHEAD,
    WIDTH,
    Table,
    Terms,
    Vector,
    as_terms,
    sample_sums,
    sum_terms,
)
from daskh2.kernels.vectors import (
    aligned,
    prefetch,
    trailing_zeros,
)

Triangle = NDArray[np.float32]
"""Consecutive rows of a lower triangle."""

_WORDS = WIDTH // SAMPLES_PER_WORD
_LISTED = 32, 1024
"""The least and the most terms that are listed for a sample at a time. Between these, the lists take
as much memory as the block."""
_TILE_ROWS = 64


class Lists(NamedTuple):
    """Sample i has ``terms[starts[i]:starts[i + 1]]``."""

    starts: Positions
    terms: Terms


def add_products(
    block: Block,
    variants: Positions,
    left: Table,
    right: Table,
    usual: Vector,
    unusual_share: Vector,
    rows: range,
    out: Triangle,
    mirrored: bool = False,
) -> None:
    """To entry (j, k) add the sum over ``variants`` of j's value in ``left`` times k's in ``right``.

    Calls whose value in ``left`` is the ``usual`` one cost nothing; ``unusual_share`` estimates how
    many others there are. If ``mirrored``, what belongs to (k, j) is added too, and ``usual`` is 0.
    """
    if not len(variants):
        return
    load, most = np.cumsum(unusual_share), np.clip(len(block) / 32, *_LISTED)
    cuts = np.linspace(0, load[-1], int(load[-1] // most) + 2)[1:-1]
    for part in np.split(np.arange(len(load)), np.searchsorted(load, cuts)):
        chosen, table, base = variants[part], right[part].astype(np.float32), usual[part, None]
        samples = range(0 if mirrored else rows.start, rows.stop)
        lists = list_calls(block, chosen, left[part] - base, samples)
        common = np.zeros(rows.stop)
        if base.any():
            (common,) = sample_sums(block, chosen, rows.stop, base * table)
        panel = aligned((len(chosen), _WORDS), np.uint64)
        _add_lists(
            block.view(np.uint64), chosen, table, *lists, common, rows.start, mirrored, panel, out
        )


def list_calls(block: Block, variants: Positions, factors: Table, samples: range) -> Lists:
    """A term for each call whose factor is not 0, with its variant's place among ``variants``."""
    lengths = sample_sums(block, variants, samples.stop, factors != 0)[0]
    lengths[: samples.start] = 0
    starts = np.append(0, np.cumsum(lengths, dtype=np.int64))
    terms = np.zeros(starts[-1] + LOOKAHEAD, np.uint64)[: starts[-1]]
    wanted, of_code = LOW_BITS * (factors != 0), as_terms(np.arange(len(factors))[:, None], factors)
    ends = starts[:-1].copy()
    _list_terms(block.view(np.uint64), variants, wanted, of_code, samples.start, ends, terms)
    return Lists(starts, terms)


@kernel(inline="always")
def triangle_line(out: Triangle, start: int, row: int) -> Triangle:
    """One row of a part of a triangle that begins with row ``start``."""
    offset = (row * (row + 1) - start * (start + 1)) // 2
    return out[offset : offset + row + 1]


@kernel
def _list_terms(
    words: Block, variants: Positions, wanted: Any, of_code: Any, first: int, ends: Any, terms: Any
) -> None:
    """Append each call of a ``wanted`` code to its sample's list, which so far stops at ``ends``."""
    start, stop = first // SAMPLES_PER_WORD, -(-len(ends) // SAMPLES_PER_WORD)
    marks, occupied = np.empty(stop - start, np.uint64), np.empty(stop - start + 1, np.uint32)
    one = np.uint64(1)
    for place in range(len(variants)):
        row = words[variants[place]][start:stop]
        for index in range(0, len(row), 8):
            prefetch(words[variants[min(place + 2, len(variants) - 1)]], start + index)
        two, gap, single, none = wanted[place]
        for index in range(len(row)):
            low, high = row[index], row[index] >> one
            marks[index] = ~high & (~low & two | low & gap) | high & (~low & single | low & none)
        marks[-1] &= ~np.uint64(0) >> np.uint64(2 * (-len(ends) % SAMPLES_PER_WORD))
        count = np.uint64(0)
        for index in range(len(row)):  # gathered without branches, which would be mispredicted
            occupied[count] = index
            count += np.uint64(marks[index] != 0)
        for index in occupied[:count]:
            bits, word = marks[index], row[index]
            while bits:
                shift = trailing_zeros(bits)
                sample = np.uint64(first + index * SAMPLES_PER_WORD) + (shift >> one)
                terms[np.uint64(ends[sample])] = of_code[place, word >> shift & np.uint64(3)]
                ends[sample] += 1
                bits &= bits - one


@kernel
def _add_lists(
    words: Block,
    variants: Positions,
    table: Table,
    starts: Any,
    terms: Any,
    common: Vector,
    start: int,
    mirrored: bool,
    panel: Block,
    out: Triangle,
) -> None:
    """Add to each row ``common`` and the sum of its list of terms."""
    stop, tile = len(common), np.zeros((_TILE_ROWS, WIDTH + 8))  # so that columns fit the cache
    for left in range(0, stop, WIDTH):
        right = min(left + WIDTH, stop)
        _fill_panel(words, variants, left // SAMPLES_PER_WORD, panel)
        mirror = range(max(left, start), right if mirrored else 0)
        for top in range(0 if len(mirror) else max(start, left), stop, _TILE_ROWS):
            bottom = min(top + _TILE_ROWS, stop)
            for row in range(top, bottom):
                target = triangle_line(out, start, row)[left:right] if row >= start else out[:0]
                for index in range(0, len(target), 16):
                    prefetch(target, index)
                sums = tile[row - top]
                for index in range(right - left):
                    sums[index] = common[np.uint64(left + index)]
                sum_terms(panel, np.int64(0), table, terms[starts[row] : starts[row + 1]], sums)
                for index in range(len(target)):
                    target[index] += sums[index]
            for row in range(max(mirror.start, top), mirror.stop):
                target, column = triangle_line(out, start, row)[top:bottom], np.uint64(row - left)
                for index in range(len(target)):
                    target[index] += tile[index, column]


@kernel
def _fill_panel(words: Block, variants: Positions, first: int, panel: Block) -> None:
    """Copy a strip of the block, whose own rows lie too far apart for the caches."""
    for place in range(len(variants)):
        later = words[variants[min(place + LOOKAHEAD, len(variants) - 1)]]
        prefetch(later, first)
        prefetch(later, first + _WORDS - 1)
        source = words[variants[place]][first : first + _WORDS]
        for index in range(len(source)):
            panel[place, index] = source[index]
