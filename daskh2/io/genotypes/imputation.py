"""What imputation programs leave in a VCF: dosages, and a score of each variant's quality."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

QUALITY = "variant_imputation_quality"

QUALITY_FIELDS = ("R2", "DR2", "INFO")
"""The INFO fields of Minimac, Beagle and IMPUTE."""

_DOSAGE_FIELDS = ("call_DS", "call_HDS", "call_GP")


def with_imputed(ds: xr.Dataset) -> xr.Dataset:
    """``ds`` with ``call_dosage`` and the quality score, where its VCF fields give them."""
    scores = [name for field in QUALITY_FIELDS if (name := f"variant_{field}") in ds]
    if scores and QUALITY not in ds and ds[scores[0]].dtype.kind == "f" and ds[scores[0]].size:
        values = ds[scores[0]].values
        ds[QUALITY] = ("variants", values.reshape(len(values), -1)[:, 0])
    fields = [name for name in _DOSAGE_FIELDS if name in ds and ds[name].size]
    if "call_dosage" in ds or not fields or ds[fields[0]].dtype.kind != "f":
        return ds
    import dask.array as da

    field = da.asarray(ds[fields[0]].data)
    operands = [field, "vsk"[: field.ndim]]
    if "call_genotype" in ds:
        operands += [ds.call_genotype.data, "vsp"]
    meta = np.empty((0, 0), np.float32)
    dosage = da.blockwise(_dosage, "vs", fields[0], None, *operands, concatenate=True, meta=meta)
    return ds.assign(call_dosage=(("variants", "samples"), dosage, {"imputed": 1}))


@np.errstate(invalid="ignore")  # VCF Zarr marks missing values with signalling NaNs
def _dosage(name: str, field: NDArray[Any], calls: NDArray[Any] | None = None) -> NDArray[Any]:
    """Copies of allele 1, doubled if haploid. Where the field is missing, the call stands in."""
    values = np.atleast_3d(field)
    first, second, third = (
        values[..., index] if index < values.shape[2] else np.full(field.shape[:2], np.nan, "f4")
        for index in range(3)
    )
    if name == "call_DS":
        haploid = calls is not None and (calls.shape[2] == 1 or calls[..., 1] == -2)
        # Most programs put a haploid dosage between 0 and 1, but some between 0 and 2.
        doubled = np.any(haploid & (first > 1.001), axis=1, keepdims=True)
        dosage = np.where(haploid & ~doubled, 2 * first, first)
    elif name == "call_HDS":
        dosage = first + np.where(np.isnan(second), first, second)
    else:
        dosage = np.where(np.isnan(third), 2 * second, second + 2 * third)
        total = first + second + np.nan_to_num(third)
        dosage = np.where(abs(total - 1) < 0.05, dosage / total, np.nan)  # not if phred-scaled
    if calls is not None:
        one, other = calls[..., 0], np.where(calls[..., -1] == -2, calls[..., 0], calls[..., -1])
        called = np.isnan(dosage) & (one >= 0) & (other >= 0)
        dosage = np.where(called, (one > 0).astype(np.float32) + (other > 0), dosage)
    return np.where(dosage >= 0, dosage, np.nan).astype(np.float32, copy=False)
