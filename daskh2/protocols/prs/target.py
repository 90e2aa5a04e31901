"""The cohort to be scored, in which variants count even if they do not vary."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import xarray as xr

from daskh2.errors import InputError, examples
from daskh2.estimators.block_regression import Array
from daskh2.io import dataset
from daskh2.io.chromosomes import identities
from daskh2.io.genotypes.formats import Genotypes, open_genotypes
from daskh2.io.samples import SampleList, Samples
from daskh2.io.sources import subset
from daskh2.io.summary.alleles import Match, match_variants
from daskh2.io.summary.sumstats import tally
from daskh2.io.summary.weights import Weights
from daskh2.io.variants import ALLELES, has, take
from daskh2.protocols.cohort import sample_filters
from daskh2.protocols.prs.records import Score
from daskh2.protocols.variant_table import variant_table
from daskh2.reductions.scores import weighted_dosages
from daskh2.runtime import require_memory

LEAST_OVERLAP = 0.5

_VARIANT_BYTES = 220
"""The names of a variant in one table, with the work of matching it."""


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
            open_genotypes(genotypes, allow_absent_chunks=allow_absent_chunks, every_field=False)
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
    ) -> tuple[Array, list[Score]]:
        """Samples by scores: the sum of weight times copies of the effect allele."""
        held = _VARIANT_BYTES * (len(self.variants) + sum(len(each.variants) for each in sets))
        require_memory(held, f"Matching the weights to the variants of {self.name}")
        matches = [self.match(each.variants, each.source) for each in sets]
        wanted = np.zeros(len(self.variants), bool)
        for match in matches:
            wanted[match.reference_rows] = True
        places, frequency = np.cumsum(wanted) - 1, np.full(wanted.sum(), np.nan)
        parts, records = [], list[Score]()
        for weights, match in zip(sets, matches):
            at, values = places[match.reference_rows], take(weights.values, match.rows)
            parts.append((at, values, match.swapped))
            records += self._account(weights, match, values, least_overlap)
            if has(weights.variants, "frequency"):
                given = abs(match.swapped - weights.variants["frequency"].to_numpy()[match.rows])
                frequency[at] = np.where(np.isnan(frequency[at]), given, frequency[at])
        scores = weighted_dosages(subset(self.ds, variants=wanted), frequency, parts, held)
        for record, column in zip(records, scores.T):
            record.mean, record.sd = float(column.mean()), float(column.std())
        return scores, records

    def _account(
        self, weights: Weights, match: Match, values: pl.DataFrame, least: float
    ) -> Iterator[Score]:
        """Refuse a score of which too few variants are left."""
        dropped = {why: count for why, count in match.dropped.items() if count}
        sizes = _nonzero(weights.values)
        counts = sizes if len(values) == len(weights.values) else _nonzero(values)
        for name, size, used in zip(values.columns, sizes, counts):
            share = f"{self.name} has {used:,} of the {size:,} variants of {name}"
            if used < least * size or not len(values):
                raise InputError(
                    f"{share} in {weights.source}, under --min-overlap {least:g}. It lacks "
                    f"{_examples(weights.variants[match.absent[:4]]) or 'none'}, and has "
                    f"{_examples(self.variants[:4])}. Dropped:{tally(dropped)}"
                )
            flags = [f"{share}, so it will predict less well than it should."] * (used < 0.9 * size)
            yield Score(
                score=name,
                n=self.ds.sizes["samples"],
                n_variants=size,
                n_used=used,
                dropped_variants=dropped,
                flags=flags,
            )


def score_table(samples: Samples, names: Sequence[str], scores: Array) -> pl.DataFrame:
    ids = pl.DataFrame({"FID": samples.family.tolist(), "IID": samples.individual.tolist()})
    return ids.hstack(pl.DataFrame(scores, list(names), orient="row"))


def _nonzero(values: pl.DataFrame) -> tuple[int, ...]:
    return values.select((pl.all() != 0).sum()).row(0)


def _examples(variants: pl.DataFrame) -> str:
    rows = variants.select("variant_id", *ALLELES).fill_null("?").rows()
    return examples("{} {}/{}".format(*row) for row in rows)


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
