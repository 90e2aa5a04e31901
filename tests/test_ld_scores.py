"""LD scores and tagging, against ldsc, GCTA and LDAK."""

import shutil

import numpy as np
import pandas as pd
import pytest
from reference import COHORT, DATA, dataset_of, random_dosages

import daskh2
from daskh2 import InputError
from daskh2.io.summary.tagging import read_tagging

LDSC = DATA / "ldsc" / "ld"
LISTS = [DATA / "ldak" / "inputs" / name for name in ("ann1", "ann2", "ann3.gz")]


def table(path, **options):
    return pd.read_csv(path, sep=r"\s+", **options)


def by_id(ds, name="variant_ld_score"):
    return ds[name].assign_coords(variants=ds.variant_id.values).to_pandas()


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ({"window_kb": 250}, {"base": "kb250_exact"}),
        ({"window_variants": 70}, {"base": "snps70_exact"}),
        (
            {"window_cm": 1, "annot": LDSC / "part."},
            {"base": "cm1_exact", "A": "A_exact", "B": "B_exact"},
        ),
    ],
)
def test_scores_are_ldscs_with_an_exact_window(options, columns):
    expected = table(DATA / "ldsc/results/ldscore_unrounded.tsv", index_col="SNP")
    scores = by_id(daskh2.ldscore(COHORT, **options)).loc[expected.index]
    assert list(scores) == list(columns)
    assert scores.values == pytest.approx(expected[list(columns.values())].values, abs=1e-9)


def assert_same_files(ours, theirs):
    pd.testing.assert_frame_equal(*(table(f"{each}.l2.ldscore.gz") for each in (ours, theirs)))
    for suffix in (".l2.M", ".l2.M_5_50"):
        assert np.array_equal(np.loadtxt(f"{ours}{suffix}"), np.loadtxt(f"{theirs}{suffix}"))


def test_files_are_ldscs(run, tmp_path):
    common = ("ldscore", COHORT, "--chr", 1, "--window-cm", 1, "--out", tmp_path / "ours")
    run(*common, "--annot", LDSC / "part.1.annot.gz")
    assert_same_files(tmp_path / "ours", LDSC / "part.1")
    table(LDSC / "weights.1.l2.ldscore.gz").SNP.to_csv(tmp_path / "snps", index=False, header=False)
    run(*common, "--annot", LDSC / "ctsC.", "--no-base", "--print-snps", tmp_path / "snps")
    assert_same_files(tmp_path / "ours", LDSC / "ctsC.1")


def test_annotations_follow_their_variants_through_filters(tmp_path):
    full = table(LDSC / "part.1.annot.gz")
    full[["A", "B"]].to_csv(tmp_path / "thin.annot", index=False)
    full.sample(frac=1, random_state=0).to_csv(tmp_path / "shuffled.annot", index=False)
    full.assign(SNP=".").to_csv(tmp_path / "unnamed.annot", index=False)
    first, *others = (
        daskh2.ldscore(COHORT, chr=1, maf=0.2, annot=path).variant_ld_score
        for path in [LDSC / "part.1.annot.gz", *tmp_path.iterdir()]
    )
    assert len(others) == 3 and all(first.equals(other) for other in others)
    with pytest.raises(InputError, match="no row for 1,500 variants"):
        daskh2.ldscore(COHORT, chr="1,2", annot=tmp_path / "shuffled.annot")
    with pytest.raises(InputError, match="needs a row for each of the 3,000"):
        daskh2.ldscore(COHORT, chr="1,2", annot=tmp_path / "thin.annot")


def test_an_input_annotation_is_never_replaced(tmp_path):
    for name in ("part", "ctsC"):
        shutil.copy(LDSC / f"{name}.1.annot.gz", tmp_path)
    daskh2.ldscore(COHORT, chr=1, maf=0.1, annot=tmp_path / "part.", out=tmp_path / "part.1")
    with pytest.raises(InputError, match="is an input"):
        daskh2.ldscore(COHORT, chr=1, annot=tmp_path / "ctsC.", out=tmp_path / "ctsC.1")
    for name in ("part.1.annot.gz", "ctsC.1.annot.gz"):
        assert (tmp_path / name).read_bytes() == (LDSC / name).read_bytes()


def test_intervals_genes_and_lists_give_the_same_annotation(tmp_path, messages):
    files = {
        "peaks.bed": "chr1\t2999\t6000\nchr9\t0\t5000\n",
        "pathway.txt": "ABC\nUNKNOWN\n",
        "genes.tsv": "GENE\tCHR\tSTART\tEND\nABC\t1\t4000\t5000\nDEF\t1\t9000\t9000\n",
        "listed": "rs2\nrs3\nrs4\nrs5\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    scores = by_id(
        daskh2.ldscore(
            dataset_of(random_dosages(10, 50, least=0.2)),
            window_kb=0.1,
            annot_bed=tmp_path / "peaks.bed",
            annot_genes=tmp_path / "pathway.txt",
            gene_coordinates=tmp_path / "genes.tsv",
            gene_window_kb=1,
            annot_list=tmp_path / "listed",
        )
    )
    assert list(scores) == ["base", "peaks", "pathway", "listed"]
    assert np.all(scores.values[:, 1:].T == [0, 0, 1, 1, 1, 1, 0, 0, 0, 0])
    assert "UNKNOWN" in messages.text


def test_per_allele_scores_without_constant_variants():
    dosages = random_dosages(30, 80, missing=0, least=0.2)
    p, r2 = dosages.mean(axis=1) / 2, np.corrcoef(dosages) ** 2
    scores = daskh2.ldscore(dataset_of(np.vstack([dosages, np.ones(80)])), alpha=0)
    assert scores.variant_ld_score[:, 0].values == pytest.approx((r2 - (1 - r2) / 78) @ (p - p * p))


def test_gctas_scores(run, tmp_path):
    run("gcta-ldscore", COHORT, "--out", tmp_path / "ld")
    ours, theirs = table(tmp_path / "ld.score.ld"), table(DATA / "gcta/ld.score.ld.gz")
    pd.testing.assert_frame_equal(ours.iloc[:, :-1], theirs.iloc[:, :-1], rtol=1e-5)
    # GCTA bridges the ends of chromosomes; there the right value is the mean of the run.
    differ = ~np.isclose(ours.ldscore_region, theirs.ldscore_region, rtol=1e-5)
    runs = ours.groupby(["chr", ours.index % 1500 // 26]).ldscore_SNP.transform("mean")
    assert differ.sum() == 66
    assert ours.ldscore_region[differ].values == pytest.approx(runs[differ].values)


def test_gctas_blocks_and_adjustment(run, tmp_path):
    run("gcta-ldscore", COHORT, "--chr", 1, "--block-kb", 1000, "--adjust", "--out", tmp_path / "a")
    ours, theirs = table(tmp_path / "a.score.ld"), table(DATA / "gcta/ld_chr1_adj.score.ld.gz")
    assert ours.values[:, 4:8].astype(float) == pytest.approx(theirs.iloc[:, 4:].values, rel=2e-5)


def test_a_short_last_run_has_its_own_mean():
    ds = daskh2.gcta_ldscore(dataset_of(random_dosages(12, 50, least=0.2)), region_kb=3)
    assert ds.variant_regional_ld_score[-1] == pytest.approx(float(ds.variant_ld_score[-2:].mean()))


@pytest.mark.parametrize(
    ("name", "options"),
    [("ldak", {"model": "ldak"}), ("ann", {"model": "gcta", "alpha": -0.25, "annot_list": LISTS})],
)
def test_tagging_is_ldaks(name, options, tmp_path):
    daskh2.tagging(COHORT, out=tmp_path / name, **options)
    paths = tmp_path / f"{name}.tagging", DATA / f"ldak/tagging/{name}.tagging.gz"
    ours, theirs = (table(path, nrows=6000) for path in paths)
    pd.testing.assert_frame_equal(
        ours.set_axis(theirs.columns, axis=1), theirs, check_dtype=False, atol=1.01e-4
    )
    ours, theirs = map(read_tagging, paths)
    assert ours.sums == pytest.approx(theirs.sums, abs=1.01e-4)
    assert np.array_equal(ours.members, theirs.members)
    assert (ours.n_reference, ours.n_heritability) == (theirs.n_reference, theirs.n_heritability)


def test_each_alpha_has_its_block(run, tmp_path):
    (tmp_path / "some").write_text("rs1\nrs2\nrs700\n")
    common = ("tagging", COHORT, "--chr", 1, "--model", "bld-ldak", "--annot-list", LISTS[0])
    run(*common, "--alpha", "-1,-0.25", "--print-snps", tmp_path / "some", "--out", tmp_path / "2")
    run(*common, "--out", tmp_path / "1")
    grid, single = read_tagging(tmp_path / "2"), read_tagging(tmp_path / "1")
    assert single.names == ["ann1", "LDAK_weights", "Base"]
    assert grid.names[3:] == [f"alpha=-0.25:{name}" for name in single.names]
    assert np.array_equal(grid.scores[:, 3:], single.scores[[0, 1, 699]])
    assert np.array_equal(grid.sums[3:, 3:], single.sums) and grid.sums[2, 2] == 1500
    assert grid.overcounting[2] == 1


def test_the_parts_of_a_model_are_its_categories():
    parts = daskh2.tagging(COHORT, chr=1, model="greml-ms", maf_bins=[0, 0.2, 0.5]).variant_tagging
    assert list(parts.categories) == ["maf0-0.2", "maf0.2-0.5"]
    whole = daskh2.ldscore(COHORT, chr=1).variant_ld_score
    assert parts.values.sum(axis=1) == pytest.approx(whole.values[:, 0])
