"""Fits that only multiply by the genotypes, in memory that grows with the samples, not the pairs."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

from threadpoolctl import threadpool_limits

from daskh2 import runtime
from daskh2.errors import InputError
from daskh2.estimators.implicit import Array, ImplicitGrm
from daskh2.estimators.relatedness import Relatives
from daskh2.io.resume import remembered
from daskh2.io.traits.phenotypes import alike
from daskh2.protocols.heritability.methods import CLOSE_RELATIVES, Job
from daskh2.protocols.heritability.relationships import kinship_model
from daskh2.protocols.heritability.solvers.implicit_grms import ImplicitGrms, SparseTerm
from daskh2.protocols.heritability.solvers.screening import Screening
from daskh2.protocols.heritability.study import Study
from daskh2.reductions.blocks import resident_bytes
from daskh2.results import Heritability

_BYTES_PER_SAMPLE, _BYTES_PER_VARIANT = 1000, 600
"""Of IDs, counts, covariates and models."""


class MatrixFreeSolver:
    name = "matrix-free"

    def __init__(self, study: Study, jobs: Sequence[Job]) -> None:
        self.study, cohort, rows, sizes = study, study.cohort, study.rows, study.cohort.ds.sizes
        self._held = resident_bytes(cohort.ds) + _BYTES_PER_VARIANT * sizes["variants"]
        self._held += (_BYTES_PER_SAMPLE + 16 * len(jobs[0].traits)) * sizes["samples"]
        self._screening = Screening(cohort, rows, study.dc, self._held)
        for job in jobs:
            name = f"Fitting {job.n_components} component(s) to {len(rows):,} samples"
            runtime.require_memory(self._held + self._needs(job), name)

    def relatives(self, cutoff: float | None) -> Relatives:
        return self._screening.relatives(cutoff)

    def fit(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, list[Heritability]]]:
        for job in jobs:
            # Between passes BLAS has little to do, and its idle threads would spin on the cores.
            with threadpool_limits(1):
                records = remembered(["matrix-free", job.name], partial(self._fit, job))
            yield job, records

    def _fit(self, job: Job) -> list[Heritability]:
        close = None if job.threshold is None else self._close_pairs(job.threshold)
        study, held = self.study, self._held + self._needs(job)
        room = runtime.spare_memory(held) / 2
        reused = job.method.is_reml or len(alike(job.traits)) > 2
        maker = ImplicitGrms(study.cohort, study.rows, study.dc, room, held, reused)
        grms, kinship = maker.of(job.model), kinship_model(study.cohort)
        if job.dominance:
            grms += maker.of(job.dominance)
        whole, size = cache(lambda: maker.whole(kinship)), int(kinship.sizes()[0])
        for name, levels in job.environments.items():
            grms.append(ImplicitGrm(f"gxe:{name}", size, whole().within(levels), 0, room))
        relatives = None
        if close:
            term = SparseTerm.of(*close, whole().diagonals[0])
            relatives = close[0], ImplicitGrm(CLOSE_RELATIVES, size, term, 0, room)
        return job.run(grms, relatives)

    def _close_pairs(self, threshold: float) -> tuple[Relatives, Array]:
        pairs = self.study.kinship or self.relatives(threshold)
        entries = self._screening.entries(pairs)
        close = entries > threshold
        return Relatives(pairs.first[close], pairs.second[close], threshold), entries[close]

    def _needs(self, job: Job) -> float:
        """The bytes that the estimator keeps between passes."""
        if not job.method.implicit_bytes:
            raise InputError(f"{job.name} needs the GRMs' entries, and so --solver exact.")
        groups = alike(job.traits)
        covariates = max(
            (job.traits[each[0]].design().matrix.shape[1] for each in groups), default=1
        )
        sizes = job.n_components, max(map(len, groups), default=1), covariates
        return job.method.implicit_bytes(len(self.study.rows), *sizes, job.probing.count)
