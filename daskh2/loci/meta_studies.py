"""Several GWAS of one trait, laid out on the union of their variants."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2 import runtime
from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array
from daskh2.io.atomic import StrPath
from daskh2.io.summary.alleles import Match, Palindromic, Rows, allele_codes, match_variants
from daskh2.io.summary.sumstats import Sumstats
from daskh2.io.variants import LOCUS, has, with_loci
from daskh2.loci.studies import DESCRIBED, for_each_file, read_signed
from daskh2.protocols.summary.munge import provenance
from daskh2.threads import Pool

_OTHERS, _REPEATS = "the studies before it", "repeats an earlier variant"
_MOST_READERS = 4
_VARIANT_BYTES = 900
"""For a variant's row in the union, in the files being read and in the result."""


@dataclass(frozen=True)
class Study:
    """One GWAS, for the effect alleles of the union."""

    path: str
    rows: NDArray[np.int32]
    """Rising rows of the union."""
    z: Array
    se: NDArray[np.floating] | None
    n: NDArray[np.floating] | None
    sample_prevalence: float | None
    trait_sd: float | None
    """What the errors, sizes and frequencies imply."""
    flags: tuple[str, ...]
    details: dict[str, Any]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in (self.rows, self.z, self.se, self.n) if each is not None)

    @property
    def effective_share(self) -> float:
        """The effective sample size over ``n``."""
        fraction = self.sample_prevalence or 0.5
        return 4 * fraction * (1 - fraction)


@dataclass
class Union:
    """Variants in order of first appearance, each with the alleles of the first study to have it."""

    palindromic: Palindromic
    variants: pl.DataFrame = field(default_factory=pl.DataFrame)
    studies: list[Study] = field(default_factory=list)
    copies: Array = field(default_factory=lambda: np.zeros((2, 0)))
    """The sums of size times frequency, and of size. Studies of unknown size count alike."""
    one_strand: bool = True

    @property
    def frequency(self) -> Array:
        with np.errstate(invalid="ignore"):
            return self.copies[0] / self.copies[1]

    def add(self, gwas: Sumstats, with_first: Match) -> None:
        """Take in a study that has been matched with the first, and append its new variants."""
        match = self._place(gwas, with_first)
        rows, signs = match.reference_rows, 1 - 2 * match.swapped.view(np.int8)
        z, se, n, frequency = (
            gwas.variants[name].to_numpy()[match.rows] if has(gwas.variants, name) else None
            for name in ("z", "se", "n", "frequency")
        )
        assert z is not None
        z *= signs
        gwas = gwas.reduced_to(pl.DataFrame({"z": z}), match.dropped).flagged(*match.flags)
        gwas.log_counts()
        if more := len(self.variants) - self.copies.shape[1]:
            self.copies = np.pad(self.copies, ((0, 0), (0, more)))
        trait_sd = None
        if frequency is not None:
            if se is not None and n is not None and gwas.sample_prevalence is None:
                trait_sd = _trait_sd(*(each[:: len(z) // 5000 + 1] for each in (se, n, frequency)))
            size = np.isfinite(frequency) * (1.0 if n is None else n)
            np.add.at(self.copies[0], rows, size * np.fmax(np.abs(match.swapped - frequency), 0))
            np.add.at(self.copies[1], rows, size)
        self.studies.append(
            Study(
                gwas.path,
                rows.astype(np.int32),
                z,
                se,
                None if n is None else n.astype(np.float32),
                gwas.sample_prevalence,
                trait_sd,
                gwas.flags,
                provenance(gwas) | {"n_variants": len(z)},
            )
        )

    def _place(self, gwas: Sumstats, first: Match) -> Match:
        """Complete a match with the first study by one with the variants that later ones brought."""
        own = gwas.variants[
            [name for name in (*DESCRIBED, "frequency") if has(gwas.variants, name)]
        ]
        if not self.studies:
            self.variants = own
            return first
        self.one_strand &= first.palindromic == "keep"
        start, known, rest = len(self.studies[0].rows), len(self.variants), own[first.absent]
        later = _match(
            gwas, rest, self.variants[start:], "keep" if self.one_strand else self.palindromic
        )
        new = later.absent[_distinct(rest[later.absent])]
        self.variants = pl.concat([self.variants, rest[new]], how="diagonal")
        dropped = Counter(first.dropped) + Counter(later.dropped)
        dropped[_REPEATS] += len(later.absent) - len(new)
        match = replace(
            first,
            rows=np.r_[first.rows, first.absent[later.rows], first.absent[new]],
            reference_rows=np.r_[
                first.reference_rows, start + later.reference_rows, known : known + len(new)
            ],
            swapped=np.r_[first.swapped, later.swapped, np.zeros(len(new), bool)],
            dropped={why: count for why, count in dropped.items() if _OTHERS not in why},
        )
        if has(own, *LOCUS) and self.variants["position"].has_nulls():
            self.variants = _located(self.variants, match.reference_rows, own[match.rows])
        return match


def load_studies(
    paths: Sequence[StrPath], palindromic: Palindromic, by_size: bool, reading: dict[str, Any]
) -> Union:
    """Read and align every file; ``by_size`` leaves their effect sizes aside."""
    if len(paths) < 2:
        raise InputError("A meta-analysis needs at least two files of summary statistics.")
    files = [Path(path).resolve() for path in paths]
    if repeated := [path for path, file in zip(paths, files) if files.count(file) > 1]:
        raise InputError(f"{repeated[0]} is given twice; each study may count only once.")
    union = Union(palindromic)
    for gwas, match in _read_ahead(paths, palindromic, by_size, reading):
        union.add(gwas, match)
        held = sum(study.nbytes for study in union.studies)
        runtime.require_memory(
            held + _VARIANT_BYTES * len(union.variants),
            f"A meta-analysis of {len(union.variants):,} variants",
            "split the files by chromosome",
        )
    return union


def _read_ahead(
    paths: Sequence[StrPath], palindromic: Palindromic, by_size: bool, reading: dict[str, Any]
) -> Iterator[tuple[Sumstats, Match]]:
    """Each file and its match with the first, while the next few are being read."""
    options = for_each_file(reading, len(paths))

    def read(index: int) -> tuple[Sumstats, Match]:
        gwas = _usable(read_signed(paths[index], require_n=by_size, **options[index]), by_size)
        if index:
            return gwas, _match(gwas, gwas.variants, first.result()[0].variants, palindromic)
        gwas = gwas.without({_REPEATS: ~_distinct(gwas.variants)})
        rows = np.arange(len(gwas))
        return gwas, Match(rows, rows, rows < 0, {}, [], rows[:0], palindromic)

    with Pool(ahead := min(runtime.threads(), _MOST_READERS)) as pool:
        waiting = [first := pool.submit(read, 0)]
        for index in range(1, len(paths)):
            waiting.append(pool.submit(read, index))
            if len(waiting) > ahead:
                yield waiting.pop(0).result()
        while waiting:
            yield waiting.pop(0).result()


def _match(gwas: Sumstats, variants: pl.DataFrame, known: pl.DataFrame, rule: Palindromic) -> Match:
    names = gwas.path, _OTHERS
    return match_variants(variants, known, palindromic=rule, names=names, disjoint_ok=True)


def _usable(gwas: Sumstats, by_size: bool) -> Sumstats:
    variants = with_loci(gwas.variants)
    if by_size or not has(variants, "se"):
        return replace(gwas, variants=variants.drop("beta", "se", strict=False))
    z = (variants["beta"] / variants["se"]).alias("z")
    gwas = replace(gwas, variants=variants.with_columns(z).drop("beta"))
    unknown = ~(np.isfinite(z.to_numpy()) & np.isfinite(variants["se"].to_numpy()))
    return gwas.without({"no effect size with SE": unknown})


def _distinct(variants: pl.DataFrame) -> NDArray[np.bool_]:
    """The first row of each ID and position with a pair of alleles, in either order."""
    codes = allele_codes(variants)
    keys = variants.select(
        pl.col("variant_id").hash(),
        pl.col("^position$"),
        low=np.minimum(*codes),
        high=np.maximum(*codes),
    )
    return keys.hash_rows().is_first_distinct().to_numpy()


def _located(variants: pl.DataFrame, rows: Rows, partners: pl.DataFrame) -> pl.DataFrame:
    """``variants``, with the loci that they lack taken from their partners."""
    lacking = variants["position"][rows].is_null().to_numpy()
    return variants.with_columns(
        variants[name].clone().scatter(rows[lacking], partners[name].filter(lacking))
        for name in LOCUS
    )


def _trait_sd(se: Array, n: Array, frequency: Array) -> float | None:
    variance = se**2 * n * 2 * frequency * (1 - frequency)
    return float(np.median(variance[variance > 0])) ** 0.5 if np.any(variance > 0) else None
