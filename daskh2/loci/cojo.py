"""Conditional and joint analysis: the independent signals of a GWAS, and what is left beside them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Unpack

import numpy as np
import polars as pl

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.summary.sumstats import Sumstats
from daskh2.io.variants import has, read_ids
from daskh2.loci.aligned import Aligned, Inputs, lay_over, split_inputs
from daskh2.loci.definitions import flanked, rows_of_ids
from daskh2.loci.effects import scale_of, trait_variances
from daskh2.loci.estimators.agreement import panel_noise
from daskh2.loci.estimators.conditional import Column, Conditioning
from daskh2.loci.estimators.susie import standardised
from daskh2.loci.findings import Findings, Record
from daskh2.loci.studies import DESCRIBED, SIGNIFICANT, p_values, read_studies, z_at
from daskh2.messages import log, progress
from daskh2.protocols.ld.ld_matrices import open_ld
from daskh2.protocols.ld.ld_source import LDSource, Window
from daskh2.reductions.scheduling import compute


@dataclass(kw_only=True)
class JointEffect(Record):
    """A selected variant: its marginal effect, and its effect beside the other selected variants."""

    variant_id: str
    chromosome: str
    position: int
    effect_allele: str
    other_allele: str
    beta: float
    se: float
    p: float
    joint_beta: float
    joint_se: float
    joint_z: float
    joint_p: float
    disagreeing: list[dict[str, Any]] = field(default_factory=list)
    """The Z scores within the window that disagree with the panel's LD, and were left out."""


def cojo(
    sumstats: StrPath,
    panel: Genotypes,
    out: StrPath | None = None,
    *,
    condition: StrPath | Sequence[str] | None = None,
    p_threshold: float = SIGNIFICANT,
    window_kb: float = 10_000,
    collinear: float = 0.9,
    exact: bool = False,
    exact_ld: bool = False,
    ld_check: bool = True,
    **inputs: Unpack[Inputs],
) -> Findings[JointEffect]:
    """Select independent signals step by step, and give every variant's effect beside them.

    Parameters
    ----------
    out
        Write the table of variants here.
    condition
        IDs, or a file of them, to take as the selected variants in place of a search.
    p_threshold
        For a variant to enter the selection, and to stay.
    window_kb
        Variants so far apart are taken as uncorrelated.
    collinear
        A variant with this multiple R2 with the selected gets no result, and is not selected.
    exact
        Give the results of multiple regression, chromosome by chromosome, where GCTA's conditional
        test is conservative. This needs the LD of the GWAS's own samples.
    exact_ld
        Make no allowance for the sampling error of a panel smaller than the GWAS, as GCTA.
    ld_check
        Leave out the Z scores that disagree with the LD.

    Returns
    -------
    A record for each selected variant. In ``variants``, the ``joint_`` columns hold each variant's
    effect given the selected variants, but for itself.
    """
    threshold, reach = z_at(p_threshold), max(1000 * Window(window_kb).size - 1, 0)
    reading, filters = split_inputs(inputs)
    (study,) = read_studies([sumstats], True, reading)
    aligned = lay_over([study], open_ld(panel, **filters), "agreeing", ld_check)
    source, (z,), (se, _) = aligned.source, aligned["z"], scale_of(aligned, 0)
    scores, unit, n = _scores(aligned, study, exact)
    noise = 0 if exact_ld else panel_noise(np.median(aligned["n"]), source.n_samples)
    fits = {
        int(start): Conditioning(scores[start:end], n[start:end], noise, collinear, exact)
        for start, end in pairwise(source.chromosome_edges)
    }
    if condition is None:
        _search(fits, source, reach, threshold)
    else:
        _impose(fits, source, reach, read_ids(condition))

    estimate, error, selected = *np.empty((2, len(z))), np.zeros(len(z), bool)
    for start, fit in fits.items():
        rows, chosen = np.arange(len(fit.scores)), start + fit.selected
        estimate[start + rows], error[start + rows] = fit.conditional(rows)
        (estimate[chosen], error[chosen]), selected[chosen] = fit.joint(), True
    marginal = {"beta": z * se, "se": se, "p": p_values(z)}
    joint = {"beta": estimate * unit, "se": error * unit, "z": estimate / error}
    joint["p"] = p_values(joint["z"])
    numbers = marginal | {f"joint_{name}": values for name, values in joint.items()}
    table = source.table(*DESCRIBED).with_columns(**numbers)
    records = [JointEffect(**row) for row in table.filter(selected).iter_rows(named=True)]
    for record in records:
        span = record.position - reach, record.position + reach
        record.disagreeing = aligned.disagreeing_in(record.chromosome, *span)
    log.info(f"Conditioned on {len(records):,} variants.")
    return Findings(records, table.with_columns(selected=selected).fill_nan(None), out)


def _scores(aligned: Aligned, study: Sumstats, exact: bool) -> tuple[Array, Array, Array]:
    """The scores, the per-allele effect that a score of 1 stands for, and the sample sizes.

    GCTA takes the trait's variance from the whole file, and each variant's n from its SE.
    """
    (z,), (n,), (se, heterozygosity) = aligned["z"], aligned["n"], scale_of(aligned, 0)
    if exact:
        return standardised(z, n), se * np.sqrt((z**2 + n - 2) / (n - 1)), n
    variances = trait_variances(z, se, n, heterozygosity)
    if has(study.variants, "se", "frequency"):
        own = study.variants.select(
            "z", "se", "n", 2 * pl.col("frequency") * (1 - pl.col("frequency"))
        )
        whole = trait_variances(*own.to_numpy().T)
        variances = whole[whole > 0] if np.any(whole > 0) else variances
    variance = np.median(variances)
    implied = variance / (heterozygosity * se**2) - z**2 + 1
    n = np.where(implied > 1, implied, n)
    unit = np.sqrt(variance / (heterozygosity * n))
    return z * se / unit, unit, n


def _columns(source: LDSource, wanted: Sequence[tuple[int, int]], reach: float) -> list[Column]:
    """The LD of variants, each given by the start of its chromosome and its place there."""
    windows = [flanked(source, np.array([start + j]), reach, len(source)) for start, j in wanted]
    tasks = [
        source.correlations.column(start + j, (rows[0], rows[-1] + 1))
        for (start, j), rows in zip(wanted, windows)
    ]
    found = compute(tasks, "Correlating variants")
    return [Column(rows[0] - start, r) for (start, _), rows, r in zip(wanted, windows, found)]


def _search(
    fits: dict[int, Conditioning], source: LDSource, reach: float, threshold: float
) -> None:
    """Every chromosome takes a step in each round, so that their LD is computed together."""
    going = list(fits)
    with progress("Selecting variants") as advance:
        while wanted := [
            (start, j) for start in going if (j := fits[start].candidate(threshold)) is not None
        ]:
            for (start, variant), column in zip(wanted, _columns(source, wanted, reach)):
                if fits[start].offer(variant, column):
                    fits[start].prune(threshold)
            going = [start for start, _ in wanted]
            advance(len(wanted))


def _impose(fits: dict[int, Conditioning], source: LDSource, reach: float, ids: pl.Series) -> None:
    rows, edges = rows_of_ids(source, ids, "variants to condition on"), source.chromosome_edges
    starts = edges[np.searchsorted(edges, rows, "right") - 1]
    wanted = list(zip(starts.tolist(), (rows - starts).tolist()))
    for (start, variant), column in zip(wanted, _columns(source, wanted, reach)):
        if not fits[start].offer(variant, column):
            raise InputError(
                f"{source['variant_id'][start + variant]} is collinear with the variants before it "
                "in --condition. Leave it out, or raise --collinear."
            )
