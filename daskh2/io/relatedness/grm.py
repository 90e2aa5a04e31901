"""Genomic relationship matrices in GCTA's binary files."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io.atomic import StrPath
from daskh2.io.samples import Samples, is_header, samples_of
from daskh2.io.tables import read_table
from daskh2.io.triangle import Grm, triangle_row, triangle_size

SUFFIXES = (".grm.bin", ".grm.N.bin", ".grm.id")

_LARGEST = 1e8
"""Beyond any relationship, even if it is a sum over variants and not a mean."""


def is_store_name(path: StrPath) -> bool:
    """Whether a GRM of this name is a Zarr store, and not GCTA's files."""
    return str(path).rstrip("/").endswith(".zarr")


def is_gcta_prefix(path: StrPath) -> bool:
    """Whether to look for GCTA's files at ``path``. A store may have been given any name."""
    return Path(f"{path}.grm.bin").exists() or not (is_store_name(path) or Path(path).is_dir())


def read_gcta(prefix: StrPath) -> Grm:
    """Open ``PREFIX.grm.bin`` and its IDs. The values are mapped, and read as they are used."""
    stem = str(prefix)
    for suffix in (*SUFFIXES, ".grm"):
        stem = stem.removesuffix(suffix) if not Path(f"{stem}.grm.bin").exists() else stem
    values_path, counts_path, id_path = (Path(stem + suffix) for suffix in SUFFIXES)
    if not values_path.exists():
        several = Path(stem.removesuffix(".mgrm") + ".mgrm")
        hint = f" For several, give --mgrm {several}." * several.exists()
        raise InputError(f"There is no GRM at '{prefix}': {values_path} does not exist.{hint}")
    samples = read_grm_ids(id_path)
    values = _map_triangle(values_path, samples)
    counts = _map_triangle(counts_path, samples) if counts_path.exists() else None
    if not -_LARGEST < values.min() <= values.max() < _LARGEST:
        place = int(np.argmin(np.abs(values) < _LARGEST))
        row = triangle_row(place)
        pair = samples[np.array([row, place - triangle_size(row)])].labels()
        fault = (
            f"{values[place]:g}, which is no relationship"
            if np.isfinite(values[place])
            else "not finite"
        )
        raise InputError(f"{values_path}: the entry of '{pair[0]}' and '{pair[1]}' is {fault}.")
    return Grm(Path(stem).name, samples, values, counts=counts)


def read_grm_ids(path: StrPath) -> Samples:
    table = read_table(path, header=is_header)
    family = table.columns[0] if len(table.columns) > 1 else None
    return samples_of(table, family, table.columns[bool(family)])


def _map_triangle(path: Path, samples: Samples) -> NDArray[np.float32]:
    expected, size = 4 * triangle_size(len(samples)), path.stat().st_size
    if size != expected:
        raise InputError(
            f"{path} has {size:,} bytes, but the {len(samples):,} samples of {samples.source} need "
            f"{expected:,}. It is truncated, one part of a GRM, or belongs to other IDs."
        )
    return np.asarray(np.memmap(path, "<f4", "r"))
