"""Imputed dosages' share of a GRM, by BLAS."""

import numpy as np

from daskh2.io.packed import Block
from daskh2.jit import kernel
from daskh2.kernels.grm_lists import Triangle, triangle_line
from daskh2.kernels.lookups import Vector

DEPTH = 1024
"""Variants that are standardised at a time."""

STRIP_ROWS = 512


def float_sums(block: Block, mean: Vector, weights: Vector, rows: range, out: Triangle) -> None:
    """Add the sums of w z_j z_k to ``out``."""
    scaled = np.empty((min(DEPTH, len(block)), rows.stop), np.float32)
    strip = np.empty((min(STRIP_ROWS, len(rows)), rows.stop), np.float32)
    for start in range(0, len(block), DEPTH):
        part = slice(start, start + DEPTH)
        z = _standardise(block[part], mean[part], np.sqrt(weights[part]), scaled)
        for top in rows[::STRIP_ROWS]:
            ours = z[:, top : top + STRIP_ROWS]
            sums = strip[: ours.shape[1]]
            np.matmul(ours.T, z[:, :top], out=sums[:, :top])
            np.matmul(
                ours.T, ours, out=sums[:, top : top + STRIP_ROWS]
            )  # half the work, by symmetry
            _add_strip(sums, top, rows.start, out)


@kernel
def _standardise(block: Block, mean: Vector, scale: Vector, out: Block) -> Block:
    for variant in range(len(block)):
        centre, factor = np.float32(mean[variant]), np.float32(scale[variant])
        for sample in range(out.shape[1]):
            z = (block[variant, sample] - centre) * factor
            out[variant, sample] = np.float32(0) if np.isnan(z) else z
    return out[: len(block)]


@kernel
def _add_strip(sums: Block, top: int, start: int, out: Triangle) -> None:
    for row in range(len(sums)):
        target = triangle_line(out, start, top + row)
        for index in range(len(target)):
            target[index] += sums[row, index]
