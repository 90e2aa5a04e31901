"""What LDSC and SumHer share: a regression of GWAS statistics on scores of LD.

For variant j, with sample size n_j and a score l_jc in each category c,

    E[response_j] = n_j sum_c tau_c l_jc + intercept * extra_j.

The two methods differ in their scores and in how they weigh the variants.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError, examples
from daskh2.estimators.block_regression import Array, Edges, Estimate, Fit, block_products


@dataclass(frozen=True)
class Design:
    """The regression variants, in genome order."""

    scores: Array
    """Categories by variants."""
    overcounting: Array
    """Each variant's summed r2 with the regression variants."""
    counts: Array
    """What each category's tau is multiplied by in the heritability: ldsc's M."""

    def take(self, rows: NDArray[np.intp]) -> "Design":
        return Design(self.scores.take(rows, axis=1), self.overcounting[rows], self.counts)

    @cached_property
    def summed(self) -> Array:
        return self.scores[0] if len(self.scores) == 1 else self.scores.sum(axis=0)

    @cached_property
    def load(self) -> Array:
        """The share of heritability that each variant tags, for use in weights."""
        return np.maximum(self.summed, 1) / self.counts.sum()

    @cached_property
    def credit(self) -> Array:
        """How much each variant counts."""
        return 1 / np.maximum(self.overcounting, 1)

    def refuse_collinear(self, names: list[str], decimals: int, intercept: bool) -> None:
        """Refuse scores of which some mix is no more than the rounding in their file."""
        scores, count = self.scores, self.scores.shape[1]
        if count <= len(names) + 2:
            raise InputError(f"{count} variants are too few for a regression.")
        means = scores.mean(axis=1) * intercept
        variances, axes = np.linalg.eigh(scores @ scores.T / count - np.outer(means, means))
        if variances[0] >= max(2 * 100.0**-decimals / 12, 1e-14 * variances[-1]):
            return
        involved = [name for name, share in zip(names, np.abs(axes[:, 0])) if share > 0.01]
        if len(involved) == 1:
            raise InputError(f"The scores of '{involved[0]}' do not vary among these variants.")
        raise InputError(f"The annotations {examples(involved, 20)} are collinear; leave one out.")


@dataclass(frozen=True)
class Linear:
    """The model above. Without ``extra``, it has no intercept."""

    design: Design
    n: Array
    extra: Array | float | None
    response: Array

    @property
    def n_coefficients(self) -> int:
        return len(self.design.scores) + (self.extra is not None)

    def predict(self, coefficients: Array) -> Array:
        fitted = np.dot(coefficients[: len(self.design.scores)], self.design.scores)
        fitted *= self.n
        if self.extra is not None:
            fitted += coefficients[-1] * self.extra
        return fitted

    def products(self, weights: Callable[[slice], Array], edges: Edges | None = None) -> Array:
        """Those of `block_products`. Without ``edges``, blocks are as long as the cache allows."""
        width, height, size = len(self.design.scores), self.n_coefficients + 1, len(self.n)
        extra = np.broadcast_to(0.0 if self.extra is None else self.extra, size)

        def block(rows: slice) -> tuple[Array, Array]:
            variables = np.empty((height, rows.stop - rows.start))
            np.multiply(self.design.scores[:, rows], self.n[rows], out=variables[:width])
            variables[width:-1] = extra[rows]
            variables[-1] = self.response[rows]
            return variables, weights(rows)

        coarse = np.r_[0 : size : max(2048, 65536 // height), size]
        return block_products(block, coarse if edges is None else edges)


@dataclass(frozen=True)
class Regression:
    fit: Fit
    """Of each tau, then the intercept."""
    counts: Array
    converged: bool = True

    @property
    def taus(self) -> Array:
        return self.fit.values[:, :-1]

    @property
    def totals(self) -> Array:
        """The heritability or covariance, and its replicates."""
        return self.taus @ self.counts

    @property
    def total(self) -> Estimate:
        return self.fit.estimate(self.totals)

    @property
    def intercept(self) -> Estimate:
        """A fixed one has no SE."""
        values = self.fit.values[:, -1]
        return self.fit.estimate(values) if np.ptp(values) else Estimate(values[0], np.nan)

    def coefficient(self, category: int) -> Estimate:
        return self.fit.estimate(self.taus[:, category])

    def enrichment(self, h2: Array, portion: float) -> dict[str, float]:
        """Of a ``portion`` of the variants, from their ``h2`` and its replicates."""
        share = self.fit.estimate(h2 / self.totals)
        ratio = (share * (1 / portion)).named("enrichment")
        return {"share_of_variants": portion} | share.named("share") | ratio


def with_intercept(fit: Fit, fixed: float) -> Fit:
    """A fit of the taus alone, with the intercept at which it was held."""
    return replace(fit, values=np.pad(fit.values, ((0, 0), (0, 1)), constant_values=fixed))
