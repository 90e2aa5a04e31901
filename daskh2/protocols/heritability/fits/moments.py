"""Haseman-Elston regression and PCGC of aligned traits on GRMs, as `Heritability` records."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.estimators.implicit import Probing
from daskh2.estimators.moments.exact import Convention, Shares, fit_pairs
from daskh2.estimators.moments.pcgc import Status, standardise_status
from daskh2.estimators.reml.profile import Z_95
from daskh2.io.traits.phenotypes import Trait, alike, checked
from daskh2.io.triangle import AnyGrm
from daskh2.messages import progress
from daskh2.protocols.heritability.fits.records import (
    blank_record,
    check_scale,
    counted_mask,
    on_liability_scale,
    report_flags,
    usual_cautions,
)
from daskh2.results import Component, Heritability, Results

_TITLES = {"he": "Haseman-Elston regression", "pcgc": "PCGC regression"}
_LEAST_FREEDOM = 20
"""With fewer residual degrees of freedom, wild estimates come with small jackknife SEs."""


def fit_moments(
    grms: Sequence[Any],
    traits: Sequence[Trait],
    *,
    method: str = "he",
    prevalence: float | None = None,
    counted: int | None = None,
    convention: Convention = None,
    probing: Probing | None = None,
) -> Results[Heritability]:
    """One record for each trait, usable or not. The GRMs lie on the traits' ``samples``.

    Parameters
    ----------
    method
        ``"he"`` or ``"pcgc"``.
    counted
        How many of the GRMs, from the first, make up h2. By default, all.
    convention
        Reproduce the regression and the jackknife of ``"gcta"`` or ``"ldak"``.
    probing
        The random vectors, which implicit GRMs need and held ones do not take.
    """
    traits = check_moments(traits, method, prevalence)
    if convention not in (None, "ldak", "gcta" if method == "he" else None):
        raise InputError(f"--convention must be ldak, or gcta for he; not '{convention}'.")
    mask = counted_mask(grms, counted)
    records = Results(blank_record(grms, trait, method, mask) for trait in traits)
    groups = alike(traits)
    regress: Any = partial(fit_pairs, convention=convention)
    if probing:
        from daskh2.estimators.moments.stochastic import fit_random_pairs

        regress = partial(fit_random_pairs, counted=mask, probing=probing)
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
                record.details |= details | {"dropped_covariates": design.dropped}
                record.context |= {
                    "estimator": _TITLES[method],
                    "uncertainty": "standard errors are from a jackknife",
                }
                record = _filled(record, grms, shares, mask)
                if record.converged:
                    record = _rescaled(record, traits[index], prevalence, status)
                records[index] = record
                advance()
    report_flags(records)
    return records


def check_moments(traits: Sequence[Trait], method: str, prevalence: float | None) -> list[Trait]:
    """Refuse what the method cannot do. For PCGC, quantitative traits come back marked unusable."""
    if method not in _TITLES:
        raise InputError(f"The method must be he or pcgc, not '{method}'.")
    check_scale(traits, prevalence)
    if method == "he":
        return list(traits)
    if prevalence is None:
        raise InputError("PCGC needs --prevalence, the share of cases in the population.")
    reason = "PCGC needs a case/control trait"
    return checked(replace(it, problem=it.problem or reason * (not it.binary)) for it in traits)


def _filled(
    blank: Heritability, grms: Sequence[AnyGrm], shares: Shares, counted: NDArray[np.bool_]
) -> Heritability:
    values, covariance = shares or (np.full(len(grms), math.nan), np.diag([math.nan] * len(grms)))
    blank.components = [
        Component(name=grm.name, h2=value, se=error, details={"n_variants": grm.n_variants})
        for grm, value, error in zip(grms, values.tolist(), np.sqrt(covariance.diagonal()).tolist())
    ]
    if shares is None:
        reason = "the GRMs cannot be told apart, as when one repeats others or is the identity"
        return replace(blank, flags=[*blank.flags, f"Unusable: {reason}."])
    h2, se = float(values[counted].sum()), math.sqrt(covariance[np.ix_(counted, counted)].sum())
    low, high, p_value = h2 - Z_95 * se, h2 + Z_95 * se, math.erfc(h2 / se / math.sqrt(2)) / 2
    record = replace(blank, h2=h2, se=se, ci_low=low, ci_high=high, p_value=p_value, converged=True)
    record.details |= {"wald_low": low, "wald_high": high, "h2_covariance": covariance}
    record.flags += usual_cautions(record)
    return record


def _rescaled(
    record: Heritability, trait: Trait, prevalence: float | None, status: Status | None
) -> Heritability:
    """With PCGC's ``status``, the figures are on the liability scale already."""
    if status is None:
        return on_liability_scale(record, trait, prevalence, by_likelihood=False)
    if status.separated:
        record.flags.append(
            f"The covariates give away the status of {status.separated:,} samples, which therefore "
            "do not count."
        )
    record.details |= {
        "covariate_share": status.explained,
        "h2_marginal": record.h2 * (1 - status.explained),
        "se_marginal": record.se * (1 - status.explained),
    }
    return replace(
        on_liability_scale(record, trait, None), scale="liability", prevalence=prevalence
    )
