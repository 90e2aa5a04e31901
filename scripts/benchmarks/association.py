"""Principal components and association tests."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import Case


def _noise(columns: int, binary: bool, inputs: Mapping[str, Any], path: Path) -> None:
    """Random values for each sample."""
    ids = np.loadtxt(f"{inputs['bed']}.fam", str, usecols=(0, 1))
    values = np.random.default_rng([columns, binary]).standard_normal((len(ids), columns))
    cells = 1 + (values > 0.5) if binary else values.round(5)
    header = " ".join(["FID", "IID", *(f"{path.name}{index}" for index in range(columns))])
    np.savetxt(path, np.hstack([ids, cells.astype(str)]), "%s", header=header, comments="")


INPUTS = {
    "ten_covariates": partial(_noise, 10, False),
    "one_trait": partial(_noise, 1, False),
    "twenty_traits": partial(_noise, 20, False),
    "disease": partial(_noise, 1, True),
    "components": "pca {genotypes} --out {components}",
}


def _gwas(name: str, pheno: str) -> Case:
    return Case(
        name,
        f"gwas {{genotypes}} --pheno {pheno} --mpheno all --qcovar {{ten_covariates}} --out {{out}}",
        peer=f"plink2 {{plink_input}} --pheno {pheno} --covar {{ten_covariates}} --glm hide-covar "
        "--threads {threads} --out {out}",
    )


CASES = [
    Case(
        "pca",
        "pca {genotypes} --out {out}",
        peer="plink2 {plink_input} --pca approx --threads {threads} --out {out}",
    ),
    Case(
        "project",
        "project {genotypes} --loadings {components}.loadings --out {out}",
        peer="plink2 {plink_input} --score {components}.loadings 1 4 header-read center "
        "--score-col-nums 7-16 --threads {threads} --out {out}",
    ),
    _gwas("gwas", "{one_trait}"),
    _gwas("gwas-20-traits", "{twenty_traits}"),
    _gwas("gwas-logistic", "{disease}"),
]
