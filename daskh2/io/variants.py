"""Tables of variants, as summary statistics and LD references share them.

The columns are ``variant_id``, ``chromosome`` (canonical text), ``position``, ``effect_allele``
(the one counted) and ``other_allele``. A table holds those that its source has.
"""

import os
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.io.atomic import StrPath
from daskh2.io.chromosomes import canonical, sort_key
from daskh2.io.tables import Table, parse_table
from daskh2.io.text import read_bytes

LOCUS = ("chromosome", "position")
ALLELES = ("effect_allele", "other_allele")


def has(variants: pl.DataFrame, *columns: str) -> bool:
    return set(columns) <= set(variants.columns)


def take(table: pl.DataFrame, rows: NDArray[np.integer]) -> pl.DataFrame:
    """Distinct ``rows`` of a table. Files are mostly in one order, which spares a gather."""
    if not np.all(rows[1:] > rows[:-1]):
        return table[rows]
    kept = np.zeros(len(table), bool)
    kept[rows] = True
    return table.filter(kept)


def chromosome_names(cells: pl.Series) -> pl.Series:
    """Chromosomes in their canonical spelling. pandas writes 7 as 7.0 in a column with gaps."""
    names = {name: canonical(name.removesuffix(".0")) for name in cells.unique().drop_nulls()}
    changed = {old: new for old, new in names.items() if old != new}
    return (cells.replace(changed) if changed else cells).alias("chromosome")


def positions(table: Table, column: str) -> pl.Series:
    """A column of base-pair positions, null where missing."""
    values = table.numbers(column)
    if len(wrong := np.flatnonzero((values > np.floor(values)) | (np.abs(values) > 1e15))):
        raise table.error(wrong[0], f"{values[wrong[0]]} in {column} is not a position")
    return pl.Series("position", values, nan_to_null=True).cast(pl.Int64)


def variants_of(table: Table, **columns: str | None) -> pl.DataFrame:
    """A table of variants from the ``columns`` named for each field; None leaves a field out."""

    def read(field: str, column: str) -> pl.Series:
        if field == "position":
            return positions(table, column)
        cells = table.text(column).alias(field)
        return chromosome_names(cells) if field == "chromosome" else cells

    return pl.DataFrame([read(field, column) for field, column in columns.items() if column])


def locus_names(variants: pl.DataFrame) -> pl.Expr:
    """Names of the form chr:pos:other:effect, or chr:pos for a table without alleles."""
    return pl.concat_str(*LOCUS, *ALLELES[::-1] * has(variants, *ALLELES), separator=":")


def with_loci(variants: pl.DataFrame) -> pl.DataFrame:
    """``variants``, with loci from IDs such as ``chr1:1234:A:G`` if it has no others."""
    ids = variants["variant_id"]
    if has(variants, *LOCUS) or ids.head(1000).str.starts_with("rs").all():
        return variants
    parts = ids.str.extract_groups(r"^((?i:chr)?(?:\d+|[XYxy]))[:_](\d{1,15})(?:\D|$)")
    chromosome, position = parts.struct.unnest()
    if position.null_count() == len(position):
        return variants
    return variants.with_columns(chromosome_names(chromosome), position=position.cast(pl.Int64))


def read_ids(ids: StrPath | Sequence[str]) -> pl.Series:
    """The IDs in a sequence, or anywhere in a file, which may be empty."""
    if isinstance(ids, str | os.PathLike):
        if (data := read_bytes(ids)).strip():
            cells = parse_table(str(ids), data, header=False).cells
            return pl.concat(cells.get_columns()).drop_nulls()
        ids = []
    return pl.Series([*map(str, ids)], dtype=pl.String)


def genome_order(variants: pl.DataFrame) -> NDArray[np.intp]:
    """The rows by chromosome and position, with those that lack them last."""
    names = pl.Enum(sorted(variants["chromosome"].unique().drop_nulls(), key=sort_key))
    return np.lexsort((variants["position"], variants["chromosome"].cast(names).to_physical()))
