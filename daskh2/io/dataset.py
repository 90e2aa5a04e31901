"""The genotype Dataset: sgkit's variables, with pedigree and map beside them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import xarray as xr
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io import text_variables
from daskh2.io.chromosomes import canonical
from daskh2.io.samples import Samples
from daskh2.io.sources import View, genotype_variable, with_view
from daskh2.io.text_variables import text_columns, text_variable

Array = NDArray[Any]

MALE, FEMALE = 1, 2
NO_ID = {"", "."}
QC_SUMMARY = "daskh2_qc"
"""The attribute in which cleaned genotypes carry, as JSON, what quality control found."""


def describe(
    *, source: str, contig_id: Sequence[str], **columns: Array | pl.Series | pl.DataFrame
) -> xr.Dataset:
    """A Dataset without genotypes, from values named ``variant_*`` and ``sample_*``.

    Text may be given as polars columns; ``variant_allele`` has a column for each allele.
    """

    def variable(name: str, values: Array | pl.Series | pl.DataFrame) -> xr.Variable:
        dims = (name.split("_")[0] + "s", "alleles")[: len(values.shape)]
        if isinstance(values, np.ndarray):
            # fastpath: xarray would otherwise pass every array of strings through pandas.
            return xr.Variable(dims, values, fastpath=True)
        return text_variable(dims, pl.DataFrame(values))

    columns["contig_id"] = np.array(contig_id, object)
    ds = xr.Dataset({name: variable(name, values) for name, values in columns.items()})
    ds.encoding["source"] = source
    return ds


def check(ds: xr.Dataset) -> None:
    """Refuse a Dataset that lacks what every analysis needs."""
    name = genotype_variable(ds)
    dims = ("variants", "samples", "ploidy")[: 3 if name == "call_genotype" else 2]
    if ds[name].dims != dims:
        raise InputError(f"{source_of(ds)}: {name} lies on {ds[name].dims}, not on {dims}.")
    if name == "call_genotype" and ds.sizes["ploidy"] > 2:
        raise InputError(
            f"{source_of(ds)} has ploidy {ds.sizes['ploidy']}; at most 2 is supported."
        )
    needed = ("sample_id", "variant_contig", "variant_position", "variant_allele", "contig_id")
    if absent := [variable for variable in needed if variable not in ds]:
        raise InputError(f"{source_of(ds)} lacks {', '.join(absent)}.")
    if empty := [dim for dim in dims[:2] if not ds.sizes[dim]]:
        raise InputError(f"{source_of(ds)} has no {empty[0]}.")
    ids = samples(ds)
    if len(set(ids.individual)) < len(ids):
        (pair, count), *_ = Counter(ids.pairs()).most_common(1)
        if count > 1:
            rows = [row + 1 for row, each in enumerate(ids.pairs()) if each == pair]
            raise InputError(
                f"{source_of(ds)}: samples {rows[0]:,} and {rows[1]:,} are both called '{pair[1]}'."
            )


def source_of(ds: xr.Dataset) -> str:
    """What to call a Dataset in a message."""
    return str(ds.encoding.get("source", "the Dataset"))


def strings(ds: xr.Dataset, name: str) -> NDArray[np.object_]:
    """A text variable as Python strings, however it is stored."""
    return text_variables.strings(ds.variables[name])


def samples(ds: xr.Dataset) -> Samples:
    families = list(strings(ds, "sample_family_id")) if "sample_family_id" in ds else None
    return Samples.of(list(strings(ds, "sample_id")), families, source=source_of(ds))


def variant_ids(ds: xr.Dataset) -> pl.Series:
    """A unique name for each variant: its ID, or its key if the ID is absent or shared.

    A variant that repeats an earlier one's key as well has ``_2``, ``_3`` and so on appended.
    """
    ids = given_ids(ds)
    unusable = ids.is_in(NO_ID)
    if ids.hash().n_unique() < len(ids):  # far quicker than comparing the text
        unusable |= ids.is_duplicated()
    if not unusable.any():
        return ids
    name = pl.col("name")
    repeat = pl.int_range(1, pl.len() + 1).over(name, order_by="unusable")
    return (
        pl.DataFrame({"name": variant_keys(ds).zip_with(unusable, ids), "unusable": unusable})
        .select(
            variant_id=pl.when(repeat > 1).then(pl.format("{}_{}", name, repeat)).otherwise(name)
        )
        .to_series()
    )


def given_ids(ds: xr.Dataset) -> pl.Series:
    """The variants' IDs as the source has them."""
    if "variant_id" not in ds:
        return pl.repeat(".", ds.sizes["variants"], eager=True).alias("variant_id")
    return text_columns(ds.variables["variant_id"]).to_series().fill_null(".").alias("variant_id")


def chromosome_names(ds: xr.Dataset) -> pl.Series:
    """Each variant's chromosome, as the source spells it."""
    return text_columns(ds.variables["contig_id"]).to_series().gather(ds.variant_contig.values)


def alleles(ds: xr.Dataset) -> pl.DataFrame:
    """A column for each allele, from allele 0; empty where a variant has fewer."""
    return text_columns(ds.variables["variant_allele"]).fill_null("")


def variant_keys(ds: xr.Dataset, swapped: bool = False) -> pl.Series:
    """``chromosome:position:allele0:allele1``."""
    names = pl.Series([canonical(name) for name in strings(ds, "contig_id")])
    place = names.gather(ds.variant_contig.values), pl.Series(ds.variant_position.values)
    pair = alleles(ds).get_columns()[:2][:: -1 if swapped else 1]
    return pl.select(pl.concat_str(*map(pl.lit, (*place, *pair)), separator=":")).to_series()


def multiallelic(ds: xr.Dataset) -> NDArray[np.bool_]:
    """Which variants have more than two alleles."""
    found = np.zeros(ds.sizes["variants"], bool)
    for other in text_columns(ds.variables["variant_allele"][:, 2:]):
        found |= ~other.fill_null("").is_in(NO_ID).to_numpy()
    return found


def sexes(ds: xr.Dataset) -> NDArray[np.int8]:
    """1 for a male, 2 for a female and 0 if unknown."""
    given = ds.sample_sex.values if "sample_sex" in ds else np.zeros(ds.sizes["samples"])
    return np.where((given == MALE) | (given == FEMALE), given, 0).astype(np.int8)


def parent_ids(ds: xr.Dataset) -> list[NDArray[np.object_]]:
    """The IDs of each sample's father and mother, ``"0"`` if unknown."""
    unknown = {"", ".", "NA", "nan", "None", "<NA>"}
    columns = (
        map(str, strings(ds, name)) if name in ds else ["0"] * ds.sizes["samples"]
        for name in ("sample_paternal_id", "sample_maternal_id")
    )
    return [np.array(["0" if it in unknown else it for it in ids], object) for ids in columns]


def contigs(chromosome: pl.Series) -> dict[str, Any]:
    """``contig_id`` and ``variant_contig``. Spellings of one chromosome take the first of them."""
    spellings = chromosome.unique(maintain_order=True).to_list()
    first: dict[str, tuple[int, str]] = {}
    index = [first.setdefault(canonical(each), (len(first), each))[0] for each in spellings]
    contig = chromosome.replace_strict(spellings, index, return_dtype=pl.Int32)
    return {"contig_id": [name for _, name in first.values()], "variant_contig": contig.to_numpy()}


def allele_table(lists: pl.Series) -> pl.DataFrame:
    """``variant_allele`` from each variant's list of alleles, filled out with empty strings."""
    width = max(2, int(lists.list.len().to_numpy().max()))
    columns = {str(index): lists.list.get(index, null_on_oob=True) for index in range(width)}
    return pl.DataFrame(columns).fill_null("")


def with_shortcut(ds: xr.Dataset, view: View) -> xr.Dataset:
    """``ds`` as it is, noting that ``view`` holds its calls without phase or third alleles."""
    ds.encoding["shortcut"] = (ds.call_genotype.data.name, view)
    return ds


def for_analysis(ds: xr.Dataset) -> xr.Dataset:
    """``ds`` on the view that `with_shortcut` noted, unless its calls have changed since."""
    name, view = ds.encoding.get("shortcut", ("", None))
    if getattr(ds[genotype_variable(ds)].data, "name", None) != name:
        return ds
    return with_view(ds.drop_vars("call_genotype_phased", errors="ignore"), view)
