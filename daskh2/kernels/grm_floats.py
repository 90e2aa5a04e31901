"""One block's share of a GRM, by BLAS: for dosages and for dominance."""

import numpy as np

from daskh2.io import packed
from daskh2.io.packed import Block
from daskh2.io.triangle import triangle_size
from daskh2.kernels.grm_gaps import called_pairs
from daskh2.kernels.grm_planes import Triangle
from daskh2.kernels.panels import Vector

DEPTH = 1024
"""Variants that are expanded to floats at a time."""

_STRIP_ROWS = 384


def float_sums(
    block: Block, rows: range, mean: Vector, weights: Vector, dominance: bool, with_counts: bool
) -> Triangle:
    """What `plane_sums` gives, with the true weights."""
    n = rows.stop
    tops = range(rows.start, n, _STRIP_ROWS)
    strips = [
        np.zeros((min(_STRIP_ROWS, n - top), min(top + _STRIP_ROWS, n)), np.float32) for top in tops
    ]
    called = np.empty((len(block), packed.row_bytes(n)), np.uint8)
    complete = True
    for start in range(0, len(block), DEPTH):
        part = slice(start, start + DEPTH)
        z, mu = packed.dosages(block[part], n)[:, :n], mean[part, None].astype(np.float32)
        missing = np.isnan(z)
        if dominance:  # 0, 2p and 4p - 2, less their mean
            z *= mu + 1 - z
        z -= mu**2 / 2 if dominance else mu
        z[missing] = 0
        weighted = z[:, rows.start :] * weights[part, None].astype(np.float32)
        for top, strip in zip(tops, strips):
            strip += weighted[:, top - rows.start :][:, : len(strip)].T @ z[:, : strip.shape[1]]
        if with_counts:
            called[part] = packed.pack(
                np.stack([~missing, np.zeros_like(missing)], 2).view(np.int8)
            )
            complete &= not missing.any()

    out = np.empty((1 + with_counts, triangle_size(n) - triangle_size(rows.start)), np.float32)
    entries = (
        row[: top + i + 1] for top, strip in zip(tops, strips) for i, row in enumerate(strip)
    )
    np.concatenate(list(entries), out=out[0])
    if with_counts:
        out[1] = len(block) if complete else called_pairs(called, rows)
    return out
