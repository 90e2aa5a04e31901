"""Reading the GWAS of an analysis, and their P values."""

from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array
from daskh2.io.atomic import StrPath, path_list
from daskh2.io.summary.sumstats import Sumstats, read_sumstats
from daskh2.io.variants import ALLELES, LOCUS
from daskh2.protocols.summary.gwas_traits import per_trait

Paths = StrPath | Sequence[StrPath]

DESCRIBED = ("variant_id", *LOCUS, *ALLELES)
SIGNIFICANT = 5e-8


def read_studies(sumstats: Paths, require_n: bool, reading: Mapping[str, Any]) -> list[Sumstats]:
    if not (paths := path_list(sumstats)):
        raise InputError("Give at least one file of summary statistics.")
    options = for_each_file(reading, len(paths))
    return [read_signed(path, require_n=require_n, **own) for path, own in zip(paths, options)]


def for_each_file(reading: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    """The keywords for `read_sumstats`, of which the sample sizes may have a value for each file."""
    sizes = {key: per_trait(key, reading.get(key), count) for key in ("n", "cases", "controls")}
    return [{**reading, **dict(zip(sizes, own))} for own in zip(*sizes.values())]


def read_signed(path: StrPath, **reading: Any) -> Sumstats:
    if not (study := read_sumstats(path, **reading)).signed:
        raise InputError(f"{path} needs alleles and signed effects.")
    return study


def z_at(p: float) -> float:
    """The Z score with this two-sided P value."""
    return -NormalDist().inv_cdf(max(p / 2, 5e-324))


def p_values(z: Array) -> Array:
    """Two-sided. They are 0 beyond a Z of 38."""
    from scipy.special import ndtr

    return 2 * ndtr(-np.abs(z))
