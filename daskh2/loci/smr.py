"""Summary-based Mendelian randomisation of a trait on each gene's expression."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
import polars as pl

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Estimate
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.variants import LOCUS, has
from daskh2.loci.aligned import Aligned, Inputs, load_aligned
from daskh2.loci.effects import scale_of
from daskh2.loci.estimators import expression
from daskh2.loci.findings import saved
from daskh2.loci.genes import Gene, GeneRecord, placed, split_genes
from daskh2.loci.studies import SIGNIFICANT, read_signed, z_at
from daskh2.loci.tasks import LD, Failure, run_loci
from daskh2.messages import log
from daskh2.protocols.ld.ld_source import LDSource
from daskh2.results import Results

_MOST_CANDIDATES = 500
_HEIDI_BASES = 500_000


@dataclass(kw_only=True)
class MediationTest(GeneRecord):
    """A gene's SMR test, at the strongest of its eQTLs that the GWAS and the panel have."""

    variant_id: str = ""
    eqtl_z: float = math.nan
    gwas_z: float = math.nan
    """Both are for the panel's effect allele."""
    beta: float = math.nan
    """The trait's change for a unit of expression."""
    se: float = math.nan
    p_value: float = math.nan
    p_heidi: float = math.nan
    """Small if the trait and the expression have different causal variants."""
    n_heidi: int = 0


def smr(
    sumstats: StrPath,
    eqtl: StrPath,
    panel: Genotypes,
    out: StrPath | None = None,
    *,
    p_threshold: float = SIGNIFICANT,
    eqtl_columns: Mapping[str, str] | None = None,
    eqtl_n: float | None = None,
    ld_check: bool = True,
    **inputs: Unpack[Inputs],
) -> Results[MediationTest]:
    """Test whether each gene's expression and a trait share a variant (SMR), and only one (HEIDI).

    Parameters
    ----------
    eqtl
        Cis eQTL statistics, in any format that `read_sumstats` knows, from other people than the GWAS.
        The file holds one gene, unless it has a column such as ``gene`` or ``Probe``.
    panel
        Genotypes, or a store that `ld_store` wrote.
    p_threshold
        Genes without an eQTL of so small a P are not tested, and get no row.
    eqtl_columns, eqtl_n
        As ``columns`` and ``n``, for the eQTL file. It needs a size only if it has no effect sizes.
    ld_check
        Leave out the GWAS's Z scores that disagree with the panel's LD.
    out
        Write the table of genes here.
    **inputs
        See `read_sumstats`, and for the panel `select`.
    """
    limit = z_at(p_threshold)
    table = _read_eqtls(eqtl, limit, eqtl_columns, eqtl_n)
    aligned = load_aligned(
        sumstats, panel, variants="panel", require_n=False, ld_check=ld_check, **inputs
    )
    if np.isnan(aligned["se"]).all() and np.isnan(aligned["n"]).all():
        raise InputError(f"{sumstats} has no effect sizes, so it needs a sample size; give --n.")
    source, trait = aligned.source, aligned.studies[0].trait
    candidates = _candidates(placed(table, source, str(eqtl)), aligned, limit)
    genes = split_genes(source, table["gene"], candidates)
    found = run_loci(
        genes,
        expression.heidi,
        lambda at: (LD(source, at.rows), *at.values.values()),
        "Testing genes",
    )
    return saved((_concluded(source, trait, *each) for each in zip(genes, found)), out)


def _candidates(eqtls: pl.DataFrame, gwas: Aligned, limit: float) -> pl.DataFrame:
    """Each gene's top eQTL, then its partners for HEIDI: the effects x on it, and y on the trait."""
    z, y_se = pl.col("z"), scale_of(gwas, 0).se
    panel = gwas.source.table(*LOCUS, "variance").with_columns(y=gwas["z"][0] * y_se, y_se=y_se)
    eqtls = eqtls.drop_nulls("row").select("gene", "row", z * pl.col("sign"), pl.col("^(se|n)$"))
    eqtls = eqtls.hstack(panel[eqtls["row"]]).filter(pl.col("y").is_finite())
    eqtls = eqtls.sort(-z.abs(), "row").unique(["gene", "row"], keep="first", maintain_order=True)
    chromosome, position, row = map(pl.col, (*LOCUS, "row"))
    eqtls = eqtls.filter(
        z.abs().first().over("gene") > limit,
        chromosome == chromosome.first().over("gene"),
        (position - position.first().over("gene")).abs() <= _HEIDI_BASES,
        (z**2 > expression.HEIDI_CHISQ) | (row == row.first().over("gene")),
    ).filter(row.cum_count().over("gene") <= _MOST_CANDIDATES)
    implied = ((pl.col("n") - 2 + z**2) * pl.col("variance")) ** -0.5
    x_se = pl.col("se") if has(eqtls, "se") else implied
    return eqtls.select("gene", "row", (z * x_se).alias("x"), x_se.alias("x_se"), "y", "y_se")


def _concluded(
    source: LDSource, trait: str, gene: Gene, heidi: tuple[float, int] | Failure
) -> MediationTest:
    record = MediationTest(**gene.described("gene"), trait=trait)
    if not len(gene.rows):
        return replace(record, problem="no strong eQTL is in both the GWAS and the panel")
    top = [float(values[0]) for values in gene.values.values()]
    effect = expression.smr(x := Estimate(*top[:2]), y := Estimate(*top[2:]))
    record.variant_id = source.variants["variant_id"][int(gene.rows[0])]
    record.eqtl_z, record.gwas_z = x.z, y.z
    record.beta, record.se, record.p_value = effect.value, effect.se, effect.p_two_sided
    if isinstance(heidi, Failure):
        record.problem = heidi.cause
    else:
        record.p_heidi, record.n_heidi = heidi
        record.problem = "too few variants for HEIDI" * math.isnan(record.p_heidi)
    return record


def _read_eqtls(
    path: StrPath, limit: float, columns: Mapping[str, str] | None, n: float | None
) -> pl.DataFrame:
    """The rows that SMR or HEIDI may use, of the genes that have an eQTL with |Z| above ``limit``."""
    eqtls = read_signed(path, require_n=False, columns=columns, n=n)
    if not (has(eqtls.variants, "se") or has(eqtls.variants, "n")):
        raise InputError(f"{path} has no effect sizes, so it needs a sample size; give --eqtl-n.")
    if not has(eqtls.variants, "gene"):
        eqtls = replace(eqtls, variants=eqtls.variants.with_columns(gene=pl.lit(eqtls.trait)))
    strength = pl.col("z").abs()
    reasons = {
        "no gene": pl.col("gene").is_null(),
        "the gene has no strong eQTL": strength.max().over("gene") <= limit,
        "too weak for HEIDI": strength <= min(limit, math.sqrt(expression.HEIDI_CHISQ)),
    }
    if has(eqtls.variants, "se"):
        reasons["no SE"] = pl.col("se").is_null()
    eqtls = eqtls.without(reasons)
    eqtls.log_counts()
    log.info(f"{eqtls.variants['gene'].n_unique():,} genes have a strong eQTL.")
    return eqtls.variants
