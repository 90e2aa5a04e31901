"""SuSiE on a locus of 5,000 variants, and the analyses of loci on a million, whatever the shape."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import Case

SUSIER = """
arguments <- commandArgs(TRUE)
z <- read.delim(file.path(arguments[1], "0.tsv"))$Z
R <- matrix(readBin(file.path(arguments[1], "ld.bin"), "double", length(z)^2), length(z))
write(susieR::susie_rss(z, R, n = 100000)$pip, arguments[2], 1)
"""


def _write_gwas(folder: Path, causal: int) -> None:
    """Two traits with ``causal`` variants on each chromosome, half of them shared."""
    from bed_reader import open_bed

    rng, parts = np.random.default_rng(1), []
    with open_bed(folder / "panel.bed") as bed:
        for name in dict.fromkeys(bed.chromosome):
            unit = bed.read(np.s_[:, bed.chromosome == name]).T
            unit -= np.nanmean(unit, axis=1, keepdims=True)
            np.nan_to_num(unit, copy=False)
            unit /= np.linalg.norm(unit, axis=1, keepdims=True).clip(1e-9)
            z = rng.standard_normal((2, bed.iid_count), np.float32) @ unit.T
            for index, j in enumerate(rng.choice(len(unit), causal + causal // 2, replace=False)):
                near, traits = slice(max(j - 2500, 0), j + 2500), [[0, 1], [0], [1]][index % 3]
                z[traits, near] += (6 + rng.exponential(4)) * (unit[near] @ unit[j])
            parts.append(z)
        variants = pl.DataFrame({"SNP": bed.sid, "A1": bed.allele_1, "A2": bed.allele_2})
    for trait, z in enumerate(np.hstack(parts)):
        variants.with_columns(Z=z, N=100_000).write_csv(folder / f"{trait}.tsv", separator="\t")


def _locus(_: Mapping[str, Any], folder: Path) -> None:
    import daskh2

    folder.mkdir(parents=True, exist_ok=True)
    daskh2.simulate(folder / "all", samples=5000, variants=22 * 5000, spacing_kb=0.4)
    daskh2.convert(
        folder / "all", folder / "panel.bed", extract=[f"rs{i + 1}" for i in range(5000)]
    )
    _write_gwas(folder, 3)
    daskh2.ld_matrix(folder / "panel").values.tofile(folder / "ld.bin")
    (folder / "susie.R").write_text(SUSIER)


def _genome(_: Mapping[str, Any], folder: Path) -> None:
    import daskh2

    folder.mkdir(parents=True, exist_ok=True)
    daskh2.simulate(folder / "panel", samples=2000, variants=1_000_000, spacing_kb=2.8)
    _write_gwas(folder, 24)
    table = pl.read_csv(folder / "0.tsv", separator="\t")
    table.gather_every(2).write_csv(folder / "half.tsv", separator="\t")


INPUTS = {"locus": _locus, "genome": _genome}


def _on_genome(name: str, *files: str) -> Case:
    paths = [f"{{genome}}/{file}.tsv" for file in files]
    return Case(name, f"{name} {' '.join(paths)} --panel {{genome}}/panel --out {{out}}")


CASES = [
    Case(
        "susie",
        "finemap {locus}/0.tsv --panel {locus}/panel --out {out}",
        peer="Rscript {locus}/susie.R {locus} {out}",
    ),
    _on_genome("finemap", "0"),
    _on_genome("cojo", "0"),
    _on_genome("local-h2", "0"),
    _on_genome("impute", "half"),
    _on_genome("pleiotropy", "0", "1"),
]
