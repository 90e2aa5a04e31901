"""What analyses of several traits at once share: their samples, and the fit without structure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskh2.errors import InputError, examples
from daskh2.estimators.reml import structures
from daskh2.estimators.reml.ascent import Array, Summit
from daskh2.estimators.reml.dense import GrmStack
from daskh2.estimators.reml.joint import (
    JointLikelihood,
    JointPoint,
    Study,
    likelihoods,
    packed,
    unpacked,
)
from daskh2.estimators.reml.problem import H2_TOLERANCE, invert_information
from daskh2.estimators.reml.structures import Structure, StructuredPoint
from daskh2.io.traits.covariates import design_of
from daskh2.io.traits.phenotypes import Trait, checked
from daskh2.io.triangle import Grm
from daskh2.protocols.heritability.adjustments import adjust_traits

LEAST_OVERLAP = 30
"""With fewer samples in common, two traits' residual covariance cannot be estimated."""

SINGULAR = 1e-6
"""A variance below this share of the phenotypic variance counts as zero."""


@dataclass(frozen=True)
class JointFit:
    """The maximum over all covariances, or all positive semidefinite ones if constrained."""

    study: Study
    stack: GrmStack
    likelihood: JointLikelihood
    summit: Summit[StructuredPoint]
    covariances: Array
    """Components by traits by traits, the residual last, in standard form."""
    unconstrained: Array
    """The same without constraints; or those at the start, if there is no such maximum."""

    def under(self, structure: Structure, roughly: bool = False) -> Summit[StructuredPoint]:
        """The maximum among the covariances of a structure."""
        return structures.fit_structure(
            self.likelihood, structure, self.stack, self.unconstrained, roughly
        )

    @property
    def log_likelihood(self) -> float:
        return self.summit.value - self.study.offset


def adjust_together(
    grms: Sequence[Grm], traits: Sequence[Trait], grm_cutoff: float | str | None, pcs: int
) -> tuple[list[Trait], float | None]:
    """Prune relatives, and find principal components, among those who have any of the traits."""
    present = _present(require_usable(traits)).any(axis=0)
    column = np.where(present, np.arange(present.size) ** 0.5, np.nan)
    everyone = Trait(" and ".join(trait.name for trait in traits), traits[0].samples, column)
    (everyone,), cutoff = adjust_traits(grms, [everyone], grm_cutoff, pcs)
    adjusted = []
    for trait in traits:
        for reason in everyone.dropped:
            trait = trait.without(np.isnan(everyone.column), reason, quiet=True)
        adjusted.append(replace(trait, covariates=[*trait.covariates, *everyone.covariates]))
    return require_usable(checked(adjusted)), cutoff


def require_usable(traits: Sequence[Trait]) -> list[Trait]:
    for trait in traits:
        if trait.problem:
            raise InputError(f"{trait.name} cannot be analysed: {trait.problem}.")
    return list(traits)


def overlaps(traits: Sequence[Trait]) -> Array:
    """How many samples each two traits have in common."""
    present = _present(traits).astype(float)
    return present @ present.T


def fit_jointly(
    grms: Sequence[Grm], traits: Sequence[Trait], constrained: bool, tick: Callable[[], object]
) -> JointFit:
    """Fit in float32 where that is quicker, and again in float64 unless it is accurate enough."""
    rows = np.flatnonzero(_present(traits).any(axis=0))
    study, stack = _study(traits, rows), GrmStack(grms, rows)
    components, count = len(grms) + 1, len(traits)
    start, apart = np.zeros((2, components, count, count))
    start[-1], apart[-1] = np.eye(count), overlaps(traits) == 0
    for likelihood in likelihoods(stack, study, tick):
        likelihood, structure = (
            _held_at_zero(likelihood, packed(apart)),
            structures.free(components, count),
        )
        found = structures.climb(likelihood, structure, packed(start), most_steps=40)
        assert found is not None  # V is the identity at the start
        summit = found
        unconstrained = unpacked(summit.parameters, count) if summit.converged else start
        admissible = np.linalg.eigvalsh(unconstrained).min() >= 0
        if constrained and not (summit.converged and admissible):
            structure = structures.cholesky(components, count)
            summit = structures.fit_structure(likelihood, structure, stack, unconstrained)
        point = summit.point.joint
        moved = point.score_noise * np.linalg.norm(invert_information(point.information)[0], axis=1)
        if summit.converged and moved.max() < H2_TOLERANCE:
            break
    return JointFit(
        study, stack, likelihood, summit, structure.covariances(summit.parameters), unconstrained
    )


def correlations(covariance: Array) -> Array:
    """NaN for a trait without variance."""
    variances = covariance.diagonal(axis1=-2, axis2=-1)
    deviations = np.sqrt(np.where(variances.real > SINGULAR, variances, np.nan))
    return covariance / deviations[..., None] / deviations[..., None, :]


def trait_flags(traits: Sequence[Trait]) -> list[str]:
    redundant = list(dict.fromkeys(name for trait in traits for name in trait.design().dropped))
    left_out = [f"Left out the constant or dependent covariates {examples(redundant, 20)}."]
    return [flag for trait in traits for flag in trait.flags] + left_out * bool(redundant)


def _present(traits: Sequence[Trait]) -> np.ndarray:
    return np.array([~np.isnan(trait.column) for trait in traits])


def _study(traits: Sequence[Trait], rows: np.ndarray) -> Study:
    shared = [
        covariate
        for covariate in traits[0].covariates
        if all(
            any(
                other.levels == covariate.levels
                and np.array_equal(other.values[rows], covariate.values[rows])
                for other in trait.covariates
            )
            for trait in traits
        )
    ]
    designs = [trait.design().matrix for trait in traits]
    study = Study(
        [np.searchsorted(rows, trait.rows) for trait in traits],
        [trait.values for trait in traits],
        designs,
        design_of(shared, rows).matrix,
    )
    complete = np.flatnonzero(_present(traits).all(axis=0))
    fixed = np.hstack([x[np.isin(it.rows, complete)] for x, it in zip(designs, traits)])
    if len(complete) > fixed.shape[1] + len(traits):
        values = np.transpose([trait.column[complete] for trait in traits]) / study.scales
        basis = np.linalg.qr(fixed)[0]
        spread = np.linalg.svdvals(values - basis @ (basis.T @ values))
        if spread[-1] < 1e-4 * spread[0]:
            names = examples(trait.name for trait in traits)
            raise InputError(f"Among {names}, a trait is a copy or a weighted sum of the others.")
    return study


def _held_at_zero(likelihood: JointLikelihood, absent: Array) -> JointLikelihood:
    """Give the parameters that are ``absent`` from the likelihood a maximum at 0."""
    stiffness = 100 * absent

    def penalised(theta: Array) -> JointPoint | None:
        point = likelihood(theta)
        return point and replace(
            point,
            value=point.value - float(stiffness @ theta**2) / 2,
            score=point.score - stiffness * theta,
            information=point.information + np.diag(stiffness),
        )

    return penalised
