"""Quality control of summary statistics, and their conversion to ldsc's format."""

from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np
import polars as pl

from daskh2.io.atomic import StrPath, check_distinct
from daskh2.io.summary.alleles import allele_codes, is_palindromic, is_snp, match_variants
from daskh2.io.summary.sumstats import Mask, Reading, Sumstats, read_sumstats
from daskh2.io.table_writer import write_table
from daskh2.io.tables import read_table
from daskh2.io.variants import ALLELES, LOCUS, has, locus_names, take, variants_of
from daskh2.messages import log
from daskh2.results import Results

INFO_MIN, MAF_MIN = 0.9, 0.01
UNUSED_AFTER_FILTERS = ("beta", "se", "frequency", "maf", "info")

_NULL_MEDIAN_CHISQ = 0.4549
"""Rounded as in ldsc, so that its lambda is reproduced."""


@dataclass(kw_only=True)
class Munged:
    """What `munge` wrote."""

    trait: str
    file: str
    n_variants: int
    n: int
    mean_chisq: float
    lambda_gc: float
    flags: list[str]
    details: dict[str, Any] = field(default_factory=dict)

    def row(self) -> dict[str, Any]:
        shown = "trait file n_variants n mean_chisq lambda_gc"
        return {name: getattr(self, name) for name in shown.split()}


def munge(
    sumstats: StrPath,
    *,
    out: StrPath,
    merge_alleles: StrPath | None = None,
    info_min: float = INFO_MIN,
    maf_min: float = MAF_MIN,
    n_min: float | None = None,
    **reading: Unpack[Reading],
) -> Results[Munged]:
    """Filter a GWAS file and write it as ``OUT.sumstats.gz``, with the columns SNP A1 A2 Z N.

    Only SNPs that are not A/T or C/G are kept. A file without signs is written without alleles,
    so that no program can mistake it for signed.

    Parameters
    ----------
    merge_alleles
        A list such as ``w_hm3.snplist``, with the columns SNP A1 A2 and optionally CHR and BP. The
        output then has its rows and its IDs, with empty cells where the GWAS has nothing.
    info_min, maf_min
        Keep INFO of at least ``info_min`` and MAF above ``maf_min``, where the file has them.
    n_min
        The least sample size. By default, the 90th percentile divided by 1.5.
    **reading
        How to read the file: see `read_sumstats`.
    """
    path = f"{str(out).removesuffix('.gz').removesuffix('.sumstats')}.sumstats.gz"
    check_distinct({"--out": path}, [sumstats, merge_alleles])
    listed = None if merge_alleles is None else _read_allele_list(merge_alleles)
    gwas = only_plain_snps(well_measured(read_sumstats(sumstats, **reading), info_min, maf_min))
    gwas = _named_once(gwas) if listed is None else _listed(gwas, listed, str(merge_alleles))
    gwas = well_sampled(gwas, n_min)
    chisq = gwas.variants["z"].to_numpy() ** 2
    gwas.log_counts()
    gwas = gwas.flagged(*cautions(chisq, gwas.variants["n"].to_numpy()))
    if gwas.sample_prevalence:
        log.info(f"For the liability scale, give --sample-prevalence {gwas.sample_prevalence:.6g}.")
    write_table(path, _as_ldsc(gwas, listed), decimals=3, missing="")
    record = Munged(
        trait=gwas.trait,
        file=path,
        n_variants=len(gwas),
        n=round(gwas.variants["n"].to_numpy().mean()),
        mean_chisq=chisq.mean(),
        lambda_gc=lambda_gc(chisq),
        flags=list(gwas.flags),
        details=provenance(gwas) | {"info_min": info_min, "maf_min": maf_min, "n_min": n_min},
    )
    return Results([record])


def well_measured(gwas: Sumstats, info_min: float, maf_min: float) -> Sumstats:
    """Without the poorly imputed and the rare variants. A limit of 0 drops nothing."""
    reasons: dict[str, Mask] = {}
    if has(gwas.variants, "info") and info_min > 0:
        reasons["no INFO"] = pl.col("info").is_null()
        reasons[f"INFO below {info_min:g}"] = pl.col("info") < info_min
    for column in {"frequency", "maf"} & set(gwas.variants.columns) if maf_min > 0 else ():
        maf = pl.min_horizontal(pl.col(column), 1 - pl.col(column))
        reasons["no frequency from 0 to 1"] = (maf < 0).fill_null(True)
        reasons[f"MAF of {maf_min:g} or less"] = maf <= maf_min + 1e-12  # 1 - 0.99 exceeds 0.01
    return gwas.without(reasons)


def only_plain_snps(gwas: Sumstats) -> Sumstats:
    """Without the variants whose alleles other programs cannot align."""
    if not has(gwas.variants, *ALLELES):
        return gwas
    codes = allele_codes(gwas.variants)
    if not (snps := is_snp(codes)).any():
        return gwas.flagged(
            "No variant has two bases as alleles, so they are taken as codes such as A/B or 1/2. "
            "A genetic correlation is right only if the studies share that coding."
        )
    return gwas.without({"not a SNP": ~snps, "palindromic (A/T or C/G)": is_palindromic(codes)})


def well_sampled(gwas: Sumstats, n_min: float | None) -> Sumstats:
    """Without the variants that much of a meta-analysis lacks."""
    n = gwas.variants["n"].to_numpy()
    n_min = float(np.quantile(n, 0.9)) / 1.5 if n_min is None else n_min
    reasons: dict[str, Mask] = {f"N below {n_min:,.1f}": n < n_min}
    if has(gwas.variants, "studies") and n.min() == n.max():
        reasons["not in every study"] = pl.col("studies").fill_null(0) < pl.col("studies").max()
    return gwas.without(reasons)


def lambda_gc(chisq: np.ndarray) -> float:
    """The genomic inflation factor."""
    return float(np.median(chisq)) / _NULL_MEDIAN_CHISQ


def cautions(chisq: np.ndarray, n: np.ndarray) -> list[str]:
    """What makes a regression on these statistics unreliable."""
    flags = []
    if len(chisq) < 200_000:
        flags.append(f"Only {len(chisq):,} variants; below 200,000, estimates are unreliable.")
    if (mean := chisq.mean()) < 1.02:
        flags.append(f"Mean chi-square is {mean:.3f}: little signal, or over-corrected statistics.")
    if large := np.count_nonzero(chisq > np.maximum(80, 0.001 * n)):
        flags.append(
            f"{large:,} variants have very large effects (chi-square above 80 and N / 1,000). "
            "Such loci add much noise; consider --exclude-regions."
        )
    return flags


def provenance(gwas: Sumstats) -> dict[str, Any]:
    """How a file was read, for the details of a result."""
    return {
        "sumstats": gwas.path,
        "columns": gwas.columns,
        "dropped": gwas.dropped,
        "effective_n": gwas.effective_n,
        "sample_prevalence": gwas.sample_prevalence,
    }


def _read_allele_list(path: StrPath) -> pl.DataFrame:
    table = read_table(path)
    return variants_of(
        table,
        variant_id=table.require("SNP", "ID", "RSID", "Predictor"),
        effect_allele=table.require("A1"),
        other_allele=table.require("A2"),
        chromosome=table.find("CHR", "CHROM"),
        position=table.find("BP", "POS"),
    )


def _listed(gwas: Sumstats, listed: pl.DataFrame, name: str) -> Sumstats:
    """The variants in the list, with their ``row`` in it. Alleles stay as they are."""
    match = match_variants(gwas.variants, listed, names=(gwas.path, name))
    variants = gwas.variants.select(pl.exclude(*LOCUS, *UNUSED_AFTER_FILTERS))
    variants = take(variants, match.rows).with_columns(row=match.reference_rows)
    return gwas.reduced_to(variants, match.dropped).flagged(*match.flags)


def _named_once(gwas: Sumstats) -> Sumstats:
    """One row per ID. Variants that share an ID but not a position are named by position."""
    name = pl.col("variant_id")
    if gwas.variants["variant_id"].hash().n_unique() == len(gwas):
        return gwas
    if has(gwas.variants, *LOCUS):
        scattered = (pl.struct(LOCUS).n_unique().over(name) > 1) & pl.col("position").is_not_null()
        renamed = pl.when(scattered).then(locus_names(gwas.variants)).otherwise(name)
        gwas = gwas.reduced_to(gwas.variants.with_columns(variant_id=renamed), {})
    return gwas.without({"repeats an earlier variant": ~name.is_first_distinct()})


def _as_ldsc(gwas: Sumstats, listed: pl.DataFrame | None) -> pl.DataFrame:
    n = gwas.variants["n"]
    table = gwas.variants.select(
        SNP="variant_id",
        **dict(zip(("A1", "A2"), ALLELES * gwas.signed)),
        Z="z",
        N=n.cast(pl.Int64) if (n == n.round()).all() else n,
    )
    if listed is None:
        return table
    rows = pl.repeat(None, len(listed), dtype=pl.UInt32, eager=True)
    rows.scatter(gwas.variants["row"], np.arange(len(gwas), dtype=np.uint32))
    return table.select(pl.all().gather(rows)).with_columns(SNP=listed["variant_id"])
