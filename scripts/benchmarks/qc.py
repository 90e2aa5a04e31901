"""Quality control: the statistics alone, and all of it with PCA and the cleaned store; traits."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import SIZES, Case


def _raw_traits(inputs: Mapping[str, Any], path: Path) -> None:
    """Twenty skewed traits, usually of 100,000 samples."""
    size = round(100_000 * inputs["scale"])
    ids = "S" + pl.int_range(size, eager=True).cast(pl.String)
    values = pl.from_numpy(np.random.default_rng(1).lognormal(0, 0.4, (size, 20)).round(4))
    pl.DataFrame({"#FID": ids, "IID": ids}).hstack(values).write_csv(path, separator="\t")


INPUTS = {"raw_traits": _raw_traits}

CASES = [
    Case(
        "qc-statistics",
        "qc {genotypes} --ancestry-sd 0 --mind 1 --geno 1",
        peer="plink2 {plink_input} --missing --freq --hardy --het --threads {threads} --out {out}",
    ),
    Case("qc", "qc {genotypes} --out {out}.zarr"),
    Case(
        "pheno",
        "pheno {raw_traits} --transform rank-normal --out {out}",
        peer="plink2 --psam {raw_traits} --quantile-normalize --make-just-psam --threads {threads} "
        "--out {out}",
        shapes=SIZES,
    ),
]
