"""What an analysis of loci returns."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import polars as pl

from daskh2.io.atomic import StrPath
from daskh2.io.table_writer import write_table
from daskh2.results import R, Results


class Findings(Results[R]):
    """A list of records, and in ``variants`` a table with a row for each variant."""

    def __init__(self, records: Iterable[R], variants: pl.DataFrame, out: StrPath | None) -> None:
        super().__init__(records)
        self.variants = variants
        if out:
            write_table(out, variants)


def table_row(record: Any) -> dict[str, Any]:
    """The fields of a record that fit in a cell, with ``problem`` last."""
    names = sorted((each.name for each in fields(record)), key="problem".__eq__)
    cells = {name: getattr(record, name) for name in names}
    return {name: cell for name, cell in cells.items() if not isinstance(cell, list | dict)}


def saved(records: Iterable[R], out: StrPath | None) -> Results[R]:
    """The records; with ``out``, a table of those of the first kind is written too."""
    results = Results(records)
    if out:
        rows = [record.row() for record in results if type(record) is type(results[0])]
        table = pl.DataFrame(rows, infer_schema_length=None)
        write_table(out, table.with_columns(pl.col(pl.String).replace("", None)))
    return results
