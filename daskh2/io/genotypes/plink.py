"""PLINK 1 filesets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import xarray as xr
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io import dataset
from daskh2.io.samples import is_header, samples_of
from daskh2.io.sources import PackedFiles, View, with_view
from daskh2.io.tables import Table, read_table

MAGIC = b"\x6c\x1b\x01"

_SEXES = {"1": 1, "M": 1, "MALE": 1, "2": 2, "F": 2, "FEMALE": 2}


def read_plink(beds: Sequence[str]) -> xr.Dataset:
    """Open filesets of the same samples, such as one per chromosome, as one Dataset."""
    prefixes = [bed.removesuffix(".bed") for bed in beds]
    fam = read_fam(f"{prefixes[0]}.fam")
    for prefix in prefixes[1:]:
        _check_same_samples(fam, read_fam(f"{prefix}.fam"))
    bims = [
        read_table(f"{prefix}.bim", header=False, width=6, select=_bim_types) for prefix in prefixes
    ]
    for bed, bim in zip(beds, bims):
        _check_bed(Path(bed), bim, fam)
    urls = tuple(str(Path(bed).resolve()) for bed in beds)
    source = PackedFiles(urls, tuple(map(len, bims)), len(fam), len(MAGIC))
    ds = dataset.describe(
        source=prefixes[0], **bim_variables(bims), **pedigree_variables(fam, *fam.columns)
    )
    return with_view(ds, View(source, np.arange(sum(source.n_rows))))


def _bim_types(columns: list[str]) -> dict[str, type[str] | type[float]]:
    return {name: float if index in (2, 3) else str for index, name in enumerate(columns)}


def read_fam(path: str) -> Table:
    fam = read_table(path, header=is_header, width=6)
    fam.require_rows("sample")
    if len(fam.columns) < 5:
        raise fam.error(0, "a cell is empty")
    return fam


def bim_variables(bims: Sequence[Table]) -> dict[str, Any]:
    """The variants of ``.bim`` files. Column 5 is allele 1, the one that is counted."""
    for bim in bims:
        needed = bim.cells.drop("column 3", strict=False)
        if len(bim.columns) < 6 or any(needed.null_count().row(0)):
            gaps = needed.select(pl.any_horizontal(pl.all().is_null())).to_series()
            raise bim.error(gaps.arg_max() or 0, "a cell is empty")
    contig, name, allele1, allele0 = pl.concat(bim.cells[:, [0, 1, 4, 5]] for bim in bims)
    return dataset.contigs(contig) | {
        "variant_id": name,
        "variant_position": np.concatenate([positions(bim, "column 4") for bim in bims]),
        "variant_cm": np.nan_to_num(np.concatenate([bim.numbers("column 3") for bim in bims])),
        "variant_allele": pl.DataFrame([allele0, allele1]),
    }


def positions(table: Table, column: str) -> NDArray[np.integer]:
    values = table.numbers(column)
    if len(odd := np.flatnonzero((values != np.round(values)) | (abs(values) > 2**53))):
        raise table.error(odd[0], f"'{table.cells[column][int(odd[0])]}' is not a position")
    return values.astype(np.int32 if abs(values).max() < 2**31 else np.int64)


def pedigree_variables(
    table: Table,
    family: str | None,
    individual: str,
    father: str | None = None,
    mother: str | None = None,
    sex: str | None = None,
    phenotype: str | None = None,
) -> dict[str, Any]:
    """The samples of a table, from the columns named; None for one that it lacks."""
    ids = samples_of(table, family, individual)
    variables: dict[str, Any] = {"sample_id": ids.individual, "sample_family_id": ids.family}
    for name, column in (("sample_paternal_id", father), ("sample_maternal_id", mother)):
        if column:
            variables[name] = table.text(column).fill_null("0").to_numpy()
    if sex:
        words = table.cells[sex].fill_null("0").str.to_uppercase().str.strip_suffix(".0")
        codes = words.replace_strict(_SEXES, default=0, return_dtype=pl.Int8)
        variables["sample_sex"] = codes.to_numpy()
    if phenotype:
        variables["sample_phenotype"] = np.nan_to_num(table.parse_numbers(phenotype)[0], nan=-9)
    return variables


def _check_same_samples(first: Table, other: Table) -> None:
    ours, theirs = (samples_of(t, t.columns[0], t.columns[1]).labels() for t in (first, other))
    for row, (one, another) in enumerate(zip(ours, theirs)):
        if one != another:
            raise other.error(
                row,
                f"sample '{another}', where {first.path} has '{one}'. "
                "Filesets must list the same samples in the same order",
            )
    if len(ours) != len(theirs):
        raise InputError(
            f"{other.path} has {len(theirs):,} samples; {first.path} has {len(ours):,}."
        )


def _check_bed(bed: Path, bim: Table, fam: Table) -> None:
    with bed.open("rb") as file:
        magic = file.read(len(MAGIC))
    if magic == b"\x6c\x1b\x00":
        raise InputError(f"{bed} is stored by sample. Rewrite it with plink --make-bed.")
    if magic != MAGIC:
        raise InputError(f"{bed} is not a PLINK 1 .bed file: it does not start with 6c 1b 01.")
    size, expected = bed.stat().st_size, len(MAGIC) + len(bim) * -(-len(fam) // 4)
    if size != expected:
        raise InputError(
            f"{bed} has {size:,} bytes, but the {len(bim):,} variants of {bim.path} and the "
            f"{len(fam):,} samples of {fam.path} need {expected:,}. "
            "One of the three is truncated or belongs to another fileset."
        )
