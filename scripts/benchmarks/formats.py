"""Reading, converting and simulating genotypes."""

import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import SIZES, Case, Recipe


def _exported(source: str, share: float, options: str) -> Recipe:
    """What PLINK 2 writes of the first variants of a cohort, as text and BGEN take much room."""

    def export(inputs: Mapping[str, Any], prefix: Path) -> None:
        flag, table = ("--bfile", "bim") if source == "bed" else ("--pfile", "pvar")
        with Path(f"{inputs[source]}.{table}").open() as lines:
            names = [next(lines).split()[1] for _ in range(int(share * inputs["variants"]))]
        Path(f"{prefix}.ids").write_text("\n".join(names))
        program = ["plink2", flag, inputs[source], "--extract", f"{prefix}.ids", "--silent"]
        subprocess.run([*program, *options.split(), "--out", prefix], check=True)

    return export


INPUTS = {
    "pgen": _exported("bed", 1, "--make-pgen"),
    "vcf": _exported("bed", 0.1, "--export vcf bgz"),
    "imputed_vcf": _exported("imputed", 0.1, "--export vcf bgz vcf-dosage=DS-force"),
    "bgen": _exported("imputed", 1, "--export bgen-1.2 bits=8 ref-first"),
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
        peer=_PLINK2 + "--vcf {imputed_vcf}.vcf.gz dosage=DS --make-pgen",
        shapes=("small", "dosages"),
    ),
    Case("simulate", "simulate {out} --samples {samples} --variants {variants}"),
]
