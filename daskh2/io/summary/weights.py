"""Tables of a score's weights: ours, the PGS Catalog's, and PLINK's three columns."""

import re
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl

from daskh2.errors import InputError
from daskh2.io.atomic import StrPath
from daskh2.io.summary.sumstats import trait_name
from daskh2.io.tables import PIECE_BYTES, Table, parse_pieces
from daskh2.io.text import read_pieces
from daskh2.io.variants import ALLELES, LOCUS, has, locus_names, variants_of

WeightSource = StrPath | pl.DataFrame

_NAMES = {
    "variant_id": ("hm_rsID", "variant_id", "rsID", "ID", "SNP"),
    "chromosome": ("hm_chr", "chromosome", "chr_name", "CHR", "CHROM"),
    "position": ("hm_pos", "position", "chr_position", "POS", "BP"),
    "effect_allele": ("effect_allele", "A1", "ALLELE"),
    "other_allele": ("other_allele", "reference_allele", "A2", "hm_inferOtherAllele"),
    "frequency": ("frequency", "allelefrequency_effect"),
}
"""The columns of each field, the best first. The Catalog's harmonised ones begin with hm_."""

_DESCRIBING = {name.upper() for names in _NAMES.values() for name in names}
_STATISTICS = {"P", "SE", "N", "Z", "OR", "PVAL", "P_VALUE", "STANDARD_ERROR"}
_NOT_ADDITIVE = ("is_dominant", "is_recessive", "is_haplotype", "is_diplotype", "is_interaction")
_METADATA = re.compile(rb'(?:(?:"?#[^\n]*|[ \t,;]*)\n)*')


@dataclass(frozen=True)
class Weights:
    """One or more sets of weights, each for a copy of the effect allele."""

    source: str
    variants: pl.DataFrame
    """A table of variants. ``other_allele`` is null where unknown; there may be a ``frequency``."""
    values: pl.DataFrame
    """A column for each set."""


def read_weights(source: WeightSource) -> Weights:
    """The sets are the columns named ``weight...``, or without any such, all but the variants'."""
    if isinstance(source, pl.DataFrame):
        cells = source.cast({pl.Float32: pl.Float64})
        cells = cells.with_columns(pl.exclude(pl.Float64).cast(pl.String))
        lines = np.arange(1, len(cells) + 1, dtype=np.uint32)
        table, stem = Table("the weights", cells, lines, has_header=True), "score"
    else:
        table, stem = _read(source)
    if not len(table):
        raise InputError(f"{table.path} has no variants.")
    _require_additive(table)
    columns = _weight_columns(table.columns)
    if not columns or (_STATISTICS & set(map(str.upper, columns))):
        raise InputError(
            f"{table.path} has no column of weights: call it weight, or effect_weight. Its columns "
            f"are: {', '.join(table.columns)}. From GWAS results, daskh2 prs makes weights."
        )
    plain = [name for name in columns if name.lower() in ("weight", "effect_weight")]
    values = table.complete(columns)
    values = values.rename({plain[0]: stem}) if plain and stem not in columns else values
    return Weights(table.path, _variants(table), values)


def _read(path: StrPath) -> tuple[Table, str]:
    """The table, and what to call its score."""
    stem = re.sub(r"\.weights$", "", trait_name(path))

    def types(names: list[str]) -> dict[str, type[str] | type[float]]:
        numbers = set(_weight_columns(names))
        return {name: float if name in numbers else str for name in names}

    def is_header(cells: list[str]) -> bool:
        return any(cell.lstrip("#").upper() in _DESCRIBING for cell in cells)

    pieces = read_pieces(path, PIECE_BYTES)
    start = next(pieces, b"")
    if b"PGS CATALOG" in start[:100].upper() or start.startswith(b"#format_version"):
        head = _METADATA.match(start)[0]  # type: ignore[index]
        stem = named[1].decode() if (named := re.search(rb"#pgs_id=(\w+)", head)) else stem
        start = b"\n" * head.count(b"\n") + start[len(head) :]
    table = parse_pieces(str(path), chain([start], pieces), is_header, None, types)
    if table.has_header:
        return table, stem
    if len(table.columns) < 3:
        raise InputError(f"{path} needs three columns at least: variant, effect allele and weight.")
    count = len(table.columns) - 2
    sets = ["weight"] if count == 1 else [f"{stem}{k + 1}" for k in range(count)]
    table.cells.columns = ["variant_id", "effect_allele", *sets]
    return table, stem


def _weight_columns(names: list[str]) -> list[str]:
    if names[0] == "column 1" and not _DESCRIBING & set(map(str.upper, names)):
        return names[2:]
    called = [name for name in names if re.match(r"(?i)effect_weight|weight(?!_type)", name)]
    return called or [
        name for name in names if name.upper() not in _DESCRIBING and name != "column 1"
    ]


def _require_additive(table: Table) -> None:
    marks = {
        name: table.text(name).str.to_uppercase() == "TRUE"
        for name in map(table.find, _NOT_ADDITIVE)
        if name
    }
    if name := table.find("dosage_1_weight"):
        marks[name] = table.text(name).is_not_null()
    for name, marked in marks.items():
        if marked.any():
            raise table.error(
                marked.arg_true()[0], f"{name} is set, but only additive scores are supported"
            )


def _variants(table: Table) -> pl.DataFrame:
    found = {field: table.find(*names) for field, names in _NAMES.items()}
    loci = {field: found[field] for field in LOCUS} if all(found[field] for field in LOCUS) else {}
    if not loci:
        table.require(*_NAMES["variant_id"])
    effect = table.require(*_NAMES["effect_allele"])
    variants = variants_of(table, effect_allele=effect, **loci)
    if variants["effect_allele"].has_nulls():
        raise table.error(
            variants["effect_allele"].is_null().arg_true()[0], "there is no effect allele"
        )
    for field in ("variant_id", "other_allele"):
        cells = [table.text(name) for name in map(table.find, _NAMES[field]) if name]
        variants = variants.with_columns(pl.coalesce(*cells, pl.lit(None, pl.String)).alias(field))
    # The Catalog writes an inferred allele as A/C when there are several candidates.
    variants = variants.with_columns(
        pl.when(~pl.col(name).str.contains("/", literal=True)).then(pl.col(name).str.to_uppercase())
        for name in ALLELES
    )
    if found["frequency"]:
        frequency = table.parse_numbers(found["frequency"])[0]
        variants = variants.with_columns(
            frequency=np.where(abs(frequency - 0.5) <= 0.5, frequency, np.nan)
        )
    fallback = [locus_names(variants.select(LOCUS))] if has(variants, *LOCUS) else []
    return variants.with_columns(pl.coalesce("variant_id", *fallback, pl.lit(".")))
