"""Reading, converting and simulating genotypes."""

import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import SIZES, Case, Recipe


def _exported(source: str, options: str) -> Recipe:
    """What PLINK 2 writes of a cohort."""

    def export(inputs: Mapping[str, Any], prefix: Path) -> None:
        program = ["plink2", "--bfile" if source == "bed" else "--pfile", inputs[source]]
        subprocess.run([*program, *options.split(), "--silent", "--out", prefix], check=True)

    return export


# A VCF has one chromosome: text is large, and bio2zarr takes no more without an index.
INPUTS = {
    "pgen": _exported("bed", "--make-pgen"),
    "vcf": _exported("bed", "--chr 1 --export vcf bgz"),
    "imputed_vcf": _exported("imputed", "--chr 1 --export vcf bgz vcf-dosage=DS-force"),
    "bgen": _exported("imputed", "--export bgen-1.2 bits=8 ref-first"),
}

_PLINK2 = "plink2 --threads {threads} --out {out} "

CASES = [
    Case(
        "convert",
        "convert {genotypes} {out}.zarr",
        peer="plink2zarr convert -p {threads} {bed} {out}.zarr",
    ),
    Case("convert-to-bed", "convert {genotypes} {out}.bed", _PLINK2 + "{plink_input} --make-bed"),
    Case(
        "convert-pgen",
        "convert {pgen} {out}.bed",
        peer=_PLINK2 + "--pfile {pgen} --make-bed",
        shapes=SIZES,
    ),
    Case(
        "convert-bgen",
        "convert {bgen} {out}.bed",
        peer=_PLINK2 + "--bgen {bgen}.bgen ref-first --sample {bgen}.sample --make-bed",
        shapes=("small", "dosages"),
    ),
    Case(
        "convert-vcf",
        "convert {vcf} {out}.zarr",
        peer="vcf2zarr convert -p {threads} {vcf}.vcf.gz {out}.zarr",
        shapes=SIZES,
    ),
    Case(
        "convert-vcf-to-bed",
        "convert {vcf} {out}.bed",
        peer=_PLINK2 + "--vcf {vcf}.vcf.gz --make-bed",
        shapes=SIZES,
    ),
    Case(
        "convert-imputed-vcf",
        "convert {imputed_vcf} {out}.zarr",
        peer="vcf2zarr convert -p {threads} {imputed_vcf}.vcf.gz {out}.zarr",
        shapes=("small", "dosages"),
    ),
    Case("simulate", "simulate {out} --samples {samples} --variants {variants}"),
]
