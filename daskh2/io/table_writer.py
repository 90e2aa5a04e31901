"""The one writer of text tables."""

import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl
from xopen import xopen

from daskh2.io.atomic import StrPath, atomic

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
    with xopen(draft, "wb", compresslevel=1, threads=0) as file, ThreadPoolExecutor(1) as pool:
        writing = pool.submit(file.write, b"")  # one slice is compressed while the next is formed
        for start in range(0, max(len(table), 1), rows):
            text = io.BytesIO()
            part = table.slice(start, rows).fill_nan(None)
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
            writing.result()
            writing = pool.submit(file.write, text.getbuffer())
        writing.result()
        file.write(footer.encode())
