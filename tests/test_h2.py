import json

import numpy as np
import pytest
from reference import COHORT, DATA, bed_dosages, dataset_of

import daskh2
from daskh2.protocols.heritability.solvers import exact

PHENO = DATA / "cohort.phen"
AS_GCTA = {"grm_cutoff": "none", "pcs": 0}
NINE = "greml-sc greml-ms greml-ldms-r greml-ldms-i ldak ldak-thin ldak-ms ldak-thin-ms threshold"


def hsq(name):
    rows = (line.split("\t") for line in (DATA / f"gcta/{name}.hsq").read_text().splitlines())
    return {row[0]: float(row[1]) for row in rows if len(row) > 1 and row[0] != "Source"}


def assert_variances(record, name):
    theirs = hsq(name)
    variances = [value for key, value in theirs.items() if key[:3] == "V(G" and "/" not in key]
    ours = [part.details["variance"] for part in record.components]
    np.testing.assert_allclose(ours, variances, atol=1e-4)
    assert record.log_likelihood == pytest.approx(theirs["logL"], abs=2e-3)
    assert record.n == theirs["n"]


@pytest.fixture(scope="module")
def nine():
    scores = DATA / "gcta/ld.score.ld.gz"
    records = daskh2.h2(COHORT, PHENO, method="all", ld_scores=scores, **AS_GCTA)
    return {record.method: record for record in records}


@pytest.mark.parametrize(
    ("method", "name"),
    [
        ("greml-sc", "reml"),
        ("greml-ms", "ms_nc"),
        ("greml-ldms-r", "ldmsR_nc"),
        ("greml-ldms-i", "ldmsI_nc"),
        ("threshold", "bK05_nc"),
    ],
)
def test_the_methods_match_gcta(nine, method, name):
    assert list(nine) == NINE.split()
    assert_variances(nine[method], name)


def test_threshold_greml_reports_both_heritabilities(nine):
    theirs, ours = hsq("bK05_nc"), nine["threshold"]
    assert ours.h2 == pytest.approx(theirs["V(G1)/Vp"], abs=2e-4)
    assert ours.details["h2_pedigree"] == pytest.approx(theirs["Sum of V(G)/Vp"], abs=2e-4)


def test_threshold_greml_without_close_pairs_still_gives_snp_heritability(nine):
    (record,) = daskh2.h2(COHORT, PHENO, method="threshold", threshold=0.9, pcs=0)
    assert record.h2 == pytest.approx(nine["greml-sc"].h2, abs=1e-6)
    assert np.isnan(record.details["h2_pedigree"])
    assert "pedigree h2 cannot be estimated" in record.flags[-1]


def test_variants_in_no_bin_are_counted(nine):
    assert nine["greml-ms"].n_variants == 5988
    assert nine["greml-ms"].details["dropped_variants"]["MAF at most 0.01"] == 12


def test_the_methods_match_ldak():
    names = {"ldak": "ldak", "ldak-thin": "thin", "ldak-ms": "ldak-ms", "ldak-thin-ms": "thin-ms"}
    covariates = {"covar": DATA / "cohort.covar", "qcovar": DATA / "cohort.qcovar"}
    for record in daskh2.h2(COHORT, PHENO, method=list(names), **covariates, **AS_GCTA):
        text = (DATA / f"ldak/reml/reml.{names[record.method]}.NO.tight.reml").read_text()
        theirs = [line.split()[1:3] for line in text.splitlines() if line.startswith("Her_All")]
        np.testing.assert_allclose([record.h2, record.se], np.array(theirs[0], float), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"partition": "chromosome"}, "chr_nc"),
        ({"chr": "all"}, "autox_nc"),
        ({"dominance": True}, "autodom_nc"),
    ],
)
def test_further_components_match_gcta(options, name):
    assert_variances(daskh2.h2(COHORT, PHENO, **options, **AS_GCTA)[0], name)


def test_the_default_prunes_relatives_and_adds_components(run, tmp_path):
    result = run("h2", COHORT, "--pheno", PHENO, "--json", tmp_path / "r", "--out", tmp_path / "o")
    (record,) = json.loads((tmp_path / "r").read_text())
    assert 0.05 < record["grm_cutoff"] < 0.2
    assert 895 <= record["n"] <= 901
    assert len(record["fixed_effects"]) == 11
    assert sum(map(len, record["dropped_samples"].values())) == 1000 - record["n"]
    assert record["ci_low"] < record["h2"] < record["ci_high"]
    assert result.stdout.startswith("method\ttrait\tn\th2\tse\tci_low\tci_high\tp_value")
    assert f"n\t{record['n']}" in (tmp_path / "o.hsq").read_text()


@pytest.mark.parametrize("filters", [{}, {"chr": "all", "dc": 1}])
def test_relatives_and_bins_come_of_one_pass(monkeypatch, filters):
    passes, real = [], exact.cohort_grms
    monkeypatch.setattr(exact, "cohort_grms", lambda *a, **k: passes.append(1) or real(*a, **k))
    options = {"method": "greml-sc,greml-ms,threshold", "pcs": 0, "grm_cutoff": 0.2, **filters}
    together = daskh2.h2(COHORT, PHENO, **options)
    fewer = len(passes)
    monkeypatch.setattr(exact.ExactSolver, "_joins_whole", lambda *_: False)
    apart = daskh2.h2(COHORT, PHENO, **options)
    assert len(passes) == 2 * fewer + 1
    for one, other in zip(together, apart, strict=True):
        assert (one.method, one.n) == (other.method, other.n)
        assert one.h2 == pytest.approx(other.h2, abs=1e-4)


def test_each_trait_gets_the_answer_that_it_gets_alone():
    together = daskh2.h2(COHORT, PHENO, mpheno="all")
    (alone,) = daskh2.h2(COHORT, PHENO, mpheno=2)
    assert (together[1].n, together[1].h2) == (alone.n, pytest.approx(alone.h2, abs=1e-6))


def test_a_trait_with_too_few_samples_does_not_stop_the_others():
    traits = np.random.default_rng(0).standard_normal((1000, 3))
    traits[8:, 1] = traits[15:, 2] = np.nan
    options = {"method": "greml-sc,he", "grm_cutoff": "none", "chr": "1"}
    records = daskh2.h2(COHORT, traits, mpheno="all", **options)
    assert [each.converged for each in records] == [True, False, True, True, False, False]
    assert "lower --pcs" in records[1].flags[0] and "4 residual degrees" in records[5].flags[0]
    assert records[0].h2 == pytest.approx(daskh2.h2(COHORT, traits, **options)[0].h2)


@pytest.mark.parametrize(
    "arguments",
    [
        "h2 {cohort} --pheno y --json ./y",
        "h2 {cohort} --pheno y --json a.html --report a.html",
        "h2 c --pheno y --json c.fam",
        "pheno y --out y",
        "blup {cohort} --pheno y --weights c.weights --out c",
    ],
)
def test_outputs_replace_no_input_nor_each_other(run, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    for name in ("y", "c.fam", "c.weights"):
        (tmp_path / name).write_text("precious")
    words = [word.format(cohort=COHORT) for word in arguments.split()]
    run(*words, fails="left alone" if "c.fam" in words else "choose another name")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"] * 3


def test_samples_without_a_call_are_left_out():
    dosages, y = bed_dosages(COHORT)[:1500, :400], np.genfromtxt(PHENO, usecols=2)[:400]
    options = {"method": "greml-sc,ldak-thin,he", **AS_GCTA}
    expected = daskh2.h2(dataset_of(dosages[:, 40:]), y[40:], **options)
    dosages[:, :40] = np.nan
    found = daskh2.h2(ds := dataset_of(dosages), y, **options)
    found += daskh2.reml(daskh2.grm(ds), y)
    found += daskh2.blup(ds, y)
    assert found[-1].breeding_values["phenotyped"].sum() == expected[0].n
    found += daskh2.h2(ds, y, solver="matrix-free", **AS_GCTA)
    assert {each.n for each in found} == {expected[0].n}
    for ours, right in zip(found, [*expected, expected[0]]):
        assert ours.h2 == pytest.approx(right.h2, abs=1e-4)


@pytest.mark.parametrize("chromosome", ["1", "X"])
def test_a_part_of_the_genome_takes_relatives_and_ancestry_from_the_whole(chromosome):
    whole, part = (daskh2.h2(COHORT, PHENO, chr=each)[0] for each in (None, chromosome))
    related = set().union(*whole.details["dropped_samples"].values())
    assert len(related ^ set().union(*part.details["dropped_samples"].values())) < 10
    remove, axes = [each.split() for each in related], daskh2.pca(COHORT).sample_pc
    (by_hand,) = daskh2.reml(daskh2.grm(COHORT, chr=chromosome), PHENO, qcovar=axes, remove=remove)
    assert part.h2 == pytest.approx(by_hand.h2, abs=0.01)


def test_unphenotyped_samples_are_left_out_of_the_grm_but_not_of_the_frequencies(monkeypatch):
    trait = np.where(np.arange(1000) % 3, np.nan, np.nansum(bed_dosages()[::30], axis=0))
    (whole,) = daskh2.h2(COHORT, trait, **AS_GCTA)
    monkeypatch.setattr("daskh2.protocols.heritability.study._FEW_SAMPLES", 0)
    (part,) = daskh2.h2(COHORT, trait, **AS_GCTA)
    assert (part.n, part.h2) == (334, pytest.approx(whole.h2, abs=1e-4))


def test_oversampled_cases_get_pcgc_unless_a_method_is_named():
    cases = DATA / "cohort.cc.phen"
    assert daskh2.h2(COHORT, cases, prevalence=0.01, **AS_GCTA)[0].method == "pcgc"
    assert daskh2.h2(COHORT, cases, prevalence=0.25, **AS_GCTA)[0].method == "greml-sc"
    (reml,) = daskh2.h2(COHORT, cases, prevalence=0.1, method="greml-sc", **AS_GCTA)
    assert (reml.scale, reml.h2) == ("liability", pytest.approx(0.376269, abs=2e-4))


def test_an_enriched_annotation_is_found():
    ds = daskh2.select(daskh2.simulate(samples=1200, variants=2000, seed=5))
    causal = np.arange(ds.sizes["variants"]) < 400
    trait = daskh2.simulate_traits(ds, h2=0.6, extract=list(ds.variant_id.values[causal]))
    model = daskh2.Model.uniform(len(causal)).annotated({"base": causal | True, "causal": causal})
    (record,) = daskh2.h2(ds, trait.sample_trait.values[:, 0], model=model, **AS_GCTA)
    base, found = (part.details for part in record.components)
    assert base["enrichment"] == pytest.approx(1)
    assert found["enrichment"] == pytest.approx(1 / causal.mean(), abs=3 * found["enrichment_se"])
    assert found["enrichment_se"] < 0.4


def test_gene_by_environment_variance_is_told_from_the_main_effect():
    ds = daskh2.simulate(samples=1600, variants=1000, traits=2, h2=0.5, seed=6)
    site = np.arange(1600) % 2
    trait = ds.sample_trait.values[np.arange(1600), site]  # independent effects in each site
    (record,) = daskh2.h2(ds, trait, gxe={"site": site}, **AS_GCTA)
    main, interaction = record.components
    assert record.h2 == pytest.approx(main.h2) == pytest.approx(0, abs=3 * main.se)
    assert interaction.h2 == pytest.approx(0.5, abs=3 * interaction.se)
    assert interaction.se < 0.08


def test_stratification_does_not_inflate_the_default():
    ds = daskh2.simulate(samples=1000, variants=6000, populations=2, fst=0.05, h2=0, seed=7)
    trait = ds.sample_trait.values[:, 0] + 2 * ds.sample_population.values
    (default,), (naive,) = daskh2.h2(ds, trait), daskh2.h2(ds, trait, **AS_GCTA)
    assert default.n > 990
    assert default.ci_low == 0 < naive.ci_low


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "gremlin"], "no method 'gremlin'"),
        (["--method", "pcgc"], "PCGC needs --prevalence"),
        (["--method", "ldak", "--model", "gcta"], "has a model of its own"),
        (["--grm-cutoff", "close"], "must be a number, auto or none"),
        (["--prevalence", "0.1"], "needs a case/control trait"),
        (["--dc", "1"], "applies to the X chromosome"),
        (["--solver", "exact", "--memory", "305MB"], "305 MB is allowed"),
    ],
)
def test_bad_choices_are_refused(run, arguments, message):
    run("h2", COHORT, "--pheno", PHENO, *arguments, fails=message)
