"""Values of variants from the user's files: annotations, weights and LD scores.

Each reader is given a table of variants (``variant_id``, ``chromosome``, ``position``), and gives
values in that table's order.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError, examples
from daskh2.io.atomic import StrPath, path_list
from daskh2.io.regions import inside, read_regions
from daskh2.io.summary import ldsc
from daskh2.io.tables import Table, read_table
from daskh2.io.text import read_lines
from daskh2.io.variants import LOCUS, chromosome_names, positions
from daskh2.messages import log

Files = StrPath | Sequence[StrPath] | None
Named = Iterator[tuple[str, NDArray[Any]]]

GENE_WINDOW_KB = 100


class AnnotationOptions(TypedDict, total=False):
    """The keyword arguments that give annotations; `ldscore` describes them."""

    annot: Files
    annot_bed: Files
    annot_genes: Files
    annot_list: Files
    gene_coordinates: StrPath | None
    gene_window_kb: float
    build: str | None


def load_annotations(
    variants: pl.DataFrame,
    unfiltered: Callable[[], pl.DataFrame] | None = None,
    **options: Unpack[AnnotationOptions],
) -> dict[str, NDArray[Any]]:
    """Every annotation that the options name.

    ``unfiltered`` gives the variants of the whole genotype file, to which thin ``.annot`` files
    refer by row.
    """
    named = [
        pair
        for prefix in path_list(options.get("annot"))
        for pair in _annot(prefix, variants, unfiltered)
    ]
    for item in path_list(options.get("annot_bed")):
        named.append((_name(item), _inside(read_regions(item, options.get("build")), variants)))
    named += _gene_sets(variants, options)
    for path in path_list(options.get("annot_list")):
        named.append((_name(path), read_values(path, variants, default=1)))
    if repeated := [
        name for name, count in Counter(name for name, _ in named).items() if count > 1
    ]:
        raise InputError(f"Two annotations are called {examples(repeated)}; rename one.")
    if empty := [name for name, values in named if not values.any()]:
        log.warning(f"No variant lies in the annotation {examples(empty)}.")
    return dict(named)


def annot_files(prefix: StrPath, variants: pl.DataFrame) -> dict[str | None, Path]:
    """One ``.annot`` file, or one for each chromosome of ``variants``."""
    if Path(prefix).is_file():
        return {None: Path(prefix)}
    return ldsc.require_files(prefix, ldsc.ANNOTATIONS, variants["chromosome"].unique().to_list())


def read_values(
    path: StrPath, variants: pl.DataFrame, default: float | None = None
) -> NDArray[np.float64]:
    """From lines of ``ID value``, or of IDs alone that take ``default``; 0 for unlisted variants."""
    table = read_table(path, header=_is_header)
    if len(table.columns) > 1:
        values = table.matrix(table.columns[1:2])[:, 0]
    elif default is not None:
        values = np.full(len(table), float(default))
    else:
        raise InputError(f"{path} should have a variant's ID and a number on each line.")
    rows = _rows_by_id(table, table.columns[0], values, variants)
    return np.where(rows >= 0, values[rows], 0)


def read_gcta_scores(path: StrPath, column: str, variants: pl.DataFrame) -> NDArray[np.float64]:
    """The ``ldscore_SNP`` or ``ldscore_region`` of a ``.score.ld`` file; NaN if unlisted."""
    table = read_table(path)
    values = table.matrix([table.require(column, column.removesuffix("_SNP"))])[:, 0]
    rows = _rows_by_id(table, table.require("SNP"), values, variants)
    return np.where(rows >= 0, values[rows], np.nan)


def read_genes(path: StrPath, window_kb: float) -> pl.DataFrame:
    """Regions with their ``gene``, from a table of GENE CHR START END, widened on both sides."""
    if not 0 <= window_kb <= 1e9:
        raise InputError(f"--gene-window-kb must be from 0 to 1e9, not {window_kb:g}.")
    table, margin = read_table(path), round(1000 * window_kb)
    genes = pl.DataFrame(
        {
            "gene": table.cells[table.require("GENE", "NAME", "ID")],
            "chromosome": chromosome_names(table.text(table.require("CHR", "CHROM", "CHROMOSOME"))),
            "start": positions(table, table.require("START")) - margin,
            "end": positions(table, table.require("END", "STOP")) + margin,
        }
    ).drop_nulls()
    if len(backward := genes.filter(pl.col("end") - pl.col("start") < 2 * margin)):
        raise InputError(f"{path}: {backward['gene'][0]} ends before it starts.")
    return genes


def _is_header(row: list[str]) -> bool:
    return row[0].lstrip("#").upper() in ("SNP", "ID", "PREDICTOR", "VARIANT_ID", "RSID")


def _rows_by_id(
    table: Table, column: str, values: NDArray[np.float64], variants: pl.DataFrame
) -> NDArray[np.int64]:
    """Each variant's row in a table, or -1."""
    ids = pl.DataFrame({"variant_id": table.cells[column], "value": values}).with_row_index("row")
    ids = ids.unique(["variant_id", "value"], keep="first", maintain_order=True)
    if len(clashes := ids.filter(~pl.col("variant_id").is_first_distinct())):
        raise table.error(clashes["row"][0], f"{clashes['variant_id'][0]} has a second value")
    rows = _lookup(ids, variants, ["variant_id"])
    if not np.any(rows >= 0):
        raise InputError(
            f"No variant of {table.path} ({examples(ids['variant_id'][:5].to_list())}) is in the "
            f"genotypes ({examples(variants['variant_id'][:5].to_list())})."
        )
    return rows


def _lookup(known: pl.DataFrame, variants: pl.DataFrame, key: Sequence[str]) -> NDArray[np.int64]:
    """The ``row`` that ``known`` has for each variant's key, or -1."""
    joined = variants.select(key).join(
        known.select(*key, "row"), on=key, how="left", maintain_order="left"
    )
    return joined["row"].cast(pl.Int64).fill_null(-1).to_numpy()


def _annot(
    prefix: StrPath, variants: pl.DataFrame, unfiltered: Callable[[], pl.DataFrame] | None
) -> Named:
    files = annot_files(prefix, variants)
    parts = [ldsc.read_annotations(path) for path in files.values()]
    names, described = parts[0].names, []
    for (chromosome, path), part in zip(files.items(), parts):
        if odd := sorted(set(names) ^ set(part.names)):
            raise InputError(f"{path} differs from the others in the columns {examples(odd)}.")
        if part.variants is not None:
            described.append(part.variants.select("variant_id", *LOCUS))
        else:
            whole = unfiltered() if unfiltered else variants
            analysed = [chromosome] if chromosome else variants["chromosome"].unique().to_list()
            described.append(_thin_rows(path, len(part.values), whole, analysed))
    rows = _match(prefix, pl.concat(described), variants)
    for name in names:
        column = np.concatenate([part.values[:, part.names.index(name)] for part in parts])[rows]
        yield name, marks if np.array_equal(marks := column != 0, column) else column


def _thin_rows(path: Path, size: int, whole: pl.DataFrame, chromosomes: list[str]) -> pl.DataFrame:
    """The variants that the rows of a thin file stand for."""
    on_them = whole.filter(pl.col("chromosome").is_in(chromosomes))
    for candidate in (on_them, whole):
        if len(candidate) == size:
            return candidate.select("variant_id", *LOCUS)
    raise InputError(
        f"{path} has no SNP column, so it needs a row for each of the {len(on_them):,} variants on "
        f"chromosome {examples(sorted(chromosomes))}; it has {size:,}."
    )


def _match(prefix: StrPath, described: pl.DataFrame, variants: pl.DataFrame) -> NDArray[np.int64]:
    """Each variant's row: by ID where that is unique, otherwise by position."""
    if described["variant_id"].equals(variants["variant_id"]):
        return np.arange(len(variants))
    known = described.with_row_index("row")
    rows = _lookup(known.unique("variant_id", keep="none"), variants, ["variant_id"])
    if np.any(rows < 0):
        by_place = _lookup(known.unique(LOCUS, keep="first"), variants, LOCUS)
        rows = np.where(rows < 0, by_place, rows)
    if len(absent := variants["variant_id"].filter(rows < 0)):
        raise InputError(
            f"{prefix} has no row for {len(absent):,} variants ({examples(absent[:9].to_list())}). "
            "Annotate them, or leave them out with --exclude or --chr."
        )
    return rows


def _gene_sets(variants: pl.DataFrame, options: AnnotationOptions) -> Named:
    if not (paths := path_list(options.get("annot_genes"))):
        return
    if (coordinates := options.get("gene_coordinates")) is None:
        raise InputError("--annot-genes needs --gene-coordinates, a table of GENE CHR START END.")
    genes = read_genes(coordinates, options.get("gene_window_kb", GENE_WINDOW_KB))
    for path in paths:
        if not (wanted := {line.strip('",;') for line in read_lines(path)}):
            raise InputError(f"{path} lists no gene.")
        found = genes.filter(pl.col("gene").is_in(list(wanted)))
        if unknown := sorted(wanted - set(found["gene"])):
            message = (
                f"{len(unknown):,} genes of {path} ({examples(unknown)}) are not in {coordinates}."
            )
            if found.is_empty():
                raise InputError(f"All {message}")
            log.warning(message)
        yield _name(path), _inside(found, variants)


def _inside(regions: pl.DataFrame, variants: pl.DataFrame) -> NDArray[np.bool_]:
    return inside(regions, variants["chromosome"], variants["position"])


def _name(item: StrPath) -> str:
    """An annotation is named after its file, or its region."""
    stem = re.sub(
        r"(?<=.)(\.(bed|txt|tsv|csv|list|geneset))?(\.b?gz)?$", "", Path(item).name, flags=re.I
    )
    return re.sub(r"\s", "_", stem)
