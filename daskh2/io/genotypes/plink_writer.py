"""Writing genotypes as a PLINK 1 fileset."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import xarray as xr

from daskh2.errors import InputError, examples
from daskh2.io import dataset, packed
from daskh2.io.atomic import StrPath, atomic
from daskh2.io.calls import hard_calls
from daskh2.io.genotypes.plink import MAGIC
from daskh2.io.packed import Block
from daskh2.io.sources import genotype_variable
from daskh2.io.table_writer import write_draft


@dataclass(frozen=True)
class BedWriter:
    """Writes blocks to their places in a ``.bed`` file, in any order."""

    path: Path
    n_samples: int
    rows_per_block: int
    tolerance: float
    """A dosage further than this from every whole number is written as missing."""

    def write(self, first_row: int, block: Block) -> int:
        """Returns how many dosages were too uncertain to call."""
        uncertain = 0
        if not packed.is_packed(block):
            dosages, block = block, hard_calls(block, self.tolerance)
            words = block.view(np.uint64)
            missing = np.bitwise_count(words & ~(words >> np.uint64(1)) & packed.LOW_BITS).sum()
            uncertain = int(missing) - int(np.count_nonzero(np.isnan(dosages)))
        rows = block[:, : -(-self.n_samples // 4)].copy()
        rows[:, -1] &= 0xFF >> 2 * (-self.n_samples % 4)  # PLINK pads with zeros
        with self.path.open("r+b") as file:
            file.seek(len(MAGIC) + first_row * rows.shape[1])
            file.write(rows.data)
        return uncertain


def fileset(bed: StrPath) -> list[Path]:
    return [Path(bed).with_suffix(suffix) for suffix in (".bed", ".bim", ".fam")]


@contextmanager
def plink_writer(ds: xr.Dataset, out: StrPath, tolerance: float) -> Iterator[BedWriter]:
    """Write the ``.bim`` and ``.fam`` beside the ``.bed`` file ``out``, and yield its writer."""
    n_samples = ds.sizes["samples"]
    width = 4 * n_samples if genotype_variable(ds) == "call_dosage" else packed.row_bytes(n_samples)
    with atomic(*fileset(out)) as (bed, bim, fam):
        write_draft(bim, _without_blanks(_bim(ds)), header=False)
        write_draft(fam, _without_blanks(_fam(ds)), header=False, separator=" ")
        bed.write_bytes(MAGIC)
        yield BedWriter(bed, n_samples, max(1, (16 << 20) // width), tolerance)


def _bim(ds: xr.Dataset) -> pl.DataFrame:
    allele0, allele1 = dataset.alleles(ds)[:, :2]
    columns = [
        dataset.chromosome_names(ds),
        dataset.given_ids(ds).replace("", "."),
        ds.variant_cm.values if "variant_cm" in ds else 0,
        ds.variant_position.values,
        allele1.replace("", "."),
        allele0.replace("", "."),
    ]
    return pl.DataFrame({str(index): column for index, column in enumerate(columns)})


def _fam(ds: xr.Dataset) -> pl.DataFrame:
    ids = dataset.samples(ds)
    parents = [list(column) for column in dataset.parent_ids(ds)]
    values = ds.sample_phenotype.values.tolist() if "sample_phenotype" in ds else [-9] * len(ids)
    phenotype = [f"{value:.15g}" for value in values]
    if "sample_member_id" in ds:  # from sgkit, which writes -1 for a missing phenotype
        phenotype = ["-9" if value == "-1" else value for value in phenotype]
    columns = [list(ids.family), list(ids.individual), *parents, dataset.sexes(ds), phenotype]
    return pl.DataFrame(columns, orient="col")


def _without_blanks(table: pl.DataFrame) -> pl.DataFrame:
    for column in table.select(pl.col(pl.String)):
        if len(spaced := column.filter(column.str.contains(r'[\s"]'))):
            raise InputError(
                f"PLINK's files cannot hold a name with blanks or quotes: {examples(spaced)}."
            )
    return table
