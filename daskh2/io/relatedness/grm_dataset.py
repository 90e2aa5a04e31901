"""GRMs as xarray objects, in sgkit's conventions."""

import os
from collections.abc import Sequence

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io import dataset
from daskh2.io.atomic import StrPath
from daskh2.io.samples import Samples
from daskh2.io.triangle import Grm, triangle_places, triangle_size
from daskh2.runtime import require_memory

VARIABLE = "stat_genomic_relationship"
DIMS = ("components", "samples_0", "samples_1")
"""A single GRM lies on the last two alone."""

_STRIP_ENTRIES = 1 << 22


class _Square:
    """A packed triangle that gives ranges of rows and columns like the whole matrix."""

    ndim, dtype = 2, np.dtype(np.float32)

    def __init__(self, grm: Grm) -> None:
        self.values, self.shape = grm.values, (len(grm.samples),) * 2

    def __getitem__(self, key: tuple[slice, slice]) -> NDArray[np.float32]:
        rows, columns = (np.arange(self.shape[0])[part] for part in key)
        return np.asarray(self.values[triangle_places(rows[:, None], columns)])


def describe_grms(samples: Samples, names: Sequence[str], sizes: Sequence[int]) -> xr.Dataset:
    """The coordinates that go with `VARIABLE`."""
    dims = ("components",) * (len(names) > 1)
    return xr.Dataset(
        coords={
            "sample_id_0": ("samples_0", samples.individual),
            "sample_family_id_0": ("samples_0", samples.family),
            "components" if dims else "component": (
                dims,
                np.array(names if dims else names[0], object),
            ),
            "component_variants": (dims, np.array(sizes if dims else sizes[0])),
        }
    )


def to_dataset(grms: Sequence[Grm]) -> xr.Dataset:
    """GRMs of the same samples as square matrices, which are unpacked when they are used."""
    n = len(grms[0].samples)
    options = {
        "chunks": (max(1, _STRIP_ENTRIES // n), n),
        "name": False,
        "getitem": _Square.__getitem__,
    }
    squares = [da.from_array(_Square(grm), meta=np.empty((0, 0), "f4"), **options) for grm in grms]
    ds = describe_grms(
        grms[0].samples, [grm.name for grm in grms], [grm.n_variants or 0 for grm in grms]
    )
    return ds.assign(
        {VARIABLE: (DIMS, da.stack(squares)) if len(grms) > 1 else (DIMS[1:], squares[0])}
    )


def open_grm_store(path: StrPath) -> xr.Dataset:
    from daskh2.io.genotypes.store import open_store

    ds = open_store(str(path))
    described = ("sample_id_0", "sample_family_id_0", "component", "component_variants")
    return ds.set_coords([name for name in described if name in ds])


def to_grms(source: xr.Dataset | xr.DataArray | StrPath) -> list[Grm]:
    """The GRMs in a Zarr store, in a Dataset (ours or sgkit's) or in a DataArray of ours."""
    if isinstance(source, xr.DataArray):
        source = source.to_dataset(name=VARIABLE)
    if not isinstance(source, xr.Dataset | str | os.PathLike):
        raise InputError(
            f"A GRM cannot be a {type(source).__name__}. Give a prefix, a store, or a Dataset with "
            f"sample_id and {VARIABLE}."
        )
    ds = source if isinstance(source, xr.Dataset) else open_grm_store(source)
    name = dataset.source_of(ds)
    if VARIABLE not in ds:
        raise InputError(f"{name} holds no GRM: it has no variable {VARIABLE}.")
    if "sample_id_0" in ds and "sample_family_id_0" in ds:
        ids = (list(dataset.strings(ds, f"sample_{kind}_0")) for kind in ("id", "family_id"))
        samples = Samples.of(*ids, source=name)
    elif "sample_id" in ds:
        samples = dataset.samples(ds)
    else:
        raise InputError(f"{name} does not say whose GRM it is: its sample IDs are absent.")
    matrices = ds[VARIABLE]
    if matrices.shape[-2:] != (len(samples),) * 2 or matrices.ndim > 3:
        raise InputError(
            f"{name} has {len(samples):,} samples, but a GRM of shape {matrices.shape}."
        )
    grms = []
    for matrix in matrices if matrices.ndim == 3 else [matrices]:
        label = next(
            (matrix[key].item() for key in ("components", "component") if key in matrix.coords),
            "grm",
        )
        size = int(matrix.component_variants) if "component_variants" in matrix.coords else 0
        grms.append(Grm(str(label), samples, _triangle(matrix, name), size or None))
    if "sample_id" in ds and ds.sizes.get("samples", np.inf) < len(samples):
        # Selecting along ``samples`` leaves the GRM's own two axes whole.
        kept = np.flatnonzero(samples.match(dataset.samples(ds)) >= 0)
        return [grm.subset(kept) for grm in grms]
    return grms


def _triangle(matrix: xr.DataArray, source: str) -> NDArray[np.float32]:
    n = len(matrix)
    require_memory(4 * triangle_size(n), f"Holding the GRM of {source}")
    values = np.empty(triangle_size(n), np.float32)
    step = matrix.chunks[0][0] if matrix.chunks else n
    for start in range(0, n, step):
        strip = matrix[start : start + step, : start + step].values
        if not np.isfinite(strip).all():
            row = start + int(np.argmin(np.isfinite(strip).all(axis=1)))
            raise InputError(f"{source}: row {row + 1} of the GRM has an entry that is not finite.")
        corner = strip[:, start:][:256, :256]
        if not np.allclose(corner, corner.T, rtol=1e-3, atol=1e-4 * abs(corner).max()):
            raise InputError(f"{source}: the GRM is not symmetric. Are both axes in one order?")
        for row, entries in enumerate(strip, start):
            values[triangle_size(row) : triangle_size(row + 1)] = entries[: row + 1]
    return values
