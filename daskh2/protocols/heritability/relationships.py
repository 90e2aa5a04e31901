"""A cohort's GRMs: for any of its samples, and with the X chromosome coded by sex."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, hstack

from daskh2 import runtime
from daskh2.errors import InputError
from daskh2.io.samples import Samples
from daskh2.io.sources import Index, subset
from daskh2.io.triangle import Grm, triangle_size
from daskh2.messages import log
from daskh2.model import Model, Vector
from daskh2.protocols.cohort import Cohort
from daskh2.reductions.counts import count_variants
from daskh2.reductions.grm import Band, grm_bands

_MALE_SCALES = {None: 0.5**0.5, 0: 0.5, 1: 1.0}
"""What a male's X genotype, coded 0 or 2, is multiplied by under each model of dosage compensation."""


def cohort_grms(
    cohort: Cohort,
    model: Model,
    rows: Index | None = None,
    *,
    dc: int | None = None,
    held: float = 0,
) -> list[Grm]:
    """The model's GRMs in memory; the arguments are those of `cohort_bands`."""
    samples = cohort.samples if rows is None else cohort.samples[rows]
    held += grm_bytes(len(samples), len(model.names))
    job = f"Holding {len(model.names)} GRM(s) of {len(samples):,} samples"
    runtime.require_memory(held, job, "write them to files with --out")
    return _gather(cohort_bands(cohort, model, rows, dc=dc, held=held), model, samples)


def grm_bytes(n_samples: int, n_grms: int = 1) -> int:
    return 4 * n_grms * triangle_size(n_samples)


def cohort_bands(
    cohort: Cohort,
    model: Model,
    rows: Index | None = None,
    *,
    dc: int | None = None,
    with_counts: bool = False,
    held: float = 0,
    start: int = 0,
) -> Iterator[Band]:
    """The model's GRMs for the samples at ``rows``, with the allele frequencies of the whole cohort.

    A component that lies on X gives the sexes equal variance, or with ``dc`` 1 or 0 has full or no
    dosage compensation.
    """
    ds, counts, coding = cohort.ds, cohort.counts, x_coding(cohort, model, dc)
    frequency, scale = coding.frequency, coding.scale[slice(None) if rows is None else rows]
    if rows is not None and len(rows) < ds.sizes["samples"]:
        ds = subset(ds, samples=rows)
        counts = count_variants(ds)
    for band in grm_bands(
        ds, counts, model, frequency=frequency, with_counts=with_counts, held=held, start=start
    ):
        for component in np.flatnonzero(coding.on_x).tolist():
            for row, entries in band.each_row(component):
                entries *= scale[row] * scale[: row + 1]
        yield band
        del band


class XCoding(NamedTuple):
    on_x: NDArray[np.bool_]
    """Which components lie on X."""
    frequency: Vector
    scale: NDArray[np.float32]
    """What multiplies each sample's genotypes in those components."""


def x_coding(cohort: Cohort, model: Model, dc: int | None) -> XCoding:
    if dc not in _MALE_SCALES:
        raise InputError(f"--dc must be 0 or 1, not {dc}.")
    on_x, frequency = _x_components(cohort, model), cohort.counts.frequency
    scale = np.ones(cohort.ds.sizes["samples"], np.float32)
    if on_x.any():
        male, x = _males(cohort), cohort.chromosome == "X"
        frequency[x], scale[male] = _x_frequency(cohort.take(x), male), _MALE_SCALES[dc]
    return XCoding(on_x, frequency, scale)


def kinship_model(cohort: Cohort) -> Model:
    """GCTA's model, which tells who is related; without X, unless there is nothing else."""
    x = cohort.chromosome == "X"
    return Model.uniform(len(x)).partitioned(np.where(x & ~x.all(), -1, 0), ["all"])


def x_apart(cohort: Cohort, model: Model) -> Model:
    """The model with any X variants that share components with others moved to one of their own."""
    on_x = _x_sizes(cohort, model)
    if not np.any((on_x > 0) & (on_x < model.sizes())):
        return model
    x = (cohort.chromosome == "X")[:, None]
    members = hstack([model.members * ~x, csc_array(x * (model.members.sum(axis=1) > 0)[:, None])])
    apart = replace(model, names=(*model.names, "X"), members=csc_array(members, dtype=float))
    return apart.only(apart.sizes() > 0)


def _x_sizes(cohort: Cohort, model: Model) -> NDArray[np.int64]:
    return replace(model, weights=model.weights * (cohort.chromosome == "X")).sizes()


def _gather(bands: Iterable[Band], model: Model, samples: Samples) -> list[Grm]:
    triangles: list[NDArray[np.float32]] = []
    for band in bands:
        if len(band.rows) == len(samples):
            triangles = band.values
            break
        triangles = triangles or [
            np.empty(triangle_size(len(samples)), np.float32) for _ in band.values
        ]
        for triangle, values in zip(triangles, band.values):
            triangle[band.entries] = values
    sizes = model.sizes().tolist()
    return [
        Grm(name, samples, part, size) for name, part, size in zip(model.names, triangles, sizes)
    ]


def _x_components(cohort: Cohort, model: Model) -> NDArray[np.bool_]:
    on_x = _x_sizes(cohort, model)
    if len(mixed := np.flatnonzero((on_x > 0) & (on_x < model.sizes()))):
        raise InputError(
            f"Component '{model.names[mixed[0]]}' mixes X with other chromosomes, but males have one "
            "X. Give X a GRM of its own, with --chr X."
        )
    if on_x.any() and model.coding == "dominance":
        raise InputError("Males have no dominance on X; a dominance GRM takes autosomes only.")
    return on_x > 0


def _males(cohort: Cohort) -> NDArray[np.bool_]:
    ds = cohort.ds
    sex = ds.sample_sex.values if "sample_sex" in ds else np.zeros(ds.sizes["samples"])
    unknown = ~np.isin(sex, (1, 2))
    if unknown.all():
        raise InputError(f"A GRM on X needs the samples' sex, which {cohort.samples.source} lacks.")
    if unknown.any():
        log.warning(f"{unknown.sum():,} samples of unknown sex count as female on X.")
    return sex == 1


def _x_frequency(x: Cohort, male: NDArray[np.bool_]) -> Vector:
    """Allele frequencies in which a male's doubled call counts once."""
    if not male.any():
        return x.counts.frequency
    males = count_variants(subset(x.ds, samples=male))
    return (x.counts.total - males.total / 2) / (2 * x.counts.called - males.called)
