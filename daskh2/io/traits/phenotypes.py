"""Traits with their covariates, aligned to a cohort, and who cannot be analysed and why."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypedDict, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError, examples
from daskh2.io.samples import Samples, drop, withdrawn
from daskh2.io.traits.covariates import Covariate, Design, design_of, read_covariates
from daskh2.io.traits.sample_data import SampleData, SampleTable, join_table
from daskh2.keywords import check_keywords
from daskh2.messages import log

MOST_DESCRIBED = 10
"""With more traits than this, what befell each is in its record but not in the log."""

_STATUS = dict.fromkeys(("CASE", "AFFECTED", "TRUE", "YES"), 1.0) | dict.fromkeys(
    ("CONTROL", "UNAFFECTED", "FALSE", "NO"), 0.0
)


class TraitOptions(TypedDict, total=False):
    """The keyword arguments that go with ``pheno``; `daskh2.reml` describes them."""

    mpheno: int | str | Sequence[int | str] | None
    covar: SampleData | None
    qcovar: SampleData | None
    trait_type: Literal["quantitative", "binary"] | None
    missing_code: float | str | None


@dataclass(frozen=True)
class Trait:
    """One trait in a cohort. ``values`` and ``design()`` refer to the samples at ``rows``."""

    name: str
    samples: Samples
    """The whole cohort."""
    column: NDArray[np.float64]
    """A value for each of ``samples``; NaN for those who are not analysed."""
    covariates: Sequence[Covariate] = ()
    binary: bool = False
    """If so, cases are 1 and controls 0."""
    dropped: dict[str, list[str]] = field(default_factory=dict)
    """Who is not analysed, by reason."""
    flags: Sequence[str] = ()
    problem: str = ""
    """Why the trait cannot be analysed, if it cannot."""

    @property
    def rows(self) -> NDArray[np.intp]:
        return np.flatnonzero(~np.isnan(self.column))

    @property
    def values(self) -> NDArray[np.float64]:
        return self.column[self.rows]

    def design(self) -> Design:
        """The intercept and covariates, without columns that are redundant in these samples."""
        return design_of(self.covariates, self.rows)

    def without(self, unwanted: NDArray[np.bool_], reason: str, quiet: bool = False) -> "Trait":
        """The trait after leaving out the samples marked in a mask over the cohort."""
        dropped, leaving = dict(self.dropped), self.samples[unwanted & ~np.isnan(self.column)]
        if not quiet:
            drop(dropped, reason, leaving)
        elif len(leaving):
            dropped[reason] = leaving.labels()
        return replace(self, column=np.where(unwanted, np.nan, self.column), dropped=dropped)

    def adjusted_for(self, columns: NDArray[np.floating], names: Sequence[str]) -> "Trait":
        """The trait with more quantitative covariates, given as the cohort's samples by columns."""
        added = [Covariate(name, column) for name, column in zip(names, columns.T, strict=True)]
        return replace(self, covariates=[*self.covariates, *added])


def load_traits(
    samples: Samples,
    pheno: SampleData,
    *,
    unfiltered: Samples | None = None,
    chosen: tuple[NDArray[np.bool_], dict[str, list[str]]] | None = None,
    **options: Unpack[TraitOptions],
) -> list[Trait]:
    """Read traits and covariates, and join them to ``samples`` by ID.

    A trait that cannot be analysed comes back with its ``problem`` set, unless that is so for all.

    Parameters
    ----------
    pheno
        A file, a pandas or xarray object, a dict or an array.
    unfiltered
        The samples in whose order data without IDs lie, if ``samples`` are only some of them.
    chosen
        Which of ``samples`` may be analysed and why the others not, as `choose_samples` gives it.
    **options
        As `daskh2.reml` describes them.
    """
    check_keywords(options, TraitOptions)
    if (kind := options.get("trait_type")) not in (None, "binary", "quantitative"):
        raise InputError(f"trait_type must be 'binary' or 'quantitative', not '{kind}'.")
    code = _missing_code(options.get("missing_code", -9))
    joined = join_table(samples, pheno, "pheno", "trait", unfiltered)
    names = _choose(joined, options.get("mpheno"))
    covariates: list[Covariate] = []
    for role, data in (("qcovar", options.get("qcovar")), ("covar", options.get("covar"))):
        if data is not None:
            table = join_table(samples, data, role, role, unfiltered)
            covariates += read_covariates(table, role == "covar", code)

    allowed, dropped = chosen or (np.ones(len(samples), bool), {})
    everyone = Trait("", samples, np.where(allowed, 0, np.nan), covariates, dropped=dropped)
    everyone = everyone.without(*withdrawn(samples))
    everyone = everyone.without(joined.rows < 0, f"not in {joined.table.path}")
    for covariate in covariates:
        everyone = everyone.without(np.isnan(covariate.values), f"no value for {covariate.name}")
    quiet = len(names) > MOST_DESCRIBED
    traits = checked(_read_trait(everyone, joined, name, kind, code, quiet) for name in names)
    for trait in () if quiet else traits:
        if trait.binary and not trait.problem:
            cases = int(trait.values.sum())
            log.info(f"{trait.name}: {cases:,} cases and {len(trait.rows) - cases:,} controls.")
    return traits


def checked(traits: Iterable[Trait]) -> list[Trait]:
    """Mark the traits that cannot be analysed as they now stand; refuse if that is all of them."""
    marked = list(traits)
    for group in alike(marked):
        first = marked[group[0]]
        problems = _problems(first, np.array([marked[index].values for index in group]))
        for index, problem in zip(group, problems):
            marked[index] = replace(marked[index], problem=problem)
    if all(trait.problem for trait in marked):
        others = f" Nor can the other {len(marked) - 1:,} traits." * (len(marked) > 1)
        raise InputError(f"{marked[0].name} cannot be analysed: {marked[0].problem}.{others}")
    return marked


def restricted(traits: Sequence[Trait], rows: NDArray[np.integer]) -> list[Trait]:
    """The traits in a cohort of only the samples at ``rows``."""
    samples = traits[0].samples[rows]
    shared = {id(each.values): each for trait in traits for each in trait.covariates}
    shared = {key: replace(each, values=each.values[rows]) for key, each in shared.items()}
    return [
        replace(
            trait,
            samples=samples,
            column=trait.column[rows],
            covariates=[shared[id(each.values)] for each in trait.covariates],
        )
        for trait in traits
    ]


def alike(traits: Sequence[Trait]) -> list[list[int]]:
    """The positions of the usable traits, in groups that share their samples and covariates."""
    groups: dict[object, list[int]] = {}
    for index, trait in enumerate(traits):
        if not trait.problem:
            # Shared covariates are views of the same memory.
            covariates = (each.values.__array_interface__["data"] for each in trait.covariates)
            groups.setdefault((np.isnan(trait.column).tobytes(), *covariates), []).append(index)
    return list(groups.values())


def _problems(first: Trait, values: NDArray[np.float64]) -> list[str]:
    """What stops each row of ``values``, traits with the samples and covariates of ``first``."""
    if not values.size:
        causes = "; ".join(f"{len(ids):,} {reason}" for reason, ids in first.dropped.items())
        return [f"no sample is left ({causes})"] * len(values)
    try:
        basis = first.design().basis()
    except InputError as error:
        return [str(error)] * len(values)
    centred = values - values.mean(axis=1, keepdims=True)
    total, left = (
        np.linalg.norm(y, axis=1) for y in (centred, centred - centred @ basis @ basis.T)
    )
    constant = total <= 1e-13 * np.linalg.norm(values, axis=1)
    reasons = [
        f"it is constant in the {values.shape[1]:,} samples that have it",
        "the covariates explain it completely",
    ]
    return np.select([constant, left <= 1e-6 * total], reasons, "").tolist()


def _read_trait(
    everyone: Trait, joined: SampleTable, name: str, kind: str | None, code: float, quiet: bool
) -> Trait:
    trait, where = replace(everyone, name=name), joined.table.path
    if joined.is_text(name):
        words = joined.table.text(joined.columns[name]).str.to_uppercase()
        if not set(words.drop_nulls()) <= {*_STATUS, f"{code:g}"}:
            row = words.is_not_null().arg_true()[0]
            cell = joined.table.cells[joined.columns[name]][row]
            problem = f"{where}, line {joined.table.lines[row]}: '{cell}' is not a number"
            return replace(trait, problem=problem)
        values = words.replace_strict(_STATUS, default=None, return_dtype=pl.Float64).to_numpy()
    else:
        values = joined.numbers(name)
    coded = values == code
    values = np.where(coded, np.nan, values)
    if coded.any() and np.any(values < code) and np.any(values > code):
        flag = f"{code:g} was taken as missing, though it is within the range of {name}"
        trait = replace(trait, flags=[f"{flag}; --missing-code none keeps it."])
    levels = np.unique(values[~np.isnan(values)]).tolist()
    plink = levels in ([0, 1, 2], [0, 2])  # PLINK writes 0 for missing
    if plink and kind is None:
        return replace(
            trait,
            problem=f"in {where} its values are {', '.join(f'{level:g}' for level in levels)}, "
            "which may be a score, or cases (2) and controls (1) with 0 for missing. "
            "Say which with --trait-type quantitative or --trait-type binary",
        )
    if kind == "binary" and len(levels) > 2 and not plink:
        return replace(trait, problem=f"in {where} it has {len(levels):,} values, so is not binary")
    binary = kind == "binary" or (kind is None and levels in ([0, 1], [1, 2]))
    if binary and levels:
        values = np.where(plink & (values == 0), np.nan, values)
        values = np.where(np.isnan(values), np.nan, values == levels[-1])
    column = joined.aligned(values)
    trait = trait.without(
        joined.aligned(1.0 * coded) == 1, f"{name} is {code:g}, the missing code", quiet
    )
    trait = trait.without(np.isnan(column), f"no value for {name}", quiet)
    return replace(trait, column=np.where(np.isnan(trait.column), np.nan, column), binary=binary)


def _choose(joined: SampleTable, mpheno: int | str | Sequence[int | str] | None) -> list[str]:
    """The names of the traits asked for. A name takes precedence over a number or a list."""
    names = list(joined.columns)
    if mpheno is None:
        return names[:1]
    wanted: Sequence[object] = mpheno if np.ndim(mpheno) else [mpheno]  # type: ignore[assignment]
    if isinstance(mpheno, str) and mpheno not in names:
        wanted = names if mpheno.lower() == "all" else [word.strip() for word in mpheno.split(",")]
    lookup = {str(number): name for number, name in enumerate(names, 1)}
    numbers = dict(lookup)
    lookup |= {name.upper(): name for name in names} | {name: name for name in names}
    chosen = []
    for each in wanted:
        among = lookup if isinstance(each, str) else numbers
        if not (name := among.get(str(each)) or among.get(str(each).upper())):
            raise InputError(
                f"{joined.table.path} has no trait '{each}'. Its traits, numbered from 1 to "
                f"{len(names):,}, are: {examples(names, 20)}."
            )
        chosen.append(name)
    if not chosen:
        raise InputError("mpheno names no trait.")
    return list(dict.fromkeys(chosen))


def _missing_code(code: float | str | None) -> float:
    try:
        return math.nan if code is None or str(code).lower() == "none" else float(code)
    except ValueError:
        raise InputError(f"--missing-code must be a number or none, not '{code}'.") from None
