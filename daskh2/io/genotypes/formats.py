"""Opening genotypes, whatever their format."""

import glob
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import xarray as xr

from daskh2.errors import InputError
from daskh2.io import chromosomes, dataset
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.bgen import read_bgen
from daskh2.io.genotypes.joined import join
from daskh2.io.genotypes.pgen import read_pgen
from daskh2.io.genotypes.plink import read_plink

Genotypes = xr.Dataset | StrPath | Sequence[StrPath]


@dataclass(frozen=True)
class Request:
    """Files of one format and the same samples, and how to open them."""

    paths: Sequence[str]
    allow_absent_chunks: bool
    scratch: Path | None


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    """Of the file that holds the genotypes."""
    companions: tuple[str, ...]
    """Of the files that go with it."""
    read: Callable[[Request], xr.Dataset]


def _read_stores(request: Request) -> xr.Dataset:
    from daskh2.io.genotypes.store import open_store

    return join([open_store(path, request.allow_absent_chunks) for path in request.paths])


def _read_vcfs(request: Request) -> xr.Dataset:
    from daskh2.io.genotypes.vcf import read_vcf

    return read_vcf(request.paths, request.scratch)


STORE = Format("Zarr", (), (), _read_stores)

FORMATS = (
    Format("PLINK 1", (".bed",), (".bim", ".fam"), lambda request: read_plink(request.paths)),
    Format(
        "PGEN",
        (".pgen",),
        (".pvar", ".pvar.zst", ".psam", ".bim", ".fam"),
        lambda request: join([*map(read_pgen, request.paths)]),
    ),
    Format(
        "BGEN", (".bgen",), (".sample",), lambda request: join([*map(read_bgen, request.paths)])
    ),
    Format("VCF", (".vcf.gz", ".vcf.bgz", ".vcf", ".bcf"), (), _read_vcfs),
)
"""A prefix stands for the first of these that is there."""


def open_genotypes(
    genotypes: Genotypes, *, allow_absent_chunks: bool = False, scratch: Path | None = None
) -> xr.Dataset:
    """Open genotypes lazily, as a Dataset in sgkit's conventions.

    Parameters
    ----------
    genotypes
        A VCF Zarr store (a path or an fsspec URL); a PLINK 1, PGEN, BGEN, VCF or BCF file or its
        prefix; several of one format with the same samples (a list, or a pattern such as
        ``"chr*"``); or a Dataset, which is checked.
    allow_absent_chunks
        Read absent chunks of another program's store as its fill value. Some programs do not write
        chunks that hold nothing else, but such a store looks just like a damaged one.
    scratch
        An empty folder for the store through which VCF is read; it must outlast the Dataset. By
        default, a temporary folder that lasts as long as the process.
    """
    if isinstance(genotypes, xr.Dataset):
        ds = genotypes
    else:
        form, paths = _locate(genotypes)
        ds = form.read(Request(paths, allow_absent_chunks, scratch))
        if len(paths) > 1:
            ds.encoding["source"] += f" and {len(paths) - 1} more"
        ds.encoding["files"] = source_files(genotypes)
    dataset.check(ds)
    return ds


def source_files(genotypes: Genotypes) -> list[str]:
    """The files or stores that genotypes are read from, as far as is known."""
    if isinstance(genotypes, xr.Dataset):
        return genotypes.encoding.get("files", [])
    form, paths = _locate(genotypes)
    stems = [_stem(path, form.suffixes) for path in paths]
    files = paths + [stem + suffix for stem in stems for suffix in form.companions]
    return [file if "://" in file else str(Path(file).resolve()) for file in files]


def _locate(genotypes: StrPath | Sequence[StrPath]) -> tuple[Format, list[str]]:
    names = [
        str(name)
        for name in ([genotypes] if isinstance(genotypes, str | os.PathLike) else genotypes)
    ]
    if not names:
        raise InputError("The list of genotype files is empty.")
    if len(set(names)) < len(names):
        raise InputError(f"{max(names, key=names.count)} is given twice.")
    # A shell expands chr* to each fileset's members, which all stand for one fileset.
    found = {
        path if "://" in path else Path(path).resolve(): (form, path)
        for name in names
        for form, path in _find(name)
    }
    (form, first), *others = found.values()
    for other, path in others:
        if other is not form:
            raise InputError(f"{first} is {form.name} but {path} is {other.name}; give one format.")
    return form, [path for _, path in found.values()]


def _find(name: str) -> list[tuple[Format, str]]:
    """What a path, a prefix, a companion file, or a pattern with ``*`` or ``@`` stands for."""
    if "://" in name or _is_store(name):
        return [(STORE, name)]
    candidates = [(form, name) for form in FORMATS if name.endswith(form.suffixes)] or [
        (form, stem + suffix)
        for form in FORMATS
        for stem in dict.fromkeys((name, _stem(name, form.companions)))
        for suffix in form.suffixes
    ]
    for form, path in candidates:
        if Path(path).is_file():
            return [(form, path)]
    for form, pattern in [*candidates, (STORE, name), (STORE, f"{name}.zarr")]:
        matches = glob.glob(pattern.replace("@", "*"))  # noqa: PTH207
        if paths := [path for path in matches if _is_store(path) == (form is STORE)]:
            return [(form, path) for path in sorted(paths, key=chromosomes.sort_key)]
    known = ", ".join(suffix for form in FORMATS for suffix in form.suffixes)
    raise InputError(f"There are no genotypes at '{name}': not a Zarr store, nor any of {known}.")


def _is_store(name: str) -> bool:
    return any(Path(name, marker).is_file() for marker in (".zgroup", "zarr.json"))


def _stem(name: str, suffixes: Sequence[str]) -> str:
    return next((name.removesuffix(end) for end in suffixes if name.endswith(end)), name)
