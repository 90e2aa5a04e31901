"""What an analysis of loci returns, and writes."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import wraps
from typing import Any, Literal, ParamSpec, TypeVar, get_args, get_origin

import polars as pl

from daskh2.errors import InputError
from daskh2.io.atomic import StrPath, check_distinct, check_writable
from daskh2.io.table_writer import write_table
from daskh2.provenance import recorded
from daskh2.results import R, Results

P = ParamSpec("P")
T = TypeVar("T")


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


def analysis(function: Callable[P, T]) -> Callable[P, T]:
    """As `recorded`, for a function whose ``out`` and choices of words are checked before the work."""
    parameters = inspect.signature(function).parameters

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        given: dict[str, Any] = dict(zip(parameters, args)) | kwargs
        for name in given.keys() & parameters.keys():
            kind = parameters[name].annotation
            if get_origin(kind) is Literal and given[name] not in get_args(kind):
                flag, words = name.replace("_", "-"), " or ".join(filter(None, get_args(kind)))
                raise InputError(f"--{flag} is {words}, not '{given[name]}'.")
        if out := given.pop("out", None):
            check_writable(out)
            check_distinct({"--out": out}, given.values())
        return function(*args, **kwargs)

    return recorded(call)
