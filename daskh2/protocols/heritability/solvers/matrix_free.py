"""Fits that only multiply by the genotypes, in memory that grows with the samples, not the pairs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from daskh2 import runtime
from daskh2.estimators.implicit import (
    ALLOWED_SHARE,
    Array,
    ImplicitGrm,
    ImplicitStack,
    Probing,
)
from daskh2.estimators.moments.pcgc import Status
from daskh2.estimators.moments.stochastic import fit_random_he, fit_random_pcgc, moments_bytes
from daskh2.estimators.relatedness import Relatives
from daskh2.estimators.reml.problem import Fit, Request
from daskh2.estimators.reml.stochastic import fit_random_reml, reml_bytes
from daskh2.io.resume import remembered
from daskh2.io.sources import Index
from daskh2.io.traits.phenotypes import alike
from daskh2.messages import log
from daskh2.protocols.cohort import Cohort
from daskh2.protocols.heritability.fits.greml import report_flags
from daskh2.protocols.heritability.fits.moments import Fits
from daskh2.protocols.heritability.fitting import CLOSE_RELATIVES, fit_job
from daskh2.protocols.heritability.methods import Job, Settings
from daskh2.protocols.heritability.relationships import kinship_model
from daskh2.protocols.heritability.solvers.implicit_grms import ImplicitGrms, SparseTerm
from daskh2.protocols.heritability.solvers.screening import Screening
from daskh2.reductions.blocks import resident_bytes
from daskh2.results import Heritability

_BYTES_PER_SAMPLE, _BYTES_PER_VARIANT = 1000, 600
"""Of IDs, counts, covariates and models."""


class MatrixFreeSolver:
    def __init__(
        self, cohort: Cohort, rows: Index, jobs: Sequence[Job], settings: Settings
    ) -> None:
        self.cohort, self.rows, self.settings = cohort, rows, settings
        self._probing, sizes = Probing(settings.probes, settings.seed), cohort.ds.sizes
        self._held = resident_bytes(cohort.ds) + _BYTES_PER_VARIANT * sizes["variants"]
        self._held += (_BYTES_PER_SAMPLE + 16 * len(jobs[0].traits)) * sizes["samples"]
        self._screening = Screening(cohort, rows, settings.dc, self._held)
        for job in jobs:
            name = f"Fitting {job.n_components} component(s) to {len(rows):,} samples"
            runtime.require_memory(self._held + self._needs(job), name)

    def relatives(self, cutoff: float | None) -> Relatives:
        return self._screening.relatives(cutoff)

    def fit(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, list[Heritability]]]:
        for job in jobs:
            # Between passes BLAS has little to do, and its idle threads would spin on the cores.
            with threadpool_limits(1):
                records = remembered(["matrix-free", job.method], partial(self._fit, job))
            _report(records)
            yield job, records

    def _fit(self, job: Job) -> list[Heritability]:
        close = None if job.threshold is None else self._close_pairs(job.threshold)
        held = self._held + self._needs(job)
        room = runtime.spare_memory(held) / 2
        reused = job.estimator == "reml" or len(alike(job.traits)) > 2
        maker = ImplicitGrms(self.cohort, self.rows, self.settings.dc, room, held, reused)
        grms, kinship = maker.of(job.model), kinship_model(self.cohort)
        if job.dominance:
            grms += maker.of(job.dominance)
        whole, size = cache(lambda: maker.whole(kinship)), int(kinship.sizes()[0])
        for name, levels in job.environments.items():
            grms.append(ImplicitGrm(f"gxe:{name}", size, whole().within(levels), 0))
        relatives = None
        if close:
            term = SparseTerm.of(*close, whole().diagonals[0])
            relatives = close[0], ImplicitGrm(CLOSE_RELATIVES, size, term, 0)
        solver = _Estimators(
            room, self._probing, np.arange(job.n_components) < len(job.model.names)
        )
        return fit_job(job, self.settings, grms, relatives, solver.reml, solver.moments)

    def _close_pairs(self, threshold: float) -> tuple[Relatives, Array]:
        pairs = self.settings.listed or self.relatives(threshold)
        entries = self._screening.entries(pairs)
        close = entries > threshold
        return Relatives(pairs.first[close], pairs.second[close], threshold), entries[close]

    def _needs(self, job: Job) -> float:
        """The bytes that the estimator keeps between passes."""
        groups = alike(job.traits)
        covariates = max(job.traits[group[0]].design().matrix.shape[1] for group in groups)
        sizes = job.n_components, max(map(len, groups)), covariates
        size = reml_bytes if job.estimator == "reml" else moments_bytes
        return size(len(self.rows), *sizes, self._probing.count)


@dataclass(frozen=True)
class _Estimators:
    """The matrix-free estimators, as `fit_greml` and `fit_moments` call them."""

    room: float
    probing: Probing
    counted: NDArray[np.bool_]

    def reml(
        self,
        grms: Sequence[ImplicitGrm],
        rows: Index,
        traits: Array,
        design: Array,
        request: Request,
        tick: Callable[[], object],
    ) -> Iterator[Fit]:
        stack = ImplicitStack(grms, rows, self.room, tick)
        return fit_random_reml(stack, traits, design, request, self.probing)

    def moments(
        self,
        grms: Sequence[ImplicitGrm],
        rows: Index,
        values: Sequence[Array],
        design: Array,
        statuses: Sequence[Status],
    ) -> Fits:
        common = ImplicitStack(grms, rows, self.room), self.counted[: len(grms)], self.probing
        if statuses:
            return (fit_random_pcgc(status, *common) for status in statuses)
        return fit_random_he(np.array(values), design, *common)


def _report(records: list[Heritability]) -> None:
    """Say how much is left to chance, and flag the records in which that is too much."""
    fitted = [record for record in records if record.converged and record.se > 0]
    shares = [record.details["monte_carlo_error"] / record.se for record in fitted]
    if not fitted:
        return
    worst = fitted[np.argmax(shares)]
    log.info(
        f"{worst.method}: the Monte Carlo error of h2 is {'at most ' * (len(fitted) > 1)}"
        f"{max(shares):.0%} of its SE, with {worst.details['probes']} probes."
    )
    flag = "The Monte Carlo error is over a fifth of the SE; raise --probes."
    noisy = [record for record, share in zip(fitted, shares) if share > ALLOWED_SHARE]
    report_flags([replace(record, flags=[flag]) for record in noisy])
    for record in noisy:
        record.flags.append(flag)
