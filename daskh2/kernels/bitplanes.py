"""Products of genotypes by counting bits: the loop at the heart of GRMs and LD.

A dosage s of 0, 1 or 2 is two bits: ``low`` marks a heterozygote and ``high`` a 2. For two dosages,

    s s' = s + s' - d,    d = 1 if either is heterozygous, 2 for opposite homozygotes, else 0.

The sum of d over 32 variants (or samples) is a few logical operations on one word of each plane.
Planes are ``uint32`` arrays of shape (words, 2, STRIP): for each word, the low and high planes
of a strip of neighbouring samples (or variants).
"""

from itertools import product
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import NDArray

from daskh2.jit import kernel
from daskh2.kernels.vectors import INT8, INT32, INT64, LANES, Value, Vectors, has_feature, intrinsic

STRIP = 32
LONGEST_RUN = 16
"""The most words that may share a weight: more could overflow the counts that are kept in bytes."""

Planes = NDArray[np.uint32]

_HAS_TERNARY_LOGIC = has_feature("avx512f")
_HAS_WORD_POPCOUNT = has_feature("avx512vpopcntdq")
# The patch of the result that is held in registers.
_ROWS, _VECTORS = (4, 2) if _HAS_TERNARY_LOGIC else (4, 1)


@kernel
def add_distances(
    rows: Planes,
    columns: Planes,
    run: int,
    weights: NDArray[np.int32],
    scale: float,
    total: NDArray[np.float64],
) -> None:
    """``total[r, c] += scale * sum(weight * d)``, for a contiguous STRIP x STRIP ``total``.

    ``weights`` has an entry for each word, and is constant within each ``run`` of words. Its length
    is a multiple of ``run``. The sum is exact, and must stay below 2**31.
    """
    for column in range(0, STRIP, _VECTORS * LANES):
        for row in range(0, STRIP, _ROWS):
            _add_patch(rows, row, columns, column, run, weights, scale, total)


@intrinsic
def _add_patch(
    _typing: Any,
    rows: Any,
    row: Any,
    columns: Any,
    column: Any,
    run: Any,
    weights: Any,
    scale: Any,
    total: Any,
) -> Any:
    return numba.void(rows, row, columns, column, run, weights, scale, total), _emit_patch


def _emit_patch(context: Any, builder: Any, signature: Any, args: Any) -> None:
    """Within a run, the odd part of d goes into a carry-save bit, ``ones``, so that only the
    carries need counting: one popcount a word where the plain sum takes two."""
    v = Vectors(context, builder, signature, args)
    rows, row, columns, column, run, weights, scale, total = v.args
    cells = list(product(range(_ROWS), range(_VECTORS)))
    zero = v.of(INT32)(None)
    ones, twos, sums = ({cell: v.variable(zero) for cell in cells} for _ in range(3))
    # The words that follow these are wanted next; each patch fetches one line in eight of them.
    line = builder.udiv(row, INT64(_ROWS))
    ahead = builder.select(builder.trunc(line, ir.IntType(1)), rows.data, columns.data)
    ahead = v.at(
        ahead,
        builder.mul(weights.nitems, INT64(2 * STRIP)),
        builder.mul(builder.lshr(line, INT64(1)), INT64(16)),
    )

    def planes(word: Value) -> Any:
        """For each cell: the low planes of its row and its columns, then the high planes."""
        start = builder.mul(word, INT64(2 * STRIP))
        v.prefetch(v.at(ahead, start))
        across = [
            [
                v.load(v.at(columns.data, start, column, plane + i * LANES), INT32)
                for plane in (0, STRIP)
            ]
            for i in range(_VECTORS)
        ]
        for r in range(_ROWS):
            low, high = (
                v.splat(builder.load(v.at(rows.data, start, row, plane + r)))
                for plane in (0, STRIP)
            )
            for i in range(_VECTORS):
                yield (r, i), (low, across[i][0], high, across[i][1])

    def add(word: Value) -> None:
        for cell, operands in planes(word):
            odd, carry = _add_word(v, builder.load(ones[cell]), *operands)
            builder.store(odd, ones[cell])
            v.increase(twos[cell], _count(v, carry))

    with cgutils.for_range_slice(builder, INT64(0), weights.nitems, run) as (first, _):
        for cell, operands in planes(first):
            odd, carry = _add_word(v, None, *operands)
            builder.store(odd, ones[cell])
            builder.store(_count(v, carry), twos[cell])
        start, end = builder.add(first, INT64(1)), builder.add(first, run)
        for step in (2, 1):  # two words a turn save moving `ones` from register to register
            stop = builder.sub(end, builder.urem(builder.sub(end, start), INT64(step)))
            with cgutils.for_range_slice(builder, start, stop, INT64(step)) as (word, _):
                for offset in range(step):
                    add(builder.add(word, INT64(offset)))
            start = stop
        weight = v.splat(builder.load(v.at(weights.data, first)))
        for cell in cells:
            count = _combine(v, _count(v, builder.load(ones[cell])), builder.load(twos[cell]))
            v.increase(sums[cell], builder.mul(count, weight))
    for r, i in cells:
        target = v.at(total.data, builder.mul(row, INT64(STRIP)), column, r * STRIP + i * LANES)
        exact = builder.sitofp(builder.load(sums[r, i]), v.of(ir.DoubleType()))
        v.store(v.call("fmuladd", exact, v.splat(scale), v.load(target, ir.DoubleType())), target)


def _add_word(
    v: Vectors, ones: Value | None, low: Value, low_: Value, high: Value, high_: Value
) -> tuple[Value, Value]:
    """Add one word's d to the bits ``ones``; give the new ones, and the carries."""
    b = v.builder
    opposite = b.xor(high, high_)
    if ones is None:
        odd = b.or_(low, low_)
        return odd, b.and_(opposite, b.not_(odd))
    if _HAS_TERNARY_LOGIC:  # spelt out, because the optimiser would take four instructions
        after = v.ternary_logic(lambda x, y, z: x ^ (y | z), ones, low, low_)
        return after, v.ternary_logic(lambda x, y, z: y & ~z | x & ~(y ^ z), opposite, ones, after)
    odd = b.or_(low, low_)
    return b.xor(ones, odd), b.or_(b.and_(odd, ones), b.and_(opposite, b.not_(odd)))


def _count(v: Vectors, bits: Value) -> Value:
    """The bits set in each word or, where the processor counts those more cheaply, in each byte."""
    if _HAS_WORD_POPCOUNT:
        return v.call("ctpop", bits)
    in_bytes = v.builder.bitcast(bits, ir.VectorType(INT8, 4 * LANES))
    return v.builder.bitcast(v.call("ctpop", in_bytes), bits.type)


def _combine(v: Vectors, ones: Value, twos: Value) -> Value:
    """``ones + 2 * twos`` for each word, from results of `_count`."""
    b = v.builder
    if _HAS_WORD_POPCOUNT:
        return b.add(b.add(ones, twos), twos)
    if has_feature("avx2") and LANES == 8:
        in_bytes, in_halves = ir.VectorType(INT8, 32), ir.VectorType(ir.IntType(16), 16)
        pairs = [
            v.x86("avx2.pmadd.ub.sw", in_halves, b.bitcast(counts, in_bytes), in_bytes(worth))
            for counts, worth in ((ones, 1), (twos, 2))
        ]
        return v.x86("avx2.pmadd.wd", v.of(INT32), b.add(*pairs), in_halves(1))
    mask = v.constant(0x00FF00FF)
    pairs = [
        b.add(b.and_(counts, mask), b.and_(b.lshr(counts, v.constant(8)), mask))
        for counts in (b.add(ones, twos), twos)
    ]
    halves = b.add(*pairs)
    return b.add(b.and_(halves, v.constant(0xFFFF)), b.lshr(halves, v.constant(16)))
