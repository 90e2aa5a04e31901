"""What both solvers do with a job, once they have its GRMs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskh2.estimators.relatedness import Relatives
from daskh2.estimators.reml.exact import fit_reml
from daskh2.estimators.reml.problem import Fit
from daskh2.io.traits.phenotypes import Trait
from daskh2.io.triangle import AnyGrm
from daskh2.protocols.heritability.fits.greml import fit_greml
from daskh2.protocols.heritability.grms import without_uncalled
from daskh2.protocols.heritability.methods import Job, Settings
from daskh2.results import Heritability

CLOSE_RELATIVES = "close-relatives"


def fit_job(
    job: Job,
    settings: Settings,
    grms: Sequence[AnyGrm],
    relatives: tuple[Relatives, AnyGrm] | None = None,
    solve: Callable[..., Iterable[Fit]] = fit_reml,
    regress: Callable[..., Any] | None = None,
) -> list[Heritability]:
    """A record for each trait. Threshold GREML has ``relatives``: the close pairs and their GRM.

    ``solve`` and ``regress`` are those of `fit_greml` and `fit_moments`.
    """

    def common(traits: list[Trait]) -> dict[str, Any]:
        return {
            "prevalence": settings.prevalence if any(trait.binary for trait in traits) else None,
            "counted": range(len(job.model.names)),
        }

    def estimate(traits: list[Trait], grms: Sequence[AnyGrm]) -> list[Heritability]:
        def by_moments(traits: list[Trait], method: str = "he") -> list[Heritability]:
            from daskh2.protocols.heritability.fits.moments import fit_moments

            return fit_moments(grms, traits, method=method, regress=regress, **common(traits))

        if job.estimator != "reml":
            return by_moments(traits, job.estimator)
        # Bounds would give the likelihood a maximum too, but they bias the total upwards.
        unbounded_by_default = settings.reml_constrain is None and len(grms) > 1
        return fit_greml(
            grms,
            traits,
            method=job.method,
            reml_constrain=settings.reml_constrain,
            curve=settings.profile and job.profiled,
            solve=solve,
            stand_in=by_moments if unbounded_by_default else None,
            **common(traits),
        )

    job = replace(job, traits=without_uncalled(job.traits, grms))
    if relatives is None:
        return estimate(job.traits, grms)
    # A trait without close pairs cannot tell their component from the residual.
    close, grm = relatives
    related = [
        not np.isnan(t.column[close.first] + t.column[close.second]).all() for t in job.traits
    ]
    records: dict[int, Heritability] = {}
    for has_pairs in set(related):
        chosen = np.flatnonzero(np.equal(related, has_pairs)).tolist()
        traits = [job.traits[index] for index in chosen]
        records |= zip(chosen, estimate(traits, [*grms, grm] if has_pairs else grms))
    return [records[index] for index in range(len(related))]
