"""A table of traits that has no cohort to be compared with, and so names its own samples."""

import os

import numpy as np
import polars as pl

from daskh2.errors import InputError
from daskh2.io.samples import FAMILY_COLUMNS, INDIVIDUAL_COLUMNS, Samples, is_header, samples_of
from daskh2.io.tables import MISSING, Table, read_table
from daskh2.io.traits.sample_data import SampleData, SampleTable, join_table


def read_standalone(data: SampleData) -> tuple[Samples, SampleTable]:
    """The samples of a file or of a table with a column ``IID``, and the table joined to them."""
    if not isinstance(data, str | os.PathLike):
        samples = _samples_in(data)
        return samples, join_table(samples, data, "pheno", "trait")
    table = read_table(data, header=_is_header)
    ids = _id_columns(table)
    joined = SampleTable.of(table, ids, "pheno", "trait", np.arange(len(table.cells)))
    return samples_of(table, *ids), joined


def _samples_in(data: SampleData) -> Samples:
    columns = data.columns if hasattr(data, "columns") else data
    names = {str(name).lstrip("#").upper(): name for name in columns}
    family, individual = (
        next((list(data[names[name]]) for name in choices if name in names), None)
        for choices in (FAMILY_COLUMNS, INDIVIDUAL_COLUMNS)
    )
    if individual is None:
        raise InputError("The phenotypes need a column of IDs called IID.")
    return Samples.of(individual, family, source="pheno")


def _id_columns(table: Table) -> tuple[str | None, str]:
    if named := table.find(*INDIVIDUAL_COLUMNS):
        return table.find(*FAMILY_COLUMNS), named
    first, *others = table.columns
    if len(others) > 1:
        second = table.text(others[0])
        if not (second.has_nulls() or second.str.contains(r"^-?\d*\.\d+$").any()):
            return first, others[0]
    return None, first


def _is_header(cells: list[str]) -> bool:
    values = pl.Series(cells).str.replace(",", ".").cast(pl.Float64, strict=False).is_not_null()
    words = {cell.upper() for cell in cells if cell}
    has_values = values.any() or words & {*MISSING, "CASE", "CONTROL"} or len(set(cells[:2])) < 2
    return any(is_header([cell]) for cell in cells[:2]) or not has_values
