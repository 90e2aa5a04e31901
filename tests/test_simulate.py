import numpy as np
import polars as pl
import pytest
from reference import bed_dosages

import daskh2


def dosages(ds):
    calls = ds.call_genotype.values
    return np.where(calls[..., 0] < 0, np.nan, calls.sum(axis=2))


def test_the_files_hold_what_python_returns(run, tmp_path):
    sizes = ("--samples", 101, "--variants", 700, "--h2", 0.4, "--seed", 3)
    run("simulate", tmp_path / "sim", *sizes)
    run("simulate", tmp_path / "store.zarr", *sizes)
    ds = daskh2.simulate(samples=101, variants=700, h2=0.4, seed=3)
    np.testing.assert_array_equal(bed_dosages(tmp_path / "sim"), dosages(ds))
    np.testing.assert_array_equal(
        dosages(daskh2.open_genotypes(tmp_path / "store.zarr")), dosages(ds)
    )
    for name in ("sim", "store"):
        trait = np.loadtxt(tmp_path / f"{name}.pheno", usecols=2)
        np.testing.assert_allclose(trait, ds.sample_trait[:, 0], atol=1e-6)
    assert not np.array_equal(dosages(daskh2.simulate(samples=101, variants=700)), dosages(ds))


def test_the_effects_give_the_genetic_values(tmp_path):
    ds = daskh2.simulate(tmp_path / "sim", samples=500, variants=900, h2=0.3, causal=50, missing=0)
    effects = pl.read_csv(tmp_path / "sim.effects", separator="\t")
    rows = np.flatnonzero(np.isin(ds.variant_id, effects["variant_id"].to_list()))
    values = dosages(ds)[rows].T @ effects["trait1"].to_numpy()
    np.testing.assert_allclose(values - values.mean(), ds.sample_genetic_value[:, 0], atol=1e-5)
    assert values.var() == pytest.approx(0.3)


def test_genotypes_have_ld_missing_calls_and_hardy_weinberg_proportions():
    x = dosages(daskh2.simulate(samples=1000, variants=3000, missing=0.02))
    assert np.isnan(x).mean() == pytest.approx(0.02, rel=0.05)
    p = np.nanmean(x, axis=1) / 2
    assert np.sum(x == 1) / np.sum(~np.isnan(x).T * 2 * p * (1 - p)) == pytest.approx(1, abs=0.01)
    r2 = np.corrcoef(np.nan_to_num(x - 2 * p[:, None])) ** 2
    near, far, unlinked = (np.diagonal(r2, lag).mean() for lag in (1, 25, 1000))
    assert near > 2 * far > 10 * unlinked
    assert unlinked == pytest.approx(1 / 1000, rel=0.2)


def test_children_inherit_from_their_parents():
    ds = daskh2.simulate(samples=400, variants=20_000, families=50, missing=0, spacing_kb=150)
    father, mother, child, sibling = (dosages(ds)[:, role:200:4] for role in range(4))
    assert np.all((father == 2) * 1 + (mother == 2) <= child)
    assert np.all(child <= (father > 0) * 1 + (mother > 0))
    grm = daskh2.grm(ds).stat_genomic_relationship.values
    assert grm[2:200:4, 3:200:4].diagonal().mean() == pytest.approx(0.5, abs=0.03)
    assert not np.array_equal(child, sibling)
    assert ds.sample_paternal_id[2] == ds.sample_id[0]


def test_reml_recovers_the_heritability():
    ds = daskh2.simulate(samples=800, variants=2000, h2=0.4, traits=60, seed=2)
    records = daskh2.h2(ds, ds.sample_trait.values, mpheno="all", grm_cutoff="none", pcs=0)
    estimates = np.array([record.h2 for record in records])
    assert estimates.mean() == pytest.approx(0.4, abs=3 * estimates.std() / 60**0.5)


def test_cases_are_sampled_up_to_their_share():
    ds = daskh2.simulate(samples=600, variants=300, prevalence=0.05, sample_prevalence=0.5)
    case = ds.sample_trait.values[:, 0] == 2
    assert (len(case), case.sum()) == (600, 300)
    # The mean liability of the top 5% is 2.06, and h2 of it is genetic.
    assert ds.sample_genetic_value.values[case].mean() == pytest.approx(0.5 * 2.06, abs=0.12)


@pytest.mark.parametrize(
    "options", [{"h2": 1.5}, {"samples": 1}, {"families": 501}, {"sample_prevalence": 0.5}]
)
def test_impossible_requests_are_refused(options):
    with pytest.raises(daskh2.InputError, match="A simulation needs"):
        daskh2.simulate(**options)


@pytest.mark.parametrize("name", ["cohort.bed", "cohort.fam", "cohort.pheno"])
def test_a_real_cohort_is_not_replaced_unasked(run, tmp_path, name):
    (tmp_path / name).write_text("real")
    command = ("simulate", tmp_path / "cohort", "--samples", 20, "--variants", 50)
    run(*command, fails="--overwrite")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["real"]
    run(*command, "--overwrite")
    assert bed_dosages(tmp_path / "cohort").shape == (50, 20)
