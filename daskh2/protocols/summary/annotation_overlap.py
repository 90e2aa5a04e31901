"""How annotations overlap, which turns a stratified regression's coefficients into enrichment."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError, examples
from daskh2.estimators.block_regression import Array
from daskh2.io.atomic import StrPath
from daskh2.io.chromosomes import ChromosomeList
from daskh2.io.summary import ldsc as files
from daskh2.io.summary.alleles import match_variants, rows_of


@dataclass(frozen=True)
class Overlap:
    """Of the matrix A of annotations over the variants that heritability refers to."""

    products: Array
    """A'A."""
    sums: Array
    size: float
    """The number of variants."""
    binary: NDArray[np.bool_]
    """Whether each annotation holds only 0 and 1."""

    @classmethod
    def of_partition(cls, counts: Array) -> "Overlap":
        return cls(np.diag(counts), counts, counts.sum(), np.ones(len(counts), bool))

    def take(self, kept: NDArray[np.intp]) -> "Overlap":
        products = self.products[np.ix_(kept, kept)]
        return Overlap(products, self.sums[kept], self.size, self.binary[kept])

    def agrees_with(self, counts: Array) -> bool:
        """Whether the annotations sum to ``counts``, but for frequencies rounded at 5%."""
        magnitude = np.sqrt(np.diag(self.products) * self.size)
        return bool((np.abs(self.sums - counts) <= 0.002 * magnitude + 2).all())


def read_overlap(
    prefixes: Sequence[StrPath],
    columns: list[list[str]],
    frq: StrPath | None,
    chromosomes: ChromosomeList | None,
    all_variants: bool,
) -> Overlap | None:
    """Go through each prefix's ``columns`` a chromosome at a time; None if there are no files."""
    sets = [files.find_files(prefix, files.ANNOTATIONS, chromosomes) for prefix in prefixes]
    frequencies: dict[str | None, Path] = {}
    if frq is not None and not all_variants:
        frequencies = files.require_files(frq, files.FREQUENCIES, chromosomes)
    elif not all_variants:
        found = (files.find_files(prefix, files.FREQUENCIES, chromosomes) for prefix in prefixes)
        frequencies = next(filter(None, found), {})
    if not any(sets) or not (frequencies or all_variants):
        return None
    parts = next(filter(None, sets))
    if any(each and each.keys() != parts.keys() for each in sets):
        raise InputError("The annotations are not all split into the same chromosomes.")
    width = sum(map(len, columns))
    products, sums = np.zeros((width, width)), np.zeros(width)
    size, binary = 0, np.ones(width, bool)
    for part in parts:
        own = [frequencies[part]] if part in frequencies else list(frequencies.values())
        values = _values([each.get(part) for each in sets], columns, own)
        products += values.T @ values
        sums += values.sum(axis=0)
        size += len(values)
        binary &= ((values == 0) | (values == 1)).all(axis=0)
    return Overlap(products, sums, size, binary)


def _values(paths: list[Path | None], columns: list[list[str]], frq: list[Path]) -> Array:
    """The annotations of one chromosome's variants, or of its common ones given frequencies.

    Plain LD scores, which have no annotation, stand for a column of ones.
    """
    tables = {path: files.read_annotations(path) for path in filter(None, paths)}
    frequencies = pl.concat(map(files.read_frequencies, frq)) if frq else None
    listed = (table.variants for table in tables.values() if table.variants is not None)
    variants = next(listed, frequencies)
    size = len(next(iter(tables.values())).values if variants is None else variants)
    rows = np.arange(size)
    if frequencies is not None and variants is not None:
        match = match_variants(frequencies, variants, names=(str(frq[0]), "the annotations"))
        rows = match.reference_rows[
            files.is_common(frequencies["frequency"].to_numpy()[match.rows])
        ]
    values = np.ones((len(rows), sum(map(len, columns))), order="F")
    start = 0
    for path, names in zip(paths, columns):
        if path is not None:
            table, own = tables[path], rows
            if table.variants is not None and variants is not None:
                own = rows_of(variants, table.variants, str(path))[rows]
            elif len(table.values) != size:
                raise InputError(f"{path} has {len(table.values):,} rows for {size:,} variants.")
            present = names if len(names) == 1 == len(table.names) else table.names
            if absent := [name for name in names if name not in (*present, "base")]:
                raise InputError(f"{path} lacks the annotations {examples(absent)} of its scores.")
            for index, name in enumerate(names, start):
                if name in present:
                    values[:, index] = table.values[:, present.index(name)][own]
        start += len(names)
    return values
