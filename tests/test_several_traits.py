"""Bivariate GREML and GREML-SEM: against GCTA, OpenMx, a textbook likelihood and known truth."""

import json

import numpy as np
import pandas as pd
import pytest
from mixed_models import grm_from, grm_of, scores, write_gcta
from reference import COHORT, DATA, bed_dosages
from scipy.linalg import block_diag
from scipy.optimize import minimize

import daskh2
from daskh2.estimators.liability import liability_factor
from daskh2.estimators.reml import joint
from daskh2.estimators.reml.dense import GrmStack

GCTA, PHENO = DATA / "gcta", f"{COHORT}.phen"
GENETIC, RESIDUAL = np.array([[0.5, 0.25], [0.25, 0.4]]), np.array([[0.5, -0.1], [-0.1, 0.6]])


def traits_from(z, genetic=GENETIC, residual=RESIDUAL, seed=0):
    rng = np.random.default_rng(1000 + seed)
    effects = rng.multivariate_normal(np.zeros(len(genetic)), genetic / z.shape[1], z.shape[1])
    return z @ effects + rng.multivariate_normal(np.zeros(len(genetic)), residual, len(z))


def textbook(covariances, matrices, y, designs=None):
    """GCTA's restricted log likelihood of the observed values of y, samples by traits."""
    seen = np.isfinite(y.T).ravel()
    x = block_diag(*(designs or [np.ones((len(y), 1))] * y.shape[1]))[seen]
    v = sum(np.kron(s, k) for s, k in zip(covariances, [*matrices, np.eye(len(y))]))[seen][:, seen]
    values = y.T.ravel()[seen]
    solved = np.linalg.solve(v, np.column_stack([x, values]))
    inner, side = x.T @ solved[:, :-1], x.T @ solved[:, -1]
    form = values @ solved[:, -1] - side @ np.linalg.solve(inner, side)
    return -(np.linalg.slogdet(v)[1] + np.linalg.slogdet(inner)[1] + form) / 2


@pytest.mark.parametrize("name", ["bivar", "bivar_covar"])
def test_gcta(run, tmp_path, name):
    covariates = ["--covar", f"{COHORT}.covar", "--qcovar", f"{COHORT}.qcovar"] * ("covar" in name)
    run(
        "bivariate", "--grm", GCTA / "auto", "--pheno", PHENO, *covariates, "--json", tmp_path / "r"
    )
    (record,) = json.loads((tmp_path / "r").read_text())
    lines = [line.split() for line in (GCTA / f"{name}.hsq").read_text().splitlines()]
    theirs = {line[0]: line[1:] for line in lines}
    ours = np.array([record["covariances"], record["covariances_se"]])[..., [0, 1, 0], [0, 1, 1]]
    assert (
        pytest.approx(np.array(lines[1:7])[:, 1:].astype(float), abs=5e-5) == ours.reshape(2, 6).T
    )
    assert [record["rg"], record["se"]] == pytest.approx([*map(float, theirs["rG"])], abs=1e-4)
    assert record["log_likelihood"] == pytest.approx(float(theirs["logL"][0]), abs=1e-3)
    assert record["n_1"] + record["n_2"] == 1935
    if name == "bivar":
        assert record["lrt"] == pytest.approx(23.195, abs=2e-3)
        assert record["p_value"] == pytest.approx(2 * 7.3207e-07, rel=2e-3)


@pytest.mark.parametrize("dtype, tolerance", [(np.float64, 1e-8), (np.float32, 2e-3)])
def test_both_paths_give_the_textbook_likelihood_and_its_slopes(dtype, tolerance):
    n, rng = 90, np.random.default_rng(0)
    z = scores(n, 150, sibship=2)
    grm, y = grm_from(z), rng.standard_normal((n, 3)) * [1, 5, 0.1]
    y[:10, 0] = y[5:30, 1] = y[80:, 2] = np.nan
    designs = [np.column_stack([np.ones(n), rng.standard_normal((n, k))]) for k in range(3)]
    places = [np.flatnonzero(np.isfinite(column)) for column in y.T]
    values = [column[rows] for column, rows in zip(y.T, places)]
    study = joint.Study(places, values, [x[rows] for x, rows in zip(designs, places)], designs[0])
    stack = GrmStack([grm], np.arange(n))

    def expected(theta):
        covariances = joint.unpacked(theta, 3) * np.outer(study.scales, study.scales)
        return textbook(covariances, [grm.square() / stack.mean_diagonals], y, designs)

    theta = joint.packed(np.array([0.3 * np.eye(3) + 0.2, 0.6 * np.eye(3) - 0.1]))
    slopes = [
        (expected(theta + step) - expected(theta - step)) / 2e-5 for step in 1e-5 * np.eye(12)
    ]
    points = [
        joint.Rotated.of(stack, study, dtype)(theta),
        joint.Stacked(stack, study, dtype, lambda: None)(theta),
    ]
    for point in points:
        assert point.value - study.offset == pytest.approx(expected(theta), abs=tolerance)
        assert point.score == pytest.approx(slopes, abs=max(tolerance, 1e-5))
    assert points[0].information == pytest.approx(points[1].information, abs=tolerance)


def assert_at_maximum(covariances, value, matrices, y, designs=None):
    """No nearby covariance is more likely."""
    covariances = np.asarray(covariances)
    assert textbook(covariances, matrices, y, designs) == pytest.approx(value, abs=1e-4)
    rng = np.random.default_rng(0)
    for _ in range(5):
        step = 2e-3 * rng.standard_normal(covariances.shape)
        step += step.transpose(0, 2, 1)
        for moved in (covariances + step, covariances - step):
            assert textbook(moved, matrices, y, designs) < value + 1e-5


def test_separate_samples_with_their_own_files_and_covariates():
    z, rng = scores(400, 150), np.random.default_rng(1)
    grm, y, x = grm_from(z), traits_from(z), rng.standard_normal((400, 3))
    y[200:, 0] = y[:200, 1] = np.nan
    options = {"qcovar": x[:, :1], "qcovar2": x[:, 1:]}
    (record,) = daskh2.bivariate(grm, y[:, 0], pheno2=y[:, 1], **options)
    designs = [np.column_stack([np.ones(400), each]) for each in options.values()]
    assert_at_maximum(
        record.details["covariances"], record.log_likelihood, [grm.square()], y, designs
    )
    assert record.converged and record.details["n_both"] == 0 and np.isnan(record.details["re"])

    y[195:200, 1] = 1  # too few to estimate a residual covariance from
    (again,) = daskh2.bivariate(grm, y, **options)
    assert (again.rg, again.details["n_2"]) == (pytest.approx(record.rg), 200)


def test_several_grms():
    z = scores(300, 200)
    grms, y = [grm_from(z[:, :80], "a"), grm_from(2 * z[:, 80:], "b")], traits_from(z)
    y[:40, 0] = y[250:, 1] = np.nan
    (record,) = daskh2.bivariate(grms, y)
    matrices = [grm.square() for grm in grms]
    assert_at_maximum(record.details["covariances"], record.log_likelihood, matrices, y)
    assert sum(part["h2_1"] for part in record.components) == pytest.approx(record.h2_1)
    assert record.details["df"] == 1 and not record.constrained
    assert record.details["lrt"] == pytest.approx(
        (record.covariance / record.covariance_se) ** 2, rel=0.5
    )


def test_order_scale_and_sign_change_nothing_else():
    z = scores(250, 150)
    y = traits_from(z)
    y[:20, 0] = np.nan
    (record,) = daskh2.bivariate(grm_from(z), y)
    order = np.random.default_rng(0).permutation(250)
    (other,) = daskh2.bivariate(grm_from(2 * z[order]), y[order, ::-1] * [-1e3, 1e-3] + 7)
    assert (-other.rg, other.se, other.h2_2, other.p_value) == pytest.approx(
        (record.rg, record.se, record.h2_1, record.p_value), abs=1e-5
    )


@pytest.mark.parametrize("genetic", [np.full((2, 2), 0.3), np.zeros((2, 2)), np.diag([0.9, 0])])
def test_constrained_fits_reach_the_maximum_on_the_boundary(genetic):
    z = scores(80, 60)
    grm, bounded = grm_from(z), 0
    for seed in range(4):
        y = traits_from(z, genetic, np.eye(2) - genetic, seed)
        (record,) = daskh2.bivariate(grm, y)
        assert record.converged and not abs(record.rg) > 1 + 1e-9 and 0 <= record.p_value <= 1
        bounded += record.at_boundary

        def loss(x, y=y):
            factors = np.tril(joint.unpacked(x, 2))
            return -textbook(factors @ factors.transpose(0, 2, 1), [grm.square()], y)

        if record.at_boundary and bounded == 1:
            best = minimize(loss, [0.5, 0.1, 0.5, 0.7, 0, 0.7], tol=1e-4)
            assert record.log_likelihood == pytest.approx(-best.fun, abs=1e-4)
    assert bounded


def test_intervals_cover_and_the_test_holds_its_level():
    z = scores(300, 100)
    grm = grm_from(z)
    records = [
        daskh2.bivariate(grm, traits_from(z, np.diag([0.5, 0.4]), seed=seed))[0]
        for seed in range(60)
    ]
    rg, se, p = np.transpose([(record.rg, record.se, record.p_value) for record in records])
    assert abs(rg.mean()) < 0.06 and se.mean() == pytest.approx(rg.std(), rel=0.2)
    assert np.sum(p < 0.05) <= 7 and 0.4 < p.mean() < 0.6


def test_liability_scale_pruning_and_components():
    z = scores(400, 2000, sibship=2)
    y = traits_from(z)
    y[:, 1] = y[:, 1] > 0
    y[:100:2, 0] = y[1:100:2, 1] = np.nan  # relatives who have different traits
    (observed,) = daskh2.bivariate(grm_from(z), y)
    (record,) = daskh2.bivariate(grm_from(z), y, prevalence2=0.1)
    assert record.h2_2 == pytest.approx(observed.h2_2 * liability_factor(0.1, np.nanmean(y[:, 1])))
    assert record.covariance == pytest.approx(observed.rg * (record.h2_1 * record.h2_2) ** 0.5)
    assert daskh2.bivariate(grm_from(z), y, grm_cutoff=0.3, pcs=2)[0].n == 200


def test_what_cannot_be_fitted():
    z = scores(100, 100)
    grm, y = grm_from(z), traits_from(z)
    assert not daskh2.bivariate([grm, grm], y)[0].converged
    assert not daskh2.bivariate(grm_of(np.eye(100)), y)[0].converged
    for call, message in {
        lambda: daskh2.bivariate(grm, y, mpheno="1,1"): "a copy or a weighted sum",
        lambda: daskh2.bivariate(grm, y, mpheno=1): "two traits",
        lambda: daskh2.bivariate(grm, y, prevalence=0.1): "case/control",
        lambda: daskh2.sem(grm, np.column_stack([y, y.sum(axis=1)])): "a copy or a weighted sum",
        lambda: daskh2.sem(grm, y, model="common-pathway"): "three traits",
        lambda: daskh2.sem(grm, y, model="ace"): "no model",
        lambda: daskh2.sem(grm, y[:, 0]): "2 to 10 traits",
    }.items():
        with pytest.raises(daskh2.InputError, match=message):
            call()


def test_openmx(run, tmp_path):
    traits = pd.read_csv(DATA / "summary/sem_input.tsv", sep="\t")
    pedigree = pd.read_csv(f"{COHORT}.fam", sep=r"\s+", header=None, dtype=str)
    x = bed_dosages()[:200, pedigree[2] == "0"].T
    x = np.where(np.isnan(x), np.nanmean(x, axis=0), x)[:200]
    grm = grm_from((x - x.mean(axis=0)) / x.std(axis=0, ddof=1))
    write_gcta(tmp_path / "k", grm)
    traits.assign(IID=grm.samples.individual).to_csv(tmp_path / "y", sep="\t", index=False)
    printed = run(
        "sem", "--grm", tmp_path / "k", "--pheno", tmp_path / "y", "--json", tmp_path / "r"
    )
    assert "latent_h2" in printed.stdout
    records = {each["method"]: each for each in json.loads((tmp_path / "r").read_text())}
    table = pd.read_csv(DATA / "summary/sem_openmx.tsv", sep="\t")
    for model, rows in table.groupby("model"):
        theirs, ours = dict(zip(rows.name, rows.value)), records[model.replace("_", "-")]
        deviance = 600 * np.log(2 * np.pi) - 2 * ours["log_likelihood"]
        assert deviance == pytest.approx(theirs["minus2ll"], abs=1e-4)
        for letter, name in (("A", "genetic_covariance"), ("E", "residual_covariance")):
            for a, b in zip(*np.tril_indices(3)):
                assert ours[name][a][b] == pytest.approx(
                    theirs[f"{letter}{a + 1}{b + 1}"], abs=2e-5
                )
    paths = {(part["name"], part["trait"]): part["estimate"] for part in ours["components"]}
    genetic = theirs["q"] * 199 / 200  # the GRM's mean diagonal
    assert paths["latent_h2", "latent"] == pytest.approx(
        genetic / (genetic + 1 - theirs["q"]), abs=2e-5
    )
    loading = theirs["l2"] / (theirs["A22"] + theirs["E22"]) ** 0.5
    assert paths["latent_factor", "t2"] == pytest.approx(loading, abs=3e-3)
    assert (ours["df"], ours["lrt"]) == (2, pytest.approx(1381.91363 - 1377.42696, abs=1e-3))


def named(record, name):
    return np.array([(part.estimate, part.se) for part in record.components if part.name == name]).T


def test_the_cholesky_model_of_two_traits_is_bivariate_greml():
    z = scores(250, 150)
    grm, y = grm_from(z), traits_from(z)
    y[:20, 0] = np.nan
    (model,), (record,) = daskh2.sem(grm, y), daskh2.bivariate(grm, y)
    assert model.log_likelihood == pytest.approx(record.log_likelihood)
    assert named(model, "rg").ravel() == pytest.approx([record.rg, record.se], abs=1e-5)
    assert named(model, "genetic_factor_1")[0, 0] ** 2 == pytest.approx(record.h2_1, abs=1e-5)


def test_sem_recovers_loadings_and_tells_the_models_apart():
    z = scores(800, 300)
    genetic, residual = np.array([0.7, 0.5, -0.4, 0.3]), np.array([0.2, 0.5, 0.5, 0.6])
    specific = np.diag(1 - genetic**2 - residual**2) / 2
    y = traits_from(
        z, np.outer(genetic, genetic) + specific, np.outer(residual, residual) + specific
    )
    y[np.random.default_rng(0).random(y.shape) < 0.02] = np.nan
    saturated, independent, common = daskh2.sem(grm_from(z), y)
    for name, truth in (("genetic_factor", genetic), ("residual_factor", residual)):
        estimate, se = named(independent, name)
        assert np.all(np.abs(estimate - truth) < 3 * se) and se.max() < 0.1
    assert (independent.df, common.df) == (4, 7)
    assert independent.p_value > 0.01 and common.p_value < 1e-6 and independent.aic < saturated.aic
    for record, reordered in zip(
        (saturated, independent, common), daskh2.sem(grm_from(z), y[:, ::-1])
    ):
        assert reordered.log_likelihood == pytest.approx(record.log_likelihood, abs=1e-5)
