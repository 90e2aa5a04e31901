"""The correlations that shared people give the studies' Z scores under the null."""

import os

import numpy as np
from numpy.typing import ArrayLike

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array
from daskh2.io.atomic import StrPath
from daskh2.io.tables import read_table
from daskh2.loci.estimators.meta import null_correlation
from daskh2.loci.meta_studies import Union
from daskh2.messages import log

_LEAST_EIGENVALUE = 0.01


def given_overlap(overlap: StrPath | ArrayLike, count: int) -> Array:
    if isinstance(overlap, str | os.PathLike):
        table = read_table(overlap, header=False)
        return _checked(table.matrix(table.columns), count, str(overlap))
    return _checked(np.asarray(overlap, float), count, "The overlap")


def estimated_overlap(union: Union) -> Array:
    stride = len(union.variants) // 2_000_000 + 1
    z = np.full((len(union.studies), -(-len(union.variants) // stride)), np.nan, np.float32)
    for study, into in zip(union.studies, z):
        taken = study.rows % stride == 0
        into[study.rows[taken] // stride] = study.z[taken]
    correlation = null_correlation(z)
    if len(unknown := np.argwhere(np.isnan(correlation))):
        first, second = (union.studies[index].path for index in unknown[0])
        raise InputError(
            f"{first} and {second} share too few variants to estimate their overlap; give "
            "--z-correlation a file of correlations."
        )
    log.info(f"The correlations of null Z scores:\n{np.round(correlation, 3)}")
    return _checked(correlation, len(z), "The estimated overlap")


def _checked(correlation: Array, count: int, name: str) -> Array:
    if correlation.shape != (count, count):
        raise InputError(f"{name} must have a row and a column for each of the {count} studies.")
    if not (np.allclose(correlation, correlation.T) and np.allclose(np.diag(correlation), 1)):
        raise InputError(f"{name} must be symmetric, with 1 on its diagonal.")
    if np.linalg.eigvalsh(correlation)[0] < _LEAST_EIGENVALUE:
        raise InputError(f"{name} is singular, or nearly: some study adds nothing to the others.")
    return correlation
