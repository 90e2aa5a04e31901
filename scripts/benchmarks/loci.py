"""The analyses of loci, genes and pairs of traits, with the shape's cohort as the panel.

Two traits each have a strong signal for every 2,000 variants, half of them shared. There is a gene
for every 65 variants. SuSiE's one locus has 5,000 variants, and its LD matrix grows with the scale.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import daskh2
from benchmarks import SIZES, Case
from benchmarks.r_peers import in_r

Inputs = Mapping[str, Any]

DESCRIBED = ("variant_id", "effect_allele", "other_allele")
N, N_EQTL = 100_000, 500


def _write_gwas(folder: Path, panel: Path, causal: int, reach: int) -> None:
    """The panel's own two GWAS, with ``causal`` signals each that reach so many variants."""
    rng, source = np.random.default_rng(1), daskh2.open_ld(panel)
    variants = source.table(*DESCRIBED).rename(dict(zip(DESCRIBED, ("SNP", "A1", "A2"))))
    z = np.zeros((2, len(source)))
    for into, found in zip(z, daskh2.gwas(panel, f"{panel}.pheno", mpheno=[1, 2])):
        own = variants.join(found.statistics, "SNP", "left", maintain_order="left")
        into[:] = (own["BETA"] / own["SE"]).fill_null(0).fill_nan(0)
    places = rng.choice(len(source), causal + causal // 2, replace=False)
    for index, j in enumerate(places):
        near = np.arange(max(j - reach, 0), min(j + reach, len(source)))
        ld = source.matrix(near)[j - near[0]]
        z[np.ix_([[0, 1], [0], [1]][index % 3], near)] += (6 + rng.exponential(4)) * ld
    folder.mkdir(exist_ok=True)
    for trait, own in enumerate(z):
        table = variants.with_columns(BETA=(own * N**-0.5).round(6), SE=round(N**-0.5, 6), N=N)
        table.write_csv(folder / f"{trait}.tsv", separator="\t")
    table.gather_every(2).write_csv(folder / "half.tsv", separator="\t")
    variants[places[np.arange(len(places)) % 3 < 2], :1].write_csv(
        folder / "leads", include_header=False
    )


def _locus(inputs: Inputs, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    size, whole = round(5000 * inputs["scale"] ** 0.5), folder / "whole" / "panel"
    daskh2.simulate(whole, samples=5000, variants=22 * size, spacing_kb=0.4, traits=2)
    daskh2.convert(whole, folder / "panel.bed", extract=[f"rs{i + 1}" for i in range(size)])
    shutil.copy(f"{whole}.pheno", folder)
    shutil.rmtree(whole.parent)
    _write_gwas(folder, folder / "panel", 3, 2500)


def _locus_ld(inputs: Inputs, path: Path) -> None:
    daskh2.ld_matrix(inputs["locus"] / "panel").values.tofile(path)


def _genes(inputs: Inputs, folder: Path) -> None:
    """Sets of 30 variants, weights on the same, and 250 cis statistics around one strong eQTL."""
    from daskh2.loci.tasks import LD, Locus, run_loci

    rng, source = np.random.default_rng(2), daskh2.open_ld(inputs["bed"])
    middles, variants = np.arange(125, len(source) - 125, 65), source.table(*DESCRIBED)

    def around(reach: int) -> pl.DataFrame:
        rows = (middles[:, None] + np.arange(-reach, reach)).ravel()
        names = "G" + pl.Series(middles.repeat(2 * reach)).cast(str)
        return variants[rows].select(names.alias("gene"), pl.all())

    folder.mkdir(exist_ok=True)
    sets = around(15)
    sets[:, :2].write_csv(folder / "sets", separator="\t", include_header=False)
    sets.with_columns(weight=rng.normal(size=len(sets))).write_csv(folder / "weights")
    z = rng.standard_normal((len(middles), 250))
    loci = [Locus.of(source, np.arange(j - 30, j + 30)) for j in middles]
    tags = run_loci(loci, np.take, lambda at: (LD(source, at.rows), 30, 0), "Simulating eQTLs")
    z[:, 95:155] += (6 + rng.exponential(6, (len(z), 1))) * tags
    around(125).with_columns(Z=z.ravel().round(3), N=N_EQTL).write_csv(folder / "eqtl")


INPUTS = {
    "locus": _locus,
    "locus_ld": _locus_ld,
    "signals": lambda inputs, to: _write_gwas(to, inputs["bed"], inputs["variants"] // 2000, 250),
    "blocks": "ld-blocks {bed} --out {blocks}",
    "genes": _genes,
}

ONE, BOTH = "{signals}/0.tsv", "{signals}/0.tsv {signals}/1.tsv"
PANEL = "--panel {genotypes} --out {out}"

_COMMANDS = {
    "susie": (
        "finemap {locus}/0.tsv --panel {locus}/panel --regions 1:1-100000000 --out {out}",
        in_r("susieR", "{locus}/0.tsv {locus_ld} {out}"),
    ),
    "ld-blocks": ("ld-blocks {genotypes} --out {out}", ""),
    "finemap": (f"finemap {ONE} {PANEL}", ""),
    "cojo": (f"cojo {ONE} {PANEL}", ""),
    "local-h2": (f"local-h2 {ONE} {PANEL}", ""),
    "impute": (f"impute {{signals}}/half.tsv {PANEL}", ""),
    "coloc": (
        f"coloc {BOTH} --regions {{blocks}} --prior-sd 0.15 --no-ld-check {PANEL}",
        in_r("coloc", f"{BOTH} {{bed}}.bim {{blocks}} {{out}}"),
    ),
    "coloc-susie": (f"coloc {BOTH} --method susie {PANEL}", ""),
    "pleiotropy": (f"pleiotropy {BOTH} {PANEL}", ""),
    "gene-test": (
        "gene-test {genotypes} --pheno {bed}.pheno --sets {genes}/sets --out {out}",
        in_r("SKAT", "{bed} {genes}/sets {out}"),
    ),
    "twas": (f"twas {ONE} {{genes}}/weights {PANEL}", ""),
    "smr": (f"smr {ONE} {{genes}}/eqtl {PANEL}", ""),
    "mr": (
        f"mr {BOTH} --instruments {{signals}}/leads --out {{out}}",
        in_r("MendelianRandomization", f"{BOTH} {{signals}}/leads"),
    ),
    "mr-clumped": (f"mr {BOTH} {PANEL}", ""),
    "population-rg": (f"population-rg {BOTH} --panel {{genotypes}} --panel {{genotypes}}", ""),
}

_RECORDED = {"coloc": ("coloc", 4.0), "mr": ("MendelianRandomization", 3.1)}

CASES = [Case(name, *each, _RECORDED.get(name), SIZES) for name, each in _COMMANDS.items()]
