"""A GWAS file opened under its dialect: each field's values, and a record of what was used."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io.atomic import StrPath
from daskh2.io.summary.dialects import SIGNED, Dialect, dialects
from daskh2.io.tables import Table, read_table

Values = NDArray[np.float64]

# P stays text, since 1e-400 is zero as a float.
_TEXT = {"variant_id", "chromosome", "effect_allele", "other_allele", "test", "p"}
_TEXT |= {"ref", "alt", "alleles_in", "gene"}


@dataclass
class GwasColumns:
    table: Table
    header: list[str]
    names: dict[str, list[str]]
    """The columns of each field that hold any value."""
    notes: list[str]
    flags: list[str]
    used: dict[str, str] = field(default_factory=dict)
    """The column that each field was read from."""

    def __contains__(self, field: str) -> bool:
        return field in self.names

    def use(self, field: str) -> str:
        return self.used.setdefault(field, self.names[field][0])

    def numbers(self, field: str) -> Values:
        return self.table.numbers(self.use(field))

    def text(self, field: str) -> pl.Series:
        return self.table.text(self.use(field)).alias(field)

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.table.path}: {cause} Its columns are: {', '.join(self.header)}.")


def open_gwas(path: StrPath, declared: Mapping[str, str]) -> GwasColumns:
    """Read the columns that may matter, and settle on the first dialect with an effect in it."""
    header: list[str] = []

    def select(columns: list[str]) -> dict[str, type]:
        header[:] = columns
        return {
            column: str if field in _TEXT else float
            for dialect in dialects(str(path), columns, declared)
            for field, candidates in dialect.columns.items()
            for column in candidates
        } or {columns[0]: str}

    table = read_table(path, select=select)
    if not len(table):
        raise InputError(f"{path} has no variants.")
    readings = [_filled(table, header, each) for each in dialects(str(path), header, declared)]
    return next((each for each in readings if each.names.keys() & SIGNED), readings[0])


def _filled(table: Table, header: list[str], dialect: Dialect) -> GwasColumns:
    empty = [column for column in table.columns if _is_empty(table, column)]
    names = {
        field: filled
        for field, columns in dialect.columns.items()
        if (filled := [column for column in columns if column not in empty])
    }
    notes = [f"Passed over the empty columns {', '.join(empty)}."] * bool(empty)
    return GwasColumns(table, header, names, [*dialect.notes, *notes], list(dialect.flags))


def _is_empty(table: Table, column: str) -> bool:
    def blank(part: Table) -> bool:
        if part.cells[column].dtype == pl.String:
            return part.text(column).null_count() == len(part)
        return bool(np.isnan(part.numbers(column)).all())

    return blank(table.head(100)) and blank(table)
