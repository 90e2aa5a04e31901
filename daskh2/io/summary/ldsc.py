"""The files of ldsc: LD scores with their counts, annotations and allele frequencies.

Each kind is one file, ``PREFIX.l2.ldscore.gz``, or one per chromosome, ``PREFIX7.l2.ldscore.gz``.
A prefix may also be the folder of such a set, or hold ``@`` in place of the chromosome.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError, examples
from daskh2.io.atomic import StrPath, atomic
from daskh2.io.chromosomes import ChromosomeList, parse_list, sort_key
from daskh2.io.table_writer import write_draft
from daskh2.io.tables import Table, read_table
from daskh2.io.text import read_lines
from daskh2.io.variants import variants_of
from daskh2.runtime import require_memory, threads
from daskh2.threads import Pool

SCORES, ANNOTATIONS, FREQUENCIES = ".l2.ldscore", ".annot", ".frq"
ALL_COUNTS, COMMON_COUNTS = ".l2.M", ".l2.M_5_50"
DECIMALS = 3
COMMON = 0.05
"""``.l2.M_5_50`` counts the variants whose minor allele is commoner than this."""

_COMPRESSED = r"(?:\.gz|\.bgz|\.bz2)?"
_DESCRIPTIVE = {"CHR", "SNP", "BP", "CM", "MAF"}
_COPIES, _VARIANT_BYTES = 2, 100
"""Held of the scores while their files are joined, and of a variant's names."""


@dataclass(frozen=True)
class LDScores:
    variants: pl.DataFrame
    """``chromosome``, ``variant_id`` and ``position``."""
    names: list[str]
    """One per annotation, without ``L2``; ``["base"]`` for plain scores."""
    scores: NDArray[np.float64]
    """Variants by annotations."""
    counts: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    """Each annotation's M, if it was read."""


@dataclass(frozen=True)
class Annotations:
    variants: pl.DataFrame | None
    """``variant_id``, ``chromosome``, ``position`` and maybe ``cm``; None in ldsc's thin form."""
    names: list[str]
    values: NDArray[np.floating]
    """Variants by annotations."""


def is_common(frequency: NDArray[np.float64]) -> NDArray[np.bool_]:
    """MAF above 0.05, whichever allele is counted and however 1 - f rounds."""
    return np.minimum(frequency, 1 - frequency) > COMMON + 1e-12


def find_files(
    prefix: StrPath, suffix: str, chromosomes: ChromosomeList | None = None
) -> dict[str | None, Path]:
    """The files of a set by chromosome, or its one file under None; empty if there are none.

    Every chromosome up to the last that has a file of any kind must have this one too, unless
    ``chromosomes`` says which are wanted.
    """
    ending = re.escape(suffix) + _COMPRESSED
    stem = re.sub(rf"(?:\.l2\.ldscore|\.annot|\.frq){_COMPRESSED}$", "", str(prefix))
    for compression in (".gz", "", ".bgz", ".bz2"):
        if (single := Path(stem + suffix + compression)).is_file():
            return {None: single}
    folder, name = (Path(stem), "") if Path(stem).is_dir() else (Path(stem).parent, Path(stem).name)
    head, _, tail = map(re.escape, name.partition("@"))
    # In a folder given whole, the files may have any one stem.
    member = re.compile(rf"({head + '[._]?' if name else '.*?'})(\d+|X){tail}(\.\D.*)")
    files: dict[str, dict[str | None, Path]] = defaultdict(dict)
    last: dict[str, int] = defaultdict(int)
    for path in sorted(folder.iterdir()) if folder.is_dir() else []:
        if match := member.fullmatch(path.name):
            if re.fullmatch(ending, match[3]):
                files[match[1]][match[2]] = path
            if match[2].isdigit() and match[3].startswith((".l2.", ANNOTATIONS, FREQUENCIES)):
                last[match[1]] = max(last[match[1]], int(match[2]))
    if len(files) > 1:
        raise InputError(f"{folder} holds several sets ({examples(files)}); give one's prefix.")
    if not files:
        return {}
    [(start, found)] = files.items()
    if chromosomes is not None:
        wanted = sorted(set(parse_list(chromosomes)), key=sort_key)
    else:  # a set that stops at 21 is human and short of one
        wanted = parse_list(f"1-{22 if last[start] == 21 else max(last[start], 1)}")
    if absent := [chromosome for chromosome in wanted if chromosome not in found]:
        raise InputError(
            f"{prefix} has no {suffix} file for chromosome {', '.join(absent)}. "
            "To analyse only some chromosomes, name them with --chr."
        )
    return {chromosome: found[chromosome] for chromosome in wanted}


def require_files(
    prefix: StrPath, suffix: str, chromosomes: ChromosomeList | None = None
) -> dict[str | None, Path]:
    """As `find_files`, but a prefix without files is refused."""
    if files := find_files(prefix, suffix, chromosomes):
        return files
    raise InputError(f"Found neither {prefix}{suffix} nor {prefix}1{suffix}, compressed or not.")


def read_ld_scores(
    prefix: StrPath, chromosomes: ChromosomeList | None = None, counts: str | None = None
) -> LDScores:
    """The LD scores of one prefix, in the order of its files.

    ``counts`` is `ALL_COUNTS` or `COMMON_COUNTS`, to read those as well.
    """
    files = list(require_files(prefix, SCORES, chromosomes).values())
    parts, size = [], 0
    with Pool(threads()) as pool:
        for part in pool.map(_read_scores, files):
            parts.append(part)
            size += _COPIES * part.scores.nbytes + _VARIANT_BYTES * len(part.scores)
            require_memory(size, f"Reading {len(parts)} of the {len(files)} files of {prefix}")
    names, scores = parts[0].names, []
    totals = np.zeros(len(names))
    for path, part in zip(files, parts):
        if odd := sorted(set(names) ^ set(part.names)):
            raise InputError(f"{path} and {files[0]} differ in the columns {examples(odd)}.")
        order: Any = slice(None) if part.names == names else [*map(part.names.index, names)]
        scores.append(part.scores[:, order])
        if counts:
            totals += _read_counts(path, counts, len(names))[order]
    if counts and not totals.any():
        raise InputError(f"The {counts} files of {prefix} count no variants.")
    variants = pl.concat((part.variants for part in parts), rechunk=True)
    return LDScores(variants, names, np.concatenate(scores), totals)


def read_annotations(path: StrPath) -> Annotations:
    """One ``.annot`` file, full or thin."""
    table = read_table(path, select=_types)
    columns, values = _values(table)
    if not table.find("SNP"):
        return Annotations(None, columns, values)
    return Annotations(_variants(table), columns, values)


def read_frequencies(path: StrPath) -> pl.DataFrame:
    """``variant_id`` and the ``frequency`` of either allele, from ldsc's or PLINK's file."""
    table = read_table(path)
    variants = variants_of(table, variant_id=table.require("SNP", "ID"))
    frequency = table.numbers(table.require("FRQ", "MAF", "ALT_FREQS"))
    return variants.with_columns(frequency=frequency)


def write_ld_scores(
    prefix: StrPath,
    scores: LDScores,
    counts: NDArray[np.float64],
    common_counts: NDArray[np.float64],
    annotations: Annotations | None = None,
    frequency: NDArray[np.float64] | None = None,
) -> None:
    """Write ``PREFIX.l2.ldscore.gz``, ``.l2.M`` and ``.l2.M_5_50`` as one set.

    ``annotations`` and ``frequency`` cover every variant that the counts do, and become
    ``PREFIX.annot.gz`` and ``PREFIX.frq.gz``, from which enrichment is worked out. An existing
    ``.annot.gz`` is otherwise left alone.
    """
    columns = [f"{name}L2" for name in scores.names] if len(scores.names) > 1 else ["L2"]
    table = scores.variants.select(CHR="chromosome", SNP="variant_id", BP="position")
    table = table.hstack(pl.from_numpy(scores.scores, columns, orient="row"))
    extras = {}
    variants = scores.variants
    if annotations is not None and annotations.variants is not None:
        variants, cm = annotations.variants, annotations.variants.get_column("cm", default=0)
        described = variants.select(CHR="chromosome", BP="position", SNP="variant_id", CM=cm)
        extras[ANNOTATIONS] = described.hstack(_compact(annotations))
    if frequency is not None and len(frequency) == len(variants) and (extras or len(columns) > 1):
        extras[FREQUENCIES] = variants.select(SNP="variant_id", FRQ=pl.Series(frequency))
    suffixes = [f"{SCORES}.gz", ALL_COUNTS, COMMON_COUNTS, *(f"{each}.gz" for each in extras)]
    with atomic(*(f"{prefix}{suffix}" for suffix in suffixes)) as drafts:
        write_draft(drafts[0], table, decimals=DECIMALS)
        for draft, totals in zip(drafts[1:3], (counts, common_counts)):
            draft.write_text("\t".join(f"{value:.12g}" for value in totals) + "\n")
        for draft, extra in zip(drafts[3:], extras.values()):
            write_draft(draft, extra)


def _compact(annotations: Annotations) -> list[pl.Series]:
    """The columns of annotations, with 0 and 1 written as such."""
    return [
        pl.Series(name, column.astype(np.int8) if np.isin(column, (0, 1)).all() else column)
        for name, column in zip(annotations.names, annotations.values.T)
    ]


def _read_scores(path: Path) -> LDScores:
    table = read_table(path, select=_types)
    columns, scores = _values(table)
    names = [re.sub(r"L2(?=$|_S)", "", column) or "base" for column in columns]
    return LDScores(_variants(table), names, scores)


def _read_counts(scores: Path, suffix: str, width: int) -> NDArray[np.float64]:
    path = re.sub(re.escape(SCORES) + _COMPRESSED + "$", suffix, str(scores))
    words = " ".join(read_lines(path)).split()
    try:
        counts = np.array(words, float)
    except ValueError as error:
        raise InputError(f"{path} should hold only numbers: {error}") from None
    if len(counts) != width or not np.isfinite(counts).all():
        raise InputError(f"{path} should hold {width} numbers, one for each LD score.")
    return counts


def _types(columns: list[str]) -> dict[str, type]:
    return {column: str if column.upper() in ("CHR", "SNP") else float for column in columns}


def _variants(table: Table) -> pl.DataFrame:
    return variants_of(
        table,
        chromosome=table.require("CHR"),
        variant_id=table.require("SNP"),
        position=table.require("BP"),
    )


def _values(table: Table) -> tuple[list[str], NDArray[np.float64]]:
    columns = [column for column in table.columns if column.upper() not in _DESCRIPTIVE]
    if not columns:
        raise InputError(f"{table.path} has no values, only {', '.join(table.columns)}.")
    return columns, table.matrix(columns)
