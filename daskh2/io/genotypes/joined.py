"""Several files of the same samples, such as one per chromosome, as one Dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import dask.array as da
import numpy as np
import polars as pl
import xarray as xr

from daskh2.errors import InputError, examples
from daskh2.io import dataset, packed
from daskh2.io.genotypes.imputation import QUALITY
from daskh2.io.packed import Block
from daskh2.io.sources import Index, View, genotype_variable, view_of, with_view
from daskh2.messages import log


@dataclass(frozen=True)
class Joined:
    """Views, one after another. If any has dosages, the calls of the others become dosages."""

    views: tuple[View, ...]

    @property
    def n_samples(self) -> int:
        return self.views[0].shape[1]

    @property
    def has_dosages(self) -> bool:
        return any(view.source.has_dosages for view in self.views)

    @property
    def is_quick(self) -> bool:
        return all(view.source.is_quick for view in self.views)

    def read(self, rows: Index) -> Block:
        width = self.n_samples if self.has_dosages else packed.row_bytes(self.n_samples)
        block = np.empty((len(rows), width), np.float32 if self.has_dosages else np.uint8)
        starts = np.cumsum([0, *(len(view.rows) for view in self.views)])
        owner = np.searchsorted(starts, rows, "right") - 1
        for index in np.unique(owner):
            part = self.views[index].narrow(rows[owner == index] - starts[index]).read()
            block[owner == index] = (
                packed.dosages(part, self.n_samples) if self.has_dosages else part
            )
        return block


def join(parts: Sequence[xr.Dataset]) -> xr.Dataset:
    """The variants of ``parts`` in turn, with the variables that all of them have alike."""
    if len(parts) == 1:
        return parts[0]
    for part in parts:
        dataset.check(part)
    first = dataset.samples(parts[0]).pairs()
    for part in parts[1:]:
        if dataset.samples(part).pairs() != first:
            raise InputError(
                f"{dataset.source_of(part)} and {dataset.source_of(parts[0])} must list the same "
                "samples in the same order."
            )
    ds = _descriptions(parts)
    views = [view for part in parts if (view := view_of(dataset.for_analysis(part)))]
    if len(views) < len(parts):
        if any(genotype_variable(part) not in ds for part in parts):
            raise InputError(
                f"{dataset.source_of(parts[0])} and the others cannot be joined: they differ in "
                "ploidy, or only some have dosages."
            )
        return ds
    view = View(Joined(tuple(views)), np.arange(ds.sizes["variants"]))
    if view.source.has_dosages or all(map(view_of, parts)):
        return with_view(ds, view)
    return dataset.with_shortcut(ds, view)


def _descriptions(parts: Sequence[xr.Dataset]) -> xr.Dataset:
    chromosome = pl.concat(map(dataset.chromosome_names, parts))
    alleles = (dataset.alleles(part) for part in parts)
    numbered = (each.rename(dict(zip(each.columns, map(str, count())))) for each in alleles)
    ds = dataset.describe(
        source=dataset.source_of(parts[0]),
        variant_id=pl.concat(map(dataset.given_ids, parts)),
        variant_allele=pl.concat(numbered, how="diagonal").fill_null(""),
        **dataset.contigs(chromosome),
    )
    unlike = []
    for name in dict.fromkeys(name for part in parts for name in part.variables):
        model = next(part.variables[name] for part in parts if name in part.variables)
        if name in ds or "contigs" in model.dims or name == "region_index":
            continue
        if model.dims[:1] != ("variants",):
            ds[name] = model
            continue
        pieces: list[Any] = [_piece(part, str(name), model) for part in parts]
        sizes = (ds.sizes.get(dim, size) for dim, size in zip(model.dims[1:], model.shape[1:]))
        if {None if piece is None else piece.shape[1:] for piece in pieces} == {tuple(sizes)}:
            values = (da.concatenate if model.chunks else np.concatenate)(pieces)
            ds[name] = xr.Variable(model.dims, values, model.attrs, fastpath=True)
        elif not str(name).endswith("_mask"):
            unlike.append(name)
    if unlike:
        log.warning(f"Left out what the files do not all have alike: {examples(unlike, 20)}.")
    return ds


def _piece(part: xr.Dataset, name: str, model: xr.Variable) -> dataset.Array | None:
    """A part's values of a variable; where it has none, those that mean nothing is known."""
    if name in part:
        return part[name].data
    blank = {QUALITY: np.nan, "call_genotype_phased": False}.get(name)
    shape = (part.sizes["variants"], *model.shape[1:])
    return (
        None
        if blank is None
        else (da if model.chunks else np).full(shape, blank, dtype=model.dtype)
    )
