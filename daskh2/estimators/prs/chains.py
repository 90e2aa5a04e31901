"""Markov chains over the effects: LDpred2 (Privé et al. 2020) and BayesR (Moser et al. 2015).

They share one sweep, and differ in the mixture of normals and in how it is redrawn between sweeps.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from daskh2.estimators.prs.evidence import Evidence
from daskh2.kernels.gibbs import Mixture, State, Vector

ALPHAS = np.linspace(-1.5, 0.5, 41)
"""The powers of MAF among which LDpred2-auto moves."""

MOST_RHAT = 1.2

_LEAST_H2 = 1e-3
_LEAST_P = 1e-5
_STRATA = 32
_CHECKED_EVERY = 10


@dataclass(frozen=True)
class Shares:
    """Each variant's expected heritability, relative to a mean of 1."""

    values: Vector
    variance: Vector | None = None
    """Of each variant's dosage. If given, its power 1 + alpha is a further factor, to be fitted."""

    @cached_property
    def strata(self) -> NDArray[np.uint8]:
        """Narrow bins of that variance."""
        if self.variance is None:
            return np.zeros(len(self.values), np.uint8)
        steps = -4 * np.log(np.minimum(self.variance, 0.5) / 0.5)
        return np.minimum(steps, _STRATA - 1).astype(np.uint8)

    @cached_property
    def tilts(self) -> Vector:
        """The factor, by alpha and stratum. Under each alpha the mean share is still 1."""
        if self.variance is None:
            return np.ones((1, 1))
        sizes = np.bincount(self.strata, self.values)
        tilts = np.exp(np.outer(1 + ALPHAS, -np.arange(len(sizes)) / 4))
        return tilts / (tilts @ sizes / sizes.sum())[:, None]

    def spike_and_slab(self, p: float, h2: float, alpha: int, least: float = 0.0) -> Mixture:
        """A share ``p`` of the variants have effects, which add up to ``h2``."""
        variances = 0.0, float(h2 / (p * len(self.values)))
        proportions = float(1 - p), float(p)
        return Mixture(proportions, variances, self.values, self.strata, self.tilts[alpha], least)

    def draw_alpha(self, rng: Generator, counts: Vector, squares: Vector) -> int:
        """Given the effects by stratum, with their common scale integrated out."""
        if not squares.any() or len(self.tilts) == 1:
            return int(rng.integers(len(self.tilts)))
        minus_twice = np.log(self.tilts) @ counts + counts.sum() * np.log(1 / self.tilts @ squares)
        return int(np.argmax(rng.gumbel(size=len(minus_twice)) - minus_twice / 2))


class Prior(Protocol):
    def first(self, shares: Shares) -> Mixture: ...

    def redrawn(self, rng: Generator, shares: Shares, tally: Vector, h2: float) -> Mixture: ...


@dataclass(frozen=True)
class Fixed:
    """A point of LDpred2's grid."""

    p: float
    h2: float
    sparse: bool = False

    def first(self, shares: Shares) -> Mixture:
        return shares.spike_and_slab(self.p, self.h2, 0, float(self.p * self.sparse * (self.p < 1)))

    def redrawn(self, rng: Generator, shares: Shares, tally: Vector, h2: float) -> Mixture:
        return self.first(shares)


@dataclass(frozen=True)
class Auto:
    """LDpred2-auto from a start: h2 is that of the last draw, and p follows the count of effects.

    The count is divided by the mean LD score, since variants in LD are not separate trials.
    """

    p: float
    h2: float
    mean_ld: float

    def first(self, shares: Shares) -> Mixture:
        return shares.spike_and_slab(self.p, self.h2, len(shares.tilts) // 4)

    def redrawn(self, rng: Generator, shares: Shares, tally: Vector, h2: float) -> Mixture:
        causal, size = tally[0].sum(), len(shares.values)
        p = rng.beta(1 + causal / self.mean_ld, 1 + (size - causal) / self.mean_ld)
        return shares.spike_and_slab(max(p, _LEAST_P), h2, shares.draw_alpha(rng, *tally[:, 1]))


@dataclass(frozen=True)
class BayesR:
    """Classes whose variances are fixed fractions of the last draw's h2; Dirichlet(1) proportions."""

    h2: float

    def first(self, shares: Shares) -> Mixture:
        fractions = self.fractions(len(shares.values))[1:]
        causal = np.minimum(1 / (fractions * len(shares.values)), 0.9) / len(fractions)
        return self._mixture(shares, np.r_[1 - causal.sum(), causal], self.h2)

    def redrawn(self, rng: Generator, shares: Shares, tally: Vector, h2: float) -> Mixture:
        counts = tally[0].sum(axis=1)
        counts[0] = len(shares.values) - counts.sum()
        return self._mixture(shares, rng.dirichlet(1 + counts), h2)

    @staticmethod
    def fractions(n_variants: int) -> Vector:
        """0, 1e-4, 1e-3 and 1e-2.

        Those could add up to h2 neither in a small region, where they are raised, nor over more
        than 10,000 causal variants, so that large sets of variants have 1e-5 too.
        """
        usual = np.array([0, *[1e-5] * (n_variants > 100_000), 1e-4, 1e-3, 1e-2])
        return usual * np.clip(1000 / n_variants, 1, 100)

    def _mixture(self, shares: Shares, proportions: Vector, h2: float) -> Mixture:
        variances = tuple((h2 * self.fractions(len(shares.values))).tolist())
        fixed = shares.values, shares.strata, shares.tilts[0]
        return Mixture(tuple(proportions.tolist()), variances, *fixed)


@dataclass(frozen=True)
class Chain:
    """The posterior mean of the effects, and two quantities at each sweep after the burn-in."""

    effects: NDArray[np.float32]
    h2: Vector
    n_causal: Vector


def run_chain(
    evidence: Evidence, shares: Shares, prior: Prior, burn_in: int, sweeps: int, seed: list[int]
) -> Chain | None:
    """None if the chain diverges."""
    rng, size = Generator(np.random.SFC64(seed)), len(shares.values)
    sweep, mixture = evidence.sampler(rng), prior.first(shares)
    tally = np.zeros((2, len(mixture.variances), len(mixture.tilt)))
    state = State(np.zeros(size), np.zeros(size), tally, np.empty(size), np.empty(size))
    path, n_causal = np.empty((2, burn_in + sweeps)), size
    for step in range(burn_in + sweeps):
        tally.fill(0)
        rng.random(out=state.uniforms)
        rng.standard_normal(out=state.normals[:n_causal])
        h2 = sweep(state, mixture, step >= burn_in)
        n_causal = int(tally[0].sum())
        path[:, step] = h2, n_causal
        due = (burn_in + sweeps - 1 - step) % _CHECKED_EVERY == 0
        if not np.isfinite(h2) or (due and evidence.is_absurd(state.effects, h2)):
            return None
        mixture = prior.redrawn(rng, shares, tally, max(h2, _LEAST_H2))
    return Chain((state.sums / sweeps).astype(np.float32), *path[:, burn_in:])


def pooled(chains: list[Chain]) -> Chain:
    """The mean of the effects, and the paths as chains by sweeps."""
    effects = sum((chain.effects for chain in chains), np.zeros_like(chains[0].effects))
    paths = np.array([(chain.h2, chain.n_causal) for chain in chains])
    return Chain((effects / len(chains)).astype(np.float32), paths[:, 0], paths[:, 1])


def split_rhat(paths: Vector) -> float:
    """Gelman and Rubin's ratio over the halves of each chain; near 1 once they have mixed."""
    length = paths.shape[-1] // 2
    halves = np.atleast_2d(paths)[:, : 2 * length].reshape(-1, length)
    within, between = halves.var(axis=1, ddof=1).mean(), halves.mean(axis=1).var(ddof=1)
    return float(np.sqrt(1 - 1 / length + between / within)) if within else 1.0
