"""What the tests of genes share: their records, and tables in which variants recur from gene to gene."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from daskh2.io.sources import Index
from daskh2.io.summary.alleles import match_variants
from daskh2.io.summary.sumstats import tally
from daskh2.io.variants import ALLELES, LOCUS, has
from daskh2.loci.aligned import DESCRIBED
from daskh2.loci.findings import table_row
from daskh2.loci.tasks import Locus
from daskh2.messages import log
from daskh2.protocols.ld.ld_source import LDSource

GENE_COLUMNS = ("gene", "gene_id", "set")


@dataclass(kw_only=True)
class GeneRecord:
    """What every row about a gene holds. Subclasses add estimates, with NaN for a default."""

    gene: str
    trait: str
    chromosome: str
    start: int
    end: int
    """The span of the gene's variants."""
    n_variants: int
    problem: str = ""
    """Why the gene has no result, or why it calls for caution."""

    shown_by: ClassVar[str] = "daskh2.loci.pair_pages:gene_sections"

    def row(self) -> dict[str, Any]:
        return table_row(self)


def described(gene: Locus, trait: str) -> dict[str, Any]:
    """The fields with which a gene's record begins."""
    fields = gene.described()
    return {"gene": fields.pop("locus"), "trait": trait, **fields}


def gene_locus(source: LDSource, name: str, rows: Index) -> Locus:
    """A gene at rows in any order, or at none."""
    return Locus.of(source, np.sort(rows), name) if len(rows) else Locus(name, "", 0, 0, rows)


def placed(table: pl.DataFrame, source: LDSource, name: str) -> pl.DataFrame:
    """``table`` with each variant's ``row`` in the panel, or null, and the ``sign`` of its allele there."""
    effect, other = map(pl.col, ALLELES)
    turned = effect > other  # so that one variant has one description in all genes
    keys = table.select(
        "variant_id",
        *LOCUS * has(table, *LOCUS),
        effect_allele=pl.when(turned).then(other).otherwise(effect),
        other_allele=pl.when(turned).then(effect).otherwise(other),
    )
    key = keys.hash_rows()
    first = key.is_first_distinct()
    variants = keys.filter(first)
    if has(table, "frequency"):
        frequency = pl.when(turned).then(1 - pl.col("frequency")).otherwise("frequency")
        variants = variants.with_columns(
            frequency=table.select(frequency).to_series().filter(first)
        )
    panel = source.table(*DESCRIBED, "frequency")
    match = match_variants(variants, panel, palindromic="auto", names=(name, "the panel"))
    lost = {why: count for why, count in match.dropped.items() if count}
    log.info(f"{name}: {len(match.rows):,} of {len(variants):,} variants can be used.{tally(lost)}")
    for flag in match.flags:
        log.warning(f"{name}: {flag}")
    found = {
        "key": key.filter(first)[match.rows],
        "row": match.reference_rows,
        "swapped": match.swapped,
    }
    joined = table.with_columns(key=key).join(
        pl.DataFrame(found), "key", "left", maintain_order="left"
    )
    sign = pl.when(pl.col("swapped") == turned).then(1).otherwise(-1)
    return joined.with_columns(sign=sign).drop("key", "swapped")
