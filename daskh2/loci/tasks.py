"""Running an estimator over loci, of which each Dask task takes a batch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self, TypeVar

import numpy as np
import xarray as xr
from dask.delayed import Delayed

from daskh2 import runtime
from daskh2.errors import InputError, examples
from daskh2.io.sources import Index
from daskh2.messages import log
from daskh2.protocols.ld.ld_source import LDSource, VariantList
from daskh2.protocols.variant_table import VARIANT_BYTES
from daskh2.reductions.blocks import blocks
from daskh2.reductions.ld_squares import squares
from daskh2.reductions.scheduling import compute, task, task_memory, workers

_BATCH_BYTES, _BATCH_VARIANTS = 24 << 20, 16_384


@dataclass(frozen=True)
class Locus:
    """A stretch of the genome, and the rows of its variants in a source of LD."""

    name: str
    chromosome: str
    start: int
    end: int
    rows: Index

    @classmethod
    def of(cls, source: VariantList, rows: Index, name: str = "", **fields: Any) -> Self:
        """The locus that just spans these rows."""
        if not len(rows):
            return cls(name, "", 0, 0, rows, **fields)
        chromosome = source.variants["chromosome"][first := int(rows.min())]
        start, end = source["position"][[first, rows.max()]].tolist()
        return cls(name or f"{chromosome}:{start}-{end}", chromosome, start, end, rows, **fields)

    def described(self, called: str = "locus") -> dict[str, Any]:
        """The fields with which its record begins."""
        place = {"chromosome": self.chromosome, "start": self.start, "end": self.end}
        return {called: self.name, **place, "n_variants": len(self.rows)}


@dataclass(frozen=True)
class Failure:
    """Stands for the result of a locus that could not be analysed."""

    cause: str


@dataclass(frozen=True)
class LD:
    """Stands for the correlation matrix of some variants, in any order, until a task needs it."""

    source: LDSource
    rows: Index
    dtype: type = np.float64

    def nbytes(self, copies: float) -> float:
        return copies * np.dtype(self.dtype).itemsize * len(self.rows) ** 2

    def gather(self, groups: Sequence[Index]) -> Delayed:
        return squares(self.source.correlations, groups, self.dtype)

    def is_known(self) -> bool:
        """Whether the source holds every pair."""
        if self.source.stored_window is None or not len(self.rows):
            return True
        ends = np.array([self.rows.min(), self.rows.max()])
        return self.source.correlations.take(ends).covers(np.full(2, 2))


@dataclass(frozen=True)
class Calls:
    """Stands for the block of genotypes of some variants, of a source that was made from ``ds``."""

    source: LDSource
    rows: Index
    ds: xr.Dataset

    def nbytes(self, copies: float) -> float:
        return len(self.rows) * (10 * self.source.n_samples + copies * 8 * len(self.rows))

    def gather(self, groups: Sequence[Index]) -> Delayed:
        (block,) = blocks(self.ds, [self.source["row"][np.concatenate(groups)]])
        return task(np.split, block, np.cumsum([len(rows) for rows in groups[:-1]], dtype=int))


L = TypeVar("L", bound=Locus)
T = TypeVar("T")


def run_loci(
    loci: Sequence[L],
    estimator: Callable[..., T],
    arguments: Callable[[L], tuple[Any, ...]],
    label: str,
    copies: float = 2,
) -> list[T | Failure]:
    """``estimator(*arguments(locus))`` for each locus, with every `LD` and `Calls` made an array.

    A locus that is empty, too large or raises an error gives a `Failure`, and the others go on.
    The estimator, which may be a task, holds ``copies`` squares of its variants. Loci too large to
    share the memory run one at a time.
    """
    given = {index: arguments(at) for index, at in enumerate(loci) if len(at.rows)}
    matrices = (one for own in given.values() for one in own if isinstance(one, LD))
    for warning in {one.source.beyond_window for one in matrices if not one.is_known()}:
        log.warning(warning)
    rounds, found = _plan(loci, given, copies)
    for batches in rounds:
        tasks = [_batch(estimator, [given[index] for index in batch]) for batch in batches]
        found.update(zip(chain(*batches), chain(*compute(tasks, label))))
    results = [found.get(index, Failure("no variant")) for index in range(len(loci))]
    failed = [f"{at.name}: {it.cause}" for at, it in zip(loci, results) if isinstance(it, Failure)]
    if failed:
        log.warning(f"{label}: {len(failed):,} of {len(loci):,} loci failed: {examples(failed)}.")
    return results


def _plan(
    loci: Sequence[Locus], given: dict[int, tuple[Any, ...]], copies: float
) -> tuple[list[list[list[int]]], dict[int, Any]]:
    """Rounds of batches of neighbouring loci, and the failures of those that cannot fit."""
    pending = {i: [one for one in own if isinstance(one, LD | Calls)] for i, own in given.items()}
    held = VARIANT_BYTES * sum(len(one.source) for one in next(iter(pending.values()), ()))
    spare, count = task_memory(held), workers()
    room = spare / (2 * count)  # half is left to the blocks that wait, and to the results
    most = min(_BATCH_VARIANTS, sum(len(at.rows) for at in loci) / (4 * count))
    together: list[list[int]] = []
    alone, failures, filled = [], {}, 1.0
    for index in sorted(given, key=lambda index: loci[index].rows[0]):
        read = sum(len(one.rows) * one.source.correlations.variant_bytes for one in pending[index])
        needed = read + sum(one.nbytes(copies) for one in pending[index])
        if needed > spare:
            size = runtime.format_size(needed + held + runtime.INTERPRETER_BYTES)
            failures[index] = Failure(f"needs {size}; raise --memory or make the locus smaller")
        elif needed > room:
            alone.append([[index]])
        else:
            share = max(read / min(_BATCH_BYTES, room / 4), len(loci[index].rows) / most)
            if (filled := filled + share) > 1:
                together.append([])
                filled = share
            together[-1].append(index)
    return [together, *alone] if together else alone, failures


def _batch(estimator: Callable[..., Any], given: Sequence[tuple[Any, ...]]) -> Delayed:
    columns = [
        own[0].gather([one.rows for one in own]) if isinstance(own[0], LD | Calls) else own
        for own in zip(*given)
    ]
    return task(_attempt_each, estimator, len(given), *columns)


def _attempt_each(estimator: Callable[..., T], count: int, *columns: Iterable[Any]) -> list[Any]:
    sources = [iter(column) for column in columns]
    return [_attempt(estimator, *map(next, sources)) for _ in range(count)]


def _attempt(estimator: Callable[..., T], *arguments: Any) -> T | Failure:
    try:
        return estimator(*arguments)
    except InputError as error:
        return Failure(str(error))
    except (ValueError, ArithmeticError, MemoryError) as error:
        return Failure(f"{type(error).__name__}: {error}")
