"""Haseman-Elston regression and PCGC on GRMs that are held, in our form or a peer's."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from daskh2.estimators.implicit import scaled_diagonals
from daskh2.estimators.moments.pairs import STRIP_ROWS, Array, Pairs, jackknife
from daskh2.estimators.moments.pcgc import Status
from daskh2.io.triangle import Grm
from daskh2.runtime import require_memory

Convention = Literal["gcta", "ldak"] | None
Shares = tuple[Array, Array] | None
"""Each GRM's h2 and their covariance, if the GRMs can be told apart."""
Fits = Iterator[tuple[Shares, dict[str, Any]]]
"""For each trait, with details for its record."""

_TRAITS_AT_ONCE = 128


def fit_pairs(
    grms: Sequence[Grm],
    rows: NDArray[np.intp],
    values: Sequence[Array],
    design: Array,
    statuses: Sequence[Status],
    convention: Convention,
) -> Fits:
    """Traits that share their samples and design; by PCGC if they come with ``statuses``."""
    _require_room(grms, len(rows), design.shape[1], len(values))
    fits: Iterator[Shares] = (_pcgc(grms, rows, each, design, convention) for each in statuses)
    for shares in fits if statuses else _haseman_elston(grms, rows, values, design, convention):
        yield shares, {"solver": "exact", "convention": convention}


def _haseman_elston(
    grms: Sequence[Grm],
    rows: NDArray[np.intp],
    values: Sequence[Array],
    design: Array,
    convention: Convention,
) -> Iterator[Shares]:
    """With M = K - I, the variance of the trait is s2 (I + sum(h2[c] M[c]))."""
    basis, n = np.linalg.qr(design)[0], len(rows)
    means, diagonals = scaled_diagonals(grms, rows)
    pairs = Pairs(grms, rows, 1 / means, np.ones(n), diagonals - 1, basis)
    freedom = {None: n - basis.shape[1], "gcta": n - 1, "ldak": n}[convention]
    if convention:
        pairs = _peers_pairs(grms, rows, basis, convention)
    usable = pairs.identified()

    def over_s2(slopes: Array) -> Array:
        """u has unit variance, which is not s2 if the covariates took some of K's."""
        return slopes / (1 - slopes @ pairs.own.sum(axis=1) / freedom)[:, None]

    for first in range(0, len(values), _TRAITS_AT_ONCE):
        u = np.array(values[first : first + _TRAITS_AT_ONCE]).T
        u = u - u.mean(axis=0)
        u -= basis @ (basis.T @ u)
        u *= math.sqrt(freedom) / np.linalg.norm(u, axis=0)
        if not usable:
            yield from [None] * u.shape[1]
        elif convention:
            yield from (_peers_shares(pairs, slopes, convention) for slopes in pairs.regress(u))
        else:
            yield from pairs.estimates(u, over_s2)


def _pcgc(
    grms: Sequence[Grm],
    rows: NDArray[np.intp],
    status: Status,
    design: Array,
    convention: Convention,
) -> Shares:
    """A status has variance 1 whatever K's diagonal is, so M has none."""
    means, diagonals = scaled_diagonals(grms, rows)
    pairs, u = (
        Pairs(grms, rows, 1 / means, status.weights, 0 * diagonals, status.basis),
        status.response,
    )
    if convention:
        pairs, u = _peers_pairs(grms, rows, np.linalg.qr(design)[0], convention), u / status.weights
    if not pairs.identified():
        return None
    if convention:
        return _peers_shares(pairs, next(pairs.regress(u[:, None])), convention)
    return next(pairs.estimates(u[:, None]))


def _peers_pairs(grms: Sequence[Grm], rows: NDArray[np.intp], basis: Array, peer: str) -> Pairs:
    """M = K. GCTA adds an intercept, and LDAK projects K if there are covariates."""
    if peer == "gcta":
        ones = np.broadcast_to(np.float32(1), grms[0].values.shape)
        grms = [*grms, Grm("intercept", grms[0].samples, ones)]
    if peer == "gcta" or basis.shape[1] == 1:
        basis = basis[:, :0]
    diagonals = np.array([grm.diagonal()[rows] for grm in grms])
    return Pairs(grms, rows, np.ones(len(grms)), np.ones(len(rows)), diagonals, basis)


def _peers_shares(pairs: Pairs, slopes: Array, peer: str) -> Shares:
    """LDAK scales K to a mean diagonal of 1 after projecting it; GCTA does not scale it."""
    replicates = slopes[:, :-1] if peer == "gcta" else slopes * pairs.own.mean(axis=1)
    return replicates[0], jackknife(replicates[1:])


def _require_room(grms: Sequence[Grm], n: int, covariates: int, traits: int) -> None:
    """GRMs that are mapped from files stream past, and take no room."""
    held = sum(grm.values.nbytes for grm in grms if not isinstance(grm.values.base, np.memmap))
    columns = 4 * len(grms) + 6 * covariates + 5 * min(traits, _TRAITS_AT_ONCE) + 8 * STRIP_ROWS
    require_memory(held + 8 * n * len(grms) * columns, f"Regression on the pairs of {n:,} samples")
