"""How a text table is laid out: its separator, and the titles and comments above it."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from daskh2.errors import InputError
from daskh2.io.text import decode

HeaderRule = bool | Callable[[list[str]], bool]

_MOST_TITLE_LINES = 5
_SAMPLED_LINES = 50
_PREAMBLE = re.compile(rb"(?:(?:\"?##[^\n]*|[ \t,;]*)\n)*")


@dataclass(frozen=True)
class Layout:
    name: str
    separator: str
    has_header: bool
    first_line: int
    """Of the header, or else of the first row."""
    rows: list[list[str]]
    """The cells of that line and of some after it."""


def read_layout(
    name: str, pieces: Iterator[bytes], header: HeaderRule, width: int | None
) -> tuple[Layout, bytes]:
    """A table's layout, and the text from its first line on of the pieces that it took to tell."""
    data, start, end = b"", 0, 0
    for piece in pieces:
        data += piece
        start = end = _PREAMBLE.match(data, start).end()  # type: ignore[union-attr]
        for _ in range(_SAMPLED_LINES):
            end = data.find(b"\n", end) + 1 or end
        if end < len(data):
            break
    if end == start:
        raise InputError(f"{name} is empty.")
    if "\0" in (text := decode(name, data[:end])):
        raise InputError(f"{name} is not UTF-8 text.")
    sample = text.split("\n")[(above := data.count(b"\n", 0, start)) : -1]
    separator = _find_separator(sample, width)
    rows = [split_line(line, separator) for line in sample]
    if not any(map(any, rows)) or not any(rows[first := _first_row(rows, sample, header)]):
        raise InputError(f"{name} has no rows.")
    for _ in range(first):
        start = data.index(b"\n", start) + 1
    line, row = above + first + 1, rows[first]
    if width not in (None, len(row)) and any(row[width:] or ["short"]):
        raise InputError(f"{name}, line {line}: expected {width} columns, found {len(row)}.")
    has_header = header if isinstance(header, bool) else header(row)
    return Layout(name, separator, has_header, line, rows[first:]), data[start:]


def split_line(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = re.sub(r"[ \t]+", " ", line).strip()
    if '"' in line:
        with suppress(csv.Error):  # which a very long cell raises
            return [cell.strip() for cell in next(csv.reader([line], delimiter=separator))]
    return [cell.strip() for cell in line.split(separator)]


def _find_separator(sample: Sequence[str], width: int | None) -> str:
    """The separator under which most lines have the same number of cells, two at least."""
    filled = [line for line in sample if line.strip(" \t,;")]

    def agreement(separator: str) -> tuple[int, int]:
        widths = Counter(len(split_line(line, separator)) for line in filled)
        cells, lines = widths.most_common(1)[0]
        return (lines if cells > 1 else 0), cells

    found = {separator: agreement(separator) for separator in "\t;, "}
    if width and (fitting := [s for s, (_, cells) in found.items() if cells == width]):
        return fitting[0]
    (tab_lines, tab_cells), (blank_lines, blank_cells) = found["\t"], found[" "]
    if tab_lines and blank_lines >= tab_lines and blank_cells > tab_cells:
        return " "  # blanks and tabs mixed, as `paste` leaves them
    # A listed value such as "rs1,rs2" must not make the comma the separator.
    for separator in ";,":
        if found[separator][1] < blank_cells - 1 and not any(separator + " " in s for s in filled):
            del found[separator]
    best = max(found, key=lambda separator: found[separator][0])
    return best if found[best][0] else " "


def _first_row(rows: list[list[str]], sample: Sequence[str], header: HeaderRule) -> int:
    """How many lines of title and comment stand above the table."""
    usual = Counter(len(row) for row in rows if any(row)).most_common(1)[0][0]
    for index, row in enumerate(rows[:-1]):
        filled = sum(map(bool, row))
        if sample[index].startswith("#") and len(row) != usual:
            continue
        if sample[index].startswith("#") and not (header(row) if callable(header) else header):
            continue
        spreadsheet_title = len(row) == usual > 1 and filled == 1 and " " in row[0]
        above_header = len(row) != usual and _header_follows(rows[index + 1 :], usual, header)
        if filled and not (index < _MOST_TITLE_LINES and (spreadsheet_title or above_header)):
            return index
    return len(rows) - 1


def _header_follows(rows: list[list[str]], width: int, header: HeaderRule) -> bool:
    """Whether the next full row is a header, which makes a shorter or longer line its title."""
    row = next((row for row in rows if len(row) == width and all(row)), None)
    if row is None or header is False:
        return False
    if callable(header):
        return header(row)
    return not any(re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", cell, re.IGNORECASE) for cell in row)


def single_spaced(body: bytes) -> bytes:
    body = body.replace(b"\t", b" ")
    while b"  " in body:
        body = body.replace(b"    ", b" ").replace(b"  ", b" ")
    return body.replace(b" \n", b"\n").replace(b"\n ", b"\n").removeprefix(b" ")


def is_regular(body: bytes, separator: str, width: int) -> bool:
    """Whether every line has ``width`` cells, free of quotation marks and padding."""
    marks = body.translate(None, bytes(set(range(256)) - set(f'{separator}\t\n "'.encode())))
    return marks == (separator * (width - 1) + "\n").encode() * (len(marks) // width)
