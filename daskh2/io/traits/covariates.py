"""Covariates, and the design matrix that they give for any set of samples."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError, examples
from daskh2.io.traits.sample_data import SampleTable
from daskh2.messages import log

MOST_FRACTIONAL_LEVELS = 20
"""A column of more distinct fractions than this is a measurement, even in ``--covar``."""

DEPENDENT = 1e-6
"""A centred column is dropped when the earlier ones leave less than this share of its norm."""


@dataclass(frozen=True)
class Covariate:
    """One value for each sample of a cohort, NaN where missing."""

    name: str
    values: NDArray[np.float64]
    levels: Sequence[str] | None = None
    """A factor's labels, sorted as text. ``values`` are then positions in this list."""


@dataclass(frozen=True)
class Design:
    """A matrix of fixed effects, samples by columns, of full rank and with the intercept first."""

    matrix: NDArray[np.float64]
    names: list[str]
    dropped: list[str]
    """The columns left out because they were constant or depended on earlier ones."""

    def basis(self) -> NDArray[np.float64]:
        """Orthonormal columns that span the same space, the intercept first."""
        centred = self.matrix - self.matrix.mean(axis=0)
        centred[:, 0] = 1
        return np.linalg.qr(centred)[0]


def read_covariates(joined: SampleTable, factors: bool, missing_code: float) -> list[Covariate]:
    """The columns of a table. Plain text makes a factor; numbers do if ``factors`` says so."""
    covariates = []
    for name, column in joined.columns.items():
        labels = joined.table.text(column)
        values, unreadable = joined.table.parse_numbers(column)
        fractions = np.unique(values[np.isfinite(values) & (values != np.round(values))])
        coded = values == missing_code
        if coded.any():
            log.info(f"{name}: took {coded.sum():,} values of {missing_code:g} as missing.")
        # Among measurements, text such as "<0.5" is a mistake however common it is.
        is_text = joined.is_text(name) and (factors or np.all(np.isnan(values) | coded))
        if is_text or (factors and len(fractions) <= MOST_FRACTIONAL_LEVELS):
            labels = labels.set(pl.Series(coded), None)
            if not len(unreadable):
                labels = labels.str.replace(r"\.0*$", "")
            levels = labels.drop_nulls().unique().sort().to_list()
            codes = (labels.rank("dense").cast(pl.Float64) - 1).to_numpy()
            covariates.append(Covariate(name, joined.aligned(codes), levels))
            log.info(f"{name} is a factor with {len(levels):,} levels ({examples(levels)}).")
            _check_spelling(name, levels)
        else:
            if factors:
                log.info(f"{name} holds measurements, so it is fitted as a quantitative covariate.")
            values = np.where(coded, np.nan, joined.numbers(name))
            covariates.append(Covariate(name, joined.aligned(values)))
    return covariates


def _check_spelling(name: str, levels: Sequence[str]) -> None:
    """Levels such as "A" and "a" may be meant to differ, so they are not merged."""
    first: dict[str, str] = {}
    for level in levels:
        plain = unicodedata.normalize("NFKC", level).casefold().rstrip(".")
        if (other := first.setdefault(plain, level)) != level:
            log.warning(f"{name}: '{other}' and '{level}' are fitted as two levels. Are they one?")
            return


def design_of(covariates: Sequence[Covariate], rows: NDArray[np.intp]) -> Design:
    """The design for the samples at ``rows``. A factor's first level there is its baseline."""
    columns, names, dropped = [np.ones(len(rows))], ["intercept"], []
    for covariate in covariates:
        values = covariate.values[rows]
        present = np.unique(values)
        if len(present) == 1:
            dropped.append(covariate.name)
        elif covariate.levels is None:
            columns.append(values)
            names.append(covariate.name)
        elif len(present) < len(rows) - 1:
            columns += [values == level for level in present[1:]]
            names += [f"{covariate.name}={covariate.levels[int(level)]}" for level in present[1:]]
        else:
            raise InputError(
                f"factor {covariate.name} has {len(present):,} levels in {len(rows):,} samples, "
                "which leaves no residual degrees of freedom"
            )
    matrix = np.array(columns, np.float64)
    kept = _independent(matrix)
    if kept.sum() > len(rows) - 2:
        raise InputError(
            f"{kept.sum():,} fixed effects in {len(rows):,} samples leave too few residual "
            "degrees of freedom" + "; lower --pcs" * ("PC1" in names)
        )
    dropped += [name for name, keep in zip(names, kept) if not keep]
    return Design(matrix[kept].T, [name for name, keep in zip(names, kept) if keep], dropped)


def _independent(columns: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which columns (here rows) add to those before them, by Gram-Schmidt applied twice."""
    basis = np.zeros((min(columns.shape), columns.shape[1]))
    kept = np.arange(len(columns)) == 0
    for index, column in enumerate(columns[1:], 1):
        found = basis[: kept.sum() - 1]
        rest = centred = column - column.mean()
        for _ in range(2):
            rest = rest - (found @ rest) @ found
        norm = np.linalg.norm(rest)
        if norm > max(DEPENDENT * np.linalg.norm(centred), 1e-13 * np.linalg.norm(column)):
            basis[len(found)], kept[index] = rest / norm, True
    return kept
