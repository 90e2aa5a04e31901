"""Opening genotypes, whatever their format."""

import glob
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import xarray as xr

from daskh2.errors import InputError
from daskh2.io import chromosomes, dataset
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.joined import join
from daskh2.io.genotypes.registry import FORMATS, STORE, Format, known_formats

Genotypes = xr.Dataset | StrPath | Sequence[StrPath]


def open_genotypes(
    genotypes: Genotypes,
    *,
    allow_absent_chunks: bool = False,
    every_field: bool = True,
    scratch: Path | None = None,
) -> xr.Dataset:
    """Open genotypes lazily, as a Dataset in sgkit's conventions.

    Parameters
    ----------
    genotypes
        A VCF Zarr store (a path or an fsspec URL); a file in another of the manual's formats, or
        its prefix; several of one format with the same samples (a list, or a pattern such as
        ``"chr*"``); or a Dataset, which is checked.
    allow_absent_chunks
        Read absent chunks of another program's store as its fill value. Some programs do not write
        chunks that hold nothing else, but such a store looks just like a damaged one.
    every_field
        Without it a VCF is read far sooner, but only for what an analysis needs: no phase, no calls
        of third alleles, and of its INFO and FORMAT fields only dosages and imputation quality.
    scratch
        An empty folder for the copy through which VCF is read; it must outlast the Dataset. By
        default, a temporary folder that lasts as long as the process.
    """
    if isinstance(genotypes, xr.Dataset):
        ds = genotypes
    else:
        form, paths = _locate(genotypes)
        given = {
            "allow_absent_chunks": allow_absent_chunks,
            "every_field": every_field,
            "scratch": scratch,
        }
        read = partial(resolve_name(form.reader), **{name: given[name] for name in form.options})
        ds = read(paths) if form.reads_several else join([*map(read, paths)])
        if len(paths) > 1:
            ds.encoding["source"] += f" and {len(paths) - 1} more"
        ds.encoding["files"] = source_files(genotypes)
    dataset.check(ds)
    return ds


def open_for_analysis(genotypes: Genotypes, filters: Mapping[str, Any]) -> xr.Dataset:
    """Open genotypes that will not be written again, for a function that was given ``filters``."""
    sparse = filters.get("allow_absent_chunks", False)
    return open_genotypes(genotypes, allow_absent_chunks=sparse, every_field=False)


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
    raise InputError(f"There are no genotypes at '{name}', as {known_formats()}.")


def _is_store(name: str) -> bool:
    return any(Path(name, marker).is_file() for marker in (".zgroup", "zarr.json"))


def _stem(name: str, suffixes: Sequence[str]) -> str:
    return next((name.removesuffix(end) for end in suffixes if name.endswith(end)), name)
