"""BLUP: against GCTA, LDAK, the mixed-model formula, and scoring with the effects."""

import numpy as np
import pandas as pd
import pytest
from reference import COHORT, DATA, bed_dosages, dataset_of, random_dosages

import daskh2

PHENO = f"{COHORT}.phen"
COVARIATES = {"covar": f"{COHORT}.covar", "qcovar": f"{COHORT}.qcovar"}


def read(path, **options):
    return pd.read_csv(path, sep=r"\s+", **options)


def test_ldak():
    """LDAK stops about 2e-4 short of the maximum in h2."""
    (record,) = daskh2.blup(COHORT, PHENO, model="ldak-thin", **COVARIATES)
    effects, predictions = (read(DATA / f"ldak/reml/blup.{end}.gz") for end in ("blup", "pred"))
    assert record.weights["effect_allele"].to_list() == effects.A1.tolist()
    assert record.weights["weight"].to_numpy() == pytest.approx(effects.Effect, abs=1e-5)
    assert record.breeding_values["blup"].to_numpy() == pytest.approx(
        predictions.Genetics, abs=1e-3
    )


def test_the_files_agree_with_gcta_and_scoring_gives_back_the_blups(run, tmp_path):
    covariates = [word for name, path in COVARIATES.items() for word in (f"--{name}", path)]
    run("blup", COHORT, "--pheno", PHENO, *covariates, "--out", tmp_path / "y")
    values, weights = read(tmp_path / "y.blup"), read(tmp_path / "y.weights")
    centred = np.nan_to_num(bed_dosages()[:6000].T - 2 * weights.frequency.to_numpy())
    assert centred @ weights.weight == pytest.approx(values.blup, abs=1e-5)
    run("score", COHORT, tmp_path / "y.weights", "--out", tmp_path / "scores")
    scored = read(tmp_path / "scores").iloc[:, -1].to_numpy()
    assert scored - scored.mean() == pytest.approx(values.blup, abs=1e-4)
    # GCTA divides each pair by its own count of variants, and 1% of these calls are missing.
    theirs = read(DATA / "gcta/reml_covar.indi.blp.gz", header=None)
    assert values.query("phenotyped == 1").blup.to_numpy() == pytest.approx(theirs[3], abs=0.02)
    effects = read(DATA / "gcta/reml_covar.snp.blp.gz", header=None)
    assert weights.effect_allele.tolist() == effects[1].tolist()
    assert np.corrcoef(weights.weight, effects[2])[0, 1] > 0.999


@pytest.fixture(scope="module")
def study():
    dosages, rng = random_dosages(400, 300, least=0.05), np.random.default_rng(0)
    centred = np.nan_to_num(dosages - np.nanmean(dosages, axis=1, keepdims=True))
    y = centred.T @ rng.normal(0, 0.1, (400, 2)) + rng.standard_normal((300, 2))
    y[::5, 0] = y[:30, 1] = np.nan
    return dosages, centred, y, rng.standard_normal(300)


def test_several_components_follow_the_mixed_model_formula(study):
    dosages, centred, y, x = study
    options = {"model": "greml-ms", "maf_bins": [0.1, 0.3, 0.5], "alpha": -0.5}
    (record,) = daskh2.blup(dataset_of(dosages), y, qcovar=x, **options)
    rows, p = np.isfinite(y[:, 0]), np.nanmean(dosages, axis=1) / 2
    maf, parts = np.minimum(p, 1 - p), []
    for part, chosen in zip(record.components, ((maf > 0.1) & (maf <= 0.3), maf > 0.3)):
        k = centred.T * (chosen * (p * (1 - p)) ** -0.5) @ centred
        parts.append(k / k.diagonal()[rows].mean() * part.h2)
    v = (sum(parts) + (1 - record.h2) * np.eye(300))[rows][:, rows]
    design, inverse = np.column_stack([np.ones(300), x])[rows], np.linalg.inv(v)
    fixed = np.linalg.solve(design.T @ inverse @ design, design.T @ inverse @ y[rows, 0])
    expected = [k[:, rows] @ inverse @ (y[rows, 0] - design @ fixed) for k in parts]
    assert pytest.approx(np.array(expected), abs=1e-4) == record.breeding_values[:, 4:].to_numpy().T
    assert len(record.weights) == np.sum(maf > 0.1)


def test_swapped_alleles_and_other_traits_change_no_prediction(study, tmp_path):
    dosages, _, y, _ = study
    signs = np.random.default_rng(0).choice([-1, 1], len(dosages))
    swapped = dataset_of(1 + signs[:, None] * (dosages - 1), chunks={"variants": 70})
    y = np.column_stack([y, np.ones(300)])
    *together, constant = daskh2.blup(swapped, y, tmp_path / "y", mpheno="all", pcs=2)
    assert not constant.converged and constant.weights is None
    assert len(list(tmp_path.iterdir())) == 4
    for record, column in zip(together, y.T):
        (alone,) = daskh2.blup(dataset_of(dosages), column, pcs=2)
        ours, theirs = (each.breeding_values["blup"].to_numpy() for each in (record, alone))
        assert ours == pytest.approx(theirs, abs=2e-4)
        assert signs * record.weights["weight"].to_numpy() == pytest.approx(
            alone.weights["weight"].to_numpy(), abs=1e-4
        )


@pytest.mark.parametrize(
    "options", [{}, {"model": "greml-ms", "maf_bins": [0, 0.3, 0.5], "pcs": 2}]
)
def test_the_matrix_free_solver_predicts_the_same(study, options):
    dosages, _, y, x = study
    exact, free = (
        daskh2.blup(dataset_of(dosages), y, qcovar=x, solver=solver, **options)[0]
        for solver in ("exact", "matrix-free")
    )
    assert free.h2 == pytest.approx(exact.h2, abs=3 * free.details["monte_carlo_error"])
    for table, column in (("breeding_values", "blup"), ("weights", "weight")):
        ours, theirs = (getattr(each, table)[column].to_numpy() for each in (free, exact))
        assert np.std(ours - theirs) < 0.05 * np.std(theirs)


@pytest.mark.parametrize("solver", ["exact", "matrix-free"])
def test_a_sample_without_calls_is_not_fitted(study, solver):
    """Its diagonal must be zero in every component, and not merely small."""
    dosages, _, y, _ = study
    dosages = np.where(np.arange(300) == 41, np.nan, dosages)
    (record,) = daskh2.blup(dataset_of(dosages), y, model="greml-ms", solver=solver)
    assert record.n == np.isfinite(y[:, 0]).sum() - 1
    assert record.breeding_values.row(41)[2:4] == pytest.approx((0, 0), abs=1e-9)


def test_x_is_refused():
    with pytest.raises(daskh2.InputError, match="autosomes"):
        daskh2.blup(COHORT, PHENO, chr="X")
