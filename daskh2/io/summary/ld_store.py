"""Signed correlations stored for a whole genome, as Zarr.

``correlation`` holds each variant's correlations with its later partners, end to end, as ``int16``
in units of 1/32767. ``window_stop`` gives the variant at which each one's partners end. The other
arrays describe the variants.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import fsspec
import numpy as np
import polars as pl
import xarray as xr
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.store import open_store
from daskh2.io.variants import ALLELES, LOCUS
from daskh2.io.zarr2 import COMPACT, ArrayWriter, new_store, write_array
from daskh2.io.zarr_reader import decompressed

VERSION = 1
CHUNK = 1 << 19

_MARK = "ld_format_version"
_PREFIX = "panel_"
_COLUMNS = ("variant_id", *LOCUS, *ALLELES, "cm", "frequency", "maf", "variance", "call_rate")


@dataclass(frozen=True)
class LDStore:
    variants: pl.DataFrame
    stops: NDArray[np.int64]
    values: "StoredValues"
    n_samples: int
    window_size: float
    window_unit: Any


@dataclass(frozen=True)
class StoredValues:
    url: str
    chunk_length: int

    def chunk(self, index: int) -> NDArray[np.int16]:
        files, path = fsspec.url_to_fs(f"{self.url}/correlation/{index}")
        try:
            data = decompressed(files.cat_file(path), COMPACT, 2 * self.chunk_length)
            return np.frombuffer(data, "<i2").reshape(int(self.chunk_length))
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(
                f"{self.url}: chunk {index} of correlation is damaged: {error}"
            ) from error


def is_ld_store(name: StrPath) -> bool:
    try:
        with fsspec.open(f"{name}/.zattrs", expand=False) as file:
            return _MARK in json.load(file)
    except (OSError, TypeError, ValueError):
        return False


def open_ld_store(name: StrPath) -> LDStore:
    """A whole, undamaged store. The correlations are read only when they are needed."""
    ds = open_store(str(name))
    if isinstance(version := ds.attrs.get(_MARK), int) and version > VERSION:
        raise InputError(
            f"{name} has LD format {version}, and this daskh2 reads up to {VERSION}. Upgrade daskh2."
        )
    if damaged := next(_damaged(ds), None):
        raise InputError(f"{name} is damaged: {damaged} is absent or wrong. Write it again.")
    arrays = ds.drop_vars("correlation").compute(scheduler="synchronous")
    columns = {name: arrays[_PREFIX + name].values for name in _COLUMNS}
    plain = {name: it if it.dtype.kind in "fiu" else it.tolist() for name, it in columns.items()}
    files, path = fsspec.url_to_fs(str(name))
    return LDStore(
        pl.DataFrame(plain),
        arrays.window_stop.values,
        StoredValues(files.unstrip_protocol(path), ds.attrs["chunk_length"]),
        *(ds.attrs[key] for key in ("n_samples", "window_size", "window_unit")),
    )


def _damaged(ds: xr.Dataset) -> Iterator[str]:
    """What is amiss. Only the first answer counts, as each check relies on those before it."""
    for key in (_MARK, "chunk_length", "n_samples", "window_size"):
        if not (isinstance(value := ds.attrs.get(key), int | float) and value > 0):
            yield key
    if ds.attrs.get("window_unit") not in ("kb", "cm", "variants"):
        yield "window_unit"
    for key in ("window_stop", *(_PREFIX + column for column in _COLUMNS)):
        if key not in ds or ds[key].dims != ("variants",):
            yield key
    stops = ds.window_stop.values
    partners = stops - np.arange(1, len(stops) + 1)
    if not len(stops) or partners.min() < 0 or stops.max() > len(stops):
        yield "window_stop"
    if "correlation" not in ds or ds.correlation.shape != (partners.sum(),):
        yield "correlation"


@contextmanager
def new_ld_store(
    out: StrPath,
    variants: pl.DataFrame,
    stops: NDArray[np.int64],
    overwrite: bool,
    **attributes: Any,
) -> Iterator[ArrayWriter]:
    """Describe the variants, and yield the writer of their correlations."""
    attributes |= {_MARK: VERSION, "chunk_length": CHUNK}
    n_pairs = int(np.sum(stops - np.arange(1, len(stops) + 1)))
    arrays = {_PREFIX + name: variants[name].to_numpy() for name in _COLUMNS} | {
        "window_stop": stops
    }
    with new_store(out, attributes, overwrite) as (url, _):
        for name, values in arrays.items():
            write_array(f"{url}/{name}", ["variants"], values, {"variants": CHUNK})
        yield ArrayWriter(
            f"{url}/correlation", ("pairs",), (n_pairs,), (CHUNK,), np.dtype("<i2"), COMPACT
        ).create()
