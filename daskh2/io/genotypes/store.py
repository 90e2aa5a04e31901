"""Opening Zarr stores: ours, bio2zarr's and sgkit's."""

import hashlib
import math
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import fsspec
import numpy as np
import xarray as xr
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from daskh2.errors import InputError
from daskh2.io.dataset import with_shortcut
from daskh2.io.genotypes.imputation import QUALITY, with_imputed
from daskh2.io.sources import PackedFiles, View, with_view
from daskh2.io.zarr2 import FORMAT_VERSION, OWN_GROUP
from daskh2.messages import log

PACKED_COPY = f"{OWN_GROUP}/packed_calls"
"""The calls once more, as uncompressed rows of a ``.bed`` file, which are far quicker to read."""


class ChunkFile(NamedTuple):
    path: str
    size: int
    modified: float


Listing = dict[str, dict[tuple[int, ...], ChunkFile]]
"""For each array of a store, its chunk files by their index."""

_NEVER_SPARSE = re.compile(r"call_(genotype|dosage|DS|HDS|GP)|sample_id|variant_(position|allele)")
_LOADED = re.compile(rf"contig_id|sample_.*|variant_(id|contig|position|allele|cm)|{QUALITY}")
_TASK_BYTES = 16 << 20


def open_store(name: str, allow_absent_chunks: bool = False) -> xr.Dataset:
    """A whole, undamaged store as a Dataset. Descriptions of samples and variants are loaded."""
    try:
        return _open(name, allow_absent_chunks)
    except InputError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        # Any JSON value can stand where a shape, a dimension or a note belongs.
        raise InputError(f"{name} has damaged metadata ({error}). Write it again.") from error


def _open(name: str, allow_absent_chunks: bool) -> xr.Dataset:
    import zarr

    url = name.rstrip("/") if "://" in name else str(Path(name).resolve())
    try:
        root = zarr.open_group(url, mode="r")
        arrays = dict(root.arrays())
        notes = dict(root[OWN_GROUP].attrs) if OWN_GROUP in root else None
        listing = list_files(url)
    except Exception as error:  # zarr and each file system have error classes of their own
        raise InputError(f"{name} is not a readable Zarr store: {error}") from error
    if notes is not None:
        _check_finished(name, notes)
    for key, array in arrays.items():
        if notes is not None or (_NEVER_SPARSE.fullmatch(key) and not allow_absent_chunks):
            _check_chunks(name, key, array, listing, ours=notes is not None)
    view = None
    if notes and "calls_digest" in notes and _calls_are_as_written(name, url, notes, listing):
        view = _packed_copy(name, url, root, listing, notes)
    if replaced := view is not None and notes is not None and notes.get("copy_is_exact", True):
        del arrays["call_genotype"]
        arrays.pop("call_genotype_mask", None)
        arrays.pop("call_genotype_phased", None)
    ds = xr.Dataset({key: _variable(name, url, key, array) for key, array in arrays.items()})
    ds.attrs, ds.encoding["source"] = dict(root.attrs), name
    if "contig_id" not in ds and "contigs" in ds.attrs:  # sgkit before 0.7
        ds["contig_id"] = ("contigs", np.array(ds.attrs["contigs"], object))
    if view is None:
        return with_imputed(ds)
    return with_view(ds, view) if replaced else with_shortcut(ds, view)


def list_files(url: str) -> Listing:
    files, root = fsspec.url_to_fs(url)
    listing: Listing = defaultdict(dict)
    for path, details in files.find(root, detail=True).items():
        if match := re.fullmatch(r"/(.*?)/(?:c[./])?(\d+(?:[./]\d+)*)", path.removeprefix(root)):
            index = tuple(map(int, re.split("[./]", match[2])))
            size = files.size(path) if details.get("islink") else details["size"]
            listing[match[1]][index] = ChunkFile(path, size, details.get("mtime", 0))
    return listing


def chunk_digest(listing: Listing, array: str) -> str:
    """A fingerprint of the sizes of an array's compressed chunks."""
    sizes = sorted((index, file.size) for index, file in listing[array].items())
    return hashlib.sha256(repr(sizes).encode()).hexdigest()


def _calls_are_as_written(name: str, url: str, notes: dict[str, Any], listing: Listing) -> bool:
    """Whether the packed copy still stands for the calls, which other programs may edit."""
    same_sizes = chunk_digest(listing, "call_genotype") == notes["calls_digest"]
    if same_sizes and not _altered(url, listing["call_genotype"].values(), notes):
        return True
    log.info(f"{name}: call_genotype has changed since it was written, so it is read in full.")
    return False


def _altered(url: str, chunks: Iterable[ChunkFile], notes: dict[str, Any]) -> str | None:
    """A local chunk that was touched after the store was finished, and fails its checksum."""
    if "://" in url:
        return None
    finished = Path(url, OWN_GROUP, ".zattrs").stat().st_mtime
    for path in (Path(chunk.path) for chunk in chunks if chunk.modified >= finished):
        expected = notes.get("checksums", {}).get(f"{path.parent.name}/{path.name}")
        if expected is not None and crc32(path.read_bytes()) != expected:
            return path.name
    return None


def _packed_copy(name: str, url: str, root: Any, listing: Listing, notes: dict[str, Any]) -> View:
    for array in ("call_genotype", PACKED_COPY):
        if array not in root:
            raise InputError(f"{name} is damaged: {array} is absent. Write it again.")
    copy, chunks = root[PACKED_COPY], listing[PACKED_COPY].values()
    _check_chunks(name, PACKED_COPY, copy, listing, ours=True)
    cut = (Path(chunk.path).name for chunk in chunks if chunk.size != math.prod(copy.chunks))
    if damaged := next(cut, None) or _altered(url, chunks, notes):
        raise InputError(f"{name}/{PACKED_COPY} has a damaged chunk, {damaged}. Write it again.")
    n_variants, n_samples, _ = root["call_genotype"].shape
    if copy.shape != (n_variants, -(-n_samples // 4)) or copy.chunks[1] != copy.shape[1]:
        raise InputError(f"{name}/{PACKED_COPY} has not the shape of the calls. Write it again.")
    urls = tuple(f"{url}/{PACKED_COPY}/{index}.0" for index in range(copy.nchunks))
    source = PackedFiles(urls, (copy.chunks[0],) * len(urls), n_samples)
    return View(source, np.arange(copy.shape[0]))


@dataclass(frozen=True)
class _Checked:
    """A Zarr array that names itself when it cannot be seen, or a chunk cannot be decoded."""

    label: str
    url: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        import zarr

        files, path = fsspec.url_to_fs(self.url)
        if not files.exists(path):
            raise InputError(f"{self.url} cannot be read: No such file or directory.")
        try:
            values = np.asarray(zarr.open_array(self.url, mode="r")[key])
        except Exception as error:  # each codec has error classes of its own
            if isinstance(error, MemoryError) and self.dtype != object:  # text states its own size
                raise
            raise InputError(f"{self.label} has a damaged chunk: {error}") from error
        return values.astype(self.dtype, copy=False)


def _variable(store: str, url: str, name: str, array: Any) -> xr.Variable:
    attributes = dict(array.attrs)
    dims = attributes.pop("_ARRAY_DIMENSIONS", None) or ()
    dims = getattr(getattr(array, "metadata", None), "dimension_names", None) or dims
    if len(dims) != array.ndim:
        raise InputError(f"{store} is not VCF Zarr: the dimensions of {name} have no names.")
    dtype = np.dtype(object) if array.dtype.kind == "T" else array.dtype
    checked = _Checked(f"{store}/{name}", f"{url}/{name}", array.shape, dtype)
    if _LOADED.fullmatch(name) or not array.ndim or name in dims or not array.size:
        values = checked[...]
    else:
        values = da.from_array(
            checked,
            chunks=_task_chunks(array),
            name=f"{name}-{uuid.uuid4().hex}",
            meta=np.empty((0,) * array.ndim, checked.dtype),
            fancy=False,
        )
    if attributes.pop("dtype", None) == "bool":  # as xarray stores booleans
        values = values.astype(bool)
    return xr.Variable(dims, values, attributes, fastpath=True)


def _task_chunks(array: Any) -> tuple[int, ...]:
    """Stored chunks joined, across before down, until a task is worth its cost."""
    chunks = list(array.chunks)
    for axis in reversed(range(array.ndim)):
        joined = max(1, _TASK_BYTES // (math.prod(chunks) * array.dtype.itemsize))
        chunks[axis] = min(array.shape[axis], chunks[axis] * joined)
    return tuple(chunks)


def _check_finished(name: str, notes: dict[str, Any]) -> None:
    if notes.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(
            f"{name} has format version {notes['format_version']}, and this daskh2 reads up to "
            f"{FORMAT_VERSION}. Upgrade daskh2."
        )
    if not notes.get("complete"):
        raise InputError(f"{name} is unfinished: writing it was interrupted. Write it again.")


def _check_chunks(store: str, name: str, array: Any, listing: Listing, ours: bool) -> None:
    steps = getattr(array, "shards", None) or array.chunks
    counts = [-(-size // step) for size, step in zip(array.shape, steps)]
    filled = {index for index, file in listing[name].items() if file.size}
    # Damaged metadata may claim any number of chunks, so the search ends at the first gap.
    grid = product(*(range(min(count, len(filled) + 1)) for count in counts))
    if absent := next((index for index in grid if index not in filled), None):
        remedy = (
            "If its writer skips chunks that hold only the fill value, give --allow-absent-chunks."
        )
        there = f"{len(filled):,} of {math.prod(counts):,} are there"
        raise InputError(
            f"{store} is incomplete: chunk {'.'.join(map(str, absent))} of {name} is absent or "
            f"empty ({there}). {'Write it again.' if ours else remedy}"
        )
