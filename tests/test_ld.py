"""The banded reduction, and the signed LD built on it."""

import json

import numpy as np
import pytest
from reference import COHORT, bed_dosages, dataset_of, random_dosages

import daskh2
from daskh2 import InputError, runtime
from daskh2.band import starts_of
from daskh2.io.summary import ld_store
from daskh2.protocols.ld.ld_source import Window
from daskh2.reductions import ld


def correlations(dosages):
    return np.corrcoef(np.where(np.isnan(dosages), np.nanmean(dosages, 1, keepdims=True), dosages))


def banded(source, stops):
    """Every correlation within a window, as a matrix."""
    parts = ld.reduce_band(source.correlations, stops, "", list, lambda _: ())
    return ld.assemble([(part.start, panels) for part, panels in parts], len(stops))


def distances(size):
    return abs(np.subtract.outer(np.arange(size), np.arange(size)))


@pytest.mark.parametrize(
    ("n_samples", "missing"), [(31, 0), (64, 0.02), (545, 0.3), (3301, 0.003), (7000, 0.01)]
)
def test_correlations_are_pearsons_with_missing_calls_at_the_mean(n_samples, missing):
    dosages = random_dosages(161, n_samples, missing=missing, least=0.2)
    dosages[7] = dosages[6]
    assert daskh2.ld_matrix(dataset_of(dosages)).values == pytest.approx(
        correlations(dosages), abs=1e-12
    )


def test_imputed_dosages():
    noise = np.random.default_rng(1).uniform(0, 0.3, (300, 200))
    dosages = (random_dosages(300, 200, least=0.1) * 0.8 + noise).astype(np.float32)
    ds = dataset_of(np.zeros(dosages.shape)).drop_vars("call_genotype")
    source = daskh2.open_ld(ds.assign(call_dosage=(("variants", "samples"), dosages)))
    expected = correlations(dosages.astype(float)) * (distances(300) <= 20)
    assert banded(source, source.stops(Window(20))) == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize("length", [128, 256, 1024])
def test_every_reduction_agrees_with_the_dense_matrix(length, monkeypatch):
    monkeypatch.setattr(ld, "span_length", lambda *_: length)
    rng = np.random.default_rng(2)
    dosages = random_dosages(700, 90, least=0.1)
    source = daskh2.open_ld(dataset_of(dosages, {"variants": 97, "samples": 50}))
    own = np.arange(700)
    stops = np.minimum(np.maximum.accumulate(own + 1 + rng.geometric(0.02, 700) * (own > 9)), 700)
    upper = (own > own[:, None]) & (own < stops[:, None])
    inside, r = upper | upper.T, correlations(dosages)
    assert np.array_equal(stops - starts_of(stops) - 1, inside.sum(axis=1))

    values = rng.normal(size=(700, 3))
    expected = ((r**2 - 0.1 * (1 - r**2)) * inside) @ values + values
    assert ld.weighted_sums(source.correlations, stops, values, 0.1) == pytest.approx(expected)
    sums, maxima = ld.sums_and_maxima(source.correlations, stops)
    assert sums == pytest.approx((r**2 * inside).sum(axis=1))
    assert maxima == pytest.approx((r**2 * inside).max(axis=1))
    offsets, later = ld.strong_pairs(source.correlations, stops, 0.0501)
    strong = inside & (r**2 >= 0.0501)
    assert np.array_equal([own.repeat(np.diff(offsets)), later], np.nonzero(upper & strong))
    order, claimant = rng.permutation(700)[:400], np.full(700, -1)
    for j in order:
        if claimant[j] < 0:
            claimant[(claimant < 0) & (strong[j] | (own == j))] = j
    assert np.array_equal(ld.clump(source.correlations, stops, order, 0.0501), claimant)
    assert banded(source, stops) == pytest.approx(r * inside + np.eye(700))


def test_chromosomes_are_pruned_apart_when_their_pairs_are_many(monkeypatch):
    together = daskh2.ld_prune(COHORT).variant_id.values
    monkeypatch.setattr(ld, "_MOST_PAIRS", 1000)
    assert np.array_equal(daskh2.ld_prune(COHORT).variant_id.values, together)


def test_the_list_of_variants_counts_against_memory():
    ds = dataset_of(random_dosages(40_000, 8, least=0.3))
    budget = runtime.INTERPRETER_BYTES + 8_000_000
    with daskh2.resources(memory=budget), pytest.raises(InputError, match="fewer variants"):
        daskh2.ld_prune(ds, window_variants=2)


def test_order_of_variants_and_counted_allele_change_nothing():
    rng = np.random.default_rng(3)
    dosages = random_dosages(400, 70, least=0.2)
    dosages[1::5] = dosages[::5]
    loci = {
        "contig_id": ("contigs", ["10", "2"]),
        "variant_contig": ("variants", np.arange(400) // 200),
        "variant_position": ("variants", 1000 * (1 + np.arange(400) // 3)),
    }
    swapped = np.where(rng.random((400, 1)) < 0.5, 2 - dosages, dosages)
    other = dataset_of(swapped, {"variants": 33}, **loci).isel(variants=rng.permutation(400))
    for analysis, name in [
        (daskh2.ldscore, "variant_ld_score"),
        (daskh2.gcta_ldscore, "variant_regional_ld_score"),
        (daskh2.ldak_weights, "variant_weight"),
        (daskh2.ld_prune, "variant_position"),
    ]:
        one, two = (
            analysis(ds).sortby("variant_id") for ds in (dataset_of(dosages, **loci), other)
        )
        assert list(one.variant_id.values) == list(two.variant_id.values)
        assert one[name].values == pytest.approx(two[name].values, abs=2e-6)


def test_on_a_cluster(tmp_path):
    from distributed import Client

    def results(store):
        daskh2.ld_store(COHORT, store, chr=1, window_kb=100)
        weights = daskh2.ldak_weights(COHORT, chr=1).variant_weight.values
        return weights, daskh2.open_ld(store).matrix(np.arange(300))

    with Client(processes=False, threads_per_worker=2, dashboard_address=None):
        remote = results(tmp_path / "remote")
    for one, two in zip(remote, results(tmp_path / "local")):
        assert np.array_equal(one, two)


def test_a_window_too_wide_for_memory_is_refused():
    with daskh2.resources(memory="400MB"), pytest.raises(InputError, match="narrower window"):
        daskh2.ld_matrix(COHORT)


@pytest.mark.parametrize(
    ("cm", "cause"), [([0, 0, 0], "no cM positions on chromosome 1"), ([1, 0, 2], "rs0 to rs1")]
)
def test_a_cm_window_needs_a_map(cm, cause):
    with pytest.raises(InputError, match=cause):
        daskh2.ldscore(dataset_of(random_dosages(3, 99), variant_cm=("variants", cm)), window_cm=1)


@pytest.fixture
def store(tmp_path, run, monkeypatch):
    monkeypatch.setattr(ld_store, "CHUNK", 5000)
    run("ld-store", COHORT, "--chr", "1,2", "--window-variants", 60, "--out", tmp_path / "ld.zarr")
    return tmp_path / "ld.zarr"


def test_stored_ld_is_that_of_the_genotypes(store, messages):
    stored, direct = daskh2.open_ld(store), daskh2.open_ld(COHORT, chr="1,2")
    assert (
        stored.variants[direct.variants.columns].equals(direct.variants)
        and stored.n_samples == 1000
    )
    some = np.random.default_rng(0).random(3000) < 0.4
    for rows, window in (np.ones(3000, bool), Window(60, "variants")), (some, Window(200)):
        sources = stored.take(rows), direct.take(rows)
        one, two = (banded(each, each.stops(window)) for each in sources)
        assert np.array_equal(np.rint(32767 * one), np.rint(32767 * two))
    rows = np.array([1530, 1510, 1530, 1555])
    expected = correlations(bed_dosages()[rows])
    assert direct.matrix(rows) == pytest.approx(expected, abs=1e-12)
    assert stored.matrix(rows) == pytest.approx(expected, abs=1.6e-5)
    assert "uncorrelated" not in messages.text
    assert stored.matrix(np.array([0, 61]))[0, 1] == 0
    assert "only within 60 variants" in messages.text


def test_matrix_of_a_region(store, run, tmp_path):
    run("ld-matrix", store, "--region", "chr2:1-200000", "--out", tmp_path / "locus")
    lines = (tmp_path / "locus.variants.tsv").read_text().splitlines()[1:]
    rows = [int(line.split()[0].removeprefix("rs")) - 1 for line in lines]
    assert rows[0] == 1500
    expected = correlations(bed_dosages()[rows])
    assert np.loadtxt(tmp_path / "locus.ld") == pytest.approx(expected, abs=1.7e-5)
    run("ld-matrix", store, "--region", "3:1-9", "--out", tmp_path / "x", fails="no variant in")


def test_a_damaged_or_newer_store_is_refused(store):
    with pytest.raises(InputError, match="--keep cannot"):
        daskh2.open_ld(store, keep=["I1"])
    (store / "correlation" / "0").write_bytes(b"not a chunk of correlations")
    with pytest.raises(InputError, match="chunk 0 of correlation is damaged"):
        daskh2.open_ld(store).matrix(np.arange(5))
    attributes = json.loads((store / ".zattrs").read_text())
    (store / ".zattrs").write_text(json.dumps(attributes | {"ld_format_version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        daskh2.open_ld(store)
    (store / "correlation" / "3").unlink()
    with pytest.raises(InputError, match="chunk 3 of correlation is absent"):
        daskh2.open_ld(store)


def test_stored_ld_never_replaces_genotypes(tmp_path):
    daskh2.convert(dataset_of(random_dosages(5, 20, least=0.3)), tmp_path / "calls.zarr")
    with pytest.raises(InputError, match="will not be replaced"):
        daskh2.ld_store(tmp_path / "calls.zarr", tmp_path / "calls.zarr", overwrite=True)


def test_variants_without_partners(tmp_path):
    ds = dataset_of(random_dosages(4, 30, least=0.3))
    daskh2.ld_store(ds, tmp_path / "ld.zarr", window_kb=0.5)
    assert np.array_equal(daskh2.ld_matrix(tmp_path / "ld.zarr"), np.eye(4))
    assert np.all(daskh2.ldak_weights(ds, window_kb=0.5).variant_weight == 1)
    assert np.all(daskh2.gcta_ldscore(ds.isel(variants=[0])).variant_regional_ld_score == 1)
