"""Who is whose parent, and pedigrees for formats that hold none."""

from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from daskh2.io import dataset
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes import plink
from daskh2.io.samples import Samples
from daskh2.messages import log


def parent_rows(ds: xr.Dataset) -> NDArray[np.intp]:
    """Samples by two: the rows of the father and the mother, or -1 for one who is not there.

    A parent is sought in the child's family. Herd books often give each animal a family of its
    own, so an individual ID that only one sample has is found in any family, unless the families
    reuse IDs.
    """
    samples = dataset.samples(ds)
    in_family = {pair: row for row, pair in enumerate(samples.pairs())}
    anywhere = {name: row for row, name in enumerate(samples.individual)}
    if len(anywhere) < len(samples):
        anywhere = {}
    rows = np.array(
        [
            [
                -1 if parent == "0" else in_family.get((family, parent), anywhere.get(parent, -1))
                for family, parent in zip(samples.family, parents)
            ]
            for parents in dataset.parent_ids(ds)
        ]
    ).T
    return np.where(rows == np.arange(len(rows))[:, None], -1, rows)


def with_pedigree(ds: xr.Dataset, fam: StrPath) -> xr.Dataset:
    """``ds`` with the families, parents and sexes of a ``.fam`` file, joined by ID.

    Samples called ``FID_IID``, as PLINK names them in a VCF, get their two IDs back.
    """
    table = plink.read_fam(str(fam))
    given = plink.pedigree_variables(table, *table.columns[:5])
    listed = Samples(given["sample_family_id"], given["sample_id"], table.path)
    own = dataset.samples(ds)
    joined = np.array([f"{family}_{name}" for family, name in listed.pairs()], object)
    if not set(own.individual) & set(listed.individual) and set(own.individual) & set(joined):
        listed = replace(listed, family=joined, individual=joined)
    rows = own.match(listed)
    if absent := np.count_nonzero(rows < 0):
        log.warning(f"{absent:,} samples are not in {fam}; they stay as they were.")
    father, mother = dataset.parent_ids(ds)
    before = {
        "sample_id": own.individual,
        "sample_family_id": own.family,
        "sample_paternal_id": father,
        "sample_maternal_id": mother,
        "sample_sex": dataset.sexes(ds),
    }
    after = {name: np.where(rows < 0, old, given[name][rows]) for name, old in before.items()}
    return ds.assign(
        {name: xr.Variable("samples", new, fastpath=True) for name, new in after.items()}
    )
