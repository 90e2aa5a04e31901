"""The methods of one `daskh2.h2` run, fitted on the same samples and covariates."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskh2.estimators.enrichment import enrichment
from daskh2.estimators.relatedness import Relatives
from daskh2.io import dataset
from daskh2.io.atomic import StrPath
from daskh2.io.relatedness.hsq import write_hsq
from daskh2.io.relatedness.kinship import Kinship
from daskh2.io.resume import remembered, resumable
from daskh2.messages import log
from daskh2.protocols.cohort import Cohort, fingerprint
from daskh2.protocols.heritability.grms import listed_relatives, without_relatives
from daskh2.protocols.heritability.methods import (
    Job,
    Settings,
)
from daskh2.protocols.heritability.solvers.choice import Solver, choose_solver
from daskh2.protocols.heritability.solvers.exact import ExactSolver
from daskh2.protocols.heritability.solvers.screening import Screening
from daskh2.protocols.heritability.study import Study
from daskh2.results import Heritability


@dataclass(frozen=True)
class Comparison:
    study: Study
    jobs: list[Job]
    chosen: dict[str, list[int]]
    """For each method, the positions of its traits in the study."""
    settings: Settings
    solver: str
    cutoff: float | None
    """As `parse_cutoff` gives it."""
    kinship: Kinship | None
    pcs: int

    def run(self, out: StrPath | None) -> list[Heritability]:
        """Every method's records. With ``out``, long steps are kept until the run is over."""
        if out is None:
            return self._fit(out)
        study = dict(vars(self.study))
        cohorts = [study.pop(name) for name in ("cohort", "genome")]
        inputs = vars(self) | {"study": study}
        with resumable(f"{out}.hsq", lambda: [*map(fingerprint, cohorts), inputs]):
            return self._fit(out)

    def _fit(self, out: StrPath | None) -> list[Heritability]:
        study = self.study
        engine = choose_solver(self.solver, study.cohort, study.rows, self.jobs, self.settings)
        context = _context(study, engine, self.settings.profile)
        unrelated, cutoff = study.traits, None
        if relatives := self._relatives(engine):
            unrelated = without_relatives(study.traits, relatives, automatic=self.cutoff is None)
            cutoff, context["ancestry_axes"] = relatives.cutoff, relatives.axes
        with_ancestry, jobs = study.principal_components(self.pcs), []
        for job in self.jobs:
            traits = with_ancestry(unrelated if job.threshold is None else study.traits)
            jobs.append(replace(job, traits=[traits[k] for k in self.chosen[job.method]]))

        fitted = {}
        for job, records in engine.fit(jobs):
            pruned_at = cutoff if job.threshold is None else None
            fitted[job.method] = [_described(each, job, study.cohort) for each in records]
            for record in records:
                record.details |= {"grm_cutoff": pruned_at, "pcs": self.pcs}
                record.context |= context
            if out is not None and job.estimator == "reml":
                write_hsq(f"{out}.{job.method}" if len(jobs) > 1 else out, records)
        if out is not None and all(job.estimator != "reml" for job in jobs):
            log.warning("--out wrote nothing, since .hsq files are for REML. Save with --json.")
        return [record for method in self.chosen for record in fitted[method]]

    def _relatives(self, engine: Solver) -> Relatives | None:
        """The pairs to prune, if any method prunes."""
        if self.cutoff == math.inf or all(job.threshold is not None for job in self.jobs):
            return None
        if self.kinship:
            return listed_relatives(self.kinship, self.cutoff)
        genome, search = self.study.genome, engine.relatives
        if self.cutoff is None and genome is not self.study.cohort:
            log.info(
                f"Seeking relatives with all {genome.ds.sizes['variants']:,} autosomal variants."
            )
            search = Screening(genome, self.study.rows, None, 0).relatives
        return remembered("relatives", lambda: search(self.cutoff))


def _context(study: Study, engine: Solver, with_relatedness: bool) -> dict[str, Any]:
    """What the report says of the cohort."""
    ds = study.cohort.ds
    context = {"qc": ds.attrs.get(dataset.QC_SUMMARY), "n_variants": ds.sizes["variants"]}
    if with_relatedness and isinstance(engine, ExactSolver):
        context["relatedness"] = engine.spread()
    return context


def _described(record: Heritability, job: Job, cohort: Cohort) -> Heritability:
    """Add to a record what its model says: its variants, enrichments and sums of components."""
    model, size = job.model, len(job.model.names)
    used = (model.weights > 0) & ((model.members != 0).sum(axis=1) > 0)
    maf = cohort.counts.maf[used]
    record.n_variants = int(used.sum())
    record.variants = (
        f"{record.n_variants:,} variants of {dataset.source_of(cohort.ds)}, "
        f"MAF {maf.min():.3g} to {maf.max():.3g}"
    )
    record.details |= {
        "alpha": model.alpha,
        "dropped_variants": cohort.dropped_variants | dict(model.left_out),
        "empty_components": list(model.empty),
    }
    if "h2_covariance" not in record.details:
        return record
    parts, covariance = (
        np.array([part.h2 for part in record.components]),
        record.details["h2_covariance"],
    )
    if size > 1:
        found = enrichment(
            model, cohort.counts.heterozygosity, parts[:size], covariance[:size, :size]
        )
        for index, part in enumerate(record.components[:size]):
            part.details |= {name: float(values[index]) for name, values in found.items()}
    if job.threshold is not None:
        record.details |= {
            "threshold": job.threshold,
            "h2_pedigree": math.nan,
            "se_pedigree": math.nan,
        }
        if len(parts) < job.n_components:
            record.flags.append(
                f"No pair is closer than {job.threshold:g}, so pedigree h2 cannot be estimated."
            )
            log.warning(f"{job.method}, '{record.trait}': {record.flags[-1]}")
        else:
            summed = [*range(size), len(parts) - 1]
            record.details["h2_pedigree"] = float(parts[summed].sum())
            record.details["se_pedigree"] = float(np.sqrt(covariance[np.ix_(summed, summed)].sum()))
    return record
