"""Sums over a block's variants in which each call looks its value up in a table of four.

A *table* has a row for each variant and a column for each two-bit code. One sum is a list of
*terms*, each a variant and a factor, and is taken for a *panel* of WIDTH samples at once. The time
goes with the number of terms, so this suits whatever is sparse: rare alleles and missing calls.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import ArrayLike, NDArray

from daskh2.io.packed import DOSAGE_OF_CODE, LOW_BITS, SAMPLES_PER_WORD, Block
from daskh2.io.triangle import Positions
from daskh2.jit import kernel
from daskh2.kernels.vectors import (
    FLOAT,
    INT8,
    INT32,
    INT64,
    LANES,
    Value,
    Vectors,
    aligned,
    has_feature,
    intrinsic,
    prefetch,
    trailing_zeros,
)

WIDTH = 256

Vector = NDArray[np.float64]
Table = NDArray[np.floating]
Triangle = NDArray[np.float32]
"""Consecutive rows of a lower triangle."""
Terms = NDArray[np.uint64]
"""A variant in the lower half, and a float32 factor in the upper. _LOOKAHEAD more lie behind them."""

CALLED = np.isfinite(DOSAGE_OF_CODE).astype(np.float32)

_WORDS = WIDTH // SAMPLES_PER_WORD
_BATCH = 256
"""Terms that are few enough to be added in float32."""
_LISTED = 32, 384
"""The least and the most terms that are listed for a sample at a time. Between these, the lists take
as much memory as the block."""
_LOOKAHEAD = 24
_TILE_ROWS = 64


class Lists(NamedTuple):
    """Sample i has ``terms[starts[i]:starts[i + 1]]``."""

    starts: Positions
    terms: Terms


def centred_codes(mean: Vector, dominance: bool = False) -> Table:
    """The table of z, which is 0 for a missing call. Dominance is 0, 2p and 4p - 2, less the mean."""
    mu, dosage = mean[:, None], np.nan_to_num(DOSAGE_OF_CODE)
    table = dosage * (mu + 1 - dosage) - mu**2 / 2 if dominance else dosage - mu
    table[:, CALLED == 0] = 0
    return table


def sample_sums(block: Block, variants: Positions, n_samples: int, *tables: Table) -> Vector:
    """Tables by samples: the sums over ``variants``, which the tables' rows stand for."""
    spread = np.zeros((len(tables), len(block), 4), np.float32)
    for whole, table in zip(spread, tables):
        whole[variants] = table
    terms = _terms(np.append(variants, [0] * _LOOKAHEAD), 1)[: len(variants)]
    sums = np.zeros((len(tables), n_samples + -n_samples % WIDTH))
    _sample_sums(block.view(np.uint64), spread, terms, sums)
    return sums[:, :n_samples]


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
    terms = np.zeros(starts[-1] + _LOOKAHEAD, np.uint64)[: starts[-1]]
    wanted, of_code = LOW_BITS * (factors != 0), _terms(np.arange(len(factors))[:, None], factors)
    ends = starts[:-1].copy()
    _list_terms(block.view(np.uint64), variants, wanted, of_code, samples.start, ends, terms)
    return Lists(starts, terms)


def _terms(variants: Positions, factors: ArrayLike) -> Terms:
    bits = np.asarray(factors, np.float32).view(np.uint32).astype(np.uint64)
    return variants.astype(np.uint64) | bits << np.uint64(32)


@kernel(inline="always")
def triangle_line(out: Triangle, start: int, row: int) -> Triangle:
    """One row of a part of a triangle that begins with row ``start``."""
    offset = (row * (row + 1) - start * (start + 1)) // 2
    return out[offset : offset + row + 1]


@kernel
def _sample_sums(words: Block, tables: Table, terms: Terms, sums: Vector) -> None:
    for start in range(0, len(terms), _BATCH):
        for left in range(0, sums.shape[1], WIDTH):
            for index in range(len(tables)):
                batch = terms[start : start + _BATCH]
                _sum_terms(words, left, tables[index], batch, sums[index][left:])


@kernel
def _sum_terms(words: Block, left: int, table: Table, terms: Terms, sums: Vector) -> None:
    """Add to ``sums`` for the WIDTH samples from ``left``."""
    for start in range(0, len(terms), _BATCH):
        for first in range(0, WIDTH, LANES**2):
            _add_patch(words, left + first, table, terms[start : start + _BATCH], sums[first:])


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
                _sum_terms(panel, np.int64(0), table, terms[starts[row] : starts[row + 1]], sums)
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
        later = words[variants[min(place + _LOOKAHEAD, len(variants) - 1)]]
        prefetch(later, first)
        prefetch(later, first + _WORDS - 1)
        source = words[variants[place]][first : first + _WORDS]
        for index in range(len(source)):
            panel[place, index] = source[index]


@intrinsic
def _add_patch(_typing: Any, words: Any, left: Any, table: Any, terms: Any, sums: Any) -> Any:
    return numba.void(words, left, table, terms, sums), _emit_patch


def _emit_patch(context: Any, b: Any, signature: Any, args: Any) -> None:
    """LANES squared samples: each lane holds the calls of LANES, and each vector sums one of those."""
    v = Vectors(context, b, signature, args)
    words, left, table, terms, sums = v.args
    row_bytes, first_byte = b.extract_value(words.strides, 0), b.udiv(left, INT64(4))
    calls = v.at(b.bitcast(words.data, INT8.as_pointer()), first_byte)
    piece = Vectors(context, b, signature, args, LANES**2 // 16)
    inside = b.sdiv(b.sub(row_bytes, first_byte), INT64(4))
    totals = [v.variable(v.of(FLOAT)(None)) for _ in range(LANES)]

    def places(index: Value) -> tuple[Value, Value]:
        variant = b.zext(b.load(b.bitcast(v.at(terms.data, index), INT32.as_pointer())), INT64)
        return v.at(calls, b.mul(variant, row_bytes)), v.at(table.data, b.mul(variant, INT64(4)))

    def fetch(index: Value) -> tuple[Value, Value]:
        """A term's codes, and their four values repeated across a vector."""
        row, values = places(b.add(index, INT64(_LOOKAHEAD)))
        for pointer in (row, v.at(row, LANES**2 // 4 - 1), values):
            v.prefetch(pointer)
        row, values = places(index)
        four = b.load(b.bitcast(values, ir.VectorType(FLOAT, 4).as_pointer()), align=1)
        repeated = b.shuffle_vector(four, four, v.of(INT32)([i % 4 for i in range(LANES)]))
        factor = b.load(v.at(b.bitcast(v.at(terms.data, index), FLOAT.as_pointer()), 1))
        lanes = b.bitcast(piece.load_first(row, inside), v.of(ir.IntType(2 * LANES)))
        return b.zext(lanes, v.of(INT32)), b.fmul(repeated, v.splat(factor))

    def add(found: Iterator[Value]) -> None:
        for total, values in zip(totals, found):
            b.store(b.fadd(b.load(total), values), total)

    paired = b.and_(terms.nitems, INT64(-2 if LANES == 16 else 0))
    if LANES == 16:
        with cgutils.for_range_slice(b, INT64(0), paired, INT64(2)) as (index, _):
            add(_two_terms(v, *fetch(index), *fetch(b.add(index, INT64(1)))))
    with cgutils.for_range_slice(b, paired, terms.nitems, INT64(1)) as (index, _):
        add(_one_term(v, *fetch(index)))
    double = ir.DoubleType()
    for index, total in enumerate(v.transposed([b.load(each) for each in totals])):
        target = v.at(sums.data, index * LANES)
        v.store(b.fadd(v.load(target, double), b.fpext(total, v.of(double))), target)


def _one_term(v: Vectors, codes: Value, values: Value) -> Iterator[Value]:
    b = v.builder
    for place in range(LANES):
        code = b.lshr(codes, v.constant(2 * place))
        if has_feature("avx2"):
            name = "avx512.vpermilvar.ps.512" if LANES == 16 else "avx.vpermilvar.ps.256"
            yield v.x86(name, values.type, values, code)
            continue
        low, high = (b.trunc(b.lshr(code, v.constant(i)), v.of(ir.IntType(1))) for i in (0, 1))
        each = [v.splat(b.extract_element(values, INT32(i))) for i in range(4)]
        yield b.select(high, b.select(low, each[3], each[2]), b.select(low, each[1], each[0]))


def _two_terms(
    v: Vectors, codes: Value, values: Value, codes_: Value, values_: Value
) -> Iterator[Value]:
    """The two codes of a sample make four bits, which choose among the sixteen sums of values."""
    b, two = v.builder, v.constant(2)
    spread = b.shuffle_vector(values_, values_, v.of(INT32)([i // 4 * 5 for i in range(LANES)]))
    table = b.fadd(values, spread)
    even_and_odd = [
        v.ternary_logic(lambda x, y, z: x & z | y & ~z, *pair, v.constant(0x33333333))
        for pair in ((codes, b.shl(codes_, two)), (b.lshr(codes, two), codes_))
    ]
    for place in range(LANES):
        both = b.lshr(even_and_odd[place % 2], v.constant(place // 2 * 4))
        yield v.x86("avx512.permvar.sf.512", table.type, table, both)
