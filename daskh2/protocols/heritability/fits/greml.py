"""GREML of aligned traits on GRMs in memory, as `Heritability` records."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from daskh2.errors import InputError, examples
from daskh2.estimators.liability import check_prevalence, liability_factor
from daskh2.estimators.reml.exact import fit_reml
from daskh2.estimators.reml.problem import Fit, Request
from daskh2.estimators.reml.profile import Z_95
from daskh2.io.traits.covariates import Design
from daskh2.io.traits.phenotypes import MOST_DESCRIBED, Trait, alike
from daskh2.io.triangle import AnyGrm
from daskh2.messages import log, progress, quiet
from daskh2.results import Component, Heritability, Results, histogram

_TRAITS_AT_ONCE = 1024
_STAND_IN = (
    "Unusable as REML: with few samples for so many components, the likelihood has no maximum. The "
    "figures are by Haseman-Elston regression on the same GRMs, as --method he --model NAME gives."
)
_ON_THE_SCALE_OF_H2 = ("wald_low", "wald_high", "monte_carlo_error")


def fit_greml(
    grms: Sequence[AnyGrm],
    traits: Sequence[Trait],
    *,
    method: str = "greml",
    reml_constrain: bool | None = None,
    prevalence: float | None = None,
    counted: Sequence[int] | None = None,
    start: ArrayLike | None = None,
    interval: bool = True,
    curve: bool = False,
    py: bool = False,
    solve: Callable[..., Iterable[Fit]] = fit_reml,
    stand_in: Callable[[list[Trait]], Sequence[Heritability]] | None = None,
) -> Results[Heritability]:
    """One record for each trait, usable or not. The GRMs lie on the traits' ``samples``.

    Parameters
    ----------
    reml_constrain
        Keep every variance from going negative. By default, only with one GRM.
    counted
        The positions of the GRMs whose variance is h2, with its interval and test. By default, all.
    start
        Each GRM's share of the variance, to start from.
    interval
        False saves the work of the profile interval for several GRMs, and gives Wald's.
    curve, py
        Add to the details ``profile``, the likelihood over h2, or ``py``, Py at the trait's rows.
    solve
        The solver for this kind of GRM.
    stand_in
        Haseman-Elston regression on the same GRMs. Where the likelihood has no maximum, the record
        stays unusable but has its figures in place of the last iterate's.
    """
    check_scale(traits, prevalence)
    request = Request(
        constrained=len(grms) == 1 if reml_constrain is None else reml_constrain,
        counted=np.isin(np.arange(len(grms)), range(len(grms)) if counted is None else counted),
        start=None if start is None else np.nan_to_num(np.asarray(start, np.float64)),
        interval=interval,
        curve=curve,
        py=py,
    )
    records = Results(
        blank_record(grms, trait, method, request.counted, request.constrained) for trait in traits
    )
    groups = alike(traits)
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
        with quiet(logging.ERROR):  # its flags are reported with the others
            others = stand_in([traits[index] for index in failed])
        for index, other in zip(failed, others):
            if other.converged:
                other.details["stand_in"] = other.method
                flags = [_STAND_IN, *other.flags]
                records[index] = replace(other, method=method, converged=False, flags=flags)
    report_flags(records)
    return records


def check_scale(traits: Sequence[Trait], prevalence: float | None) -> None:
    """Refuse a prevalence that is out of range, or that no trait would use."""
    if prevalence is not None:
        check_prevalence(prevalence, "--prevalence")
        if not any(trait.binary for trait in traits):
            names = examples(trait.name for trait in traits)
            raise InputError(f"--prevalence needs a case/control trait, unlike {names}.")


def on_liability_scale(
    record: Heritability, trait: Trait, prevalence: float | None, by_likelihood: bool = True
) -> Heritability:
    """The record of a case/control trait with its counts, and rescaled if a prevalence is given."""
    if not trait.binary:
        return record
    cases = int(trait.values.sum())
    record.details |= {"cases": cases, "controls": record.n - cases}
    if record.h2 > 0.9:
        record.flags.append(
            "Such an h2 suggests that cases and controls differ by batch or ancestry."
        )
    if prevalence is None:
        return record
    factor = liability_factor(prevalence, cases / record.n)
    if by_likelihood and cases / record.n > 2 * prevalence:
        record.flags.append("Cases are oversampled, which biases REML downwards; PCGC is not.")
    if record.h2 <= 1 < factor * record.h2:
        record.flags.append("h2 is above 1 on the liability scale: check prevalence and batches.")
    details: dict[str, Any] = record.details | {
        "h2_observed": record.h2,
        "se_observed": record.se,
        "liability_factor": factor,
    }
    details |= {name: factor * details[name] for name in _ON_THE_SCALE_OF_H2 if name in details}
    details["h2_covariance"] = factor**2 * details["h2_covariance"]
    if "profile" in details:
        details["profile"] = details["profile"] | {"h2": factor * details["profile"]["h2"]}
    scaled = {name: factor * getattr(record, name) for name in ("h2", "se", "ci_low", "ci_high")}
    parts = [replace(part, h2=factor * part.h2, se=factor * part.se) for part in record.components]
    return replace(
        record,
        **scaled,
        components=parts,
        details=details,
        scale="liability",
        prevalence=prevalence,
    )


def report_flags(records: Sequence[Heritability]) -> None:
    """Log each distinct flag once, with the traits that carry it."""
    carriers: dict[str, list[str]] = {}
    for record in records:
        for flag in record.flags:
            carriers.setdefault(flag, []).append(record.trait)
    for flag, names in list(carriers.items())[: 2 * MOST_DESCRIBED]:
        log.warning(f"{records[0].method}, {examples(names)}: {flag}")
    if len(carriers) > 2 * MOST_DESCRIBED:
        log.warning(f"There are {len(carriers):,} different warnings in all; --json saves them.")


def blank_record(
    grms: Sequence[AnyGrm], trait: Trait, method: str, counted: Any, constrained: bool = False
) -> Heritability:
    """A trait's record before its fit. ``counted`` marks the GRMs whose variance is h2."""
    sizes = [grm.n_variants for grm in compress(grms, counted)]
    names = [grm.name for grm in compress(grms, counted)]
    return Heritability(
        method=method,
        trait=trait.name,
        n=len(trait.rows),
        constrained=constrained,
        n_variants=None if None in sizes else sum(filter(None, sizes)),
        variants=f"those of the GRM{'s' * (len(names) > 1)} {examples(names)}",
        flags=[*trait.flags] + [f"Not analysed: {trait.problem}."] * bool(trait.problem),
        details={"dropped_samples": trait.dropped},
        context={
            "covariates": [covariate.name for covariate in trait.covariates],
            "trait": None if trait.problem else histogram(trait.values),
        },
    )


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
    redundant = record.details["dropped_covariates"]
    no_profile = record.converged and request.interval and np.isnan(fit.interval).any()
    cautions = {
        "Unusable: the variances cannot be told apart, as when a GRM repeats others or is the "
        "identity.": not fit.identified,
        "Unusable: the fit did not converge."
        + " With few samples for so many components there may be no maximum; try daskh2 he."
        * (not request.constrained): fit.identified and not fit.converged,
        f"The variance of {examples(at_zero, 20)} is at its bound of zero.": record.at_boundary,
        "h2 lies outside [0, 1], as an unconstrained estimate may.": not -1e-12
        <= fit.h2
        <= 1 + 1e-12,
        "The profile likelihood could not be followed to both ends; Wald's stands in.": no_profile,
        "The likelihood at h2 = 0 has no maximum, so there is no test.": record.converged
        and math.isnan(fit.p_value),
        "The sample is too small to say much about h2.": record.converged
        and record.ci_high - record.ci_low > 0.8,
        "h2 near 1 often comes of few samples or of structure; distrust its SE.": record.converged
        and fit.h2 > 0.99,
        f"The mean diagonal of {examples(odd)} is far from 1. h2 allows for that, GCTA's V(G)/Vp "
        "does not.": bool(odd),
        f"Left out the constant or dependent covariates {examples(redundant, 20)}.": bool(
            redundant
        ),
    }
    return [sentence for sentence, applies in cautions.items() if applies]
