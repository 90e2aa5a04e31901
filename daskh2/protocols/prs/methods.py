"""The methods of `prs`. Each gives candidate effects, and its own choice among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.estimators.prs import chains
from daskh2.estimators.prs.chains import Chain, Shares
from daskh2.estimators.prs.evidence import Summary
from daskh2.estimators.prs.thresholds import THRESHOLDS, expected_signal, promising
from daskh2.protocols.ld.ld_source import Window
from daskh2.protocols.prs.job import Job, facts_of, sent
from daskh2.reductions.scheduling import compute, task

GRID_P = np.geomspace(1e-5, 1, 21)
GRID_H2 = (0.3, 0.7, 1.0, 1.4)

_FRACTIONS = ("clump_r2", "thresholds", "h2", "ld_shrink", "grid_p")


@dataclass(frozen=True)
class Candidates:
    effects: NDArray[np.floating]
    """Standardised: variants by candidates."""
    labels: list[str]
    facts: list[dict[str, Any]]
    """For each candidate, fields of its `Fit`."""
    choice: int = 0
    """What is taken without a cohort to tune in."""
    chosen_by: str | None = None
    thresholds: Sequence[float] | None = None


def clump_and_threshold(job: Job) -> Candidates:
    source, z = job.training.source, job.training.z
    thresholds = sorted(set(job.settings.get("thresholds", THRESHOLDS)))
    r2 = job.details["clump_r2"] = job.settings.get("clump_r2", 0.1)
    limits = np.array([-NormalDist().inv_cdf(max(p / 2, 5e-324)) for p in thresholds])
    order = np.argsort(-np.abs(z), kind="stable")[: np.sum(np.abs(z) >= limits[-1])]
    claimant = source.clump(order, source.stops(job.window(Window(250))), r2)
    if not len(index := np.flatnonzero(claimant == np.arange(len(z)))):
        raise InputError(f"No variant of {job.training.gwas.path} has P below {thresholds[-1]:g}.")
    passing = np.abs(z[index]) >= limits[:, None]
    effects = np.zeros((len(limits), len(z)))
    effects[:, index] = job.training.marginal[index] * passing
    return Candidates(
        effects.T,
        [f"p{threshold:g}" for threshold in thresholds],
        [{} for _ in thresholds],
        promising(z[index], expected_signal(z)[index], passing.T),
        "the accuracy expected from the GWAS's own Z scores",
        thresholds,
    )


def sblup(job: Job) -> Candidates:
    h2, shares, _ = job.regression
    return Candidates(job.summary.ridge(h2 * shares / len(shares))[:, None], [""], [{"h2": h2}])


def ldpred2_auto(job: Job) -> Candidates:
    """Chains that explain clearly less than the best are dropped, as those astray do."""
    variance = job.training.source["variance"] if job.model is None else None
    shares = Shares(job.regression.shares, variance)
    found = _auto_chains(job, shares, job.settings.get("chains", 30), 500, 200)
    summary = sent(job.summary)
    tasks = [task(Summary.fitted_range, summary, chain.effects) for chain in found]
    ranges = compute(tasks, "Comparing chains")
    least = 0.95 * np.quantile(ranges, 0.95)
    kept = [chain for chain, spread in zip(found, ranges) if spread >= least]
    job.details["chains_kept"] = len(kept)
    return _single(chains.pooled(kept))


def ldpred2_grid(job: Job) -> Candidates:
    h2, shares = job.regression.h2, Shares(job.regression.shares)
    factors = (1.0,) if job.settings.get("h2") else GRID_H2
    grid = [
        chains.Fixed(p, level, job.settings.get("sparse", False))
        for level in sorted({min(h2 * factor, 1) for factor in factors})
        for p in job.settings.get("grid_p", GRID_P.tolist())
    ]
    distance = np.zeros(len(grid))
    if len(grid) > 1:
        pilot = chains.pooled(_auto_chains(job, shares, 4, 200, 100))
        aim = np.maximum([pilot.n_causal.mean() / len(shares.values), pilot.h2.mean()], 1e-6)
        distance = np.sum(np.log([[point.p, point.h2] / aim for point in grid]) ** 2, axis=1)
    tried = np.arange(len(grid)) if job.whole_grid else np.array([distance.argmin()])
    found = job.sample(shares, [grid[index] for index in tried], 50, 100, needed=0)
    kept = {index: chain for index, chain in zip(tried, found) if chain is not None}
    return Candidates(
        np.column_stack([chain.effects for chain in kept.values()]),
        [f"p{grid[index].p:.3g}_h{grid[index].h2:.3g}" for index in kept],
        [facts_of(chain) for chain in kept.values()],
        int(distance[list(kept)].argmin()),
        "nearness to the p and h2 of a short run of ldpred2-auto" if len(grid) > 1 else None,
    )


def sbayesr(job: Job) -> Candidates:
    h2, shares, _ = job.regression
    priors = [
        chains.BayesR(h2 * factor)
        for factor in np.linspace(0.5, 1.5, job.settings.get("chains", 4))
    ]
    found = job.sample(Shares(shares), priors, 1000, 1000, needed=0.5)
    return _single(chains.pooled([*filter(None, found)]))


def _auto_chains(job: Job, shares: Shares, count: int, burn_in: int, sweeps: int) -> list[Chain]:
    h2, mean_ld = job.regression.h2, float(job.regression.ld_scores.mean())
    priors = [chains.Auto(p, h2, mean_ld) for p in np.geomspace(0.2, 1e-4, count)]
    return [*filter(None, job.sample(shares, priors, burn_in, sweeps, needed=0.5))]


def _single(chain: Chain) -> Candidates:
    return Candidates(chain.effects[:, None], [""], [facts_of(chain)])


class Method(NamedTuple):
    run: Callable[[Job], Candidates]
    settings: str
    """Those that it takes, besides the window."""


_JOINT = "h2 ld_shrink raw_ld model"

METHODS = {
    "ct": Method(clump_and_threshold, "clump_r2 thresholds"),
    "sblup": Method(sblup, _JOINT),
    "ldpred2-grid": Method(ldpred2_grid, f"{_JOINT} burn_in sweeps grid_p sparse"),
    "ldpred2-auto": Method(ldpred2_auto, f"{_JOINT} burn_in sweeps chains"),
    "sbayesr": Method(sbayesr, f"{_JOINT} burn_in sweeps chains"),
}


def check_settings(method: str, settings: dict[str, Any]) -> None:
    if method not in METHODS:
        raise InputError(f"There is no method '{method}'. The methods are: {', '.join(METHODS)}.")
    for name in [name for name, value in settings.items() if value is not None]:
        flag, values = f"--{name.replace('_', '-')}", np.ravel(settings[name])
        if name not in METHODS[method].settings.split() and not name.startswith("window"):
            raise InputError(f"{flag} does not apply to --method {method}.")
        if name in _FRACTIONS and not (len(values) and np.all((values > 0) & (values <= 1))):
            raise InputError(f"{flag} must be above 0 and at most 1, not {settings[name]}.")
