"""Instructions that numba does not reach by itself, in LLVM's portable vector IR."""

import math
from collections.abc import Callable
from typing import Any

import numba.extending
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numpy.typing import DTypeLike, NDArray

intrinsic: Callable[..., Any] = numba.extending.intrinsic

Value = Any
"""An LLVM value."""

INT8, INT32, INT64, FLOAT = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()


def has_feature(name: str) -> bool:
    """Whether kernels are compiled for a processor with this LLVM feature, such as ``avx512f``."""
    features = cpu_target.target_context.codegen().magic_tuple()[2]
    return f"+{name}" in features.split(",")


LANES = 16 if has_feature("avx512f") else 8
"""32-bit elements in a vector."""


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    space = np.empty(size + 64, np.uint8)
    return space[-space.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


@intrinsic
def popcount(_typing: Any, word: Any) -> Any:
    """The number of bits set."""
    return word(word), lambda _context, builder, _signature, args: builder.ctpop(args[0])


@intrinsic
def trailing_zeros(_typing: Any, word: Any) -> Any:
    """The place of the lowest bit set, in a word that is not zero."""
    return word(word), lambda _context, builder, _, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """Ask for an element of a contiguous array, well before it is used. Any index is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        v = Vectors(context, builder, signature, args)
        v.prefetch(v.at(v.args[0].data, v.args[1]))

    return numba.void(array, numba.int64), emit


class Vectors:
    """Builds the body of an intrinsic out of vectors of ``lanes`` elements."""

    def __init__(
        self, context: Any, builder: Any, signature: Any, args: Any, lanes: int = LANES
    ) -> None:
        self.builder, self.lanes = builder, lanes
        self.args = [
            context.make_array(kind)(context, builder, value) if hasattr(kind, "ndim") else value
            for kind, value in zip(signature.args, args)
        ]

    def of(self, element: Any) -> Any:
        """The vector type of an element type."""
        return ir.VectorType(element, self.lanes)

    def at(self, pointer: Value, *offsets: Value | int) -> Value:
        """``pointer`` moved on by so many elements."""
        for offset in offsets:
            pointer = self.builder.gep(
                pointer, [INT64(offset) if isinstance(offset, int) else offset]
            )
        return pointer

    def load(self, pointer: Value, element: Any) -> Value:
        return self.builder.load(
            self.builder.bitcast(pointer, self.of(element).as_pointer()), align=1
        )

    def load_first(self, pointer: Value, count: Value) -> Value:
        """At most ``count`` words, then zeros. Memory beyond them is not touched."""
        b, kind = self.builder, self.of(INT32)
        wanted = b.icmp_signed(
            "<", kind(list(range(self.lanes))), self.splat(b.trunc(count, INT32))
        )
        operands = b.bitcast(pointer, kind.as_pointer()), INT32(1), wanted, kind(None)
        return self._intrinsic(f"masked.load.v{self.lanes}i32.p0", kind, *operands)

    def store(self, vector: Value, pointer: Value) -> None:
        self.builder.store(vector, self.builder.bitcast(pointer, vector.type.as_pointer()), align=1)

    def prefetch(self, pointer: Value) -> None:
        """Ask for a line in the second-level cache. Any address is harmless."""
        address = self.builder.bitcast(pointer, INT8.as_pointer())
        self._intrinsic("prefetch.p0", ir.VoidType(), address, INT32(0), INT32(2), INT32(1))

    def splat(self, scalar: Value) -> Value:
        """A vector with ``scalar`` in every lane."""
        first = self.builder.insert_element(self.of(scalar.type)(ir.Undefined), scalar, INT32(0))
        return self.builder.shuffle_vector(first, first, self.of(INT32)([0] * self.lanes))

    def constant(self, value: int) -> Value:
        return self.of(INT32)([value] * self.lanes)

    def variable(self, start: Value) -> Value:
        """A slot that the compiler keeps in a register, holding ``start``."""
        return cgutils.alloca_once_value(self.builder, start)

    def increase(self, slot: Value, amount: Value) -> None:
        """Add integers to a `variable`."""
        self.builder.store(self.builder.add(self.builder.load(slot), amount), slot)

    def transposed(self, rows: list[Value]) -> list[Value]:
        """The columns of a square, by riffling its upper half with its lower half."""
        size, half = self.lanes, self.lanes // 2
        riffles = [[start + i // 2 + i % 2 * size for i in range(size)] for start in (0, half)]
        for _ in range(half.bit_length()):
            rows = [
                self.builder.shuffle_vector(upper, lower, self.of(INT32)(riffle))
                for upper, lower in zip(rows, rows[half:])
                for riffle in riffles
            ]
        return rows

    def ternary_logic(self, formula: Callable[[int, int, int], int], *operands: Value) -> Value:
        """Any bitwise formula of three vectors, as the one AVX-512 instruction."""
        truth = INT32(formula(0xF0, 0xCC, 0xAA) & 0xFF)
        return self.x86("avx512.pternlog.d.512", self.of(INT32), *operands, truth)

    def x86(self, name: str, result: Any, *operands: Value) -> Value:
        """An instruction for which LLVM has no portable name."""
        return self._intrinsic(f"x86.{name}", result, *operands)

    def call(self, name: str, *vectors: Value) -> Value:
        """An LLVM intrinsic such as ``ctpop`` or ``fmuladd``, whose result is like its operands."""
        kind = vectors[0].type
        return self._intrinsic(f"{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *vectors)

    def _intrinsic(self, name: str, result: Any, *operands: Value) -> Value:
        signature = ir.FunctionType(result, [each.type for each in operands])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return self.builder.call(function, operands)
