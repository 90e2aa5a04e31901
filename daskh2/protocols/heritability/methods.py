"""The methods of `daskh2.h2` by name, and the job that a solver does for each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.estimators.implicit import ImplicitGrm, Probing
from daskh2.estimators.moments.stochastic import moments_bytes
from daskh2.estimators.relatedness import Relatives
from daskh2.estimators.reml.stochastic import reml_bytes
from daskh2.io.traits.phenotypes import Trait
from daskh2.io.triangle import AnyGrm
from daskh2.model import Model
from daskh2.protocols.heritability.adjustments import without_uncalled
from daskh2.protocols.heritability.fits.greml import fit_greml
from daskh2.protocols.heritability.fits.moments import fit_moments
from daskh2.protocols.heritability.fits.records import OVERSAMPLED
from daskh2.protocols.models import MODELS
from daskh2.results import Heritability

CLOSE_RELATIVES = "close-relatives"


@dataclass(frozen=True)
class Method:
    """An estimator, and what it asks of a solver."""

    fit: Callable[["Job", Sequence[Any], list[Trait]], Iterable[Heritability]]
    """A record for each trait, from GRMs on the traits' samples. A report quotes the
    ``estimator`` and ``uncertainty`` in its ``context``."""
    implicit_bytes: Callable[[int, int, int, int, int | None], float] | None = None
    """Its memory for so many samples, GRMs, traits, covariates and probes, if it can do with
    `ImplicitGrm`. Otherwise it always gets `Grm`."""
    is_reml: bool = False
    """If so it needs a square matrix or many passes, and can be written as ``.hsq``."""
    model: str | None = None
    """The name of its heritability model; None if the user may choose one."""
    with_relatives: bool = False
    """Keep every sample, and give close pairs a component of their own."""


@dataclass(frozen=True)
class Job:
    """One method's fit. Its components are those of ``model``, which make up h2, and then those of
    ``dominance``, ``environments`` and ``threshold``."""

    name: str
    method: Method
    traits: list[Trait]
    model: Model
    dominance: Model | None = None
    environments: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    """Each gives a copy of the GRM in which samples of different levels are unrelated."""
    threshold: float | None = None
    """Gives a copy of the GRM without the entries up to this."""
    prevalence: float | None = None
    reml_constrain: bool | None = None
    profile: bool = False
    probing: Probing = field(default_factory=Probing)

    @property
    def n_components(self) -> int:
        extras = bool(self.dominance) + len(self.environments) + (self.threshold is not None)
        return len(self.model.names) + extras

    def run(
        self, grms: Sequence[AnyGrm], relatives: tuple[Relatives, AnyGrm] | None = None
    ) -> list[Heritability]:
        """A record for each trait. Threshold GREML has ``relatives``: close pairs and their GRM."""
        traits = without_uncalled(self.traits, grms)
        if relatives is None:
            return list(self.method.fit(self, grms, traits))
        # A trait without close pairs cannot tell their component from the residual.
        close, grm = relatives
        related = [
            not np.isnan(t.column[close.first] + t.column[close.second]).all() for t in traits
        ]
        records: dict[int, Heritability] = {}
        for has_pairs in set(related):
            chosen = np.flatnonzero(np.equal(related, has_pairs)).tolist()
            fitted = [*grms, grm] if has_pairs else grms
            records |= zip(chosen, self.method.fit(self, fitted, [traits[k] for k in chosen]))
        return [records[index] for index in range(len(traits))]

    def options(self, grms: Sequence[AnyGrm], traits: Sequence[Trait]) -> dict[str, Any]:
        """The keyword arguments that `fit_greml` and `fit_moments` share."""
        return {
            "method": self.name,
            "prevalence": self.prevalence if any(trait.binary for trait in traits) else None,
            "counted": len(self.model.names),
            "probing": self.probing if isinstance(grms[0], ImplicitGrm) else None,
        }


def _by_reml(job: Job, grms: Sequence[AnyGrm], traits: list[Trait]) -> Sequence[Heritability]:
    return fit_greml(
        grms,
        traits,
        reml_constrain=job.reml_constrain,
        curve=job.profile,
        # Bounds would give the likelihood a maximum too, but they bias the total upwards.
        stand_in=job.reml_constrain is None and len(grms) > 1,
        **job.options(grms, traits),
    )


def _by_moments(job: Job, grms: Sequence[AnyGrm], traits: list[Trait]) -> Sequence[Heritability]:
    return fit_moments(grms, traits, **job.options(grms, traits))


GREML = Method(_by_reml, reml_bytes, is_reml=True)

METHODS = {
    "greml": GREML,
    "threshold": replace(GREML, with_relatives=True),
    "he": Method(_by_moments, moments_bytes),
    "pcgc": Method(_by_moments, moments_bytes),
}
"""The name of any heritability model is a method too: GREML under that model."""

SUMMARY_METHODS = ("ldsc", "sumher")
"""These take summary statistics in place of the traits' values."""

ALL = (
    *("greml-sc", "greml-ms", "greml-ldms-r", "greml-ldms-i"),
    *("ldak", "ldak-thin", "ldak-ms", "ldak-thin-ms", "threshold"),
)


def method_of(name: str) -> Method:
    return METHODS.get(name) or replace(GREML, model=name)


def method_names(
    method: str | Sequence[str] | None, sumstats: bool
) -> tuple[list[str] | None, list[str]]:
    """From a list such as ``"all,he"``: the methods on genotypes, or None for the default; and
    those on summary statistics, which are both unless one is named."""
    if method is None:
        return None, [*SUMMARY_METHODS] * sumstats
    words = [
        word.strip().lower() for word in (method.split(",") if isinstance(method, str) else method)
    ]
    names = dict.fromkeys(name for word in words for name in (ALL if word == "all" else [word]))
    for name in names or [""]:
        if name not in (known := (*MODELS, *METHODS, *SUMMARY_METHODS)):
            raise InputError(f"There is no method '{name}'. Choose all, or: {', '.join(known)}.")
    summary = [name for name in names if name in SUMMARY_METHODS]
    if summary and not sumstats:
        raise InputError(f"{summary[0]} needs --sumstats, such as daskh2 gwas writes.")
    return [name for name in names if name not in summary], summary or [*SUMMARY_METHODS] * sumstats


def default_method(trait: Trait, prevalence: float | None, own_model: bool) -> str:
    """REML, unless cases are so oversampled that it would be biased."""
    is_disease = trait.binary and not trait.problem
    if prevalence and is_disease and trait.values.mean() > OVERSAMPLED * prevalence:
        return "pcgc"
    return "greml" if own_model else "greml-sc"
