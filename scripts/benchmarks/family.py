"""Moments, several traits and BLUP."""

from benchmarks import Case

CASES = [
    Case("he", "he --grm {grm} --pheno {bed}.pheno"),
    Case("he-20-grms", "he --mgrm {bins}.mgrm --pheno {bed}.pheno"),
    Case(
        "bivariate",
        "bivariate --grm {grm} --pheno {bed}.pheno",
        baseline=("GCTA, estimated as eight inversions of twice the width", 8 * 8 * 1.4),
    ),
    Case(
        "blup",
        "blup {genotypes} --pheno {bed}.pheno --out {out}",
        baseline=("GCTA's GRM and REML alone", 85 + 14.5),
    ),
]
