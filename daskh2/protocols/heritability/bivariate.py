"""Bivariate GREML: the genetic correlation of two traits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np

from daskh2.errors import InputError
from daskh2.estimators.liability import liability_factor
from daskh2.estimators.reml import structures
from daskh2.estimators.reml.ascent import Array
from daskh2.estimators.reml.joint import packed, unpacked
from daskh2.estimators.reml.problem import chi_square_tail, invert_information
from daskh2.estimators.reml.profile import Z_95
from daskh2.io.atomic import StrPath
from daskh2.io.samples import SampleList
from daskh2.io.traits.phenotypes import Trait, TraitOptions, checked
from daskh2.io.traits.sample_data import SampleData
from daskh2.io.triangle import Grm
from daskh2.messages import log, progress
from daskh2.protocols.heritability.fits import joint
from daskh2.protocols.heritability.fits.joint import JointFit, correlations
from daskh2.protocols.heritability.fits.records import applying, check_scale, total_variants
from daskh2.protocols.heritability.grms import GrmSource, load_study
from daskh2.protocols.summary.correlations import GeneticCorrelation
from daskh2.results import Results


@dataclass(kw_only=True)
class Bivariate(GeneticCorrelation):
    """A genetic correlation by REML. ``n`` counts the samples that have either trait."""

    n: int
    h2_1: float
    h2_1_se: float
    h2_2: float
    h2_2_se: float
    log_likelihood: float
    constrained: bool
    at_boundary: bool
    components: list[dict[str, Any]] = field(default_factory=list)
    """Each GRM's ``name``, and its ``rg``, ``h2_1``, ``h2_2`` and ``covariance`` with their SEs."""

    def row(self) -> dict[str, Any]:
        shown = "trait other_trait n rg se ci_low ci_high p_value h2_1 h2_1_se h2_2 h2_2_se"
        return {name: getattr(self, name) for name in [*shown.split(), "converged", "at_boundary"]}


def bivariate(
    grm: GrmSource | None = None,
    pheno: SampleData = None,
    *,
    mgrm: StrPath | Sequence[GrmSource] | None = None,
    pheno2: SampleData | None = None,
    covar2: SampleData | None = None,
    qcovar2: SampleData | None = None,
    prevalence: float | None = None,
    prevalence2: float | None = None,
    keep: SampleList | None = None,
    remove: SampleList | None = None,
    grm_cutoff: float | str | None = None,
    pcs: int = 0,
    reml_constrain: bool | None = None,
    **options: Unpack[TraitOptions],
) -> Results[Bivariate]:
    """Estimate the genetic correlation of two traits, in the same, overlapping or separate samples.

    The other arguments are those of `reml`. Relatives and principal components are found among
    all the samples that have either trait.

    Parameters
    ----------
    mpheno
        The two traits. By default the first two of ``pheno``, or the first of each file.
    pheno2, covar2, qcovar2
        For the second trait, in place of ``pheno``, ``covar`` and ``qcovar``.
    prevalence, prevalence2
        Put the first or the second trait's h2 on the liability scale. rg is the same on either.
    reml_constrain
        Keep variances from going negative and correlations within -1 to 1. By default, only with
        one GRM.

    Returns
    -------
    One record. If its ``converged`` is false it is unusable, and its flags say why.
    """
    first, second = _two(options.pop("mpheno", None), pheno2 is not None)
    grms, traits = load_study(grm, mgrm, pheno, keep, remove, **options | {"mpheno": [first]})
    own = {"covar": covar2, "qcovar": qcovar2, "mpheno": [second]}
    other: Any = options | {name: value for name, value in own.items() if value is not None}
    traits += load_study(grms, None, pheno if pheno2 is None else pheno2, keep, remove, **other)[1]
    if traits[0].name == traits[1].name:
        traits[1] = replace(traits[1], name=f"{traits[1].name} (2)")
    for trait, share in zip(traits, (prevalence, prevalence2)):
        check_scale([trait], share)
    traits, cutoff = joint.adjust_together(grms, traits, grm_cutoff, pcs)
    if 0 < joint.overlaps(traits)[0, 1] < joint.LEAST_OVERLAP:
        reason = f"also has {traits[0].name}, like too few others to fit a residual covariance"
        traits[1] = traits[1].without(~np.isnan(traits[0].column), reason)
        traits = joint.require_usable(checked(traits))
    constrained = len(grms) == 1 if reml_constrain is None else reml_constrain
    with progress("bivariate") as tick:
        fit = joint.fit_jointly(grms, traits, constrained, tick)
        record = _record(grms, traits, fit, constrained, (prevalence, prevalence2))
        if record.converged:
            _test(record, fit)
    record.details |= {"grm_cutoff": cutoff, "pcs": pcs}
    record.flags += joint.trait_flags(traits)
    for flag in record.flags:
        log.warning(f"{record.trait} and {record.other_trait}: {flag}")
    return Results([record])


def _two(mpheno: Any, two_files: bool) -> Sequence[int | str]:
    if mpheno is None:
        return (1, 1 if two_files else 2)
    chosen = [word.strip() for word in mpheno.split(",")] if isinstance(mpheno, str) else mpheno
    if np.ndim(chosen) != 1 or len(chosen) != 2:
        raise InputError(f"--mpheno takes two traits here, such as 1,2; not '{mpheno}'.")
    return chosen


def _record(
    grms: Sequence[Grm],
    traits: Sequence[Trait],
    fit: JointFit,
    constrained: bool,
    prevalences: Sequence[float | None],
) -> Bivariate:
    theta, overlap = packed(fit.covariances), int(joint.overlaps(traits)[0, 1])
    covariance, identified = invert_information(fit.summit.point.joint.information)
    factors = [
        liability_factor(share, trait.values.mean()) if share else 1
        for trait, share in zip(traits, prevalences)
    ]

    def estimate(name: str, function: Callable[[Array], Array]) -> dict[str, float]:
        value, se = structures.delta_method(lambda x: function(unpacked(x, 2)), theta, covariance)
        return {name: float(value), f"{name}_se": float(se)}

    def genetic(chosen: slice) -> dict[str, Any]:
        def share(s: Array) -> Array:
            deviations = np.sqrt(s.sum(axis=-3).diagonal(axis1=-2, axis2=-1) / factors)
            return (
                s[..., chosen, :, :].sum(axis=-3) / deviations[..., None] / deviations[..., None, :]
            )

        return (
            estimate("rg", lambda s: correlations(s[..., chosen, :, :].sum(axis=-3))[..., 1, 0])
            | estimate("h2_1", lambda s: share(s)[..., 0, 0])
            | estimate("h2_2", lambda s: share(s)[..., 1, 1])
            | estimate("covariance", lambda s: share(s)[..., 1, 0])
        )

    total = genetic(slice(-1))
    rg, se = total["rg"], total.pop("rg_se")
    limit = 1 if constrained else math.inf
    low, high = np.clip([rg - Z_95 * se, rg + Z_95 * se], -limit, limit).tolist()
    units = (
        np.outer(fit.study.scales, fit.study.scales)
        / np.append(fit.stack.mean_diagonals, 1)[:, None, None]
    )
    errors = unpacked(np.sqrt(covariance.diagonal()), 2)
    if not overlap:
        errors[-1, 0, 1] = errors[-1, 1, 0] = math.nan
    unknown = 1 if overlap else math.nan
    details = (
        {f"n_{k}": len(trait.rows) for k, trait in enumerate(traits, 1)}
        | {f"prevalence_{k}": share for k, share in enumerate(prevalences, 1)}
        | {
            "n_both": overlap,
            "covariances": fit.covariances * units,
            "covariances_se": errors * units,
        }
        | estimate("re", lambda s: unknown * correlations(s[..., -1, :, :])[..., 1, 0])
        | estimate("rp", lambda s: unknown * correlations(s.sum(axis=-3))[..., 1, 0])
        | {"dropped_samples": {trait.name: trait.dropped for trait in traits}}
    )
    at_boundary = constrained and bool(np.linalg.eigvalsh(fit.covariances).min() < joint.SINGULAR)
    cautions = {
        "Unusable: the covariances cannot be told apart, as when a GRM repeats others or is the "
        "identity.": not identified,
        "Unusable: the fit did not converge."
        + " Try --reml-constrain." * (not constrained): identified and not fit.summit.converged,
        "The fit is at a bound, with a variance of 0 or a correlation of 1 or -1; its SEs are "
        "rough.": at_boundary,
        "There is no rg, because a heritability is not above 0.": math.isnan(rg),
        "rg is outside -1 to 1, as an unconstrained estimate may be.": abs(rg) > 1 + 1e-9,
        "A heritability is within 2 SE of 0, so trust the test of rg more than its interval.": not math.isnan(
            rg
        )
        and any(total[name] < 2 * total[f"{name}_se"] for name in ("h2_1", "h2_2")),
    }
    return Bivariate(
        method="bivariate",
        trait=traits[0].name,
        other_trait=traits[1].name,
        n=fit.study.n,
        **total,
        se=se,
        ci_low=low,
        ci_high=high,
        p_value=math.nan,
        n_variants=total_variants(grms),
        converged=fit.summit.converged and identified,
        log_likelihood=fit.log_likelihood,
        constrained=constrained,
        at_boundary=at_boundary,
        components=[{"name": grm.name, **genetic(slice(k, k + 1))} for k, grm in enumerate(grms)],
        flags=applying(cautions),
        details=details,
    )


def _test(record: Bivariate, fit: JointFit) -> None:
    """The likelihood ratio against no genetic covariance: in total, or if constrained in any GRM."""
    components = len(fit.covariances)
    if record.constrained:
        null: Any = fit.under(structures.uncorrelated(components, 2), roughly=True)
    else:
        normal = np.append(np.tile([0.0, 1, 0], components - 1), [0, 0, 0])
        null = structures.climb(
            fit.likelihood,
            structures.free(components, 2),
            fit.summit.point,
            normal,
            20,
            roughly=True,
        )
    if not null.converged:
        record.flags.append("The likelihood at rg = 0 has no maximum, so there is no test.")
        return
    statistic = max(2 * (fit.summit.value - null.value), 0)
    freedom = components - 1 if record.constrained else 1
    record.p_value = chi_square_tail(statistic, freedom)
    record.details |= {
        "null_log_likelihood": null.value - fit.study.offset,
        "lrt": statistic,
        "df": freedom,
    }
