"""What is known of the variants' joint effects: a GWAS with LD, or genotypes with a trait.

Genotypes and traits are standardised here, so that effects are on the scale of correlations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.random import Generator

from daskh2.band import Rows
from daskh2.errors import InputError
from daskh2.io import packed
from daskh2.kernels import gibbs
from daskh2.kernels.gibbs import Mixture, Singles, State, Vector
from daskh2.kernels.standardised import CALLS_PER_WORD
from daskh2.kernels.vectors import aligned

Sweep = Callable[[State, Mixture, bool], float]
"""Redraws every effect, adds their means to the sums if told to, and gives the draw's h2."""

_HOPELESS_H2 = 2.0
"""Above 1, because on the observed scale of a rare disease h2 can be."""


class Evidence(Protocol):
    def sampler(self, rng: Generator) -> Sweep:
        """The sweep of a new chain, whose effects start at zero."""

    def is_absurd(self, effects: Vector, h2: float) -> bool:
        """Whether a chain with this draw has diverged."""


@dataclass(frozen=True)
class Summary:
    """The ``marginal`` correlations x with the trait: x ~ N(R b, R / n), and R is I plus ``ld``."""

    marginal: Vector
    n: Vector
    ld: Rows

    def sampler(self, rng: Generator) -> Sweep:
        given = self.marginal, self.n, self.ld, np.zeros(len(self.n), np.float32)
        return lambda *chain: gibbs.sweep_summary(*chain, *given)

    def is_absurd(self, effects: Vector, h2: float) -> bool:
        """Where LD is at odds with the GWAS, effects grow large while they cancel each other."""
        room = 2 * (self.marginal @ self.marginal + max(h2, 0))
        return not (abs(h2) < _HOPELESS_H2 and effects @ effects <= room)

    def fitted(self, effects: Vector) -> Vector:
        """R b: the marginal correlations that these effects imply."""
        return effects + gibbs.rows_times(self.ld, effects)

    def fitted_range(self, effects: Singles) -> float:
        return float(np.ptp(self.fitted(effects.astype(float))))

    def ridge(self, variances: Vector) -> Vector:
        """The posterior mean of normal effects with these variances: (R + 1 / (n v))^-1 x."""
        from scipy.sparse import diags_array
        from scipy.sparse.linalg import LinearOperator, cg

        penalty = 1 / (self.n * variances)

        def times(vector: Vector) -> Vector:
            product = self.fitted(vector) + penalty * vector
            if product @ vector < 0:
                raise InputError(
                    "The LD, cut off at the window, is too far from a correlation matrix to solve "
                    "with. Leave out --raw-ld, or lower --ld-shrink."
                )
            return product

        matrix = LinearOperator((len(penalty),) * 2, times, dtype=float)
        effects, unfinished = cg(matrix, self.marginal, rtol=1e-7, M=diags_array(1 / (1 + penalty)))
        if unfinished:
            raise InputError("The ridge equations did not converge. Lower --ld-shrink.")
        return effects


@dataclass(frozen=True)
class Individuals:
    """y = Z'b + covariates + noise. Covariates and the noise's variance have flat priors."""

    block: packed.Block
    """Packed calls, or standardised dosages."""
    codes: Singles
    """For calls, the standardised value of each variant's four codes."""
    trait: Vector
    """Adjusted for the covariates, with variance 1."""
    basis: Vector
    """Of the covariates: samples by orthonormal columns."""

    @classmethod
    def of(
        cls, block: packed.Block, mean: Vector, deviation: Vector, trait: Vector, basis: Vector
    ) -> "Individuals":
        """A missing call takes the mean."""
        if packed.is_packed(block):
            codes = np.nan_to_num((packed.DOSAGE_OF_CODE - mean[:, None]) / deviation[:, None])
            return cls(np.ascontiguousarray(block), codes.astype(np.float32), trait, basis)
        values = np.empty(block.shape, np.float32)
        for row, dosages in enumerate(block):
            values[row] = np.nan_to_num((dosages - mean[row]) / deviation[row])
        return cls(values, np.empty((len(block), 0), np.float32), trait, basis)

    def sampler(self, rng: Generator) -> Sweep:
        words, n, basis = self.block.view(np.uint32), len(self.trait), self.basis
        depth = CALLS_PER_WORD if packed.is_packed(self.block) else 1
        residuals, left, noise = aligned((depth * words.shape[1],), np.float32), self.trait, 1.0
        residuals.fill(0)

        def sweep(state: State, mixture: Mixture, averaging: bool) -> float:
            nonlocal left, noise
            residuals[:n] = left + basis @ rng.normal(0, noise**0.5, basis.shape[1])
            gibbs.sweep_genotypes(
                state, mixture, averaging, words, self.codes, n, n / noise, residuals
            )
            left = residuals[:n] - basis @ (residuals[:n] @ basis)
            noise = left @ left / rng.chisquare(max(n - basis.shape[1] - 2, 1))
            return float(np.var(self.trait - left))

        return sweep

    def is_absurd(self, effects: Vector, h2: float) -> bool:
        return not h2 < _HOPELESS_H2
