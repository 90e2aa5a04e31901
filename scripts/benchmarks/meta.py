"""Meta-analysis of ten studies of a million variants, whatever the shape of the cohort."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import Case

M, STUDIES = 1_000_000, 10


def _studies(_: Mapping[str, Any], folder: Path) -> None:
    """Each study lacks other variants, and counts the other allele of a third of them."""
    from scipy.special import ndtr

    from daskh2.io.table_writer import write_table

    rng = np.random.default_rng(1)
    alleles = np.array([["A", "G"], ["G", "A"], ["C", "T"], ["T", "G"]])[rng.integers(4, size=M)]
    chromosome = np.arange(M) * 22 // M
    variants = pl.DataFrame(
        {
            "CHR": 1 + chromosome,
            "SNP": "rs" + pl.Series(rng.choice(80_000_000, M, replace=False)).cast(str),
            "BP": 1 + 2400 * (np.arange(M) - chromosome * M // 22),
        }
    )
    frequency, effect = rng.uniform(0.01, 0.99, M), rng.normal(0, 0.003, M)
    for study in range(STUDIES):
        n, swapped = 5000 * (study + 1), rng.random(M) < 1 / 3
        se = (2 * n * frequency * (1 - frequency)) ** -0.5
        beta = (effect + se * rng.standard_normal(M)) * np.where(swapped, -1, 1)
        numbers = {"FRQ": np.abs(swapped - frequency), "BETA": beta, "SE": se}
        numbers["P"] = 2 * ndtr(-np.abs(beta / se))
        table = variants.with_columns(
            A1=np.where(swapped, alleles[:, 1], alleles[:, 0]),
            A2=np.where(swapped, alleles[:, 0], alleles[:, 1]),
            **numbers,
            N=n,
        ).with_columns(pl.col(*numbers).round_sig_figs(4))
        write_table(folder / f"{study}.tsv", table.filter(rng.random(M) > 0.01))


INPUTS = {"studies": _studies}

_ALL = [f"{{studies}}/{study}.tsv" for study in range(STUDIES)]

CASES = [
    Case(
        "meta",
        f"meta {' '.join(_ALL)} --out {{out}}",
        peer=f"plink1.9 --meta-analysis {' '.join(_ALL)} + qt --threads {{threads}} --out {{out}}",
    )
]
