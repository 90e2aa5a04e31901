"""munge, LDSC and SumHer on 1.2 million variants, whatever the shape of the cohort."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import Case

M, TRAITS = 1_200_000, 10


def _summary(_: Mapping[str, Any], folder: Path) -> None:
    """A raw GWAS, ten munged ones that each lack other variants, LD scores and a tagging file."""
    from scipy.special import ndtr

    from daskh2.io.summary.ldsc import LDScores, write_ld_scores
    from daskh2.io.summary.tagging import Tagging, write_tagging
    from daskh2.io.table_writer import write_table

    rng = np.random.default_rng(1)
    scores, maf = 1 + rng.gamma(2, 10, M), rng.uniform(0.01, 0.5, M)
    alleles = np.array([["A", "G"], ["G", "A"], ["C", "T"], ["T", "G"]])[rng.integers(4, size=M)]
    variants = pl.DataFrame(
        {
            "variant_id": "rs" + pl.Series(rng.choice(80_000_000, M, replace=False)).cast(str),
            "chromosome": pl.Series(1 + np.arange(M) * 22 // M).cast(str),
            "position": 1 + 2400 * np.arange(M) - 2400 * (np.arange(M) * 22 // M * M // 22),
            "effect_allele": alleles[:, 0],
            "other_allele": alleles[:, 1],
        }
    )
    for (name,), part in variants.with_columns(score=scores).group_by("chromosome"):
        counts = np.array([len(part)])
        own = LDScores(part, ["base"], part.select("score").to_numpy())
        write_ld_scores(folder / "ld" / name, own, counts, counts)
    described = variants.with_columns(neighbours=700, weight=1.0, maf=maf, categories=1, expected=1)
    whole = np.array([M])
    model = Tagging(described, scores, ["Base"], scores[:, None], whole[None], whole, M, M)
    write_tagging(folder / "gcta.tagging", model)
    shared = rng.standard_normal(M)
    for trait in range(TRAITS):
        n = rng.integers(90_000, 100_000, M)
        genetic = np.sqrt(0.15 * n * scores / M) * (shared + rng.standard_normal(M))
        z, se = genetic + rng.standard_normal(M), (2 * n * maf * (1 - maf)) ** -0.5
        table = variants.select(SNP="variant_id", A1="effect_allele", A2="other_allele", Z=z, N=n)
        munged = table.filter(rng.random(M) > 0.01)
        write_table(folder / f"{trait}.sumstats.gz", munged, decimals=3)
    write_table(folder / "plain.txt", table, decimals=3)
    numbers = {"FRQ": maf, "BETA": z * se, "SE": se, "P": 2 * ndtr(-np.abs(z))}
    raw = table.drop("Z").with_columns(
        CHR=variants["chromosome"], BP=variants["position"], **numbers
    )
    write_table(folder / "raw.txt.gz", raw.with_columns(pl.col(*numbers).round_sig_figs(5)))


INPUTS = {"summary": _summary}

_ALL = [f"{{summary}}/{trait}.sumstats.gz" for trait in range(TRAITS)]

CASES = [
    Case(
        "munge",
        "munge {summary}/raw.txt.gz --out {out}",
        baseline=("ldsc's munge_sumstats.py", 9.0),
    ),
    Case("ldsc", "ldsc {summary}/0.sumstats.gz --ld {summary}/ld", baseline=("ldsc --h2", 3.3)),
    Case(
        "ldsc-pairs",
        f"ldsc {' '.join(_ALL)} --ld {{summary}}/ld",
        baseline=("ldsc --rg, 45 times", 45 * 5.3),
    ),
    Case(
        "sumher",
        "sumher {summary}/plain.txt --tagging {summary}/gcta.tagging",
        baseline=("LDAK --sum-hers", 3.5),
    ),
]
