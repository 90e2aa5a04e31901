"""Z scores and effect sizes from whichever columns a GWAS file has."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
import polars as pl

from daskh2.errors import InputError
from daskh2.io.summary.dialects import SIGNED
from daskh2.io.summary.gwas_columns import GwasColumns, Values

_SMALLEST_EXACT_P = 1e-300


@dataclass(frozen=True)
class Effects:
    columns: dict[str, Values]
    """``z``, and ``beta`` and ``se`` if there are effect sizes; NaN where missing."""
    signed: bool
    unusable: dict[str, np.ndarray]
    """The rows without a Z, by reason."""


@np.errstate(all="ignore")
def read_effects(gwas: GwasColumns, z_from: str, a1_increasing: bool) -> Effects:
    """Each row's Z from the first source that gives one.

    The sources are a Z column, beta / SE, a t statistic, chi-square and P. P comes first if
    ``z_from`` is ``"p"``, or is ``"auto"`` and P contradicts the effects: rounding ruins beta / SE,
    but leaves P as it was.
    """
    if z_from not in ("auto", "effect", "p"):
        raise InputError(f"--z-from is auto, effect or p, not '{z_from}'.")
    log_p, impossible = _log_p(gwas)
    beta = _beta(gwas)
    se = gwas.numbers("se") if beta is not None and "se" in gwas else None
    z = _signed_z(gwas, beta, se)
    agrees = log_p is not None and _agrees(z, log_p)
    if "beta" in gwas.used and beta is not None and not agrees:
        _refuse_odds_ratios(gwas, beta)
    if log_p is not None and z_from != "p" and not agrees and _comparable(z, log_p).any():
        z_from, other = ("p", "effect") if z_from == "auto" else ("effect", "p")
        gwas.flags.append(
            "The P values disagree with the effects and their SEs, which may be rounded or on "
            f"another scale. Z is taken as by --z-from {z_from}; --z-from {other} changes this."
        )
    if log_p is None and z_from == "p":
        raise gwas.error("--z-from p needs a column of P values.")
    if log_p is None and not gwas.names.keys() & {"z", "t", "chisq"} and se is None:
        raise gwas.error("there is no Z, effect with SE, chi-square or P; name one with --columns.")
    signed = bool(gwas.names.keys() & SIGNED)
    if z_from == "p" or np.isnan(z).any():
        signs = _signs(gwas, z, beta) if signed else np.ones(len(z))
        if "chisq" in gwas:
            z = _first(z, signs * np.sqrt(gwas.numbers("chisq")))
        if log_p is not None:
            wanted = np.isfinite(log_p * signs) & (np.isnan(z) | (z_from == "p"))
            if wanted.any():
                z[wanted] = signs[wanted] * _z_of(log_p[wanted])
                gwas.notes.append(f"Z comes from P for {wanted.sum():,} variants.")
    if a1_increasing and (z < 0).any():
        raise gwas.error("--a1-inc says that A1 always raises the trait, but effects have signs.")
    columns = {"z": z}
    if beta is not None:
        if se is None or not (se > 0).all():
            implied = np.where(beta * z != 0, np.abs(beta / z), np.nan)
            se = implied if se is None else np.where(se > 0, se, implied)
        columns |= {"beta": beta, "se": se}
    unusable = {"P outside 0 to 1": impossible}
    if log_p is not None and (lost := ~np.isfinite(z) & (log_p == -np.inf)).any():
        unusable["P of 0 and no other statistic"] = lost
        gwas.flags.append(f"The {lost.sum():,} strongest signals are lost: P is 0, and SE absent.")
    unusable["no test statistic"] = ~np.isfinite(z)
    return Effects(columns, signed or a1_increasing, unusable)


def _signed_z(gwas: GwasColumns, beta: Values | None, se: Values | None) -> Values:
    sources = [gwas.numbers("z")] if "z" in gwas else []
    if beta is not None and se is not None:
        sources.append(np.where((se > 0) & (se < np.inf), beta / se, np.nan))
    elif "t" in gwas:
        sources.append(gwas.numbers("t"))
    z = reduce(_first, sources) if sources else np.full(len(gwas.table), np.nan)
    z[np.isinf(z)] = np.nan
    if beta is not None and not (z < 0).any() and (beta < 0).any():  # the column holds |Z|
        z = np.where(np.isnan(beta), np.nan, np.copysign(z, beta))
    return z


def _signs(gwas: GwasColumns, z: Values, beta: Values | None) -> Values:
    """1 or -1, or NaN where no column tells. An effect of 0 counts as positive, unlike -0.00."""
    direction = gwas.numbers("direction") if "direction" in gwas else None
    signs = reduce(_first, (values for values in (z, beta, direction) if values is not None))
    return np.copysign(signs * 0 + 1, signs)


def _first(values: Values, fallback: Values) -> Values:
    return np.where(np.isfinite(values), values, fallback)


def _beta(gwas: GwasColumns) -> Values | None:
    if "beta" in gwas:
        return gwas.numbers("beta")
    if "odds_ratio" not in gwas:
        return None
    ratio = gwas.numbers("odds_ratio")
    if (ratio < 0).sum() > 0.05 * np.isfinite(ratio).sum():
        column = gwas.use("odds_ratio")
        raise gwas.error(
            f"{column} has negative values, so it holds no odds ratios. "
            f"If it holds their logarithms, give --columns beta={column}."
        )
    return np.log(np.where(ratio > 0, ratio, np.nan))


def _refuse_odds_ratios(gwas: GwasColumns, beta: Values) -> None:
    """Betas in large units can have a median of 1, but then about half of them are negative."""
    if not (beta < 0).any() and abs(np.nanmedian(beta) - 1) < 0.2:
        column = gwas.use("beta")
        raise gwas.error(
            f"{column} is centred on 1, not 0. "
            f"If it holds odds ratios, give --columns odds_ratio={column}."
        )


def _log_p(gwas: GwasColumns) -> tuple[Values | None, np.ndarray]:
    """The natural logarithm of P, and the rows whose P is not a probability."""
    possible = np.zeros(len(gwas.table), bool)
    if "log10p" in gwas:
        log_p = -math.log(10) * gwas.numbers("log10p")
        log_p *= 1 if (log_p < 0).sum() >= (log_p > 0).sum() else -1  # log10 P has either sign
        return log_p, log_p > 0
    if "p" not in gwas:
        return None, possible
    p = gwas.numbers("p")
    if (p > 1).sum() > max(2, 0.05 * len(p)):  # of null -log10 P values, a tenth exceed 1
        column = gwas.used.pop("p")
        if gwas.names.keys() & {"z", "se"}:
            gwas.notes.append(f"Passed over {column}, whose values are often above 1.")
            return None, possible
        raise gwas.error(
            f"{column} is often above 1. If it holds -log10 P, give --columns log10p={column}."
        )
    log_p = np.log(p)
    tiny = np.flatnonzero((p >= 0) & (p < _SMALLEST_EXACT_P))
    parts = gwas.text("p").gather(tiny).str.extract_groups(r"^([\d.,]+)[eE](-\d+)$").struct.unnest()
    digits, exponent = (part.str.replace(",", ".").cast(pl.Float64) for part in parts)
    log_p[tiny] = (digits.log() + exponent * math.log(10)).fill_null(-np.inf).to_numpy()
    return log_p, (p < 0) | (p > 1)


def _z_of(log_p: Values) -> Values:
    """The absolute Z with this two-sided P."""
    from scipy.special import ndtri_exp

    return np.abs(ndtri_exp(np.minimum(log_p, 0) - math.log(2)))


def _comparable(z: Values, log_p: Values) -> np.ndarray:
    """Rows where tests that differ only in their tails, such as t and normal, still agree."""
    return np.isfinite(z) & (log_p <= 0) & (log_p > math.log(0.01))


def _agrees(z: Values, log_p: Values) -> bool:
    """Whether P and Z tell the same story, in a thousand rows spread over the file."""
    rows = np.flatnonzero(_comparable(z, log_p))
    rows = rows[:: len(rows) // 1000 + 1]
    implied = [math.erfc(abs(value) / math.sqrt(2)) for value in z[rows]]
    return bool(len(rows)) and np.abs(implied - np.exp(log_p[rows])).mean() < 0.025
