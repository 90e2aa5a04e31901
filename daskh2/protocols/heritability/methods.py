"""The methods of `daskh2.h2` by name, and what each asks a solver to fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.estimators.relatedness import Relatives
from daskh2.io.traits.phenotypes import Trait
from daskh2.model import Model

Estimator = Literal["reml", "he", "pcgc"]

OVERSAMPLED = 2
"""Cases this many times commoner than in the population call for PCGC."""


@dataclass(frozen=True)
class Method:
    model: str | None
    """The name of its heritability model; None if the user may choose one."""
    estimator: Estimator = "reml"
    with_relatives: bool = False
    """Keep every sample, and give close pairs a component of their own."""


_NINE = {
    name: Method(name)
    for name in (
        *("greml-sc", "greml-ms", "greml-ldms-r", "greml-ldms-i"),
        *("ldak", "ldak-thin", "ldak-ms", "ldak-thin-ms"),
    )
} | {"threshold": Method(None, with_relatives=True)}

METHODS = _NINE | {"greml": Method(None), "he": Method(None, "he"), "pcgc": Method(None, "pcgc")}
SUMMARY_METHODS = ("ldsc", "sumher")
"""These take summary statistics in place of the traits' values."""


@dataclass(frozen=True)
class Job:
    """One method's fit. Its components are those of ``model``, which make up h2, and then those of
    ``dominance``, ``environments`` and ``threshold``."""

    method: str
    estimator: Estimator
    traits: list[Trait]
    model: Model
    dominance: Model | None
    environments: dict[str, NDArray[np.float64]]
    """Each gives a copy of the GRM in which samples of different levels are unrelated."""
    threshold: float | None
    """Gives a copy of the GRM without the entries up to this."""
    profiled: bool = True
    """Whether `Settings.profile` applies to it."""

    @property
    def n_components(self) -> int:
        extras = bool(self.dominance) + len(self.environments) + (self.threshold is not None)
        return len(self.model.names) + extras


@dataclass(frozen=True)
class Settings:
    """The options of `daskh2.h2` that solvers need."""

    prevalence: float | None
    reml_constrain: bool | None
    dc: int | None
    profile: bool
    probes: int | None = None
    seed: int = 0
    listed: Relatives | None = None
    """The only pairs that may be close, from a kinship table."""


def method_names(method: str | Sequence[str]) -> list[str]:
    """The methods in a list such as ``"all,he"``."""
    words = method.split(",") if isinstance(method, str) else method
    words = [word.strip().lower() for word in words]
    names = [name for word in words for name in (_NINE if word == "all" else [word])]
    for name in names or [""]:
        if name not in (known := (*METHODS, *SUMMARY_METHODS)):
            raise InputError(f"There is no method '{name}'. Choose all, or: {', '.join(known)}.")
    return list(dict.fromkeys(names))


def split_methods(names: list[str] | None, sumstats: bool) -> tuple[list[str] | None, list[str]]:
    """The methods on genotypes, and those on summary statistics: both, unless one is named."""
    summary = [name for name in names or () if name in SUMMARY_METHODS]
    if summary and not sumstats:
        raise InputError(f"{summary[0]} needs --sumstats, such as daskh2 gwas writes.")
    others = names and [name for name in names if name not in summary]
    return others, summary or [*SUMMARY_METHODS] * sumstats


def default_method(trait: Trait, prevalence: float | None, own_model: bool) -> str:
    """REML, unless cases are so oversampled that it would be biased."""
    is_disease = trait.binary and not trait.problem
    if prevalence and is_disease and trait.values.mean() > OVERSAMPLED * prevalence:
        return "pcgc"
    return "greml" if own_model else "greml-sc"
