"""A Dataset's variants as the table that io/variants.py describes."""

import numpy as np
import polars as pl
import xarray as xr
from numpy.typing import NDArray

from daskh2.io import chromosomes, dataset

VARIANT_BYTES = 400
"""What a variant's names take in a Dataset and in a table of them."""


def variant_table(ds: xr.Dataset, chromosome: NDArray[np.object_] | None = None) -> pl.DataFrame:
    """The effect allele is the one that dosages count.

    Unless each variant's ``chromosome`` is given, the contigs' names alone identify it.
    """
    contig = ds.variant_contig.values
    names = np.array(chromosomes.identities(dataset.strings(ds, "contig_id")), object)
    if chromosome is not None:
        names[contig] = chromosome
    other, effect = dataset.alleles(ds)[:, :2]
    return pl.DataFrame(
        {
            "variant_id": dataset.variant_ids(ds),
            "chromosome": pl.Series(names.tolist()).gather(contig),
            "position": pl.Series(ds.variant_position.values, dtype=pl.Int64),
            "effect_allele": effect,
            "other_allele": other,
        }
    )
