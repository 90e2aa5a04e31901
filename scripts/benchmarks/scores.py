"""Polygenic scores."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import Case


def _association(inputs: Mapping[str, Any], path: Path) -> None:
    import daskh2

    daskh2.gwas(inputs["bed"], f"{inputs['bed']}.pheno", path)
    Path(f"{path}.fastGWA").rename(path)


def _hundred_sets(inputs: Mapping[str, Any], path: Path) -> None:
    bim = pl.read_csv(f"{inputs['bed']}.bim", separator="\t", has_header=False)
    values = np.random.default_rng(0).normal(0, 0.01, (len(bim), 100))
    table = pl.DataFrame(
        {"variant_id": bim[:, 1], "effect_allele": bim[:, 4], "other_allele": bim[:, 5]}
    )
    sets = pl.DataFrame(values, [f"weight{index}" for index in range(100)], orient="row")
    table.hstack(sets).write_csv(path, separator="\t", float_precision=6)


INPUTS = {"association": _association, "hundred_sets": _hundred_sets}


def _prs(method: str, peer: str = "") -> Case:
    return Case(
        f"prs-{method}",
        f"prs {{association}} --panel {{genotypes}} --method {method} --out {{out}}",
        peer=peer,
        shapes=()
        if method == "ct"
        else ("small", "usual", "cohort"),  # the others hold too much LD
    )


CASES = [
    _prs(
        "ct",
        "plink1.9 --bfile {bed} --clump {association} --clump-p1 1 --clump-p2 1 --clump-r2 0.1 "
        "--clump-kb 250 --threads {threads} --out {out}",
    ),
    _prs("sblup"),
    _prs("ldpred2-auto"),
    Case(
        "score-100",
        "score {genotypes} {hundred_sets} --out {out}",
        peer="plink2 {plink_input} --score {hundred_sets} 1 2 header-read cols=scoresums "
        "--score-col-nums 4-103 --threads {threads} --out {out}",
    ),
]
