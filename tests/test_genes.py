import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import COHORT, DATA, bed_dosages, dataset_of
from scipy import stats

import daskh2
from daskh2.kernels.mixtures import mixture_tail
from daskh2.loci.estimators.expression import heidi, twas
from daskh2.loci.estimators.scores import NullModel

FOLDER = DATA / "summary"
SETS, TRAITS, Y1 = FOLDER / "genes.tsv", FOLDER / "traits.tsv", FOLDER / "y1.ma"


def read(path):
    return pl.read_csv(path, separator="\t", null_values="NA")


def saved(table, path):
    table.write_csv(path, separator="\t")
    return path


@pytest.fixture(scope="module")
def founders():
    """Their IDs, centred genotypes and variants."""
    people = pl.read_csv(f"{COHORT}.fam", separator=" ", has_header=False)[:, 1]
    ids = read(TRAITS)["IID"].to_list()
    dosages = bed_dosages()[:3000, people.is_in(ids).to_numpy()]
    names = ["CHR", "SNP", "CM", "BP", "A1", "A2"]
    variants = pl.read_csv(f"{COHORT}.bim", separator="\t", has_header=False, new_columns=names)
    return (
        ids,
        np.nan_to_num(dosages - np.nanmean(dosages, axis=1, keepdims=True)),
        variants.drop("CM"),
    )


def marginal(g, y):
    squares = np.sum(g**2, axis=1)
    beta = g @ y / squares
    return beta, np.sqrt((np.sum((y - y.mean()) ** 2) / squares - beta**2) / (len(y) - 2))


@pytest.mark.parametrize("k", [1, 2, 7, 300, 20_000])
def test_mixture_tail_of_equal_weights_is_chi_square(k):
    p = np.array([1 - 1e-6, 0.99, 0.6, 0.5, 0.4, 0.05, 1e-8, 1e-100, 1e-280])
    assert_allclose(mixture_tail(np.full(k, 3.0), 3 * stats.chi2.isf(p, k)), p, rtol=1e-5)


def test_mixture_tail_of_paired_weights_is_a_sum_of_exponentials():
    weights, q = np.array([5, 1, 0.3, 1e-3, 1e-6]), np.array([0, 1e-3, 1, 12, 13, 100, 2000])
    shares = [np.prod([a / (a - b) for b in weights if b != a]) for a in weights]
    assert_allclose(
        mixture_tail(weights.repeat(2), q), shares @ np.exp(-q / weights[:, None] / 2), 1e-5
    )


def test_matches_the_skat_package(run, tmp_path):
    qcovar = saved(read(TRAITS)["FID", "IID", "x"], tmp_path / "x.tsv")
    options = "--pheno", TRAITS, "--mpheno", "y3,cc", "--qcovar", qcovar, "--no-saddlepoint"
    outputs = "--out", tmp_path / "out.tsv", "--report", tmp_path / "genes.html"
    run("gene-test", COHORT, "--sets", SETS, *options, *outputs)
    own, peer = read(tmp_path / "out.tsv"), read(FOLDER / "skat.tsv")
    assert own["trait", "gene", "rho"].rows() == peer["trait", "gene", "rho"].rows()
    assert_allclose(own["p_burden"], peer["p_burden"], rtol=1e-5)
    assert_allclose(own["q"][6:] / 2, peer["Q_half"][6:], rtol=1e-5)
    assert_allclose(own["p_skat"], peer["p_skat"], atol=5e-6)
    assert own["p_skat"][1] == pytest.approx(2.2055e-7, rel=1e-4)  # beyond the package's accuracy
    # Where the package gives exactly 1, its quadrature has stepped over the whole integrand.
    others = (peer["p_skato"] < 1) & (peer["p_skat"] > 1e-6)
    assert (own["p_skato"] > peer["p_min"]).filter(peer["p_skato"] == 1).all()
    assert_allclose(own["p_skato"].filter(others), peer["p_skato"].filter(others), rtol=0.01)
    assert own["p_skat"][1] <= own["p_skato"][1] <= 7 * own["p_skat"][1] * (1 + 1e-9)


def test_statistics_agree_with_individuals_whatever_their_alleles(founders, tmp_path):
    ids, table = founders[0], read(Y1)
    swapped = table.with_columns(A1="A2", A2="A1", b=-pl.col("b"), freq=1 - pl.col("freq"))
    swapped = saved(pl.concat([table[::2], swapped[1::2]]), tmp_path / "swapped.ma")
    sets = saved(
        read(SETS).vstack(pl.DataFrame({"gene": ["one", "none"], "SNP": ["rs3", "?"]})),
        tmp_path / "sets",
    )
    whole = daskh2.gene_test(COHORT, pheno=TRAITS, sets=sets).to_pandas()
    summary, again = (
        daskh2.gene_test(COHORT, sumstats=path, sets=sets, keep=ids).to_pandas()
        for path in (Y1, swapped)
    )
    columns = ["burden_z", "p_skat", "p_skato"]
    assert_allclose(summary[columns], again[columns])
    assert_allclose(
        summary[columns], whole[columns], rtol=0.04, atol=0.01
    )  # Wald's Z is not the score's
    assert_allclose(
        summary.loc[6, ["p_burden", "p_skat", "p_skato"]].astype(float), table["p"][2], 1e-3
    )
    assert whole["problem"][7] == "no variant"
    with pytest.raises(daskh2.InputError, match="own samples"):
        daskh2.gene_test(COHORT, sumstats=Y1, sets=sets, keep=ids, n=50_000)


def test_coordinates_select_the_variants_within(founders, tmp_path):
    inside = founders[2][100:120]
    ends = {"START": inside["BP"].min(), "END": inside["BP"].max()}
    places = saved(pl.DataFrame({"GENE": "g", "CHR": "chr1", **ends}), tmp_path / "places")
    sets = saved(inside.select(gene=pl.lit("g"), SNP="SNP"), tmp_path / "sets")
    by_place = daskh2.gene_test(COHORT, pheno=TRAITS, gene_coordinates=places)
    assert by_place == daskh2.gene_test(COHORT, pheno=TRAITS, sets=sets)


@pytest.mark.parametrize("stored", [False, True])
def test_genes_that_overlap_get_what_each_would_alone(founders, stored, tmp_path):
    """Neighbours are read as one block, in which variants then recur."""
    genotypes = tmp_path / "cohort.zarr" if stored else COHORT
    if stored:
        daskh2.convert(COHORT, genotypes, chr="1")
    rng, ids = np.random.default_rng(0), founders[2]["SNP"]
    genes = [
        pl.DataFrame({"gene": f"g{index}", "SNP": ids[rng.choice(30, size, replace=False)]})
        for index, size in enumerate([1, 2, 12] * 20)
    ]

    def tested(chosen):
        sets = saved(pl.concat(chosen), tmp_path / "sets")
        return daskh2.gene_test(genotypes, pheno=TRAITS, sets=sets).to_pandas()["p_skato"].tolist()

    assert_allclose(tested(genes)[:3], [tested([gene])[0] for gene in genes[:3]], rtol=1e-5)


def test_null_p_values_are_uniform_and_few_cases_do_not_inflate_them():
    rng = np.random.default_rng(0)
    ld, weights = 0.6 ** np.abs(np.subtract.outer(*[np.arange(8)] * 2)), rng.uniform(1, 3, 8)
    found = [
        daskh2.score_tests(u, ld, weights) for u in rng.multivariate_normal(np.zeros(8), ld, 300)
    ]
    for name in ("p_burden", "p_skat", "p_skato"):
        assert stats.kstest([getattr(each, name) for each in found], "uniform").statistic < 0.09
    model = NullModel.of(np.ones((4000, 1)), (np.arange(4000) < 20).astype(float), binary=True)
    carriers = np.zeros((1, 4000), np.float32)
    carriers[0, 18:48] = 1  # two of thirty are cases
    scores, covariance = model.scores(carriers)
    wider = model.widened(carriers, scores, covariance, np.ones(1))
    plain, adjusted = (
        daskh2.score_tests(scores, v, np.ones(1)).p_skato for v in (covariance, wider)
    )
    exact = stats.hypergeom.sf(1, 4000, 20, 30)
    assert plain < exact / 1000 and exact / 2 < adjusted < 2 * exact


def test_twas_is_the_correlation_with_predicted_expression(founders):
    g, rng = founders[1][200:260], np.random.default_rng(0)
    y, weights = read(TRAITS)["y1"].to_numpy(), rng.normal(size=60)
    r = np.corrcoef(g, y)
    found = twas(r[:-1, :-1], r[-1, :-1], weights * g.std(axis=1))
    assert found.z == pytest.approx(np.corrcoef(weights @ g, y)[0, 1])
    nulls = rng.multivariate_normal(np.zeros(60), r[:-1, :-1], 1500)
    nulls[:, ::3] = np.nan
    assert np.std([twas(r[:-1, :-1], z, weights).z for z in nulls]) == pytest.approx(1, abs=0.05)


def test_twas_aligns_three_sources_and_imputes(founders, run, tmp_path):
    ids, g, variants = founders
    weights = np.random.default_rng(0).normal(size=40)
    model = variants[220:260].with_columns(weight=weights, gene=pl.lit("plain"))
    turned = model.with_columns(A1="A2", A2="A1", weight=-weights, gene=pl.lit("turned"))
    single = model.filter(SNP="rs244").with_columns(weight=-2.0, gene=pl.lit("single"))
    absent = single.with_columns(SNP=pl.lit("?"), BP=pl.col("BP") + 1, gene=pl.lit("absent"))
    path = saved(pl.concat([model, turned, single, absent]), tmp_path / "weights.tsv")
    found = daskh2.twas(Y1, weights=path, panel=COHORT, keep=ids)
    z = read(Y1).select(pl.col("b") / pl.col("se")).to_series().to_numpy()
    expected = weights * g[220:260].std(axis=1) @ z[220:260] / np.std(weights @ g[220:260])
    assert_allclose([each.z for each in found], [expected, expected, -z[243], np.nan], rtol=1e-6)
    fewer = saved(read(Y1).filter(~pl.col("SNP").is_in(["rs230", "rs251"])), tmp_path / "fewer.ma")
    run(
        "twas",
        fewer,
        path,
        "--panel",
        COHORT,
        "--out",
        tmp_path / "out",
        "--report",
        tmp_path / "t.html",
    )
    imputed = read(tmp_path / "out").row(0, named=True)
    assert imputed["n_imputed"] == 2 and 0.9 < imputed["r2"] < 1
    assert imputed["z"] == pytest.approx(expected, abs=0.5)


def test_blup_trains_weights_for_twas(founders, tmp_path):
    ids, g, variants = founders
    expression = g[243] / g[243].std() + np.random.default_rng(0).normal(size=920)
    pheno = saved(read(TRAITS).select("FID", "IID", level=expression), tmp_path / "level.tsv")
    daskh2.blup(COHORT, pheno, tmp_path / "ABC1", extract=variants["SNP"][200:300].to_list())
    (gene,) = daskh2.twas(Y1, weights=tmp_path / "ABC1.weights", panel=COHORT, keep=ids)
    assert gene.gene == "ABC1" and gene.z > 5


def test_smr_tells_a_shared_variant_from_linked_ones(founders, run, tmp_path):
    ids, g, variants = founders
    rng, parts = np.random.default_rng(0), []
    for gene, rows, causal, effect in [
        ("shared", slice(1800, 1900), 1847, 1),
        ("linked", slice(2500, 2600), 2531, 1),
        ("none", slice(0, 100), 50, 0),
    ]:
        beta, se = marginal(g[rows], effect * g[causal] / g[causal].std() + rng.normal(size=920))
        parts.append(variants[rows].with_columns(Probe=pl.lit(gene), b=beta, se=se))
    eqtls = pl.concat(parts)
    swapped = eqtls.with_columns(A1="A2", A2="A1", b=-pl.col("b"))
    paths = (
        saved(eqtls, tmp_path / "a"),
        saved(pl.concat([swapped[::2], eqtls[1::2]]), tmp_path / "b"),
    )
    (shared, linked), again = (daskh2.smr(Y1, eqtl=path, panel=COHORT, keep=ids) for path in paths)
    assert [shared, linked] == again
    x, y = shared.eqtl_z**2, shared.gwas_z**2
    assert shared.p_value == pytest.approx(stats.chi2.sf(x * y / (x + y), 1))
    assert abs(shared.beta - 0.28) < 2 * shared.se
    assert shared.p_heidi > 0.05 and linked.p_heidi < 0.01
    run("smr", Y1, paths[0], "--panel", COHORT, "--p-threshold", 1e-300, fails="no strong eQTL")


def test_heidi_is_calibrated():
    rng = np.random.default_rng(0)
    ld, one = 0.9 ** np.abs(np.subtract.outer(*[np.arange(10)] * 2)), np.ones(10)
    x, y = (rng.multivariate_normal(size * ld[0], ld, 500) for size in (25, 6))
    p = [heidi(ld, a, one, b, one)[0] for a, b in zip(x, y)]
    assert stats.kstest(p, "uniform").pvalue > 0.01


def population(rng, persistence, frequency, n_samples):
    """Genotypes as blocks by variants by samples; ``persistence`` sets each block's LD."""
    latent = rng.standard_normal((len(persistence), 20, 2, n_samples), np.float32)
    for j in range(1, 20):
        keep = persistence[:, None, None]
        latent[:, j] = keep * latent[:, j - 1] + np.sqrt(1 - keep**2) * latent[:, j]
    return np.sum(latent < stats.norm.ppf(frequency)[..., None, None], axis=2, dtype=float)


def test_population_rg_recovers_the_correlation_of_effects(run, tmp_path):
    rng, n, shape = np.random.default_rng(0), 100_000, (500, 20)
    effects, panels, paths = rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], shape), [], []
    for index in range(2):
        g = population(rng, rng.uniform(0.3, 0.99, 500), rng.uniform(0.1, 0.6, shape), 300)
        centred = g - g.mean(axis=2, keepdims=True)
        genetic = np.einsum("bj,bjs->bs", effects[..., index], centred)
        signal = genetic * np.sqrt(0.3 * n / genetic.var(axis=1).sum() / 300)
        unit = centred / np.linalg.norm(centred, axis=2, keepdims=True)
        z = np.einsum("bjs,bs->bj", unit, signal + rng.normal(size=signal.shape)).ravel()
        table = pl.DataFrame(
            {"SNP": [f"rs{j}" for j in range(len(z))], "A1": "G", "A2": "A", "Z": z, "N": n}
        )
        paths.append(saved(table, tmp_path / f"{index}.tsv"))
        panels.append(g.reshape(len(z), -1))
    (found,) = daskh2.population_rg(paths, panel=[*map(dataset_of, panels)], window_kb=20)
    assert found.se < 0.05 and found.rg == pytest.approx(0.7, abs=2.5 * found.se)
    assert_allclose([found.details["h2_1"], found.details["h2_2"]], 0.3, atol=0.06)
    turned = rng.random(len(z))[:, None] < 0.5
    alleles = ("variants", "alleles"), np.where(turned, ["G", "A"], ["A", "G"])
    second = dataset_of(np.where(turned, 2 - panels[1], panels[1]), variant_allele=alleles)
    (again,) = daskh2.population_rg(paths, panel=[dataset_of(panels[0]), second], window_kb=20)
    assert again.rg == pytest.approx(found.rg)
    shared_noise = rng.normal(0, 10, len(z))
    paths = [saved(read(path).with_columns(Z=pl.col("Z") + shared_noise), path) for path in paths]
    (noisy,) = daskh2.population_rg(paths, [*map(dataset_of, panels)], window_kb=20)
    assert not found.flags and "share people" in noisy.flags[0]
    assert noisy.rg == pytest.approx(0.7, abs=2.5 * noisy.se)
    run("population-rg", *paths, "--panel", COHORT, fails="a --panel for each")
