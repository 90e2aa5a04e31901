import numpy as np
import pytest
from reference import COHORT, bed_dosages, dataset_of, random_dosages

import daskh2
from daskh2.io import dataset, packed
from daskh2.io.sources import subset, view_of
from daskh2.reductions.blocks import blocks
from daskh2.reductions.counts import count_variants
from daskh2.reductions.scheduling import compute


def read(ds, rows):
    (block,) = compute(blocks(ds, [rows]), "")
    return packed.dosages(block, ds.sizes["samples"])


@pytest.mark.parametrize("n", [1, 3, 31, 32, 33, 130])
def test_packing_and_taking_samples_keep_every_call(n):
    dosages = random_dosages(9, n, missing=0.2)
    calls = dataset_of(dosages).call_genotype.values
    block = packed.pack(calls)
    np.testing.assert_array_equal(packed.unpack(block, n), calls)
    for share in (0.05, 0.5, 0.97, 1):
        columns = np.union1d(np.flatnonzero(np.random.default_rng(n).random(n) < share), [n // 2])
        np.testing.assert_array_equal(
            packed.take_samples(block, columns), packed.pack(calls[:, columns])
        )


def test_haploid_calls_count_double_and_half_missing_ones_are_missing():
    calls = np.array([[[1, -2], [0, -2], [1, -1], [1, 0], [-1, -2]]])
    np.testing.assert_array_equal(
        packed.dosages(packed.pack(calls), 5), [[2, 0, np.nan, 1, np.nan]]
    )


@pytest.mark.parametrize(
    "chunks", [None, {"variants": 17}, {"variants": 50, "samples": 7, "ploidy": 1}]
)
def test_any_chunking_gives_the_same_blocks_and_counts(chunks):
    dosages = random_dosages(120, 45)
    ds, rows = dataset_of(dosages, chunks), np.random.default_rng(0).permutation(120)[:70]
    np.testing.assert_array_equal(read(ds, rows), dosages[rows])
    counts = count_variants(ds)
    np.testing.assert_allclose(counts.frequency, np.nanmean(dosages, axis=1) / 2)
    np.testing.assert_array_equal(counts.squares, np.nansum(dosages**2, axis=1))


def test_subsets_of_a_fileset_read_it_directly():
    rng = np.random.default_rng(1)
    ds, dosages = daskh2.open_genotypes(COHORT), bed_dosages()
    for _ in range(2):
        variants = rng.permutation(len(dosages))[: len(dosages) // 2]
        samples = rng.random(dosages.shape[1]) < 0.7
        ds, dosages = subset(ds, variants=variants, samples=samples), dosages[variants][:, samples]
    assert view_of(ds)
    np.testing.assert_array_equal(read(ds, np.arange(len(dosages))), dosages)
    np.testing.assert_array_equal(
        ds.call_genotype[3].sum("ploidy"), np.nan_to_num(dosages[3], nan=-2)
    )


def test_genotypes_that_a_user_changed_are_the_ones_analysed():
    ds = daskh2.open_genotypes(COHORT)
    ds["call_genotype"] = ds.call_genotype.where(ds.sample_sex == 1, -1)
    expected = np.where(ds.sample_sex.values == 1, bed_dosages()[:50], np.nan)
    np.testing.assert_array_equal(read(ds, np.arange(50)), expected)


@pytest.mark.parametrize(
    "choice",
    [
        {"variants": [5, 2, 2]},
        {"variants": slice(9, 2, -2)},
        {"variants": slice(2, 9, -1)},
        {"variants": [], "alleles": [1, 0]},
    ],
)
def test_names_that_are_still_unread_are_indexed_like_arrays(choice):
    unread = daskh2.open_genotypes(COHORT).isel(choice)
    loaded = daskh2.open_genotypes(COHORT)[["variant_id", "variant_allele"]].load().isel(choice)
    assert dataset.given_ids(unread).to_list() == list(loaded.variant_id.values)
    assert dataset.alleles(unread).rows() == list(map(tuple, loaded.variant_allele.values))
    np.testing.assert_array_equal(unread.variant_allele.values, loaded.variant_allele.values)


def test_a_name_that_the_user_changes_is_the_one_analysed():
    ds = daskh2.open_genotypes(COHORT)
    ds.variant_id[0] = "first"
    ds.variant_allele.values[0] = ["N", "NN"]
    chosen = daskh2.select(ds, extract=["first"])
    assert dataset.alleles(chosen).rows() == [("N", "NN")]
