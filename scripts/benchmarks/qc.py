"""Quality control: the statistics alone, and all of it with PCA and the cleaned store."""

from benchmarks import Case

INPUTS: dict[str, str] = {}

CASES = [
    Case(
        "qc-statistics",
        "qc {genotypes} --ancestry-sd 0",
        peer="plink2 {plink_input} --missing --freq --hardy --het --threads {threads} --out {out}",
    ),
    Case("qc", "qc {genotypes} --out {out}.zarr"),
]
