"""The matrix-free solver, on cohorts too large for a GRM."""

from typing import Any

from benchmarks import Case

_PLAIN = {"grm_cutoff": "none", "pcs": 0}
_HE = _PLAIN | {"method": "he", "probes": 10}
_CHROMOSOMES = {"partition": "chromosome"}


def _case(name: str, shape: str, options: dict[str, Any], memory: str = "8GB", **rest: Any) -> Case:
    flags = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in options.items())
    return Case(
        name,
        f"h2 {{genotypes}} --pheno {{bed}}.pheno {flags} --memory {memory}",
        shapes=(shape,),
        **rest,
    )


CASES = [
    _case("free-reml", "cohort", _PLAIN, baseline=("bolt --reml", 774)),
    _case("free-reml-22", "cohort", _PLAIN | _CHROMOSOMES),
    Case("free-blup", "blup {genotypes} --pheno {bed}.pheno --out {out}", shapes=("cohort",)),
    _case("free-he", "biobank", _HE, "2GB", baseline=("GENIE", 65)),
    _case("free-he-chromosomes", "biobank", _HE | _CHROMOSOMES, "2GB"),
    _case("free-he-pruned", "biobank", _HE | {"grm_cutoff": "auto"}),
    _case("free-he-pcs", "biobank", _HE | {"pcs": 10}),
    _case("free-reml-biobank", "biobank", _PLAIN),
    _case("free-reml-chromosomes", "biobank", _PLAIN | _CHROMOSOMES),
]
