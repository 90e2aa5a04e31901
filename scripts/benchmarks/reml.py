"""REML and moments on GRMs that are already made."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import GRM_SIZES, Case
from daskh2.io.relatedness.grm import read_gcta
from daskh2.io.table_writer import write_table


def _traits(inputs: Mapping[str, Any], path: Path, count: int, gaps: float = 0) -> None:
    """Traits of many heritabilities: the cohort's first, diluted with noise."""
    table = _phenotypes(inputs)
    rng = np.random.default_rng(0)
    share = rng.random(count)
    values = table[:, 2].to_numpy()[:, None] * np.sqrt(share)
    values += rng.standard_normal(values.shape) * np.sqrt(1 - share)
    values[rng.random(values.shape) < gaps] = np.nan
    traits = pl.DataFrame(values, [f"trait{k}" for k in range(count)], orient="row")
    write_table(path, table[:, :2].hstack(traits), header=False, decimals=5)


def _cases(inputs: Mapping[str, Any], path: Path) -> None:
    table = _phenotypes(inputs)
    write_table(path, table[:, :2].with_columns(case=(table[:, 2] > 0.5).cast(int)), header=False)


def _for_gemma(inputs: Mapping[str, Any], prefix: Path) -> None:
    """The GRM and the first trait as text, the only form that GEMMA reads."""
    square = pl.DataFrame(read_gcta(inputs["grm"]).square(np.float32))
    write_table(f"{prefix}.kinship", square, header=False, decimals=5)
    write_table(f"{prefix}.trait", _phenotypes(inputs)[:, 2:3], header=False)


def _phenotypes(inputs: Mapping[str, Any]) -> pl.DataFrame:
    return pl.read_csv(f"{inputs['bed']}.pheno", separator="\t", has_header=False)


INPUTS = {
    "many_traits": partial(_traits, count=1000),
    "gapped_traits": partial(_traits, count=20, gaps=0.05),
    "four_traits": partial(_traits, count=4, gaps=0.02),
    "cases": _cases,
    "gemma": _for_gemma,
}

_GEMMA = "gemma -k {gemma}.kinship -p {gemma}.trait -outdir {out} -vc"
_case = partial(Case, shapes=GRM_SIZES)
_smaller = partial(Case, shapes=("small", "usual"))
"""At ``crowd``, twenty GRMs would take 23 GB of disk, and two traits on two GRMs 9 GB of memory."""

CASES = [
    _case(
        "reml", "reml --grm {grm} --pheno {bed}.pheno", peer=f"{_GEMMA} 2", baseline=("GCTA", 14.5)
    ),
    _case("reml-2-grms", "reml --mgrm {halves}.mgrm --pheno {bed}.pheno"),
    _smaller("reml-20-grms", "reml --mgrm {bins}.mgrm --pheno {bed}.pheno", baseline=("GCTA", 94)),
    _case(
        "reml-1000-traits",
        "reml --grm {grm} --pheno {many_traits} --mpheno all",
        baseline=("GCTA for each", 1000 * 14.5),
    ),
    _case(
        "reml-20-gapped-traits",
        "reml --grm {grm} --pheno {gapped_traits} --mpheno all",
        baseline=("GCTA for each", 20 * 14.5),
    ),
    _case("he", "he --grm {grm} --pheno {bed}.pheno", peer=f"{_GEMMA} 1"),
    _smaller("he-20-grms", "he --mgrm {bins}.mgrm --pheno {bed}.pheno"),
    _case("he-pcgc", "he --grm {grm} --pheno {cases} --method pcgc --prevalence 0.1"),
    _case(
        "bivariate",
        "bivariate --grm {grm} --pheno {bed}.pheno",
        baseline=("GCTA, estimated as eight inversions of twice the width", 8 * 8 * 1.4),
    ),
    _smaller("bivariate-2-grms", "bivariate --mgrm {halves}.mgrm --pheno {bed}.pheno"),
    _case("sem", "sem --grm {grm} --pheno {four_traits}"),
    _case("power", "power --grm {grm} --h2 0.2,0.5 --rg 0.4"),
]
