"""What the analyses of polygenic scores return."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import polars as pl

from daskh2.messages import log
from daskh2.results import Results


@dataclass(kw_only=True)
class ScoreRecord:
    shown_by: ClassVar[str] = "daskh2.report.scores:sections"
    columns: ClassVar[str]

    def row(self) -> dict[str, Any]:
        """The columns that apply."""
        values = {name: getattr(self, name) for name in self.columns.split()}
        return {name: value for name, value in values.items() if value is not None}


@dataclass(kw_only=True)
class Candidate(ScoreRecord):
    """One of the settings among which a method chooses."""

    columns = "setting n_variants tuning_r2 z_added chosen"

    setting: str
    n_variants: int
    threshold: float | None = None
    tuning_r2: float | None = None
    """In the samples that made the choice, and so too high for the one chosen."""
    z_added: float | None = None
    """The test, in those samples, of the variants that this threshold adds; `avengeme` takes it."""
    chosen: bool = False


@dataclass(kw_only=True)
class Fit(ScoreRecord):
    """How a score's weights came about. What a method does not estimate is None."""

    columns = "method trait setting n_variants h2 n_causal rhat converged file"

    method: str
    trait: str
    setting: str | None = None
    chosen_by: str | None = None
    n_variants: int = 0
    """Those with a weight that is not zero."""
    h2: float | None = None
    n_causal: float | None = None
    rhat: float | None = None
    """Gelman and Rubin's ratio for h2."""
    converged: bool = True
    file: str | None = None
    flags: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class Score(ScoreRecord):
    """One set of weights, applied to a cohort."""

    columns = "score n n_variants n_used mean sd"

    score: str
    n: int
    n_variants: int
    """Those with a weight that is not zero."""
    n_used: int
    mean: float = math.nan
    sd: float = math.nan
    dropped_variants: dict[str, int]
    flags: list[str]


@dataclass(kw_only=True)
class Accuracy(ScoreRecord):
    """How well a score predicts a trait. The measures for a disease are None for other traits."""

    columns = "score trait n r2 ci_low ci_high p_value nagelkerke_r2 liability_r2 auc auc_se"

    score: str
    trait: str
    n: int
    r2: float = math.nan
    """Incremental: the linear R2 with the score and covariates, less that with the covariates."""
    ci_low: float = math.nan
    ci_high: float = math.nan
    p_value: float = math.nan
    correlation: float = math.nan
    """The root of ``r2``, with the sign of the score's effect."""
    covariates_r2: float = math.nan
    covariates: list[str] = field(default_factory=list)
    n_cases: int | None = None
    nagelkerke_r2: float | None = None
    """Against the logistic model with the covariates."""
    prevalence: float | None = None
    liability_r2: float | None = None
    liability_ci: list[float] | None = None
    auc: float | None = None
    """Of the score alone."""
    auc_se: float | None = None
    deciles: dict[str, list[float]] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    dropped_samples: dict[str, list[str]] = field(default_factory=dict)


class ScoreResults(Results[Any]):
    """Records, with the tables that go with them."""

    weights: pl.DataFrame | None = None
    scores: pl.DataFrame | None = None
    """``FID``, ``IID`` and a column for each score."""

    def warned(self) -> "ScoreResults":
        """These results, after logging each flag once."""
        for flag in dict.fromkeys(flag for each in self for flag in getattr(each, "flags", ())):
            log.warning(flag)
        return self
