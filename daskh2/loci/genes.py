"""What the tests of genes share: their records, and tables in which variants recur from gene to gene."""

from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import ClassVar

import numpy as np
import polars as pl

from daskh2.estimators.block_regression import Array
from daskh2.io.summary.alleles import match_variants
from daskh2.io.summary.sumstats import tally
from daskh2.io.variants import ALLELES, LOCUS, has
from daskh2.loci.findings import Record
from daskh2.loci.studies import DESCRIBED
from daskh2.loci.tasks import Locus
from daskh2.messages import log
from daskh2.protocols.ld.ld_source import LDSource

GENE_COLUMNS = ("gene", "gene_id", "set")


@dataclass(kw_only=True)
class GeneRecord(Record):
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


@dataclass(frozen=True)
class Gene(Locus):
    values: dict[str, Array]
    """Columns of a table, for the variants at ``rows``."""


def split_genes(source: LDSource, names: pl.Series, table: pl.DataFrame) -> list[Gene]:
    """For each of the distinct ``names``, its lines of a table with ``gene`` and ``row``."""
    names = names.unique(maintain_order=True)
    number = table["gene"].cast(pl.Enum(names)).to_physical().to_numpy()
    order = np.argsort(number, kind="stable")
    columns = {column.name: column.to_numpy() for column in table.drop("gene")[order]}
    rows = columns.pop("row").astype(np.intp)
    parts = starmap(slice, pairwise(np.searchsorted(number[order], np.arange(len(names) + 1))))
    return [
        Gene.of(source, rows[part], name, values={key: it[part] for key, it in columns.items()})
        for name, part in zip(names, parts)
    ]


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
    used = f"{len(match.rows):,} of {len(variants):,} variants can be used."
    log.info(f"{name}: {used}{tally(match.dropped)}")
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
