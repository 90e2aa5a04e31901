import json

import numpy as np
import pandas as pd
import pytest
from reference import COHORT, DATA, bed_dosages, dataset_of, random_dosages

import daskh2
from daskh2.estimators import eigen
from daskh2.protocols.cohort import load_cohort
from daskh2.protocols.preparation.components import cohort_components
from daskh2.reductions import principal


def dense_components(dosages):
    mean = np.nanmean(dosages, axis=1, keepdims=True)
    z = np.nan_to_num(dosages - mean) / np.sqrt(mean * (1 - mean / 2))
    values, vectors = np.linalg.eigh(z.T @ z / len(z))
    return values[::-1], vectors[:, ::-1]


def agreement(one, other):
    return abs(np.sum(one * other, axis=0))


@pytest.fixture(scope="module")
def structured():
    """Dosages of three populations, in turn."""
    rng = np.random.default_rng(0)
    frequency = rng.uniform(0.2, 0.8, (2000, 1)) + rng.uniform(-0.15, 0.15, (2000, 3))
    dosages = rng.binomial(2, np.tile(frequency, 100)).astype(float)
    dosages[rng.random(dosages.shape) < 0.01] = np.nan
    return dosages


def test_gcta(run, tmp_path):
    run("pca", COHORT, "--r2", 1, "--maf", 0, "--out", tmp_path / "p")
    values, vectors = (
        np.loadtxt(tmp_path / "p.eigenval"),
        pd.read_csv(tmp_path / "p.eigenvec", sep="\t"),
    )
    peer = pd.read_csv(DATA / "gcta/pca.eigenvec.gz", sep=" ", header=None)
    assert vectors.iloc[:, :2].values.tolist() == peer.iloc[:, :2].values.tolist()
    called = (
        1 - np.isnan(bed_dosages()[:6000]).mean()
    )  # GCTA divides by the variants called in both
    np.testing.assert_allclose(
        values / called**2, np.loadtxt(DATA / "gcta/pca.eigenval")[:10], rtol=5e-3
    )
    assert agreement(vectors.iloc[:, 2:].values, peer.iloc[:, 2:].values)[0] > 0.99
    from_file, from_dataset = (
        daskh2.gwas(COHORT, f"{COHORT}.phen", chr=1, qcovar=each)[0].statistics["BETA"]
        for each in (tmp_path / "p.eigenvec", daskh2.pca(COHORT, r2=1, maf=0))
    )
    np.testing.assert_allclose(from_file, from_dataset, atol=1e-6)


@pytest.mark.parametrize("formed", [0, 10**6])
def test_a_flat_spectrum_converges_with_the_grm_formed_or_not(formed, monkeypatch):
    monkeypatch.setattr(principal, "_FORMED_SAMPLES", formed)
    dosages = random_dosages(6000, 700, least=0.1)
    found, (values, vectors) = daskh2.pca(dataset_of(dosages), r2=1), dense_components(dosages)
    assert found.converged.all()
    np.testing.assert_allclose(found.eigenvalue, values[:10], rtol=1e-5)
    assert agreement(found.sample_pc.values, vectors[:, :10]).min() > 0.999


def test_too_few_steps_are_reported(monkeypatch, messages):
    monkeypatch.setattr(eigen, "MOST_STEPS", 3)
    assert not daskh2.pca(dataset_of(random_dosages(2000, 400)), pcs=2, r2=1).converged.any()
    assert "components 1, 2 did not converge" in messages.text


@pytest.mark.parametrize("top", [[1e4, 50, 50, 50, 3], np.linspace(50, 49, 25)])
def test_repeated_and_clustered_eigenvalues(top):
    diagonal = np.concatenate([top, np.linspace(2, 0, 1000)])
    values, _, converged = eigen.leading_eigenpairs(
        lambda x: diagonal[:, None] * x, len(diagonal), 20, 2e-4
    )
    assert converged.all()
    np.testing.assert_allclose(values, diagonal[:20], rtol=1e-4)


@pytest.mark.parametrize(
    ("m", "n", "expected"), [(50, 1, 0), (50, 2, 1), (300, 5, 4), (1, 30, 1), (3, 400, 3)]
)
def test_tiny_inputs(m, n, expected):
    dosages = random_dosages(m, n, missing=0, least=0.3)
    ds = dataset_of(dosages, variant_position=("variants", 2_000_000 * np.arange(1, m + 1)))
    found = cohort_components(load_cohort(ds), 10)
    assert found.vectors.shape == (n, expected)
    if expected:
        np.testing.assert_allclose(
            found.values,
            dense_components(dosages[dosages.std(axis=1) > 0])[0][:expected],
            rtol=1e-5,
        )


def test_copies_of_a_few_variants_without_positions():
    ds = dataset_of(
        np.tile(random_dosages(3, 400, least=0.3), (20, 1)),
        variant_position=("variants", np.zeros(60, int)),
    )
    assert daskh2.pca(ds).sizes == {"samples": 400, "components": 3, "variants": 3}
    assert daskh2.pca(ds, r2=1).sizes == {"samples": 400, "components": 3, "variants": 60}


@pytest.mark.parametrize(
    ("chromosomes", "regions", "kept"),
    [(22, None, False), (22, "none", True), (29, None, True), (29, "6:1-31000000", False)],
)
def test_long_range_ld_is_left_out_of_human_data(chromosomes, regions, kept):
    ds = dataset_of(
        random_dosages(chromosomes, 50, least=0.3),
        contig_id=("contigs", [str(number + 1) for number in range(chromosomes)]),
        variant_contig=("variants", np.arange(chromosomes)),
        variant_position=("variants", np.full(chromosomes, 30_000_000)),
    )
    assert ("6" in daskh2.pca(ds, exclude_regions=regions).variant_chromosome.values) == kept


def test_others_are_projected_on_the_fitted_samples(structured):
    fitted = np.arange(300) < 210
    found = cohort_components(load_cohort(dataset_of(structured)), 2, fitted)
    expected = dense_components(structured[found.variants][:, fitted])[1][:, :2]
    assert agreement(found.vectors[fitted], expected).min() > 1 - 1e-6
    own, others = (part.reshape(-1, 3, 2).mean(axis=0) for part in np.split(found.vectors, [210]))
    assert abs(others - own).max() < 0.25 * abs(own).max()


def test_projection_with_other_order_alleles_and_strands(structured, tmp_path):
    fitted = daskh2.pca(dataset_of(structured), tmp_path / "p", pcs=2)
    alleles = np.tile([["A", "G"], ["G", "A"], ["T", "C"], ["C", "T"]], (500, 1))
    dosages = np.where(np.arange(2000)[:, None] % 2, 2 - structured, structured)
    other = dataset_of(dosages, variant_allele=(("variants", "alleles"), alleles)).isel(
        variants=slice(None, None, -1)
    )
    projected = daskh2.project(other, tmp_path / "p.loadings")
    np.testing.assert_allclose(projected.sample_pc, fitted.sample_pc, atol=1e-4)
    alone = daskh2.project(other, fitted, keep=["S7"]).sample_pc.values
    lacking = daskh2.project(other.isel(variants=slice(800)), fitted).sample_pc.values
    np.testing.assert_allclose(alone[0], fitted.sample_pc[7], atol=2e-3)
    np.testing.assert_allclose(agreement(lacking, fitted.sample_pc.values), 1, atol=0.01)


def test_palindromic_variants_count_only_when_the_strands_agree(structured, messages):
    def on(*pairs):
        return dataset_of(
            structured, variant_allele=(("variants", "alleles"), np.tile(pairs, (1000, 1)))
        )

    fitted = daskh2.pca(on(["A", "T"], ["A", "G"]), pcs=2, r2=1)
    daskh2.project(on(["A", "T"], ["A", "G"]), fitted)
    assert "has 2,000 of" in messages.text
    flipped = daskh2.project(on(["T", "A"], ["T", "C"]), fitted)
    assert "has 1,000 of" in messages.text
    assert agreement(flipped.sample_pc.values, fitted.sample_pc.values).min() > 0.99


def test_bad_projections_are_refused(run, tmp_path):
    run("pca", COHORT, "--chr", 1, "--pcs", 1, "--out", tmp_path / "p")
    project = ("project", COHORT, "--loadings")
    run(*project, tmp_path / "p.loadings", "--out", tmp_path / "p", fails="would be lost")
    run(*project, tmp_path / "p.eigenvec", "--out", tmp_path / "q", fails="no column variant_id")
    run(*project, tmp_path / "p.loadings", "--out", tmp_path / "q")
    own, projected = (pd.read_csv(tmp_path / f"{name}.eigenvec", sep="\t").PC1 for name in "pq")
    np.testing.assert_allclose(projected, own, atol=1e-4)


def test_json_holds_the_eigenvalues_and_components(run, tmp_path):
    out = tmp_path / "pcs"
    run("pca", COHORT, "--chr", 1, "--pcs", 2, "--out", out, "--json", tmp_path / "pcs.json")
    [record] = json.loads((tmp_path / "pcs.json").read_text())
    np.testing.assert_allclose(record["eigenvalues"], np.loadtxt(f"{out}.eigenval"), 1e-6)
    written = pd.read_csv(f"{out}.eigenvec", sep="\t")
    pd.testing.assert_frame_equal(pd.DataFrame(record["samples"]), written, atol=1e-6)
    assert record["n"] == 1000 and record["run"]["options"]["pcs"] == 2
