"""Association statistics in the columns of GCTA's fastGWA."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.io.atomic import StrPath, trait_stems
from daskh2.io.table_writer import write_draft

_VARIANT_COLUMNS = {
    "chromosome": "CHR",
    "variant_id": "SNP",
    "position": "POS",
    "effect_allele": "A1",
    "other_allele": "A2",
}
_SMALLEST_SINGLE = 30
"""Beyond this -log10 P, the digits and the exponent are written apart."""


def fastgwa_paths(prefix: StrPath, traits: Sequence[str]) -> list[str]:
    """A file for each trait."""
    return [f"{stem}.fastGWA" for stem in trait_stems(str(prefix).removesuffix(".fastGWA"), traits)]


def fastgwa_table(
    variants: pl.DataFrame, statistics: Mapping[str, NDArray[np.float64]]
) -> pl.DataFrame:
    """The table of one trait. Beside ``P`` it has ``LOG10P``, which does not underflow."""
    table = variants.select(**{name: field for field, name in _VARIANT_COLUMNS.items()})
    table = table.hstack(pl.DataFrame(dict(statistics), nan_to_null=True))
    table = table.with_columns(pl.col("^(N|N_CASES|N_CONTROLS|FIRTH)$").cast(pl.Int32))
    return table.insert_column(
        table.get_column_index("LOG10P"), (10.0 ** -table["LOG10P"]).alias("P")
    )


def write_fastgwa(draft: Path, table: pl.DataFrame) -> None:
    """Write a `fastgwa_table` with about seven digits, and P in full however small it is."""
    tiny = (table["LOG10P"] > _SMALLEST_SINGLE).arg_true()
    exponent = table["LOG10P"][tiny].ceil()
    digits = (10.0 ** (exponent - table["LOG10P"][tiny])).cast(pl.Float32).cast(pl.String)
    table = table.drop("LOG10P").cast({pl.Float64: pl.Float32})
    if len(tiny):
        text = digits + "e-" + exponent.cast(pl.Int64).cast(pl.String)
        table = table.with_columns(table["P"].cast(pl.String).scatter(tiny, text))
    write_draft(draft, table)
