"""Genomic relationship matrices."""

from dataclasses import replace
from typing import Any

import xarray as xr

from daskh2.errors import InputError
from daskh2.io.atomic import StrPath, require_disk
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.relatedness.grm import is_store_name
from daskh2.io.relatedness.grm_dataset import open_grm_store, to_dataset
from daskh2.io.relatedness.grm_writers import GctaWriter, ZarrWriter
from daskh2.io.resume import resumable
from daskh2.io.zarr2 import check_replaceable
from daskh2.messages import log
from daskh2.model import Model
from daskh2.protocols.cohort import Cohort, fingerprint, load_cohort
from daskh2.protocols.heritability.relationships import cohort_bands, cohort_grms, grm_bytes
from daskh2.protocols.models import Models, split_model_options


def grm(
    genotypes: Genotypes,
    out: StrPath | None = None,
    *,
    model: str | Model = "gcta",
    dominance: bool = False,
    dc: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> xr.Dataset:
    """The genomic relationship matrix, or one for each component of a model.

    Every entry is within 2e-5 of the formula in float64 (relative, above 1).

    Parameters
    ----------
    genotypes
        Whatever `open_genotypes` takes.
    out
        A prefix for GCTA's binary files, or a Zarr store if it ends in ``.zarr``. The matrices are
        then written as they are computed, and need not fit in memory. A run that
        was killed resumes.
    model
        A name such as ``"greml-ms"`` or ``"ldak-thin"``, or a `Model` of the variants that `select`
        keeps with the same filters.
    dominance
        Code genotypes for dominance, in place of additive effects.
    dc
        With ``chr="X"``: 1 for full dosage compensation, 0 for none. By default the sexes have equal
        variance.
    overwrite
        Replace an earlier Zarr store.
    **options
        The filters of `select`, and the options of `Models`, such as ``alpha`` or ``partition``.

    Returns
    -------
    The samples and variants used, with ``stat_genomic_relationship`` on ``samples_0`` and
    ``samples_1``, after ``components`` if there are several.
    """
    if out is not None and is_store_name(out):
        check_replaceable(out, overwrite)
    elif out is not None and "://" in str(out):
        raise InputError(f"{out} cannot be written: a GRM at a URL must be a store, NAME.zarr.")
    model_options, filters = split_model_options(model, options)
    cohort = load_cohort(genotypes, **filters)
    model = Models(cohort, genotypes, **model_options).resolve(model)
    if dominance:
        model = replace(model, coding="dominance")
    if dc is not None and "X" not in cohort.chromosome:
        raise InputError("--dc applies to the X chromosome; give --chr X.")
    if out is None:
        matrices = to_dataset(cohort_grms(cohort, model, dc=dc))
    else:
        matrices = _write(cohort, model, dc, out, overwrite)
    earlier = [dim for dim in ("components", "samples_0", "samples_1") if dim in cohort.ds.dims]
    return cohort.ds.drop_dims(earlier).assign(matrices.variables).set_coords(matrices.coords)


def _write(
    cohort: Cohort, model: Model, dc: int | None, out: StrPath, overwrite: bool
) -> xr.Dataset:
    samples, kind = cohort.samples, ZarrWriter if is_store_name(out) else GctaWriter
    with resumable(out, lambda: [fingerprint(cohort), model, dc]) as workspace:
        if not workspace.is_kept:
            require_disk(out, workspace.folder, 2 * grm_bytes(len(samples), len(model.names)))
        writer = kind(workspace.folder, samples, model.names, model.sizes().tolist())
        counted, held, start = writer.with_counts, writer.held, writer.first_row
        for band in cohort_bands(cohort, model, dc=dc, with_counts=counted, held=held, start=start):
            writer.append(*band)
            if band.rows.stop < len(samples):
                workspace.keep()
            del band
        if isinstance(writer, ZarrWriter):
            writer.publish(out, overwrite)
            log.info(f"Wrote {out}.")
            return open_grm_store(out)
        grms = writer.publish(out)
    files = (
        f"{out}.mgrm and the {len(grms)} GRMs that it lists" if len(grms) > 1 else f"{out}.grm.*"
    )
    log.info(f"Wrote {files}.")
    return to_dataset(grms)
