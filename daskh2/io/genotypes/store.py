"""Zarr stores as Datasets: ours, bio2zarr's and sgkit's."""

import hashlib
import math
import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import polars as pl
import xarray as xr
from zlib_ng.zlib_ng import crc32

from daskh2.errors import InputError
from daskh2.io import packed
from daskh2.io.dataset import with_shortcut
from daskh2.io.genotypes.imputation import QUALITY, with_imputed
from daskh2.io.packed import Block
from daskh2.io.sources import Index, PackedFiles, View, with_view
from daskh2.io.text_variables import text_columns, text_variable
from daskh2.io.zarr2 import OWN_GROUP
from daskh2.io.zarr_reader import Chunks, Store, StoredArray, read_metadata
from daskh2.messages import log

CALLS, MASK, PHASED = "call_genotype", "call_genotype_mask", "call_genotype_phased"

PACKED_COPY = f"{OWN_GROUP}/packed_calls"
"""The calls once more, as uncompressed rows of a ``.bed`` file, which are far quicker to read."""

_NEVER_SPARSE = re.compile(r"call_(genotype|dosage|DS|HDS|GP)|sample_id|variant_(position|allele)")
_LOADED = re.compile(
    rf"contig_id|region_index|sample_.*|variant_(contig|position|length|cm)|{QUALITY}"
)
_TASK_BYTES = 16 << 20


@dataclass(frozen=True)
class StoredCalls:
    """A ``call_genotype`` without a packed copy."""

    array: StoredArray
    n_samples: int
    has_dosages = False
    is_quick = False

    def read(self, rows: Index) -> Block:
        block = np.empty((len(rows), packed.row_bytes(self.n_samples)), np.uint8)
        strips, within = np.divmod(rows, height := self.array.chunks[0])
        for strip in np.unique(strips).tolist():
            calls = self.array[strip * height : (strip + 1) * height, :, :]
            places = np.flatnonzero(strips == strip)
            packed.copy_rows(packed.pack(calls), within[places], block, places)
        return block


def open_store(name: str, allow_absent_chunks: bool = False) -> xr.Dataset:
    """A whole, undamaged store as a Dataset. Descriptions of samples and variants are loaded."""
    try:
        return _dataset(read_metadata(name), allow_absent_chunks)
    except InputError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        # Any JSON value can stand where a dimension or a note belongs.
        raise InputError(f"{name} has damaged metadata ({error}). Write it again.") from error


def chunk_digest(chunks: Chunks) -> str:
    """A fingerprint of the sizes of an array's compressed chunks."""
    sizes = sorted((index, file.size) for index, file in chunks.items())
    return hashlib.sha256(repr(sizes).encode()).hexdigest()


def _dataset(store: Store, allow_absent_chunks: bool) -> xr.Dataset:
    for name in store.arrays:
        if store.notes or (_NEVER_SPARSE.fullmatch(name) and not allow_absent_chunks):
            _check_chunks(store, name)
    view = _packed_copy(store, store.notes) if store.notes else None
    replaced = view and store.notes and store.notes.get("copy_is_exact", True)
    ds = xr.Dataset(
        {
            name: _variable(name, array)
            for name, array in store.arrays.items()
            if "/" not in name and not (replaced and name in (CALLS, MASK, PHASED))
        },
        attrs=store.attributes,
    )
    ds.encoding["source"] = store.name
    if "contig_id" not in ds and "contigs" in ds.attrs:  # sgkit before 0.7
        ds["contig_id"] = ("contigs", np.array(ds.attrs["contigs"], object))
    if view and replaced:
        return with_view(ds, view)
    ds = with_imputed(ds)
    if "call_dosage" not in ds and CALLS in ds:
        view = view or _stored_calls(store.arrays[CALLS])
    return with_shortcut(ds, view) if view else ds


def _stored_calls(calls: StoredArray) -> View | None:
    """Each block decodes the chunks that it meets, so large ones are left for Dask to share."""
    if calls.dtype != np.int8 or calls.ndim != 3 or not all(calls.shape):
        return None
    if calls.chunks[0] * math.prod(calls.shape[1:]) > 2 * _TASK_BYTES:
        return None
    return View(StoredCalls(calls, calls.shape[1]), np.arange(calls.shape[0]))


def _check_chunks(store: Store, name: str) -> None:
    if absent := store.first_gap(name):
        remedy = (
            "If its writer skips chunks that hold only the fill value, give --allow-absent-chunks."
        )
        raise InputError(
            f"{store.name} is incomplete: chunk {'.'.join(map(str, absent))} of {name} is absent "
            f"or empty. {'Write it again.' if store.notes else remedy}"
        )


def _packed_copy(store: Store, notes: dict[str, Any]) -> View | None:
    """The packed copy, if it still stands for the calls, which other programs may edit."""
    if "calls_digest" not in notes:
        return None
    if chunk_digest(store.chunks[CALLS]) != notes["calls_digest"] or _altered(store, CALLS, notes):
        log.info(f"{store.name}: {CALLS} has changed since it was written, so it is read in full.")
        return None
    if absent := {CALLS, PACKED_COPY} - store.arrays.keys():
        raise InputError(f"{store.name} is damaged: {min(absent)} is absent. Write it again.")
    copy, chunks = store.arrays[PACKED_COPY], store.chunks[PACKED_COPY].values()
    cut = (Path(chunk.name).name for chunk in chunks if chunk.size != math.prod(copy.chunks))
    if damaged := next(cut, None) or _altered(store, PACKED_COPY, notes):
        raise InputError(f"{copy.label} has a damaged chunk, {damaged}. Write it again.")
    (n_variants, n_samples, _), (rows, width) = store.arrays[CALLS].shape, copy.chunks
    if copy.shape != (n_variants, width) or width != -(-n_samples // 4):
        raise InputError(f"{copy.label} has not the shape of the calls. Write it again.")
    urls = tuple(f"{copy.url}/{index}.0" for index in range(-(-n_variants // rows)))
    return View(PackedFiles(urls, (rows,) * len(urls), n_samples), np.arange(n_variants))


def _altered(store: Store, name: str, notes: dict[str, Any]) -> str | None:
    """A local chunk that was touched after the store was finished, and fails its checksum."""
    if "://" in store.url:
        return None
    finished = Path(store.url, OWN_GROUP, ".zattrs").stat().st_mtime
    for path in (
        Path(store.url, it.name) for it in store.chunks[name].values() if it.modified >= finished
    ):
        expected = notes.get("checksums", {}).get(f"{path.parent.name}/{path.name}")
        if expected is not None and crc32(path.read_bytes()) != expected:
            return path.name
    return None


def _variable(name: str, array: StoredArray) -> xr.Variable:
    attributes = dict(array.attributes)
    if name in ("variant_id", "variant_allele") and all(array.shape):
        variable = text_variable(array.dims, _text(array))
        variable.attrs = attributes
        return variable
    if _LOADED.fullmatch(name) or name in array.dims or not (array.ndim and all(array.shape)):
        values = array[(slice(None),) * array.ndim]
    else:
        values = da.from_array(
            array,
            chunks=_task_chunks(array),
            name=f"{name}-{uuid.uuid4().hex}",
            meta=np.empty((0,) * array.ndim, array.dtype),
            getitem=StoredArray.__getitem__,  # so that Dask folds no index or stride into a read
        )
    if attributes.pop("dtype", None) == "bool":  # as xarray stores booleans
        values = values.astype(bool)
    return xr.Variable(array.dims, values, attributes, fastpath=True)


def _text(array: StoredArray) -> pl.DataFrame:
    """Only a few chunks are Python strings at a time."""
    step, across = (
        array.chunks[0] * -(-(1 << 16) // array.chunks[0]),
        (slice(None),) * (array.ndim - 1),
    )
    strips = (array[slice(at, at + step), *across] for at in range(0, array.shape[0], step))
    return pl.concat(text_columns(xr.Variable(array.dims, it, fastpath=True)) for it in strips)


def _task_chunks(array: StoredArray) -> tuple[int, ...]:
    """Stored chunks joined, across before down, until a task is worth its cost."""
    chunks = list(array.chunks)
    for axis in reversed(range(array.ndim)):
        joined = max(1, _TASK_BYTES // (math.prod(chunks) * array.dtype.itemsize))
        chunks[axis] = min(array.shape[axis], chunks[axis] * joined)
    return tuple(chunks)
