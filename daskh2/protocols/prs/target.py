"""The cohort to be scored, in which variants count even if they do not vary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import xarray as xr

from daskh2.errors import InputError, examples
from daskh2.io import dataset
from daskh2.io.chromosomes import identities
from daskh2.io.genotypes.formats import Genotypes, open_genotypes
from daskh2.io.samples import SampleList, Samples
from daskh2.io.sources import subset
from daskh2.io.summary.alleles import Match, match_variants
from daskh2.io.summary.sumstats import tally
from daskh2.io.summary.weights import Weights
from daskh2.io.variants import ALLELES, has
from daskh2.kernels.products import Matrix
from daskh2.protocols.cohort import sample_filters
from daskh2.protocols.prs.records import Score
from daskh2.protocols.variant_table import variant_table
from daskh2.reductions.scores import weighted_dosages

LEAST_OVERLAP = 0.5


@dataclass(frozen=True)
class Target:
    ds: xr.Dataset
    variants: pl.DataFrame
    """An allele that the cohort does not name, as happens where nobody has it, is null."""
    unfiltered: Samples

    @classmethod
    def open(
        cls,
        genotypes: Genotypes,
        keep: SampleList | None = None,
        remove: SampleList | None = None,
        allow_absent_chunks: bool = False,
    ) -> "Target":
        ds = dataset.for_analysis(
            open_genotypes(genotypes, allow_absent_chunks=allow_absent_chunks)
        )
        everyone = dataset.samples(ds)
        chosen, _ = sample_filters(everyone, {"keep": keep, "remove": remove})
        ds = subset(ds, variants=~dataset.multiallelic(ds), samples=chosen)
        contigs = np.array(identities(dataset.strings(ds, "contig_id")), object)
        variants = variant_table(ds, contigs[ds.variant_contig.values])
        return cls(
            ds, variants.with_columns(pl.col(*ALLELES).replace(["0", ".", ""], None)), everyone
        )

    @property
    def samples(self) -> Samples:
        return dataset.samples(self.ds)

    @property
    def name(self) -> str:
        return dataset.source_of(self.ds)

    def match(self, variants: pl.DataFrame, name: str) -> Match:
        """Pair a table's variants with the cohort's, where either may know only one allele."""
        own, names = self.variants, (name, self.name)
        if any(table[allele].has_nulls() for table in (variants, own) for allele in ALLELES):
            named = match_variants(variants.drop(ALLELES), own.drop(ALLELES), names=names)
            variants = _completed(variants, named.rows, own[named.reference_rows])
            own = _completed(own, named.reference_rows, variants[named.rows])
        return match_variants(variants, own, palindromic="auto", names=names)

    def score(
        self, sets: Sequence[Weights], least_overlap: float = LEAST_OVERLAP
    ) -> tuple[Matrix, list[Score]]:
        """Samples by scores: the sum of weight times copies of the effect allele."""
        matches = [self.match(each.variants, each.source) for each in sets]
        wanted = np.zeros(len(self.variants), bool)
        for match in matches:
            wanted[match.reference_rows] = True
        used = np.flatnonzero(wanted)
        places = [np.searchsorted(used, match.reference_rows) for match in matches]
        values = [_rows(each.values, match.rows) for each, match in zip(sets, matches)]
        records = [self._account(*each, least_overlap) for each in zip(sets, matches, values)]
        frequency = np.full(len(used), np.nan)
        for each, match, at in zip(sets, matches, places):
            if has(each.variants, "frequency"):
                given = abs(match.swapped - each.variants["frequency"].to_numpy()[match.rows])
                frequency[at] = np.where(np.isnan(frequency[at]), given, frequency[at])
        signs = [1 - 2 * match.swapped.astype(np.int8) for match in matches]
        parts = list(zip(places, values, signs))
        scores = weighted_dosages(subset(self.ds, variants=used), frequency, parts)
        flat = [record for group in records for record in group]
        return scores, [
            replace(record, mean=float(column.mean()), sd=float(column.std()))
            for record, column in zip(flat, scores.T)
        ]

    def _account(self, weights: Weights, match: Match, values: Matrix, least: float) -> list[Score]:
        """Refuse a score of which too few variants are left."""
        dropped, records = {why: count for why, count in match.dropped.items() if count}, []
        sizes = (np.count_nonzero(each, axis=0).tolist() for each in (weights.values, values))
        for name, size, used in zip(weights.names, *sizes):
            share = f"{self.name} has {used:,} of the {size:,} variants of {name}"
            if used < least * size or not len(match.rows):
                lost = weights.variants.select("variant_id", *ALLELES)[match.absent[:4]]
                own = self.variants.select("variant_id", *ALLELES).head(4)
                lost_names, own_names = (
                    examples("{} {}/{}".format(*row) for row in table.fill_null("?").rows())
                    for table in (lost, own)
                )
                raise InputError(
                    f"{share} in {weights.source}, under --min-overlap {least:g}. It lacks "
                    f"{lost_names or 'none'}, and has {own_names}. Dropped:{tally(dropped)}"
                )
            records.append(
                Score(
                    score=name,
                    n=self.ds.sizes["samples"],
                    n_variants=size,
                    n_used=used,
                    mean=np.nan,
                    sd=np.nan,
                    dropped_variants=dropped,
                    flags=[f"{share}, so it will predict less well than it should."]
                    * (used < 0.9 * size),
                )
            )
        return records


def score_table(samples: Samples, names: Sequence[str], scores: Matrix) -> pl.DataFrame:
    ids = pl.DataFrame({"FID": samples.family.tolist(), "IID": samples.individual.tolist()})
    return ids.hstack(pl.DataFrame(scores, list(names), orient="row"))


def _rows(values: np.ndarray, rows: np.ndarray) -> Matrix:
    return values if np.array_equal(rows, np.arange(len(values))) else values[rows]


def _completed(variants: pl.DataFrame, rows: np.ndarray, partners: pl.DataFrame) -> pl.DataFrame:
    """Give each lone allele at ``rows`` the other allele of its partner, where the two can agree."""
    first, second = (partners[name].str.to_uppercase() for name in ALLELES)
    for name, opposite in (ALLELES, ALLELES[::-1]):
        known = variants[opposite][rows].str.to_uppercase()
        inferred = pl.select(
            pl.when(known == first)
            .then(second)
            .when(known == second)
            .then(first)
            .when(first.is_null() | second.is_null())
            .then(pl.coalesce(first, second))
        ).to_series()
        filled = variants[name].clone().scatter(rows, variants[name][rows].fill_null(inferred))
        variants = variants.with_columns(filled)
    return variants.with_columns(pl.col(*ALLELES).fill_null("?"))
