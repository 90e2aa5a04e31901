"""Every statistic of quality control, for variants and samples, in one pass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from daskh2.io import packed
from daskh2.io.calls import hard_calls
from daskh2.io.chromosomes import is_autosome
from daskh2.io.dataset import FEMALE, MALE
from daskh2.io.packed import Block
from daskh2.kernels.exact_tests import fisher, hardy_weinberg
from daskh2.kernels.quality import Array, dosage_sums, genotype_counts, mendel_counts, sample_counts
from daskh2.reductions.blocks import blocks, has_dosages, split_variants
from daskh2.reductions.scheduling import compute, fold, task

Mask = NDArray[np.bool_]
Columns = dict[str, NDArray[np.float64]]

SINGLE_COPY = {"X": MALE, "Z": FEMALE}
"""The sex that has one copy of a chromosome of which the other has two."""

_ONLY_IN = {"Y": MALE, "W": FEMALE}
_FEWEST_FOUNDERS = 50
_BYTES_PER_VARIANT = 350
_BYTES_PER_SAMPLE = 2000


@dataclass(frozen=True)
class People:
    """What is known of each sample. Only those ``present`` count towards variants' statistics."""

    present: Mask
    sex: NDArray[np.int8]
    parents: NDArray[np.intp]
    """The rows of father and mother, or -1."""
    status: NDArray[np.float64] | None
    """1 for a case, 0 for a control and NaN if unknown."""

    @cached_property
    def present_parents(self) -> NDArray[np.intp]:
        return np.where(self.present[self.parents], self.parents, -1)

    @property
    def founders(self) -> Mask:
        """Those without a parent among the samples."""
        return self.present & (self.present_parents < 0).all(axis=1)

    @property
    def representative(self) -> Mask:
        """The founders, or everyone if those are too few to give allele frequencies."""
        enough = self.founders.sum() >= min(_FEWEST_FOUNDERS, self.present.sum() / 2)
        return self.founders if enough else self.present


@dataclass(frozen=True)
class _Roles:
    """The part that each sample plays on one kind of chromosome."""

    kind: str
    carriers: Mask
    diploid: Mask
    haploid: Mask
    """With ``diploid``, those who give allele frequencies."""
    equilibrium: Mask
    """Those in whom Hardy-Weinberg proportions are tested."""
    cases_and_controls: tuple[Mask, Mask] | None
    trios: NDArray[np.intp]


def measure(
    ds: xr.Dataset, chromosome: NDArray[np.object_], people: People, by_sample: bool = True
) -> tuple[Columns, Columns]:
    """The statistics of each variant, and the sums for each sample. Dosages count as the nearest call.

    Variants have ``missing`` (a share), ``frequency``, ``maf``, ``heterozygosity``, ``hwe_p`` and
    ``mendel_errors`` in ``mendel_trios``; ``missing_p`` given cases; and for dosages the sums of
    `VariantCounts`. Samples have ``missing`` of ``attempted`` calls, ``heterozygous``,
    ``expected`` and ``called`` for ``autosome`` and ``X`` (as in ``X_expected``), and the four of
    `mendel_counts` as ``mendel_errors``, ``against_father``, ``against_mother``, ``mendel_tests``.
    """
    roles = cache(lambda kind: _roles(kind, people))
    starts = np.append(0, np.flatnonzero(chromosome[1:] != chromosome[:-1]) + 1)
    kinds, of_run = np.unique(
        ["autosome" if is_autosome(it) else it for it in chromosome[starts]], return_inverse=True
    )
    if list(kinds) == ["0"]:  # nothing is mapped
        kinds = np.array(["autosome"])
    kind = np.repeat(of_run, np.diff(starts, append=len(chromosome)))
    held = _BYTES_PER_VARIANT * len(kind) + _BYTES_PER_SAMPLE * len(people.sex)
    width = packed.row_bytes(len(people.sex))
    expansion = 4 if has_dosages(ds) else 2 + 400 / width
    groups = [
        rows[kind[rows] == each]
        for rows in split_variants(ds, expansion, held)
        for each in np.unique(kind[rows])
    ]
    tasks = [
        task(_measure, block, roles(str(kinds[kind[rows[0]]])), by_sample)
        for rows, block in zip(groups, blocks(ds, groups))
    ]
    ((parts, samples),) = compute([fold(_combine, tasks)], "Checking genotypes")
    rows = np.concatenate(groups)
    order = slice(None) if np.all(rows[1:] > rows[:-1]) else np.argsort(rows, kind="stable")
    joined = {name: np.concatenate([it.pop(name) for it in parts])[order] for name in [*parts[0]]}
    return joined, samples


def _roles(kind: str, people: People) -> _Roles:
    present, parents = people.present, people.present_parents.copy()
    single = np.full(len(present), kind in ("MT", *_ONLY_IN))
    equilibrium = people.founders & ~single
    if kind in _ONLY_IN:
        present = present & (people.sex == _ONLY_IN[kind])
    if kind in SINGLE_COPY:
        single = people.sex == SINGLE_COPY[kind]
        double = ~single & (people.sex > 0)
        equilibrium &= double
        parents[~double, int(kind == "Z")] = -1  # a son's X is his mother's
    inherits = present & (parents >= 0).any(axis=1) & (kind not in ("MT", *_ONLY_IN))
    groups = None
    if people.status is not None:
        equilibrium &= people.status == 0
        groups = (present & (people.status == 1), present & (people.status == 0))
    counted = present & people.representative
    trios = np.column_stack([np.flatnonzero(inherits), parents[inherits]])
    return _Roles(kind, present, counted & ~single, counted & single, equilibrium, groups, trios)


def _measure(block: Block, roles: _Roles, by_sample: bool) -> tuple[list[Columns], Columns]:
    calls = block if packed.is_packed(block) else hard_calls(block, 0.5)
    counts = _once_per_group(lambda group: genotype_counts(calls, group))
    sums = _once_per_group(lambda group: dosage_sums(block, group))
    variants = {"missing": counts(roles.carriers)[3] / max(roles.carriers.sum(), 1)}
    if packed.is_packed(block):
        two, one = counts(roles.diploid), counts(roles.haploid)  # a haploid heterozygote is no call
        copies, total = two[1] + 2 * two[2] + one[2], 2 * two[:3].sum(axis=0) + one[0] + one[2]
    else:
        two, one = sums(roles.diploid), sums(roles.haploid)
        copies, total = two[1] + one[1] / 2, 2 * two[0] + one[0]
        variants |= dict(zip(("called", "total", "squares"), sums(roles.carriers)))
    tested = counts(roles.equilibrium)[:3]
    with np.errstate(invalid="ignore"):
        variants["frequency"] = copies / total
        variants["maf"] = maf = np.minimum(copies, total - copies) / total
        variants["heterozygosity"] = tested[1] / tested.sum(axis=0)
    variants["hwe_p"] = np.where(tested.any(axis=0), hardy_weinberg(*tested), np.nan)
    if roles.cases_and_controls:
        cases, controls = map(counts, roles.cases_and_controls)
        variants["missing_p"] = fisher(cases[3], cases[:3].sum(0), controls[3], controls[:3].sum(0))
    errors, by_trio = np.broadcast_to(0.0, len(block)), np.zeros((4, 0))
    if len(roles.trios):
        errors, by_trio = mendel_counts(calls, roles.trios)
    variants["mendel_errors"], variants["mendel_trios"] = np.broadcast_arrays(
        errors, len(roles.trios)
    )
    return [variants], _by_sample(calls, roles, maf, by_trio) if by_sample else {}


def _once_per_group(function: Callable[[Mask], Array]) -> Callable[[Mask], Array]:
    """Most roles are played by the same samples."""
    known = cache(lambda key: function(np.frombuffer(key, bool)))
    return lambda group: known(group.tobytes())


def _by_sample(
    calls: Block, roles: _Roles, maf: NDArray[np.float64], by_trio: NDArray[np.float64]
) -> Columns:
    n_samples, expected = len(roles.carriers), np.nan_to_num(2 * maf * (1 - maf))
    missing, heterozygous, expected_sum = sample_counts(calls, n_samples, expected)
    sums = {"missing": missing * roles.carriers, "attempted": len(calls) * 1.0 * roles.carriers}
    if prefix := "X" if roles.kind in SINGLE_COPY else "autosome" * (roles.kind == "autosome"):
        sums[f"{prefix}_heterozygous"], sums[f"{prefix}_expected"] = heterozygous, expected_sum
        sums[f"{prefix}_called"] = len(calls) - missing
    names = ("mendel_errors", "against_father", "against_mother", "mendel_tests")
    for name, values in zip(names, by_trio):
        sums[name] = np.bincount(roles.trios[:, 0], values, n_samples)
    return sums


def _combine(
    first: tuple[list[Columns], Columns], second: tuple[list[Columns], Columns]
) -> tuple[list[Columns], Columns]:
    added = {name: values + first[1].get(name, 0) for name, values in second[1].items()}
    return first[0] + second[0], first[1] | added
