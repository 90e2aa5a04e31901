"""Principal components as a Dataset, and as the files .eigenvec, .eigenval and .loadings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
import xarray as xr
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io.atomic import StrPath, atomic
from daskh2.io.samples import Samples
from daskh2.io.table_writer import write_draft
from daskh2.io.tables import read_table
from daskh2.io.variants import ALLELES, LOCUS, variants_of

_NAMING = ("variant_id", *LOCUS, *ALLELES)
_VARIABLES = {name: "variant_" + name.removeprefix("variant_") for name in (*_NAMING, "frequency")}


def scores_dataset(
    samples: Samples, scores: NDArray[np.float64], names: Sequence[str]
) -> xr.Dataset:
    variables = {
        "sample_family_id": ("samples", samples.family),
        "sample_id": ("samples", samples.individual),
        "sample_pc": (("samples", "components"), scores),
    }
    return xr.Dataset(variables, coords={"components": list(names)})


def with_loadings(
    ds: xr.Dataset, variants: pl.DataFrame, loadings: NDArray[np.float64]
) -> xr.Dataset:
    columns = {
        variable: ("variants", variants[name].to_numpy()) for name, variable in _VARIABLES.items()
    }
    return ds.assign(columns).assign(variant_loading=(("variants", "components"), loadings))


def read_loadings(source: StrPath | xr.Dataset) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A table of variants with their ``frequency``, and one with a column for each component."""
    if isinstance(source, xr.Dataset):
        if "variant_loading" not in source:
            raise InputError("The Dataset has no loadings; give the one that daskh2.pca returned.")
        columns = {name: source[variable].values.tolist() for name, variable in _VARIABLES.items()}
        return pl.DataFrame(columns), _by_component(source.variant_loading)
    named = f"{source}.loadings"
    table = read_table(named if Path(named).is_file() and not Path(source).is_file() else source)
    variants = variants_of(table, **{name: table.require(name) for name in _NAMING})
    frequency = table.matrix([table.require("frequency")])[:, 0]
    if len(wrong := np.flatnonzero((frequency <= 0) | (frequency >= 1))):
        raise table.error(wrong[0], "the frequency is not between 0 and 1")
    table.require("PC1")
    names = [name for name in table.columns if name.upper().startswith("PC")]
    return variants.with_columns(frequency=frequency), pl.DataFrame(
        table.matrix(names), names, orient="row"
    )


def write_pca(prefix: StrPath, ds: xr.Dataset) -> None:
    """Write the samples' components and, if ``ds`` has them, eigenvalues and loadings."""
    ids = {"FID": ds.sample_family_id.values.tolist(), "IID": ds.sample_id.values.tolist()}
    tables = {"eigenvec": pl.DataFrame(ids).hstack(_by_component(ds.sample_pc))}
    if "eigenvalue" in ds:
        tables["eigenval"] = pl.DataFrame(ds.eigenvalue.values)
        tables["loadings"] = pl.DataFrame.hstack(*read_loadings(ds))
    with atomic(*(f"{prefix}.{ending}" for ending in tables)) as drafts:
        for draft, (ending, table) in zip(drafts, tables.items()):
            write_draft(draft, table.cast({pl.Float64: pl.Float32}), header=ending != "eigenval")


def _by_component(array: xr.DataArray) -> pl.DataFrame:
    return pl.DataFrame(array.values, array.components.values.tolist(), orient="row")
