"""Writing genotypes as VCF Zarr."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np
import polars as pl
import xarray as xr
from numcodecs import Blosc
from numpy.typing import NDArray

from daskh2 import runtime
from daskh2.io import dataset, packed
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.store import CALLS, MASK, PACKED_COPY, PHASED, chunk_digest
from daskh2.io.packed import Block
from daskh2.io.sources import genotype_variable, view_of
from daskh2.io.text_variables import strings
from daskh2.io.zarr2 import COMPACT, ArrayWriter, Checksums, new_store, writer_for
from daskh2.io.zarr_reader import list_files
from daskh2.jit import kernel

_STRIP_BYTES = 64 << 20
_CALLS_PER_CHUNK = 4_096_000
_MOST_ROWS = 4000

_BITS, _RUNS = Blosc("lz4", 5, Blosc.BITSHUFFLE), Blosc("lz4", 5, Blosc.NOSHUFFLE)
_COMPRESSORS = {CALLS: _BITS, MASK: _RUNS, PHASED: _RUNS}
_ALLELES_OF_BYTE = packed.unpack(np.arange(256, dtype=np.uint8)[:, None], 4).reshape(256, 8)
_EXPANSIONS = {CALLS: _ALLELES_OF_BYTE, MASK: _ALLELES_OF_BYTE < 0}


@dataclass(frozen=True)
class StoreWriter:
    """Writes the calls' fields a strip at a time: one chunk of variants, across all samples."""

    arrays: dict[str, ArrayWriter]
    rows_per_block: int
    copied: tuple[str, ...]
    """The variables for `write_strip`. Genotypes that come from a view go to `write` instead."""

    def write(self, first_row: int, block: Block) -> Checksums:
        if not packed.is_packed(block):
            return self.write_strip("call_dosage", first_row, block)
        checksums = self._write_copy(first_row, block)
        row, (rows, width, _) = first_row // self.rows_per_block, self.arrays[CALLS].chunks
        starts = range(0, self.arrays[CALLS].shape[1], width)
        # One buffer serves every chunk, as fresh memory costs more than filling it.
        buffer = np.zeros((rows, width // 4), np.uint64)
        if PHASED not in self.copied:
            unphased = self.arrays[PHASED].encode(
                buffer.view(bool).ravel()[: rows * width].reshape(rows, -1)
            )
            for column in range(len(starts)):
                self.arrays[PHASED].put((row, column), unphased)
        for column, start in enumerate(starts):
            for name, expansion in _EXPANSIONS.items():
                _expand(block, start // 4, expansion.view(np.uint64).ravel(), buffer)
                array = self.arrays[name]
                values = buffer.view(array.dtype).reshape(array.chunks)
                written = array.put((row, column, 0), array.encode(values))
                checksums |= written if name == CALLS else {}
        return checksums

    def write_strip(self, name: str, first_row: int, values: NDArray[Any]) -> Checksums:
        if name == CALLS and values.dtype.kind == "f":  # as xarray leaves masked calls
            values = np.nan_to_num(values, nan=-1).astype(np.int8)
        checksums = self.arrays[name].write(values, first_row)
        if name != CALLS:
            return {}
        self.arrays[MASK].write(values < 0, first_row)
        if PACKED_COPY not in self.arrays:
            return {}
        return checksums | self._write_copy(first_row, packed.pack(values))

    def _write_copy(self, first_row: int, block: Block) -> Checksums:
        copy = self.arrays[PACKED_COPY]
        return copy.write(block[:, : copy.shape[1]], first_row)


@contextmanager
def store_writer(ds: xr.Dataset, out: StrPath) -> Iterator[tuple[StoreWriter, Checksums]]:
    """Write all of ``ds`` but the calls' fields. Yield their writer, and a home for its results."""
    fields = [str(name) for name in ds.variables if ds[name].dims[:2] == ("variants", "samples")]
    viewed = genotype_variable(ds) if view_of(ds) else None
    copied = tuple(name for name in fields if name not in (viewed, MASK) and ds[name].size)
    sizes = _chunk_sizes(ds, [name for name in fields if name in copied or name == viewed != CALLS])
    attributes = {"vcf_zarr_version": "0.4"} | ds.attrs | {"source": f"daskh2-{version('daskh2')}"}
    with new_store(out, attributes, overwrite=True) as (url, notes):
        for name, variable in _completed(ds, sizes["variants"]).variables.items():
            if name not in fields:
                _write_description(f"{url}/{name}", variable, sizes)
        arrays = {
            name: writer_for(
                f"{url}/{name}", ds[name].dims, ds[name], sizes, _COMPRESSORS.get(name, COMPACT)
            )
            for name in fields
        }
        if CALLS in arrays:
            arrays |= _derived_arrays(url, ds, arrays[CALLS], unphased=viewed == CALLS)
        for name, array in arrays.items():
            array.create(ds[name].attrs if name in ds else None)
        checksums: Checksums = {}
        yield StoreWriter(arrays, sizes["variants"], copied), checksums
        if PACKED_COPY in arrays:
            notes["copy_is_exact"] = viewed == CALLS and PHASED not in copied
            notes["calls_digest"] = chunk_digest(list_files(url)[0][CALLS])
            notes["checksums"] = checksums


def _write_description(url: str, variable: xr.Variable, sizes: dict[str, int]) -> None:
    if variable.dtype.kind == "S" and url.endswith(("variant_allele", "variant_id", "sample_id")):
        variable = variable.copy(data=strings(variable))
    array = writer_for(url, variable.dims, variable, sizes).create(variable.attrs)
    if variable.dims[:1] != ("variants",):
        array.write(variable.values)
        return
    # Dask's chunks would be decoded for every strip, but polars' text is best left as it is.
    step = len(variable) if variable.chunks else 16 * sizes["variants"]
    for start in range(0, len(variable), step):
        array.write(variable[start : start + step].values, start)


def _derived_arrays(
    url: str, ds: xr.Dataset, calls: ArrayWriter, unphased: bool
) -> dict[str, ArrayWriter]:
    def like_calls(name: str, depth: int) -> ArrayWriter:
        shapes: Any = (each[:depth] for each in (calls.dims, calls.shape, calls.chunks))
        return ArrayWriter(f"{url}/{name}", *shapes, np.dtype(bool), _RUNS)  # type: ignore[call-arg]

    arrays = {MASK: like_calls(MASK, 3)}
    if calls.dtype.kind == "f":
        arrays[CALLS] = replace(calls, dtype=np.dtype(np.int8))
    if unphased:
        arrays[PHASED] = like_calls(PHASED, 2)
    if genotype_variable(ds) == CALLS:
        width = -(-calls.shape[1] // 4)
        shapes = ("variants", "packed_samples"), (calls.shape[0], width), (calls.chunks[0], width)
        arrays[PACKED_COPY] = ArrayWriter(f"{url}/{PACKED_COPY}", *shapes, np.dtype(np.uint8), None)
    return arrays


def row_size(variable: xr.DataArray) -> int:
    """The bytes that one variant takes in a variable."""
    return math.prod(variable.shape[1:]) * variable.dtype.itemsize


def _chunk_sizes(ds: xr.Dataset, unpacked: list[str]) -> dict[str, int]:
    n_samples = ds.sizes["samples"]
    widest = max([packed.row_bytes(n_samples), *(row_size(ds[name]) for name in unpacked)])
    strip = min(_STRIP_BYTES, runtime.spare_memory() // (8 * runtime.threads()))
    rows = min(ds.sizes["variants"], int(np.clip(strip // widest, 32, _MOST_ROWS)))
    across = -(-n_samples // (_CALLS_PER_CHUNK // rows))
    # Chunks of whole bytes and nearly equal width, so that little of the last is padding.
    return {"variants": rows, "samples": 4 * -(-n_samples // (4 * across))}


def _completed(ds: xr.Dataset, rows: int) -> xr.Dataset:
    """``ds`` with the arrays by which VCF Zarr's readers find a region."""
    ds = ds.drop_vars("region_index", errors="ignore")
    contig, position = ds.variant_contig.values, ds.variant_position.values
    if "variant_length" not in ds:
        lengths = dataset.alleles(ds).to_series().str.len_chars().cast(pl.Int32)
        ds["variant_length"] = ("variants", lengths.to_numpy())
    chunk = np.arange(len(position)) // rows
    order = np.lexsort((contig, chunk))
    chunk, contig, position = chunk[order], contig[order], position[order]
    starts = np.flatnonzero(np.diff(chunk, prepend=-1) | np.diff(contig, prepend=-1))
    first, last = np.minimum.reduceat(position, starts), np.maximum.reduceat(position, starts)
    end = np.maximum.reduceat(position + ds.variant_length.values[order] - 1, starts)
    count = np.diff(starts, append=len(position))
    index = np.column_stack([chunk[starts], contig[starts], first, last, end, count])
    return ds.assign(region_index=(("region_index_values", "region_index_fields"), index))


@kernel
def _expand(block: Block, first_byte: int, of_byte: Block, out: Block) -> None:
    """Look up the eight bytes that each packed byte stands for, as far as both arrays reach."""
    for variant in range(len(block)):
        row, expanded = block[variant, first_byte:], out[variant]
        for index in range(min(len(row), len(expanded))):
            expanded[index] = of_byte[row[index]]
