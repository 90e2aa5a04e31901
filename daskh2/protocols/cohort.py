"""The samples and variants of an analysis: the filters that every command shares."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict, Unpack

import numpy as np
import polars as pl
import xarray as xr
from numpy.typing import NDArray

from daskh2.errors import InputError, examples
from daskh2.io import chromosomes, dataset
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes, open_for_analysis, open_genotypes
from daskh2.io.genotypes.imputation import QUALITY
from daskh2.io.samples import SampleList, Samples, choose_samples, drop, withdrawn
from daskh2.io.sources import subset
from daskh2.io.variants import read_ids
from daskh2.keywords import check_keywords
from daskh2.messages import log
from daskh2.protocols.species import identify_chromosomes
from daskh2.reductions.blocks import cached, has_dosages
from daskh2.reductions.counts import VariantCounts, count_variants, variant_checksums

Mask = NDArray[np.bool_]
Chosen = tuple[Mask, dict[str, list[str]]]

MULTIALLELIC = "more than two alleles"


class Filters(TypedDict, total=False):
    """The keyword arguments that choose samples and variants; `select` describes them."""

    keep: SampleList | None
    remove: SampleList | None
    extract: StrPath | Sequence[str] | None
    exclude: StrPath | Sequence[str] | None
    chr: chromosomes.ChromosomeList | None
    sex_chr: chromosomes.ChromosomeList | None
    maf: float | None
    max_maf: float | None
    info: float | None
    allow_absent_chunks: bool


@dataclass(frozen=True)
class Cohort:
    """Filtered genotypes, with allele counts in the samples that remain."""

    ds: xr.Dataset
    counts: VariantCounts
    chromosome: NDArray[np.object_]
    """Each variant's chromosome as `chromosomes.identities` names it: ``"1"``, ``"X"``."""
    dropped_variants: dict[str, int] = field(default_factory=dict)
    """How many were left out, by reason."""
    dropped_samples: dict[str, list[str]] = field(default_factory=dict)
    """Who was left out, by reason."""

    @property
    def samples(self) -> Samples:
        return dataset.samples(self.ds)

    def take(self, variants: NDArray[Any]) -> "Cohort":
        """The cohort at some of its variants, given as a mask or positions."""
        chosen = (
            subset(self.ds, variants=variants),
            self.counts[variants],
            self.chromosome[variants],
        )
        return Cohort(*chosen, self.dropped_variants, self.dropped_samples)


def select(genotypes: Genotypes, **filters: Unpack[Filters]) -> xr.Dataset:
    """The samples and variants that an analysis with these filters would use.

    Variants without variation or with more than two alleles are always left out, and so are samples
    with negative IDs, by which biobanks mark withdrawals.

    Parameters
    ----------
    genotypes
        Whatever `open_genotypes` takes.
    keep, remove
        Samples: a file, or a sequence of IDs or of (family, individual) pairs.
    extract, exclude
        Variants: a file, or a sequence of IDs.
    chr
        Chromosomes, such as ``"1-4,X"``, or ``"all"``. By default, the autosomes.
    sex_chr
        What X, Y, XY and MT are called where the data number them, or ``"none"``. By default,
        what the males' heterozygosity shows; failing that, 23 to 26 as in humans.
    maf, max_maf
        Inclusive limits on the minor allele frequency among the chosen samples.
    info
        The least imputation quality: the file's own score, or else the variance of the dosages
        over ``2p(1 - p)``.
    allow_absent_chunks
        See `open_genotypes`.
    """
    check_keywords(filters, Filters)
    ds = open_genotypes(genotypes, allow_absent_chunks=filters.get("allow_absent_chunks", False))
    _, variants, samples = _load(ds, filters)
    return subset(ds, variants=variants, samples=samples)


def load_cohort(
    genotypes: Genotypes, chosen: Chosen | None = None, /, **filters: Unpack[Filters]
) -> Cohort:
    """Open, filter and count, and say what was left out. ``chosen`` is from `sample_filters`."""
    return _load(_open(genotypes, filters), filters, chosen)[0]


def fingerprint(cohort: Cohort) -> list[Any]:
    """Values that differ between any two cohorts with other genotypes, samples or maps."""
    ds, ids = cohort.ds, cohort.samples
    described = [ds[name].values for name in ("variant_position", "sample_sex") if name in ds]
    return [variant_checksums(ds), cohort.chromosome, ids.family, ids.individual, *described]


def filtered(ds: xr.Dataset, filters: Filters) -> xr.Dataset:
    """``ds`` after the filters that are given, and no others."""
    check_keywords(filters, Filters)
    given = {name for name, value in filters.items() if value is not None}
    quick, source = dataset.for_analysis(ds), dataset.source_of(ds)
    samples, _ = choose_samples(dataset.samples(ds), filters.get("keep"), filters.get("remove"))
    reasons = chromosome_filters(quick, filters)[1] if "chr" in given else {}
    reasons |= list_filters(ds, filters)
    variants = np.arange(ds.sizes["variants"])
    if by_counts := given & {"maf", "max_maf", "info"}:
        reasons[MULTIALLELIC] = dataset.multiallelic(ds)
    if reasons:
        variants = variants[survivors(source, reasons, {})]
    if by_counts:
        quick = subset(quick, variants=variants, samples=samples)
        counts = count_variants(quick)
        reasons = maf_filters(counts.maf, filters) | info_filter(quick, counts, filters)
        variants = variants[survivors(source, reasons, {})]
    return subset(ds, variants=variants, samples=samples)


def _open(genotypes: Genotypes, filters: Filters) -> xr.Dataset:
    check_keywords(filters, Filters)
    return open_for_analysis(genotypes, filters)


def _load(
    ds: xr.Dataset, filters: Filters, chosen: Chosen | None = None
) -> tuple[Cohort, NDArray[np.intp], Mask]:
    """The cohort, and where its variants and samples stand in ``ds``."""
    ds, source = dataset.for_analysis(ds), dataset.source_of(ds)
    samples, dropped_samples = chosen or sample_filters(dataset.samples(ds), filters)
    dropped: dict[str, int] = {}
    chromosome, reasons = chromosome_filters(ds, filters)
    reasons |= list_filters(ds, filters) | {MULTIALLELIC: dataset.multiallelic(ds)}
    variants = survivors(source, reasons, dropped)
    ds = cached(subset(ds, variants=variants, samples=samples))
    counts = count_variants(ds)
    reasons = {"no calls": counts.called == 0, "monomorphic": counts.maf <= 0}
    reasons |= maf_filters(counts.maf, filters) | info_filter(ds, counts, filters)
    kept = survivors(source, reasons, dropped)
    cohort = Cohort(ds, counts, chromosome[variants], dropped, dropped_samples).take(kept)
    sizes = cohort.ds.sizes
    log.info(f"{source}: using {sizes['samples']:,} samples and {sizes['variants']:,} variants.")
    return cohort, np.flatnonzero(variants)[kept], samples


def sample_filters(samples: Samples, filters: Filters) -> Chosen:
    """Which samples are analysed, and who is not, by reason."""
    chosen, dropped = choose_samples(samples, filters.get("keep"), filters.get("remove"))
    gone, reason = withdrawn(samples)
    drop(dropped, reason, samples[chosen & gone])
    if not np.any(chosen & ~gone):
        raise InputError(f"No sample of {samples.source} is left: all have negative IDs.")
    return chosen & ~gone, dropped


def survivors(source: str, reasons: dict[str, Mask], dropped: dict[str, int]) -> Mask:
    """The variants to which no reason applies. The others are counted under their first."""
    kept = np.ones_like(next(iter(reasons.values())))
    for reason, applies in reasons.items():
        if count := int(np.sum(kept & applies)):
            dropped[reason] = count
            log.info(f"Left out {count:,} variants: {reason}.")
        kept &= ~applies
    if not kept.any():
        causes = "; ".join(f"{count:,} {reason}" for reason, count in dropped.items())
        raise InputError(f"No variant of {source} is left ({causes or 'it has none'}).")
    return kept


def chromosome_filters(
    ds: xr.Dataset, filters: Filters
) -> tuple[NDArray[np.object_], dict[str, Mask]]:
    """Each variant's chromosome, and the variants on chromosomes that are not wanted."""
    contig = ds.variant_contig.values
    used = np.flatnonzero(np.bincount(contig))
    contig = np.searchsorted(used, contig)
    names = dataset.strings(ds, "contig_id")[used]
    identities = identify_chromosomes(ds, names, contig, filters.get("sex_chr"))
    bare = [chromosomes.canonical(name) for name in names]
    if (choice := filters.get("chr")) is None:
        wanted = [chromosomes.is_autosome(it) or set(bare) == {"0"} for it in identities]
        reason = f"not on an autosome ({', '.join(names[~np.array(wanted, bool)])})"
    else:
        listed = chromosomes.parse_list(choice)
        listed += ["X"] * ("23" in listed and not {"23", "24"} & set(bare))
        wanted = [bool({"ALL", *pair} & set(listed)) for pair in zip(bare, identities)]
        reason = f"not on --chr {choice} (the data have {examples(names, 30)})"
        reason = "on other chromosomes than --chr" if any(wanted) else reason
    return np.array(identities, object)[contig], {reason: ~np.array(wanted, bool)[contig]}


def list_filters(ds: xr.Dataset, filters: Filters) -> dict[str, Mask]:
    reasons = {}
    if (extract := filters.get("extract")) is not None:
        reasons["not in --extract"] = ~listed_variants(ds, extract, required=True)
    if (exclude := filters.get("exclude")) is not None:
        reasons["in --exclude"] = listed_variants(ds, exclude)
    return reasons


def maf_filters(maf: NDArray[np.floating], filters: Filters) -> dict[str, Mask]:
    reasons = {}
    if (least := filters.get("maf")) is not None:
        reasons[f"MAF below {least}"] = maf < least
    if (greatest := filters.get("max_maf")) is not None:
        reasons[f"MAF above {greatest}"] = maf > greatest
    return reasons


def info_filter(ds: xr.Dataset, counts: VariantCounts, filters: Filters) -> dict[str, Mask]:
    if (least := filters.get("info")) is None:
        return {}
    return {f"imputation quality below {least}": imputation_quality(ds, counts) < np.float32(least)}


def imputation_quality(ds: xr.Dataset, counts: VariantCounts) -> NDArray[np.float32]:
    """The source's score, or where it has none MaCH's r2: the dosages' variance over 2p(1 - p).

    Calls without a score count as genotyped, with quality 1.
    """
    if QUALITY not in ds and not has_dosages(ds):
        raise InputError(
            f"--info needs imputed data, but {dataset.source_of(ds)} has neither dosages nor a "
            "score of imputation quality."
        )
    quality = np.ones(len(counts.called))
    if has_dosages(ds):
        variance = counts.squares / np.maximum(counts.called, 1) - (2 * counts.frequency) ** 2
        quality = variance / np.maximum(counts.heterozygosity, 1e-300) * (counts.maf > 0)
    if QUALITY in ds:
        quality = np.where(np.isnan(ds[QUALITY].values), quality, ds[QUALITY].values)
    return quality.astype(np.float32)


def listed_variants(ds: xr.Dataset, ids: StrPath | Sequence[str], required: bool = False) -> Mask:
    """Which variants are named in a sequence, or anywhere in a file.

    A variant answers to its ID and, if that is absent or shared, to its key with the alleles in
    either order.
    """
    name = str(ids) if isinstance(ids, str | os.PathLike) else "the list"
    listed = read_ids(ids)
    if required and not len(listed):
        raise InputError(f"There are no variants in {name}: it is empty.")
    wanted = listed.filter(~listed.is_in(dataset.NO_ID))
    given, present = dataset.given_ids(ds), dataset.variant_ids(ds)
    found = present.is_in(wanted.implode())
    if (keyed := given != present).any():
        spellings = pl.concat([wanted, wanted.str.strip_prefix("chr")]).implode()
        for names in (given, dataset.variant_keys(ds), dataset.variant_keys(ds, swapped=True)):
            found |= keyed & names.is_in(spellings)
    if not found.any() and (required or len(wanted)):
        message = (
            f"No variant of {name} ({examples(listed)}) is in "
            f"{dataset.source_of(ds)} ({examples(present)})."
        )
        if required:
            raise InputError(message)
        log.warning(message)
    return found.to_numpy(writable=True)
