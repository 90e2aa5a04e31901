"""REML on GRMs that are already made."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import Case
from daskh2.io.table_writer import write_table


def _traits(inputs: Mapping[str, Any], path: Path, count: int, gaps: float) -> None:
    """Traits of many heritabilities: the cohort's own, diluted with noise."""
    table = pl.read_csv(f"{inputs['bed']}.pheno", separator="\t", has_header=False)
    rng = np.random.default_rng(0)
    share = rng.random(count)
    values = table[:, 2].to_numpy()[:, None] * np.sqrt(share)
    values += rng.standard_normal(values.shape) * np.sqrt(1 - share)
    values[rng.random(values.shape) < gaps] = np.nan
    traits = pl.DataFrame(values, [f"trait{k}" for k in range(count)], orient="row")
    write_table(path, table[:, :2].hstack(traits), header=False, decimals=5)


INPUTS = {
    "many_traits": partial(_traits, count=1000, gaps=0),
    "gapped_traits": partial(_traits, count=20, gaps=0.05),
}

CASES = [
    Case("reml", "reml --grm {grm} --pheno {bed}.pheno", baseline=("GCTA", 14.5)),
    Case("reml-20-grms", "reml --mgrm {bins}.mgrm --pheno {bed}.pheno", baseline=("GCTA", 94)),
    Case(
        "reml-1000-traits",
        "reml --grm {grm} --pheno {many_traits} --mpheno all",
        baseline=("GCTA for each", 1000 * 14.5),
    ),
    Case(
        "reml-20-gapped-traits",
        "reml --grm {grm} --pheno {gapped_traits} --mpheno all",
        baseline=("GCTA for each", 20 * 14.5),
    ),
]
