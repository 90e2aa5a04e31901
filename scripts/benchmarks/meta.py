"""Meta-analysis of ten studies of a million variants; at ``large``, of 3 million, to spare the disk."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import SIZES, Case

STUDIES = 10


def _studies(inputs: Mapping[str, Any], folder: Path) -> None:
    """Each study lacks other variants, and counts the other allele of a third of them."""
    from scipy.special import ndtr

    from daskh2.io.table_writer import write_table

    rng, size = np.random.default_rng(1), round(1_000_000 * min(inputs["scale"], 3))
    alleles = np.array([["A", "G"], ["G", "A"], ["C", "T"], ["T", "G"]])[rng.integers(4, size=size)]
    chromosome = np.arange(size) * 22 // size
    variants = pl.DataFrame(
        {
            "CHR": 1 + chromosome,
            "SNP": "rs" + pl.Series(rng.choice(80_000_000, size, replace=False)).cast(str),
            "BP": 1 + 2400 * (np.arange(size) - chromosome * size // 22),
        }
    )
    frequency, effect = rng.uniform(0.01, 0.99, size), rng.normal(0, 0.003, size)
    for study in range(STUDIES):
        n, swapped = 5000 * (study + 1), rng.random(size) < 1 / 3
        se = (2 * n * frequency * (1 - frequency)) ** -0.5
        beta = (effect + se * rng.standard_normal(size)) * np.where(swapped, -1, 1)
        numbers = {"FRQ": np.abs(swapped - frequency), "BETA": beta, "SE": se}
        numbers["P"] = 2 * ndtr(-np.abs(beta / se))
        table = variants.with_columns(
            A1=np.where(swapped, alleles[:, 1], alleles[:, 0]),
            A2=np.where(swapped, alleles[:, 0], alleles[:, 1]),
            **numbers,
            N=n,
        ).with_columns(pl.col(*numbers).round_sig_figs(4))
        write_table(folder / f"{study}.tsv", table.filter(rng.random(size) > 0.01))


INPUTS = {"studies": _studies}

_ALL = [f"{{studies}}/{study}.tsv" for study in range(STUDIES)]

CASES = [
    Case(
        "meta",
        f"meta {' '.join(_ALL)} --out {{out}}",
        peer=f"plink1.9 --meta-analysis {' '.join(_ALL)} + qt --threads {{threads}} --out {{out}}",
        shapes=SIZES,
    )
]
