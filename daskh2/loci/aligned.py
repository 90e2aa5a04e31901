"""Summary statistics laid over the variants of a panel."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, Literal, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError, examples
from daskh2.estimators.block_regression import Array
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.summary.alleles import align
from daskh2.io.summary.sumstats import Reading, Sumstats
from daskh2.io.variants import LOCUS, has
from daskh2.keywords import check_keywords, split_keywords
from daskh2.loci.estimators.agreement import disagreements
from daskh2.loci.studies import DESCRIBED, Paths, read_studies
from daskh2.loci.tasks import LD, Failure, Locus, run_loci
from daskh2.messages import log
from daskh2.protocols.cohort import Filters
from daskh2.protocols.ld.ld_matrices import open_ld
from daskh2.protocols.ld.ld_source import LDSource
from daskh2.protocols.variant_table import VARIANT_BYTES
from daskh2.runtime import require_memory

Variants = Literal["agreeing", "shared", "panel"]

FLIPPED, OUTLYING = "sign disagrees with LD", "Z disagrees with LD"

_NUMBERS = ("z", "se", "n", "frequency")
_FREQUENCY_GAP = 0.2
_LEAST_SUSPECT_Z = 3.5
_CHECK_FLANK = 64
_COLUMN_BYTES, _STUDY_ROW_BYTES = 100, 130
_place = itemgetter(*LOCUS)


class Inputs(Reading, Filters, total=False):
    """How to read the statistics (see `read_sumstats`) and filter the panel (see `select`)."""


@dataclass(frozen=True)
class Aligned:
    """Studies on one list of variants, in the genome's order and for the panel's effect alleles."""

    source: LDSource
    studies: list[Sumstats]
    """Their paths, traits and kinds of sample size; their variants are in ``columns``."""
    columns: dict[str, Array]
    """``z``, ``se``, ``n`` and ``frequency`` as studies by variants; NaN if absent."""
    disagreeing: list[dict[str, Any]] = field(default_factory=list)
    """What `checked` found: ``trait``, ``variant_id``, its place, ``z``, ``expected_z``, ``ld_check``."""

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, column: str) -> Array:
        return self.columns[column]

    @property
    def present(self) -> NDArray[np.bool_]:
        return ~np.isnan(self["z"])

    def take(self, variants: NDArray[Any]) -> "Aligned":
        """The studies at a mask or at rising rows."""
        columns = {name: values[:, variants] for name, values in self.columns.items()}
        return replace(self, source=self.source.take(variants), columns=columns)

    def only(self, study: int) -> "Aligned":
        """One of the studies."""
        columns = {name: values[study : study + 1] for name, values in self.columns.items()}
        return replace(self, studies=[self.studies[study]], columns=columns)

    def disagreeing_in(self, chromosome: str, start: float, end: float) -> list[dict[str, Any]]:
        ordered = self._disagreeing_in_order
        first = bisect_left(ordered, (chromosome, start), key=_place)
        return ordered[first : bisect_right(ordered, (chromosome, end), key=_place)]

    @cached_property
    def _disagreeing_in_order(self) -> list[dict[str, Any]]:
        return sorted(self.disagreeing, key=_place)

    def shared(self) -> "Aligned":
        """The studies at the variants that all of them have."""
        if not len(everywhere := np.flatnonzero(self.present.all(axis=0))):
            paths = " and ".join(study.path for study in self.studies)
            raise InputError(f"No variant of {self.source.name} is in all of {paths}.")
        return self if len(everywhere) == len(self) else self.take(everywhere)

    def checked(self, mend_signs: bool = False) -> "Aligned":
        """The studies with NaN for each Z score that disagrees with the panel's LD.

        With ``mend_signs``, those that need only the other sign are given it.
        """
        z, found = self["z"].copy(), []
        for index, study in enumerate(self.studies):
            wrong = self._disagreements(index)
            described = self.source.table(*DESCRIBED[:3])[[row for row, *_ in wrong]]
            for (row, expected, flipped), about in zip(wrong, described.to_dicts()):
                verdict = {"expected_z": expected, "ld_check": FLIPPED if flipped else OUTLYING}
                found.append({"trait": study.trait, **about, "z": float(z[index, row]), **verdict})
                z[index, row] *= -1 if flipped and mend_signs else np.nan
            if ids := described["variant_id"].to_list():
                fate = "are left out" + ", unless the other sign agrees" * mend_signs
                log.warning(
                    f"{study.path}: {len(ids):,} Z scores disagree with the LD of "
                    f"{self.source.name} and {fate}: {examples(ids, 10)}. Check their alleles "
                    "and sample sizes, and that the panel has the ancestry of the GWAS."
                )
        return replace(self, columns=self.columns | {"z": z}, disagreeing=found)

    def _disagreements(self, study: int) -> list[tuple[int, float, bool]]:
        """Each variant is judged in the middle half of a window, if that holds any signal."""
        z, n, n_panel = self["z"][study], self["n"][study], self.source.n_samples
        flank = _CHECK_FLANK
        windows, middles = [], []
        present = np.flatnonzero(~np.isnan(z))
        for rows in np.split(present, np.searchsorted(present, self.source.chromosome_edges[1:-1])):
            later = (np.flatnonzero(np.abs(z[rows]) > _LEAST_SUSPECT_Z) + flank) // (2 * flank)
            for start in 2 * flank * np.union1d(later - 1, later):
                if 0 <= start < len(rows):
                    around = rows[max(start - flank, 0) : start + 3 * flank]
                    windows.append(Locus.of(self.source, around))
                    middles.append(rows[start : start + 2 * flank])
        verdicts = run_loci(
            windows,
            disagreements,
            lambda at: (LD(self.source, at.rows), z[at.rows], n[at.rows], n_panel),
            "Checking Z scores against LD",
            copies=4,
        )
        return [
            (int(window.rows[variant]), expected, flipped)
            for window, middle, found in zip(windows, middles, verdicts)
            if not isinstance(found, Failure)
            for variant, expected, flipped in found
            if window.rows[variant] in middle
        ]


def load_aligned(
    sumstats: Paths,
    panel: Genotypes,
    *,
    variants: Variants = "agreeing",
    require_n: bool = True,
    ld_check: bool = False,
    mend_signs: bool = False,
    **inputs: Unpack[Inputs],
) -> Aligned:
    """Read GWAS files and align them to a panel.

    ``variants`` keeps all of the panel's, those that the files share, or just those that agree with LD.
    For ``ld_check`` and ``mend_signs`` see `Aligned.checked`.
    """
    reading, filters = split_inputs(inputs)
    studies = read_studies(sumstats, require_n, reading)
    return lay_over(studies, open_ld(panel, **filters), variants, ld_check, mend_signs)


def split_inputs(inputs: Inputs) -> tuple[Any, Any]:
    """The keywords for `read_sumstats`, and those for `open_ld`."""
    check_keywords(inputs, Inputs)
    return split_keywords(inputs, Reading)


def lay_over(
    studies: Sequence[Sumstats],
    source: LDSource,
    variants: Variants,
    ld_check: bool,
    mend_signs: bool = False,
) -> Aligned:
    """Align studies that have been read; see `load_aligned`."""
    require_room(studies, source)
    reference = source.table(*DESCRIBED, "frequency")
    columns = {name: np.full((len(studies), len(source)), np.nan) for name in _NUMBERS}
    for index, study in enumerate(studies):
        study = _align(study, reference)
        study.log_counts()
        rows = study.variants["row"].to_numpy()
        for name in columns.keys() & study.variants.columns:
            columns[name][index, rows] = study.variants[name].cast(pl.Float64).to_numpy()
    described = [replace(study, variants=study.variants.clear()) for study in studies]
    aligned = Aligned(source, described, columns)
    if variants != "panel":
        aligned = aligned.shared()
    if ld_check:
        aligned = aligned.checked(mend_signs)
    return aligned.shared() if ld_check and variants == "agreeing" else aligned


def require_room(studies: Sequence[Sumstats], *panels: LDSource) -> None:
    variants = sum(map(len, panels))
    require_memory(
        (VARIANT_BYTES + _COLUMN_BYTES) * variants + _STUDY_ROW_BYTES * sum(map(len, studies)),
        f"Setting statistics against LD of {variants:,} variants",
        "use fewer, such as a chromosome at a time",
    )


def _align(study: Sumstats, reference: pl.DataFrame) -> Sumstats:
    study = align(study, reference, palindromic="auto", name="the panel")
    if not has(study.variants, "frequency"):
        return study
    gap = study.variants["frequency"] - reference["frequency"][study.variants["row"]]
    reason = f"frequency more than {_FREQUENCY_GAP} from the panel's"
    return study.without({reason: gap.abs() > _FREQUENCY_GAP})
