"""The genotypes of a VCF file without its other fields, which is all that an analysis needs.

One pass turns the text into a temporary file of blocks, many times sooner than bio2zarr would.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import xarray as xr
from xopen import xopen

from daskh2.errors import InputError
from daskh2.io import dataset, packed
from daskh2.io.genotypes.imputation import DOSAGE_FIELDS, QUALITY_FIELDS, dosages_of
from daskh2.io.genotypes.pgen import pvar_variables
from daskh2.io.genotypes.vcf_cells import parse_cells
from daskh2.io.packed import Block
from daskh2.io.sources import Index, PackedFiles, Source, View, with_view
from daskh2.io.tables import Table
from daskh2.io.text import decode, unpacking
from daskh2.messages import progress
from daskh2.threads import streamed

_COLUMNS = ["CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"]
_SITE = re.compile(rb"(?:[^\t\n]*\t){9}")
_BATCH_BYTES = 4 << 20
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


@dataclass(frozen=True)
class DosageFile:
    """Rows of float32, one after another."""

    path: str
    n_samples: int
    has_dosages = True
    is_quick = True

    def read(self, rows: Index) -> Block:
        whole = np.memmap(self.path, np.float32, "r").reshape(-1, self.n_samples)
        return np.asarray(whole).take(rows, axis=0)


@dataclass(frozen=True)
class _Parser:
    path: str
    samples: list[str]
    field: str | None
    """The FORMAT field that gives dosages."""

    def parse(self, lines: list[bytes], first_line: int) -> tuple[pl.DataFrame, Block]:
        """The sites of a batch of lines, and their genotypes without padding."""
        sites = self._sites(lines, first_line)
        places = sites.select(
            "start",
            *(
                pl.col("FORMAT")
                .str.split(":")
                .list.eval(pl.element().index_of(key))
                .list.first()
                .fill_null(-1)
                .alias(key)
                for key in ("GT", self.field or "\t")
            ),
            pl.col("ALT").str.count_matches(",") + 2,
        )
        shape = len(sites), len(self.samples)
        calls = np.empty((*shape, 2), np.int8)
        values = np.full((*shape, DOSAGE_FIELDS.get(self.field or "", 0)), np.nan, np.float32)
        text = np.frombuffer(b"".join([*lines, b"\n"]), np.uint8)
        done = parse_cells(text, places.cast(pl.Int64).to_numpy(order="c"), calls, values)
        if done < calls.size // 2:
            row, sample = divmod(done, len(self.samples))
            raise self._fault(lines[sites["line"][row] - first_line], sites["line"][row], sample)
        typed = places[:, 1:3].max_horizontal() >= 0
        scores = pl.col("INFO").str.extract_all(f"(^|;)({'|'.join(QUALITY_FIELDS)})=[^;]*")
        sites = sites.select("line", *_COLUMNS[:5], scores.list.join(";"), typed=typed)
        if self.field:
            return sites, dosages_of(self.path, self.field, values, calls)
        return sites, packed.pack(calls)[:, : -(-len(self.samples) // 4)].copy()

    def _sites(self, lines: list[bytes], first_line: int) -> pl.DataFrame:
        """The columns before the samples', with each line's number and where its cells start."""
        heads, numbers, starts, at = [], [], [], 0
        for number, line in enumerate(lines, first_line):
            if (head := _SITE.match(line)) and len(line) > len(self.samples):
                heads.append(head[0].decode(errors="replace"))
                numbers.append(number)
                starts.append(at + head.end())
            elif not line.isspace():
                raise self._fault(line, number, 0)
            at += len(line)
        cells = pl.Series(heads, dtype=pl.String).str.split_exact("\t", len(_COLUMNS) - 1)
        return (
            cells.struct.rename_fields(_COLUMNS)
            .struct.unnest()
            .with_columns(line=np.array(numbers, np.int64), start=np.array(starts, np.int64))
        )

    def _fault(self, line: bytes, number: int, sample: int) -> InputError:
        cells = line.decode(errors="replace").rstrip("\t\r\n").split("\t")
        if len(cells) != (width := len(_COLUMNS) + len(self.samples)):
            cause = f"{len(cells):,} columns, but the #CHROM line has {width:,}"
        else:
            cause = (
                f"sample '{self.samples[sample]}' has '{cells[len(_COLUMNS) + sample][:80]}', which "
                f"is not a haploid or diploid {cells[8][:80]} of this site's alleles"
            )
        return InputError(f"{self.path}, line {number}: {cause}.")


def read_vcf_text(path: str, temporary: Path) -> xr.Dataset:
    """Open a text VCF's calls or dosages, which are kept in the file ``temporary``."""
    batches = _batches(path)
    parser, sites = _parser(path, decode(path, b"".join(next(batches)[0]))), []
    with temporary.open("wb") as out, progress("Parsing VCF") as advance:
        for described, block in streamed(lambda batch: parser.parse(*batch), batches):
            sites.append(described)
            out.write(block.data)
            advance()
    if not sum(map(len, sites)):
        raise InputError(f"{path} has no variants.")
    cells, n_samples = pl.concat(sites), len(parser.samples)
    if not cells["typed"].any():
        raise InputError(
            f"{path} holds no genotypes: no variant has GT, or dosages that the header declares."
        )
    table = Table(path, cells.drop("line", "typed"), cells["line"].to_numpy(), has_header=True)
    ds = dataset.describe(
        source=path, sample_id=np.array(parser.samples, object), **pvar_variables(table)
    )
    source: Source = (
        DosageFile(str(temporary), n_samples)
        if parser.field
        else PackedFiles((str(temporary),), (len(table),), n_samples)
    )
    return with_view(ds, View(source, np.arange(len(table))))


def _parser(path: str, header: str) -> _Parser:
    columns = header.rstrip("\t\r\n").rpartition("\n")[2].split("\t")
    if columns[0] != "#CHROM":
        raise InputError(
            f"{path} cannot be read as VCF: there is no #CHROM line above the variants."
        )
    if len(columns) <= len(_COLUMNS):
        raise InputError(f"{path} has no samples.")
    declared = re.findall(r"^##FORMAT=<ID=(\w+),.*Type=Float", header, re.MULTILINE)
    field = next((name for name in DOSAGE_FIELDS if name in declared), None)
    return _Parser(path, columns[len(_COLUMNS) :], field)


def _batches(path: str) -> Iterator[tuple[list[bytes], int]]:
    """The header's lines, and then the others a few megabytes at a time, with their first number."""
    with unpacking(path):
        with Path(path).open("rb") as raw:
            # A BGZF file that is cut between two blocks unpacks without an error.
            if (
                raw.read(14)[12:] == b"BC"
                and raw.seek(-len(_BGZF_END), 2)
                and raw.read() != _BGZF_END
            ):
                raise EOFError("it lacks BGZF's end mark")
        with xopen(path, "rb", threads=0) as unpacked:
            file, header = io.BufferedReader(unpacked, 1 << 20), []  # type: ignore[type-var]
            for line in file:
                header.append(line)
                if line.strip() and not line.startswith(b"##"):
                    break
            yield header, 1
            number = len(header) + 1
            while lines := file.readlines(_BATCH_BYTES):
                yield lines, number
                number += len(lines)
