"""Reading Zarr stores, with errors that name what is damaged.

Chunks of format 2 are decoded directly, which spares the import of the zarr library and two copies
of every chunk. The library reads format 3, and arrays whose absent chunks stand for a fill value.
"""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import fsspec
import numcodecs
import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io.zarr2 import FORMAT_VERSION, OWN_GROUP


class ChunkFile(NamedTuple):
    name: str
    """Within the store."""
    size: int
    modified: float


Chunks = dict[tuple[int, ...], ChunkFile]
"""The chunk files of an array, by their index."""

_CHUNK_NAME = re.compile(r"(.*?)/(?:c[./])?(\d+(?:[./]\d+)*)")
_WRONG_SIZE = "it has not the size that the metadata give"


@dataclass(frozen=True)
class StoredArray:
    """One array of a store. It is small, and travels to workers."""

    label: str
    url: str
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype[Any]
    dims: tuple[str, ...]
    attributes: dict[str, Any]
    layout: dict[str, Any] | None
    """The content of ``.zarray``; None for an array that the zarr library reads."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: tuple[slice, ...]) -> NDArray[Any]:
        """The values in a range along each dimension."""
        try:
            if self.layout is not None:
                return self._assembled(key, self.layout)
            import zarr

            return np.asarray(zarr.open_array(self.url, mode="r")[key]).astype(
                self.dtype, copy=False
            )
        except FileNotFoundError as error:
            raise InputError(f"{self.url} cannot be read: No such file or directory.") from error
        except Exception as error:  # each codec has error classes of its own
            if isinstance(error, MemoryError) and self.dtype != object:  # text states its own size
                raise
            raise InputError(f"{self.label} has a damaged chunk: {error}") from error

    def _assembled(self, key: tuple[slice, ...], layout: dict[str, Any]) -> NDArray[Any]:
        spans = [range(*each.indices(size)) for each, size in zip(key, self.shape)]
        values = np.empty([len(span) for span in spans], self.dtype)
        met = list(product(*map(_overlaps, spans, self.chunks)))
        separator = layout.get("dimension_separator") or "."
        names = [separator.join(str(along.number) for along in each) or "0" for each in met]
        for overlaps, data in zip(met, _read(self.url, names)):
            part = self._decoded(data, layout)[tuple(along.of_chunk for along in overlaps)]
            if overlaps and part.shape == values.shape and part.flags.writeable:
                return part
            values[tuple(along.of_span for along in overlaps)] = part
        return values

    def _decoded(self, data: Any, layout: dict[str, Any]) -> NDArray[Any]:
        count, filters = math.prod(self.chunks), layout["filters"] or []
        if layout["compressor"]:
            size = None if filters else count * self.dtype.itemsize
            data = decompressed(data, numcodecs.get_codec(layout["compressor"]), size)
        for config in reversed(filters):
            if config["id"] == "vlen-utf8" and np.frombuffer(data, "<u4", 1) != count:
                raise ValueError(_WRONG_SIZE)  # before room is made for as many as it claims
            data = numcodecs.get_codec(config).decode(data)
        values = data if self.dtype == object else np.frombuffer(data, self.dtype)
        return values.reshape(self.chunks, order=layout["order"])


@dataclass(frozen=True)
class Store:
    name: str
    url: str
    attributes: dict[str, Any]
    notes: dict[str, Any] | None
    """The attributes of `OWN_GROUP`; None in another program's store."""
    arrays: dict[str, StoredArray]
    chunks: dict[str, Chunks]

    def first_gap(self, name: str) -> tuple[int, ...] | None:
        """The index of a chunk of an array that is absent or empty."""
        array = self.arrays[name]
        filled = {index for index, file in self.chunks[name].items() if file.size}
        # Damaged metadata may claim any number of chunks, so the search ends at the first gap.
        counts = (-(-size // step) for size, step in zip(array.shape, array.chunks))
        grid = product(*(range(min(count, len(filled) + 1)) for count in counts))
        return next((index for index in grid if index and index not in filled), None)


def read_metadata(name: str) -> Store:
    """Describe a store. One of ours that is unfinished, or of a later version, is refused."""
    url = name.rstrip("/") if "://" in name else str(Path(name).resolve())
    try:
        chunks, documents = list_files(url)
        describe = _format_2 if ".zgroup" in documents else _format_3
        store = Store(name, url, *describe(name, url, documents), chunks)
    except Exception as error:  # zarr and each file system have error classes of their own
        raise InputError(f"{name} is not a readable Zarr store: {error}") from error
    if store.notes is not None:
        if (version := store.notes.get("format_version", 0)) > FORMAT_VERSION:
            raise InputError(
                f"{name} has format version {version}, and this daskh2 reads up to "
                f"{FORMAT_VERSION}. Upgrade daskh2."
            )
        if not store.notes.get("complete"):
            raise InputError(f"{name} is unfinished: writing it was interrupted. Write it again.")
    for key, array in store.arrays.items():
        if len(array.dims) != array.ndim and "/" not in key:
            raise InputError(f"{name} is not VCF Zarr: the dimensions of {key} have no names.")
        if store.first_gap(key) or not chunks[key]:
            store.arrays[key] = replace(array, layout=None)
    return store


def list_files(url: str) -> tuple[dict[str, Chunks], list[str]]:
    """The chunks of each array, and the names of the other files."""
    chunks: dict[str, Chunks] = defaultdict(dict)
    documents = []
    for name, size, modified in _walk(url):
        if match := _CHUNK_NAME.fullmatch(name):
            index = tuple(map(int, match[2].replace("/", ".").split(".")))
            chunks[match[1]][index] = ChunkFile(name, size, modified)
        else:
            documents.append(name)
    return chunks, documents


def _walk(url: str, folder: str = "") -> Iterator[tuple[str, int, float]]:
    """Each file's name, size and time. For a local store fsspec would take ten times as long."""
    if "://" in url:
        files, root = fsspec.url_to_fs(url)
        for path, details in files.find(root, detail=True).items():
            yield path.removeprefix(f"{root}/"), details["size"], 0
        return
    for entry in os.scandir(f"{url}/{folder}"):
        if entry.is_dir():
            yield from _walk(url, f"{folder}{entry.name}/")
        else:
            yield folder + entry.name, entry.stat().st_size, entry.stat().st_mtime


def _read(url: str, names: list[str]) -> Iterator[bytes]:
    """The content of files in a folder. Remote ones are fetched side by side."""
    if "://" not in url:
        yield from (Path(url, name).read_bytes() for name in names)
        return
    files, root = fsspec.url_to_fs(url)
    for content in files.cat_ranges([f"{root}/{name}" for name in names], None, None):
        if isinstance(content, Exception):
            raise content
        yield content


def decompressed(data: bytes, codec: Any, size: int | None = None) -> Any:
    """A chunk's content, which is to have ``size`` bytes if that is known."""
    if codec.codec_id != "blosc":
        return codec.decode(data)
    # Blosc trusts its header, and would read beyond the end of a chunk that was cut short.
    unpacked, _, packed = np.frombuffer(data, "<u4", 3, 4).tolist()
    if packed != len(data) or size not in (None, unpacked):
        raise ValueError(_WRONG_SIZE)
    return codec.decode(data, np.empty(unpacked, np.uint8))


Description = tuple[dict[str, Any], dict[str, Any] | None, dict[str, StoredArray]]


def _format_2(name: str, url: str, documents: list[str]) -> Description:
    wanted = [each for each in documents if Path(each).name in (".zarray", ".zattrs")]
    content = {each: {**json.loads(text)} for each, text in zip(wanted, _read(url, wanted))}
    arrays = {}
    for key in (each.removesuffix("/.zarray") for each in content if each.endswith("/.zarray")):
        layout, attributes = content[f"{key}/.zarray"], content.get(f"{key}/.zattrs", {})
        shape, chunks = tuple(layout["shape"]), tuple(layout["chunks"])
        whole = all(type(size) is int for size in shape + chunks) and len(shape) == len(chunks)
        if (
            not whole
            or min(shape, default=0) < 0
            or any(c < min(s, 1) for s, c in zip(shape, chunks))
        ):
            raise ValueError(f"{key} has the shape {shape} in chunks of {chunks}")
        dims = tuple(attributes.pop("_ARRAY_DIMENSIONS", ()))
        described = shape, tuple(max(1, size) for size in chunks), np.dtype(layout["dtype"]), dims
        arrays[key] = StoredArray(f"{name}/{key}", f"{url}/{key}", *described, attributes, layout)
    ours = any(key.startswith(f"{OWN_GROUP}/") for key in documents)
    notes = content.get(f"{OWN_GROUP}/.zattrs", {}) if ours else None
    return content.get(".zattrs", {}), notes, arrays


def _format_3(name: str, url: str, _: list[str]) -> Description:
    import zarr

    root: Any = zarr.open_group(url, mode="r")
    arrays = {}
    for key, array in root.arrays():
        attributes = dict(array.attrs)
        dims = array.metadata.dimension_names or attributes.pop("_ARRAY_DIMENSIONS", ())
        dtype = np.dtype(object) if array.dtype.kind == "T" else array.dtype
        described = array.shape, array.shards or array.chunks, dtype, tuple(dims)
        arrays[key] = StoredArray(f"{name}/{key}", f"{url}/{key}", *described, attributes, None)
    return dict(root.attrs), None, arrays


class _Overlap(NamedTuple):
    """What a range shares with one chunk, along one dimension."""

    number: int
    of_chunk: slice
    of_span: slice


def _overlaps(span: range, step: int) -> Iterator[_Overlap]:
    for start in range(span.start - span.start % step, span.stop, step) if span else ():
        first, stop = max(span.start, start), min(span.stop, start + step)
        parts = (slice(first - origin, stop - origin) for origin in (start, span.start))
        yield _Overlap(start // step, *parts)
