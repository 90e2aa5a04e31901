"""Sets of LD scores joined into the design of one regression."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError, examples
from daskh2.estimators.block_regression import Array
from daskh2.estimators.score_regression import Design
from daskh2.io.atomic import StrPath
from daskh2.io.chromosomes import ChromosomeList, parse_list, sort_key
from daskh2.io.regions import looks_human
from daskh2.io.summary import ldsc as files
from daskh2.io.summary.alleles import Rows, match_variants, rows_of
from daskh2.io.summary.sumstats import Sumstats
from daskh2.io.variants import genome_order, has
from daskh2.messages import log
from daskh2.protocols.summary.annotation_overlap import Overlap, read_overlap

_BINS = 25


@dataclass(frozen=True)
class Reference:
    variants: pl.DataFrame
    """In genome order."""
    names: list[str]
    design: Design
    plain: Array
    """The LD score with all variants."""
    overlap: Overlap | None
    description: str
    """In words, the variants that heritability refers to."""
    flags: list[str]
    last_file: int | None
    """The last chromosome, if the files stop short of 22 without the user's saying so."""

    @cached_property
    def _bins(self) -> NDArray[np.uint8]:
        sample = self.plain[:: len(self.plain) // 20_000 + 1]
        bins = np.zeros(len(self.plain), np.uint8)
        for edge in np.quantile(sample, np.arange(1, _BINS) / _BINS):  # quicker than a search
            bins += self.plain > edge
        return bins

    def binned(self, rows: Rows, **values: Array) -> dict[str, list[float]]:
        """For a plot, the means of ``values`` in bins of LD score that are about equally full."""
        bins = self._bins[rows].astype(np.intp)
        sizes = np.bincount(bins)
        means = {
            name: (np.bincount(bins, each)[sizes > 0] / sizes[sizes > 0]).tolist()
            for name, each in ({"ld_score": self.plain[rows]} | values).items()
        }
        return means | {"n_variants": sizes[sizes > 0].tolist()}

    def check_covers(self, gwas: Sumstats) -> None:
        """Refuse a GWAS whose chromosomes show that the last files are missing."""
        if self.last_file and has(gwas.variants, "chromosome"):
            beyond = set(gwas.variants["chromosome"].unique()) & {
                *map(str, range(self.last_file + 1, 23))
            }
            if beyond:
                raise InputError(
                    f"{gwas.path} has chromosome {min(beyond, key=int)}, but the LD scores stop at "
                    f"{self.last_file}. To analyse only some chromosomes, name them with --chr."
                )


def load_reference(
    prefixes: Sequence[StrPath],
    weights: StrPath | None,
    frq: StrPath | None,
    chromosomes: ChromosomeList | None,
    all_variants: bool,
    disjoint: bool,
    enrichment: bool,
) -> Reference:
    """Join the scores of ``prefixes`` side by side, on the variants that have ``weights``."""
    first = _read_counted(prefixes[0], chromosomes, all_variants)
    whole = None in files.find_files(prefixes[0], files.SCORES, chromosomes)
    last = None if whole or chromosomes else _short_of_22(prefixes[0], first.variants, weights)
    flags = [f"The LD scores cover chromosomes 1 to {last} only."] if last else []
    if chromosomes:
        _check_one_layout(prefixes, chromosomes)
    rows = _genome_order(first.variants, chromosomes)
    if whole and rows is not None and len(rows) < len(first.variants):
        flags.append(
            f"Only --chr {','.join(parse_list(chromosomes or []))} was regressed on, but h2 is "
            f"extrapolated to every chromosome of {prefixes[0]}, whose M is not split."
        )
    variants = first.variants if rows is None else first.variants[rows]
    overcounting = None
    if weights is not None and [str(weights)] != list(map(str, prefixes)):
        variants, rows, overcounting = _weighted(variants, rows, weights, chromosomes)
    names, counts, columns = first.names, first.counts, [first.names]
    scores = first.scores.T if rows is None else first.scores.T.take(rows, axis=1)
    for prefix in prefixes[1:]:
        more, values, totals = read_beside(prefix, variants, chromosomes, all_variants)
        columns.append(more)
        names = names + [_distinct(name, prefix, names, len(more)) for name in more]
        scores, counts = np.vstack([scores, values]), np.r_[counts, totals]
    overlap = None
    if disjoint:
        overlap = Overlap.of_partition(counts)
    elif enrichment and len(names) > 1:
        overlap = read_overlap(prefixes, columns, frq, chromosomes, all_variants)
        if overlap is None:
            flags.append("There is no enrichment without the .annot files and their --frq.")
        elif not overlap.agrees_with(counts):
            overlap = None
            flags.append("There is no enrichment: the annotations do not sum to the scores' M.")
    elif len(names) == 1:
        _check_plain(prefixes[0], chromosomes)
    used = np.flatnonzero(scores.any(axis=1))
    if len(used) < len(names):
        empty = [name for index, name in enumerate(names) if index not in used]
        flags.append(f"Left out the empty annotations {examples(empty, 20)}.")
        names, scores, counts = [names[i] for i in used], scores[used], counts[used]
        overlap = overlap and overlap.take(used)
    mix = _everything(names, overlap)
    plain = scores[0] if len(names) == 1 else mix @ scores
    by_frequency = counts[mix.argmax()] % 1  # with --alpha, M sums weights and counts nothing
    description = ("" if by_frequency else f"{mix @ counts:,.0f} ") + "reference variants"
    description += "" if all_variants else " with MAF above 5%"
    if chromosomes and not whole:
        description += f" on chromosomes {','.join(parse_list(chromosomes))}"
    design = Design(scores, plain if overcounting is None else overcounting, counts)
    return Reference(variants, names, design, plain, overlap, description, flags, last)


def read_beside(
    prefix: StrPath, variants: pl.DataFrame, chromosomes: ChromosomeList | None, all_variants: bool
) -> tuple[list[str], Array, Array]:
    """The names, scores (annotations by ``variants``) and counts of a further set."""
    found = _read_counted(prefix, chromosomes, all_variants)
    rows = rows_of(variants, found.variants, str(prefix))
    return found.names, found.scores.T.take(rows, axis=1), found.counts


def _read_counted(
    prefix: StrPath, chromosomes: ChromosomeList | None, all_variants: bool
) -> files.LDScores:
    suffix = files.ALL_COUNTS if all_variants else files.COMMON_COUNTS
    return files.read_ld_scores(prefix, chromosomes, suffix)


def _check_one_layout(prefixes: Sequence[StrPath], chromosomes: ChromosomeList) -> None:
    layouts = {None in files.require_files(each, files.SCORES, chromosomes) for each in prefixes}
    if len(layouts) > 1:
        raise InputError(
            "With --chr, the sets of --ld must be all single files or all one per chromosome: "
            "otherwise their M count different chromosomes."
        )


def _distinct(name: str, prefix: StrPath, taken: list[str], width: int) -> str:
    """A lone score has no name in its file, so it takes that of its prefix."""
    label = Path(prefix).name.strip("._@")
    return label if width == 1 else f"{label}:{name}" if name in taken else name


def _short_of_22(prefix: StrPath, variants: pl.DataFrame, weights: StrPath | None) -> int | None:
    """The last chromosome if below 22. Files can be absent at the end without leaving a gap."""
    last = variants["chromosome"].n_unique()
    expected = len(files.find_files(weights, files.SCORES)) if weights else 0
    if last < 22 and looks_human(variants):
        expected = 22
    if last < expected:
        files.find_files(prefix, files.SCORES, f"1-{expected}")
    return last if last < 22 else None


def _genome_order(variants: pl.DataFrame, chromosomes: ChromosomeList | None) -> Rows | None:
    """The rows of the wanted chromosomes, sorted; None if that is every row as it stands."""
    lengths, runs = variants["chromosome"].rle().struct.unnest()
    falls = (variants["position"].diff() < 0).arg_true()
    in_order = runs.to_list() == sorted(set(runs.drop_nulls()), key=sort_key)
    if not chromosomes and in_order and falls.is_in(lengths.cum_sum().implode()).all():
        return None
    rows = genome_order(variants)
    if chromosomes:
        wanted = variants["chromosome"].is_in(parse_list(chromosomes)).fill_null(False)
        if not len(rows := rows[wanted.to_numpy()[rows]]):
            raise InputError(f"The LD scores have no variant on chromosomes {chromosomes}.")
    return rows


def _weighted(
    variants: pl.DataFrame, rows: Rows | None, prefix: StrPath, chromosomes: ChromosomeList | None
) -> tuple[pl.DataFrame, Rows | None, Array]:
    """The variants that have a regression weight, their rows in the files, and the weights."""
    if chromosomes is None and None not in files.find_files(prefix, files.SCORES):
        numbered = [name for name in variants["chromosome"].unique() if name.isdigit()]
        chromosomes = [name for name in numbered if int(name) <= 22] or None
    weights = files.read_ld_scores(prefix, chromosomes)
    if len(weights.names) > 1:
        raise InputError(f"Weights are one LD score, but {prefix} has {len(weights.names)}.")
    if weights.variants["variant_id"].equals(variants["variant_id"]):
        return variants, rows, weights.scores[:, 0]
    match = match_variants(weights.variants, variants, names=(str(prefix), "the LD scores"))
    kept = match.reference_rows
    log.info(f"{len(kept):,} of the {len(variants):,} variants with LD scores have weights.")
    return variants[kept], kept if rows is None else rows[kept], weights.scores[match.rows, 0]


def _everything(names: list[str], overlap: Overlap | None) -> Array:
    """The mix of annotations that is 1 for every variant. A model without one is refused."""
    if len(names) == 1:
        return np.ones(1)
    if overlap is None:
        mix = np.array([name.lower() == "base" for name in names], float)
        covered = mix.sum() == 1
    else:  # the regression of 1 on the annotations then leaves nothing over
        mix = np.linalg.lstsq(overlap.products, overlap.sums)[0]
        covered = math.isclose(mix @ overlap.sums, overlap.size, rel_tol=1e-3)
    if not covered:
        raise _uncovered(names)
    return mix


def _check_plain(prefix: StrPath, chromosomes: ChromosomeList | None) -> None:
    """The scores of a lone annotation look like plain ones; only its .annot file tells."""
    for path in files.find_files(prefix, files.ANNOTATIONS, chromosomes).values():
        annotations = files.read_annotations(path)
        if len(annotations.names) > 1:
            return
        if not annotations.values.all():
            raise InputError(
                f"{_uncovered(annotations.names)} If the scores are plain ones, {path} is left "
                "from another run: remove it."
            )


def _uncovered(names: list[str]) -> InputError:
    return InputError(
        f"No annotation among {examples(names)} holds every variant, so h2 would be that of "
        "only some. Add plain LD scores to --ld, or give --disjoint if each variant is in one."
    )
