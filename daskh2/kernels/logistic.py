"""Logistic regression on each variant and covariates, among the samples called at it.

A variant hardly changes the covariates' own information, X'WX. With X scaled to make that the
identity in the fit without the variant, it stays near s I, where s is the share of the weight that
is left. So a step of Newton's method needs only X'r and X'Wz, for the residuals r and the variant z:

    a = X'r / s,   u = X'Wz / s,   S = z'Wz - s u'u,   d = (z'r - s u'a) / S.

Then z becomes z - Xu, the log odds gain Xa + dz, and the effect gains d. Once a, u and d vanish, the
fit is the exact maximum and S the exact information. A variant for which they do not soon vanish
takes the full method of `newton`.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numba
import numpy as np
from numba.core import cgutils

from daskh2.io import packed
from daskh2.jit import kernel
from daskh2.kernels.linear import COLLINEAR
from daskh2.kernels.newton import SETTLED, Singles, fit_last, fit_null
from daskh2.kernels.products import Centred, Matrix, Vector
from daskh2.kernels.vectors import FLOAT, INT32, INT64, LANES, Value, Vectors, aligned, intrinsic

_VECTORS = 4
_TILE = _VECTORS * LANES
"""The samples that are held in registers."""

_MOST_STEPS, _LONGEST_STEP = 8, 2.0
_APPROXIMATED = 1e-4
"""The greatest share of S that may rest on s I."""

_CALLS_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class LogisticModel:
    """A binary trait, and its fit on the covariates alone."""

    covariates: Singles
    """Orthonormal rows."""
    status: Singles
    log_odds: Singles
    separated: bool
    """Whether the covariates alone separate cases from controls, so that every fit is Firth's."""

    @classmethod
    def of(cls, basis: Matrix, status: Vector) -> "LogisticModel":
        design, cases = (np.ascontiguousarray(each, np.float32) for each in (basis.T, status))
        return cls(design, cases, *fit_null(design, cases))

    def fit(self, centred: Centred, squares: Vector) -> Matrix:
        """For each variant: the log odds ratio, its error, the cases, and 1 if the fit is Firth's."""
        fits = np.zeros((len(squares), 4))
        tiles, weight, reach = self._scaled
        state = aligned((3, len(tiles) * _TILE), np.float32)
        design = np.vstack([self.covariates, self.status])  # the last row is for the variant
        size = -(-_CALLS_AT_ONCE // centred.n_samples)
        for start in range(0, len(fits), size):
            rows = slice(start, start + size)
            dosages = np.ascontiguousarray(packed.dosages(centred.block[rows], centred.n_samples))
            mean, found = centred.mean[rows].astype(np.float32), fits[rows]
            _fit(dosages, mean, tiles, weight, reach, self.status, self.log_odds, state, found)
            found[(squares[rows] == 0) | self.separated, :2] = np.nan
            for row in np.flatnonzero(np.isnan(found[:, 0]) & (squares[rows] > 0)):
                called = ~np.isnan(dosages[row])
                if 0 < found[row, 2] < called.sum():
                    design[-1] = np.where(called, dosages[row] - mean[row], 0)
                    found[row, [0, 1, 3]] = fit_last(
                        design,
                        self.status,
                        called.astype(np.float32),
                        self.log_odds,
                        self.separated,
                    )
        return fits

    @cached_property
    def _scaled(self) -> tuple[Singles, float, float]:
        """X as tiles by covariates by samples, the sum of the weights, and X's longest row."""
        weights = 0.25 / np.cosh(self.log_odds.clip(-40, 40) / 2, dtype=float) ** 2
        root = np.linalg.qr((self.covariates * np.sqrt(weights)).T, "r")
        scaled = np.pad(
            self.covariates.T @ np.linalg.pinv(root), [(0, -len(weights) % _TILE), (0, 0)]
        )
        tiles = aligned((len(scaled) // _TILE, len(root), _TILE), np.float32)
        tiles[:] = scaled.reshape(len(tiles), _TILE, -1).transpose(0, 2, 1)
        return tiles, weights.sum(), np.linalg.norm(scaled, axis=1).max()


@kernel(fastmath={"reassoc"})
def _fit(
    dosages: Singles,
    mean: Singles,
    tiles: Singles,
    weight: float,
    reach: float,
    status: Singles,
    start: Singles,
    state: Singles,
    fits: Matrix,
) -> None:
    """Fill in each variant's effect and error, or NaN, and count its cases."""
    size = tiles.shape[1]
    step, sums = np.empty((size + 1, 2), np.float32), np.empty((size + 2, 2, LANES), np.float32)
    z, log_odds, is_case = state[0], state[1], state[2]
    z[:] = log_odds[:] = np.nan
    for sample in range(len(status)):
        is_case[sample] = status[sample]
    for variant in range(len(dosages)):
        row, centre, cases = dosages[variant], mean[variant], np.int32(0)
        for sample in range(len(status)):
            z[sample], log_odds[sample] = row[sample] - centre, start[sample]
            cases = np.int32(cases + (np.isfinite(row[sample]) & (status[sample] > 0)))
        fits[variant, 0], fits[variant, 1], fits[variant, 2] = np.nan, np.nan, cases
        step[:] = effect = least = 0.0
        for _ in range(_MOST_STEPS):
            sums[:] = 0
            _sweep(tiles, step, state, sums)
            share, aa, au, uu = _total(sums, size + 1, 0) / weight, 0.0, 0.0, 0.0
            for k in range(size):
                a, u = _total(sums, k, 0) / share, _total(sums, k, 1) / share
                step[k, 0], step[k, 1] = a, -u
                aa, au, uu = aa + a * a, au + a * u, uu + u * u
            least = least or 10 * COLLINEAR * _total(sums, size, 1)
            information = _total(sums, size, 1) - share * uu
            step[size, 0] = change = (_total(sums, size, 0) - share * au) / information
            if not (information > least and abs(change) < _LONGEST_STEP):
                break
            effect += change
            if reach * aa**0.5 + 2 * abs(change) < SETTLED and uu < _APPROXIMATED * information:
                fits[variant, 0], fits[variant, 1] = effect, information**-0.5
                break


@kernel(fastmath={"reassoc"})
def _total(sums: Singles, row: int, column: int) -> float:
    total = np.float32(0)
    for lane in range(LANES):
        total += sums[row, column, lane]
    return np.float64(total)


@intrinsic
def _sweep(_typing: Any, tiles: Any, step: Any, state: Any, sums: Any) -> Any:
    """Take a step, and add up what the next one needs, lane by lane.

    The rows of ``state`` are z (NaN if missing), the log odds and the status. Those of ``step`` are
    (a, -u) and lastly d; those of ``sums`` are (X'r, X'Wz), then (z'r, z'Wz), then the weight.
    """
    return numba.void(tiles, step, state, sums), _emit_sweep


def _emit_sweep(context: Any, b: Any, signature: Any, args: Any) -> None:
    v = Vectors(context, b, signature, args)
    tiles, step, state, sums = v.args
    n_tiles, size, _ = cgutils.unpack_tuple(b, tiles.shape)
    zero, length = v.splat(FLOAT(0)), b.mul(n_tiles, INT64(_TILE))

    def load(pointer: Value) -> list[Value]:
        return [v.load(v.at(pointer, index * LANES), FLOAT) for index in range(_VECTORS)]

    def factor(row: Value, column: int) -> Value:
        return v.splat(b.load(v.at(step.data, row, row, column)))

    def add_products(row: Value, column: int, left: list[Value], right: list[Value]) -> None:
        total = b.fmul(left[0], right[0])
        for pair in zip(left[1:], right[1:]):
            total = v.call("fmuladd", *pair, total)
        target = v.at(sums.data, b.mul(row, INT64(2 * LANES)), column * LANES)
        v.store(b.fadd(v.load(target, FLOAT), total), target)

    with cgutils.for_range(b, n_tiles) as tile:
        first = b.mul(tile.index, INT64(_TILE))
        covariates = v.at(tiles.data, b.mul(first, size))
        places = [v.at(state.data, first, *[length] * row) for row in range(3)]
        slots = [[v.variable(each) for each in load(places[row])] for row in (1, 0)]
        with cgutils.for_range(b, size) as k:
            for index, x in enumerate(load(v.at(covariates, b.mul(k.index, INT64(_TILE))))):
                for column, row in enumerate(slots):
                    moved = v.call("fmuladd", x, factor(k.index, column), b.load(row[index]))
                    b.store(moved, row[index])
        zs, weights, residuals = [], [], []
        for index, status in enumerate(load(places[2])):
            z = b.load(slots[1][index])
            log_odds = v.call("fmuladd", z, factor(size, 0), b.load(slots[0][index]))
            v.store(z, v.at(places[0], index * LANES))
            v.store(log_odds, v.at(places[1], index * LANES))
            odds, called = _exp(v, log_odds), b.fcmp_ordered("ord", z, z)
            one = v.splat(FLOAT(1))
            healthy = b.select(called, b.fdiv(one, b.fadd(one, odds)), zero)
            risk = b.fmul(odds, healthy)
            zs.append(b.select(called, z, zero))
            weights.append(b.fmul(risk, healthy))
            residuals.append(b.select(b.fcmp_ordered(">", status, zero), healthy, b.fneg(risk)))
        weighted = list(map(b.fmul, weights, zs))
        with cgutils.for_range(b, size) as k:
            xs = load(v.at(covariates, b.mul(k.index, INT64(_TILE))))
            add_products(k.index, 0, xs, residuals)
            add_products(k.index, 1, xs, weighted)
        add_products(size, 0, zs, residuals)
        add_products(size, 1, zs, weighted)
        add_products(b.add(size, INT64(1)), 0, [one] * _VECTORS, weights)


def _exp(v: Vectors, x: Value) -> Value:
    """exp(x) as 2^k times a series in what is left of x. Beyond 40 either way, and at NaN, it is cut."""
    b = v.builder
    for beyond, limit in ((">", v.splat(FLOAT(40))), ("<", v.splat(FLOAT(-40)))):
        x = b.select(b.fcmp_unordered(beyond, x, limit), limit, x)
    rounder = v.splat(FLOAT(1.5 * 2**23 + 127))  # adding this leaves k + 127 in the lowest bits
    biased = v.call("fmuladd", x, v.splat(FLOAT(1 / math.log(2))), rounder)
    rest = v.call("fmuladd", b.fsub(biased, rounder), v.splat(FLOAT(-math.log(2))), x)
    series = v.splat(FLOAT(1 / math.factorial(6)))
    for power in reversed(range(6)):
        series = v.call("fmuladd", series, rest, v.splat(FLOAT(1 / math.factorial(power))))
    return b.fmul(series, b.bitcast(b.shl(b.bitcast(biased, v.of(INT32)), v.constant(23)), x.type))
