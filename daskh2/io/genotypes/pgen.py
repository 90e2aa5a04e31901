"""PLINK 2 filesets, decoded by pgenlib."""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import polars as pl
import xarray as xr
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io import dataset, packed
from daskh2.io.calls import hard_calls
from daskh2.io.genotypes import plink
from daskh2.io.genotypes.imputation import QUALITY, QUALITY_FIELDS
from daskh2.io.packed import Block
from daskh2.io.samples import INDIVIDUAL_COLUMNS, is_header
from daskh2.io.sources import Index, View, with_view
from daskh2.io.tables import Table, read_table

_CALLS_AT_ONCE = 1 << 18
_CALLS_PER_TASK = 4 << 20
_PHASE_BIT, _DOSAGE_BITS = 0x10, 0x60
_VARIANTS_PER_INDEX_BLOCK = 65536

_kept = threading.local()
"""Each thread's last reader, since opening one reads the index of the whole file."""


@dataclass(frozen=True, eq=False)
class PgenFile:
    """The dosages of a ``.pgen`` file if it has any, or else its calls."""

    path: str
    n_samples: int
    n_variants: int
    n_alleles: NDArray[np.uint8] | None
    """None if every variant has two."""
    has_dosages: bool

    @property
    def is_quick(self) -> bool:
        return self.has_dosages

    def read(self, rows: Index) -> Block:
        width = self.n_samples if self.has_dosages else packed.row_bytes(self.n_samples)
        block = np.empty((len(rows), width), np.float32 if self.has_dosages else np.uint8)
        step = max(1, _CALLS_AT_ONCE // self.n_samples)
        with self._reader() as reader:
            for start in range(0, len(rows), step):
                wanted = rows[start : start + step].astype(np.uint32)
                self._decode(reader, wanted, block[start : start + step])
        return block

    def alleles_and_phase(self, rows: Index) -> NDArray[np.int8]:
        """Variants by samples by three: the two alleles, and whether they are phased."""
        alleles = np.empty((len(rows), 2 * self.n_samples), np.int32)
        phased = np.empty((len(rows), self.n_samples), bool)
        with self._reader() as reader:
            reader.read_alleles_and_phasepresent_list(rows.astype(np.uint32), alleles, phased)
        pairs = np.maximum(alleles, -1).astype(np.int8).reshape(len(rows), -1, 2)
        return np.dstack([pairs, phased])

    def _decode(self, reader: Any, rows: NDArray[np.uint32], out: Block) -> None:
        if self.has_dosages:
            reader.read_dosages_list(rows, out, allele_idx=0)  # all that multiallelic sites allow
            np.subtract(2, out, out)
            out[out == 11] = np.nan  # which was -9
            if np.fmin.reduce(out, axis=None) < 0 or np.fmax.reduce(out, axis=None) > 2:
                raise RuntimeError("a dosage is above 2")
        else:
            counts = np.empty((len(rows), self.n_samples), np.int8)
            reader.read_list(rows, counts)
            out[:] = hard_calls(counts, 0)

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        from pgenlib import PgenReader

        key = self.path, Path(self.path).stat().st_mtime_ns, self.n_samples, self.n_variants
        try:
            if getattr(_kept, "key", None) != key:
                sizes, offsets = (self.n_samples, self.n_variants), None
                if self.n_alleles is not None:
                    offsets = np.cumsum(np.append(0, self.n_alleles), dtype=np.uintp)
                _kept.reader = PgenReader(self.path.encode(), *sizes, allele_idx_offsets=offsets)
                _kept.key = key
            yield _kept.reader
        except RuntimeError as error:
            _kept.key = None
            raise InputError(
                f"{self.path} is truncated or damaged, or does not hold the {self.n_samples:,} "
                f"samples and {self.n_variants:,} variants listed beside it ({str(error).strip()})"
            ) from error


def read_pgen(path: str) -> xr.Dataset:
    """Open a ``.pgen`` file with its ``.pvar`` and ``.psam``, or ``.bim`` and ``.fam``."""
    prefix, contents = path.removesuffix(".pgen"), _contents(path)
    ds = dataset.describe(source=prefix, **_variants(prefix), **_samples(prefix))
    n_alleles = (dataset.alleles(ds) != "").sum_horizontal().to_numpy().clip(2).astype(np.uint8)
    source = PgenFile(
        str(Path(path).resolve()),
        ds.sizes["samples"],
        len(n_alleles),
        n_alleles if n_alleles.max() > 2 else None,
        has_dosages=bool(contents & _DOSAGE_BITS),
    )
    view = View(source, np.arange(len(n_alleles)))
    source.read(view.rows[-1:])  # refuses a truncated file now
    if source.has_dosages or not (contents & _PHASE_BIT or n_alleles.max() > 2):
        return with_view(ds, view)
    rows = da.arange(len(n_alleles), chunks=max(1, _CALLS_PER_TASK // source.n_samples))
    both = rows.map_blocks(
        source.alleles_and_phase,
        new_axis=(1, 2),
        chunks=(rows.chunks[0], source.n_samples, 3),
        meta=np.empty((0, 0, 0), np.int8),
    )
    ds["call_genotype"] = (("variants", "samples", "ploidy"), both[..., :2])
    if contents & _PHASE_BIT:
        ds["call_genotype_phased"] = (("variants", "samples"), both[..., 2] > 0)
    return dataset.with_shortcut(ds, view)


def _beside(prefix: str, *suffixes: str) -> str:
    """The first of these files that exists, or else the first."""
    paths = [prefix + suffix for suffix in suffixes]
    return next((path for path in paths if Path(path).is_file()), paths[0])


def _variants(prefix: str) -> dict[str, Any]:
    path = _beside(prefix, ".pvar", ".pvar.zst", ".bim")
    table = read_table(path, header=lambda cells: cells[0].upper() == "#CHROM")
    table.require_rows("variant")
    return pvar_variables(table) if table.has_header else plink.bim_variables([table])


def pvar_variables(table: Table) -> dict[str, Any]:
    """The variants of a ``.pvar`` file, whose columns are the first of a VCF."""
    chromosome, name, first, others = (
        table.cells[table.require(column)].fill_null(".")
        for column in ("CHROM", "ID", "REF", "ALT")
    )
    variables = dataset.contigs(chromosome) | {
        "variant_id": name,
        "variant_position": plink.positions(table, table.require("POS")),
        "variant_allele": dataset.allele_table(
            (first + "," + others.replace(".", "")).str.split(",")
        ),
    }
    if table.find("CM"):
        variables["variant_cm"] = np.nan_to_num(table.numbers(table.require("CM")))
    for field in QUALITY_FIELDS if table.find("INFO") else ():
        cells = table.cells[table.require("INFO")].str.extract(rf"(?:^|;){field}=([^;,]+)")
        if cells.null_count() < len(cells):
            return variables | {QUALITY: cells.cast(pl.Float32, strict=False).to_numpy()}
    return variables


def _samples(prefix: str) -> dict[str, Any]:
    table = read_table(_beside(prefix, ".psam", ".fam"), header=is_header)
    table.require_rows("sample")
    if not table.has_header:
        table = plink.read_fam(table.path)
        return plink.pedigree_variables(table, *table.columns)
    others = map(table.find, ("PAT", "MAT", "SEX", "PHENO1"))
    individual = table.require(*INDIVIDUAL_COLUMNS)
    return plink.pedigree_variables(table, table.find("FID"), individual, *others)


def _contents(path: str) -> int:
    """The union of the record types in the file's index, which pgenlib does not reveal."""
    with Path(path).open("rb") as file:
        magic, mode, n_variants, _, control = struct.unpack("<2sBIIB", file.read(12).ljust(12))
        if magic != plink.MAGIC[:2] or mode not in (1, 2, 3, 4, 0x10, 0x11):
            raise InputError(f"{path} is not a PLINK 2 .pgen file with its index inside.")
        if mode < 0x10:  # records of one fixed type
            return _DOSAGE_BITS if mode > 2 else 0
        if not 4 <= control & 15 < 8:  # types of four bits or fewer: plain calls
            return 0
        starts = range(0, n_variants, _VARIANTS_PER_INDEX_BLOCK)
        file.seek(8 * len(starts), 1)
        union = 0
        for start in starts:
            count = min(_VARIANTS_PER_INDEX_BLOCK, n_variants - start)
            union |= int(np.bitwise_or.reduce(np.frombuffer(file.read(count), np.uint8)))
            lengths_and_alleles = count * (1 + (control & 3) + (control >> 4 & 3))
            file.seek(lengths_and_alleles + (control >> 6 == 3) * -(-count // 8), 1)
        return union
