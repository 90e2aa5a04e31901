"""LDAK's tagging file: how well each variant tags each category of a heritability model.

The format has no place for positions, so ours go beside it in ``FILE.positions``.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io.atomic import StrPath, atomic
from daskh2.io.table_writer import write_draft
from daskh2.io.tables import parse_table, read_table
from daskh2.io.text import read_bytes
from daskh2.io.variants import LOCUS, has, variants_of

BASE = "Base"
"""The last category's name when it holds every variant; otherwise the categories partition them."""

DECIMALS = 4

_DESCRIPTIVE = 9
"""The columns before the categories, and likewise the words before a footer line's numbers."""


@dataclass(frozen=True)
class Tagging:
    variants: pl.DataFrame
    """``variant_id``, ``effect_allele`` and ``other_allele``; maybe ``chromosome``, ``position``.

    To be written it also needs LDAK's descriptive columns: ``neighbours``, ``weight``, ``maf``,
    ``categories`` and ``expected`` (heritability).
    """
    overcounting: NDArray[np.float64]
    """LDAK's ``Tagging``: each variant's summed r2 with the regression variants."""
    names: list[str]
    scores: NDArray[np.float64]
    """Variants by categories: the sum over neighbours k of r2 * annotation_k * expected_k."""
    sums: NDArray[np.float64]
    """Entry (q, c) sums annotation q times expected heritability over the members of c."""
    members: NDArray[np.float64]
    """How many heritability variants each category has."""
    n_reference: int
    n_heritability: int


def read_tagging(path: StrPath) -> Tagging:
    """Read a tagging file, given whole or by its prefix. Columns go by place, as in LDAK."""
    candidates = (Path(f"{path}{suffix}") for suffix in ("", ".tagging", ".tagging.gz"))
    name = str(next(filter(Path.is_file, candidates), path))
    data, footer = _split_footer(name, read_bytes(name))
    header = data[: data.find(b"\n")].decode(errors="replace").split()
    names = header[_DESCRIPTIVE:]
    if repeats := len(set(header)) < len(header):  # as in merged files
        data = data[data.find(b"\n") :]
    table = parse_table(name, data, header=not repeats, select=_types)
    columns = table.columns
    del data
    try:
        numbers = np.array([words[_DESCRIPTIVE:] for words in footer], float)
        n_reference, n_regression, n_heritability = map(int, footer[-1][2:7:2])
    except ValueError as error:
        raise InputError(f"{name} has a damaged footer: {error}") from None
    if not names or len(columns) != 4 + len(names) or numbers.shape != (len(names) + 1, len(names)):
        raise InputError(f"{name} has {len(names)} categories, which its footer does not match.")
    if n_regression != len(table):
        raise InputError(f"{name} has {len(table):,} variants; its footer says {n_regression:,}.")
    variants = variants_of(
        table, variant_id=columns[0], effect_allele=columns[1], other_allele=columns[2]
    )
    return Tagging(
        _with_positions(variants, _positions_path(name)),
        table.matrix([columns[3]])[:, 0],
        names,
        table.matrix(columns[4:]),
        numbers[:-1],
        numbers[-1],
        n_reference,
        n_heritability,
    )


def write_tagging(path: StrPath, tagging: Tagging) -> None:
    """Write a tagging file that LDAK can read, and the positions beside it."""

    def fixed(values: pl.Expr | pl.Series, decimals: int) -> pl.Expr | pl.Series:
        return values.cast(pl.Float64).cast(pl.Decimal(18, decimals))

    table = tagging.variants.select(
        Predictor="variant_id",
        A1="effect_allele",
        A2="other_allele",
        Neighbours=pl.col("neighbours").cast(pl.Int64),
        Tagging=fixed(pl.Series(tagging.overcounting), 3),
        Weight="weight",
        MAF=fixed(pl.col("maf"), 6),
        Categories=pl.col("categories").cast(pl.Int64),
        Exp_Heritability="expected",
    )
    names = [re.sub(r"\s", "_", name) for name in tagging.names]
    table = table.hstack(pl.from_numpy(tagging.scores, names, orient="row"))
    footer = [
        f"The relative contribution of {'the' if name == BASE else 'category'} {name} "
        f"to each category {' '.join(f'{value:.4f}' for value in sums)}\n"
        for name, sums in zip(names, tagging.sums)
    ]
    footer.append(
        f"There are {tagging.n_reference} reference {len(table)} regression "
        f"{tagging.n_heritability} heritability predictors "
        f"{' '.join(f'{count:.0f}' for count in tagging.members)}\n"
    )
    with atomic(path, _positions_path(path)) as (draft, positions):
        write_draft(draft, table, separator=" ", decimals=DECIMALS, footer="".join(footer))
        if has(tagging.variants, *LOCUS):
            loci = tagging.variants.select(Predictor="variant_id", CHR="chromosome", BP="position")
            write_draft(positions, loci)


def _types(columns: list[str]) -> dict[str, type]:
    numbers = columns[4:5] + columns[_DESCRIPTIVE:]
    return dict.fromkeys(columns[:3], str) | dict.fromkeys(numbers, float)


def _split_footer(name: str, data: bytes) -> tuple[bytes, list[list[str]]]:
    footer: list[list[str]] = []
    end = len(data)
    while end:
        start = data.rfind(b"\n", 0, end - 1) + 1
        words = data[start:end].decode(errors="replace").split()
        if words and words[0] not in ("The", "There"):
            break
        footer += [words] * bool(words)
        end = start
    if not footer or footer[0][0] != "There":
        raise InputError(f"{name} is not a whole tagging file: it should end with 'There are ...'.")
    return data[:end], footer[::-1]


def _positions_path(path: StrPath) -> Path:
    return Path(str(path).removesuffix(".gz") + ".positions")


def _with_positions(variants: pl.DataFrame, path: Path) -> pl.DataFrame:
    if not path.exists():
        return variants
    types = {"Predictor": str, "CHR": str, "BP": float}
    table = read_table(path, select=lambda columns: {c: types.get(c, str) for c in columns})
    names = {"variant_id": "Predictor", "chromosome": "CHR", "position": "BP"}
    loci = variants_of(table, **{field: table.require(name) for field, name in names.items()})
    if not loci["variant_id"].equals(variants["variant_id"]):
        raise InputError(f"{path} lists other variants than the tagging file beside it; remove it.")
    return variants.hstack(loci.select(LOCUS))
