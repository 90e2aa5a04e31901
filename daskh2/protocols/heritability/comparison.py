"""The methods of one `daskh2.h2` run, fitted on the same samples and covariates."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskh2.estimators.enrichment import enrichment
from daskh2.estimators.relatedness import Array, Relatives
from daskh2.io import dataset
from daskh2.io.atomic import StrPath
from daskh2.io.relatedness.hsq import write_hsq
from daskh2.io.resume import remembered, resumable
from daskh2.messages import log
from daskh2.protocols.cohort import Cohort, fingerprint
from daskh2.protocols.heritability.adjustments import listed_relatives, without_relatives
from daskh2.protocols.heritability.methods import Job
from daskh2.protocols.heritability.solvers.choice import Solver, choose_solver
from daskh2.protocols.heritability.solvers.exact import ExactSolver
from daskh2.protocols.heritability.study import Study
from daskh2.results import Heritability


@dataclass(frozen=True)
class Comparison:
    study: Study
    jobs: list[Job]
    solver: str
    cutoff: float | None
    """As `parse_cutoff` gives it."""
    pcs: int

    def run(self, out: StrPath | None) -> list[Heritability]:
        """Every method's records. With ``out``, long steps are kept until the run is over."""
        if out is None:
            return self._fit(out)
        with resumable(f"{out}.hsq", self._inputs):
            return self._fit(out)

    def _inputs(self) -> dict[str, Any]:
        """All that the results depend on. A method is known by its name, not by its functions."""
        study = vars(self.study) | {
            "cohort": fingerprint(self.study.cohort),
            "genome": fingerprint(self.study.genome()),
        }
        jobs = [vars(job) | {"method": None} for job in self.jobs]
        return vars(self) | {"study": study, "jobs": jobs}

    def _fit(self, out: StrPath | None) -> list[Heritability]:
        study = self.study
        engine = choose_solver(self.solver, study, self.jobs)
        context = _context(study, engine, self.jobs[0].profile)
        unrelated, cutoff = study.traits, None
        if relatives := self._relatives(engine):
            unrelated = without_relatives(study.traits, relatives, automatic=self.cutoff is None)
            cutoff, context["ancestry_axes"] = relatives.cutoff, relatives.axes
        with_ancestry, jobs = study.principal_components(self.pcs), []
        for job in self.jobs:
            traits = with_ancestry(unrelated if job.threshold is None else study.traits)
            own = {trait.name for trait in job.traits}
            jobs.append(replace(job, traits=[trait for trait in traits if trait.name in own]))

        fitted = {}
        for job, records in engine.fit(jobs):
            pruned_at = cutoff if job.threshold is None else None
            fitted[job.name] = records
            _describe(records, job, study.cohort)
            for record in records:
                record.details |= {"solver": engine.name, "grm_cutoff": pruned_at, "pcs": self.pcs}
                record.context |= context
            if out is not None and job.method.is_reml:
                write_hsq(f"{out}.{job.name}" if len(jobs) > 1 else out, records)
        if out is not None and not any(job.method.is_reml for job in jobs):
            log.warning("--out wrote nothing, since .hsq files are for REML. Save with --json.")
        return [record for job in jobs for record in fitted[job.name]]

    def _relatives(self, engine: Solver) -> Relatives | None:
        """The pairs to prune, if any method prunes."""
        if self.cutoff == math.inf or all(job.threshold is not None for job in self.jobs):
            return None
        if self.study.kinship:
            return listed_relatives(self.study.kinship, self.cutoff)
        search = engine.relatives
        if self.cutoff is None and (genome := self.study.genome()) is not self.study.cohort:
            from daskh2.protocols.heritability.solvers.screening import Screening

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


def _describe(records: list[Heritability], job: Job, cohort: Cohort) -> None:
    """Add to records what their model says: its variants, enrichments and sums of components."""
    model, size = job.model, len(job.model.names)
    maf, source = cohort.counts.maf[model.used()], dataset.source_of(cohort.ds)
    variants = f"{len(maf):,} variants of {source}, MAF {maf.min():.3g} to {maf.max():.3g}"
    enriched = enrichment(model, cohort.counts.heterozygosity) if size > 1 else None
    for record in records:
        record.n_variants, record.variants = len(maf), variants
        record.details |= {
            "alpha": model.alpha,
            "dropped_variants": cohort.dropped_variants | dict(model.left_out),
            "empty_components": list(model.empty),
        }
        record.context["model"] = _in_words(job, len(record.components))
        if (covariance := record.details.get("h2_covariance")) is None:
            continue
        parts = np.array([part.h2 for part in record.components])
        if enriched:
            found = enriched(parts[:size], covariance[:size, :size])
            for index, part in enumerate(record.components[:size]):
                part.details |= {name: float(values[index]) for name, values in found.items()}
        if job.threshold is not None:
            _add_pedigree(record, job, parts, covariance)


def _add_pedigree(record: Heritability, job: Job, parts: Array, covariance: Array) -> None:
    """Threshold GREML's second heritability: h2 and the share of the close pairs, which are last."""
    h2 = se = math.nan
    if len(parts) == job.n_components:
        summed = [*range(len(job.model.names)), len(parts) - 1]
        h2, se = (
            float(parts[summed].sum()),
            float(np.sqrt(covariance[np.ix_(summed, summed)].sum())),
        )
    else:
        record.flags.append(
            f"No pair is closer than {job.threshold:g}, so pedigree h2 cannot be estimated."
        )
        log.warning(f"{job.name}, '{record.trait}': {record.flags[-1]}")
    record.details |= {"threshold": job.threshold, "h2_pedigree": h2, "se_pedigree": se}


def _in_words(job: Job, fitted: int) -> dict[str, Any]:
    """The model for the report's methods paragraph, if so many components were ``fitted``."""
    extras = ["dominance"] * bool(job.dominance)
    extras += [f"the interaction with {name}" for name in job.environments]
    if job.threshold is not None and fitted == job.n_components:
        extras.append(f"pairs related by over {job.threshold:g}")
    model = job.model
    return {
        "names": model.names,
        "split_by": model.split_by,
        "weighting": model.weighting,
        "extras": extras,
    }
