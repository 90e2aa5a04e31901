"""The scan of many annotations, each added in turn to one baseline (Finucane et al. 2018)."""

from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from daskh2.errors import InputError
from daskh2.estimators import ldsc as estimator
from daskh2.estimators.block_regression import Array
from daskh2.estimators.ldsc import Settings
from daskh2.estimators.score_regression import Design
from daskh2.io.atomic import StrPath
from daskh2.io.chromosomes import ChromosomeList
from daskh2.io.summary.ldsc import DECIMALS, SCORES, find_files, require_files
from daskh2.io.text import read_lines
from daskh2.messages import log, progress
from daskh2.protocols.summary.gwas_traits import Trait
from daskh2.protocols.summary.ld_reference import Reference, read_beside

Listed = list[tuple[str, list[Path]]]


@dataclass(kw_only=True)
class CellType:
    """What one annotation adds to the baseline model, per variant and on the trait's scale."""

    trait: str
    name: str
    coefficient: float
    se: float
    p_value: float
    """One-sided, against a coefficient that is not positive."""
    flags: list[str] = field(default_factory=list)

    def row(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "flags"}


def read_cell_types(path: StrPath, chromosomes: ChromosomeList | None) -> Listed:
    """Each line's name and prefixes, which may be relative to the list's own folder."""
    found = []
    for line in read_lines(path):
        name, *rest = line.split(maxsplit=1)
        if not rest:
            raise InputError(f"{path}: '{line}' is not a name followed by LD-score prefixes.")
        prefixes = [prefix.strip() for prefix in rest[0].split(",")]
        folder = Path() if find_files(prefixes[0], SCORES, chromosomes) else Path(path).parent
        found.append((name, [folder / prefix for prefix in prefixes]))
        for prefix in found[-1][1]:
            require_files(prefix, SCORES, chromosomes)
    if not found:
        raise InputError(f"{path} lists no cell types.")
    return found


def scan_cell_types(
    listed: Listed,
    traits: list[Trait],
    settings: list[Settings],
    reference: Reference,
    chromosomes: ChromosomeList | None,
    all_variants: bool,
) -> list[CellType]:
    """Each trait's cell types, in order of P."""
    for flag in reference.flags:
        log.warning(flag)
    found = []
    with progress("Cell types", len(listed)) as advance:
        for name, prefixes in listed:
            sets = [
                read_beside(each, reference.variants, chromosomes, all_variants)
                for each in prefixes
            ]
            found += [_cell_type(name, sets, reference, *each) for each in zip(traits, settings)]
            advance()
    return sorted(found, key=lambda record: (record.trait, record.p_value))


def _cell_type(
    name: str,
    sets: list[tuple[list[str], Array, Array]],
    reference: Reference,
    trait: Trait,
    settings: Settings,
) -> CellType:
    """The coefficient of the first of ``sets``; the others are its controls."""
    rows = trait.rows
    names = [name] + [f"{name} control"] * (sum(len(each[0]) for each in sets) - 1)
    scores = np.empty((len(names) + len(reference.names), len(rows)))
    for score, into in zip(chain(*(each[1] for each in sets), reference.design.scores), scores):
        into[:] = score[rows]
    counts = np.concatenate([each[2] for each in sets] + [reference.design.counts])
    design = Design(scores, reference.design.overcounting[rows], counts)
    design.refuse_collinear(names + reference.names, DECIMALS, settings.intercept is None)
    regression = estimator.heritability(design, trait.z[rows], trait.n[rows], settings)
    tau = regression.coefficient(0) * trait.scale_factor
    return CellType(
        trait=trait.name,
        name=name,
        coefficient=tau.value,
        se=tau.se,
        p_value=tau.p_above,
        flags=[*trait.flags, *reference.flags],
    )
