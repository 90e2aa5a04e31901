"""Exact REML: the choice of solver."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from daskh2.estimators.reml.dense import TILE, Array, GrmStack
from daskh2.estimators.reml.problem import Fit, Problem, Request, Solution
from daskh2.estimators.reml.several import by_steps
from daskh2.estimators.reml.single import PROBES, by_eigenvectors, by_krylov, solutions
from daskh2.io.triangle import Grm
from daskh2.runtime import require_memory, spare_memory

FEW_SAMPLES = 1200
"""Up to here float64 takes a fraction of a second, so nothing is gained by float32."""

_MOST_FOR_EIGENVECTORS = 20_000


def fit_reml(
    grms: Sequence[Grm],
    rows: NDArray[np.intp],
    traits: Array,
    design: Array,
    request: Request,
    tick: Callable[[], object] = lambda: None,
) -> list[Fit]:
    """Fit each of ``traits`` (rows), measured on the samples at the ascending ``rows`` of ``grms``.

    The float32 solvers estimate their own error, and hand over to float64 when it is too large.
    ``tick`` is called at each costly step.
    """
    n, held = len(rows), sum(grm.values.nbytes for grm in grms)
    stack, problem = GrmStack(grms, rows), Problem(traits, design)
    held += sum(copy.values.nbytes for copy, grm in zip(stack.grms, grms) if copy is not grm)
    held += 150 * n * (design.shape[1] + len(traits) + PROBES)

    entries = n * n + 4 * TILE**2 * (n > 2 * TILE)

    def require(square_bytes: int) -> None:
        job = f"REML of {n:,} samples" + " (in float64, for accuracy)" * (square_bytes > 4)
        require_memory(held + square_bytes * entries, job, "use daskh2 h2 --solver matrix-free")

    def solve() -> Iterator[Solution]:
        require(4)
        if len(grms) == 1:
            found = by_krylov(stack, problem, request, tick) if n > FEW_SAMPLES else None
            if not found and n <= _MOST_FOR_EIGENVECTORS and spare_memory(held) > 24 * n * n:
                found = by_eigenvectors(stack, problem, request)
            if found:
                yield from solutions(found, request)
                return
        for trait in range(len(traits)):
            solution = None
            if n > FEW_SAMPLES:
                solution = by_steps(stack, problem, trait, request, np.float32, tick)
            if not solution:
                require(12)  # the square, and one GRM at a time in float64
                solution = by_steps(stack, problem, trait, request, np.float64, tick)
            assert solution is not None
            yield solution

    return [problem.fit(k, each, request, stack.mean_diagonals) for k, each in enumerate(solve())]
