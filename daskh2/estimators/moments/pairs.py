"""Haseman-Elston regression: products of two samples' traits on their relatedness.

If Var(y) = I + sum(a[c] M[c]) and R projects off the fixed effects, then u = Ry has

    E[uu' - R] = sum(a[c] X[c]),    X[c] = R M[c] R.

Least squares over the pairs of different samples gives a. Its sums are kept for each sample, so
that leaving one out with all its pairs is a subtraction.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from daskh2.io.triangle import Grm, triangle_size

Array = NDArray[np.float64]

STRIP_ROWS = 64
_COLUMNS_AT_ONCE = 128


@dataclass(frozen=True)
class Pairs:
    """The regressors X[c], of GRMs at their ascending ``rows``.

    Off its diagonal, M[c] is ``scales[c] * weights[i] * weights[l] * K[c][i, l]``.
    """

    grms: Sequence[Grm]
    rows: NDArray[np.intp]
    scales: Array
    weights: Array
    diagonals: Array
    """Of each M[c]."""
    basis: Array
    """Q, samples by orthonormal columns, with R = I - QQ'."""

    @cached_property
    def own(self) -> Array:
        """The diagonal of each X[c]."""
        return self.diagonals - 2 * np.einsum("cip,ip->ci", self._removed, self.basis)

    @cached_property
    def gram(self) -> Array:
        """For each sample, the sum over its partners of X[c] X[d]."""
        n, count = len(self.rows), len(self.grms)
        sums, weights = np.zeros((n, count, count)), self.weights.astype(np.float32)
        halves = (self._removed / self.scales[:, None, None], np.tile(self.basis, (count, 1, 1)))
        left, right = (np.dstack(each).astype(np.float32) for each in (halves, halves[::-1]))
        space = np.empty((2, count * STRIP_ROWS * n), np.float32)
        for at in self._strips():
            height = at.stop - at.start
            strips, turned = space[:, : count * height * at.stop]
            strips, turned = strips.reshape(count, height, -1), turned.reshape(-1, count, height)
            pair_weights = np.outer(weights[at], weights[: at.stop])
            for c, strip in enumerate(strips):
                self._unpack(self.grms[c], at, strip)
                strip *= pair_weights
                strip -= left[c, at] @ right[c, : at.stop].T
                strip[:, at] = np.tril(strip[:, at], -1)
                turned[:, c] = strip.T
            sums[at] += strips.transpose(1, 0, 2) @ strips.transpose(1, 2, 0)
            sums[: at.stop] += turned @ turned.transpose(0, 2, 1)
        return sums * np.outer(self.scales, self.scales)

    def estimates(
        self, responses: Array, finish: Callable[[Array], Array] = np.asarray
    ) -> Iterator[tuple[Array, Array]]:
        """For each column u, ``finish`` of the slopes of uu' - R, with its covariance."""
        count, independent = len(self.grms), np.linalg.inv(self.gram.sum(axis=0) / 2)
        related = self._residual(self._times(responses))
        moved = influences(responses.T, related.transpose(2, 0, 1), self.own, self.basis)
        slopes, batch = self._slopes(responses, related, True), max(_COLUMNS_AT_ONCE // count, 1)
        for block in np.split(moved, range(batch, len(moved), batch)):
            products = self._times(block.reshape(-1, len(self.rows)).T)
            for w, product in zip(block, np.split(products, len(block), axis=2)):
                replicates = next(slopes)
                form, finished = w @ np.tensordot(replicates[0], product, 1), finish(replicates)
                jackknifed = counted_once(jackknife(finished[1:]), independent)
                modelled = sandwich(w, form, replicates[0], independent, finish)
                yield finished[0], wider(jackknifed, modelled)

    def regress(self, responses: Array) -> Iterator[Array]:
        """For each column u, the slopes of uu' itself: with all samples (row 0), then without each."""
        return self._slopes(
            responses, self._residual(self._times(self._residual(responses))), False
        )

    def _slopes(self, responses: Array, related: Array, baseline: bool) -> Iterator[Array]:
        whole = self.gram.sum(axis=0) / 2
        inverses = np.linalg.inv(np.vstack([whole[None], whole - self.gram]))
        leverage = baseline * np.sum(self.basis**2, axis=1)
        for column, u in enumerate(responses.T):
            sums = (u * related[..., column] - self.own * (u**2 + leverage)).T
            total = sums.sum(axis=0) / 2
            yield np.einsum("icd,id->ic", inverses, np.vstack([total, total - sums]))

    def identified(self) -> bool:
        """Whether the regressors differ from each other and from 0, whichever sample is left out."""
        whole = self.gram.sum(axis=0) / 2
        size = np.sqrt(whole.diagonal())
        if size.min() < 1e-3:
            return False
        return bool(np.linalg.eigvalsh((whole - self.gram) / np.outer(size, size)).min() > 1e-6)

    @cached_property
    def _removed(self) -> Array:
        """B[c], with X[c] = M[c] - B[c] Q' - Q B[c]'."""
        product = self._times(self.basis)
        return product - self.basis @ (self.basis.T @ product) / 2

    def _residual(self, block: Array) -> Array:
        return block - self.basis @ (self.basis.T @ block)

    def _times(self, block: Array) -> Array:
        """M[c] times samples by columns, for each c."""
        weighted = (self.weights[:, None] * block).astype(np.float32)
        product = np.zeros((len(self.grms), *block.shape))
        space = np.empty(STRIP_ROWS * len(block), np.float32)
        for grm, sums in zip(self.grms, product):
            for at in self._strips():
                strip = space[: (at.stop - at.start) * at.stop].reshape(-1, at.stop)
                self._unpack(grm, at, strip)
                sums[at] += strip @ weighted[: at.stop]
                sums[: at.stop] += strip.T @ weighted[at]
        product *= np.outer(self.scales, self.weights)[..., None]
        return product + self.diagonals[..., None] * block

    def _strips(self) -> Iterator[slice]:
        n = len(self.rows)
        return (slice(start, min(start + STRIP_ROWS, n)) for start in range(0, n, STRIP_ROWS))

    def _unpack(self, grm: Grm, at: slice, strip: NDArray[np.float32]) -> None:
        """Fill ``strip`` with some rows of a GRM, and zeros on the diagonal and above."""
        whole, values = self.rows[-1] == len(self.rows) - 1, grm.values
        strip[:, at] = 0
        starts = triangle_size(self.rows[at]).tolist()
        for index, start, out in zip(range(at.start, at.stop), starts, strip):
            if whole:
                out[:index] = values[start : start + index]
            else:
                values[start:].take(self.rows[:index], out=out[:index], mode="clip")


def jackknife(replicates: Array) -> Array:
    """The covariance of an estimate, from its values (rows) without each sample."""
    deviations = replicates - replicates.mean(axis=0)
    return deviations.T @ deviations * (1 - 1 / len(replicates))


def counted_once(covariance: Array, independent: Array) -> Array:
    """A jackknife covariance, less the part that it counts twice.

    Each pair leaves with either of its samples, so the pairs' own noise, ``independent``, enters
    twice: with no heritability, the plain jackknife's SE is too large by the root of 2. That noise
    is taken out once, in no direction beyond half of the whole.
    """
    root = np.linalg.cholesky(independent)
    ratios, directions = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, covariance).T))
    directions = root @ directions
    return directions * np.maximum(ratios - 1, ratios / 2) @ directions.T


def influences(responses: Array, related: Array, own: Array, basis: Array) -> Array:
    """A[c] u for each response u (rows), given X[c] u as responses by GRMs by samples.

    The regression's sums are u'A[c]u / 2 away from their expectations. A[c] is X[c] less its
    diagonal, and less the multiple of I that allows for u's having been scaled to variance 1.
    """
    u = responses[:, None]
    moved = related - own * u
    moved -= moved @ basis @ basis.T
    return moved - u * np.sum(moved * u, axis=2, keepdims=True) / np.sum(
        u**2, axis=2, keepdims=True
    )


def sandwich(
    moved: Array, form: Array, slopes: Array, independent: Array, finish: Callable[[Array], Array]
) -> Array:
    """The covariance of ``finish(slopes)`` under the fitted model, where effects are random.

    That of the sums is tr(A[c] V A[d] V) / 2, in which uu' stands for one V (Zhou 2017). With w
    for the rows of ``moved``, from `influences`, ``form[c, d]`` is w[c]' (V - I) w[d].
    """
    sums = (moved @ moved.T + form) / 2
    nudges = 1e-6 * independent
    gradient = (finish(slopes + nudges) - finish(slopes - nudges)) / 2e-6
    return gradient.T @ (sums + sums.T) @ gradient / 2


def wider(jackknifed: Array, modelled: Array) -> Array:
    """Whichever covariance leaves the total less certain.

    A jackknife over samples assumes no model, but holds the effects fixed. It misses how they fall
    among the variants in LD, which is most of the error once n h2 exceeds the independent variants.
    """
    usable = np.linalg.eigvalsh(modelled)[0] > 0
    return modelled if usable and modelled.sum() > jackknifed.sum() else jackknifed
