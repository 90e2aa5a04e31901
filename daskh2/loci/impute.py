"""Imputing the Z scores of a panel's variants that a GWAS lacks."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Unpack

import numpy as np
import polars as pl

from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes
from daskh2.loci.aligned import Inputs, load_aligned
from daskh2.loci.definitions import flanked
from daskh2.loci.estimators.imputation import RIDGE, impute_z
from daskh2.loci.findings import Findings, LocusRecord, Record
from daskh2.loci.studies import DESCRIBED
from daskh2.loci.tasks import LD, Failure, Locus, run_loci
from daskh2.protocols.ld.ld_source import LDSource

_WINDOW_BASES, _WINDOW_VARIANTS = 1_000_000, 2000
_FLANK_BASES, _FLANK_VARIANTS = 250_000, 500


@dataclass(kw_only=True)
class Imputation(Record):
    """How many variants the output has of each kind, and how many it lacks."""

    trait: str
    typed: int
    imputed: int
    poorly_predicted: int
    mean_info: float
    """Of the imputed."""
    disagreeing: list[dict[str, Any]] = field(default_factory=list)
    """The Z scores that disagree with the panel's LD, which were imputed instead."""

    def row(self) -> dict[str, Any]:
        return super().row() | {"disagreeing": len(self.disagreeing)}


def impute(
    sumstats: StrPath,
    panel: Genotypes,
    out: StrPath | None = None,
    *,
    ridge: float = RIDGE,
    info_min: float = 0.6,
    maf_min: float = 0.01,
    ld_check: bool = True,
    **inputs: Unpack[Inputs],
) -> Findings[Imputation | LocusRecord]:
    """Predict Z scores from the typed variants nearby, as ImpG does.

    Parameters
    ----------
    out
        Write the table of variants here; it reads as summary statistics.
    ridge
        Added to the diagonal of the typed variants' LD. With the GWAS's own samples, use 0.001.
    info_min, maf_min
        Keep imputed variants with at least this predicted r2, and this MAF in the panel.
    ld_check
        Impute, and do not rely on, the Z scores that disagree with the LD.

    Returns
    -------
    A summary, and a record for each window that failed. In ``variants``, ``info`` is the predicted
    r2. An imputed ``z`` is ImpG's over the root of ``info``, and its ``n`` is scaled by ``info``.
    """
    aligned = load_aligned(sumstats, panel, variants="panel", require_n=False, **inputs)
    aligned = aligned.take(aligned.present[0] | (aligned.source["maf"] >= maf_min))
    aligned = aligned.checked() if ld_check else aligned
    source, (z,), (n,), (typed,) = aligned.source, aligned["z"], aligned["n"], aligned.present
    cores, windows = [], []
    for core in _windows(source):
        rows = flanked(source, core.rows, _FLANK_BASES, _FLANK_VARIANTS)
        if typed[rows].any() and not typed[core.rows].all():
            used = typed[rows] | (rows >= core.rows[0]) & (rows <= core.rows[-1])
            cores.append(core)
            windows.append(replace(core, rows=rows[used]))
    results = run_loci(
        windows, impute_z, lambda at: (LD(source, at.rows), z[at.rows], ridge), "Imputing", copies=4
    )
    filled, sizes, info, failures = z.copy(), n.copy(), typed.astype(float), []
    for core, window, result in zip(cores, windows, results):
        if isinstance(result, Failure):
            failures.append(LocusRecord(**core.described(), problem=result.cause))
            continue
        known, (predicted, quality) = typed[window.rows], result
        rows = window.rows[wanted := ~known & (quality > 0)]
        filled[rows], info[rows] = predicted[wanted] / np.sqrt(quality[wanted]), quality[wanted]
        sizes[rows] = info[rows] * np.median(n[window.rows[known]])
    kept = (info >= info_min) & (info > 0)
    imputed = kept & ~typed
    table = source.table(*DESCRIBED, "frequency").with_columns(
        z=filled, n=sizes, info=info, imputed=~typed
    )
    summary = Imputation(
        trait=aligned.studies[0].trait,
        typed=int(typed.sum()),
        imputed=int(imputed.sum()),
        poorly_predicted=int((~kept).sum()),
        mean_info=float(info[imputed].mean()) if imputed.any() else math.nan,
        disagreeing=aligned.disagreeing,
    )
    table = table.select(pl.exclude("n")) if np.isnan(n).all() else table
    return Findings([summary, *failures], table.filter(kept), out)


def _windows(source: LDSource) -> list[Locus]:
    changes = np.flatnonzero(np.diff(source["position"] // _WINDOW_BASES)) + 1
    return [
        Locus.of(source, rows)
        for start, end in pairwise(np.union1d(source.chromosome_edges, changes))
        for rows in np.array_split(
            np.arange(start, end), math.ceil((end - start) / _WINDOW_VARIANTS)
        )
    ]
