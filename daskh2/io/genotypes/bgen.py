"""BGEN files, decoded by the bgen package."""

import glob
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import xarray as xr

from daskh2.errors import InputError
from daskh2.io import dataset
from daskh2.io.genotypes import plink
from daskh2.io.genotypes.imputation import checked
from daskh2.io.packed import Block
from daskh2.io.sources import Index, View, with_view
from daskh2.io.tables import read_table

_COLUMNS = {"chromosome": str, "position": int, "rsid": str, "name": str, "alleles": str}


@dataclass(frozen=True)
class BgenFile:
    """Expected counts of each variant's second allele. A haploid sample's count double."""

    path: str
    n_samples: int
    has_dosages = True
    is_quick = False

    def read(self, rows: Index) -> Block:
        block = np.empty((len(rows), self.n_samples), np.float32)
        with _opened(self.path) as reader:
            for out, row in zip(block, rows.tolist()):
                variant = reader[row]
                out[:] = variant.alt_dosage if len(variant.alleles) == 2 else np.nan
                if (ploidy := variant.ploidy).min() < 2:
                    out[ploidy == 1] *= 2
        return checked(self.path, block)


def read_bgen(path: str) -> xr.Dataset:
    """Open a ``.bgen`` file. IDs come from the ``.sample`` file beside it, or else from itself."""
    with _opened(resolved := str(Path(path).resolve())) as reader:
        samples = _samples(path, reader)
        rows = [
            (v.chrom, v.pos, v.rsid, v.varid, "\t".join(v.alleles)) for v in _variants(path, reader)
        ]
    if not rows:
        raise InputError(f"{path} has no variants.")
    columns = pl.DataFrame(rows, orient="row", schema=_COLUMNS)
    chromosome, position, rsid, name, alleles = columns
    ds = dataset.describe(
        source=path,
        variant_id=name.zip_with(rsid.is_in(dataset.NO_ID), rsid),
        variant_position=position.to_numpy(),
        variant_allele=dataset.allele_table(alleles.str.split("\t")),
        **dataset.contigs(chromosome.replace({"": "0", "NA": "0"})),
        **samples,
    )
    return with_view(ds, View(BgenFile(resolved, ds.sizes["samples"]), np.arange(len(rows))))


def _variants(path: str, reader: Any) -> Iterator[Any]:
    """The library finds them by the ``.bgi`` index if there is one, even if it is out of date."""
    offset = reader.header.offset + 4
    for row in range(reader.header.nvariants):
        if row >= len(reader) or (variant := reader[row]).fileoffset != offset:
            raise ValueError("its .bgi index is that of another file; remove it")
        offset = variant.next_variant_offset
        yield variant
    if offset != Path(path).stat().st_size:
        raise ValueError(
            f"it does not end with the last of its {reader.header.nvariants:,} variants"
        )


def _samples(path: str, reader: Any) -> dict[str, Any]:
    prefix = path.removesuffix(".bgen")
    patterns = (glob.escape(prefix) + end for end in (".sample", "_s[0-9]*.sample"))
    found = next(filter(None, map(glob.glob, patterns)), [])
    if len(found) != 1:
        if not reader.header.has_sample_ids:
            raise InputError(f"{path} holds no sample IDs: put them in {prefix}.sample.")
        return {"sample_id": np.array(reader.samples, object)}
    table = read_table(found[0])
    table = table.where(np.arange(len(table)) > 0)  # the first row gives the columns' types
    if len(table) != reader.header.nsamples:
        raise InputError(
            f"{table.path} has {len(table):,} samples; {path} has {reader.header.nsamples:,}."
        )
    second = table.find("ID_2")
    family, individual = (table.columns[0], second) if second else (None, table.columns[0])
    others = map(table.find, ("father", "mother", "sex"))
    return plink.pedigree_variables(table, family, individual, *others)


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    try:
        yield _reader(path, Path(path).stat().st_mtime_ns)
    except InputError:
        raise
    except (ValueError, IndexError, RuntimeError, MemoryError, sqlite3.Error) as error:
        # A damaged record can claim any size, and so exhaust the memory.
        raise InputError(f"{path} is not a readable BGEN file: {error}") from error


@lru_cache(maxsize=128)
def _reader(path: str, _modified: int) -> Any:
    """Finding the variants takes a walk through the file. Threads share it: it holds the GIL."""
    from bgen import BgenReader

    reader = BgenReader(path, delay_parsing=True)
    len(reader)  # loads the index, which only this thread may query
    return reader
