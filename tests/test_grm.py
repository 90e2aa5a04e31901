import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from reference import COHORT, DATA, dataset_of, random_dosages

import daskh2
from daskh2.io.relatedness.grm import read_gcta
from daskh2.io.relatedness.grm_dataset import to_grms
from daskh2.kernels.bitplanes import LONGEST_RUN
from daskh2.kernels.vectors import has_feature
from daskh2.kernels.weight_runs import plan
from daskh2.model import Model
from daskh2.protocols.cohort import load_cohort
from daskh2.protocols.heritability.relationships import cohort_bands, cohort_grms

TOLERANCE = 2e-5


def formula(dosages, weights=1.0, alpha=-1, per_pair=True):
    """The GRM in plain float64."""
    mean = np.nanmean(dosages, axis=1)
    heterozygosity = mean * (1 - mean / 2)
    weights = weights * np.ones(len(mean))
    z = np.nan_to_num(dosages - mean[:, None])
    sums = (z.T * weights * heterozygosity**alpha) @ z
    if not per_pair:
        return sums / sums.diagonal().mean()
    called = 1.0 * ~np.isnan(dosages[weights != 0])
    pairs = called.T @ called * (weights * heterozygosity ** (1 + alpha)).sum() / len(called)
    return np.divide(sums, pairs, out=np.zeros_like(sums), where=pairs > 0)


def polymorphic(dosages):
    total = np.nansum(dosages, axis=1)
    return dosages[(total > 0) & (total < 2 * np.sum(~np.isnan(dosages), axis=1))]


def matrix(genotypes, **options):
    return daskh2.grm(genotypes, **options).stat_genomic_relationship.values


def assert_within_contract(actual, expected):
    assert np.max(abs(actual - expected) / np.maximum(1, abs(expected))) < TOLERANCE


def corner(name):
    return np.fromfile(DATA / name, "<f4")


def test_the_command_writes_gctas_files(run, tmp_path):
    run("grm", COHORT, "--out", tmp_path / "auto")
    ours, theirs = read_gcta(tmp_path / "auto"), read_gcta(DATA / "gcta/auto")
    assert_within_contract(ours.values, theirs.values)
    assert (tmp_path / "auto.grm.id").read_bytes() == (DATA / "gcta/auto.grm.id").read_bytes()
    np.testing.assert_array_equal(ours.counts[:5050], corner("gcta/auto.corner100.grm.N.bin"))
    assert ours.counts.sum(dtype=float) == 2943577381


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gcta/alg1.corner100", {"alpha": 0}),
        ("gcta/dom.d.corner100", {"dominance": True}),
        ("gcta/x.corner100", {"chr": "X"}),
        ("gcta/x_dc0.corner100", {"chr": "X", "dc": 0}),
        ("gcta/x_dc1.corner100", {"chr": 23, "dc": 1}),
        ("ldak/kinship/thin.corner", {"model": "ldak-thin"}),
        ("ldak/kinship/ldak.corner", {"model": "ldak"}),
    ],
)
def test_other_codings_and_models_match_the_peers(name, options):
    ours = matrix(COHORT, **options)[np.tril_indices(100)]
    assert_within_contract(ours, corner(f"{name}.grm.bin"))


def hard_cases():
    rng = np.random.default_rng(1)
    usual = random_dosages(9000, 150)
    rare = 1.0 * rng.binomial(2, 10 ** rng.uniform(-3, -1, (9000, 1)), (9000, 300))
    rare[rng.random(rare.shape) < 0.01] = np.nan
    badly_called = usual.copy()
    badly_called[:, 0] = np.nan
    badly_called[20:, 1] = np.nan
    badly_called[::2, 2] = badly_called[1::2, 3] = np.nan
    gappy = usual.copy()
    gappy[rng.random(gappy.shape) < rng.uniform(0, 0.6, (9000, 1))] = np.nan
    merged = random_dosages(30_000, 300, missing=0)
    merged[:15_000, :100] = merged[16_000:, 100:200] = np.nan
    parent = np.cumsum(rng.random((30_000, 400)) < 0.0005, axis=0) + rng.integers(2, size=400)
    lines = np.take_along_axis(2.0 * rng.integers(2, size=(30_000, 2)), parent % 2, axis=1)
    return {
        "two arrays with little in common": merged,
        "recombinant inbred lines": lines,
        "one variant": usual[:1],
        "few variants": usual[:70],
        "two samples": random_dosages(500, 2, missing=0),
        "no missing calls": random_dosages(5000, 129, missing=0),
        "twins": np.hstack([usual, usual[:, :50]]),
        "perfect LD": usual[:300].repeat(30, axis=0),
        "inbred": 2 * (usual > 0.5) + 0 * usual,
        "rare alleles": np.hstack([rare, rare[:, :20]]),
        "rare reference alleles": 2 - rare,
        "badly called samples": badly_called,
        "badly called variants": gappy,
        "badly called samples and variants": badly_called + 0 * gappy,
        "badly called rare variants": rare[:, :150] + 0 * gappy,
        "a row of tiles and a panel, and one sample more": random_dosages(700, 385, missing=0.02),
    }


HARD_CASES = hard_cases()


@pytest.mark.parametrize(("case", "dosages"), HARD_CASES.items(), ids=HARD_CASES)
def test_the_accuracy_contract_holds(case, dosages):
    assert_within_contract(matrix(dataset_of(dosages)), formula(polymorphic(dosages)))


@pytest.mark.parametrize("per_pair", [True, False])
@pytest.mark.parametrize("spread", [0.1, 3, 30])
def test_any_weights_meet_the_contract(spread, per_pair):
    dosages = polymorphic(random_dosages(3000, 140))
    rng = np.random.default_rng(2)
    weights = rng.lognormal(0, spread, len(dosages)) * (rng.random(len(dosages)) < 0.8)
    model = replace(Model.uniform(len(dosages)), weights=weights, alpha=-0.25, per_pair=per_pair)
    ours = matrix(dataset_of(dosages), model=model)
    assert_within_contract(ours, formula(dosages, weights, -0.25, per_pair))


@pytest.mark.parametrize("continuous", [False, True])
def test_overlapping_components_equal_their_own_grms(continuous):
    dosages = polymorphic(random_dosages(2000, 60))
    place = np.arange(len(dosages))
    annotations = {"all": place >= 0, "low": place < 700, "high": place > 900, "odd": place % 2}
    if continuous:
        annotations["slope"] = place / 100
    ours = matrix(dataset_of(dosages), model=Model.uniform(len(dosages)).annotated(annotations))
    for component, weights in zip(ours, annotations.values(), strict=True):
        assert_within_contract(component, formula(dosages, weights))


def test_chunking_order_and_allele_swaps_change_nothing():
    dosages = polymorphic(random_dosages(2500, 90))
    rng = np.random.default_rng(3)
    samples = rng.permutation(90)
    changed = np.where(rng.random((len(dosages), 1)) < 0.5, 2 - dosages, dosages)
    changed = rng.permutation(changed)[:, samples]
    ours = matrix(dataset_of(changed, {"variants": 333, "samples": 41}))
    assert_within_contract(ours, formula(dosages)[np.ix_(samples, samples)])


@pytest.mark.parametrize("imputed", [False, True])
@pytest.mark.parametrize("missing", [0, 0.01, 0.2, 0.7])
def test_bands_shared_among_workers_give_the_entries_and_counts(tmp_path, missing, imputed):
    dosages = polymorphic(random_dosages(600, 650, missing=missing))
    ds = dataset_of(dosages, call_dosage=(("variants", "samples"), dosages))
    ds = ds.drop_vars("call_genotype" if imputed else "call_dosage")
    with daskh2.resources(threads=3):
        assert len(list(cohort_bands(load_cohort(ds), Model.uniform(len(dosages))))) > 1
        daskh2.grm(ds, tmp_path / "out")
    ours, called = read_gcta(tmp_path / "out"), 1.0 * np.isfinite(dosages)
    assert_within_contract(ours.square(), formula(dosages))
    np.testing.assert_array_equal(ours.counts, (called.T @ called)[np.tril_indices(650)])


@pytest.mark.parametrize("case", ["rare alleles", "inbred", "badly called samples and variants"])
def test_dominance_meets_the_contract(case):
    dosages = polymorphic(HARD_CASES[case])
    p, called = np.nanmean(dosages, axis=1, keepdims=True) / 2, 1.0 * np.isfinite(dosages)
    coded = np.select([dosages == 1, dosages == 2], [2 * p, 4 * p - 2])
    z, pairs = called * (coded - 2 * p**2) / (2 * p * (1 - p)), called.T @ called
    expected = np.divide(z.T @ z, pairs, out=0 * pairs, where=pairs > 0)
    assert_within_contract(matrix(dataset_of(dosages), dominance=True), expected)


def test_gaps_between_weights_do_not_shorten_the_runs():
    weights = np.linspace(2, 3, 6 * 40 * 1024).reshape(-1, 6, 1024)[:, 0].ravel()
    weights[-10_240:] += 0.1
    stretches, leftover = plan(weights, np.ones(len(weights)), budget=0.02)
    assert np.sum(leftover**2) <= 0.02
    assert {stretch.run for stretch in stretches} == {LONGEST_RUN}


def test_imputed_dosages_are_used_as_they_are():
    rng = np.random.default_rng(4)
    dosages = np.clip(random_dosages(1500, 400) + rng.normal(0, 0.2, (1500, 400)), 0, 2)
    ds = dataset_of(dosages, call_dosage=(("variants", "samples"), dosages))
    assert_within_contract(matrix(ds.drop_vars("call_genotype")), formula(dosages))


def test_some_samples_get_the_entries_that_they_have_in_the_whole():
    cohort = load_cohort(COHORT)
    rows = np.arange(3, 1000, 7)
    (part,) = cohort_grms(cohort, Model.uniform(6000), rows)
    assert_within_contract(part.values, read_gcta(DATA / "gcta/auto").subset(rows).values)


@pytest.mark.parametrize("name", ["out", "out.zarr"])
@pytest.mark.parametrize("dominance", [False, True])
def test_little_memory_gives_the_same_files(tmp_path, name, dominance):
    ds = daskh2.simulate(samples=1100, variants=600)
    model = Model.uniform(600).partitioned(np.arange(600) % 2, ["even", "odd"])
    expected = matrix(ds, model=model, dominance=dominance)
    with daskh2.resources(memory="345MB" if dominance else "330MB", threads=1):
        assert len(list(cohort_bands(load_cohort(ds), model))) > 1 or dominance
        returned = matrix(ds, out=tmp_path / name, model=model, dominance=dominance)
    if name.endswith(".zarr"):
        stored = xr.open_zarr(tmp_path / name, consolidated=False).stat_genomic_relationship
        np.testing.assert_array_equal(stored, returned)
        grms = to_grms(tmp_path / name)
        assert [(grm.name, grm.n_variants) for grm in grms] == [("even", 300), ("odd", 300)]
    else:
        grms = [read_gcta(line) for line in (tmp_path / "out.mgrm").read_text().split()]
    for actual in (returned, np.array([grm.square() for grm in grms])):
        np.testing.assert_allclose(actual, expected, atol=TOLERANCE)


@pytest.mark.parametrize("name", ["out", "out.zarr"])
def test_the_returned_matrix_takes_any_index(tmp_path, name):
    lazy = daskh2.grm(COHORT, tmp_path / name, chr=1).stat_genomic_relationship
    for key in (np.s_[3], np.s_[:, 5], np.s_[3, 5], np.s_[::7, 9:2:-2], np.s_[[4, 1]]):
        np.testing.assert_array_equal(lazy[key].values, lazy.values[key])


def test_work_that_cannot_fit_is_refused_with_the_numbers(run, tmp_path):
    arguments = ("grm", COHORT, "--out", tmp_path / "out", "--memory", "305MB")
    run(*arguments, fails="but only 305 MB is allowed")
    assert not list(tmp_path.iterdir())


def test_an_interrupted_run_leaves_the_earlier_files(tmp_path, monkeypatch):
    daskh2.grm(COHORT, tmp_path / "out", chr=1)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("daskh2.reductions.grm.block_sums", interrupt)
    with pytest.raises(KeyboardInterrupt):
        daskh2.grm(COHORT, tmp_path / "out", chr=2)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_x_is_not_mixed_with_autosomes():
    with pytest.raises(daskh2.InputError, match="mixes X with other chromosomes"):
        daskh2.grm(COHORT, chr="all")


def test_the_portable_kernel_gives_the_same(tmp_path):
    portable = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-m", "daskh2", "grm", COHORT, "--out", tmp_path / "out"]
    subprocess.run(command, env=os.environ | portable, check=True, capture_output=True)
    assert_within_contract(read_gcta(tmp_path / "out").values, read_gcta(DATA / "gcta/auto").values)


@pytest.mark.parametrize("avx2", [False, True])
def test_the_longest_runs_do_not_overflow_counts_in_bytes(avx2):
    if avx2 and not has_feature("avx2"):
        pytest.skip("needs AVX2")
    code = """
import numpy as np
from daskh2.kernels.bitplanes import LONGEST_RUN, add_distances
zeros, total = np.zeros((LONGEST_RUN, 2, 32), np.uint32), np.zeros((32, 32))
twos = zeros.copy()
twos[:, 1] = 0xFFFFFFFF
add_distances(zeros, twos, LONGEST_RUN, np.ones(LONGEST_RUN, np.int32), 1.0, total)
assert np.all(total == 2 * 32 * LONGEST_RUN)
"""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "+avx2" * avx2}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == 0
