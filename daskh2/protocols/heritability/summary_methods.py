"""LDSC and SumHer among the methods of `daskh2.h2`, with the cohort as their LD panel."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from daskh2.errors import InputError
from daskh2.io import dataset
from daskh2.io.atomic import StrPath, path_list
from daskh2.messages import quiet
from daskh2.protocols.heritability.study import Study
from daskh2.protocols.ld.ldscore import WINDOW, ldscore
from daskh2.protocols.ld.tagging import tagging
from daskh2.protocols.summary.gwas_traits import PerTrait, per_trait
from daskh2.protocols.summary.ldsc import ldsc
from daskh2.protocols.summary.sumher import sumher
from daskh2.results import Heritability


@dataclass(frozen=True)
class Summaries:
    """The arguments of `daskh2.h2` that concern summary statistics."""

    sumstats: StrPath | Sequence[StrPath]
    ld: StrPath | None
    tagging: StrPath | None
    prevalence: float | None
    sample_prevalence: PerTrait

    def fit(self, method: str, study: Study, sex_chr: Any) -> list[Heritability]:
        """A record for each trait, from its own file, by the method's defaults."""
        paths, traits = path_list(self.sumstats), study.traits
        if len(paths) != len(traits):
            raise InputError(
                f"--sumstats needs one file for each trait, in their order: {len(traits)}, not "
                f"{len(paths)}."
            )
        for path in paths:
            if "://" not in str(path) and not Path(path).exists():
                raise InputError(f"{path} does not exist.")
        fractions = per_trait("sample_prevalence", self.sample_prevalence, len(paths), shared=False)
        key, given = ("ld", self.ld) if method == "ldsc" else ("tagging", self.tagging)
        estimate: Any = ldsc if method == "ldsc" else sumher
        records = []
        with tempfile.TemporaryDirectory(prefix="daskh2-") as folder:
            reference = given or _reference(method, study, sex_chr, Path(folder, "ldak-thin"))
            for path, trait, fraction in zip(paths, traits, fractions):
                prevalence = self.prevalence if trait.binary else None
                (record,) = estimate(
                    path, prevalence=prevalence, sample_prevalence=fraction, **{key: reference}
                )
                record.trait, record.details[key] = trait.name, given
                if not given:
                    panel = dataset.source_of(study.cohort.ds)
                    record.details |= {"ld_panel": panel, "ld_window": str(WINDOW)}
                records.append(record)
        return records


def _reference(method: str, study: Study, sex_chr: Any, prefix: Path) -> StrPath:
    """Write the LD scores, or the LDAK-Thin tagging, of the cohort's variants."""
    with quiet():
        write = ldscore if method == "ldsc" else tagging
        write(study.cohort.ds, out=prefix, sex_chr=sex_chr)
    return prefix if method == "ldsc" else f"{prefix}.tagging"
