"""Mendelian randomisation from two GWAS: choosing instruments, estimating, and diagnosing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Unpack

import numpy as np
import polars as pl
from scipy import special

from daskh2.errors import InputError, examples
from daskh2.estimators.block_regression import Array, Estimate
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.summary.alleles import align, match_variants
from daskh2.io.summary.sumstats import Sumstats, tally
from daskh2.io.variants import LOCUS, has, read_ids, with_loci
from daskh2.loci.aligned import Inputs, require_room, split_inputs
from daskh2.loci.estimators.mr import Instruments, Line, steiger
from daskh2.loci.findings import Findings, Record
from daskh2.loci.studies import DESCRIBED, SIGNIFICANT, read_studies, z_at
from daskh2.messages import log
from daskh2.protocols.ld.ld_matrices import open_ld
from daskh2.protocols.ld.ld_source import LDSource, Window

_EFFECTS = ("exposure_beta", "exposure_se", "outcome_beta", "outcome_se")
_INDEPENDENT_R2 = 0.01
_WEAK_F, _LEAST_I2_GX, _LEVEL = 10, 0.9, 0.05


@dataclass(kw_only=True)
class CausalEffect(Record):
    """One method's estimate of the change in the outcome for a unit of the exposure."""

    method: str
    exposure: str
    outcome: str
    n_instruments: int
    estimate: float
    se: float
    ci_low: float
    ci_high: float
    p_value: float
    q: float = math.nan
    """Cochran's statistic of the instruments' disagreement with the fit."""
    p_q: float = math.nan
    flags: list[str]
    details: dict[str, Any]
    """The strength of the instruments, and the variance that they explain in each trait."""
    context: pl.DataFrame = field(repr=False, compare=False)
    """The table of instruments, for plots."""

    shown_by: ClassVar[str] = "daskh2.loci.pair_pages:mr_sections"


def mr(
    exposure: StrPath,
    outcome: StrPath,
    panel: Genotypes | None = None,
    out: StrPath | None = None,
    *,
    instruments: StrPath | Sequence[str] | None = None,
    p_threshold: float | None = None,
    r2: float = 0.001,
    window_kb: float = 10_000,
    seed: int = 0,
    **inputs: Unpack[Inputs],
) -> Findings[CausalEffect]:
    """Estimate the causal effect of one trait on another by IVW, MR-Egger and the weighted median.

    Parameters
    ----------
    exposure, outcome
        GWAS files, from samples that do not overlap.
    panel
        LD by which to clump the instruments. Without it, they are kept a whole window apart.
    instruments
        The IDs to choose among, or their file. By default, all variants of both files.
    p_threshold
        The largest P for the exposure: 5e-8, or no limit for listed ``instruments``.
    r2, window_kb
        Clumping keeps no two instruments within the window that have a greater r2. Above 0.01, the
        estimates allow for the LD that remains.
    seed
        For the SE of the weighted median.
    out
        Write the table of instruments here.
    **inputs
        See `read_sumstats`, and for the panel `select`.

    Returns
    -------
    A record for each method, with the table of instruments in ``variants``.
    """
    reading, filters = split_inputs(inputs)
    if panel is None and (filters or r2 > _INDEPENDENT_R2):
        raise InputError(f"--{next(iter(filters), 'r2').replace('_', '-')} needs a --panel.")
    window = Window(window_kb)
    studies, units = _on_one_scale(read_studies([exposure, outcome], False, reading))
    if p_threshold is None:
        p_threshold = SIGNIFICANT if instruments is None else 1
    table = _candidates(studies[0], studies[1], instruments, p_threshold)
    if panel is not None:
        require_room(studies, source := open_ld(panel, **filters))
        table, ld = _clumped(table, source, window, r2)
    elif has(table, *LOCUS):
        table, ld = _spaced(table, window), None
    elif instruments is None:
        raise InputError(
            "Neither file has positions, so independent instruments cannot be found. Give --panel, "
            "or list them for --instruments."
        )
    else:
        ld = None
    log.info(f"Using {len(table):,} instruments.")
    x, x_se, y, y_se = table.select(_EFFECTS).to_numpy().T
    used = Instruments(x, x_se, y, y_se, ld)
    details, flags = _diagnose(table, used)
    table = _described(table, used)
    fits = _fits(used, seed)
    flags += _disagreement(fits, table)
    for flag in flags:
        log.warning(flag)
    records = [
        CausalEffect(
            method=method,
            exposure=studies[0].trait,
            outcome=studies[1].trait,
            n_instruments=len(used),
            estimate=estimate.value,
            se=estimate.se,
            ci_low=estimate.interval[0],
            ci_high=estimate.interval[1],
            p_value=estimate.p_two_sided,
            q=line.q if line and line.freedom else math.nan,
            p_q=_p_of_q(line),
            flags=flags,
            details=details | {"units": units, "p_threshold": p_threshold, "seed": seed},
            context=table,
        )
        for method, (estimate, line) in fits.items()
    ]
    return Findings(records, table, out)


def _on_one_scale(studies: list[Sumstats]) -> tuple[list[Sumstats], str]:
    """Effects as given or, unless both files have them, as correlations."""
    if all(has(study.variants, "se") for study in studies):
        known = (pl.col("beta").is_finite() & (pl.col("se") > 0)).fill_null(False)
        return [study.without({"no effect size with SE": ~known}) for study in studies], "as given"
    if sizeless := [study.path for study in studies if not has(study.variants, "n")]:
        raise InputError(f"Without effect sizes in both files, {sizeless[0]} needs --n.")
    log.warning("Not both files have effect sizes, so the estimate is in SDs of each trait.")
    se = (pl.col("n") - 2 + pl.col("z") ** 2) ** -0.5
    scaled = (each.variants.with_columns(beta=pl.col("z") * se, se=se) for each in studies)
    return [replace(each, variants=own) for each, own in zip(studies, scaled)], "SDs"


def _candidates(
    exposure: Sumstats,
    outcome: Sumstats,
    listed: StrPath | Sequence[str] | None,
    p_threshold: float,
) -> pl.DataFrame:
    """The shared variants that may be instruments, strongest first.

    Clumping comes afterwards, so that a lead which the outcome lacks gives way to its best proxy.
    """
    outcome = align(outcome, exposure.variants, palindromic="auto", name="the exposure")
    outcome.log_counts()
    rows = outcome.variants["row"]
    exposure = exposure.reduced_to(
        exposure.variants[rows], {"not matched in the outcome": len(exposure) - len(rows)}
    )
    both = with_loci(exposure.variants).select(pl.col(f"^({'|'.join(DESCRIBED)}|frequency)$"))
    if not has(both, *LOCUS) and has(outcome.variants, *LOCUS):
        both = both.hstack(outcome.variants.select(LOCUS))
    for role, study in (("exposure", exposure), ("outcome", outcome)):
        names = (name for name in ("beta", "se", "n") if has(study.variants, name))
        both = both.hstack([study.variants[name].alias(f"{role}_{name}") for name in names])
    strength = (pl.col("exposure_beta") / pl.col("exposure_se")).abs()
    reasons = {f"P for the exposure above {p_threshold:g}": strength <= z_at(p_threshold)}
    if listed is not None:
        reasons["not in --instruments"] = ~pl.col("variant_id").is_in(read_ids(listed).implode())
    chosen = exposure.reduced_to(both, {}).without(reasons)
    chosen.log_counts()
    return chosen.variants.sort(-strength, "variant_id")


def _clumped(
    table: pl.DataFrame, source: LDSource, window: Window, r2: float
) -> tuple[pl.DataFrame, Array | None]:
    """The index variants in the genome's order and, unless it is negligible, their LD."""
    correlated, panel = r2 > _INDEPENDENT_R2, source.table(*DESCRIBED, "frequency")
    names = "The list of candidates", "the panel"
    match = match_variants(table, panel, palindromic="auto" if correlated else "keep", names=names)
    if lost := tally(match.dropped):
        log.info(f"Candidates without LD:{lost}")
    if not len(match.rows):
        raise InputError(f"No candidate instrument has the alleles that it has in {source.name}.")
    source = source.take(match.reference_rows)
    claimant = source.clump(np.argsort(match.rows), source.stops(window), r2)
    kept = np.flatnonzero(claimant == np.arange(len(source)))
    table = table[match.rows[kept]].with_columns(source.table(*LOCUS)[kept])
    if not correlated:
        return table, None
    signs, chromosome = np.where(match.swapped[kept], -1, 1), source["chromosome"][kept]
    ld = source.matrix(kept) * np.outer(signs, signs) * (chromosome[:, None] == chromosome)
    if np.linalg.eigvalsh(ld)[0] < _INDEPENDENT_R2:
        raise InputError(f"At --r2 {r2:g}, the {len(kept):,} instruments are collinear; lower it.")
    return table, ld


def _spaced(table: pl.DataFrame, window: Window) -> pl.DataFrame:
    """The strongest variant, then the strongest beyond its window, and so on."""
    table = table.drop_nulls(LOCUS)
    if table.is_empty():
        raise InputError("No candidate instrument has a position; give --panel.")
    chromosome, position = table.select(pl.col("chromosome").rank("dense"), "position").to_numpy().T
    left, kept = np.arange(len(table)), []
    while len(left):
        kept.append(lead := left[0])
        near = np.abs(position[left] - position[lead]) <= 1000 * window.size
        left = left[~(near & (chromosome[left] == chromosome[lead]))]
    return table[np.array(kept)]


def _fits(used: Instruments, seed: int) -> dict[str, tuple[Estimate, Line | None]]:
    ivw = used.ivw()
    if len(used) == 1:
        return {"wald-ratio": (ivw.coefficients[0], None)}
    fits: dict[str, tuple[Estimate, Line | None]] = {
        "ivw": (ivw.overdispersed[0], ivw),
        "ivw-fixed": (ivw.coefficients[0], ivw),
    }
    if len(used) > 2:
        egger = used.egger()
        fits["weighted-median"] = used.weighted_median(seed), None
        fits["egger"] = egger.overdispersed[0], egger
        fits["egger-intercept"] = egger.overdispersed[1], None
    return fits


def _p_of_q(line: Line | None) -> float:
    return float(special.chdtrc(line.freedom, line.q)) if line and line.freedom else math.nan


def _described(table: pl.DataFrame, used: Instruments) -> pl.DataFrame:
    """Each instrument's effects, strength, own estimate and influence."""
    table = table.select(
        *(name for name in DESCRIBED if has(table, name)),
        *_EFFECTS,
        f=(used.x / used.x_se) ** 2,
        ratio=used.y / used.x,
        ratio_se=used.y_se / np.abs(used.x),
    )
    if len(used) == 1:
        return table
    without, q = used.influence()
    return table.with_columns(ivw_without=without, p_outlier=special.chdtrc(1, q))


def _diagnose(table: pl.DataFrame, used: Instruments) -> tuple[dict[str, Any], list[str]]:
    """How strong the instruments are, and whether they act on the exposure first."""
    f, flags = (used.x / used.x_se) ** 2, []
    details: dict[str, Any] = {"mean_f": float(f.mean()), "least_f": float(f.min())}
    if f.mean() < _WEAK_F:
        flags.append(
            f"The instruments are weak (mean F is {f.mean():.1f}), which biases all methods."
        )
    if len(used) > 2:
        details["i2_gx"] = i2 = used.i2_gx()
        if i2 < _LEAST_I2_GX:
            flags.append(
                f"The instruments are alike in strength (I2_GX is {i2:.2f}): Egger is biased."
            )
    else:
        flags.append("With fewer than three instruments, pleiotropy cannot be told from causation.")
    if has(table, "exposure_n", "outcome_n"):
        z = np.array([used.x / used.x_se, used.y / used.y_se])
        explained, p = steiger(z, table["exposure_n", "outcome_n"].to_numpy().T, used.ld)
        details |= {"exposure_r2": explained[0], "outcome_r2": explained[1], "p_steiger": p}
        if explained[1] > explained[0]:
            flags.append(
                "The instruments explain more of the outcome than of the exposure, so the causation "
                "may run the other way."
            )
    return details, flags


def _disagreement(fits: dict[str, tuple[Estimate, Line | None]], table: pl.DataFrame) -> list[str]:
    flags = []
    if "ivw" in fits and (p := _p_of_q(fits["ivw"][1])) < _LEVEL:
        outliers = table.filter(pl.col("p_outlier") < _LEVEL / len(table))["variant_id"]
        named = f" Outliers: {examples(outliers, 5)}." if len(outliers) else ""
        flags.append(f"The instruments disagree (P = {p:.2g}), which suggests pleiotropy.{named}")
    if "egger" in fits and (p := fits["egger-intercept"][0].p_two_sided) < _LEVEL:
        flags.append(
            f"Egger's intercept is not 0 (P = {p:.2g}): directional pleiotropy biases IVW."
        )
    return flags
