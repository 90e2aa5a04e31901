"""LD scores, thinning, weights and stored LD."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import Case


def _annotations(inputs: Mapping[str, Any], path: Path) -> None:
    """A hundred annotations: the base, and stretches of 20 variants that cover a tenth each."""
    from daskh2.io.table_writer import write_table
    from daskh2.io.tables import read_table

    chromosome, name, cm, position, *_ = read_table(f"{inputs['bed']}.bim", header=False).cells
    marks = np.random.default_rng(1).random((len(name) // 20 + 1, 100)) < [1] + [0.1] * 99
    values = pl.from_numpy(marks.astype(np.int8).repeat(20, axis=0)[: len(name)])
    table = pl.DataFrame({"CHR": chromosome, "BP": position, "SNP": name, "CM": cm})
    write_table(f"{path}.annot.gz", table.hstack(values))


INPUTS = {"annotations": _annotations}

_TAGGING = ("LDAK --calc-tagging", 20)

CASES = [
    Case("ldscore", "ldscore {genotypes} --window-kb 1000 --out {out}", baseline=_TAGGING),
    Case(
        "ldscore-annotations",
        "ldscore {genotypes} --window-kb 1000 --annot {annotations} --out {out}",
    ),
    Case(
        "tagging",
        "tagging {genotypes} --model ldak-thin --out {out}",
        baseline=("LDAK --thin and --calc-tagging", 13 + 20),
    ),
    Case(
        "gcta-ldscore",
        "gcta-ldscore {genotypes} --out {out}",
        baseline=("GCTA --ld-score-region", 74),
    ),
    Case("thin", "thin {genotypes} --out {out}", baseline=("LDAK", 13)),
    Case("ldak-weights", "ldak-weights {genotypes} --out {out}", baseline=("LDAK", 191)),
    Case(
        "ld-prune",
        "ld-prune {genotypes} --out {out}",
        peer="plink2 {plink_input} --indep-pairwise 1000kb 0.2 --threads {threads} --out {out}",
    ),
    Case("ld-store", "ld-store {genotypes} --out {out}.zarr"),
]
