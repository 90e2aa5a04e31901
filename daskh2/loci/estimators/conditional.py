"""Joint and conditional effects along a chromosome, from marginal ones (COJO).

Each variant has a score x, its marginal effect over an SE that takes the whole of the trait's
variance for noise. With C the correlation of scores and S the variants selected, the joint effects
are C_SS^-1 x_S, and what is left of variant j is x_j - C_jS C_SS^-1 x_S. Only the columns of C for S
are ever needed.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from daskh2.estimators.block_regression import Array
from daskh2.loci.estimators.bayes import Rows

_RUN = 2048


class Column(NamedTuple):
    """A variant's correlations with those from ``first`` on; with all others it has none."""

    first: int
    values: Array

    def at(self, rows: Rows) -> Array:
        inside = (rows >= self.first) & (rows < self.first + len(self.values))
        return np.where(inside, self.values.take(rows - self.first, mode="clip"), 0)


class Effects(NamedTuple):
    """On the scale of the scores."""

    estimate: Array
    se: Array


@dataclass
class Conditioning:
    scores: Array
    n: Array
    noise: float
    """See `panel_noise`."""
    collinear: float
    """The multiple R2 with the selected from which a variant cannot be told from them."""
    exact: bool
    """Whether to give multiple regression's results, for which LD must be that of the GWAS."""
    columns: dict[int, Column] = field(default_factory=dict)
    barred: set[int] = field(default_factory=set)
    among: Array = field(default_factory=lambda: np.empty((0, 0)))
    """C_SS."""

    def __post_init__(self) -> None:
        self._solve()

    def offer(self, variant: int, column: Column) -> bool:
        """Select a variant unless it makes any of the selected collinear. It has only one chance."""
        sizes = self.n[column.first :][: len(column.values)] / self.n[variant]
        self.barred.add(variant)
        self.columns[variant] = Column(
            column.first, column.values * np.sqrt(np.minimum(sizes, 1 / sizes))
        )
        self.among = np.pad(self.among, (0, 1))
        self.among[-1] = self.among[:, -1] = self.columns[variant].at(np.array(list(self.columns)))
        try:
            self._solve()
            inflation = self.inverse.diagonal()
            if np.all((inflation > 0) & (inflation < 1 / (1 - self.collinear))):
                return True
        except np.linalg.LinAlgError:
            pass
        self._remove(variant)
        return False

    def prune(self, threshold: float) -> None:
        """Drop the weakest of the selected while its joint Z is below the threshold."""
        while self.columns:
            z = np.abs(np.divide(*self.joint()))
            if z.min() >= threshold:
                return
            self._remove(int(self.selected[z.argmin()]))

    def candidate(self, threshold: float) -> int | None:
        """The variant with the greatest conditional Z, if that reaches the threshold."""
        shrunk = self._residual() * (1 - self.collinear) / 2 if self.exact else 1
        rows = np.flatnonzero(self._left() ** 2 >= shrunk * threshold**2)
        rows = np.setdiff1d(rows, list(self.barred))
        z = np.nan_to_num(np.abs(np.divide(*self.conditional(rows))))
        return int(rows[z.argmax()]) if len(z) and z.max() >= threshold else None

    def joint(self) -> Effects:
        """The effects of the `selected`, fitted together."""
        noise = self.noise * (self._unexplained(self.among) @ self.effects**2)
        variances = self._residual() * (self.inverse.diagonal() + self.inverse**2 @ noise)
        return Effects(self.effects, np.sqrt(variances))

    def conditional(self, rows: Rows) -> Effects:
        """The effects of other variants, which rise, given the selected; NaN if collinear."""
        tagged, noise = np.zeros((2, len(rows)))
        firsts = np.array([column.first for column in self.columns.values()], int)
        lasts = firsts + [len(column.values) for column in self.columns.values()]
        for start in range(0, len(rows) if self.columns else 0, _RUN):
            run = slice(start, start + _RUN)
            near = np.flatnonzero((firsts <= rows[run][-1]) & (lasts > rows[run][0]))
            r = np.array([self.columns[j].at(rows[run]) for j in self.selected[near]])
            r = r.reshape(len(near), len(rows[run]))
            tagged[run] = np.einsum("ij,ij->j", self.inverse[np.ix_(near, near)] @ r, r)
            noise[run] = self.noise * (self.effects[near] ** 2 @ self._unexplained(r))
        free = np.where(tagged < self.collinear, 1 - tagged, np.nan)
        left = self._left()[rows]
        if not self.exact:
            return Effects(left + 0 * free, np.sqrt(1 + noise) + 0 * free)
        variance = self._residual(left**2 / free, 1)
        return Effects(left / free, np.sqrt(variance * (free + noise)) / free)

    def _solve(self) -> None:
        self.selected = np.array(list(self.columns), np.intp)
        self.inverse = np.linalg.inv(self.among)
        self.effects = self.inverse @ self.scores[self.selected]

    def _remove(self, variant: int) -> None:
        kept = self.selected != variant
        self.among = self.among[kept][:, kept]
        del self.columns[variant]
        self._solve()

    def _left(self) -> Array:
        left = self.scores.copy()
        for (first, values), effect in zip(self.columns.values(), self.effects):
            left[first : first + len(values)] -= effect * values
        return left

    def _residual(self, further: Array | float = 0, count: int = 0) -> Array | float:
        """The residual variance, were ``count`` more variants to explain ``further``."""
        if not self.exact:
            return 1.0
        n, explained = self.n.max(), self.effects @ self.scores[self.selected] + further
        freedom = n - 1 - len(self.selected) - count
        return np.where(explained < n - 1, n - 1 - explained, np.nan) / max(freedom, 1)

    @staticmethod
    def _unexplained(r: Array) -> Array:
        """n times the sampling variance of each correlation; none where it was not measured."""
        return (r != 0) * (1 - r**2) ** 2
