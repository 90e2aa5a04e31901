"""Writing GRMs band by band, so that they need never be whole in memory.

A writer works in a scratch folder, where it also finds how far a killed run had come, and
publishes the files when the last row is in.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path

import fsspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.io.atomic import StrPath, atomic
from daskh2.io.relatedness.grm import SUFFIXES
from daskh2.io.relatedness.grm_dataset import DIMS, VARIABLE, describe_grms
from daskh2.io.samples import Samples
from daskh2.io.table_writer import write_draft
from daskh2.io.triangle import Grm, triangle_row, triangle_size
from daskh2.io.zarr2 import ArrayWriter, new_store, write_array

Triangles = Sequence[NDArray[np.float32]]

TILE = 1024
"""The side of a Zarr chunk. Runs resume from a multiple of it."""


class GctaWriter:
    """GCTA's binary files: at ``PREFIX`` or, listed in ``PREFIX.mgrm``, at ``PREFIX.1``, ``.2``..."""

    with_counts, held = True, 0

    def __init__(
        self, folder: Path, samples: Samples, names: Sequence[str], sizes: Sequence[int]
    ) -> None:
        self.samples, self.names, self.sizes = samples, names, sizes
        self.files = [folder / f"{index}.bin" for index in range(2 * len(names))]
        entries = min(file.stat().st_size // 4 if file.exists() else 0 for file in self.files)
        self.first_row = triangle_row(entries) // TILE * TILE

    def append(self, rows: range, values: Triangles, counts: Triangles) -> None:
        for path, entries in zip(self.files, [*values, *counts], strict=True):
            with path.open("ab") as file:
                file.truncate(4 * triangle_size(rows.start))
                file.write(entries.data)

    def publish(self, prefix: StrPath) -> list[Grm]:
        several = len(self.names) > 1
        prefixes = [f"{prefix}.{k + 1}" if several else str(prefix) for k in range(len(self.names))]
        paths = [each + suffix for suffix in SUFFIXES for each in prefixes]
        ids = pl.DataFrame({"FID": list(self.samples.family), "IID": list(self.samples.individual)})
        with atomic(*[f"{prefix}.mgrm"] * several, *paths) as drafts:
            if several:
                drafts.pop(0).write_text(
                    "".join(f"{each}\n" for each in prefixes), encoding="utf-8"
                )
            for draft in drafts[len(self.files) :]:
                write_draft(draft, ids, header=False)
            for file, draft in zip(self.files, drafts):
                shutil.move(file, draft)
        return [
            Grm(name, self.samples, np.memmap(path, "<f4", "r"), size)
            for name, path, size in zip(self.names, paths, self.sizes)
        ]


class ZarrWriter:
    """Whole symmetric matrices in square tiles, as `grm_dataset` describes them."""

    with_counts = False

    def __init__(
        self, folder: Path, samples: Samples, names: Sequence[str], sizes: Sequence[int]
    ) -> None:
        self.described = describe_grms(samples, names, sizes)
        self.n, self.side = n, side = len(samples), min(len(samples), TILE)
        self.skipped = skipped = int(len(names) == 1)  # one GRM has no axis of components
        shape, chunks = (len(names), n, n)[skipped:], (1, side, side)[skipped:]
        self.array = ArrayWriter(
            str(folder / VARIABLE), DIMS[skipped:], shape, chunks, np.dtype("f4"), None
        )
        self.array.create()
        self.strips = np.zeros((len(names), side, n), np.float32)
        self.held = self.strips.nbytes
        self.mark = folder / "rows"
        self.first_row = int(self.mark.read_text() or 0) if self.mark.exists() else 0

    def append(self, rows: range, values: Triangles, _counts: Triangles) -> None:
        for row in rows:
            start = triangle_size(row) - triangle_size(rows.start)
            for strip, entries in zip(self.strips, values):
                strip[row % self.side, : row + 1] = entries[start : start + row + 1]
            if (row + 1) % self.side == 0 or row + 1 == self.n:
                self._write_strips(row // self.side, row + 1)
                self.mark.write_text(str(row + 1))

    def publish(self, out: StrPath, overwrite: bool) -> None:
        with new_store(out, {}, overwrite) as (url, _):
            for name, variable in self.described.variables.items():
                write_array(f"{url}/{name}", variable.dims, variable.values, {})
            if "://" in url:
                files, path = fsspec.url_to_fs(url)
                files.put(f"{self.array.url}/", f"{path}/{VARIABLE}", recursive=True)
            else:
                self.mark.unlink()
                shutil.move(self.array.url, url)

    def _write_strips(self, down: int, stop: int) -> None:
        for component, strip in enumerate(self.strips[:, : stop - down * self.side, :stop]):
            *tiles, corner = np.split(strip, range(self.side, stop, self.side), axis=1)
            self._put((component, down, down), np.tril(corner) + np.tril(corner, -1).T)
            for across, tile in enumerate(tiles):
                self._put((component, down, across), tile)
                self._put((component, across, down), tile.T)

    def _put(self, index: tuple[int, int, int], tile: NDArray[np.float32]) -> None:
        self.array.put(
            index[self.skipped :], self.array.encode(tile.reshape((1, *tile.shape)[self.skipped :]))
        )
