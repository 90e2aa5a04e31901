#!/usr/bin/env python
"""Time the main kernels on one core, against the processor's peak for their instructions.

A peak is measured, by a loop of the instructions that the kernel cannot do without, on registers
alone. A kernel's time is that of its whole entry point, with all its rearranging. Rates are in
products of two numbers a nanosecond. This needs x86 with AVX2, or with AVX-512, VNNI and VPOPCNTDQ.
"""

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from threadpoolctl import threadpool_limits

from daskh2.estimators.reml.dense import Square
from daskh2.io import packed
from daskh2.kernels.correlations import BlockPanels
from daskh2.kernels.grm import block_sums
from daskh2.kernels.products import Centred, Rounded
from daskh2.kernels.vectors import LANES, has_feature, intrinsic

SAMPLES, VARIANTS, PARTNERS, COLUMNS = 4096, 32_768, 1024, 32
TURNS, REPEATS = 200_000, 3


class Step(NamedTuple):
    instructions: str
    products: float


if LANES == 16:
    BIT_PLANES = Step("vpxord vpternlogd vpternlogd vpopcntd vpaddd", 512)
    LOOKUPS = Step("vpsrld vpermps vaddps", 32)
    DIGITS = Step("vpdpbusd vpdpbusd vpdpbusd", 64)
else:
    _COUNT = "vpand vpsrld vpand vpshufb vpshufb vpaddb vpaddb"
    BIT_PLANES = Step(f"vpor vpxor vpxor vpand vpandn vpor {_COUNT}", 256)
    LOOKUPS = Step("vpsrld vpermilps vaddps", 8)
    DIGITS = Step("vpmaddubsw vpaddw " * 3, 32)
SINGLES, DOUBLES = Step("vfmadd231ps", LANES), Step("vfmadd231pd", LANES / 2)


def seconds(function: Callable[[], Any]) -> float:
    """The least of several runs, in this thread's own time."""
    times = []
    for _ in range(REPEATS):
        start = time.thread_time()
        function()
        times.append(time.thread_time() - start)
    return min(times)


def peak(step: Step) -> float:
    """Products a second. Twelve registers take turns, so that no instruction waits for another."""
    vector, names = "zmm" if LANES == 16 else "ymm", step.instructions.split()
    operands = {"vpternlogd": "$$150, %{v}0, %{v}1", "vpopcntd": "%{v}0", "vpsrld": "$$4, %{v}0"}
    body = "\n".join(
        f"{name} {operands.get(name, '%{v}0, %{v}1')}, %{{v}}{2 + index % 12}".format(v=vector)
        for index, name in enumerate(names * 12)
    )
    code = f"vzeroall\nmov $${TURNS}, %eax\n1:\n{body}\ndec %eax\njnz 1b\nvzeroupper"
    spoilt = ",".join(f"~{{{name}}}" for name in ["eax", "flags", *(f"xmm{i}" for i in range(16))])

    @intrinsic
    def loop(_typing: Any) -> Any:
        def emit(_context: Any, builder: Any, *_: Any) -> None:
            builder.asm(ir.FunctionType(ir.VoidType(), []), code, spoilt, [], side_effect=True)

        return numba.void(), emit

    return 12 * TURNS * step.products / seconds(numba.njit(lambda: loop()))


def kernels() -> Iterator[tuple[str, Step, float, Callable[[], Any]]]:
    """Each one's name, instructions, products and call."""
    rng, n, pairs = np.random.default_rng(0), SAMPLES, SAMPLES * (SAMPLES + 1) / 2
    frequency = rng.uniform(0.2, 0.24, (VARIANTS, 1, 1))  # a tenth of a GRM, sorted by weight
    block = np.vstack(
        [packed.pack(rng.random((len(p), n, 2), np.float32) < p) for p in np.split(frequency, 64)]
    )
    mean = 2 * frequency.ravel()
    weights = 1 / (mean * (1 - mean / 2))

    def grm(genotypes: packed.Block, dominance: bool = False) -> Callable[[], Any]:
        variants = (each[: len(genotypes)] for each in (mean, weights, 0 * mean))
        arguments = genotypes, range(n), *variants, 2e-5 * len(genotypes) * 10**0.5, dominance
        return lambda: block_sums(*arguments)

    yield "GRM, common variants", BIT_PLANES, pairs * VARIANTS, grm(block)
    dosages = packed.dosages(block[:4096], n)
    yield "GRM, by lookups", LOOKUPS, np.count_nonzero(dosages) * n / 2, grm(block[:4096], True)
    yield "GRM, dosages", SINGLES, pairs * len(dosages), grm(np.ascontiguousarray(dosages))

    stops = np.arange(VARIANTS // 2) + PARTNERS + 1
    panels = BlockPanels(block[: stops[-1]], n, stops)
    yield f"LD, {PARTNERS} partners", BIT_PLANES, len(stops) * PARTNERS * n, lambda: all(panels)

    z, products = Centred(block, n, mean), VARIANTS * n * COLUMNS
    right, left = Rounded.of(rng.normal(size=(n, COLUMNS))), rng.normal(size=(VARIANTS, COLUMNS))
    yield f"Z x {COLUMNS} columns", DIGITS, products, lambda: z.times(right)
    yield f"Z' x {COLUMNS} columns", DIGITS, products, lambda: z.transposed_times(left)

    for kind, step in (("float32", SINGLES), ("float64", DOUBLES)):
        matrix = Square(n, kind)
        matrix.lower[:] = np.tril(rng.normal(0, 0.1 / n**0.5, (n, n)))
        yield f"Cholesky, {kind}", step, n**3 / 6, matrix.factor_plus_identity
        yield f"Inverse from it, {kind}", step, n**3 / 3, matrix.invert


def main() -> None:
    if not all(map(has_feature, ["avx512vnni", "avx512vpopcntdq"] if LANES == 16 else ["avx2"])):
        sys.exit("The peaks are not written for this processor's instructions.")
    llvmlite.binding.initialize_native_asmparser()
    print("kernel\tinstructions\trate\tpeak\tshare")
    with threadpool_limits(1):
        for name, step, products, call in kernels():
            rate, most = products / seconds(call) / 1e9, peak(step) / 1e9
            names = " ".join(dict.fromkeys(step.instructions.split()))
            print(f"{name}\t{names}\t{rate:.0f}\t{most:.0f}\t{rate / most:.0%}", flush=True)


if __name__ == "__main__":
    main()
