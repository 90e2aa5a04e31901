"""Genotypes from one format to another."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Unpack

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from daskh2.errors import InputError
from daskh2.io import dataset
from daskh2.io.atomic import StrPath, require_disk
from daskh2.io.genotypes.formats import Genotypes, open_genotypes, source_files
from daskh2.io.genotypes.pedigree import with_pedigree
from daskh2.io.genotypes.plink_writer import BedWriter, fileset, plink_writer
from daskh2.io.genotypes.registry import FORMATS
from daskh2.io.genotypes.store_writer import StoreWriter, row_size, store_writer
from daskh2.io.sources import subset, view_of
from daskh2.io.zarr2 import check_replaceable
from daskh2.messages import log
from daskh2.protocols.cohort import MULTIALLELIC, Filters, filtered, survivors
from daskh2.reductions.blocks import blocks, variant_bytes
from daskh2.reductions.scheduling import compute, require_task_memory, task, workers
from daskh2.runtime import require_memory

HARD_CALL_THRESHOLD = 0.1

_ENCODING_BYTES = 32 << 20
_BYTES_PER_VARIANT = 160
"""Of the descriptions, as they are read and as they are written."""


def convert(
    genotypes: Genotypes,
    out: StrPath,
    *,
    overwrite: bool = False,
    fam: StrPath | None = None,
    hard_call_threshold: float = HARD_CALL_THRESHOLD,
    **filters: Unpack[Filters],
) -> None:
    """Write genotypes as a VCF Zarr store or, if ``out`` ends in ``.bed``, as a PLINK fileset.

    Blocks of variants are streamed, and the output appears only when it is whole. A store keeps
    phase, further alleles and every other field of the source. A PLINK fileset holds unphased
    calls of two alleles: sites with more are left out and counted.

    Parameters
    ----------
    genotypes
        Whatever `open_genotypes` takes.
    overwrite
        Replace an earlier store or fileset. Nothing else, and never the source, is replaced.
    fam
        A ``.fam`` file from which to take families, parents and sexes, which VCF does not hold.
    hard_call_threshold
        In PLINK output a dosage becomes the nearest call, or missing if it is further from it.
    **filters
        As in `select`, but only those given apply: by default everything is written.
    """
    if not 0 <= hard_call_threshold <= 0.5:
        raise InputError("--hard-call-threshold must be between 0 and 0.5.")
    with opened_for(genotypes, out, overwrite, filters) as ds:
        described = ds if fam is None else with_pedigree(ds, fam)
        write_genotypes(filtered(described, filters), out, hard_call_threshold)


@contextmanager
def opened_for(
    genotypes: Genotypes, out: StrPath, overwrite: bool, filters: Filters
) -> Iterator[xr.Dataset]:
    """Open genotypes, once it is clear that ``out`` may be written from them."""
    _check_output(out, overwrite, source_files(genotypes))
    # A VCF's temporary copy is as large as the output, for which there must be room anyway.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=_folder(out)) as scratch:
        yield open_genotypes(
            genotypes,
            allow_absent_chunks=filters.get("allow_absent_chunks", False),
            every_field=not _is_plink(out),
            scratch=Path(scratch),
        )


def write_genotypes(
    ds: xr.Dataset, out: StrPath, hard_call_threshold: float = HARD_CALL_THRESHOLD
) -> None:
    """Write a Dataset that `opened_for` gave, or part of one."""
    if _is_plink(out):
        ds = dataset.for_analysis(ds)
    if _is_plink(out) or "call_genotype" not in ds:
        reasons = {MULTIALLELIC: dataset.multiallelic(ds)}
        ds = subset(ds, variants=survivors(dataset.source_of(ds), reasons, {}))
    require_memory(
        _BYTES_PER_VARIANT * ds.sizes["variants"], f"Writing {out}", "give fewer variants"
    )
    if folder := _folder(out):
        require_disk(out, folder, ds.sizes["variants"] * ds.sizes["samples"] / 4)
    if _is_plink(out):
        with plink_writer(ds, out, hard_call_threshold) as bed:
            uncertain = sum(compute(_block_writes(ds, bed, out), "Writing genotypes"))
        if uncertain:
            log.info(
                f"{uncertain:,} dosages were further than {hard_call_threshold} from a call, and "
                "are written as missing; --hard-call-threshold changes this."
            )
    else:
        with store_writer(ds, out) as (store, checksums):
            writes = {"genotypes": _block_writes(ds, store, out)} if view_of(ds) else {}
            writes |= {name: _strip_writes(ds[name], store, out) for name in store.copied}
            for name, tasks in writes.items():
                for written in compute(tasks, f"Writing {name}"):
                    checksums.update(written)
    log.info(f"Wrote {out}: {ds.sizes['samples']:,} samples and {ds.sizes['variants']:,} variants.")


def _block_writes(ds: xr.Dataset, writer: BedWriter | StoreWriter, out: StrPath) -> list[Delayed]:
    n_variants, step = ds.sizes["variants"], writer.rows_per_block
    _require_room(3 * step * variant_bytes(ds), out)
    groups = np.split(np.arange(n_variants), range(step, n_variants, step))
    return [task(writer.write, rows[0], block) for rows, block in zip(groups, blocks(ds, groups))]


def _strip_writes(field: xr.DataArray, writer: StoreWriter, out: StrPath) -> list[Delayed]:
    step = writer.rows_per_block
    held = max(field.chunks[0]) if field.chunks else 0
    _require_room((held + 2 * step) * row_size(field), out)
    chunks = (step, *(-1,) * (field.ndim - 1))
    array = field.data if field.chunks else da.from_array(field.values, chunks, name=False)
    strips = array.rechunk(chunks).to_delayed().ravel()
    return [task(writer.write_strip, field.name, step * i, strip) for i, strip in enumerate(strips)]


def _require_room(per_task: int, out: StrPath) -> None:
    needed = workers() * (per_task + _ENCODING_BYTES)
    require_task_memory(0, needed, f"Writing {out}", "lower --threads")


def _folder(out: StrPath) -> Path | None:
    """The nearest folder above a local output that exists."""
    return None if "://" in str(out) else next(filter(Path.exists, Path(out).resolve().parents))


def _is_plink(out: StrPath) -> bool:
    return str(out).endswith(".bed")


def _check_output(out: StrPath, overwrite: bool, sources: list[str]) -> None:
    others = (".zip", *(end for form in FORMATS for end in form.suffixes + form.companions))
    if str(out).endswith(others) and ("://" in str(out) or not _is_plink(out)):
        raise InputError(f"{out} cannot be written: give a store (.zarr) or a local .bed file.")
    if "://" not in str(out):
        for target in (
            path.resolve() for path in (fileset(out) if _is_plink(out) else [Path(out)])
        ):
            for source in filter(Path.exists, map(Path, sources)):
                if source.is_relative_to(target) or target.is_relative_to(source):
                    raise InputError(f"Writing {out} would alter its source, {source}.")
    if not _is_plink(out):
        check_replaceable(out, overwrite)
    elif not overwrite and (present := [path for path in fileset(out) if path.exists()]):
        raise InputError(f"{present[0]} exists already. Give --overwrite to replace it.")
