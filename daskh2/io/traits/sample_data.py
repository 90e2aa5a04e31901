"""Columns of values about samples, from a file or a Python object, joined to a cohort by ID."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io.samples import FAMILY_COLUMNS, INDIVIDUAL_COLUMNS, Samples, is_header, samples_of
from daskh2.io.tables import MISSING, Table, read_table

SampleData = Any
"""A file; a pandas, polars or xarray object; a dict of columns or of values by ID; or an array."""

_XARRAY_IDS = {"sample_family_id": "FID", "family_id": "FID", "sample_id": "IID", "samples": "IID"}


@dataclass(frozen=True)
class SampleTable:
    """A table's value columns, and where each sample of a cohort stands in it."""

    table: Table
    columns: dict[str, str]
    """For each value column's name, what ``table`` calls it."""
    rows: NDArray[np.intp]
    """-1 for a sample that the table lacks."""

    @classmethod
    def of(
        cls, table: Table, ids: tuple[str | None, str], role: str, stem: str, rows: NDArray[np.intp]
    ) -> "SampleTable":
        """With the columns beside ``ids`` as the values."""
        columns = [column for column in table.columns if column not in ids]
        if table.has_header and columns[:1] == [
            "column 1"
        ]:  # row numbers, as R and pandas write them
            del columns[0]
        if role == "pheno" and table.path.endswith(".fam") and not table.has_header:
            del columns[:3]  # parents and sex
        if not columns:
            raise InputError(f"{table.path} has IDs but no column of values.")
        names = columns if table.has_header else [f"{stem}{k + 1}" for k in range(len(columns))]
        return cls(table, dict(zip(names, columns)), rows)

    def aligned(self, values: NDArray[np.floating]) -> NDArray[np.float64]:
        """One value per row of the table, in the cohort's order; NaN for absent samples."""
        return np.append(values, np.nan)[self.rows]

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column in the table's order. Text and infinities are refused."""
        values = self.table.numbers(self.columns[name])
        if np.isinf(values).any():
            raise self.table.error(np.argmax(np.isinf(values)), f"{name} is infinite")
        return values

    def is_text(self, name: str) -> bool:
        """Whether most of a column's values are not numbers; a few would be mistakes."""
        values, unreadable = self.table.parse_numbers(self.columns[name])
        if len(unreadable) <= np.sum(~np.isnan(values)):
            return False
        return not self.table.text(self.columns[name]).str.contains(r"^-?[\d.]+,\d+$").any()


def join_table(
    samples: Samples, data: SampleData, role: str, stem: str, unfiltered: Samples | None = None
) -> SampleTable:
    """Join ``data``, the argument called ``role``, to ``samples``, unless it is joined already.

    Columns without a header are called ``stem`` and a number. Data without IDs lie in the order of
    ``unfiltered``, the samples before any filter, or else in that of ``samples``.
    """
    if isinstance(data, SampleTable):
        return data
    everyone = unfiltered or samples
    known = set(everyone.individual)
    if isinstance(data, str | os.PathLike):
        table = read_table(data, header=lambda cells: _names_columns(cells, known))
    else:
        table = _as_table(data, role, stem, everyone)
    ids = _id_columns(table, known)
    rows = samples.match(samples_of(table, *ids))
    return SampleTable.of(table, ids, role, stem, rows)


def _names_columns(cells: Sequence[str], known: set[str]) -> bool:
    """Whether a row is a header: it names an ID column, or holds no sample and no value."""
    if any(is_header([cell]) for cell in cells[:2]):
        return True
    words = [cell for cell in cells if cell]
    numbers = pl.Series(words, dtype=pl.String).str.contains(r"^[-+]?[\d.,]+([eE][-+]?\d+)?$")
    valueless = not numbers.any() and not {word.upper() for word in words} & set(MISSING)
    return valueless and len(set(words)) == len(words) > 1 and not known & set(cells[:2])


def _id_columns(table: Table, known: set[str]) -> tuple[str | None, str]:
    """The columns of family and individual IDs: by name, or else by which hold known IDs."""
    if individual := table.find(*INDIVIDUAL_COLUMNS):
        return table.find(*FAMILY_COLUMNS), individual
    if len(table.columns) == 1:
        return None, table.columns[0]
    first, second = table.columns[:2]
    matches = [len(known.intersection(table.cells[column])) for column in (first, second)]
    alone = matches[0] > matches[1] or (len(table.columns) == 2 and not matches[1])
    return (None, first) if alone else (first, second)


def _as_table(data: SampleData, role: str, stem: str, samples: Samples) -> Table:
    """An object as the table that a file of it would give."""
    columns = _columns_of(data, stem)
    if not any(name.lstrip("#").upper() in INDIVIDUAL_COLUMNS for name in columns):
        columns |= {"FID": samples.family, "IID": samples.individual}
    if len(lengths := {len(values) for values in columns.values()}) > 1:
        raise InputError(
            f"{role} has columns of {' and '.join(f'{n:,}' for n in sorted(lengths))} values. "
            f"Without IDs, it needs one for each of the {len(samples):,} samples of "
            f"{samples.source}, in that order."
        )
    cells = pl.DataFrame({name.lstrip("#"): _text(values) for name, values in columns.items()})
    return Table(role, cells, np.arange(1, len(cells) + 1, dtype=np.uint32), has_header=True)


def _columns_of(data: SampleData, stem: str) -> dict[str, Any]:
    library = type(data).__module__.partition(".")[0]
    if library == "pandas":
        return _pandas_columns(data, stem)
    if library == "xarray":
        return _xarray_columns(data, stem)
    if isinstance(data, pl.DataFrame):
        return data.to_dict()
    if isinstance(data, Mapping):
        if all(np.ndim(values) for values in data.values()):
            return {str(name): values for name, values in data.items()}
        pairs = [key if isinstance(key, tuple) else ("0", key) for key in data]
        return dict(zip(("FID", "IID"), zip(*pairs))) | {f"{stem}1": list(data.values())}
    matrix = np.ma.filled(data.astype(float), np.nan) if np.ma.isMA(data) else np.asarray(data)
    if matrix.ndim not in (1, 2):
        raise InputError(
            f"Expected a file, a table or an array of samples by columns: {data!r:.60}"
        )
    return {f"{stem}{k + 1}": column for k, column in enumerate(np.atleast_2d(matrix.T))}


def _pandas_columns(data: Any, stem: str) -> dict[str, Any]:
    frame = data.to_frame(data.name or f"{stem}1") if data.ndim == 1 else data
    columns = {str(name): column.to_numpy() for name, column in frame.items()}
    index = frame.index
    for level in index.names:
        if str(level).lstrip("#").upper() in FAMILY_COLUMNS + INDIVIDUAL_COLUMNS:
            columns.setdefault(str(level), index.get_level_values(level))
    labelled = any(name.lstrip("#").upper() in INDIVIDUAL_COLUMNS for name in columns)
    counted = index.name is None and np.array_equal(index, np.arange(len(index)))
    if labelled or counted:
        return columns
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    values = {str(name): columns[str(name)] for name in frame}
    return values | dict(zip(("IID", "FID"), levels[::-1]))


def _xarray_columns(data: Any, stem: str) -> dict[str, Any]:
    dataset = (
        data.to_dataset(name=data.name or f"{stem}1")
        if hasattr(data, "dims") and hasattr(data, "name")
        else data
    )
    ids = {
        _XARRAY_IDS[name]: dataset[name].values
        for name in reversed(_XARRAY_IDS)
        if name in dataset.variables
    }
    axis = "samples" if "samples" in dataset.dims else next(iter(dataset.dims))
    columns = {}
    for name, variable in dataset.data_vars.items():
        if name in _XARRAY_IDS or axis not in variable.dims or "variants" in variable.dims:
            continue
        if variable.ndim == 1:
            columns[str(name)] = variable.values
        elif variable.ndim == 2:
            (other,) = set(variable.dims) - {axis}
            numbered = [f"{name}{k + 1}" for k in range(variable.sizes[other])]
            labels = map(str, variable[other].values) if other in variable.coords else numbered
            columns |= dict(zip(labels, variable.transpose(other, axis).values))
    return columns | ids


def _text(values: Any) -> pl.Series:
    """Values as text that reads back exactly."""
    array = np.asarray(values)
    if array.dtype.kind in "biuf":
        numbers = pl.Series(array.astype(np.float64) if array.dtype.kind in "bf" else array)
        return numbers.cast(pl.String).str.strip_suffix(".0")
    cells = [None if str(cell) in ("None", "<NA>", "NaT") else str(cell) for cell in array]
    return pl.Series(cells, dtype=pl.String)
