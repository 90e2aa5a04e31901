"""GREML of aligned traits on GRMs, held or implicit, as `Heritability` records."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from daskh2.errors import examples
from daskh2.estimators.implicit import Probing
from daskh2.estimators.reml.exact import fit_reml
from daskh2.estimators.reml.problem import Fit, Request
from daskh2.estimators.reml.profile import Z_95
from daskh2.estimators.reml.stochastic import fit_random_reml
from daskh2.io.traits.covariates import Design
from daskh2.io.traits.phenotypes import Trait, alike
from daskh2.io.triangle import AnyGrm
from daskh2.messages import progress, quiet
from daskh2.protocols.heritability.fits.moments import fit_moments
from daskh2.protocols.heritability.fits.records import (
    applying,
    blank_record,
    check_scale,
    counted_mask,
    on_liability_scale,
    report_flags,
    usual_cautions,
)
from daskh2.results import Component, Heritability, Results

_TRAITS_AT_ONCE = 1024
_STAND_IN = (
    "Unusable as REML: with few samples for so many components, the likelihood has no maximum. The "
    "figures are by Haseman-Elston regression on the same GRMs, as --method he --model NAME gives."
)


def fit_greml(
    grms: Sequence[Any],
    traits: Sequence[Trait],
    *,
    method: str = "greml",
    reml_constrain: bool | None = None,
    prevalence: float | None = None,
    counted: int | None = None,
    interval: bool = True,
    curve: bool = False,
    py: bool = False,
    probing: Probing | None = None,
    stand_in: bool = False,
) -> Results[Heritability]:
    """One record for each trait, usable or not. The GRMs lie on the traits' ``samples``.

    Parameters
    ----------
    reml_constrain
        Keep every variance from going negative. By default, only with one GRM.
    counted
        How many of the GRMs, from the first, make up h2 and its interval and test. By default, all.
    interval
        False saves the work of the profile interval for several GRMs, and gives Wald's.
    curve, py
        Add to the details ``profile``, the likelihood over h2, or ``py``, Py at the trait's rows.
    probing
        The random vectors, which implicit GRMs need and held ones do not take.
    stand_in
        Where the likelihood has no maximum, the record stays unusable but has the figures of
        Haseman-Elston regression in place of the last iterate's.
    """
    check_scale(traits, prevalence)
    request = Request(
        constrained=len(grms) == 1 if reml_constrain is None else reml_constrain,
        counted=counted_mask(grms, counted),
        interval=interval,
        curve=curve,
        py=py,
    )
    records = Results(
        blank_record(grms, trait, method, request.counted, request.constrained) for trait in traits
    )
    groups = alike(traits)
    solve: Any = partial(fit_random_reml, probing=probing) if probing else fit_reml
    by_trait = len(groups) > 1
    with progress(method, sum(map(len, groups)) if by_trait else None) as advance:
        for group in groups:
            rows, design = traits[group[0]].rows, traits[group[0]].design()
            diagonals = np.array([grm.diagonal()[rows].mean() for grm in grms])
            for first in range(0, len(group), _TRAITS_AT_ONCE):
                batch = group[first : first + _TRAITS_AT_ONCE]
                values = np.array([traits[index].column[rows] for index in batch])
                fits = solve(
                    grms, rows, values, design.matrix, request, lambda: advance(not by_trait)
                )
                for index, fit in zip(batch, fits):
                    record = _filled(records[index], fit, design, grms, diagonals)
                    record.flags += _cautions(record, fit, request)
                    records[index] = on_liability_scale(record, traits[index], prevalence)
                advance(len(batch) * by_trait)
    failed = [index for group in groups for index in group if not records[index].converged]
    if stand_in and failed:
        unfitted = [traits[index] for index in failed]
        prevalence = prevalence if any(trait.binary for trait in unfitted) else None
        with quiet(logging.ERROR):  # its flags are reported with the others
            others = fit_moments(
                grms, unfitted, prevalence=prevalence, counted=counted, probing=probing
            )
        for index, other in zip(failed, others):
            if other.converged:
                other.details["stand_in"] = other.method
                flags = [_STAND_IN, *other.flags]
                records[index] = replace(other, method=method, converged=False, flags=flags)
    report_flags(records)
    return records


def _filled(
    blank: Heritability, fit: Fit, design: Design, grms: Sequence[AnyGrm], diagonals: Any
) -> Heritability:
    wald = (fit.h2 - Z_95 * fit.se, fit.h2 + Z_95 * fit.se)
    fallback = np.clip(wald, 0, 1) if blank.constrained else wald
    low, high = np.where(np.isnan(fit.interval), fallback, fit.interval).tolist()
    errors, share_errors = (
        np.sqrt(each.diagonal()) for each in (fit.covariance, fit.share_covariance)
    )
    components = [
        Component(
            name=grm.name,
            h2=float(fit.shares[k]),
            se=float(share_errors[k]),
            details={
                "variance": float(fit.variances[k]),
                "variance_se": float(errors[k]),
                "mean_diagonal": float(diagonals[k]),
                "n_variants": grm.n_variants,
            },
        )
        for k, grm in enumerate(grms)
    ]
    effects = zip(design.names, fit.effects.tolist(), fit.effect_se.tolist())
    details = blank.details | {
        "wald_low": wald[0],
        "wald_high": wald[1],
        "null_log_likelihood": fit.null_log_likelihood,
        "lrt": float(np.maximum(2 * (fit.log_likelihood - fit.null_log_likelihood), 0)),
        "residual_variance": float(fit.variances[-1]),
        "residual_variance_se": float(errors[-1]),
        "phenotypic_variance": float(fit.variances @ np.append(diagonals, 1)),
        "variance_covariance": fit.covariance,
        "h2_covariance": fit.share_covariance,
        "fixed_effects": [{"name": name, "effect": b, "se": se} for name, b, se in effects],
        "dropped_covariates": design.dropped,
        "solver": "exact",
        "algorithm": fit.path,
        "iterations": fit.steps,
    }
    details |= fit.details
    by = "are Wald's" if np.isnan(fit.interval).any() else "by profile likelihood"
    blank.context |= {
        "estimator": "restricted maximum likelihood (REML)",
        "uncertainty": f"standard errors are by the delta method, and 95% intervals {by}",
    }
    if fit.curve:
        details["profile"] = dict(zip(("h2", "log_likelihood"), fit.curve))
    if fit.py is not None:
        details["py"] = fit.py
    return replace(
        blank,
        h2=fit.h2,
        se=fit.se,
        ci_low=low,
        ci_high=high,
        p_value=fit.p_value,
        converged=fit.converged and fit.identified,
        at_boundary=blank.constrained and bool(np.any(fit.variances == 0)),
        log_likelihood=fit.log_likelihood,
        components=components,
        details=details,
    )


def _cautions(record: Heritability, fit: Fit, request: Request) -> list[str]:
    names = [part.name for part in record.components] + ["the residual"]
    at_zero = [name for name, variance in zip(names, fit.variances) if variance == 0]
    odd = [part.name for part in record.components if not 0.5 < part.details["mean_diagonal"] < 1.5]
    no_profile = record.converged and request.interval and np.isnan(fit.interval).any()
    cautions = {
        "Unusable: the variances cannot be told apart, as when a GRM repeats others or is the "
        "identity.": not fit.identified,
        "Unusable: the fit did not converge."
        + " With few samples for so many components there may be no maximum; try daskh2 he."
        * (not request.constrained): fit.identified and not fit.converged,
        f"The variance of {examples(at_zero, 20)} is at its bound of zero.": record.at_boundary,
        "The profile likelihood could not be followed to both ends; Wald's stands in.": no_profile,
        "The likelihood at h2 = 0 has no maximum, so there is no test.": record.converged
        and math.isnan(fit.p_value),
        "h2 near 1 often comes of few samples or of structure; distrust its SE.": record.converged
        and fit.h2 > 0.99,
        f"The mean diagonal of {examples(odd)} is far from 1. h2 allows for that, GCTA's V(G)/Vp "
        "does not.": bool(odd),
    }
    return applying(cautions) + usual_cautions(record)
