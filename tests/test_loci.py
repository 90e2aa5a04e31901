"""The frame of the analyses of loci, and COJO, local heritability and imputation."""

import numpy as np
import polars as pl
import pytest
from gwas_files import (
    FOUNDERS,
    LOCI,
    REGIONS,
    SUMMARY,
    Y1,
    Y2,
    draw_z,
    genome_z,
    genotypes,
    read,
    save,
    swapped,
    unit_rows,
    z_file,
)
from numpy.testing import assert_allclose
from reference import COHORT, dataset_of, random_dosages

import daskh2
from daskh2.loci.aligned import FLIPPED, OUTLYING, load_aligned
from daskh2.loci.definitions import choose_loci
from daskh2.loci.estimators import local
from daskh2.loci.estimators.agreement import disagreements
from daskh2.loci.estimators.imputation import impute_z
from daskh2.loci.estimators.whitening import whitener
from daskh2.loci.tasks import LD, Failure, Locus, run_loci
from daskh2.runtime import INTERPRETER_BYTES


def changed(path, **factors):
    factor = pl.col("SNP").replace_strict(factors, default=1, return_dtype=pl.Float64)
    return save(read("y1.ma").with_columns(pl.col("b") * factor).drop("p"), path)


def test_palindromic_variants_follow_the_strand_of_the_others(tmp_path):
    plain = load_aligned(Y1, COHORT)
    other_strand = read("y1.ma").with_columns(
        pl.col("A1", "A2").replace(list("ACGT"), list("TGCA"))
    )
    turned = load_aligned(save(other_strand, tmp_path / "turned.ma"), COHORT)
    assert len(plain) == 3000 > len(turned) > 2900
    assert_allclose(turned["z"], plain["z"][:, turned.source["row"]])


def test_loci_from_regions_and_leads(messages):
    source = daskh2.open_ld(COHORT)
    first, empty = choose_loci(source, regions=[f"chr{LOCI['A']}", "9:1-100"])
    assert first.rows.tolist() == list(range(200, 300)) and not len(empty.rows)
    joined, alone = choose_loci(source, leads=["rs1501", "rs260", "rs244", "rs0"], flank_kb=200)
    assert (joined.name, alone.rows[0]) == ("rs244,rs260", 1500) and "'rs0'" in messages.text
    with pytest.raises(daskh2.InputError, match="No variant lies in any region"):
        choose_loci(source, regions="9:1-100")


def test_blocks_are_cut_where_ld_ends(run, tmp_path):
    rng, sizes = np.random.default_rng(0), [37, 55, 21, 48, 60, 33]
    dosages = np.repeat(random_dosages(6, 400, least=0.2), sizes, axis=0)
    dosages = np.where(
        rng.random(dosages.shape) < 0.2, rng.integers(3, size=dosages.shape), dosages
    )
    blocks = daskh2.ld_blocks(dataset_of(dosages), block_variants=60)
    assert [block.n_variants for block in blocks] == sizes
    run("ld-blocks", COHORT, "--out", tmp_path / "blocks.bed")
    loci = choose_loci(daskh2.open_ld(COHORT), regions=tmp_path / "blocks.bed")
    assert np.concatenate([at.rows for at in loci]).tolist() == list(range(6000))


def test_a_failing_locus_gets_its_cause_and_the_others_go_on(messages):
    source = daskh2.open_ld(COHORT)
    chosen = [np.array([9, 3, 5]), np.array([4, 4]), np.arange(1500), np.arange(0)]
    loci = [Locus("name", "1", 0, 0, rows) for rows in chosen]
    with daskh2.resources(memory="320MB"):
        found = run_loci(loci, np.linalg.inv, lambda at: (LD(source, at.rows),), "Inverting")
    assert_allclose(found[0], np.linalg.inv(np.corrcoef(genotypes()[chosen[0]])))
    assert "Singular" in found[1].cause and "raise --memory" in found[2].cause
    assert found[3] == Failure("no variant") and "3 of 4 loci failed" in messages.text
    records = daskh2.finemap(Y1, COHORT, regions=["9:1-100", LOCI["C"]])
    assert [(each.problem, each.n_sets) for each in records] == [("no variant", 0), ("", 1)]


@pytest.mark.parametrize("stored", [False, True])
def test_loci_that_share_a_task_get_their_own_matrices(stored, tmp_path):
    rng, sizes = np.random.default_rng(0), [1, 127, 128, 129, 300, *[5, 40, 0] * 20]
    chosen = [rng.integers(400, size=size) for size in sizes]
    if stored:
        daskh2.ld_store(COHORT, tmp_path / "ld.zarr", chr="1", window_variants=400)
    source = daskh2.open_ld(tmp_path / "ld.zarr" if stored else COHORT)
    loci = [Locus(str(index), "1", 0, 0, np.arange(1)) for index in range(len(sizes))]
    found = run_loci(loci, np.copy, lambda at: (LD(source, chosen[int(at.name)]),), "Copying")
    whole = np.corrcoef(genotypes()[:400])
    for rows, matrix in zip(chosen, found):
        assert_allclose(matrix, whole[np.ix_(rows, rows)], atol=2e-5 if stored else 1e-9)


def test_what_cannot_fit_or_would_replace_an_input_is_refused(tmp_path):
    path = changed(tmp_path / "y1.ma")
    with pytest.raises(daskh2.InputError, match="would replace the input"):
        daskh2.finemap(path, COHORT, path)
    with (
        daskh2.resources(memory=INTERPRETER_BYTES + 3_200_000),
        pytest.raises(daskh2.InputError, match="a chromosome at a time"),
    ):
        daskh2.cojo(path, COHORT)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "Susie"}, "--method is susie or abf"),
        ({"max_causal": 0}, "--max-causal"),
        ({"block_kb": 0}, "--block-kb"),
        ({"n": [900, 900]}, "--n needs a value"),
    ],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(daskh2.InputError, match=message):
        daskh2.finemap(Y1, COHORT, **options)


def test_the_whitener_inverts_ld_even_if_cut_off():
    ld = np.corrcoef(genotypes()[:150])
    root = whitener(ld, 0.1)
    assert_allclose(root.T @ root, np.linalg.inv(ld + 0.1 * np.eye(150)), atol=1e-9)
    root = whitener(np.triu(np.tril(ld, 5), -5), 0.1)
    assert np.linalg.eigvalsh(root.T @ root)[-1] == pytest.approx(10)


def test_a_cluster_gives_the_same():
    from distributed import Client

    def both():
        options = {"chr": "2", **FOUNDERS}
        return daskh2.finemap(Y1, COHORT, **options).variants, daskh2.cojo(
            Y1, COHORT, **options
        ).variants

    with Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None):
        there = both()
    assert all(map(pl.DataFrame.equals, there, both()))


def test_wrong_z_scores_are_reported_and_make_no_signal(tmp_path, messages):
    path = changed(tmp_path / "wrong.ma", rs1849=-1, rs2550=60)
    found, clean = daskh2.finemap(path, COHORT), daskh2.finemap(Y1, COHORT)
    verdicts = found.variants.drop_nulls("ld_check").select("variant_id", "ld_check").rows()
    assert verdicts == [("rs1849", FLIPPED), ("rs2550", OUTLYING)] and "'rs1849'" in messages.text
    assert_allclose(found.variants["pip"], clean.variants["pip"], atol=0.05)
    assert sum("disagree with LD" in record.problem for record in found) == 2
    assert len(daskh2.cojo(path, COHORT)) == 5 < len(daskh2.cojo(path, COHORT, ld_check=False))


def test_the_check_finds_flips_and_spares_true_signals():
    rng, accused, caught = np.random.default_rng(1), 0, []
    for start in rng.integers(5800, size=80):
        values = genotypes()[start : start + 150]
        values = values[values.var(axis=1) > 0.05]
        effects, n = np.zeros(len(values)), np.full(len(values), 1e5)
        effects[rng.integers(len(values), size=3)] = rng.normal(0, 15, 3)
        z, panel = (
            draw_z(rng, values, effects),
            np.corrcoef(values[:, rng.integers(1000, size=500)]),
        )
        accused += len(disagreements(panel.copy(), z, n, 500))
        tagged = np.sort(panel**2, axis=1)[:, -2] > 0.6
        if (strong := np.flatnonzero(tagged & (np.abs(z) > 6))).size:
            z[wrong := rng.choice(strong)] *= -1
            caught.append(wrong in [each.variant for each in disagreements(panel, z, n, 500)])
    assert accused <= 1 and len(caught) > 35 and np.mean(caught) > 0.9


def test_ld_that_a_store_lacks_accuses_no_causal_variant(tmp_path):
    effects = 20.0 * (np.arange(1500) % 150 == 93)
    path = z_file(tmp_path / "z", genome_z(np.random.default_rng(0), effects), n=1000)
    daskh2.ld_store(COHORT, tmp_path / "ld.zarr", chr="1", window_kb=80)
    assert load_aligned(path, tmp_path / "ld.zarr").checked().present[0, effects > 0].all()


def assert_like_gcta(table, name, suffix):
    peer = read(name).join(table, left_on="SNP", right_on="variant_id", how="left")
    for ours, theirs in (("beta", f"b{suffix}"), ("se", f"b{suffix}_se"), ("p", f"p{suffix}")):
        assert_allclose(peer[f"joint_{ours}"], peer[theirs], rtol=1e-4, atol=1e-6 * (ours != "p"))


def test_stepwise_selection_matches_gcta(tmp_path):
    found = daskh2.cojo(swapped(Y1, tmp_path / "y1.ma"), COHORT, **FOUNDERS)
    assert [record.variant_id for record in found] == read("slct.jma.cojo")["SNP"].to_list()
    assert_like_gcta(found.variants, "slct.jma.cojo", "J")
    assert_like_gcta(found.variants, "slct.cma.cojo.gz", "C")


def test_conditioning_matches_gcta_also_from_stored_ld(run, tmp_path):
    options = {"extract": read("finemap_snps.tsv")["SNP"][:200].to_list(), **FOUNDERS}
    found = daskh2.cojo(Y1, COHORT, condition=SUMMARY / "cond.snplist", **options)
    assert_like_gcta(found.variants, "cond.cma.cojo", "C")
    daskh2.ld_store(COHORT, tmp_path / "ld.zarr", **options)
    stored = daskh2.cojo(Y1, tmp_path / "ld.zarr", condition=["rs244", "rs1848"])
    assert_allclose(stored.variants["joint_z"], found.variants["joint_z"], atol=1e-3)
    (tmp_path / "ids").write_text("rs1848\nrs1849\n")
    run("cojo", Y1, "--panel", COHORT, "--condition", tmp_path / "ids", fails="rs1849 is collinear")


def regression(rows):
    """Coefficients, their SEs and the adjusted R2 of y1 on these variants."""
    x, y = genotypes(True)[rows].T, read("traits.tsv")["y1"].to_numpy()
    beta, (squares,), *_ = np.linalg.lstsq(x, y - y.mean())
    variance = squares / (len(y) - 1 - len(beta))
    return beta, np.sqrt(variance * np.linalg.inv(x.T @ x).diagonal()), 1 - variance / y.var(ddof=1)


def test_exact_cojo_is_multiple_regression():
    table = daskh2.cojo(Y1, COHORT, exact=True, chr="1", **FOUNDERS).variants
    assert table["selected"].arg_true().to_list() == [243, 244, 1443]
    for rows, part in (([243, 244, 1443], slice(3)), ([250, 243, 244, 1443], slice(1))):
        beta, se, _ = regression(rows)
        assert_allclose(
            table[rows[part]]["joint_beta", "joint_se"].to_numpy().T, [beta[part], se[part]], 1e-5
        )


def test_a_small_panel_gives_cojo_no_false_signals(tmp_path):
    rng, effects = np.random.default_rng(2), np.zeros(1500)
    effects[[243, 700, 1443]] = 40, 25, -15
    path, panel = z_file(tmp_path / "z", genome_z(rng, effects), n=500_000), COHORT
    options = {"keep": [f"I{i}" for i in range(500, 1000)], "maf": 0.02}
    assert [one.variant_id for one in daskh2.cojo(path, panel, **options)] == [
        "rs244",
        "rs701",
        "rs1444",
    ]
    assert len(daskh2.cojo(path, panel, exact_ld=True, p_threshold=1e-10, **options)) > 4


def test_local_estimates_match_hess(tmp_path):
    shared = {"overlap": 920, "rp": 0.0823}
    second = swapped(Y2, tmp_path / "y2.ma")
    found = daskh2.local_h2(
        [Y1, second], COHORT, regions=REGIONS, as_hess=True, **shared, **FOUNDERS
    )
    ours = [[r.n_variants, r.eigenvalues, r.h2_first, r.h2_second, r.covariance] for r in found[:3]]
    assert_allclose(
        ours, read("hess.tsv")["snps", "k", "h2_y1", "h2_y2", "rho"].to_numpy(), atol=1e-6
    )
    with pytest.raises(daskh2.InputError, match="Give either --overlap 0"):
        daskh2.local_h2([Y1, Y2], COHORT)


def test_local_heritability_at_full_rank_is_the_adjusted_r2():
    options = {"eigenvalues": 100, "least_eigenvalue": 1e-9, "maf": 0, **FOUNDERS}
    record, total = daskh2.local_h2(Y1, COHORT, regions=LOCI["A"], **options)
    assert record.h2 == total.estimate == pytest.approx(regression(slice(200, 300))[2], abs=1e-6)


def test_large_blocks_give_the_forms_of_a_whole_decomposition(monkeypatch):
    ld, r = np.corrcoef(genotypes()[:700]), np.random.default_rng(0).normal(0, 0.01, (2, 700))
    whole = local.quadratic_forms(ld, r, 50, 1)
    monkeypatch.setattr(local, "_DIRECT_SIZE", 0)
    assert_allclose(local.quadratic_forms(ld, r, 50, 1)[1], whole[1], atol=1e-3 * whole[1].max())


def test_local_estimates_are_calibrated_with_shared_samples(tmp_path):
    """Of 300 independent loci, two hold half of each trait's variance and the others none."""
    rng, n = np.random.default_rng(3), 4000
    dosages = np.repeat(random_dosages(900, n, missing=0, least=0.2), 2, axis=0)
    unit, noise = unit_rows(dosages), unit_rows(rng.standard_normal((3, n)))
    traits = unit_rows(0.5 * (unit[0] + [[1], [-1]] * unit[6] + noise[0] + noise[1:]))
    r, files = traits @ unit.T, [tmp_path / "first", tmp_path / "second"]
    for path, z in zip(files, r * np.sqrt((n - 2) / (1 - r**2))):
        table = pl.DataFrame({"SNP": [f"rs{i}" for i in range(1800)], "Z": z})
        save(table.with_columns(A1=pl.lit("G"), A2=pl.lit("A"), N=n), path)
    regions = [f"1:{6000 * i + 1}-{6000 * i + 6000}" for i in range(300)]
    shared = {"overlap": n, "rp": traits[0] @ traits[1], "regions": regions}
    *loci, first, _, total = daskh2.local_h2(files, dataset_of(dosages), **shared)
    assert_allclose([each.covariance for each in loci[:2]], [0.25, -0.25], atol=3 * loci[0].se)
    for value, se in (("h2_first", "se_first"), ("covariance", "se")):
        null = np.array([getattr(each, value) for each in loci[2:]])
        assert abs(null.mean()) < 3 * null.std() / np.sqrt(298)
        assert null.std() == pytest.approx(min(getattr(each, se) for each in loci), rel=0.15)
    assert abs(first.estimate - 0.5) < 2.5 * first.se and abs(total.estimate) < 2.5 * total.se
    assert 0 < np.mean([each.p_value < 0.05 for each in loci[2:]]) < 0.06
    assert daskh2.local_h2(files, dataset_of(dosages), as_hess=True, **shared)[-3].estimate > 0.6


def test_imputation_is_the_covariance_with_a_least_squares_prediction():
    unit, y = unit_rows(genotypes()[200:230]), np.random.default_rng(4).standard_normal(1000)
    typed = np.arange(30) % 3 > 0
    predicted = np.linalg.lstsq(unit[typed].T, unit[~typed].T)[0].T @ unit[typed]
    z, quality = impute_z(unit @ unit.T, np.where(typed, unit @ y, np.nan), 0)
    assert_allclose([z[~typed], quality[~typed]], [predicted @ y, np.sum(predicted**2, axis=1)])


def test_imputed_z_scores_are_as_good_as_they_claim(run, tmp_path):
    z, out = genome_z(np.random.default_rng(5), np.zeros(6000)), tmp_path / "imputed.tsv"
    path = z_file(tmp_path / "z", np.where(np.arange(6000) % 3, z, np.nan))
    run("impute", path, "--panel", COHORT, "--out", out, "--info-min", 0.3)
    table = pl.read_csv(out, separator="\t")
    table = table.with_columns(true=z[table["variant_id"].str.slice(2).cast(int) - 1])
    typed, imputed = table.filter(imputed=False), table.filter(imputed=True)
    assert len(typed) == 4000 and len(imputed) > 1500 and typed["z"].equals(typed["true"])
    assert 0.85 < imputed["z"].var() < 1.05
    for part in imputed.sort("info").iter_slices(len(imputed) // 2 + 1):
        assert np.corrcoef(part["z"], part["true"])[0, 1] ** 2 == pytest.approx(
            part["info"].mean(), abs=0.07
        )
    assert_allclose(daskh2.read_sumstats(out).variants["z", "n"], table["z", "n"])
