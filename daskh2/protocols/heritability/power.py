"""The standard error and power to expect of a GREML study (Visscher et al. 2014).

Among unrelated samples, REML is close to a regression of the products of two samples' traits on
their entry of the GRM. If the entries have variance v, then with n1 and n2 samples, s of them in
common, and a phenotypic correlation r,

    Var(h1) = 2 / (n1^2 v),                  Var(c) = (n1 n2 + s^2 r^2) / (n1^2 n2^2 v),
    Cov(h1, c) = 2 s r / (n1^2 n2 v),        Cov(h1, h2) = 2 s^2 r^2 / (n1^2 n2^2 v),

where c is the genetic covariance. The delta method gives the variance of rg = c / sqrt(h1 h2).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from daskh2.errors import InputError
from daskh2.estimators.liability import check_prevalence, liability_factor
from daskh2.messages import log
from daskh2.results import Results

if TYPE_CHECKING:
    from daskh2.protocols.heritability.grms import GrmSource

HUMAN_VARIANCE = 2e-5
"""Of GRM entries between unrelated Europeans, at common variants."""

_NORMAL = NormalDist()


@dataclass(kw_only=True)
class Power:
    """What to expect of one estimate. ``n`` counts the samples that inform it."""

    parameter: str
    value: float
    n: int
    se: float
    power: float
    """Of the test that daskh2 reports: one-sided for h2, two-sided for rg."""
    n_needed: int | None
    """For the target power, with cases and overlap in the same proportions."""
    flags: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)

    def row(self) -> dict[str, Any]:
        return {
            name: getattr(self, name)
            for name in ["parameter", "value", "n", "se", "power", "n_needed"]
        }


def power(
    *,
    h2: float | Sequence[float],
    samples: int | Sequence[int] | None = None,
    prevalence: float | Sequence[float | None] | None = None,
    sample_prevalence: float | Sequence[float | None] | None = None,
    rg: float | None = None,
    rp: float | None = None,
    overlap: int | None = None,
    grm: "GrmSource | None" = None,
    grm_variance: float | None = None,
    significance: float = 0.05,
    target: float = 0.8,
) -> Results[Power]:
    """The standard error and power of a planned GREML study of unrelated samples.

    With ``rg`` there are two traits, and the first four arguments take one value or one for each.

    Parameters
    ----------
    h2
        The heritability; on the liability scale for a trait with a prevalence.
    samples
        How many have the trait. By default, all those of ``grm``.
    prevalence, sample_prevalence
        The share of cases in the population and in the study, which by default is the same.
        None, or 0, marks a quantitative trait.
    rg, rp
        The genetic correlation, and that of the measured traits in the samples that have both. By
        default ``rp`` is what ``rg`` alone would cause.
    overlap
        The samples that have both traits. By default, as many as can.
    grm, grm_variance
        A GRM like the study's, or the variance of its entries off the diagonal. By default 2e-5.
    significance, target
        The level of the tests, and the power that ``n_needed`` is for.

    Returns
    -------
    One record for each h2, and one for rg.
    """
    _require(0 < significance < target < 1, "0 < --significance < --target < 1")
    _require(grm is None or grm_variance is None, "--grm or --grm-variance, not both")
    _require(
        rg is not None or (rp is None and overlap is None), "--rg to go with --rp or --overlap"
    )
    variance = HUMAN_VARIANCE if grm_variance is None else grm_variance
    if grm is not None:
        variance, size = _measured(grm)
        samples = size if samples is None else samples
    count = 1 if rg is None else 2
    h, n = _each(h2, "--h2", count), _each(samples, "--samples", count)
    _require(0 < variance < 1, "a variance of GRM entries between 0 and 1")
    _require(np.all((n >= 2) & (n < math.inf)), "--samples of at least 2")
    _require(np.all((h > 0) & (h <= 1)), "--h2 above 0 and at most 1")
    risks, shares = (
        _each(prevalence, "--prevalence", count),
        _each(sample_prevalence, "--sample-prevalence", count),
    )
    factors = np.array([_factor(*pair) for pair in zip(risks.tolist(), shares.tolist())])
    details = {"grm_variance": variance, "significance": significance, "target": target}

    def record(name: str, value: float, size: float, se: float, z: float, sides: int) -> Power:
        critical = -_NORMAL.inv_cdf(significance / sides)
        growth = (critical + _NORMAL.inv_cdf(target)) / abs(z) if z**2 else None  # z goes with n
        found = Power(
            parameter=name,
            value=float(value),
            n=int(size),
            se=float(se),
            power=_power(z, significance, sides),
            n_needed=math.ceil(size * growth) if growth else None,
            details=details | {"ncp": z**2, "power_two_sided": _power(z, significance, 2)},
        )
        if size * variance > 1:
            found.flags.append(
                "There are more samples than independent segments of genome, or relatives among "
                "them, so the true SE may be larger."
            )
            log.warning(f"{name}: {found.flags[0]}")
        return found

    errors, names = factors * np.sqrt(2 / variance) / n, ["h2"] if rg is None else ["h2_1", "h2_2"]
    records = Results(record(*each, 1) for each in zip(names, h, n, errors, h / errors))
    if rg is not None:
        observed, both = h / factors, n.min() if overlap is None else overlap
        scale = math.sqrt(observed.prod())
        rp = float(np.clip(rg * scale, -1, 1)) if rp is None else rp
        _require(abs(rg) <= 1 and abs(rp) <= 1, "--rg and --rp from -1 to 1")
        _require(0 <= both <= n.min(), "an --overlap from 0 to the smaller of the --samples")
        covariance = _covariance(n, both * rp) / variance
        slopes = np.append(-rg / (2 * observed), 1 / scale)
        se, z = math.sqrt(slopes @ covariance @ slopes), rg * scale / math.sqrt(covariance[2, 2])
        records.append(record("rg", rg, n.sum() - both, se, z, 2))
    return records


def _covariance(n: np.ndarray, shared: float) -> np.ndarray:
    """Of h1, h2 and c, times v. ``shared`` is s r."""
    moments = [
        [2 * n[0] ** 2, 2 * shared**2, 2 * shared * n[0]],
        [2 * shared**2, 2 * n[1] ** 2, 2 * shared * n[1]],
        [2 * shared * n[0], 2 * shared * n[1], n.prod() + shared**2],
    ]
    pairs = np.append(n**2, n.prod())
    return np.array(moments) / np.outer(pairs, pairs)


def _power(z: float, significance: float, sides: int) -> float:
    critical = -_NORMAL.inv_cdf(significance / sides)
    return _NORMAL.cdf(abs(z) - critical) + (sides - 1) * _NORMAL.cdf(-abs(z) - critical)


def _factor(prevalence: float, sample_prevalence: float) -> float:
    if not prevalence:
        _require(not sample_prevalence, "--prevalence to go with --sample-prevalence")
        return 1
    check_prevalence(prevalence, "--prevalence")
    return liability_factor(prevalence, sample_prevalence or prevalence)


def _each(given: Any, name: str, count: int) -> np.ndarray:
    values = np.array([value or 0 for value in np.atleast_1d(given)], float)
    _require(len(values) in (1, count), f"one value for {name}, or with --rg one for each trait")
    return np.resize(values, count)


def _measured(source: "GrmSource") -> tuple[float, int]:
    """The variance of a GRM's entries off its diagonal, scaled to 1, and its number of samples."""
    from daskh2.protocols.heritability.adjustments import average
    from daskh2.protocols.heritability.grms import load_grms

    grm = average(load_grms(source))
    n, diagonal = len(grm.samples), grm.diagonal()
    _require(
        n > 2 and diagonal.mean() > 0, "a GRM of three samples or more, with a positive diagonal"
    )
    rows = (grm.row(index)[:-1] for index in range(n))
    mean, square = np.sum(
        [(row.sum(), row @ row) for row in rows], axis=0, dtype=float
    ) / math.comb(n, 2)
    return float((square - mean**2) / diagonal.mean() ** 2), n


def _require(condition: Any, need: str) -> None:
    if not condition:
        raise InputError(f"power needs {need}.")
