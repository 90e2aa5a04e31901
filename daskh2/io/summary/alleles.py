"""The one place where variants are matched between sources and their alleles aligned.

Variants match by ID. Those whose ID is absent from the other table, or repeated, match by
position, unless the IDs show that the two tables are in different builds. Where both tables have
alleles, they must be the same pair, in either order and, for single bases, on either strand.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError, examples
from daskh2.io.summary.sumstats import Sumstats
from daskh2.io.variants import ALLELES, LOCUS, has, take, with_loci

Codes = NDArray[np.int32]
Rows = NDArray[np.intp]
Palindromic = Literal["drop", "keep", "frequency", "auto"]

_BASES = pl.Enum(["A", "C", "G", "T"])  # so that the complement of code c is 3 - c
_CLEAR_MAF = 0.4
_FREQUENCY_GAP = 0.2
_STRAY_FLIPS = 1e-3


@dataclass(frozen=True)
class Match:
    """One-to-one pairs of rows, in the order of the reference."""

    rows: Rows
    reference_rows: Rows
    swapped: NDArray[np.bool_]
    """Whether the effect allele is the reference's other allele."""
    dropped: dict[str, int]
    """Why the remaining rows have no partner."""
    flags: list[str]
    absent: Rows
    """The rows that the reference lacks, or has with other alleles."""
    palindromic: Palindromic
    """The rule that was applied; for ``"auto"``, the one that it chose."""


def allele_codes(variants: pl.DataFrame) -> Codes:
    """The effect and the other allele, as two rows: 0 to 3 for A, C, G, T, or a negative hash."""
    codes = np.empty((2, len(variants)), np.int32)
    for alleles, into in zip(map(variants.get_column, ALLELES), codes):
        a, c, g, t = (alleles.eq_missing(base) for base in "ACGT")  # quicker than a cast
        into[:] = (c | t).to_numpy().view(np.int8) + 2 * (g | t).to_numpy().view(np.int8)
        if not (plain := a | c | g | t).all():
            rows = (~plain).arg_true().to_numpy()
            rest = alleles.gather(rows).str.to_uppercase()
            hashes = -1 - (rest.hash() % 2**30).cast(pl.Int32)
            into[rows] = rest.cast(_BASES, strict=False).to_physical().fill_null(hashes).to_numpy()
    return codes


def is_snp(codes: Codes) -> NDArray[np.bool_]:
    return (codes[0] >= 0) & (codes[1] >= 0) & (codes[0] != codes[1])


def is_palindromic(codes: Codes) -> NDArray[np.bool_]:
    """A/T and C/G, which read the same on both strands."""
    return (codes[0] + codes[1] == 3) & (codes[0] >= 0) & (codes[1] >= 0)


def orientation(codes: Codes, reference: Codes) -> NDArray[np.int8]:
    """1 where the alleles agree, -1 where they are swapped, and 0 where they are another pair.

    A palindromic variant is taken to be on the reference's strand.
    """

    def compare(pair: Codes, other: Codes) -> NDArray[np.int8]:
        same = (pair[0] == other[0]) & (pair[1] == other[1])
        return same.view(np.int8) - ((pair[0] == other[1]) & (pair[1] == other[0]))

    signs = compare(codes, reference)
    rest = np.flatnonzero(signs == 0)
    rest = rest[is_snp(codes[:, rest])]
    signs[rest] = compare(3 - codes[:, rest], reference[:, rest])
    return signs


def match_variants(
    variants: pl.DataFrame,
    reference: pl.DataFrame,
    *,
    palindromic: Palindromic = "drop",
    names: tuple[str, str] = ("The input", "the reference"),
    disjoint_ok: bool = False,
) -> Match:
    """Pair the rows of two tables of variants. Of repeats, the first that fits is taken.

    Parameters
    ----------
    palindromic
        For A/T and C/G variants: drop them, keep them as if on the same strand, or tell their
        strand from the ``frequency`` column of both tables where MAF is below 0.4.
        ``"auto"`` keeps them if the other SNPs show one strand, and goes by frequency if not.
    names
        What to call the two tables in messages.
    disjoint_ok
        Accept tables that share few variants or none.
    """
    rows, partners = _candidates(variants, reference)
    found = _count(rows, len(variants))
    flags = [] if disjoint_ok else _check_overlap(variants, reference, found, names)
    dropped = {f"not in {names[1]}": len(variants) - found}
    signs = np.ones(len(rows), np.int8)
    frequencies, fitted = None, rows
    if has(variants, "frequency") and has(reference, "frequency"):
        frequencies = np.stack(
            [variants["frequency"].to_numpy()[rows], reference["frequency"].to_numpy()[partners]]
        )
    if has(variants, *ALLELES) and has(reference, *ALLELES):
        codes = allele_codes(variants).take(rows, axis=1)
        theirs = allele_codes(reference).take(partners, axis=1)
        signs = orientation(codes, theirs)
        fitting = _count(fitted := rows[signs != 0], len(variants))
        if palindromic == "auto":
            palindromic = "keep" if _one_strand(codes, theirs, signs) else "frequency"
        if palindromic != "keep":
            unsure = is_palindromic(codes) & (signs != 0)
            signs[unsure] = 0
            if palindromic == "frequency" and frequencies is not None:
                signs[unsure] = _strand_by_frequency(frequencies[:, unsure])
        dropped[f"other alleles than in {names[1]}"] = found - fitting
        found = _count(rows[signs != 0], len(variants))
        dropped["palindromic (A/T or C/G)"] = fitting - found
    pairs = np.flatnonzero(signs)
    pairs = pairs[_first_of_each(rows[pairs], len(variants), partners[pairs])]
    pairs = pairs[_first_of_each(partners[pairs], len(reference), rows[pairs])]
    dropped["repeats an earlier variant"] = found - len(pairs)
    swapped = signs[pairs] < 0
    if frequencies is not None:
        own, expected = frequencies[:, pairs]
        flags += _check_frequencies(np.where(swapped, 1 - own, own), expected, names[1])
    absent = np.ones(len(variants), bool)
    absent[fitted] = False
    return Match(
        rows[pairs], partners[pairs], swapped, dropped, flags, np.flatnonzero(absent), palindromic
    )


def align(
    sumstats: Sumstats,
    reference: pl.DataFrame,
    *,
    palindromic: Palindromic = "drop",
    name: str = "the reference",
) -> Sumstats:
    """The statistics of the variants in ``reference``: in its order, for its effect alleles.

    The new column ``row`` is each variant's row in ``reference``. IDs and positions stay as read.
    """
    match = match_variants(
        sumstats.variants, reference, palindromic=palindromic, names=(sumstats.path, name)
    )
    variants = take(sumstats.variants, match.rows).with_columns(row=match.reference_rows)
    if has(variants, *ALLELES) and has(reference, *ALLELES):
        variants = variants.with_columns(take(reference.select(ALLELES), match.reference_rows))
        swapped, negated = pl.Series(match.swapped), pl.col("^(z|beta)$")
        frequency = pl.col("^frequency$")
        variants = variants.with_columns(
            pl.when(swapped & sumstats.signed).then(-negated).otherwise(negated),
            pl.when(swapped).then(-frequency + 1).otherwise(frequency),
        )
    return sumstats.reduced_to(variants, match.dropped).flagged(*match.flags)


def rows_of(wanted: pl.DataFrame, table: pl.DataFrame, name: str) -> Rows:
    """The row of ``table`` for each of the ``wanted`` variants, all of which must be there."""
    if wanted["variant_id"].equals(table["variant_id"]):
        return np.arange(len(table))
    match = match_variants(table, wanted, names=(name, "the files beside it"))
    if len(match.rows) < len(wanted):
        absent = np.setdiff1d(np.arange(len(wanted)), match.reference_rows)
        raise InputError(
            f"{name} lacks {len(absent):,} variants that the files beside it have: "
            f"{examples(wanted['variant_id'][absent[:4]])}."
        )
    return match.rows


def _candidates(variants: pl.DataFrame, reference: pl.DataFrame) -> tuple[Rows, Rows]:
    """Every pair of rows that may be one variant."""
    own = variants.lazy().with_row_index("row").select("row", "variant_id")
    if has(variants, "aliases"):
        aliases = own.with_columns(variant_id=variants["aliases"].str.split(",")).drop_nulls()
        own = pl.concat([own, aliases.explode("variant_id")])
    theirs = reference.lazy().with_row_index("partner").select("partner", "variant_id")
    # Joining on 64-bit hashes is four times as quick as on text.
    named, hashed = ~pl.col("variant_id").is_in([".", ""]), pl.col("variant_id").hash()
    own, theirs = (table.filter(named).with_columns(hashed) for table in (own, theirs))
    rows, partners = _joined(own, theirs, ["variant_id"])
    repeated = _repeated(rows) | _repeated(partners)
    if not repeated.any() and len(rows) == min(len(variants), len(reference)):
        return rows, partners
    variants, reference = with_loci(variants), with_loci(reference)
    if not (has(variants, *LOCUS) and has(reference, *LOCUS)):
        return rows, partners
    single = rows[~repeated], partners[~repeated]
    apart = variants["position"][single[0]] != reference["position"][single[1]]
    if apart.sum() > 0.5 * (len(apart) - apart.null_count()):  # different builds
        return rows, partners
    more = _joined(_loci(variants, single[0], "row"), _loci(reference, single[1], "partner"), LOCUS)
    return np.r_[single[0], more[0]], np.r_[single[1], more[1]]


def _joined(own: pl.LazyFrame, theirs: pl.LazyFrame, keys: Sequence[str]) -> tuple[Rows, Rows]:
    pairs = own.join(theirs, on=keys).select("row", "partner").collect(engine="streaming")
    return pairs["row"].to_numpy().astype(np.intp), pairs["partner"].to_numpy().astype(np.intp)


def _repeated(rows: Rows) -> NDArray[np.bool_]:
    if _count(rows, rows.max(initial=0) + 1) == len(rows):
        return np.zeros(len(rows), bool)
    return np.bincount(rows)[rows] > 1


def _loci(variants: pl.DataFrame, matched: Rows, index: str) -> pl.LazyFrame:
    """The loci of the rows not yet ``matched``. Position 0 stands for unknown."""
    free = np.ones(len(variants), bool)
    free[matched] = False
    left = variants.select(LOCUS).with_row_index(index).filter(free, pl.col("position") > 0).lazy()
    # 23 is X, except in a species that has an X besides.
    has_x = (variants["chromosome"] == "X").any()
    return left if has_x else left.with_columns(pl.col("chromosome").replace("23", "X"))


def _count(rows: Rows, size: int) -> int:
    """How many different rows there are."""
    seen = np.zeros(size, bool)
    seen[rows] = True
    return int(np.count_nonzero(seen))


def _first_of_each(groups: Rows, size: int, rank: Rows) -> NDArray[np.int32]:
    """For each group in ascending order, the index of its member of lowest ``rank``."""
    chosen = np.full(size, -1, np.int32)
    chosen[groups] = np.arange(len(groups), dtype=np.int32)
    if np.count_nonzero(chosen >= 0) < len(groups):
        rivals = np.flatnonzero(_repeated(groups))
        rivals = rivals[np.argsort(rank[rivals])]
        contested, first = np.unique(groups[rivals], return_index=True)
        chosen[contested] = rivals[first]
    return chosen[chosen >= 0]


def _one_strand(codes: Codes, reference: Codes, signs: NDArray[np.int8]) -> bool:
    """Whether SNPs that can show their strand exist, and hardly any is on the opposite one."""
    telling = (signs != 0) & is_snp(codes) & ~is_palindromic(codes)
    flipped = telling & (codes[0] != reference[0]) & (codes[0] != reference[1])
    return bool(np.count_nonzero(flipped) < _STRAY_FLIPS * np.count_nonzero(telling))


def _strand_by_frequency(frequencies: NDArray[np.float64]) -> NDArray[np.int8]:
    lean = frequencies - 0.5
    clear = (np.abs(lean) > 0.5 - _CLEAR_MAF).all(axis=0)
    return np.where(clear, np.sign(lean[0] * lean[1]), 0).astype(np.int8)


def _check_overlap(
    variants: pl.DataFrame, reference: pl.DataFrame, found: int, names: tuple[str, str]
) -> list[str]:
    """Between builds, a few positions in a hundred still match by chance; names do not."""

    def share_names() -> bool:
        ids = variants["variant_id"].filter(~variants["variant_id"].str.contains(":"))
        return ids.is_in(reference["variant_id"].implode()).sum() > found / 2

    possible = min(len(variants), len(reference))
    if not found or (found < 0.1 * possible and not share_names()):
        raise InputError(
            f"{names[0]} and {names[1]} share {found:,} variants. The first has "
            f"{_examples(variants)} and the second {_examples(reference)}. "
            "They need the same IDs, or positions in the same genome build."
        )
    if found < 0.5 * possible:
        return [f"Only {found:,} of {len(variants):,} variants are in {names[1]}."]
    return []


def _examples(variants: pl.DataFrame) -> str:
    template = "{} at {}:{}" if has(variants, *LOCUS) else "{}"
    rows = variants.head(4).select(pl.col("variant_id"), *LOCUS[: 2 * has(variants, *LOCUS)]).rows()
    return examples(template.format(*row) for row in rows)


def _check_frequencies(own: NDArray, expected: NDArray, reference: str) -> list[str]:
    far = int(np.count_nonzero(np.abs(own - expected) > _FREQUENCY_GAP))
    if far <= 0.01 * len(own):
        return []
    return [
        f"{far:,} of {len(own):,} allele frequencies are more than {_FREQUENCY_GAP} from those in "
        f"{reference}. Check the effect allele and the ancestry."
    ]
