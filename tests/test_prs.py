"""Weights from summary statistics and from genotypes."""

import itertools
import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import COHORT, DATA, dataset_of, random_dosages

import daskh2
from daskh2.band import Rows
from daskh2.estimators.prs import chains
from daskh2.estimators.prs.evidence import Individuals, Summary
from daskh2.io import packed
from daskh2.protocols.ld.ld_source import Window
from daskh2.protocols.prs.training import ld_rows

PEER = DATA / "summary"
METHODS = ["ct", "sblup", "ldpred2-grid", "ldpred2-auto", "sbayesr"]
QUICK = {
    "ldpred2-auto": {"chains": 3, "burn_in": 100, "sweeps": 100},
    "sbayesr": {"chains": 2, "burn_in": 100, "sweeps": 100},
    "ldpred2-grid": {"grid_p": [0.003, 0.03, 0.3], "burn_in": 30, "sweeps": 50},
}


def read(path, **options):
    return pl.read_csv(path, separator="\t", null_values="NA", **options)


@pytest.fixture(scope="module")
def as_peers():
    """The founders' whole LD at the first 500 variants."""
    return {
        "keep": PEER / "traits.tsv",
        "extract": [f"rs{j}" for j in range(1, 501)],
        "maf": 0,
        "window_kb": 5000,
        "raw_ld": True,
        "ld_shrink": 1,
    }


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A GWAS of 4,000, a panel of 600 and a target of 1,400. The h2 is 0.4, from 60 variants."""
    folder = tmp_path_factory.mktemp("study")
    ds = daskh2.simulate(folder / "all", samples=6000, variants=2000, h2=0.4, causal=60, seed=2)
    ids = ds.sample_id.values
    for name, part in {
        "training": ids[:4000],
        "panel": ids[4000:4600],
        "target": ids[4600:],
    }.items():
        daskh2.convert(folder / "all", folder / f"{name}.zarr", keep=list(part))
    daskh2.gwas(folder / "training.zarr", folder / "all.pheno", folder / "gwas")
    return folder


def fit(study, method, gwas=None, panel=None, **options):
    gwas, panel = gwas or study / "gwas.fastGWA", study / "panel.zarr" if panel is None else panel
    return daskh2.prs(gwas, panel, method=method, **QUICK.get(method, {}) | options)


def predicted(study, weights):
    return daskh2.score(study / "target.zarr", weights, pheno=study / "all.pheno", pcs=0)[-1].r2


def summary_of(marginal, n, matrix):
    size = len(marginal)
    values = np.rint((matrix - np.eye(size)) * 32767).astype(np.int16).ravel()
    rows = Rows(np.zeros(size, np.int64), size * np.arange(size + 1), values, 1 / 32767)
    return Summary(marginal, np.full(size, float(n)), rows)


def test_ridge_matches_ldpred2_inf(as_peers):
    result = daskh2.prs(PEER / "y1.ma", COHORT, method="sblup", h2=0.15, **as_peers)
    assert_allclose(result.weights["weight"], read(PEER / "ldpred2.tsv")["inf"], atol=5e-6)


def test_ridge_is_close_to_gcta(as_peers):
    options = as_peers | {"window_kb": 1000, "h2": 0.15 / 0.85}
    ours = daskh2.prs(PEER / "y1.ma", COHORT, method="sblup", **options).weights["weight"]
    theirs = read(PEER / "sblup.sblup.cojo", has_header=False)[:, 3]
    assert np.linalg.norm(ours - theirs) < 0.05 * np.linalg.norm(theirs)


def test_ridge_equals_the_effects_of_gblup():
    dosages = random_dosages(60, 40, missing=0, least=0.2)
    z = (dosages - dosages.mean(axis=1, keepdims=True)) / dosages.std(axis=1, keepdims=True)
    y, h2 = np.random.default_rng(1).standard_normal(40), 0.5
    ours = summary_of(z @ y / 40, 40, z @ z.T / 40).ridge(np.full(60, h2 / 60))
    assert_allclose(
        ours, h2 / 60 * z @ np.linalg.solve(h2 / 60 * z.T @ z + np.eye(40), y), atol=1e-5
    )


@pytest.mark.parametrize(
    ("p", "column", "within"), [(0.01, "grid_p0.01_run1", 2e-3), (1, "inf", 2e-3)]
)
def test_grid_matches_bigsnpr(as_peers, p, column, within):
    options = {"h2": 0.15, "grid_p": [p], "sweeps": 6000} | as_peers
    ours = daskh2.prs(PEER / "y1.ma", COHORT, method="ldpred2-grid", **options).weights
    assert_allclose(ours["weight"], read(PEER / "ldpred2.tsv")[column], atol=within)


def test_auto_matches_bigsnpr(as_peers):
    options = {"h2": 0.15, "model": "gcta", "chains": 2, "sweeps": 6000} | as_peers
    result = daskh2.prs(PEER / "y1.ma", COHORT, **options)
    assert result[0].h2 == pytest.approx(read(PEER / "ldpred2_auto.tsv")["h2"].mean(), abs=0.005)
    assert np.corrcoef(result.weights["weight"], read(PEER / "ldpred2.tsv")["auto"])[0, 1] > 0.998


def test_clumps_are_plinks(tmp_path):
    table = pl.read_csv(DATA / "plink/gwas.assoc.linear.gz", separator=" ")
    others = pl.read_csv(f"{COHORT}.bim", separator="\t", has_header=False)[:6000, 5]
    table.select("SNP", "A1", "BETA", "STAT", "P", "NMISS", A2=others).write_csv(tmp_path / "g")
    options = {"thresholds": [0.01], "maf": 0, "z_from": "p"}
    ours = set(daskh2.prs(tmp_path / "g", COHORT, method="ct", **options).weights["variant_id"])
    theirs = {line.split()[0] for line in (DATA / "plink/score.weights").read_text().splitlines()}
    assert len(ours ^ theirs) <= 2  # PLINK's r2 is of haplotypes


class Mixed:
    """Three classes that stay as they are."""

    proportions, variances = (0.6, 0.3, 0.1), (0.0, 0.002, 0.03)

    def first(self, shares):
        return chains.Mixture(
            self.proportions, self.variances, shares.values, shares.strata, np.ones(1)
        )

    def redrawn(self, rng, shares, tally, h2):
        return self.first(shares)


def test_sampler_agrees_with_enumeration():
    size, n, shares = 6, 400, np.array([0.5, 1.5, 1, 1, 0.2, 1.8])
    ld = 0.6 ** abs(np.subtract.outer(range(size), range(size)))
    marginal = np.array([0.15, 0.2, 0.1, 0.0, -0.12, -0.03])
    weights, means = [], []
    for classes in map(list, itertools.product(range(3), repeat=size)):
        prior = np.diag(np.array(Mixed.variances)[classes] * shares)
        spread = ld @ prior @ ld + ld / n
        solved = np.linalg.solve(spread, marginal)
        chance = np.prod(np.array(Mixed.proportions)[classes])
        weights.append(chance * np.exp(-marginal @ solved / 2) / np.linalg.det(spread) ** 0.5)
        means.append(prior @ ld @ solved)
    chain = chains.run_chain(
        summary_of(marginal, n, ld), chains.Shares(shares), Mixed(), 100, 20_000, [0]
    )
    assert_allclose(chain.effects, np.average(means, axis=0, weights=weights), atol=2.5e-3)


def test_independent_variants_have_the_closed_form_however_strong():
    marginal, n, p, h2 = np.array([0, 0.003, -0.01, 0.02, -0.5]), 100_000, 0.1, 0.2
    ratio = n * h2 / (5 * p)
    k = ratio / (1 + ratio)
    chance = 1 / (1 + (1 - p) / p * (1 + ratio) ** 0.5 * np.exp(-n * k * marginal**2 / 2))
    given = summary_of(marginal, n, np.eye(5)), chains.Shares(np.ones(5))
    dense, sparse = (
        chains.run_chain(*given, chains.Fixed(p, h2, it), 2, 4, [0]) for it in (False, True)
    )
    assert_allclose(dense.effects, chance * k * marginal, rtol=1e-6)
    assert_allclose(sparse.effects, chance * k * marginal * (chance > p), rtol=1e-6)


def test_burn_in_takes_the_same_steps_as_averaging():
    marginal = np.random.default_rng(0).normal(0, 0.06, 200)
    given = (
        summary_of(marginal, 1000, np.eye(200)),
        chains.Shares(np.ones(200)),
        chains.Fixed(0.05, 0.2),
    )
    whole, late = (chains.run_chain(*given, skip, 60 - skip, [0]) for skip in (0, 50))
    assert_allclose(late.h2, whole.h2[50:])


def test_tapered_ld_is_positive_definite_in_a_tiny_panel():
    source = daskh2.open_ld(dataset_of(random_dosages(300, 20, least=0.3)))

    def least_eigenvalue(tapered):
        summary = Summary(None, None, ld_rows(source, Window(60), tapered, 0))
        return np.linalg.eigvalsh([summary.fitted(unit) for unit in np.eye(len(source))])[0]

    assert least_eigenvalue(False) < -1
    assert least_eigenvalue(True) > -1e-3


@pytest.mark.parametrize("method", METHODS)
def test_each_method_predicts_with_nothing_else_given(run, study, tmp_path, method):
    out, panel = tmp_path / "w", study / "panel.zarr"
    run(
        "prs",
        study / "gwas.fastGWA",
        "--panel",
        panel,
        "--method",
        method,
        "--out",
        out,
        "--json",
        f"{out}.json",
    )
    record = json.loads((tmp_path / "w.json").read_text())[0]
    assert {"variant_id", "effect_allele", "weight"} <= set(read(out).columns)
    assert predicted(study, out) > (0.2 if method in ("ct", "sblup") else 0.32)
    assert record["converged"]
    assert method == "ct" or record["h2"] == pytest.approx(0.4, abs=0.12)


@pytest.mark.parametrize("method", METHODS)
def test_alleles_order_and_threads_change_nothing(study, tmp_path, method):
    rng, gwas = np.random.default_rng(0), read(study / "gwas.fastGWA")
    swap = pl.Series(rng.random(len(gwas)) < 0.5)
    turned = {
        "A1": pl.col("A2"),
        "A2": pl.col("A1"),
        "BETA": -pl.col("BETA"),
        "AF1": 1 - pl.col("AF1"),
    }
    gwas = gwas.with_columns(**{k: pl.when(swap).then(v).otherwise(k) for k, v in turned.items()})
    gwas[rng.permutation(len(gwas))].write_csv(tmp_path / "g", separator="\t")
    panel = daskh2.open_genotypes(study / "panel.zarr").compute()
    rows = rng.random(panel.sizes["variants"]) < 0.5
    calls, alleles = panel.call_genotype.values, panel.variant_allele.values
    calls[rows], alleles[rows] = np.where(calls[rows] < 0, -1, 1 - calls[rows]), alleles[rows, ::-1]
    with daskh2.resources(threads=1):
        changed = fit(study, method, tmp_path / "g", panel, target=study / "target.zarr").scores[
            "score"
        ]
    usual = fit(study, method, target=study / "target.zarr").scores["score"]
    assert_allclose(changed - changed.mean(), usual - usual.mean(), atol=1e-4)


def test_z_scores_and_standardised_effects_give_the_same_weights(study, tmp_path):
    gwas = read(study / "gwas.fastGWA").with_columns(Z=pl.col("BETA") / pl.col("SE"))
    gwas.select("SNP", "A1", "A2", "Z", "N").write_csv(tmp_path / "z")
    gwas.select("SNP", "A1", "A2", "N", BETA=pl.col("Z") / 63, SE=1 / 63).write_csv(
        tmp_path / "std"
    )
    usual, *others = (
        fit(study, "sblup", path).weights for path in (None, tmp_path / "z", tmp_path / "std")
    )
    for weights in others:
        both = usual.join(weights, "variant_id")
        assert np.linalg.norm(both["weight"] - both["weight_right"]) < 0.15 * np.linalg.norm(
            both["weight"]
        )


@pytest.mark.parametrize("method", ["ct", "ldpred2-grid"])
def test_tuning_and_testing_use_different_samples(run, study, tmp_path, method):
    given = {"target": study / "target.zarr", "pheno": study / "all.pheno", "pcs": 0}
    result = fit(study, method, out=tmp_path / "w", **given)
    fitted, *candidates, tested = result
    assert fitted.setting == max(candidates, key=lambda each: each.tuning_r2).setting
    trait = read(study / "all.pheno", has_header=False, new_columns=["FID", "IID", "y"])
    held_out = read(tmp_path / "w.scores").filter(used_for="testing").join(trait, "IID")
    assert tested.n == len(held_out) == 700
    assert tested.r2 == pytest.approx(np.corrcoef(held_out["score"], held_out["y"])[0, 1] ** 2)
    assert_allclose(
        daskh2.score(given["target"], tmp_path / "w").scores["w"], result.scores["score"], atol=1e-5
    )


def test_families_are_not_split_and_the_page_has_both_plots(run, tmp_path):
    files = [
        "--panel",
        COHORT,
        "--target",
        COHORT,
        "--pheno",
        f"{COHORT}.cc.phen",
        "--out",
        tmp_path / "w",
    ]
    (tmp_path / "ids").write_text("X Y\n")
    more = [
        "--training-ids",
        tmp_path / "ids",
        "--prevalence",
        0.1,
        "--report",
        tmp_path / "r.html",
    ]
    run("prs", PEER / "y1.ma", "--method", "ct", *files, *more)
    halves = (
        read(tmp_path / "w.scores")
        .filter(pl.col("FID") != "F0")
        .drop_nulls()
        .group_by("FID")
        .n_unique()
    )
    assert halves["used_for"].max() == 1
    assert (tmp_path / "r.html").read_text().count("data:image/svg") == 2


def test_a_target_that_was_in_the_gwas_is_refused(study):
    with pytest.raises(daskh2.InputError, match="seem to have been in"):
        fit(study, "ct", target=study / "training.zarr", pheno=study / "all.pheno", pcs=0)
    ids = list(daskh2.open_genotypes(study / "all").sample_id.values)
    given = {"target": study / "all", "pheno": study / "all.pheno", "pcs": 0}
    assert "seem to have been in" in fit(study, "ct", target_keep=ids[2100:], **given)[-1].flags[0]
    assert not fit(study, "ct", target_keep=ids[4000:], **given)[-1].flags


def test_variants_at_odds_are_counted_and_left_out(study, tmp_path):
    gwas = read(study / "gwas.fastGWA").filter(pl.col("AF1").is_between(0.1, 0.3))
    for row, column, value in [(0, "AF1", 0.9), (1, "SE", 1.0), (2, "A2", "TTT")]:
        gwas[row, column] = value
    gwas.write_csv(tmp_path / "g")
    result = fit(study, "sblup", tmp_path / "g")
    assert list(result[0].details["dropped_variants"].values()) == [1, 1, 1]
    assert set(gwas["SNP"]) - set(result.weights["variant_id"]) == set(gwas["SNP"][:3])


def test_too_little_overlap_stops_with_examples(study, tmp_path):
    renamed = pl.when(pl.int_range(pl.len()) < 1960).then("x" + pl.col("SNP")).otherwise("SNP")
    read(study / "gwas.fastGWA").with_columns(SNP=renamed).drop("CHR", "POS").write_csv(
        tmp_path / "g"
    )
    with pytest.raises(daskh2.InputError, match=r"'xrs1'.*'rs\d"):
        fit(study, "ct", tmp_path / "g")


def test_wrong_signs_are_found_by_ld(study, tmp_path):
    gwas = read(study / "gwas.fastGWA")
    draws = pl.Series(np.random.default_rng(1).random(len(gwas)))
    for share in (0.02, 0.5):
        flipped = pl.when(draws < share).then(-pl.col("BETA")).otherwise("BETA")
        gwas.with_columns(flipped).write_csv(tmp_path / f"{share}")
    result = fit(study, "ldpred2-auto", tmp_path / "0.02")
    left_out = set(fit(study, "sblup").weights["variant_id"]) - set(result.weights["variant_id"])
    assert len(left_out & set(gwas["SNP"].filter(draws < 0.02))) > 0.5 * len(left_out) > 0
    assert predicted(study, result.weights) > 0.32
    with pytest.raises(daskh2.InputError, match="signs that can be checked disagree"):
        fit(study, "ct", tmp_path / "0.5")


def test_diverged_chains_give_no_weights(study, tmp_path):
    """LD that is cut off at the window is not positive definite, the less so in a small panel."""
    fragile = {"raw_ld": True, "grid_p": [1], "h2": 1, "window_kb": 3000}
    ids = list(daskh2.open_genotypes(study / "panel.zarr").sample_id.values)
    rescued = fit(study, "ldpred2-grid", keep=ids[:300], **fragile)
    assert rescued[0].details["ld_shrink"] < 0.95
    assert "Chains diverged until" in " ".join(rescued[0].flags)
    with pytest.raises(daskh2.InputError, match="chains diverged"):
        fit(study, "ldpred2-grid", keep=ids[:30], out=tmp_path / "w", **fragile)
    assert not (tmp_path / "w").exists()


def test_a_tiny_panel_is_allowed_for(study):
    few = list(daskh2.open_genotypes(study / "panel.zarr").sample_id.values[:150])
    allowed, raw = (fit(study, "ldpred2-auto", keep=few, raw_ld=it) for it in (False, True))
    assert allowed[0].h2 == pytest.approx(0.4, abs=0.1)
    assert predicted(study, allowed.weights) > max(0.27, predicted(study, raw.weights))


def test_ld_that_cannot_be_held_is_refused_before_it_is_computed(study, monkeypatch):
    monkeypatch.setattr("daskh2.protocols.prs.job.regressed", None)
    with daskh2.resources(memory="500MB"), pytest.raises(daskh2.InputError, match="LD within"):
        fit(study, "sbayesr", chains=20_000)


def test_ld_rows_are_the_tapered_correlations():
    """There are several chromosomes, and several tasks for each."""
    source = daskh2.open_ld(COHORT, chr="1-2")
    source = source.take(np.r_[0:700, len(source) - 500 : len(source)])
    summary = Summary(None, None, ld_rows(source, Window(800), True, 0))
    x = np.minimum(abs(np.subtract.outer(source["position"], source["position"])) / 8e5, 1)
    x[np.not_equal.outer(source["chromosome"], source["chromosome"])] = 1
    taper = np.where(x < 0.5, 1 - 6 * x**2 + 6 * x**3, 2 * (1 - x) ** 3)
    expected = source.matrix(np.arange(len(source))) * taper
    assert_allclose([summary.fitted(unit) for unit in np.eye(len(source))], expected, atol=2e-5)


def test_a_cluster_gives_the_same_weights(study):
    from distributed import Client

    usual = fit(study, "ldpred2-auto", target=study / "target.zarr")
    with Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None):
        assert fit(study, "ldpred2-auto", target=study / "target.zarr").weights.equals(
            usual.weights
        )


def test_a_model_is_the_prior(study, tmp_path):
    causal = read(study / "all.effects")["variant_id"]
    (tmp_path / "causal").write_text("\n".join(causal))
    usual = predicted(study, fit(study, "sblup").weights)
    assert (
        predicted(study, fit(study, "sblup", annot_list=[tmp_path / "causal"]).weights)
        > usual + 0.04
    )
    assert set(fit(study, "sblup", weights=tmp_path / "causal").weights["variant_id"]) <= set(
        causal
    )
    assert predicted(study, fit(study, "sbayesr", model="ldak-thin").weights) > usual


def test_stored_ld_serves_as_the_panel(study, tmp_path):
    daskh2.ld_store(study / "panel.zarr", tmp_path / "ld", window_kb=500)
    stored, direct = fit(study, "sblup", panel=tmp_path / "ld"), fit(study, "sblup", window_kb=500)
    assert_allclose(stored.weights["weight"], direct.weights["weight"], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"chains": 3}, "does not apply"),
        ({"thresholds": [2]}, "at most 1"),
        ({"thresholds": [1e-300]}, "has P below"),
        ({"prevalence": 0.1}, "needs --pheno"),
        ({"pheno": "p"}, "need --target"),
    ],
)
def test_bad_options_are_refused(study, options, error):
    with pytest.raises(daskh2.InputError, match=error):
        fit(study, "ct", **options)


def test_bayesr_finds_h2_and_predicts(study):
    result = daskh2.bayesr(
        study / "training.zarr", study / "all.pheno", pcs=2, chains=2, burn_in=200, sweeps=200
    )
    assert result[0].ci_low - 0.01 < 0.4 < result[0].ci_high + 0.01
    assert 30 < result[1].n_causal < 1000
    assert predicted(study, result.weights) > 0.33


@pytest.mark.parametrize("imputed", [False, True])
def test_a_sweep_on_genotypes_is_the_plain_one(imputed):
    dosages, rng = random_dosages(30, 101, missing=0.05, least=0.2), np.random.default_rng(0)
    z = np.nan_to_num(dosages - (mean := np.nanmean(dosages, axis=1))[:, None])
    z /= (deviation := z.std(axis=1))[:, None]
    y = z[3] + rng.standard_normal(101)
    y = (y - y.mean()) / y.std()
    block = (
        dosages.astype(np.float32)
        if imputed
        else packed.pack(dataset_of(dosages).call_genotype.values)
    )
    sweep = Individuals.of(block, mean, deviation, y, np.full((101, 1), 101**-0.5)).sampler(rng)
    normals = rng.standard_normal(30)
    state = chains.State(np.zeros(30), np.zeros(30), np.zeros((2, 2, 1)), rng.random(30), normals)
    h2 = sweep(state, chains.Fixed(1, 0.5).first(chains.Shares(np.ones(30))), True)
    effects, k = np.zeros(30), 1 / (1 + 30 / (101 * 0.5))
    for j in range(30):
        estimate = z[j] @ (y - effects @ z) / 101
        effects[j] = k * estimate + np.sign(estimate) * (k / 101) ** 0.5 * normals[j]
    assert_allclose(state.effects, effects, atol=1e-5)
    assert h2 == pytest.approx(np.var(effects @ z), rel=1e-4)
