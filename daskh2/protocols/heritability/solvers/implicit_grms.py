"""A cohort's GRMs as products with its genotypes, entry for entry those of `cohort_grms`.

But for one thing. GCTA divides each entry by the number of variants called in both samples, which
is here taken to be in proportion to both samples' call rates. That is a scaling of the rows and
columns of Z'WZ. The diagonal goes with one call rate only, and is put right by a term of its own.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array

from daskh2.estimators.implicit import Array, ImplicitGrm, columns_in
from daskh2.estimators.relatedness import Relatives
from daskh2.io.resume import digest, remembered
from daskh2.io.sources import Index, subset
from daskh2.model import Model
from daskh2.protocols.cohort import Cohort
from daskh2.protocols.heritability.relationships import x_coding
from daskh2.reductions.products import GenotypeMatrix


@dataclass(frozen=True)
class GenotypeTerm:
    """GRM c is ``factors[c]`` times the sum of D S[c] D over ``scales``, plus ``extra[c]``.

    S[c] is the component's Z'WZ; each D and ``extra[c]`` are diagonal.
    """

    matrix: GenotypeMatrix
    key: str
    """Tells the matrix from others, for a run that resumes."""
    scales: Array
    factors: Array
    extra: Array
    diagonals: Array

    def each(self, block: Array) -> Array:
        product = self._scaled(block, None)
        for one, factor, extra in zip(product, self.factors, self.extra):
            one *= factor
            one += extra[:, None] * block
        return product

    def mixed(self, weights: Array, block: Array) -> Array:
        product = self._scaled(block, weights * self.factors)
        product += (weights @ self.extra)[:, None] * block
        return product

    def within(self, levels: Array) -> "GenotypeTerm":
        """With samples of different levels unrelated."""
        masks = levels == np.unique(levels[~np.isnan(levels)])[:, None]
        return replace(self, scales=masks * self.scales[0])

    def _scaled(self, block: Array, mix: Array | None) -> Array:
        total = None
        for scale in self.scales[..., None]:
            scaled = scale * block
            multiply = partial(self.matrix.relate, scaled, mix=mix)
            product = remembered([self.key, scaled, mix], multiply)
            product *= scale
            total = product if total is None else np.add(total, product, out=total)
        assert total is not None
        return total


@dataclass(frozen=True)
class SparseTerm:
    """One GRM, with few entries beside its diagonal."""

    matrix: csr_array
    diagonals: Array

    @classmethod
    def of(cls, pairs: Relatives, entries: Array, diagonal: Array) -> "SparseTerm":
        lower = coo_array((entries, (pairs.first, pairs.second)), shape=(len(diagonal),) * 2)
        return cls(csr_array(lower + lower.T + diags_array(diagonal)), diagonal[None])

    def each(self, block: Array) -> Array:
        return (self.matrix @ block)[None]

    def mixed(self, weights: Array, block: Array) -> Array:
        return weights[0] * (self.matrix @ block)


@dataclass
class ImplicitGrms:
    """Makes GRMs of the samples at ``rows``, and counts the memory that they take."""

    cohort: Cohort
    rows: Index
    dc: int | None
    room: float
    """The bytes for one pass."""
    held: float
    reused: bool
    """Whether there will be enough passes to make it worth keeping genotypes in memory."""

    def of(self, model: Model) -> list[ImplicitGrm]:
        """The model's GRMs. Those on X scale the samples differently, so they are terms apart."""
        coding, sizes = x_coding(self.cohort, model, self.dc), model.sizes().tolist()
        grms = []
        for on_x, run in groupby(range(len(sizes)), coding.on_x.__getitem__):
            chosen = list(run)
            scale = np.where(on_x, coding.scale[self.rows], 1).astype(float)
            term = self._term(model.only(np.array(chosen)), coding.frequency, scale)
            grms += [
                ImplicitGrm(model.names[c], sizes[c], term, k, self.room)
                for k, c in enumerate(chosen)
            ]
        return grms

    def whole(self, kinship: Model) -> GenotypeTerm:
        """A model's one GRM."""
        term = self.of(kinship)[0].term
        assert isinstance(term, GenotypeTerm)
        return term

    def _term(self, model: Model, frequency: Array, scale: Array) -> GenotypeTerm:
        n, count = len(self.rows), len(model.names)
        self.held += 24 * n * count
        matrix = model_matrix(
            self.cohort,
            self.rows,
            model,
            frequency,
            columns=columns_in(self.room, n, count),
            reused=self.reused,
            held=self.held,
        )
        self.held += matrix.nbytes
        key = digest(["genotypes times", model, self.rows, frequency])
        sums, rates = remembered(key, matrix.diagonals)
        sums *= scale**2
        if not model.per_pair:
            factors = np.ones(count) if model.coding == "dominance" else 1 / sums.mean(axis=1)
            return GenotypeTerm(
                matrix, key, scale[None], factors, 0 * sums, factors[:, None] * sums
            )
        # Variants differ in their call rates too, by component and among themselves.
        used = csr_array(model.members != 0).T * (model.weights > 0)
        called = self.cohort.counts.called / self.cohort.ds.sizes["samples"]
        called = called / called[used.sum(axis=0) > 0].mean()
        on_diagonal, factors = (model.sizes() / (used @ called**power) for power in (1, 2))
        inverse = np.divide(1, rates, out=np.zeros(n), where=rates > 0)
        diagonals = on_diagonal[:, None] * sums * inverse
        extra = diagonals - factors[:, None] * sums * inverse**2
        return GenotypeTerm(matrix, key, (scale * inverse)[None], factors, extra, diagonals)


def model_matrix(
    cohort: Cohort, rows: Index, model: Model, frequency: Array, **options: Any
) -> GenotypeMatrix:
    """The genotypes at ``rows`` of the variants that the model uses, with its weights."""
    used = np.flatnonzero(model.used())
    counts = replace(cohort.counts, total=2 * frequency * cohort.counts.called)
    model = replace(model, members=model.members[used], weights=model.weights[used])
    ds = subset(cohort.ds, variants=used, samples=rows)
    return GenotypeMatrix.of_model(ds, counts[used], model, **options)
