"""Relatives among more samples than a GRM could be held for.

The GRM of some of the variants, a tile at a time, shows which pairs might be close. Their entries
are then computed from all variants. How far the two can differ is measured in a few samples.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr
from threadpoolctl import threadpool_limits

from daskh2 import runtime
from daskh2.estimators.eigen import basis_size, leading_eigenpairs
from daskh2.estimators.implicit import Array
from daskh2.estimators.relatedness import (
    LEAST_EIGENVALUE,
    MOST_AXES,
    Ancestry,
    Relatives,
    noise_cutoff,
    pairs_above,
)
from daskh2.io.relatedness.kinship import Kinship
from daskh2.io.sources import Index, subset
from daskh2.messages import log, progress
from daskh2.model import Model
from daskh2.protocols.cohort import Cohort
from daskh2.protocols.heritability.relationships import (
    cohort_bands,
    cohort_grms,
    kinship_model,
    x_coding,
)
from daskh2.protocols.heritability.solvers.implicit_grms import (
    GenotypeTerm,
    ImplicitGrms,
    model_matrix,
)
from daskh2.protocols.preparation.components import LEAST_MAF
from daskh2.reductions.blocks import variant_bytes
from daskh2.reductions.scheduling import task_memory
from daskh2.reductions.screen import large_entries

MARGIN = 3
"""In standard deviations of the screen's error. One pair in 700 right at the cutoff is missed."""

PAIR_COST = 100
"""A variant costs a single pair this many times what it costs each pair of a tile."""

_SIZES = np.geomspace(1024, 131_072, 29).astype(int)
_PILOT_SAMPLES, _CLOSEST = 640, 500
_PAIRS_AT_ONCE = 10_000
_LEAST_CALL_RATE = 0.9
_BYTES_PER_PAIR, _BYTES_IN_TASKS = 60, 250


@dataclass(frozen=True)
class Screening:
    """For the samples at ``rows``, while ``held`` bytes are kept for other things."""

    cohort: Cohort
    rows: Index
    dc: int | None
    held: float

    def relatives(self, cutoff: float | None) -> Relatives:
        """What `close_pairs` finds in the whole GRM or, without a cutoff, `likely_relatives`."""
        whole, n = kinship_model(self.cohort), len(self.rows)
        ancestry = self._ancestry(whole) if cutoff is None else None
        pilot = np.sort(np.random.default_rng(0).permutation(n)[:_PILOT_SAMPLES])
        ancestry = ancestry and ancestry.beyond_noise(self._pilot(whole, pilot, ancestry))
        entries = self._pilot(whole, pilot, ancestry)
        cutoff = noise_cutoff(entries, n) if cutoff is None else cutoff
        if (screen := self._screen(whole, entries, cutoff)) is None:
            return pairs_above(self._rows(whole), cutoff, ancestry, self.held)

        seen = ancestry and self._as_seen_by(screen, ancestry, cutoff)
        if (margin := _margin(entries, self._pilot(screen, pilot, seen))) >= cutoff:
            return pairs_above(self._rows(whole), cutoff, ancestry, self.held)
        found = self._candidates(screen, cutoff - margin, seen)
        log.info(f"{screen.sizes()[0]:,} variants leave {len(found.first):,} pairs to examine.")
        entries = self.entries(found)
        if ancestry:
            for at in np.array_split(np.arange(len(entries)), 1 + len(entries) // _PAIRS_AT_ONCE):
                entries[at] = ancestry.removed(entries[at], found.first[at], found.second[at])
        axes = ancestry.loadings.shape[1] if ancestry else 0
        return Relatives(
            found.first[entries > cutoff], found.second[entries > cutoff], cutoff, axes
        )

    def entries(self, pairs: Relatives | Kinship) -> Array:
        """Those of the whole GRM."""
        held = self.held + _BYTES_PER_PAIR * len(pairs.first)
        runtime.require_memory(held, f"Examining {len(pairs.first):,} pairs", "raise --grm-cutoff")
        size = max(1000, int(runtime.spare_memory(held) / 3 / _BYTES_IN_TASKS))
        ends = np.array([pairs.first, pairs.second])
        batches = (ends[:, start : start + size] for start in range(0, len(pairs.first), size))
        return np.concatenate([np.zeros(0), *(self._entries(batch, held) for batch in batches)])

    def _entries(self, pairs: Index, held: float) -> Array:
        whole = kinship_model(self.cohort)
        coding = x_coding(self.cohort, whole, self.dc)
        involved, ends = np.unique(pairs.ravel(), return_inverse=True)
        rows, (first, second) = self.rows[involved], np.split(ends, 2)
        held += _BYTES_IN_TASKS * len(first)
        matrix = model_matrix(self.cohort, rows, whole, coding.frequency, held=held)
        sums, counts = matrix.pairs(first, second)
        scale = coding.scale[rows]
        return sums * scale[first] * scale[second] * whole.sizes()[0] / np.maximum(counts, 1)

    def _screen(self, whole: Model, entries: Array, cutoff: float) -> Model | None:
        """Common variants, evenly spread, as many as cost least in all; None if that is all of them.

        The pilot's ``entries`` show what share of the pairs a screen would let through.
        """
        counts, used = self.cohort.counts, whole.members.sum(axis=1) > 0
        well_called = counts.called >= _LEAST_CALL_RATE * self.cohort.ds.sizes["samples"]
        usable, total = np.flatnonzero(used & well_called & (counts.maf >= LEAST_MAF)), used.sum()
        spare, n = task_memory(self.held), len(self.rows)
        most = min(len(usable), total / 2, spare / 3 / variant_bytes(self.cohort.ds))
        best, least = 0, total
        for size in _SIZES[most >= _SIZES]:
            passed = ndtr((entries - cutoff) / math.sqrt(1 / size - 1 / total) + MARGIN).mean()
            cost = size + PAIR_COST * passed * total
            if cost < least and _BYTES_PER_PAIR * passed * n**2 / 2 < spare / 3:
                best, least = size, cost
        if not best:
            return None
        labels = np.full(len(used), -1)
        labels[usable[np.arange(best) * len(usable) // best]] = 0
        return whole.partitioned(labels, ["screen"])

    def _candidates(self, screen: Model, cutoff: float, ancestry: Ancestry | None) -> Relatives:
        """The pairs above ``cutoff`` in the screen's GRM."""
        limits = np.full((len(self.rows), 1), math.sqrt(cutoff))
        if ancestry:
            limits = np.hstack([limits / ancestry.scale[:, None], ancestry.loadings])
        coding, variants = x_coding(self.cohort, screen, self.dc), screen.members.nonzero()[0]
        ds = subset(self.cohort.ds, variants=variants, samples=self.rows)
        limits /= coding.scale[self.rows, None]
        first, second = large_entries(ds, 2 * coding.frequency[variants], limits, self.held)
        return Relatives(first, second, cutoff)

    def _rows(self, model: Model) -> Iterator[NDArray[np.float32]]:
        held = self.held + 0.1 * runtime.spare_memory(self.held)  # for the pairs
        for band in cohort_bands(self.cohort, model, self.rows, dc=self.dc, held=held):
            yield from (entries for _, entries in band.each_row(0))
            del band

    def _pilot(self, model: Model, samples: Index, ancestry: Ancestry | None) -> Array:
        """The entries of all pairs among a few samples."""
        (grm,) = cohort_grms(self.cohort, model, self.rows[samples], dc=self.dc, held=self.held)
        first, second = np.tril_indices(len(samples), -1)
        entries = grm.square()[first, second].astype(float)
        return ancestry.removed(entries, samples[first], samples[second]) if ancestry else entries

    def _term(self, model: Model, reused: bool) -> GenotypeTerm:
        n = len(self.rows)
        held = self.held + 12 * n * basis_size(MOST_AXES)
        room = min(8 * n * 23 * MOST_AXES, runtime.spare_memory(held) / 4)
        return ImplicitGrms(self.cohort, self.rows, self.dc, room, held, reused).whole(model)

    def _ancestry(self, whole: Model) -> Ancestry | None:
        """An axis adds about its eigenvalue over n to an entry, so a large n forgives more."""
        term, n = self._term(whole, reused=True), len(self.rows)
        tolerance, diagonal = np.clip(1e-6 * n, 1e-4, 0.05), term.diagonals[0]
        with progress("Population structure") as advance, threadpool_limits(1):

            def product(block: Array) -> Array:
                advance()
                return term.each(block)[0]

            floor = LEAST_EIGENVALUE * diagonal.mean()
            values, vectors, _ = leading_eigenpairs(product, n, MOST_AXES, tolerance, floor)
        return Ancestry.of(values, vectors, diagonal)

    def _as_seen_by(self, screen: Model, ancestry: Ancestry, cutoff: float) -> Ancestry:
        """The axes that could matter, as large as they are in the screen's GRM."""
        axes = ancestry.loadings[:, np.max(ancestry.loadings**2, axis=0) > cutoff / 10]
        if axes.size:
            product = self._term(screen, reused=False).each(axes)[0]
            axes = np.linalg.solve(np.linalg.cholesky(axes.T @ product), product.T).T
        return replace(ancestry, loadings=axes)


def _margin(entries: Array, screened: Array) -> float:
    """How far short the screen may fall. The closest pairs differ most, as in a minority."""
    shortfalls = (entries - screened)[np.argsort(entries)]
    return max(each.mean() + MARGIN * each.std() for each in (shortfalls, shortfalls[-_CLOSEST:]))
