"""From the arguments that name GRMs and traits to matrices and values on the same samples."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from daskh2.errors import InputError
from daskh2.io.atomic import StrPath
from daskh2.io.relatedness.grm import is_gcta_prefix, read_gcta
from daskh2.io.samples import SampleList, choose_samples, drop
from daskh2.io.text import read_lines
from daskh2.io.traits.phenotypes import (
    Trait,
    TraitOptions,
    load_traits,
)
from daskh2.io.traits.sample_data import SampleData
from daskh2.io.triangle import Grm
from daskh2.protocols.heritability.adjustments import without_uncalled

GrmSource = Any
"""A GCTA prefix, a `Grm`, a Zarr store of GRMs, or an xarray object."""


def load_study(
    grm: GrmSource | None,
    mgrm: StrPath | Sequence[GrmSource] | None,
    pheno: SampleData,
    keep: SampleList | None = None,
    remove: SampleList | None = None,
    **options: Unpack[TraitOptions],
) -> tuple[list[Grm], list[Trait]]:
    """GRMs and traits on the same samples. Those not chosen stay in the GRMs, without values."""
    if pheno is None:
        raise InputError("Give the traits as --pheno.")
    lost: dict[str, list[str]] = {}
    grms = load_grms(grm, mgrm, lost)
    chosen, dropped = choose_samples(grms[0].samples, keep, remove)
    traits = load_traits(grms[0].samples, pheno, chosen=(chosen, lost | dropped), **options)
    return grms, without_uncalled(traits, grms)


def load_grms(
    grm: GrmSource | None = None,
    mgrm: StrPath | Sequence[GrmSource] | None = None,
    dropped: dict[str, list[str]] | None = None,
) -> list[Grm]:
    """Open GRMs, on the samples that all of them have. Those lost are added to ``dropped``."""
    if (grm is None) == (mgrm is None):
        raise InputError("Give either --grm or --mgrm.")
    sources = _listed(mgrm) if isinstance(mgrm, str | os.PathLike) else mgrm
    if mgrm is None:
        sources = grm if isinstance(grm, list | tuple) else [grm]
    grms = [each for source in sources or () for each in _open(source)]
    if not grms:
        raise InputError(f"--mgrm {mgrm} lists no GRM.")
    if len({each.name for each in grms}) < len(grms):
        grms = [replace(each, name=f"{k}:{each.name}") for k, each in enumerate(grms, 1)]
    samples = grms[0].samples
    rows = np.array([samples.match(each.samples) for each in grms])
    shared = np.all(rows >= 0, axis=0)
    if not shared.any():
        raise InputError("No sample is in all of the GRMs.")
    drop({} if dropped is None else dropped, "not in every GRM", samples[~shared])
    return [each.subset(places[shared]) for each, places in zip(grms, rows)]


def _open(source: GrmSource) -> list[Grm]:
    if isinstance(source, Grm):
        return [source]
    if isinstance(source, str | os.PathLike) and is_gcta_prefix(source):
        return [read_gcta(source)]
    from daskh2.io.relatedness.grm_dataset import to_grms

    return to_grms(source)


def _listed(path: StrPath) -> list[StrPath]:
    """The GRMs in a list file: where GCTA would look, or beside the list."""
    if not Path(path).exists() and Path(f"{path}.mgrm").exists():
        path = f"{path}.mgrm"
    found: list[StrPath] = []
    for line in (Path(text.strip("\"'")) for text in read_lines(path)):
        places = [line, Path(path).parent / line]
        # `grm` writes PREFIX.1, PREFIX.2... beside PREFIX.mgrm, and they move with it.
        if Path(path).name == f"{line.stem}.mgrm" and _exists(own := Path(path).parent / line.name):
            places = [own]
        existing = {each.resolve(): each for each in places if _exists(each)}
        if len(existing) > 1:
            raise InputError(f"{path} lists {line}, which is both here and beside the list.")
        found.append(next(iter(existing.values()), line))
    return found


def _exists(source: Path) -> bool:
    return source.exists() or Path(f"{source}.grm.bin").exists()
