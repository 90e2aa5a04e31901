"""Where blocks of genotypes come from, and how a Dataset remembers that.

A Dataset's ``call_genotype`` takes eight times the bytes of packed calls. So a Dataset opened here
is tied to a `View` of its source, from which reductions read packed blocks directly. The tie is to
the Dask array itself: once a user changes that array, reductions pack its values instead.
"""

import mmap
import uuid
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakValueDictionary

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io import packed
from daskh2.io.packed import Block

Index = NDArray[np.integer]

_CHUNK_BYTES = 64 << 20
_VIEWS: WeakValueDictionary[str, "View"] = WeakValueDictionary()


class Source(Protocol):
    """Genotypes that can be read by variant. A source is small and travels to workers."""

    @property
    def n_samples(self) -> int: ...

    @property
    def has_dosages(self) -> bool: ...

    @property
    def is_quick(self) -> bool:
        """Whether any rows can be read at about the speed of memory, so that no copy would pay."""

    def read(self, rows: Index) -> Block:
        """The block of the variants at ``rows``, in that order."""


@dataclass(frozen=True)
class PackedFiles:
    """Files of packed rows, one after another: ``.bed`` files, or the chunks of a store's copy."""

    urls: tuple[str, ...]
    n_rows: tuple[int, ...]
    n_samples: int
    header_bytes: int = 0
    has_dosages = False

    @property
    def is_quick(self) -> bool:
        return not any("://" in url for url in self.urls)

    def read(self, rows: Index) -> Block:
        width = -(-self.n_samples // 4)
        block = np.empty((len(rows), packed.row_bytes(self.n_samples)), np.uint8)
        # Files are visited in windows, so that little of them is ever resident.
        window = max(1, (8 << 20) // width)
        order = np.argsort(rows, kind="stable")
        starts = np.cumsum([0, *self.n_rows])
        file = np.searchsorted(starts, rows[order], "right") - 1
        local = rows[order] - starts[file]
        edges = np.flatnonzero(np.diff(file) | np.diff(local // window)) + 1
        for part in np.split(np.arange(len(rows)), edges) if len(rows) else ():
            first, last = int(local[part[0]]), int(local[part[-1]])
            start, stop = (self.header_bytes + row * width for row in (first, last + 1))
            span = _read_span(self.urls[file[part[0]]], start, stop).reshape(-1, width)
            packed.copy_rows(span, local[part] - first, block, order[part])
        return packed.pad(block, self.n_samples)


@dataclass(frozen=True)
class InMemory:
    """One block that holds every variant."""

    block: Block
    n_samples: int
    is_quick = True

    @property
    def has_dosages(self) -> bool:
        return not packed.is_packed(self.block)

    def read(self, rows: Index) -> Block:
        return self.block.take(rows, axis=0)


@dataclass(frozen=True, eq=False)
class View:
    """Chosen variants and samples of a source. To Dask it is an array."""

    source: Source
    rows: Index
    columns: Index | None = None
    """Ascending; None for every sample."""

    def read(self) -> Block:
        block = self.source.read(self.rows)
        return block if self.columns is None else packed.take_samples(block, self.columns)

    def narrow(self, rows: Index | slice = slice(None), columns: Index | None = None) -> "View":
        if columns is not None and self.columns is not None:
            columns = self.columns[columns]
        return replace(
            self, rows=self.rows[rows], columns=self.columns if columns is None else columns
        )

    @property
    def shape(self) -> tuple[int, ...]:
        n_samples = self.source.n_samples if self.columns is None else len(self.columns)
        return (len(self.rows), n_samples) + (() if self.source.has_dosages else (2,))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.source.has_dosages else np.int8)

    def __getitem__(self, key: tuple[Any, ...]) -> NDArray[Any]:
        rows = self.rows[key[0]]
        block = replace(self, rows=np.atleast_1d(rows)).read()
        values = block if self.source.has_dosages else packed.unpack(block, self.shape[1])
        return values[(slice(None) if np.ndim(rows) else 0, *key[1:])]

    def __dask_tokenize__(self) -> str:
        return uuid.uuid4().hex


def genotype_variable(ds: xr.Dataset) -> str:
    """The variable that analyses read: imputed dosages where there are any, otherwise calls.

    Beside calls, ``call_dosage`` counts only if its attribute ``imputed`` is true, because sgkit's
    users often keep plain allele counts under that name.
    """
    if "call_dosage" in ds and ("call_genotype" not in ds or ds.call_dosage.attrs.get("imputed")):
        return "call_dosage"
    if "call_genotype" not in ds:
        name = ds.encoding.get("source", "The Dataset")
        raise InputError(
            f"{name} holds no genotypes: it has neither call_genotype nor call_dosage."
        )
    return "call_genotype"


def with_view(ds: xr.Dataset, view: View) -> xr.Dataset:
    """``ds`` with its genotypes read lazily from ``view``."""
    rows = max(1, _CHUNK_BYTES // (4 * view.shape[1] or 1))
    array = da.from_array(
        view,
        chunks=(rows, *view.shape[1:]),
        name=f"genotypes-{uuid.uuid4().hex}",
        meta=np.empty((0,) * view.ndim, view.dtype),
        fancy=False,
    )
    _VIEWS[array.name] = view
    if view.source.has_dosages:
        return ds.assign(call_dosage=(("variants", "samples"), array, {"imputed": 1}))
    dims = ("variants", "samples", "ploidy")
    return ds.assign(call_genotype=(dims, array), call_genotype_mask=(dims, array < 0))


def view_of(ds: xr.Dataset) -> View | None:
    """The view behind a Dataset's genotypes, if they are still as `with_view` made them."""
    return _VIEWS.get(getattr(ds[genotype_variable(ds)].data, "name", ""))


def subset(
    ds: xr.Dataset,
    *,
    variants: NDArray[Any] | None = None,
    samples: NDArray[Any] | None = None,
) -> xr.Dataset:
    """``ds.isel`` by masks or positions that keeps the quick way to the genotypes."""
    chosen = {}
    for dim, choice in (("variants", variants), ("samples", samples)):
        if choice is not None and not (choice.dtype == bool and choice.all()):
            everything = np.arange(ds.sizes[dim])
            if not np.array_equal(places := everything[choice], everything):
                chosen[dim] = places
    view, columns = view_of(ds), chosen.get("samples")
    if not chosen or view is None or (columns is not None and np.any(np.diff(columns) <= 0)):
        return ds.isel(chosen)
    stale = ["call_dosage"] if view.source.has_dosages else ["call_genotype", "call_genotype_mask"]
    rest = ds.drop_vars(stale, errors="ignore").isel(chosen)
    return with_view(rest, view.narrow(chosen.get("variants", slice(None)), columns))


def _read_span(url: str, start: int, stop: int) -> NDArray[np.uint8]:
    try:
        if "://" in url:
            import fsspec

            files, path = fsspec.url_to_fs(url)
            return np.frombuffer(
                files.cat_file(path, start=start, end=stop), np.uint8, stop - start
            )
        offset = start - start % mmap.ALLOCATIONGRANULARITY
        with Path(url).open("rb") as file:
            mapped = mmap.mmap(file.fileno(), stop - offset, access=mmap.ACCESS_READ, offset=offset)
        return np.frombuffer(mapped, np.uint8)[start - offset :]
    except OSError as error:
        raise InputError(
            f"{url} cannot be read: {error.strerror or type(error).__name__}."
        ) from error
    except ValueError as error:
        raise InputError(f"{url} is truncated: it ends before byte {stop:,}.") from error
