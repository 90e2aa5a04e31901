import itertools

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import DATA
from scipy import optimize, stats

import daskh2
from daskh2.io.tables import read_table
from daskh2.loci import plots
from daskh2.loci.estimators.meta import Studies, m_values, null_correlation, re2_log_p

FOLDER = DATA / "summary"
STUDIES = [FOLDER / f"study{number}.tsv" for number in range(1, 5)]
COMPLEMENT = {"A": "T", "C": "G", "G": "C", "T": "A"}


def read(path):
    return pl.read_csv(path, separator="\t", null_values="NA")


def written(folder, tables):
    paths = [folder / f"s{index}.tsv" for index in range(len(tables))]
    for table, path in zip(tables, paths):
        table.write_csv(path, separator="\t")
    return paths


def small(*rows):
    return pl.DataFrame(rows, ["SNP", "A1", "A2", "FRQ", "BETA", "SE"], orient="row")


@pytest.fixture(scope="module")
def combined():
    return daskh2.meta(STUDIES, re2=True, m_values=0.01, per_study=True)


def test_matches_metafor(combined):
    peer, own = read(FOLDER / "meta_metafor.tsv"), combined.variants
    assert own["variant_id", "effect_allele", "n_studies"].rows() == peer["SNP", "A1", "k"].rows()
    names = {"beta": "b_FE", "se": "se_FE", "q": "Q", "tau2": "t2_DL"}
    for name, theirs in (names | {"beta_random": "b_DL", "se_random": "se_DL"}).items():
        assert_allclose(own[name], peer[theirs], rtol=1e-6, atol=1e-9)
    assert_allclose(100 * own["i2"], peer["I2"], atol=1e-5)
    assert_allclose(own["re2"], peer["S_RE2"], atol=2e-5)


def test_command_matches_plink_and_is_read_back(run, tmp_path):
    run("meta", *STUDIES, "--out", tmp_path / "out.tsv", "--report", tmp_path / "meta.html")
    own, peer = read(tmp_path / "out.tsv"), read_table(FOLDER / "meta_plink.meta")
    for name, theirs in {"p": "P", "p_random": "P(R)"}.items():
        assert_allclose(own[name], peer.numbers(theirs), rtol=1e-3)
    assert_allclose(own["p_q"], peer.numbers("Q"), atol=1e-4)
    back = daskh2.read_sumstats(tmp_path / "out.tsv")
    assert not back.flags
    assert_allclose(back.variants["beta", "se", "n"], own["beta", "se", "n"])
    assert_allclose(back.variants["frequency"], own["effect_allele_frequency"])
    assert "strongest variants" in (tmp_path / "meta.html").read_text()


def test_order_swaps_strand_and_gaps_change_nothing(combined, tmp_path):
    tables = [read(path).sample(fraction=1, shuffle=True, seed=1) for path in STUDIES]
    tables[0] = tables[0].with_columns(
        A1="A2", A2="A1", BETA=-pl.col("BETA"), freq=1 - pl.col("freq")
    )
    tables[1] = tables[1].with_columns(pl.col("A1", "A2").replace(COMPLEMENT))
    tables[2] = tables[2].drop("CHR", "BP")  # it lacks a tenth of the variants, and now comes first
    own = daskh2.meta(written(tmp_path, [tables[i] for i in (2, 0, 3, 1)])).variants
    same = ["position", "n", "se", "p", "q", "p_random"]
    clear = own["variant_id"] != "rs281"  # A/T with a frequency of one half
    assert_allclose(own[same].filter(clear), combined.variants[same].filter(clear), rtol=1e-9)


def test_palindromic_variants_follow_the_strand_of_the_others(tmp_path):
    first = small(
        ("a", "A", "G", 0.2, 2, 1), ("b", "A", "T", 0.2, 2, 1), ("c", "C", "G", 0.5, 2, 1)
    )
    flipped = first.with_columns(pl.col("A1", "A2").replace(COMPLEMENT))
    assert (
        daskh2.meta(written(tmp_path, [first, first])).variants["direction"].to_list() == ["++"] * 3
    )
    found = daskh2.meta(written(tmp_path, [first, flipped])).variants
    assert found["direction"].to_list() == ["++", "++", "+?"]
    found = daskh2.meta(written(tmp_path, [first[:1], first, first])).variants
    assert found["direction"].to_list() == ["+++", "?++", "?++"]


def test_repeats_count_once_and_other_alleles_stay_apart(tmp_path):
    first = small(
        ("a", "A", "G", 0.2, 2, 1), ("a", "G", "A", 0.8, 9, 1), ("b", "A", "G", 0.2, 2, 1)
    )
    second = small(
        ("a", "A", "G", 0.2, 3, 1), ("a", "A", "G", 0.2, 9, 1), *[("b", "A", "C", 0.2, 5, 1)] * 2
    )
    found = daskh2.meta(written(tmp_path, [first, second, second])).variants
    assert found["other_allele", "n_studies"].rows() == [("G", 3), ("G", 1), ("C", 2)]
    assert_allclose(found["beta"], [8 / 3, 2, 5])
    assert found["q"].is_null().to_list() == [False, True, False]


def test_z_scores_are_weighted_by_effective_size(tmp_path):
    tables = [
        read(STUDIES[i]).select("SNP", "A1", "A2", Z=pl.col("BETA") / pl.col("SE")) for i in (0, 3)
    ]
    paths, out = written(tmp_path, tables), tmp_path / "out.tsv"
    found = daskh2.meta(paths, cases=[100, 200], controls=[900, 200], out=out).variants
    assert_allclose(found["z"], (360**0.5 * tables[0]["Z"] + 20 * tables[1]["Z"]) / 760**0.5)
    back = daskh2.read_sumstats(out)
    assert back.effective_n and back.variants["n"][0] == pytest.approx(760)


def test_huge_signals_keep_their_p(tmp_path):
    study = small(("a", "A", "G", 0.2, 15, 1), ("b", "A", "G", 0.2, 50, 1))
    daskh2.meta(written(tmp_path, [study, study]), out=tmp_path / "out.tsv", re2=True)
    own = read(tmp_path / "out.tsv")
    assert_allclose(own["p"][0], 2 * stats.norm.sf(15 * 2**0.5))
    assert_allclose(
        own["log10p"][1], -(stats.norm.logsf(50 * 2**0.5) + np.log(2)) / np.log(10), 1e-6
    )


@pytest.mark.parametrize("k", [1, 2, 5, 20])
def test_re2_is_calibrated(k):
    rng = np.random.default_rng(k)
    se = rng.uniform(1, 1.5, (k, 1)) * np.ones(20_000)
    studies = Studies(rng.normal(0, se), se**-2)
    p = np.exp(re2_log_p(studies.re2(), studies.count))
    assert stats.kstest(p, "uniform").statistic < 0.02
    assert 0.007 < np.mean(p < 0.01) < 0.013


def test_m_values_equal_the_sum_over_patterns():
    beta, se = np.array([0.3, 0.28, 0.02, -0.1, 0.1]), np.array([0.05, 0.1, 0.04, 0.2, 0.06])
    for scale in (1, 0.1):
        patterns = np.array(list(itertools.product([0, 1], repeat=5)))
        joint = [
            stats.multivariate_normal.pdf(
                beta * scale, cov=np.diag(se**2) + 0.04 * np.outer(on, on)
            )
            * stats.betabinom.pmf(on.sum(), 5, 1, 1)
            / len(list(itertools.combinations(range(5), on.sum())))
            for on in patterns
        ]
        assert_allclose(
            m_values(beta * scale, se**-2, 0.2), joint @ patterns / sum(joint), atol=1e-6
        )


def test_overlap_is_generalised_least_squares():
    rng = np.random.default_rng(0)
    correlation = np.array([[1, 0.6, 0.2, 0], [0.6, 1, 0.1, 0], [0.2, 0.1, 1, 0.3], [0, 0, 0.3, 1]])
    se, beta, present = (
        rng.uniform(0.1, 0.4, (4, 6)),
        rng.normal(size=(4, 6)),
        ~np.eye(4, 6, dtype=bool),
    )
    studies = Studies.of(beta * present, present / se**2, correlation)
    (mean, precision, q), re2 = studies.fit(), studies.re2()
    for j, kept in enumerate(present.T):
        b, covariance = beta[kept, j], (correlation * np.outer(se[:, j], se[:, j]))[kept][:, kept]
        inverse = np.linalg.inv(covariance)
        expected = inverse.sum(axis=0) @ b / inverse.sum()
        spread = (b - expected) @ inverse @ (b - expected)
        assert_allclose([mean[j], precision[j], q[j]], [expected, inverse.sum(), spread])

        def deviance(at, b=b, covariance=covariance):
            return -2 * stats.multivariate_normal.logpdf(
                b - at[0], cov=covariance + at[1] ** 2 * np.eye(len(b))
            )

        best = optimize.minimize(deviance, [0, 1]).fun
        assert re2[j] == pytest.approx(deviance([0, 0]) - best, abs=1e-5)


def test_estimated_overlap_calibrates_the_null(tmp_path):
    correlation = np.array([[1, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 1]])
    z = np.random.default_rng(0).multivariate_normal(np.zeros(3), correlation, 20_000).T
    assert_allclose(null_correlation(z + 8 * (np.arange(20_000) < 500)), correlation, atol=0.03)
    described = {"SNP": [f"rs{j}" for j in range(20_000)], "A1": "A", "A2": "G", "SE": 1.0}
    paths = written(tmp_path, [pl.DataFrame(described | {"BETA": own}) for own in z])
    assert daskh2.meta(paths)[0].lambda_gc > 1.35
    for overlap in ("estimate", correlation):
        found = daskh2.meta(paths, z_correlation=overlap).variants
        assert max(stats.kstest(found[name], "uniform").statistic for name in ("p", "p_q")) < 0.015


def test_refusals_and_cautions(run, tmp_path):
    table, out = read(STUDIES[0]), ["--out", tmp_path / "out.tsv"]
    run("meta", STUDIES[0], *out, fails="at least two")
    run("meta", STUDIES[0], STUDIES[0], *out, fails="given twice")
    apart = written(tmp_path, [table[:50], table[50:]])
    run("meta", *apart, *out, fails="No variant is in two")
    run("meta", *apart, "--out", apart[0], fails="would replace the input")
    (tmp_path / "overlap").write_text("1 1\n1 1\n")
    run("meta", *STUDIES[:2], *out, "--z-correlation", tmp_path / "overlap", fails="singular")
    run("meta", *STUDIES[:2], *out, "--z-correlation", "estimate", fails="too few variants")
    assert not (tmp_path / "out.tsv").exists()
    scaled = written(tmp_path, [table, table.with_columns(pl.col("BETA", "SE") * 10)])
    assert "--weight-by n" in daskh2.meta(scaled)[0].flags[0]


def test_plots(combined):
    axes = plots.forest(combined, "rs203").axes[0]
    assert [each.get_text() for each in axes.get_yticklabels()][3:5] == ["study4", "Fixed effect"]
    lead = combined.variants.sort("p").row(0, named=True)
    axes = plots.locus(combined, panel=DATA / "cohort").axes[0]
    assert axes.texts[0].get_text() == lead["variant_id"]
    assert_allclose(axes.texts[0].xy, [lead["position"] / 1e6, lead["log10p"]])
    scan = daskh2.gwas(DATA / "cohort", FOLDER / "traits.tsv")
    assert plots.locus(scan, "rs244").axes[0].texts[0].get_text() == "rs244"
    with pytest.raises(daskh2.InputError, match="per_study"):
        plots.forest(daskh2.meta(STUDIES))
