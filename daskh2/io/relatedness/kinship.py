"""Tables of related pairs: KING's and PLINK 2's, and GCTA's sparse GRM."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io.atomic import StrPath
from daskh2.io.relatedness.grm import read_grm_ids
from daskh2.io.samples import Samples, samples_of
from daskh2.io.tables import read_table


class Kinship(NamedTuple):
    """Pairs of ``samples``, by position."""

    samples: Samples
    first: NDArray[np.intp]
    second: NDArray[np.intp]
    relatedness: NDArray[np.float64]
    """On the scale of a GRM, which is twice the kinship coefficient."""

    def among(self, samples: Samples) -> "Kinship":
        """The pairs of two different ``samples``, each once, with the later one first."""
        places = self.samples.rows_in(samples)
        if len(places) and not np.any(places >= 0):
            samples.match(self.samples)  # says why
        second, first = np.sort([places[self.first], places[self.second]], axis=0)
        kept = np.flatnonzero((second >= 0) & (first > second))
        kept = kept[np.argsort(-self.relatedness[kept])]
        kept = kept[np.unique(first[kept] * len(samples) + second[kept], return_index=True)[1]]
        return Kinship(samples, first[kept], second[kept], self.relatedness[kept])


def read_kinship(path: StrPath) -> Kinship:
    """Read a table with a header, or ``PREFIX.grm.sp`` with ``PREFIX.grm.id``."""
    if not Path(path).is_file() and Path(f"{path}.grm.sp").is_file():
        path = f"{path}.grm.sp"
    if (name := str(path).removesuffix(".gz")).endswith(".grm.sp"):
        return _read_sparse(path, read_grm_ids(name.removesuffix("sp") + "id"))
    table = read_table(path)
    kinship = table.numbers(table.require("KINSHIP"))
    if len(odd := np.flatnonzero(kinship > 0.6)):
        raise table.error(odd[0], f"{kinship[odd[0]]:g} is no kinship coefficient; twins have 0.5")
    keys: dict[tuple[str, str], int] = {}
    ends = []
    for side in "12":
        columns = table.find(f"FID{side}", "FID"), table.require(f"ID{side}", f"IID{side}")
        pairs = samples_of(table, *columns, unique=False).pairs()
        ends.append(np.array([keys.setdefault(key, len(keys)) for key in pairs], np.intp))
    samples = Samples.of([key[1] for key in keys], [key[0] for key in keys], source=table.path)
    return Kinship(samples, ends[0], ends[1], 2 * kinship)


def _read_sparse(path: StrPath, samples: Samples) -> Kinship:
    """Each row has two positions, from 0, and an entry."""
    table = read_table(path, header=False, width=3)
    if len(table.columns) != 3:
        raise InputError(f"{table.path} must have three columns, as GCTA's sparse GRM has.")
    values = table.matrix(table.columns)
    if len(odd := np.flatnonzero(~np.isin(values[:, :2], np.arange(len(samples))).all(axis=1))):
        cause = f"the {len(samples):,} samples of {samples.source} are numbered from 0"
        raise table.error(odd[0], f"no such sample; {cause}")
    first, second = values[:, :2].T.astype(np.intp)
    return Kinship(samples, first, second, values[:, 2])
