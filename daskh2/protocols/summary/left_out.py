"""The variants that the user, or the default, leaves out of a regression."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError, examples
from daskh2.io.atomic import StrPath
from daskh2.io.regions import RegionList, inside, looks_human, read_regions
from daskh2.io.summary.sumstats import Mask, Sumstats
from daskh2.io.variants import LOCUS, has, read_ids, with_loci


class LeftOut:
    KEYS = ("extract", "exclude", "exclude_regions", "build", "keep_mhc")

    def __init__(
        self,
        extract: StrPath | Sequence[str] | None,
        exclude: StrPath | Sequence[str] | None,
        exclude_regions: RegionList | None,
        build: str | None,
        keep_mhc: bool | None,
    ) -> None:
        self.extract = None if extract is None else read_ids(extract)
        self.exclude = None if exclude is None else read_ids(exclude)
        self.regions = read_regions(exclude_regions or [], build)
        self.keep_mhc = keep_mhc

    def apply(self, gwas: Sumstats, reference: pl.DataFrame) -> Sumstats:
        rows = gwas.variants["row"]

        def listed(ids: pl.Series) -> pl.Series:
            names = (gwas.variants["variant_id"], reference["variant_id"][rows])
            return names[0].is_in(ids.implode()) | names[1].is_in(ids.implode())

        reasons: dict[str, Mask] = {}
        if self.extract is not None:
            reasons["not in --extract"] = ~listed(self.extract)
        if self.exclude is not None:
            reasons["in --exclude"] = excluded = listed(self.exclude)
            if len(self.exclude) and not excluded.any():
                gwas = gwas.flagged(
                    f"It has no variant of --exclude ({examples(self.exclude[:4])})."
                )
        reference = with_loci(reference)
        own = not has(reference, *LOCUS)
        loci = with_loci(gwas.variants) if own else reference
        if not has(loci, *LOCUS):
            if len(self.regions):
                raise InputError(
                    f"Neither {gwas.path} nor the LD reference has positions, so regions cannot be "
                    "found. List their variants for --exclude instead."
                )
            if not self.keep_mhc:
                gwas = gwas.flagged(
                    "Without positions the MHC cannot be found. In human data, list its variants "
                    "for --exclude, or use a GWAS file that has positions."
                )
            return gwas.without(reasons)

        def within(regions: pl.DataFrame) -> NDArray[np.bool_]:
            found = inside(regions, loci["chromosome"], loci["position"])
            return found if own else found[rows.to_numpy()]

        if len(self.regions):
            reasons["in --exclude-regions"] = within(self.regions)
        if not self.keep_mhc and looks_human(loci):
            reasons["in the MHC"] = within(read_regions("mhc"))
        return gwas.without(reasons)
