"""Fits on GRMs held in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, hstack

from daskh2 import runtime
from daskh2.estimators.relatedness import Relatives, close_pairs, likely_relatives, spread_of
from daskh2.io.relatedness.kinship import Kinship
from daskh2.io.resume import remembered
from daskh2.io.triangle import Grm, triangle_places
from daskh2.model import Model
from daskh2.protocols.heritability.methods import CLOSE_RELATIVES, Job
from daskh2.protocols.heritability.relationships import cohort_grms, grm_bytes, kinship_model
from daskh2.protocols.heritability.study import Study
from daskh2.results import Heritability, Histogram


def exact_bytes(n_samples: int, jobs: Sequence[Job]) -> int:
    """The least memory that the largest job needs: its GRMs, the plain one, and REML's square."""
    return max(grm_bytes(n_samples, job.n_components + 1 + 2 * job.method.is_reml) for job in jobs)


class ExactSolver:
    name = "exact"

    def __init__(self, study: Study, jobs: Sequence[Job]) -> None:
        self.study, self.cohort, self.rows = study, study.cohort, study.rows
        self.kinship = kinship_model(study.cohort)
        job = f"The exact solver for {len(self.rows):,} samples"
        runtime.require_memory(exact_bytes(len(self.rows), jobs), job, "use --solver matrix-free")
        groups = sorted(self._groups(jobs), key=lambda group: not self._joins_whole(group))
        self._order = [[job.name for job in group] for group in groups]
        self._early = [job.model for job in groups[0] if self._joins_whole(groups[0])]
        """Models whose GRMs are made with the plain one, if that is needed before any fit."""
        self._made: list[list[Grm]] = []

    def relatives(self, cutoff: float | None) -> Relatives:
        return likely_relatives(self._whole) if cutoff is None else close_pairs(self._whole, cutoff)

    def spread(self) -> Histogram:
        return spread_of(self._whole)

    def fit(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, list[Heritability]]]:
        by_name, self._early = {job.name: job for job in jobs}, []
        for names in self._order:
            group = [by_name[name] for name in names]
            records = remembered(["exact", names], partial(self._fit_together, group))
            self._made.clear()
            yield from zip(group, records)

    def _fit_together(self, jobs: Sequence[Job]) -> list[list[Heritability]]:
        if self._is_whole(jobs[0].model):
            return [self._fit(jobs[0], [replace(self._whole, name=jobs[0].model.names[0])])]
        grms = self._made or self._grms([job.model for job in jobs])
        return [self._fit(job, grms.pop(0)) for job in jobs]

    @cached_property
    def _whole(self) -> Grm:
        (whole,), *self._made = self._grms([self.kinship, *self._early])
        return whole

    def _joins_whole(self, group: Sequence[Job]) -> bool:
        """Whether a group's GRMs can come of the plain one's pass, and wait while PCA runs."""
        size = grm_bytes(len(self.rows), 1 + sum(len(job.model.names) for job in group))
        alike = group[0].model.weighs_like(self.kinship) and not self._is_whole(group[0].model)
        return alike and size < runtime.spare_memory() / 4

    def _groups(self, jobs: Sequence[Job]) -> list[list[Job]]:
        """Jobs whose GRMs come of one pass, because each one's components are sums of another's."""
        groups: list[list[Job]] = []
        spare = runtime.spare_memory(exact_bytes(len(self.rows), jobs))
        for job in jobs:
            for group in groups:
                sizes = [len(each.model.names) for each in (*group, job)]
                fits = grm_bytes(len(self.rows), sum(sizes) - max(sizes)) < spare / 2
                if fits and all(self._nested(job.model, other.model) for other in group):
                    group.append(job)
                    break
            else:
                groups.append([job])
        return groups

    def _nested(self, one: Model, other: Model) -> bool:
        if not one.weighs_like(other) or self._is_whole(one) or self._is_whole(other):
            return False
        coarse, fine = sorted((one, other), key=lambda model: len(model.names))
        return (fine.members.T @ coarse.members).nnz <= len(fine.names)

    def _is_whole(self, model: Model) -> bool:
        same_shape = model.weighs_like(self.kinship) and len(model.names) == 1
        return same_shape and not (model.members != self.kinship.members).nnz

    def _grms(self, models: Sequence[Model]) -> list[list[Grm]]:
        names = tuple(name for model in models for name in model.names)
        joined = replace(
            models[0], names=names, members=csc_array(hstack([m.members for m in models]))
        )
        held = grm_bytes(len(self.rows)) * (models[0] is not self.kinship)
        grms = iter(cohort_grms(self.cohort, joined, self.rows, dc=self.study.dc, held=held))
        return [[next(grms) for _ in model.names] for model in models]

    def _fit(self, job: Job, grms: list[Grm]) -> list[Heritability]:
        if job.dominance:
            held = grm_bytes(len(self.rows), len(grms) + 1)
            grms += cohort_grms(self.cohort, job.dominance, self.rows, held=held)
        grms += [_within_levels(self._whole, *each) for each in job.environments.items()]
        if job.threshold is None:
            return job.run(grms)
        return job.run(grms, _above(self._whole, job.threshold, self.study.kinship))


def _within_levels(grm: Grm, name: str, levels: NDArray[np.float64]) -> Grm:
    masked = replace(grm, name=f"gxe:{name}", values=grm.values.copy())
    for index, level in enumerate(levels):
        masked.row(index)[levels[: index + 1] != level] = 0
    return masked


def _above(grm: Grm, threshold: float, listed: Kinship | None) -> tuple[Relatives, Grm]:
    """The close pairs, of all or of those ``listed``, and the GRM without the others."""
    pairs, everyone = listed or close_pairs(grm, threshold), np.arange(len(grm.samples))
    first, second = np.append(pairs.first, everyone), np.append(pairs.second, everyone)
    places = triangle_places(first, second)
    close, values = grm.values[places] > threshold, np.zeros_like(grm.values)
    values[places[close]] = grm.values[places[close]]
    close &= first != second
    relatives = Relatives(first[close], second[close], threshold)
    return relatives, replace(grm, name=CLOSE_RELATIVES, values=values)
