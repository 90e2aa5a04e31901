"""What imputation programs leave in a VCF: dosages, and a score of each variant's quality."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io.dataset import source_of
from daskh2.io.packed import Block
from daskh2.jit import kernel

QUALITY = "variant_imputation_quality"

QUALITY_FIELDS = ("R2", "DR2", "INFO")
"""The INFO fields of Minimac, Beagle and IMPUTE."""

DOSAGE_FIELDS = {"DS": 1, "HDS": 2, "GP": 3}
"""FORMAT fields in order of preference, each with its number of values for a diploid sample."""

_MOST_DOSAGE = 2.05
"""Rounding in a file may take a dosage a little beyond 2."""


def with_imputed(ds: xr.Dataset) -> xr.Dataset:
    """``ds`` with ``call_dosage`` and the quality score, where its VCF fields give them."""
    scores = [name for field in QUALITY_FIELDS if (name := f"variant_{field}") in ds]
    if scores and QUALITY not in ds and ds[scores[0]].dtype.kind == "f" and ds[scores[0]].size:
        values = ds[scores[0]].values
        ds[QUALITY] = ("variants", values.reshape(len(values), -1)[:, 0])
    fields = [name for name in DOSAGE_FIELDS if f"call_{name}" in ds and ds[f"call_{name}"].size]
    if "call_dosage" in ds or not fields or ds[f"call_{fields[0]}"].dtype.kind != "f":
        return ds
    field = da.asarray(ds[f"call_{fields[0]}"].data)
    operands = [field, "vsk"[: field.ndim]]
    if "call_genotype" in ds:
        operands += [ds.call_genotype.data, "vsp"]
    function, meta = partial(dosages_of, source_of(ds), fields[0]), np.empty((0, 0), np.float32)
    dosage = da.blockwise(function, "vs", *operands, concatenate=True, meta=meta)
    return ds.assign(call_dosage=(("variants", "samples"), dosage, {"imputed": 1}))


def dosages_of(
    source: str, name: str, field: NDArray[Any], calls: NDArray[Any] | None = None
) -> Block:
    """Copies of allele 1, doubled if haploid. Where the field is missing, the call stands in."""
    block = np.empty(field.shape[:2], np.float32)
    calls = np.full((*block.shape, 2), -1, np.int8) if calls is None else calls
    values = np.ascontiguousarray(np.atleast_3d(field), np.float32)
    _dosages(DOSAGE_FIELDS[name], values, np.ascontiguousarray(calls, np.int8), block)
    return checked(source, block)


def checked(source: str, dosages: Block) -> Block:
    """Refuse dosages that no diploid sample can have."""
    if (most := np.fmax.reduce(dosages, axis=None, initial=0)) > _MOST_DOSAGE:
        raise InputError(f"{source} has a dosage of {most:g}: it is damaged, or not diploid.")
    return dosages


@kernel(_nrt=False)
def _dosages(width: int, field: NDArray[np.float32], calls: NDArray[np.int8], out: Block) -> None:
    """``width`` tells the field, as in `DOSAGE_FIELDS`."""
    depth, last = field.shape[2], calls.shape[2] - 1
    for variant in range(len(out)):
        values, alleles = field[variant], calls[variant]
        # Most programs put a haploid DS between 0 and 1, but some between 0 and 2.
        # A lone dot also stands for a missing diploid call, so it is haploid only beside others.
        doubled, has_haploids = False, False
        for sample in range(len(values)):
            single = (last == 0) | (alleles[sample, last] == -2)
            doubled |= single & (values[sample, 0] > 1.001)
            has_haploids |= single & (alleles[sample, 0] >= 0)
        halved = has_haploids and not doubled
        for sample in range(len(values)):
            one, other = alleles[sample, 0], alleles[sample, last]
            first = values[sample, 0]
            second = values[sample, 1] if depth > 1 else np.nan
            third = values[sample, 2] if depth > 2 else np.nan
            if width == 1:
                dosage = 2 * first if (last == 0 or other == -2) and halved else first
            elif width == 2:
                dosage = first + (first if np.isnan(second) else second)
            else:
                total = first + second + (0 if np.isnan(third) else third)
                dosage = (2 * second if np.isnan(third) else second + 2 * third) / total
                dosage = dosage if abs(total - 1) < 0.05 else np.nan  # not if phred-scaled
            other = one if other == -2 else other
            call = (one > 0) + (other > 0) if (one | other) >= 0 else np.nan
            dosage = call if np.isnan(dosage) else dosage
            out[variant, sample] = dosage if dosage >= 0 else np.nan
