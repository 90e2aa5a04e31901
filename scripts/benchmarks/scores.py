"""Polygenic scores."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import SIZES, Case
from benchmarks.r_peers import in_r

MOST_VARIANTS = 1_000_000
"""Of a denser cohort, joint fits and many sets of weights take as many variants as HapMap3 has."""


def _association(inputs: Mapping[str, Any], path: Path) -> None:
    import daskh2

    daskh2.gwas(inputs["genotypes"], f"{inputs['bed']}.pheno", path)
    Path(f"{path}.fastGWA").rename(path)


def _variants(inputs: Mapping[str, Any], most: int | None) -> pl.DataFrame:
    bim = pl.read_csv(f"{inputs['bed']}.bim", separator="\t", has_header=False, columns=[1, 4, 5])
    bim.columns = ["variant_id", "effect_allele", "other_allele"]
    return bim[np.linspace(0, len(bim) - 1, min(most or len(bim), len(bim))).astype(int)]


def _sparser(inputs: Mapping[str, Any], path: Path) -> None:
    _variants(inputs, MOST_VARIANTS).select("variant_id").write_csv(path, include_header=False)


def _weights(count: int, most: int | None, inputs: Mapping[str, Any], path: Path) -> None:
    variants, rng = _variants(inputs, most), np.random.default_rng(0)
    sets = {f"weight{index}": rng.normal(0, 0.01, len(variants)) for index in range(count)}
    variants.with_columns(**sets).write_csv(path, separator="\t", float_precision=6)


def _scored(inputs: Mapping[str, Any], folder: Path) -> None:
    """A hundred scores, a disease and ten covariates of 50,000 people times the scale."""
    rng, size = np.random.default_rng(0), round(50_000 * inputs["scale"])
    ids = pl.DataFrame({"FID": np.arange(size), "IID": np.arange(size)})
    liability = rng.standard_normal(size)
    tables = {
        "scores": {f"score{k}": liability + rng.normal(0, 3, size) for k in range(100)},
        "disease": {"disease": 1 + (liability > 1)},
        "covariates": {f"pc{k}": rng.standard_normal(size) for k in range(10)},
    }
    folder.mkdir(exist_ok=True)
    for name, columns in tables.items():
        ids.with_columns(**columns).write_csv(folder / name, separator="\t", float_precision=5)


INPUTS = {
    "association": _association,
    "sparser": _sparser,
    "one_set": partial(_weights, 1, None),
    "hundred_sets": partial(_weights, 100, MOST_VARIANTS),
    "scored": _scored,
}

_PRS = "prs {association} --panel {genotypes} --out {out} --method"
_STUDY = "--n-training 50000 --n-target 2000 --variants 60000"


def _joint(method: str, peer: str = "") -> Case:
    return Case(f"prs-{method}", f"{_PRS} {method} --extract {{sparser}}", peer)


def _score(name: str, weights: str, columns: str) -> Case:
    return Case(
        name,
        f"score {{genotypes}} {weights} --out {{out}}",
        peer=f"plink2 {{plink_input}} --score {weights} 1 2 header-read cols=scoresums "
        f"--score-col-nums {columns} --threads {{threads}} --out {{out}}",
    )


CASES = [
    Case(
        "prs-ct",
        f"{_PRS} ct",
        peer="plink1.9 --bfile {bed} --clump {association} --clump-p1 1 --clump-p2 1 "
        "--clump-r2 0.1 --clump-kb 250 --threads {threads} --out {out}",
    ),
    _joint("sblup"),
    _joint("ldpred2-grid"),
    _joint("ldpred2-auto", in_r("bigsnpr", "{association} {bed} {sparser} {out} {threads}")),
    _joint("sbayesr"),
    Case(
        "bayesr-200-sweeps",
        "bayesr {genotypes} --pheno {bed}.pheno --extract {sparser} --pcs 0 --chains 2 "
        "--burn-in 50 --sweeps 50 --out {out}",
    ),
    _score("score", "{one_set}", "4"),
    _score("score-100", "{hundred_sets}", "4-103"),
    Case(
        "evaluate-100",
        "evaluate {scored}/scores --pheno {scored}/disease --qcovar {scored}/covariates",
        shapes=SIZES,
    ),
    Case("prs-power", f"prs-power {_STUDY} --h2 0.4 --causal-fraction 0.05", shapes=SIZES),
    Case("avengeme", f"avengeme {_STUDY} --z 21,10.2,3.3 --thresholds 1e-4,0.01,1", shapes=SIZES),
]
