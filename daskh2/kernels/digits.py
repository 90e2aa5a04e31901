"""Packed genotypes times real numbers, as dot products of bytes.

A real is held as an integer of 23 bits, in three signed digits of base 256. A tile of genotypes is
spread into a *panel* of bytes, DEPTH along the axis that is summed and WIDTH along the other, which
stays in the fastest cache while every column of digits is multiplied with it. Each ``uint32`` of a
panel is a *quad*: four genotypes along the summed axis. All sums are exact.
"""

from itertools import product
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils

from daskh2.kernels.vectors import INT8, INT32, INT64, LANES, Value, Vectors, has_feature, intrinsic

DEPTH, WIDTH, DIGITS = 256, 128, 3
QUADS = DEPTH // 4
LARGEST = 2**22 - 1
"""DEPTH dosages of 2 times this still fit in 32 bits."""

ROW_STEP = 4
"""`add_row` takes rows whose length is a multiple of this."""

_INT16, _DOUBLE = ir.IntType(16), ir.DoubleType()
_HAS_QUAD_PRODUCTS = has_feature("avx512vnni" if LANES == 16 else "avxvnni")
_HAS_PAIR_PRODUCTS = has_feature("avx512bw" if LANES == 16 else "avx2")
_VECTORS = 8 if LANES == 16 else 4 if _HAS_PAIR_PRODUCTS else 2
"""Across the patch of sums that is held in registers."""


@intrinsic
def spread_along_samples(_typing: Any, tile: Any, homozygotes: Any, panel: Any) -> Any:
    """Fill a panel from WIDTH variants by DEPTH samples, given as ``uint32`` words.

    Of each sixteen samples, quad q gets samples q, 4 + q, 8 + q and 12 + q. ``homozygotes`` is a
    word of ones to count alleles, or zero to mark only the heterozygotes.
    """

    def emit(context: Any, b: Any, signature: Any, args: Any) -> None:
        v = Vectors(context, b, signature, args)
        tile, homozygotes, panel = v.args
        for word in range(0, DEPTH // 16, LANES):
            with cgutils.for_range_slice(b, INT64(0), INT64(WIDTH), INT64(LANES)) as (first, _):
                rows = (_row(v, tile, b.add(first, INT64(lane))) for lane in range(LANES))
                loaded = [v.load(v.at(row, 4 * word), INT32) for row in rows]
                for index, words in enumerate(v.transposed(loaded), word):
                    counts = _counts(v, words, homozygotes)
                    for quad in range(4):
                        target = v.at(panel.data, first, (4 * index + quad) * WIDTH)
                        v.store(_quads(v, counts, v.constant(2 * quad)), target)

    return numba.void(tile, homozygotes, panel), emit


@intrinsic
def spread_along_variants(_typing: Any, tile: Any, homozygotes: Any, panel: Any) -> Any:
    """Fill a panel from DEPTH variants by WIDTH samples. A quad holds consecutive variants."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> None:
        v = Vectors(context, b, signature, args)
        tile, homozygotes, panel = v.args
        shifts = v.of(INT32)([2 * (lane % 4) for lane in range(LANES)])
        with cgutils.for_range(b, INT64(QUADS)) as quad:
            first = b.mul(quad.index, INT64(4))
            rows = [_row(v, tile, b.add(first, INT64(index))) for index in range(4)]
            for byte in range(0, WIDTH // 4, LANES):
                words = v.constant(0)
                for index, row in enumerate(rows):
                    widened = b.zext(v.load(v.at(row, byte), INT8), v.of(INT32))
                    words = b.or_(words, b.shl(widened, v.constant(8 * index)))
                counts = _counts(v, words, homozygotes)
                for sample in range(0, 4 * LANES, LANES):
                    holders = v.of(INT32)([(sample + lane) // 4 for lane in range(LANES)])
                    target = v.at(panel.data, b.mul(quad.index, INT64(WIDTH)), 4 * byte + sample)
                    v.store(_quads(v, b.shuffle_vector(counts, counts, holders), shifts), target)

    return numba.void(tile, homozygotes, panel), emit


@intrinsic
def add_products(_typing: Any, panel: Any, digits: Any, units: Any, totals: Any) -> Any:
    """``totals[c] += units[c] * (column c of digits) @ panel``.

    ``digits`` is columns by QUADS by DIGITS by 4, and ``totals`` is columns by WIDTH.
    """

    def emit(context: Any, b: Any, signature: Any, args: Any) -> None:
        v = Vectors(context, b, signature, args)
        panel, digits, units, totals = v.args
        with (
            cgutils.for_range(b, units.nitems) as column,
            cgutils.for_range_slice(b, INT64(0), INT64(WIDTH), INT64(_VECTORS * LANES)) as (at, _),
        ):
            factors = b.bitcast(_row(v, digits, column.index), INT32.as_pointer())
            unit = v.splat(b.load(v.at(units.data, column.index)))
            for index, exact in enumerate(_patch(v, v.at(panel.data, at), factors)):
                target = v.at(totals.data, b.mul(column.index, INT64(WIDTH)), at, index * LANES)
                real = b.sitofp(exact, v.of(_DOUBLE))
                v.store(v.call("fmuladd", real, unit, v.load(target, _DOUBLE)), target)

    return numba.void(panel, digits, units, totals), emit


@intrinsic
def add_row(_typing: Any, target: Any, to: Any, source: Any, row: Any, factor: Any) -> Any:
    """``target[to] += factor * source[row]``, without the preamble that a short loop would get."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> None:
        v = Vectors(context, b, signature, args, ROW_STEP)
        target, to, source, row, factor = v.args
        rows = _row(v, target, to), _row(v, source, row)
        length = b.extract_value(target.strides, 0)
        with cgutils.for_range_slice(b, INT64(0), length, INT64(8 * ROW_STEP)) as (byte, _):
            total, term = (v.load(v.at(each, byte), _DOUBLE) for each in rows)
            v.store(v.call("fmuladd", term, v.splat(factor), total), v.at(rows[0], byte))

    return numba.void(target, numba.int64, source, numba.int64, factor), emit


def _row(v: Vectors, array: Any, index: Value) -> Value:
    """The first byte of ``array[index]``."""
    offset = v.builder.mul(index, v.builder.extract_value(array.strides, 0))
    return v.at(v.builder.bitcast(array.data, INT8.as_pointer()), offset)


def _counts(v: Vectors, codes: Value, homozygotes: Value) -> Value:
    """PLINK's codes as two-bit counts of allele 1, with 0 for a missing call."""
    b, one = v.builder, v.constant(1)
    carriers, high = b.and_(b.not_(codes), v.constant(0x55555555)), b.lshr(codes, one)
    twos = b.and_(b.shl(b.and_(carriers, b.not_(high)), one), v.splat(homozygotes))
    return b.or_(b.and_(carriers, high), twos)


def _quads(v: Vectors, counts: Value, shifts: Value) -> Value:
    return v.builder.and_(v.builder.lshr(counts, shifts), v.constant(0x03030303))


def _patch(v: Vectors, quads: Value, factors: Value) -> list[Value]:
    """One column's products with ``_VECTORS`` vectors of a panel."""
    b = v.builder
    sums = {cell: v.variable(v.constant(0)) for cell in product(range(_VECTORS), range(DIGITS))}
    with cgutils.for_range(b, INT64(QUADS)) as quad:
        start = b.mul(quad.index, INT64(DIGITS))
        digits = [v.splat(b.load(v.at(factors, start, place))) for place in range(DIGITS)]
        for index in range(_VECTORS):
            counts = v.load(v.at(quads, b.mul(quad.index, INT64(WIDTH)), index * LANES), INT32)
            for place, digit in enumerate(digits):
                slot = sums[index, place]
                b.store(_add_dot(v, b.load(slot), counts, digit), slot)
    exact = [v.constant(0)] * _VECTORS
    for (index, place), slot in sums.items():
        total = b.load(slot) if _HAS_QUAD_PRODUCTS else b.add(*_halves(v, b.load(slot), 16))
        exact[index] = b.add(exact[index], b.shl(total, v.constant(8 * place)))
    return exact


def _add_dot(v: Vectors, total: Value, counts: Value, digits: Value) -> Value:
    """Add each quad's four products to its word or, two each, to the halves of its word.

    A half gains at most 2 * 2 * 128 a quad, so it just holds the QUADS of a panel.
    """
    b, halves = v.builder, ir.VectorType(_INT16, 2 * LANES)
    if _HAS_QUAD_PRODUCTS:  # declared on words, as every version of LLVM accepts it
        return v.x86(f"avx512.vpdpbusd.{32 * LANES}", total.type, total, counts, digits)
    if _HAS_PAIR_PRODUCTS:
        in_bytes = (b.bitcast(each, ir.VectorType(INT8, 4 * LANES)) for each in (counts, digits))
        name = "avx512.pmaddubs.w.512" if LANES == 16 else "avx2.pmadd.ub.sw"
        pairs = v.x86(name, halves, *in_bytes)
    else:
        left, right = (_halves(v, b.bitcast(each, halves), 8) for each in (counts, digits))
        pairs = b.add(*map(b.mul, left, right))
    return b.bitcast(b.add(b.bitcast(total, halves), pairs), total.type)


def _halves(v: Vectors, vector: Value, bits: int) -> tuple[Value, Value]:
    """The signed lower and upper ``bits`` of each element."""
    b, shift = v.builder, vector.type([bits] * vector.type.count)
    return b.ashr(b.shl(vector, shift), shift), b.ashr(vector, shift)
