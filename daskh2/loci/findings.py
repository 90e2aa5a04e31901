"""What an analysis of loci returns, and writes."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

import polars as pl

from daskh2.io.atomic import StrPath
from daskh2.io.table_writer import write_table
from daskh2.results import R, Results


@dataclass(kw_only=True)
class Record:
    def row(self) -> dict[str, Any]:
        """The fields that fit in a cell, with ``problem`` last."""
        names = sorted((each.name for each in fields(self)), key="problem".__eq__)
        cells = ((name, getattr(self, name)) for name in names)
        return {name: it for name, it in cells if not isinstance(it, (list, dict, pl.DataFrame))}


@dataclass(kw_only=True)
class LocusRecord(Record):
    """What every row about a locus holds. Subclasses add estimates, with NaN for a default."""

    locus: str
    chromosome: str
    start: int
    end: int
    n_variants: int
    problem: str = ""
    """Why the locus has no estimate, or why it calls for caution."""


class Findings(Results[R]):
    """A list of records, and in ``variants`` a table with a row for each variant."""

    def __init__(self, records: Iterable[R], variants: pl.DataFrame, out: StrPath | None) -> None:
        super().__init__(records)
        self.variants = variants
        if out:
            write_table(out, variants)


def saved(records: Iterable[R], out: StrPath | None) -> Results[R]:
    """The records; with ``out``, a table of those of the first kind is written too."""
    results = Results(records)
    if out:
        rows = [record.row() for record in results if type(record) is type(results[0])]
        table = pl.DataFrame(rows, infer_schema_length=None)
        write_table(out, table.with_columns(pl.col(pl.String).replace("", None)))
    return results
