"""Haseman-Elston regression and PCGC of aligned traits on GRMs, as `Heritability` records."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError, examples
from daskh2.estimators.moments.exact import STRIP_ROWS, Array, Pairs, jackknife
from daskh2.estimators.moments.pcgc import Status, standardise_status
from daskh2.estimators.reml.profile import Z_95
from daskh2.io.traits.phenotypes import Trait, alike, checked
from daskh2.io.triangle import AnyGrm, Grm
from daskh2.messages import progress
from daskh2.protocols.heritability.fits.greml import (
    blank_record,
    check_scale,
    on_liability_scale,
    report_flags,
)
from daskh2.results import Component, Heritability, Results
from daskh2.runtime import require_memory

Convention = Literal["gcta", "ldak"] | None
Shares = tuple[Array, Array] | None
"""Each GRM's h2 and their covariance, if the GRMs can be told apart."""
Fits = Iterator[tuple[Shares, dict[str, Any]]]
"""For each trait, with details for its record."""

_TRAITS_AT_ONCE = 128
_LEAST_FREEDOM = 20
"""With fewer residual degrees of freedom, wild estimates come with small jackknife SEs."""


def fit_moments(
    grms: Sequence[AnyGrm],
    traits: Sequence[Trait],
    *,
    method: str = "he",
    prevalence: float | None = None,
    counted: Sequence[int] | None = None,
    convention: Convention = None,
    regress: Callable[..., Fits] | None = None,
) -> Results[Heritability]:
    """One record for each trait, usable or not. The GRMs lie on the traits' ``samples``.

    Parameters
    ----------
    method
        ``"he"`` or ``"pcgc"``.
    counted
        The positions of the GRMs whose variance is h2. By default, all.
    convention
        Reproduce the regression and the jackknife of ``"gcta"`` or ``"ldak"``.
    regress
        The solver for GRMs that are not held. It takes the arguments of `_exactly` but the last.
    """
    traits = check_moments(traits, method, prevalence)
    if convention not in (None, "ldak", "gcta" if method == "he" else None):
        raise InputError(f"--convention must be ldak, or gcta for he; not '{convention}'.")
    mask = np.isin(np.arange(len(grms)), range(len(grms)) if counted is None else counted)
    records = Results(blank_record(grms, trait, method, mask) for trait in traits)
    groups, regress = alike(traits), regress or partial(_exactly, convention=convention)
    with progress(method, sum(map(len, groups))) as advance:
        for group in groups:
            rows, design = traits[group[0]].rows, traits[group[0]].design()
            if (freedom := len(rows) - design.matrix.shape[1]) < _LEAST_FREEDOM:
                for index in group:
                    records[index].flags.append(
                        f"Unusable: {freedom} residual degrees of freedom are too few for an SE."
                    )
                advance(len(group))
                continue
            values = [traits[index].values for index in group]
            statuses = []
            if method == "pcgc" and prevalence:
                statuses = [standardise_status(y, design.matrix, prevalence) for y in values]
            fits = regress(grms, rows, values, design.matrix, statuses)
            for index, (shares, details), status in zip_longest(group, fits, statuses):
                record = records[index]
                record.components = [
                    Component(
                        name=grm.name,
                        h2=math.nan,
                        se=math.nan,
                        details={"n_variants": grm.n_variants},
                    )
                    for grm in grms
                ]
                record.details |= details | {"dropped_covariates": design.dropped}
                records[index] = moment_record(
                    record, traits[index], shares, mask, prevalence, status
                )
                advance()
    report_flags(records)
    return records


def check_moments(traits: Sequence[Trait], method: str, prevalence: float | None) -> list[Trait]:
    """Refuse what the method cannot do. For PCGC, quantitative traits come back marked unusable."""
    if method not in ("he", "pcgc"):
        raise InputError(f"The method must be he or pcgc, not '{method}'.")
    check_scale(traits, prevalence)
    if method == "he":
        return list(traits)
    if prevalence is None:
        raise InputError("PCGC needs --prevalence, the share of cases in the population.")
    reason = "PCGC needs a case/control trait"
    return checked(replace(it, problem=it.problem or reason * (not it.binary)) for it in traits)


def moment_record(
    blank: Heritability,
    trait: Trait,
    shares: Shares,
    counted: NDArray[np.bool_],
    prevalence: float | None,
    status: Status | None = None,
) -> Heritability:
    """Fill in a record whose components have only their names and details.

    With PCGC's ``status``, the shares are on the liability scale already.
    """
    if shares is None:
        reason = "the GRMs cannot be told apart, as when one repeats others or is the identity"
        return replace(blank, flags=[*blank.flags, f"Unusable: {reason}."])
    values, covariance = shares
    h2, se = float(values[counted].sum()), math.sqrt(covariance[np.ix_(counted, counted)].sum())
    low, high, errors = h2 - Z_95 * se, h2 + Z_95 * se, np.sqrt(covariance.diagonal())
    redundant = blank.details.get("dropped_covariates", ())
    cautions = {
        "h2 lies outside [0, 1], as an unconstrained estimate may.": not 0 <= h2 <= 1,
        "The sample is too small to say much about h2.": high - low > 0.8,
        f"Left out the constant or dependent covariates {examples(redundant, 20)}.": redundant,
    }
    record = replace(
        blank,
        h2=h2,
        se=se,
        ci_low=low,
        ci_high=high,
        p_value=math.erfc(h2 / se / math.sqrt(2)) / 2,
        converged=True,
        components=[
            replace(part, h2=value, se=error)
            for part, value, error in zip(blank.components, values.tolist(), errors.tolist())
        ],
        flags=blank.flags + [sentence for sentence, applies in cautions.items() if applies],
        details=blank.details | {"wald_low": low, "wald_high": high, "h2_covariance": covariance},
    )
    if status is None:
        return on_liability_scale(record, trait, prevalence, by_likelihood=False)
    if status.separated:
        record.flags.append(
            f"The covariates give away the status of {status.separated:,} samples, which therefore "
            "do not count."
        )
    record.details |= {
        "covariate_share": status.explained,
        "h2_marginal": h2 * (1 - status.explained),
        "se_marginal": se * (1 - status.explained),
    }
    return replace(
        on_liability_scale(record, trait, None), scale="liability", prevalence=prevalence
    )


def _exactly(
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
    scales, diagonals = _scaled_diagonals(grms, rows)
    pairs = Pairs(grms, rows, scales, np.ones(n), diagonals - 1, basis)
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
    scales, diagonals = _scaled_diagonals(grms, rows)
    pairs, u = (
        Pairs(grms, rows, scales, status.weights, 0 * diagonals, status.basis),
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


def _scaled_diagonals(grms: Sequence[Grm], rows: NDArray[np.intp]) -> tuple[Array, Array]:
    """What brings each GRM to a mean diagonal of 1, and the diagonals then."""
    diagonals = np.array([grm.diagonal()[rows] for grm in grms])
    for grm, mean in zip(grms, diagonals.mean(axis=1)):
        if not mean > 0:
            raise InputError(f"The GRM {grm.name} has a mean diagonal of {mean:.3g}.")
    scales = 1 / diagonals.mean(axis=1)
    return scales, scales[:, None] * diagonals


def _require_room(grms: Sequence[Grm], n: int, covariates: int, traits: int) -> None:
    """GRMs that are mapped from files stream past, and take no room."""
    held = sum(grm.values.nbytes for grm in grms if not isinstance(grm.values.base, np.memmap))
    columns = 4 * len(grms) + 6 * covariates + 5 * min(traits, _TRAITS_AT_ONCE) + 8 * STRIP_ROWS
    require_memory(held + 8 * n * len(grms) * columns, f"Regression on the pairs of {n:,} samples")
