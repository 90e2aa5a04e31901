"""The regression of `pairs`, with its one costly part estimated from random probes.

That part is each sample's sum over its partners of X[c] X[d]. With O[c] as X[c] less its diagonal,
it is the expectation of (O[c] p) * (O[d] p) for a vector p of random signs. All else takes exact
products with the traits and covariates. Sums are kept for blocks of samples, for the jackknife,
and one more pass gives the model's own covariance.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskh2.estimators.implicit import MOST_PROBES, Array, ImplicitGrm, ImplicitStack, Probing
from daskh2.estimators.moments.exact import Fits
from daskh2.estimators.moments.pairs import counted_once, influences, jackknife, sandwich, wider
from daskh2.estimators.moments.pcgc import Status
from daskh2.estimators.reml.problem import Problem

Mask = NDArray[np.bool_]

_FIRST_PROBES = 32
"""Single probes give skewed sums, so that fewer would often understate their own error."""

_PRODUCTS_AT_ONCE = 64
_PROBES_AT_ONCE = 96
_MOST_BLOCKS = 5000
_LEAST_BLOCKS = 500
_BLOCK_ENTRIES = 5_000_000


class Estimate(NamedTuple):
    values: Array
    covariance: Array
    chance: Array
    """The covariance that the probes add."""


def fit_random_pairs(
    grms: Sequence[ImplicitGrm],
    rows: NDArray[np.intp],
    values: Sequence[Array],
    design: Array,
    statuses: Sequence[Status],
    counted: Mask,
    probing: Probing,
) -> Fits:
    """What `fit_pairs` gives, with the same M[c]. The probes must suffice for the ``counted``."""
    stack, size = ImplicitStack(grms, rows), _batch(len(grms))
    for status in statuses:
        diagonals, responses = np.zeros_like(stack.diagonals), status.response[None]
        pairs = RandomPairs(stack, status.weights, diagonals, status.basis, responses, probing)
        yield from _outcomes(pairs, np.zeros(len(grms)), counted, probing)
    for first in () if statuses else range(0, len(values), size):
        problem = Problem(np.array(values[first : first + size]), design)
        weights, diagonals = np.ones(stack.n), stack.diagonals - 1
        pairs = RandomPairs(stack, weights, diagonals, problem.basis.T, problem.y, probing)
        yield from _outcomes(pairs, pairs.own.sum(axis=1) / problem.freedom, counted, probing)


def moments_bytes(n: int, grms: int, traits: int, covariates: int, probes: int | None) -> float:
    """What a fit keeps between passes."""
    traits = min(traits, _batch(grms))
    vectors = (
        4 * (traits + covariates + min(probes or MOST_PROBES, _PROBES_AT_ONCE))
        + (10 + 3 * traits) * grms
    )
    return 8 * (n * vectors + _blocks(n, grms) * grms * (3 * grms + traits))


def _batch(grms: int) -> int:
    """The traits that share their passes and probes."""
    return max(4, _PRODUCTS_AT_ONCE // grms)


def _blocks(n: int, grms: int) -> int:
    return min(n, _MOST_BLOCKS, max(_LEAST_BLOCKS, _BLOCK_ENTRIES // grms**2))


def _outcomes(pairs: "RandomPairs", taken: Array, counted: Mask, probing: Probing) -> Fits:
    """Add probes until there are enough. s2 is 1 less ``taken`` times the slopes."""
    while found := pairs.estimates(lambda slopes: slopes / (1 - slopes @ taken)[:, None]):
        errors = np.sqrt([abs(each.chance[counted][:, counted].sum()) for each in found])
        share = np.max(errors / np.sqrt([counted @ each.covariance @ counted for each in found]))
        if not (more := probing.further(pairs.probes, share)):
            reports = (probing.report(pairs.probes, error) for error in errors)
            return zip([each[:2] for each in found], reports)
        pairs.add_probes(more)
    return ((None, probing.report(pairs.probes, np.nan)) for _ in pairs.sums)


class RandomPairs:
    """The regression of ``responses`` (rows), given `Pairs`' weights, diagonals and basis."""

    def __init__(
        self,
        stack: ImplicitStack,
        weights: Array,
        diagonals: Array,
        basis: Array,
        responses: Array,
        probing: Probing,
    ) -> None:
        self._stack, self._weights, self._basis, self._probing = stack, weights, basis, probing
        self._shift = diagonals - weights**2 * stack.diagonals
        count, self._blocks = len(diagonals), _blocks(stack.n, len(diagonals))
        self._halves = np.zeros((2, self._blocks, count, count))
        """By block, from the even probes and from the odd ones."""
        self._wholes: list[Array] = []
        """From each probe."""
        first = probing.count or _FIRST_PROBES
        probes = probing.draw(range(min(first, _PROBES_AT_ONCE)), stack.n)
        products = self._times(np.vstack([basis.T, responses, self._residual(probes)]))
        self.own = diagonals.copy()
        """The diagonal of each X[c]."""
        for column, product in zip(basis.T, products):
            self.own -= (product + self._residual(product)) * column
        leverage = np.sum(basis**2, axis=1)
        self.sums: list[Array] = []
        """For each response, blocks by GRMs: the sums of X[c] times the response."""
        self._moved = np.empty((len(responses), *diagonals.shape))
        for u, moved, product in zip(responses, self._moved, map(self._residual, products)):
            self.sums.append(self._by_block(u * product - self.own * (u**2 + leverage)).sum(axis=2))
            moved[:] = influences(u[None], product[None], self.own, basis)[0]
        self._add(probes, products)
        self.add_probes(range(self.probes, first))
        self._forms: list[Array] = []

    @property
    def probes(self) -> int:
        return len(self._wholes)

    def add_probes(self, numbers: range) -> None:
        for first in range(0, len(numbers), _PROBES_AT_ONCE):
            probes = self._probing.draw(numbers[first : first + _PROBES_AT_ONCE], self._stack.n)
            self._add(probes, self._times(self._residual(probes)))

    def estimates(self, finish: Callable[[Array], Array]) -> list[Estimate] | None:
        """For each response, ``finish`` of its slopes; None if the GRMs cannot be told apart.

        The probes' noise in a block's sums would pass for sampling variance. It is what the two
        halves of the probes disagree by, and is taken out.
        """
        wholes, used = np.array(self._wholes), self.probes
        whole = wholes.mean(axis=0)
        size = np.sqrt(whole.diagonal())
        if size.min() < 1e-3 or np.linalg.eigvalsh(whole / np.outer(size, size))[0] < 1e-6:
            return None
        inverse = np.linalg.inv(whole)
        odd, even = used // 2, used - used // 2
        all_slopes = np.sum(self.sums, axis=1) @ inverse / 2
        self._forms = self._forms or self._fitted_forms(all_slopes)
        found = []
        for sums, slopes, moved, form in zip(self.sums, all_slopes, self._moved, self._forms):
            halves = self._halves @ slopes
            noise = (halves[0] / even - halves[1] / odd) * np.sqrt(even * odd) / used
            without_block = slopes - (sums - halves.sum(axis=0) / used) @ inverse
            without_probe = slopes + (wholes - whole) @ slopes @ inverse / (used - 1)
            sampling, spurious, chance = (
                jackknife(finish(replicates))
                for replicates in (without_block, slopes + noise @ inverse, without_probe)
            )
            covariance = counted_once(sampling - spurious, inverse)
            if np.linalg.eigvalsh(covariance)[0] <= 0:
                covariance = counted_once(sampling, inverse)
            covariance = wider(covariance, sandwich(moved, form, slopes, inverse, finish))
            found.append(Estimate(finish(slopes[None])[0], covariance, chance))
        return found

    def _fitted_forms(self, slopes: Array) -> list[Array]:
        """Each response's ``form`` for `sandwich`. With one GRM, a pass serves them all."""
        if slopes.shape[1] == 1:
            products = self._times(self._moved[:, 0])
            return [a * w @ product.T for a, w, product in zip(slopes, self._moved, products)]
        forms = []
        for a, w in zip(slopes, self._moved):
            product = self._stack.mixed(a, w * self._weights) * self._weights
            forms.append(w @ (product + a @ self._shift * w).T)
        return forms

    def _add(self, probes: Array, products: Iterator[Array]) -> None:
        for probe, product in zip(probes, products):
            blocks = self._by_block(self._residual(product) - self.own * probe)
            sums = blocks @ blocks.transpose(0, 2, 1)
            self._halves[self.probes % 2] += sums
            self._wholes.append(sums.sum(axis=0) / 2)

    def _times(self, block: Array) -> Iterator[Array]:
        """For each row in turn, its product with every M[c]."""
        for vector, product in zip(block, self._stack.each(block * self._weights)):
            yield product * self._weights + self._shift * vector

    def _residual(self, block: Array) -> Array:
        return block - block @ self._basis @ self._basis.T

    def _by_block(self, values: Array) -> Array:
        """Blocks by GRMs by samples. Samples are dealt like cards, which splits up families."""
        padded = np.pad(values, ((0, 0), (0, -self._stack.n % self._blocks)))
        return np.ascontiguousarray(
            padded.reshape(len(values), -1, self._blocks).transpose(2, 0, 1)
        )
