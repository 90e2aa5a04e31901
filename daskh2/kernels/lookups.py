"""Sums over a block's variants in which each call looks its value up in a table of four.

A *table* has a row for each variant and a column for each two-bit code. One sum is a list of
*terms*, each a variant and a factor, and is taken for a *panel* of WIDTH samples at once.
"""

from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import ArrayLike, NDArray

from daskh2.io.packed import DOSAGE_OF_CODE, Block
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
    has_feature,
    intrinsic,
)

WIDTH = 256

Vector = NDArray[np.float64]
Table = NDArray[np.floating]
Terms = NDArray[np.uint64]
"""A variant in the lower half, and a float32 factor in the upper. LOOKAHEAD more lie behind them."""

CALLED = np.isfinite(DOSAGE_OF_CODE).astype(np.float32)

_BATCH = 256
"""Terms that are few enough to be added in float32."""
LOOKAHEAD = 24
"""A term's calls are fetched this many terms before they are used."""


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
    terms = as_terms(np.append(variants, [0] * LOOKAHEAD), 1)[: len(variants)]
    sums = np.zeros((len(tables), n_samples + -n_samples % WIDTH))
    _sample_sums(block.view(np.uint64), spread, terms, sums)
    return sums[:, :n_samples]


def as_terms(variants: Positions, factors: ArrayLike) -> Terms:
    bits = np.asarray(factors, np.float32).view(np.uint32).astype(np.uint64)
    return variants.astype(np.uint64) | bits << np.uint64(32)


@kernel
def _sample_sums(words: Block, tables: Table, terms: Terms, sums: Vector) -> None:
    for start in range(0, len(terms), _BATCH):
        for left in range(0, sums.shape[1], WIDTH):
            for index in range(len(tables)):
                batch = terms[start : start + _BATCH]
                sum_terms(words, left, tables[index], batch, sums[index][left:])


@kernel
def sum_terms(words: Block, left: int, table: Table, terms: Terms, sums: Vector) -> None:
    """Add to ``sums`` for the WIDTH samples from ``left``."""
    for start in range(0, len(terms), _BATCH):
        for first in range(0, WIDTH, LANES**2):
            _add_patch(words, left + first, table, terms[start : start + _BATCH], sums[first:])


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
        row, values = places(b.add(index, INT64(LOOKAHEAD)))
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
