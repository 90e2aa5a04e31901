"""Summary-based Mendelian randomisation of a trait on each gene's expression."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import polars as pl
from scipy import special

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Estimate
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.summary.sumstats import read_sumstats
from daskh2.io.variants import has
from daskh2.loci.aligned import Inputs, load_aligned
from daskh2.loci.effects import scale_of
from daskh2.loci.estimators import expression
from daskh2.loci.findings import saved
from daskh2.loci.genes import GeneRecord, described, gene_locus, placed
from daskh2.loci.tasks import LD, Failure, Locus, run_loci
from daskh2.messages import log
from daskh2.provenance import recorded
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


@recorded
def smr(
    sumstats: StrPath,
    eqtl: StrPath,
    panel: Genotypes,
    out: StrPath | None = None,
    *,
    p_threshold: float = 5e-8,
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
    limit = -special.ndtri(p_threshold / 2)
    table = _read_eqtls(eqtl, limit, eqtl_columns, eqtl_n)
    aligned = load_aligned(sumstats, panel, variants="panel", require_n=False, **inputs)
    aligned = aligned.checked() if ld_check else aligned
    source, z = aligned.source, aligned["z"][0]
    if np.isnan(aligned["se"]).all() and np.isnan(aligned["n"]).all():
        raise InputError(f"{sumstats} has no effect sizes, so it needs a sample size; give --n.")
    se = scale_of(aligned, 0).se
    usable, genes, effects = np.isfinite(z * se), [], {}
    for (name,), own in placed(table, source, str(eqtl)).group_by("gene", maintain_order=True):
        own = own.drop_nulls("row")
        own = own.filter(usable[own["row"].to_numpy()])
        own = own.sort(-pl.col("z").abs(), "row").unique("row", keep="first", maintain_order=True)
        rows, x_z = own["row"].to_numpy(), (own["z"] * own["sign"]).to_numpy()
        kept = np.flatnonzero(
            np.any(np.abs(x_z) > limit)
            & (source["chromosome"][rows] == source["chromosome"][rows[:1]])
            & (np.abs(source["position"][rows] - source["position"][rows[:1]]) <= _HEIDI_BASES)
            & ((x_z**2 > expression.HEIDI_CHISQ) | (rows == rows[:1]))
        )[:_MOST_CANDIDATES]
        rows = rows[kept]
        if has(own, "se"):
            x_se = own["se"].to_numpy()[kept]
        else:
            x_se = ((own["n"].to_numpy() - 2 + x_z**2)[kept] * source["variance"][rows]) ** -0.5
        genes.append(gene_locus(source, str(name), rows))
        effects[name] = rows, x_z[kept] * x_se, x_se, z[rows] * se[rows], se[rows]

    def arguments(gene: Locus) -> tuple[Any, ...]:
        rows, *rest = effects[gene.name]
        return LD(source, rows), *rest

    records = []
    for gene, heidi in zip(genes, run_loci(genes, expression.heidi, arguments, "Testing genes")):
        record = MediationTest(**described(gene, aligned.studies[0].trait))
        if len(gene.rows):
            row, x, x_se, y, y_se = (values[0].item() for values in effects[gene.name])
            record.variant_id = source["variant_id"][row]
            records.append(_concluded(record, Estimate(x, x_se), Estimate(y, y_se), heidi))
        else:
            records.append(
                replace(record, problem="no strong eQTL is in both the GWAS and the panel")
            )
    return saved(records, out)


def _concluded(
    record: MediationTest, x: Estimate, y: Estimate, heidi: tuple[float, int] | Failure
) -> MediationTest:
    effect = expression.smr(x, y)
    record = replace(
        record, eqtl_z=x.z, gwas_z=y.z, beta=effect.value, se=effect.se, p_value=effect.p_two_sided
    )
    if isinstance(heidi, Failure):
        return replace(record, problem=heidi.cause)
    problem = "too few variants for HEIDI" if math.isnan(heidi[0]) else ""
    return replace(record, p_heidi=heidi[0], n_heidi=heidi[1], problem=problem)


def _read_eqtls(
    path: StrPath, limit: float, columns: Mapping[str, str] | None, n: float | None
) -> pl.DataFrame:
    """The rows that SMR or HEIDI may use, of the genes that have an eQTL with |Z| above ``limit``."""
    eqtls = read_sumstats(path, require_n=False, columns=columns, n=n)
    if not eqtls.signed:
        raise InputError(f"{path} needs alleles and signed effects.")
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
