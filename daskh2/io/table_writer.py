"""The one writer of text tables."""

import io
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl
from xopen import xopen

from daskh2.io.atomic import StrPath, atomic
from daskh2.threads import streamed

_CELLS_PER_WRITE = 1 << 21


def write_table(path: StrPath, table: pl.DataFrame, **options: Any) -> None:
    """Write a table atomically; the options are those of `write_draft`."""
    with atomic(path) as (draft,):
        write_draft(draft, table, **options)


def write_draft(
    draft: Path,
    table: pl.DataFrame,
    *,
    header: bool = True,
    separator: str = "\t",
    decimals: int | None = None,
    missing: str = "NA",
    footer: str = "",
) -> None:
    """Write one file of a set that `atomic` will publish, compressed if its name ends in .gz."""
    rows = max(_CELLS_PER_WRITE // max(table.width, 1), 1)

    def as_text(start: int) -> memoryview:
        text, part = io.BytesIO(), table.slice(start, rows).fill_nan(None)
        if decimals is not None:
            with suppress(pl.exceptions.PolarsError):  # twice as quick, unless values are huge
                part = part.cast({pl.Float64: pl.Decimal(18, decimals)})
        part.write_csv(
            text,
            include_header=header and not start,
            separator=separator,
            float_precision=decimals,
            null_value=missing,
        )
        return text.getbuffer()

    with xopen(draft, "wb", compresslevel=1, threads=0) as file:
        for text in streamed(as_text, range(0, max(len(table), 1), rows)):
            file.write(text)
        file.write(footer.encode())
