"""Where LD comes from: genotypes, or correlations stored beforehand."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.band import Stops, stops_within
from daskh2.errors import InputError
from daskh2.io import chromosomes, dataset
from daskh2.io.genotypes.formats import Genotypes, open_genotypes
from daskh2.io.sources import Index
from daskh2.io.variants import take
from daskh2.messages import log
from daskh2.protocols.cohort import Cohort
from daskh2.protocols.variant_table import variant_table
from daskh2.reductions import ld

Unit = Literal["kb", "cm", "variants"]

ROUNDING = 1e-9
"""How far r2 may be from a threshold and still count as equal to it."""


@dataclass(frozen=True)
class Window:
    """Variants of one chromosome are partners if they are at most ``size`` apart."""

    size: float
    unit: Unit = "kb"

    def __post_init__(self) -> None:
        if not self.size > 0:
            raise InputError(f"A window must be wider than 0, not {self}.")

    def __str__(self) -> str:
        return f"{self.size:,g} {self.unit.replace('cm', 'cM')}"

    def unless(self, kb: float | None, cm: float | None, variants: int | None) -> "Window":
        """This window, unless the user gave one."""
        sizes: dict[Unit, float | None] = {"kb": kb, "cm": cm, "variants": variants}
        given = [Window(size, unit) for unit, size in sizes.items() if size is not None]
        if len(given) > 1:
            raise InputError(f"Give one window, not {' and '.join(map(str, given))}.")
        return given[0] if given else self


@dataclass(frozen=True)
class VariantList:
    """Variants in the genome's order. Indexing gives a column as an array."""

    variants: pl.DataFrame

    def __len__(self) -> int:
        return len(self.variants)

    def __getitem__(self, column: str) -> NDArray[Any]:
        if column not in self._arrays:
            self._arrays[column] = self.variants[column].to_numpy()
        return self._arrays[column]

    def table(self, *names: str) -> pl.DataFrame:
        """Some of the columns."""
        return self.variants[names]

    @cached_property
    def chromosome_edges(self) -> Stops:
        """Where each chromosome begins; lastly, the number of variants."""
        return np.cumsum([0, *self.variants["chromosome"].rle().struct.field("len")])

    @cached_property
    def _arrays(self) -> dict[str, NDArray[Any]]:
        return {}


@dataclass(frozen=True)
class LDSource(VariantList):
    """Variants in the genome's order, and the signed correlations of their effect alleles.

    ``variants`` has the columns of `variant_table`, and ``cm``, ``frequency`` (of the effect allele),
    ``maf``, ``variance`` (of the dosage, with missing calls at the mean), ``call_rate``, and ``row``:
    the variant's place in the cohort or store.
    """

    correlations: ld.Correlations
    n_samples: int
    name: str
    stored_window: Window | None = None
    """For stored LD, the window beyond which correlations read as zero."""

    @classmethod
    def of(cls, cohort: Cohort) -> "LDSource":
        """A cohort's variants, but for those in which every sample is alike."""
        ds, counts, n_samples = cohort.ds, cohort.counts, cohort.ds.sizes["samples"]
        if n_samples < 3:
            raise InputError(f"LD cannot be measured in {n_samples} samples; it needs at least 3.")
        rows = np.arange(ds.sizes["variants"])
        variance = counts.spread / n_samples
        variants = variant_table(ds, cohort.chromosome).with_columns(
            cm=ds.variant_cm.values if "variant_cm" in ds else np.zeros(len(rows)),
            frequency=counts.frequency,
            maf=counts.maf,
            variance=variance,
            call_rate=counts.called / n_samples,
            row=rows,
        )
        order = _genome_order(variants)
        if not len(order := order[variance[order] > 1e-12]):
            raise InputError(f"No variant of {dataset.source_of(ds)} differs between samples.")
        if constant := len(rows) - len(order):
            log.info(f"Left out {constant:,} variants: the same genotype in every sample.")
        return cls(variants, ld.FromGenotypes(ds, rows), n_samples, dataset.source_of(ds))._at(
            order
        )

    def take(self, variants: NDArray[Any]) -> "LDSource":
        """The source at a mask or at rising positions."""
        rows = np.arange(len(self))[variants]
        if np.any(np.diff(rows) <= 0):
            raise InputError("The variants taken from a source of LD must stay in their order.")
        return self._at(rows)

    def _at(self, rows: Index) -> "LDSource":
        if np.array_equal(rows, np.arange(len(self))):
            return self
        return replace(
            self, variants=take(self.variants, rows), correlations=self.correlations.take(rows)
        )

    def stops(self, window: Window) -> Stops:
        """For each variant, the first variant beyond its window."""
        sizes = np.diff(self.chromosome_edges)
        chromosome = np.repeat(np.arange(len(sizes)), sizes)
        distance = round(1000 * window.size, 6) if window.unit == "kb" else window.size
        stops = stops_within(chromosome, self.places(window.unit), float(distance))
        self._warn_unless_known(self.correlations, stops)
        return stops

    def matrix(self, variants: Index) -> NDArray[np.float64]:
        """The dense correlation matrix of the variants at these positions, in this order."""
        rows, back = np.unique(variants, return_inverse=True)
        if not len(rows):
            return np.empty((0, 0))
        chosen = self.correlations.take(rows)
        self._warn_unless_known(chosen, np.full(len(rows), len(rows)))
        matrix = ld.dense(chosen, len(rows))
        return matrix if np.array_equal(rows, variants) else matrix[np.ix_(back, back)]

    def clump(self, order: Index, stops: Stops, r2: float) -> Stops:
        """Let each unclaimed variant in ``order`` claim its partners with an r2 above ``r2``.

        Gives each variant's claimant: itself if it had its turn, or -1 if nothing claimed it.
        """
        return ld.clump(self.correlations, stops, order, r2 + ROUNDING)

    def spread(self, values: NDArray[Any], size: int, fill: float = 0) -> NDArray[Any]:
        """A value for each of the ``size`` variants of the cohort, in the cohort's order."""
        whole = np.full(size, fill, values.dtype)
        whole[self["row"]] = values
        return whole

    @property
    def beyond_window(self) -> str:
        """The warning for those who ask a store for more than it holds."""
        return (
            f"{self.name} holds LD only within {self.stored_window}; variants further apart are "
            "taken as uncorrelated."
        )

    def _warn_unless_known(self, correlations: ld.Correlations, stops: Stops) -> None:
        if not correlations.covers(stops):
            log.warning(self.beyond_window)

    def places(self, unit: Unit) -> NDArray[np.float64]:
        """Where each variant lies on its chromosome: in base pairs, cM or variants."""
        if unit == "variants":
            return np.arange(len(self), dtype=float)
        places = np.nan_to_num(self["cm" if unit == "cm" else "position"].astype(float))
        what, remedy = ("cM", "kb") if unit == "cm" else ("base-pair", "variants")
        for start, end in pairwise(self.chromosome_edges.tolist()):
            chromosome, ids = self.variants[start, "chromosome"], self.variants["variant_id"]
            if end - start > 1 and not places[start:end].any():
                raise InputError(
                    f"{self.name} has no {what} positions on chromosome {chromosome}: all are 0. "
                    f"Add them, or give --window-{remedy}."
                )
            if len(falls := start + np.flatnonzero(np.diff(places[start:end]) < 0)):
                raise InputError(
                    f"{self.name}: the {what} position falls from {ids[int(falls[0])]} to "
                    f"{ids[int(falls[0]) + 1]} on chromosome {chromosome}. Mend the map, or give "
                    f"--window-{remedy}."
                )
        return places


def unfiltered_variants(genotypes: Genotypes) -> pl.DataFrame:
    """Every variant, in the order in which the genotypes hold them."""
    return variant_table(open_genotypes(genotypes, allow_absent_chunks=True, every_field=False))


def _genome_order(variants: pl.DataFrame) -> Index:
    """By chromosome and position, then by what else is known, so that input order plays no part."""
    lengths, runs = variants["chromosome"].rle().struct.unnest()
    in_order = pl.Enum(sorted(runs.unique(), key=chromosomes.sort_key))
    chromosome = np.repeat(runs.cast(in_order).to_physical().cast(pl.Int64), lengths)
    position = variants["position"].to_numpy()
    locus = chromosome * (np.ptp(position) + 1) + position
    order = np.argsort(locus, kind="stable")
    same = np.diff(locus[order]) == 0
    tied = np.flatnonzero(np.pad(same, (0, 1)) | np.pad(same, (1, 0)))
    keys = variants[order[tied]].with_columns(locus=locus[order[tied]])
    order[tied] = keys.sort("locus", "cm", "variant_id", "maf", "row", nulls_last=True)["row"]
    return order
