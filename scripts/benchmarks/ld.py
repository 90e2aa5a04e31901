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


def _region(inputs: Mapping[str, Any], path: Path) -> None:
    """The IDs of the first variants: usually 2,000, and so many that their pairs go with the scale."""
    count = round(2000 * inputs["scale"] ** 0.5)
    np.savetxt(path, np.loadtxt(f"{inputs['bed']}.bim", str, usecols=1, max_rows=count), "%s")


INPUTS = {"annotations": _annotations, "ld_region": _region}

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
    Case(
        "ld-matrix",
        "ld-matrix {genotypes} --extract {ld_region} --out {out}",
        peer="plink1.9 --bfile {bed} --extract {ld_region} --r square --threads {threads} --out {out}",
    ),
    Case("ld-store", "ld-store {genotypes} --out {out}.zarr"),
]
