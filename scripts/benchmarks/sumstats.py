"""munge, LDSC and SumHer on 1.2 million variants times the scale."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import SIZES, Case
from daskh2.io.summary.ldsc import LDScores, write_ld_scores
from daskh2.io.summary.tagging import Tagging, write_tagging
from daskh2.io.table_writer import write_table

VARIANTS, TRAITS = 1_200_000, 10


def _variants(inputs: Mapping[str, Any]) -> pl.DataFrame:
    """With each one's LD score, MAF, and the part of its effect that the traits share."""
    rng, size = np.random.default_rng(1), round(VARIANTS * inputs["scale"])
    chromosome, offset = np.divmod(np.arange(size), -(-size // 22))
    alleles = rng.integers(4, size=size)
    return pl.DataFrame(
        {
            "variant_id": "rs" + pl.Series(rng.choice(80_000_000, size, replace=False)).cast(str),
            "chromosome": pl.Series(1 + chromosome).cast(str),
            "position": 1 + offset * round(2400 / inputs["scale"]),
            "effect_allele": pl.Series(list("AGCT")).gather(alleles),
            "other_allele": pl.Series(list("GATG")).gather(alleles),
            "score": 1 + rng.gamma(2, 10, size),
            "maf": rng.uniform(0.01, 0.5, size),
            "shared": rng.standard_normal(size),
        }
    )


def _gwas(variants: pl.DataFrame, trait: int) -> pl.DataFrame:
    rng, size = np.random.default_rng([1, trait]), len(variants)
    n, own, noise = rng.integers(90_000, 100_000, size), *rng.standard_normal((2, size))
    z = (pl.col("score") * n * 0.15 / size).sqrt() * (pl.col("shared") + own) + noise
    return variants.select(SNP="variant_id", A1="effect_allele", A2="other_allele", Z=z, N=n)


def _ld_scores(inputs: Mapping[str, Any], folder: Path) -> None:
    for (name,), part in _variants(inputs).group_by("chromosome"):
        scores, counts = part.select("score").to_numpy(), np.array([len(part)])
        write_ld_scores(folder / name, LDScores(part, ["base"], scores), counts, counts)


def _tagging(inputs: Mapping[str, Any], path: Path) -> None:
    variants = _variants(inputs).with_columns(neighbours=700, weight=1.0, categories=1, expected=1)
    scores, size = variants["score"].to_numpy(), len(variants)
    whole = np.array([size])
    write_tagging(
        path, Tagging(variants, scores, ["Base"], scores[:, None], whole[None], whole, size, size)
    )


def _raw(inputs: Mapping[str, Any], prefix: Path) -> None:
    from scipy.special import ndtr

    variants = _variants(inputs)
    gwas, maf = _gwas(variants, 0), variants["maf"]
    se = (2 * gwas["N"] * maf * (1 - maf)) ** -0.5
    numbers = {"FRQ": maf, "BETA": gwas["Z"] * se, "SE": se, "P": 2 * ndtr(-abs(gwas["Z"]))}
    raw = gwas.drop("Z").hstack(variants.select(CHR="chromosome", BP="position"))
    rounded = {name: values.round_sig_figs(5) for name, values in numbers.items()}
    write_table(f"{prefix}.gz", raw.with_columns(**rounded))


def _plain(inputs: Mapping[str, Any], path: Path) -> None:
    write_table(path, _gwas(_variants(inputs), 0), decimals=3)


def _munged(trait: int, inputs: Mapping[str, Any], prefix: Path) -> None:
    """Each trait lacks other variants."""
    gwas = _gwas(_variants(inputs), trait)
    kept = np.random.default_rng([2, trait]).random(len(gwas)) > 0.01
    write_table(f"{prefix}.sumstats.gz", gwas.filter(kept), decimals=3)


INPUTS = {
    "summary_ld_scores": _ld_scores,
    "summary_tagging": _tagging,
    "summary_raw": _raw,
    "summary_plain": _plain,
    **{f"summary_{trait}": partial(_munged, trait) for trait in range(TRAITS)},
}


def _ldsc(name: str, traits: int, baseline: tuple[str, float]) -> Case:
    files = " ".join(f"{{summary_{trait}}}.sumstats.gz" for trait in range(traits))
    return Case(name, f"ldsc {files} --ld {{summary_ld_scores}}", baseline=baseline, shapes=SIZES)


CASES = [
    Case(
        "munge",
        "munge {summary_raw}.gz --out {out}",
        baseline=("ldsc's munge_sumstats.py", 9.0),
        shapes=SIZES,
    ),
    _ldsc("ldsc", 1, ("ldsc --h2", 3.3)),
    _ldsc("ldsc-pair", 2, ("ldsc --rg", 5.3)),
    _ldsc("ldsc-pairs", TRAITS, ("ldsc --rg, 45 times", 45 * 5.3)),
    Case(
        "sumher",
        "sumher {summary_plain} --tagging {summary_tagging}",
        baseline=("LDAK --sum-hers", 3.5),
        shapes=SIZES,
    ),
]
