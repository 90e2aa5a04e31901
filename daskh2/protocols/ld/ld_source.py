"""Where LD comes from: genotypes, or correlations stored beforehand."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.band import Band, Stops, claim_neighbours, stops_within
from daskh2.errors import InputError
from daskh2.io import chromosomes, dataset
from daskh2.io.genotypes.formats import Genotypes, open_genotypes
from daskh2.io.sources import Index
from daskh2.messages import log
from daskh2.protocols.cohort import Cohort
from daskh2.protocols.variant_table import variant_table
from daskh2.reductions import ld

Unit = Literal["kb", "cm", "variants"]
Columns = dict[str, NDArray[Any]]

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


class VariantList:
    """Variants in the genome's order, as columns."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self["position"])

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.columns[column]

    @cached_property
    def variants(self) -> pl.DataFrame:
        """The columns as a table of variants."""
        return self.table(*self.columns)

    def table(self, *names: str) -> pl.DataFrame:
        """Some of the columns."""
        return pl.DataFrame(
            [pl.Series(n, self[n].tolist() if self[n].dtype == object else self[n]) for n in names]
        )

    @cached_property
    def chromosome_edges(self) -> Stops:
        """Where each chromosome begins; lastly, the number of variants."""
        return _run_edges(self["chromosome"])


@dataclass(frozen=True)
class LDSource(VariantList):
    """Variants in the genome's order, and the signed correlations of their effect alleles."""

    correlations: ld.Correlations
    columns: Columns
    """``variant_id``, ``chromosome``, ``position``, ``cm``, ``effect_allele``, ``other_allele``,
    ``frequency`` (of the effect allele), ``maf``, ``variance`` (of the dosage, with missing calls
    at the mean), ``call_rate``, and ``row``: the variant's place in the cohort or store."""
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
        alleles = dataset.strings(ds, "variant_allele")
        columns = {
            "variant_id": dataset.variant_ids(ds).to_numpy(),
            "chromosome": cohort.chromosome,
            "position": ds.variant_position.values.astype(np.int64),
            "cm": ds.variant_cm.values if "variant_cm" in ds else np.zeros(len(alleles)),
            "effect_allele": alleles[:, 1],
            "other_allele": alleles[:, 0],
            "frequency": counts.frequency,
            "maf": counts.maf,
            "variance": (counts.squares - counts.total**2 / counts.called) / n_samples,
            "call_rate": counts.called / n_samples,
            "row": np.arange(len(alleles)),
        }
        order = _genome_order(columns)
        order = order[columns["variance"][order] > 1e-12]
        if not len(order):
            raise InputError(f"No variant of {dataset.source_of(ds)} differs between samples.")
        if constant := len(alleles) - len(order):
            log.info(f"Left out {constant:,} variants: the same genotype in every sample.")
        whole = ld.FromGenotypes(ds, columns["row"])
        return cls(whole, columns, n_samples, dataset.source_of(ds))._at(order)

    def take(self, variants: NDArray[Any]) -> "LDSource":
        """The source at a mask or at rising positions."""
        rows = np.arange(len(self))[variants]
        if np.any(np.diff(rows) <= 0):
            raise InputError("The variants taken from a source of LD must stay in their order.")
        return self._at(rows)

    def _at(self, rows: Index) -> "LDSource":
        if np.array_equal(rows, np.arange(len(self))):
            return self
        columns = {name: values[rows] for name, values in self.columns.items()}
        return replace(self, correlations=self.correlations.take(rows), columns=columns)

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

    def band(self, window: Window, dtype: type[np.number[Any]] = np.float32) -> Band:
        """The correlations within a window, as floats or, to within 1.6e-5, as ``int16``."""
        return ld.band(self.correlations, self.stops(window), dtype)

    def clump(self, order: Index, stops: Stops, r2: float) -> Stops:
        """Let each unclaimed variant in ``order`` claim its partners with an r2 above ``r2``.

        Gives each variant's claimant: itself if it had its turn, or -1 if nothing claimed it.
        """
        pairs = ld.strong_pairs(self.correlations, stops, r2 + ROUNDING)
        variant, neighbour = pairs.ravel(), pairs[::-1].ravel()
        offsets = np.concatenate([[0], np.cumsum(np.bincount(variant, minlength=len(self)))])
        neighbours = neighbour[np.argsort(variant, kind="stable")]
        return claim_neighbours(np.asarray(order, np.int64), offsets, neighbours)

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
        for start, end in zip(self.chromosome_edges, self.chromosome_edges[1:]):
            chromosome, ids = self["chromosome"][start], self["variant_id"][start:end]
            if end - start > 1 and not places[start:end].any():
                raise InputError(
                    f"{self.name} has no {what} positions on chromosome {chromosome}: all are 0. "
                    f"Add them, or give --window-{remedy}."
                )
            if len(falls := np.flatnonzero(np.diff(places[start:end]) < 0)):
                raise InputError(
                    f"{self.name}: the {what} position falls from {ids[falls[0]]} to "
                    f"{ids[falls[0] + 1]} on chromosome {chromosome}. Mend the map, or give "
                    f"--window-{remedy}."
                )
        return places


def unfiltered_variants(genotypes: Genotypes) -> pl.DataFrame:
    """Every variant, in the order in which the genotypes hold them."""
    ds = open_genotypes(genotypes, allow_absent_chunks=True)
    names = np.array(chromosomes.identities(dataset.strings(ds, "contig_id")), object)
    return variant_table(ds, names[ds.variant_contig.values])


def _run_edges(values: NDArray[Any]) -> Stops:
    return np.concatenate([[0], np.flatnonzero(values[1:] != values[:-1]) + 1, [len(values)]])


def _genome_order(columns: Columns) -> Index:
    """By chromosome and position, then by what else is known, so that input order plays no part."""
    edges = _run_edges(columns["chromosome"])
    runs = columns["chromosome"][edges[:-1]]
    rank = {name: i for i, name in enumerate(sorted(set(runs), key=chromosomes.sort_key))}
    chromosome = np.repeat([rank[name] for name in runs], np.diff(edges))
    position = columns["position"] - columns["position"].min()
    locus = chromosome * (position.max() + 1) + position
    order = np.argsort(locus, kind="stable")
    same = np.diff(locus[order]) == 0
    tied = np.flatnonzero(np.pad(same, (0, 1)) | np.pad(same, (1, 0)))
    rows = order[tied]
    keys = (columns["maf"][rows], columns["variant_id"][rows].astype(str), columns["cm"][rows])
    order[tied] = rows[np.lexsort((*keys, locus[rows]))]
    return order
