"""GREML-SEM: models of how several traits share their genetic and residual variance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, Unpack

import numpy as np

from daskh2.errors import InputError, examples
from daskh2.estimators.reml import structures
from daskh2.estimators.reml.ascent import Array, Summit
from daskh2.estimators.reml.joint import packed, unpacked
from daskh2.estimators.reml.problem import chi_square_tail, invert_information
from daskh2.estimators.reml.structures import Structure, StructuredPoint, delta_method
from daskh2.io.samples import SampleList
from daskh2.io.traits.phenotypes import Trait, TraitOptions
from daskh2.io.traits.sample_data import SampleData
from daskh2.messages import log, progress
from daskh2.protocols.heritability.fits import joint
from daskh2.protocols.heritability.fits.records import applying
from daskh2.protocols.heritability.grms import GrmSource, load_study
from daskh2.results import Results

MOST_TRAITS = 10


@dataclass(kw_only=True)
class PathModel:
    """One model's fit. ``lrt``, ``df`` and ``p_value`` test it against the Cholesky model."""

    method: str
    trait: str
    """All the traits, separated by commas."""
    n: int
    parameters: int
    log_likelihood: float
    aic: float
    bic: float
    lrt: float = math.nan
    df: int = 0
    p_value: float = math.nan
    converged: bool
    at_boundary: bool
    components: list["PathEstimate"]
    flags: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    """Among them ``genetic_covariance`` and ``residual_covariance``, on the traits' own scales."""

    def row(self) -> dict[str, Any]:
        shown = "method n parameters log_likelihood aic bic lrt df p_value converged at_boundary"
        return {name: getattr(self, name) for name in shown.split()}


@dataclass(frozen=True)
class PathEstimate:
    """A heritability, a correlation or a path, for traits of variance 1."""

    name: str
    trait: str
    other_trait: str | None
    estimate: float
    se: float


Paths = Callable[[Array, int], dict[str, tuple[Array, int]]]
"""From a model's parameters and the number of traits: by name, a value for each trait, and the
power of the trait's standard deviation that it goes with."""


def _cholesky_paths(x: Array, count: int) -> dict[str, tuple[Array, int]]:
    factors = np.tril(unpacked(x, count))
    factors = factors * _sign(factors.diagonal(axis1=-2, axis2=-1))[..., None, :]
    return {
        f"{source}_factor_{k + 1}": (factors[..., c, k:, k], 1)
        for c, source in enumerate(("genetic", "residual"))
        for k in range(count)
    }


def _independent_paths(x: Array, count: int) -> dict[str, tuple[Array, int]]:
    genetic, residual = np.split(x[..., : 2 * count], 2, axis=-1)
    loadings = {
        "genetic_factor": (_upright(genetic), 1),
        "residual_factor": (_upright(residual), 1),
    }
    return loadings | _specific(x, count)


def _common_paths(x: Array, count: int) -> dict[str, tuple[Array, int]]:
    return {
        "latent_h2": (np.sin(x[..., :1]) ** 2, 0),
        "latent_factor": (_upright(x[..., 1 : 1 + count]), 1),
    } | _specific(x, count)


MODELS: dict[str, tuple[Callable[[int], Structure], Paths]] = {
    "cholesky": (lambda count: structures.cholesky(2, count), _cholesky_paths),
    "independent-pathway": (structures.independent_pathway, _independent_paths),
    "common-pathway": (structures.common_pathway, _common_paths),
}


def sem(
    grm: GrmSource,
    pheno: SampleData,
    *,
    model: str | Sequence[str] | None = None,
    keep: SampleList | None = None,
    remove: SampleList | None = None,
    grm_cutoff: float | str | None = None,
    pcs: int = 0,
    **options: Unpack[TraitOptions],
) -> Results[PathModel]:
    """Fit structural models of two to ten traits by REML on one GRM, and compare them.

    The other arguments are those of `reml`, but ``mpheno`` is all the traits by default. A sample
    counts with whichever traits it has.

    Parameters
    ----------
    model
        ``"independent-pathway"``, ``"common-pathway"`` or both, which is the default for three
        traits or more. ``"cholesky"``, which fits any covariances, is always there to compare with.

    Returns
    -------
    One record for each model, with heritabilities, correlations and paths in its ``components``.
    """
    options["mpheno"] = "all" if options.get("mpheno") is None else options["mpheno"]
    grms, traits = load_study(grm, None, pheno, keep, remove, **options)
    if len(grms) > 1 or not 2 <= len(traits) <= MOST_TRAITS:
        raise InputError(
            f"sem takes one GRM and 2 to {MOST_TRAITS} traits (--mpheno), not {len(grms)} and "
            f"{len(traits):,}."
        )
    names = _model_names(model, len(traits))
    traits, cutoff = joint.adjust_together(grms, traits, grm_cutoff, pcs)
    for (a, b), overlap in np.ndenumerate(joint.overlaps(traits)):
        if a < b and overlap < joint.LEAST_OVERLAP:
            raise InputError(
                f"{traits[a].name} and {traits[b].name} have {overlap:.0f} samples in common, but "
                f"sem needs {joint.LEAST_OVERLAP}. daskh2 bivariate takes separate samples."
            )
    records = Results[PathModel]()
    with progress("sem") as tick:
        fit = joint.fit_jointly(grms, traits, True, tick)
        for name in names:
            structure = MODELS[name][0](len(traits))
            summit = fit.under(structure)
            records.append(_record(name, traits, fit, structure, summit))
    saturated = records[0]
    for record in records:
        record.df = saturated.parameters - record.parameters
        if record.converged and saturated.converged and record is not saturated:
            record.lrt = max(2 * (saturated.log_likelihood - record.log_likelihood), 0)
            record.p_value = chi_square_tail(record.lrt, record.df) if record.df else math.nan
        record.details |= {"grm_cutoff": cutoff, "pcs": pcs}
        record.flags += joint.trait_flags(traits)
        for flag in record.flags:
            log.warning(f"{record.method}: {flag}")
    return records


def _model_names(model: str | Sequence[str] | None, count: int) -> list[str]:
    chosen = model.split(",") if isinstance(model, str) else model
    if chosen is None:
        chosen = list(MODELS) * (count > 2)
    if unknown := [name for name in chosen if name not in MODELS]:
        raise InputError(f"There is no model {examples(unknown)}; there are {', '.join(MODELS)}.")
    names = list(dict.fromkeys(["cholesky", *chosen]))
    if count < 3 and len(names) > 1:
        raise InputError(f"A factor needs three traits or more, so {names[1]} does not fit two.")
    return names


def _record(
    name: str,
    traits: Sequence[Trait],
    fit: joint.JointFit,
    structure: Structure,
    summit: Summit[StructuredPoint],
) -> PathModel:
    x, names = summit.parameters, [trait.name for trait in traits]
    covariances, value = structure.covariances(x), summit.value - fit.study.offset
    linear, identified = invert_information(summit.point.joint.information)
    covariance, distinct = invert_information(summit.point.information)
    # The Cholesky model's covariances are free, so their SEs are those of `bivariate`.
    if name == "cholesky":
        estimates = _summaries(
            names, lambda each: unpacked(each, len(names)), packed(covariances), linear
        )
    else:
        estimates = _summaries(names, structure.covariances, x, covariance)
    estimates += _paths(names, MODELS[name][1], structure, x, covariance)
    at_boundary = bool(
        np.any(x[structure.bounded] == 0)
        or np.linalg.eigvalsh(covariances).min() < joint.SINGULAR
        or any(it.name == "latent_h2" and not 1e-6 < it.estimate < 1 - 1e-6 for it in estimates)
    )
    binary = [trait.name for trait in traits if trait.binary]
    cautions = {
        "Unusable: the GRM cannot be told from the identity.": not identified,
        "Unusable: the fit did not converge.": identified and not summit.converged,
        "Other paths fit as well as these, as when a factor reaches under three traits.": identified
        and not distinct,
        "The fit is at a bound, so its SEs and the tests are rough.": at_boundary,
        f"The estimates for {examples(binary)} are on the observed scale.": binary,
    }
    units = np.outer(fit.study.scales, fit.study.scales)
    return PathModel(
        method=name,
        trait=",".join(names),
        n=fit.study.n,
        parameters=len(x),
        log_likelihood=value,
        aic=2 * len(x) - 2 * value,
        bic=math.log(fit.study.n) * len(x) - 2 * value,
        converged=summit.converged and identified,
        at_boundary=at_boundary,
        components=estimates,
        flags=applying(cautions),
        details={
            "traits": names,
            "genetic_covariance": covariances[0] * units / fit.stack.mean_diagonals[0],
            "residual_covariance": covariances[1] * units,
            "dropped_samples": {trait.name: trait.dropped for trait in traits},
        },
    )


def _summaries(
    names: list[str], covariances: structures.Function, x: Array, covariance: Array
) -> list[PathEstimate]:
    """Heritabilities, and genetic and residual correlations."""
    h2, se = delta_method(lambda each: _heritabilities(covariances(each)), x, covariance)
    found = [
        PathEstimate("h2", name, None, *pair)
        for name, *pair in zip(names, h2.tolist(), se.tolist())
    ]
    r, se = delta_method(lambda each: joint.correlations(covariances(each)), x, covariance)
    return found + [
        PathEstimate(kind, names[a], names[b], float(r[c, a, b]), float(se[c, a, b]))
        for c, kind in enumerate(("rg", "re"))
        for a, b in combinations(range(len(names)), 2)
    ]


def _paths(
    names: list[str], paths: Paths, structure: Structure, x: Array, covariance: Array
) -> list[PathEstimate]:
    def standardised(each: Array) -> Array:
        variances = structure.covariances(each).sum(axis=-3).diagonal(axis1=-2, axis2=-1)
        scaled = (
            values / variances[..., -values.shape[-1] :] ** (power / 2)
            for values, power in paths(each, len(names)).values()
        )
        return np.concatenate(list(scaled), axis=-1)

    labels = [
        (name, trait if power else "latent")
        for name, (values, power) in paths(x, len(names)).items()
        for trait in names[-len(values) :]
    ]
    pairs = np.transpose(delta_method(standardised, x, covariance)).tolist()
    return [PathEstimate(name, trait, None, *pair) for (name, trait), pair in zip(labels, pairs)]


def _heritabilities(covariances: Array) -> Array:
    variances = covariances.diagonal(axis1=-2, axis2=-1)
    return variances[..., 0, :] / variances.sum(axis=-2)


def _specific(x: Array, count: int) -> dict[str, tuple[Array, int]]:
    genetic, residual = np.split(x[..., -2 * count :], 2, axis=-1)
    return {"genetic_specific": (genetic, 2), "residual_specific": (residual, 2)}


def _upright(loadings: Array) -> Array:
    """A factor's sign is arbitrary: make its loadings sum to more than 0."""
    return loadings * _sign(loadings.sum(axis=-1, keepdims=True))


def _sign(values: Array) -> Array:
    return np.where(values.real < 0, -1.0, 1.0)
