"""From a PLINK fileset to h2."""

from benchmarks import Case

INPUTS = {
    "zarr": "convert {genotypes} {zarr}",
    "grm": "grm {genotypes} --out {grm}",
    "bins": "grm {genotypes} --model greml-ldms-i --out {bins}",
    "halves": "grm {genotypes} --model greml-ms --maf-bins 0,0.2,0.5 --out {halves}",
}

_PLINK2_GRM = "plink2 {plink_input} --make-grm-bin --threads {threads} --out {out}"

CASES = [
    Case("grm", "grm {genotypes} --out {out}", peer=_PLINK2_GRM),
    Case("grm-zarr", "grm {zarr} --out {out}", peer=_PLINK2_GRM),
    Case("h2", "h2 {genotypes} --pheno {bed}.pheno", baseline=("GCTA's GRM and REML", 85 + 14.5)),
    Case(
        "h2-all",
        "h2 {genotypes} --pheno {bed}.pheno --method all",
        baseline=("GCTA and LDAK", 1597),
    ),
    Case(
        "blup",
        "blup {genotypes} --pheno {bed}.pheno --out {out}",
        baseline=("GCTA's GRM and REML alone", 85 + 14.5),
    ),
    Case("demo", "demo --out {out}", shapes=("small",)),
]
