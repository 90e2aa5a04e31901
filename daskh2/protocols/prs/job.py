"""What the methods of `prs` share: their settings, a prior, LD, and the running of chains."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypedDict

import numpy as np

from daskh2.errors import InputError
from daskh2.estimators.prs import chains
from daskh2.estimators.prs.chains import Chain, Prior, Shares
from daskh2.estimators.prs.evidence import Evidence, Summary
from daskh2.messages import log
from daskh2.model import Model
from daskh2.protocols.ld.ld_source import Window
from daskh2.protocols.prs.training import (
    Regression,
    Training,
    expected_heritability,
    ld_rows,
    precision,
    regressed,
    require_room_for_ld,
    usual_window,
)
from daskh2.reductions.scheduling import compute, on_cluster, task, workers

_SHRINK = 0.95
_FALLBACK_SHRINKS = (0.9, 0.8, 0.6, 0.4)
_H2_RANGE = 0.01, 1.0
_SMALL_PANEL = 300


class Settings(TypedDict, total=False):
    """The keyword arguments that belong to methods; `prs` describes them."""

    window_kb: float | None
    window_cm: float | None
    window_variants: int | None
    clump_r2: float
    thresholds: Sequence[float]
    h2: float | None
    ld_shrink: float
    raw_ld: bool
    grid_p: Sequence[float]
    sparse: bool
    chains: int
    burn_in: int
    sweeps: int


@dataclass
class Job:
    training: Training
    model: Model | None
    settings: Settings
    seed: int
    whole_grid: bool
    """Whether candidates are wanted that the method would not choose itself."""
    flags: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    held: int = 0
    """The bytes that a joint fit keeps."""

    def window(self, usual: Window) -> Window:
        given: Any = [self.settings.get(f"window_{unit}") for unit in ("kb", "cm", "variants")]
        window = usual.unless(*given)
        self.details["window"] = str(window)
        return window

    @cached_property
    def ld_window(self) -> Window:
        """LD that cannot be held is refused here, before any of it is computed."""
        source = self.training.source
        window = self.window(usual_window(source))
        vectors = 20 * workers() + 3 * self.settings.get("chains", 30) + 200 * self.whole_grid
        self.held = require_room_for_ld(source, window, vectors)
        return window

    @cached_property
    def regression(self) -> Regression:
        """With an h2 that can serve as a prior."""
        training, source, model = self.training, self.training.source, self.model
        expected = expected_heritability(model, source) if model else np.ones((len(source), 1))
        found = regressed(source, self.ld_window, training.z, training.n, expected)
        self.details["ldsc_h2"] = found.h2
        h2 = self.settings.get("h2") or float(np.clip(found.h2, *_H2_RANGE))
        if h2 not in (found.h2, self.settings.get("h2")):
            self.flags.append(
                f"LD score regression gives an h2 of {found.h2:.3g}; {h2:g} was assumed."
            )
        return found._replace(h2=h2)

    @cached_property
    def unshrunk(self) -> Summary:
        training, raw = self.training, self.settings.get("raw_ld", False)
        if (size := training.source.n_samples) < _SMALL_PANEL:
            self.flags.append(
                f"A panel of {size} samples gives noisy LD; 1,000 would predict better."
            )
        n = training.n if raw else precision(training, self.ld_window, self.regression.ld_scores)
        ld = ld_rows(training.source, self.ld_window, not raw, self.held)
        return Summary(training.marginal, n, ld)

    @property
    def shrink(self) -> float:
        """What every correlation is multiplied by."""
        return self.details.setdefault("ld_shrink", self.settings.get("ld_shrink", _SHRINK))

    @property
    def summary(self) -> Summary:
        ld = self.unshrunk.ld
        return replace(self.unshrunk, ld=ld._replace(scale=ld.scale * self.shrink))

    def sample(
        self, shares: Shares, priors: Sequence[Prior], burn_in: int, sweeps: int, needed: float
    ) -> list[Chain | None]:
        """A chain for each prior. LD is shrunk further until the share ``needed`` do not diverge."""
        lengths = self.settings.get("burn_in", burn_in), self.settings.get("sweeps", sweeps)
        first = self.shrink
        for shrink in [first, *(each for each in _FALLBACK_SHRINKS if each < first)]:
            self.details["ld_shrink"] = shrink
            found = run_chains(self.summary, shares, priors, *lengths, self.seed)
            lost = sum(chain is None for chain in found)
            if len(found) - lost >= max(needed * len(found), 1):
                self.details |= dict(
                    zip(("burn_in", "sweeps"), lengths), chains=len(found), chains_diverged=lost
                )
                if shrink != first:
                    self.flags.append(
                        f"Chains diverged until the panel's correlations were multiplied by {shrink:g}. "
                        "The panel fits this GWAS poorly, so a better one would give a better score."
                    )
                return found
            log.info(f"{lost} of {len(found)} chains diverged with correlations times {shrink:g}.")
        raise InputError(
            f"The chains diverged, so there are no weights. {self.training.source.name} is too small "
            f"or too unlike the samples of {self.training.gwas.path}, or that file's N or alleles "
            "are wrong. --method ct does not depend on them so closely."
        )


def run_chains(
    evidence: Evidence,
    shares: Shares,
    priors: Sequence[Prior],
    burn_in: int,
    sweeps: int,
    seed: int,
) -> list[Chain | None]:
    """One task each. A chain's random numbers depend on the seed and its prior alone."""
    if burn_in < 0 or sweeps < 4 or seed < 0 or not priors:
        raise InputError(
            "A sampler needs a chain, 4 sweeps, and a burn-in and seed that are not negative."
        )
    shared = sent(evidence), sent(shares)
    tasks = [
        task(chains.run_chain, *shared, prior, burn_in, sweeps, [seed, index])
        for index, prior in enumerate(priors)
    ]
    return compute(tasks, "Sampling")


def sent(value: Any) -> Any:
    """``value`` as an argument of many tasks: on a cluster, a task of its own is sent only once."""
    return task(lambda: value) if on_cluster() else value


def facts_of(chain: Chain) -> dict[str, Any]:
    rhat = chains.split_rhat(chain.h2)
    means = {"h2": float(chain.h2.mean()), "n_causal": float(chain.n_causal.mean())}
    return means | {"rhat": rhat, "converged": rhat < chains.MOST_RHAT}
