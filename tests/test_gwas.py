import json

import numpy as np
import pandas as pd
import pytest
from reference import COHORT, DATA, dataset_of, random_dosages
from scipy import integrate, optimize, special, stats

import daskh2
from daskh2 import runtime
from daskh2.io.summary.sumstats import read_sumstats
from daskh2.kernels.association import log_t_tails


def read(path):
    return pd.read_csv(path, sep=r"\s+")


def columns(matrix):
    return {f"x{index}": column for index, column in enumerate(np.transpose(matrix))}


def least_squares(dosage, covariates, trait):
    used = ~np.isnan(dosage + trait)
    design = np.column_stack([np.ones(len(used)), covariates, dosage])[used]
    inverse = np.linalg.pinv(design)
    effects, freedom = inverse @ trait[used], used.sum() - np.linalg.matrix_rank(design)
    error = (
        np.linalg.norm(trait[used] - design @ effects) * np.linalg.norm(inverse[-1]) / freedom**0.5
    )
    return used.sum(), effects[-1], error, 2 * stats.t.sf(abs(effects[-1]) / error, freedom)


def logistic(dosage, covariates, status, firth):
    """By a general optimiser, on the likelihood or on Firth's."""
    used = ~np.isnan(dosage + status)
    design, y = np.column_stack([np.ones(len(used)), covariates, dosage])[used], status[used]

    def weights(effects):
        return special.expit(design @ effects) * special.expit(-design @ effects)

    def loss(effects):
        penalty = np.linalg.slogdet(design.T * weights(effects) @ design)[1] / 2 if firth else 0
        return np.logaddexp(0, design @ effects).sum() - y @ design @ effects - penalty

    start = np.zeros(design.shape[1])
    best = optimize.minimize(loss, start, jac="3-point")
    if firth:
        null = optimize.minimize(lambda x: loss(np.append(x, 0)), start[1:], jac="3-point")
        return best.x[-1], abs(best.x[-1]) / np.sqrt(2 * (null.fun - best.fun))
    return best.x[-1], np.linalg.inv(design.T * weights(best.x) @ design)[-1, -1] ** 0.5


def test_plink_linear(run, tmp_path):
    run(
        "gwas",
        COHORT,
        "--pheno",
        f"{COHORT}.phen",
        "--out",
        tmp_path / "g",
        "--json",
        tmp_path / "j",
    )
    ours, peer = read(tmp_path / "g.fastGWA"), read(DATA / "plink/gwas.assoc.linear.gz")
    assert list(ours) == ["CHR", "SNP", "POS", "A1", "A2", "N", "AF1", "BETA", "SE", "P"]
    peer = peer.dropna().reset_index(drop=True)
    assert (
        ours[["CHR", "SNP", "POS", "A1", "N"]].values.tolist()
        == peer[["CHR", "SNP", "BP", "A1", "NMISS"]].values.tolist()
    )
    np.testing.assert_allclose(ours[["BETA", "P"]], peer[["BETA", "P"]], rtol=5e-4, atol=1e-7)
    (record,) = json.loads((tmp_path / "j").read_text())
    assert record["lambda_gc"] == pytest.approx(np.median(peer.STAT**2) / 0.4549, rel=2e-3)
    assert record["significant"] == np.sum(peer.P < 5e-8)


@pytest.mark.parametrize(
    ("pheno", "number", "name"), [("phen", 1, "t1"), ("phen", 2, "t2"), ("cc.phen", 1, "cc")]
)
def test_plink2_with_covariates(pheno, number, name):
    covariates = {kind: f"{COHORT}.{kind}" for kind in ("covar", "qcovar")}
    (result,) = daskh2.gwas(COHORT, f"{COHORT}.{pheno}", mpheno=number, **covariates)
    ours = pd.DataFrame(result.statistics.to_dict(as_series=False)).set_index("SNP")
    peer = read(DATA / f"ldsc/gwas/{name}.glm.gz").set_index("#ID").loc[ours.index]
    same = ours.A1 == peer.A1
    effect, error = (np.log(peer.OR), peer["LOG(OR)_SE"]) if name == "cc" else (peer.BETA, peer.SE)
    tolerance = 2e-3 if name == "cc" else 2e-5  # plink2 ends its logistic fit early
    assert len(ours) == 6000
    assert (ours.N == peer.OBS_CT).all()
    np.testing.assert_allclose(np.where(same, ours.AF1, 1 - ours.AF1), peer.A1_FREQ, rtol=1e-5)
    np.testing.assert_allclose(
        np.where(same, 1, -1) * ours.BETA / error, effect / error, atol=2 * tolerance
    )
    np.testing.assert_allclose(ours.SE, error, rtol=tolerance)
    np.testing.assert_allclose(np.log(ours.P), np.log(peer.P), atol=5 * tolerance)


@pytest.mark.parametrize("imputed", [False, True])
def test_traits_with_their_own_samples_in_little_memory(imputed):
    rng = np.random.default_rng(0)
    dosages = random_dosages(400, 150, missing=0.1, least=0.1) * (0.93 if imputed else 1)
    covariates = np.column_stack([1e6 + rng.normal(size=150), np.arange(150) < 2])
    dosages[0, :2] = np.nan  # all of a factor's level
    traits = rng.normal(size=(150, 8)) * [1, 1e-9, 1e9, 1, 1, 1, 1, 1] + [1e5, *[0] * 7]
    traits[:, 3:6][rng.random((150, 3)) < 0.2] = np.nan
    traits[:, 6] = traits[:, 6] > 0
    ds = dataset_of(np.round(dosages), {"variants": 70})
    if imputed:
        ds = ds.drop_vars("call_genotype").assign(call_dosage=(("variants", "samples"), dosages))
    with runtime.resources(memory=runtime.INTERPRETER_BYTES + 600_000, threads=2):
        results = daskh2.gwas(
            ds,
            columns(traits),
            mpheno="all",
            qcovar=columns(covariates[:, :1]),
            covar={"batch": covariates[:, 1]},
        )
    covariates[:, 0] -= 1e6
    for index, row in np.ndindex(8, 5):
        found = results[index].statistics.row(99 * row, named=True)
        if index == 6:
            assert results[index].model == "logistic"
            assert found["N_CASES"] == traits[~np.isnan(dosages[99 * row]), 6].sum()
        else:
            expected = least_squares(dosages[99 * row], covariates, traits[:, index])
            assert found["BETA"] == pytest.approx(expected[1], abs=1e-5 * expected[2])
            np.testing.assert_allclose(
                [found[name] for name in ("N", "SE", "P")], np.delete(expected, 1), rtol=2e-5
            )


@pytest.mark.parametrize("n_covariates", [0, 7])
def test_logistic_with_confounding_and_uneven_missingness(n_covariates):
    rng, n = np.random.default_rng(2), 700
    covariates = rng.normal(size=(n, n_covariates))
    confounder = covariates.sum(axis=1) / 2
    dosages = 1.0 * rng.binomial(2, special.expit(np.linspace(0, 2, 12)[:, None] * confounder - 1))
    status = 1.0 * (rng.random(n) < special.expit(confounder + dosages[3] - dosages[9] - 1))
    dosages[::2][rng.random((6, n)) < special.expit(3 * confounder - 2 + status)] = np.nan
    options = {"qcovar": columns(covariates)} if n_covariates else {}
    table = daskh2.gwas(dataset_of(dosages), status, **options)[0].statistics
    expected = [logistic(each, covariates, status, False) for each in dosages]
    np.testing.assert_allclose(table["BETA", "SE"], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("cases", range(10, 100, 5))
def test_the_rarest_variants_follow_their_tables_at_any_prevalence(cases):
    """Newton's steps are longest for these, and can go back and forth without end."""
    carriers = np.array([[1, 0], [0, 1], [2, 0], [1, 1], [2, 1], [1, 2]])
    status, dosages = 1.0 * (np.arange(500) < cases), np.zeros((len(carriers), 500))
    for row, (ill, well) in zip(dosages, carriers):
        row[cases - ill : cases + well] = 1
    table = daskh2.gwas(dataset_of(dosages), status)[0].statistics
    firth = (carriers == 0).any(axis=1, keepdims=True)
    odds = (carriers + firth / 2) / ([cases, 500 - cases] - carriers + firth / 2)
    assert table["FIRTH"].to_list() == firth.ravel().tolist()
    assert table["BETA"].to_numpy() == pytest.approx(np.log(odds) @ [1, -1], abs=1e-3)


@pytest.mark.parametrize("covariates_separate", [False, True])
def test_logistic_and_firth_under_separation(covariates_separate, messages):
    rng, n = np.random.default_rng(1), 2500
    dosages, covariates = random_dosages(8, n, least=0.2), rng.normal(size=(n, 2))
    risk = special.expit(covariates[:, 0] + 2.5 * np.nan_to_num(dosages[0] - 1) - 4)
    status = 1.0 * (rng.random(n) < risk)
    cases, controls = np.flatnonzero(status), np.flatnonzero(status == 0)
    dosages[1:5] = 0
    dosages[1, cases[0]] = dosages[2, controls[:30]] = 1
    dosages[3], dosages[4, [*cases[:40], controls[0]]] = 2 * status, 1
    if covariates_separate:
        covariates[:, 1] = np.isin(np.arange(n), controls[-20:])
    (result,) = daskh2.gwas(dataset_of(dosages), status, qcovar=columns(covariates))
    table = result.statistics
    assert table["FIRTH"].to_list() == (
        [1] * 8 if covariates_separate else [0, 1, 1, 1, 0, 0, 0, 0]
    )
    assert ("alone separate" in messages.text) == covariates_separate
    for dosage, row in zip(dosages, table.rows(named=True)):
        effect, error = logistic(dosage, covariates, status, row["FIRTH"])
        assert row["BETA"] == pytest.approx(effect, rel=1e-4, abs=1e-4)
        assert row["SE"] == pytest.approx(error, rel=1e-3)


def test_a_variant_of_one_control_is_no_risk_for_a_rare_disease():
    (result,) = daskh2.gwas(dataset_of(np.eye(1, 20_000, 50)), 1.0 * (np.arange(20_000) < 10))
    assert result.statistics["P"][0] > 0.01
    assert "1 variants have under 5 copies" in result.flags[0]


@pytest.mark.parametrize("binary", [False, True])
def test_variants_that_cannot_be_tested(binary):
    dosages, trait = (
        random_dosages(5, 200, missing=0, least=0.2),
        np.random.default_rng(0).normal(size=200),
    )
    trait = 1.0 * (trait > 0) if binary else np.round(trait)
    dosages[1], dosages[2, 2:], dosages[2, :2] = 1, np.nan, (0, 1)
    dosages[3, trait != 0] = np.nan
    (result,) = daskh2.gwas(dataset_of(dosages), trait, qcovar={"same": dosages[0]})
    for name in ("BETA", "SE", "P"):
        assert result.statistics[name].is_null().to_list() == [True] * 4 + [False]
    assert result.n_variants == 1


@pytest.mark.parametrize(("t", "freedom"), [(30, 1e3), (36, 5e5), (60, 1e3), (400, 1e4), (1e6, 60)])
def test_far_tails_of_t(t, freedom):
    top, width = stats.t.logpdf(t, freedom), (freedom + t**2) / (t * freedom)
    area = integrate.quad(
        lambda x: np.exp(stats.t.logpdf(t + x * width, freedom) - top), 0, np.inf
    )[0]
    found = log_t_tails(np.array([[-t]], float), np.array([[freedom]], float))
    assert found == pytest.approx(top + np.log(2 * area * width), abs=1e-6)


def test_files_go_into_the_reader_of_summary_statistics(tmp_path):
    rng, dosages = np.random.default_rng(0), random_dosages(50, 3000, missing=0, least=0.3)
    traits = {
        "a/b": 3 * dosages[0] + rng.normal(size=3000),
        "a b": rng.integers(2, size=3000),
        "flat": np.ones(3000),
    }
    strong, disease, flat = daskh2.gwas(dataset_of(dosages), traits, tmp_path / "g", mpheno="all")
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "g.1.a_b.fastGWA",
        "g.2.a_b.fastGWA",
    ]
    assert (flat.file, strong.statistics) == (None, None)
    assert "constant" in flat.flags[0]
    digits, exponent = pd.read_csv(strong.file, sep="\t", dtype=str).P[0].split("e")
    t = np.divide(*least_squares(dosages[0], np.empty((3000, 0)), traits["a/b"])[1:3])
    expected = log_t_tails(np.array([t]), np.array([2998.0]))[0] / np.log(10)
    assert np.log10(float(digits)) + int(exponent) == pytest.approx(expected, abs=1e-3)
    assert expected < -1000
    assert read_sumstats(strong.file).variants["z"][0] > 60
    assert read_sumstats(disease.file).sample_prevalence == pytest.approx(traits["a b"].mean())


def test_components_come_from_the_whole_genome_and_remove_stratification():
    ds = daskh2.simulate(samples=400, variants=4100, populations=2, fst=0.05, seed=1)
    trait = ds.sample_population.values + np.random.default_rng(0).normal(size=400)
    plain, adjusted, few = (
        daskh2.gwas(ds, trait, **options)[0]
        for options in ({}, {"pcs": 2}, {"pcs": 2, "extract": ["rs1", "rs2"], "chr": "1"})
    )
    assert plain.lambda_gc > 2
    assert 0.8 < adjusted.lambda_gc < 1.2
    np.testing.assert_allclose(few.statistics["BETA"], adjusted.statistics["BETA"][:2], atol=1e-6)


def test_a_cluster_gives_the_same_numbers():
    distributed = pytest.importorskip("distributed")
    trait = np.random.default_rng(0).normal(size=200)
    arguments = dataset_of(random_dosages(300, 200)), {"size": trait, "large": 1 * (trait > 0)}
    local = daskh2.gwas(*arguments, mpheno="all")
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.Client(n_workers=2, threads_per_worker=1, processes=False, **options):
        for one, other in zip(local, daskh2.gwas(*arguments, mpheno="all"), strict=True):
            np.testing.assert_allclose(one.statistics["P"], other.statistics["P"], rtol=1e-9)
