"""Text in a Dataset that stays a polars column until somebody asks for its values.

Analyses join and write names as polars columns, or never look at them. Millions of Python strings
would take longer to make than the genotypes take to count.
"""

from typing import Any

import numpy as np
import polars as pl
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing


class _Columns(BackendArray):
    def __init__(self, table: pl.DataFrame, ndim: int) -> None:
        self.table, self.shape, self.dtype = table, table.shape[:ndim], np.dtype(object)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        if not isinstance(key, indexing.VectorizedIndexer):
            return self._read(key.tuple)
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> NDArray[np.object_]:
        rows = np.arange(len(self.table))[key[0]]
        columns = [column.gather(rows.ravel()).to_numpy() for column in self.table]
        values = np.column_stack(columns).reshape(rows.shape + self.shape[1:])
        return np.asarray(values[(..., *key[1:])], object)


def text_variable(dims: tuple[str, ...], table: pl.DataFrame) -> xr.Variable:
    """A variable of one dimension from a single column, or of two from several."""
    lazy: Any = indexing.LazilyIndexedArray(_Columns(table, len(dims)))
    return xr.Variable(dims, indexing.MemoryCachedArray(indexing.CopyOnWriteArray(lazy)))


def text_columns(variable: xr.Variable) -> pl.DataFrame:
    """Any variable of text as a table, with a column for each place on its second dimension."""
    lazy = getattr(getattr(variable._data, "array", None), "array", None)
    unread = isinstance(lazy, indexing.LazilyIndexedArray) and isinstance(lazy.array, _Columns)
    if lazy is not None and unread and lazy.ndim == lazy.array.ndim:
        return lazy.array.table[lazy.key.tuple[0]][:, (*lazy.key.tuple, slice(None))[1]]
    columns = np.atleast_2d(strings(variable).T).tolist()
    return pl.DataFrame([pl.Series(each, dtype=pl.String, strict=False) for each in columns])


def strings(variable: xr.Variable) -> NDArray[np.object_]:
    """Python strings, however they are stored."""
    values = variable.values
    if values.size and isinstance(values.flat[0], bytes):
        values = np.char.decode(values.astype(bytes, copy=False))
    return values.astype(object, copy=False)
