"""What `daskh2.h2` needs of a solver, and the choice of one."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from daskh2 import runtime
from daskh2.errors import InputError
from daskh2.estimators.relatedness import Relatives
from daskh2.messages import log
from daskh2.protocols.heritability.methods import Job
from daskh2.protocols.heritability.relationships import grm_bytes
from daskh2.protocols.heritability.solvers.exact import ExactSolver, exact_bytes
from daskh2.protocols.heritability.study import Study
from daskh2.reductions.blocks import resident_bytes
from daskh2.results import Heritability

MOST_FOR_EXACT = 15_000


class Solver(Protocol):
    """Fits for some of a cohort's samples. Traits and pairs refer to positions among those."""

    name: str

    def relatives(self, cutoff: float | None) -> Relatives:
        """The pairs closer than ``cutoff`` or, without one, than chance and ancestry explain."""

    def fit(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, list[Heritability]]]:
        """The solver's jobs, now with their final traits: each, in any order, with its records."""


def choose_solver(name: str, study: Study, jobs: Sequence[Job]) -> Solver:
    """The solver called ``name``; for ``auto``, the exact one while that is quick and fits."""
    n = len(study.rows)
    # With the square matrix in which ancestry is sought, and room to compute the GRMs
    needed = 1.25 * max(exact_bytes(n, jobs), grm_bytes(n, 4)) + resident_bytes(study.cohort.ds)
    if name != "auto":
        reason = "as asked"
    elif held := [job.name for job in jobs if not job.method.implicit_bytes]:
        name, reason = "exact", f"{held[0]} needs the GRMs' entries"
    elif jobs[0].probing.count:
        name, reason = "matrix-free", "--probes was given"
    elif n > MOST_FOR_EXACT:
        name, reason = "matrix-free", f"it is much quicker beyond {MOST_FOR_EXACT:,} samples"
    elif runtime.spare_memory(needed) < 0:
        needs = runtime.format_size(needed + runtime.INTERPRETER_BYTES)
        allowed = runtime.format_size(runtime.memory())
        name, reason = "matrix-free", f"the exact one would need {needs} of the {allowed} allowed"
    else:
        name, reason = "exact", f"the GRMs of {n:,} samples fit in memory"
    log.info(f"Using the {name} solver: {reason}.")
    if name == "exact":
        return ExactSolver(study, jobs)
    from daskh2.protocols.heritability.solvers.matrix_free import MatrixFreeSolver

    return MatrixFreeSolver(study, jobs)


def check_solver(name: str, probes: int | None) -> None:
    if name not in ("auto", "exact", "matrix-free"):
        raise InputError(f"--solver must be auto, exact or matrix-free, not '{name}'.")
    if probes is not None and name == "exact":
        raise InputError("--probes is for the matrix-free solver; the exact one leaves no chance.")
