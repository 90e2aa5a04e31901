"""Finding the Z scores that a panel's LD cannot account for.

Under z ~ N(R lambda, R) with O the inverse of R, t_j = (Oz)_j / sqrt(O_jj) says how far z_j is from
what its neighbours predict. It is large for a wrong Z score, but also for a causal variant that is
poorly tagged, so it only names suspects. Leaving variant j out lowers the deviance z'Oz by t_j^2,
and changes how much of the rest a few causal variants can explain. A suspect is convicted if the
locus is much better explained without it than with it, causal variants being allowed both times.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskh2.estimators.block_regression import Array
from daskh2.loci.estimators.whitening import whitener

_SUSPICION, _CONVICTION = 10.0, 25.0
"""The t^2 that makes a suspect, and the deviance that leaving it out must save."""
_FLIP_CREDIT = 10.0
"""A large Z score that is right but for its sign is unlikely to be so by chance."""
_EFFECT_COST = 12.0
_MOST_EFFECTS = 8
_SUSPECTS = 8
_TAGS = 16
_RIDGE = 0.01


class Disagreement(NamedTuple):
    variant: int
    expected: float
    """The Z score that the neighbours predict."""
    flipped: bool
    """Whether the Z score would agree if it had the other sign."""


def panel_noise(n: float, n_panel: float) -> float:
    """A signal of chi-square c adds c times this to the variance of what is left around it.

    The cause is sampling error in the panel's correlations, which the GWAS's own samples lack.
    """
    return max(0.0, 1 / n_panel - 1 / n)


def allow_for_sizes(ld: Array, n: Array) -> Array:
    """Turn LD, in place, into the correlation of Z scores from nested samples of sizes ``n``."""
    if n.max() > 1.01 * n.min():
        roots = np.sqrt(n)
        for row, root in zip(ld, roots):
            row *= np.minimum(roots / root, root / roots)
    return ld


def disagreements(ld: Array, z: Array, n: Array, n_panel: int) -> list[Disagreement]:
    """The Z scores of a window that disagree with the others. ``n`` may be NaN for unknown."""
    known = not np.isnan(n).any()
    ld = allow_for_sizes(ld, n) if known else ld
    judge = partial(_judge, ld, z, n_panel, panel_noise(np.median(n) if known else np.inf, n_panel))
    root = whitener(ld.astype(np.float32), _RIDGE + 0.3 * len(z) / n_panel)  # enough for suspicion
    kept = np.ones(len(z), bool)
    while kept.sum() > max(len(z) / 2, 1):
        diagonal = np.einsum("ij,ij->j", root, root)
        misfit = (root @ z.astype(np.float32) @ root) ** 2 / np.where(kept, diagonal, np.inf)
        suspects = (j for j in np.argsort(-misfit)[:_SUSPECTS] if misfit[j] > _SUSPICION)
        convict = next((j for j in suspects if judge(j, kept)[0] > _CONVICTION), None)
        if convict is None:
            break
        kept[convict] = False
        root -= np.outer(root[:, convict], root[:, convict] @ root / diagonal[convict])
    return [judge(j, kept)[1] for j in np.flatnonzero(~kept).tolist()]


def _judge(
    ld: Array, z: Array, n_panel: int, noise: float, suspect: int, kept: NDArray[np.bool_]
) -> tuple[float, Disagreement]:
    """The deviance that leaving a variant out saves among its best tags and the window's signals.

    They are few, since a regression on many would fit the panel better than it fits other samples.
    """
    strongest = max(*z[kept] ** 2, _CONVICTION)
    _, signals = _explained(ld, z / np.sqrt(1 + noise * strongest), kept, strongest)
    tags = np.argsort(-np.abs(ld[suspect]) * kept, kind="stable")[: 1 + min(_TAGS, n_panel // 5)]
    rows = np.array([suspect])
    for row in [*tags, *signals]:
        if kept[row] and row not in rows and ld[row, rows].all():  # stored LD has 0 for unknown
            rows = np.append(rows, row)
    among = ld[np.ix_(rows, rows)] + _RIDGE * np.eye(len(rows))
    scale = np.sqrt(1 + noise * max(z[rows] ** 2))
    x, everyone = z[rows] / scale, np.ones(len(rows), bool)
    precision = np.linalg.inv(among)[0]
    expected = x[0] - precision @ x / precision[0]
    flipped = x[0] * expected < 0 and (x[0] + expected) ** 2 < 9 / precision[0] + x[0] ** 2 / 16
    spread = 4 * max(*x**2, _CONVICTION)
    saved = (x[0] - expected) ** 2 * precision[0] * (1 - len(rows) / n_panel)
    saved += _explained(among, x, rows != suspect, spread)[0]
    saved -= _explained(among, x, everyone, spread)[0]
    verdict = Disagreement(int(suspect), float(expected * scale), bool(flipped))
    return saved + _FLIP_CREDIT * (flipped and x[0] ** 2 > _SUSPICION), verdict


def _explained(
    ld: Array, z: Array, usable: NDArray[np.bool_], spread: float
) -> tuple[float, list[int]]:
    """The most deviance, less a cost for each, that effects of variance ``spread`` explain; and those.

    Effects are added greedily, as the columns of a Cholesky factor. The search goes on past a step
    that does not pay, since two effects may mask each other.
    """
    left, variance = z.copy(), np.where(usable, ld.diagonal() + 1 / spread, np.inf)
    factor, gains, chosen = np.zeros((_MOST_EFFECTS, len(z))), [0.0], []
    for step in range(min(_MOST_EFFECTS, int(usable.sum()))):
        j = np.argmax(left**2 / variance)
        if variance[j] <= 0:
            break
        root = np.sqrt(variance[j])
        chosen.append(int(j))
        factor[step] = (ld[j] - factor[:, j] @ factor) / root
        gains.append(gains[-1] + (left[j] / root) ** 2 - _EFFECT_COST)
        left -= factor[step] * (left[j] / root)
        variance -= factor[step] ** 2
        variance[j] = np.inf
    return max(gains), chosen[: np.argmax(gains)]
