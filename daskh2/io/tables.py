"""The one reader of text tables.

A table may be separated by tabs, blanks, commas or semicolons, quoted, compressed, and have any
line ends, blank rows, a ``##`` preamble or a title. Cells are read as text, so IDs stay as typed.
"""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, product
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io.atomic import StrPath
from daskh2.io.table_layout import (
    HeaderRule,
    Layout,
    is_regular,
    read_layout,
    single_spaced,
    split_line,
)
from daskh2.io.text import decode, read_pieces
from daskh2.runtime import require_memory
from daskh2.threads import streamed

MISSING = ("", ".", "NA", "NAN", "N/A", "#NA", "#N/A", "NULL")
"""Cells that hold no value, in any case."""

_MISSING_AS_TYPED = [
    "".join(letters)
    for word in MISSING
    for letters in product(*({letter, letter.lower()} for letter in word))
]
PIECE_BYTES = 16 << 20
_ROOM_TO_WORK = 2
"""Whoever reads a table goes on to make others of it."""

Selection = Callable[[list[str]], Mapping[str, type[str] | type[float]]]


@dataclass(frozen=True)
class Table:
    """The cells of a file as text, with what is needed to point at one in a message."""

    path: str
    cells: pl.DataFrame
    """Columns carry their header without a leading ``#``, or else ``column 1``, ``column 2``...

    Those selected as ``float`` may hold numbers already: read them with `numbers`.
    """
    lines: NDArray[np.uint32]
    """Each row's line in the file, counted from 1."""
    has_header: bool
    decimal_comma: bool = False

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def columns(self) -> list[str]:
        return self.cells.columns

    def find(self, *names: str) -> str | None:
        """The column called by the first of ``names`` that is present, in any case."""
        present = {column.upper(): column for column in reversed(self.columns)}
        present |= {column: column for column in self.columns}
        found = (present.get(name) or present.get(name.upper()) for name in names)
        return next(filter(None, found), None)

    def require(self, *names: str) -> str:
        """As `find`, but a table without such a column is refused."""
        if column := self.find(*names):
            return column
        raise InputError(
            f"{self.path} has no column {' or '.join(names)}. "
            f"Its columns are: {', '.join(self.columns)}."
        )

    def require_rows(self, what: str) -> None:
        """Refuse a header without a row below it."""
        if not len(self):
            raise InputError(f"{self.path} lists no {what}.")

    def where(self, keep: NDArray[np.bool_]) -> "Table":
        """The rows marked in ``keep``."""
        return replace(self, cells=self.cells.filter(keep), lines=self.lines[keep])

    def head(self, rows: int) -> "Table":
        return replace(self, cells=self.cells.head(rows), lines=self.lines[:rows])

    def text(self, column: str) -> pl.Series:
        """A column's cells, null where the value is missing."""
        cells = self.cells[column]
        missing = cells.is_in(_MISSING_AS_TYPED).arg_true()
        return cells.clone().scatter(missing, None) if len(missing) else cells

    def numbers(self, column: str) -> NDArray[np.float64]:
        """A column's values, NaN where missing. Any other text is refused."""
        values, unreadable = self.parse_numbers(column)
        if len(unreadable):
            cell = self.cells[column][int(unreadable[0])]
            hint = " (the decimal mark must be a point)" if "," in cell else ""
            raise self.error(unreadable[0], f"'{cell}' in {column} is not a number{hint}")
        return values

    def complete(self, columns: Sequence[str]) -> pl.DataFrame:
        """``columns`` as numbers, for a format in which every value must be there."""
        parsed = [
            it if it.dtype == pl.Float64 else pl.Series(it.name, self.numbers(it.name))
            for it in map(self.cells.get_column, columns)
        ]
        for column in parsed:
            if column.has_nulls() or not column.is_finite().all():
                row = np.isfinite(column.to_numpy()).argmin()
                raise self.error(row, f"{column.name} has no finite value")
        return pl.DataFrame(parsed)

    def matrix(self, columns: Sequence[str]) -> NDArray[np.float64]:
        """The same as an array."""
        return self.complete(columns).to_numpy(order="fortran", writable=True)

    def parse_numbers(self, column: str) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """A column's values, and the rows whose cell is neither a number nor missing."""
        cells = self.cells[column]
        if cells.dtype == pl.Float64:
            return cells.to_numpy(writable=True), np.empty(0, np.intp)
        if self.decimal_comma:
            cells = cells.str.replace(",", ".", literal=True)
        values = cells.cast(pl.Float64, strict=False).to_numpy(writable=True)
        blank = np.flatnonzero(np.isnan(values))
        known = cells.gather(blank).fill_null("").str.to_uppercase().is_in((*MISSING, "-NAN"))
        return values, blank[~known.to_numpy()]

    def error(self, row: int | np.integer, cause: str) -> InputError:
        """An error that points at ``row``."""
        return InputError(f"{self.path}, line {self.lines[row]}: {cause}.")


def read_table(
    path: StrPath,
    *,
    header: HeaderRule = True,
    width: int | None = None,
    select: Selection | None = None,
) -> Table:
    """Read a text table.

    Parameters
    ----------
    header
        Whether the first row names the columns, or a function that tells from that row's cells.
    width
        The number of columns, for a format that fixes it.
    select
        Saves time and memory on a large file. Given the names of the columns, it returns those
        that are needed, each with its type: ``str`` or ``float``.
    """
    return parse_pieces(str(path), read_pieces(path, PIECE_BYTES), header, width, select)


def parse_table(
    name: str,
    data: bytes,
    *,
    header: HeaderRule = True,
    width: int | None = None,
    select: Selection | None = None,
) -> Table:
    """As `read_table`, from what `read_bytes` gave for the file ``name``."""
    file = io.BytesIO(data)
    pieces = iter(lambda: file.read(PIECE_BYTES) + file.readline(), b"")
    return parse_pieces(name, pieces, header, width, select)


def parse_pieces(
    name: str,
    pieces: Iterator[bytes],
    header: HeaderRule,
    width: int | None,
    select: Selection | None,
) -> Table:
    """Pieces of whole lines are parsed side by side, so the text is never held whole."""
    layout, body = read_layout(name, pieces, header, width)
    chosen = select and cache(lambda names: select(list(names)))

    def numbered() -> Iterator[tuple[bytes, bytes, int]]:
        """Each piece, with the first row to put above it and the line on which that would stand."""
        top, last, line = b"", b"", layout.first_line
        for piece in _whole_rows(chain([body], pieces)):
            line += int(np.count_nonzero(np.frombuffer(last, np.uint8) == ord("\n")))
            yield top, piece, line - bool(top)
            top, last = body[: body.index(b"\n") + 1], piece

    def parse(top: bytes, piece: bytes, line: int) -> Table:
        part = _parse_piece(layout, top + piece, line, chosen)
        repeats = bool(top) and line in part.lines[:1]
        return replace(part, cells=part.cells[1:], lines=part.lines[1:]) if repeats else part

    parts: list[Table] = []
    size = 0.0
    for part in streamed(lambda each: parse(*each), numbered()):
        parts.append(part)
        size += part.cells.estimated_size() + 16 * part.cells.dtypes.count(pl.String()) * len(part)
        if len(parts) > 1:
            job = f"Reading {name}, which has over {part.lines.max(initial=0):,} lines,"
            require_memory(_ROOM_TO_WORK * size, job, "cut it to the rows or columns needed")
    if len(parts) == 1:
        return parts[0]
    cells = pl.concat([part.cells for part in parts], how="diagonal_relaxed")
    return replace(parts[0], cells=cells, lines=np.concatenate([part.lines for part in parts]))


def _whole_rows(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """A row that a piece ends within, at a line break in a quoted cell, moves to the next piece."""
    rest = b""
    for piece in pieces:
        text = rest + piece
        cut, marks = len(text), text.count(b'"') if b'"' in text else 0
        while marks % 2:
            end, cut = cut, text.rfind(b"\n", 0, cut - 1) + 1
            marks -= text.count(b'"', cut, end)
        cut = cut or len(text)  # a stray mark is not carried on and on
        yield text[:cut]
        rest = text[cut:]
    if rest:
        yield rest


def _parse_piece(layout: Layout, body: bytes, line: int, select: Any) -> Table:
    """The rows of ``body``, which starts with the table's first row as if that stood on ``line``."""
    separator, first, has_header = layout.separator, layout.rows[0], layout.has_header
    regular = is_regular(body, separator, len(first))
    if separator == " " and not regular:
        body = single_spaced(body)
        regular = is_regular(body, separator, len(first))
    described = partial(Table, layout.name, has_header=has_header, decimal_comma=separator == ";")
    names = _names(first if has_header else [""] * len(first))
    plain = regular and len(set(names)) == len(first) and all(first)
    if (
        plain and select and float in (types := select(tuple(names))).values()
    ):  # trips on a second header
        with suppress(pl.exceptions.PolarsError):  # read as text, the faulty cell can be named
            cells = _parse_typed(layout, body, names, types)
            return _filled(
                described(cells, np.arange(len(cells), dtype=np.uint32) + (line + has_header))
            )
    table = described(*_parse_text(layout, body, line, regular))
    table = _named(table) if has_header else table
    return (
        replace(table, cells=table.cells[list(select(tuple(table.columns)))]) if select else table
    )


def _parse_typed(
    layout: Layout, body: bytes, names: list[str], types: Mapping[str, type]
) -> pl.DataFrame:
    """The columns in ``types``, from regular lines. Text stays as typed, even if it is ``.``."""
    missing = {name: "NA" for name in names if types.get(name) is float}
    for row in layout.rows:
        cells = ((name, cell) for name, cell in zip(names, row) if cell and name in missing)
        missing |= {name: cell for name, cell in cells if cell.upper() in MISSING}
    parsed = _read_csv(
        body,
        skip_lines=layout.has_header,
        separator=layout.separator,
        quote_char=None,
        schema={name: pl.Float64 if name in missing else pl.String for name in names},
        columns=sorted(map(names.index, types)),
        null_values=missing,
    )
    return parsed[list(types)]


def _read_csv(body: bytes, skip_lines: int = 0, **options: Any) -> pl.DataFrame:
    if body.startswith((b"x^", b"x\x01")):  # which polars would take for the start of zlib data
        body, skip_lines = b"-\n" + body, skip_lines + 1
    return pl.read_csv(body, has_header=False, skip_lines=skip_lines, **options)


def _filled(table: Table) -> Table:
    """The rows that are not blank."""
    if not all(column.has_nulls() for column in table.cells):
        return table
    filled = table.cells.select(pl.any_horizontal(pl.all().is_not_null()))
    return table.where(filled.to_series().to_numpy())


def _parse_text(
    layout: Layout, body: bytes, line: int, regular: bool
) -> tuple[pl.DataFrame, NDArray[np.uint32]]:
    """The rows that are not blank, and their lines."""
    name, separator = layout.name, layout.separator
    schema = {f"column {index + 1}": pl.String for index in range(len(layout.rows[0]))}
    read = partial(_read_csv, body, separator=separator, schema=schema)
    try:
        cells = read(truncate_ragged_lines=False)
    except pl.exceptions.PolarsError:
        _check_widths(layout, body, line)
        try:  # only empty cells lie beyond the last column
            cells = read(truncate_ragged_lines=True)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{name} is not a table: {str(error).splitlines()[0]}") from error
    if separator != " " and b" " in body:
        cells = cells.select(pl.all().str.strip_chars(" ").replace("", None))
    filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    # A short row also ends in a null.
    if not regular and cells[:, -1].null_count() > len(cells) - filled.sum():
        _check_widths(layout, body, line)
    lines = (filled.arg_true() + line).to_numpy()
    cells = cells.filter(filled)
    while cells.width > 1 and cells[:, -1].null_count() == len(cells):  # trailing separators
        cells = cells[:, :-1]
    return cells, lines


def _check_widths(layout: Layout, body: bytes, line: int) -> None:
    """Refuse the first row that has too few cells, or filled cells beyond the last column."""
    name, separator, width = layout.name, layout.separator, len(layout.rows[0])
    lines = pl.Series([decode(name, body, line)]).str.split("\n").explode()
    counts = lines.str.count_matches(separator, literal=True)
    suspect = (counts != width - 1) | lines.str.contains('"', literal=True)
    for index in (suspect & (lines != "")).arg_true():
        row = split_line(lines[index], separator)
        if lines[index].count('"') % 2:
            raise InputError(f"{name}, line {line + index}: a quotation mark is not closed.")
        if any(row) and (len(row) < width or any(row[width:])):
            raise InputError(
                f"{name}, line {line + index}: {len(row)} columns, "
                f"but line {layout.first_line} has {width}."
            )


def _names(header: Sequence[str | None]) -> list[str]:
    names = ((cell or "").lstrip("# ") or f"column {i + 1}" for i, cell in enumerate(header))
    # polars would take * and ^...$ as patterns.
    return [f"({name})" if re.fullmatch(r"\*|\^.*\$", name) else name for name in names]


def _named(table: Table) -> Table:
    """Name the columns after the first row, and drop it and its repeats."""
    first = table.cells.row(0)
    names = _names(first)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise table.error(0, f"two columns are called '{repeated[0]}'")
    same = (pl.col(column).eq_missing(cell) for column, cell in zip(table.columns[:3], first))
    body = table.where(~table.cells.select(pl.all_horizontal(same)).to_series().to_numpy())
    return replace(body, cells=body.cells.rename(dict(zip(table.columns, names))))
