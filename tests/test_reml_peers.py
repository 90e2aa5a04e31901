"""REML against GCTA's outputs, and against the true maxima where GCTA stops short of them."""

import json

import numpy as np
import pandas as pd
import pytest
from mixed_models import grm_of, write_gcta
from reference import COHORT, DATA, bed_dosages

import daskh2
from daskh2.estimators.liability import liability_factor
from daskh2.io.relatedness.grm import read_gcta
from daskh2.protocols.heritability.fits.greml import fit_greml
from daskh2.protocols.heritability.grms import load_study

GCTA = DATA / "gcta"
PHENO = f"{COHORT}.phen"
COVARIATES = {"covar": f"{COHORT}.covar", "qcovar": f"{COHORT}.qcovar"}


@pytest.fixture(scope="module")
def stratum():
    """GCTA's GRM of some of the autosomal variants."""
    dosages, samples = bed_dosages()[:6000], read_gcta(GCTA / "auto").samples
    frequency = np.nanmean(dosages, axis=1, keepdims=True) / 2
    z = np.nan_to_num((dosages - 2 * frequency) / np.sqrt(2 * frequency * (1 - frequency)))
    called = np.isfinite(dosages).astype(np.float32)

    def make(chosen, name):
        part, counts = z[chosen], called[chosen]
        return grm_of(part.T @ part / (counts.T @ counts), name, samples)

    return make


@pytest.fixture(scope="module")
def twenty(stratum):
    bins = pd.read_csv(GCTA / "bins.tsv.gz", sep="\t").query("maf_bin > 0")
    return [stratum(rows.index, str(key)) for key, rows in bins.groupby(["maf_bin", "ld_R"])]


def assert_same_hsq(ours, theirs, skip=("Pval",)):
    ours, theirs = (path.read_text().splitlines() for path in (ours, theirs))
    assert len(ours) == len(theirs)
    for mine, other in zip(ours, theirs):
        assert mine.count("\t") == other.count("\t")
        for a, b in zip(mine.split("\t"), other.split("\t")):
            if a != b and not mine.startswith(skip):
                tolerance = 2e-3 if mine.startswith(("logL", "LRT")) else 5e-5
                assert float(a) == pytest.approx(float(b), abs=tolerance), mine


@pytest.mark.parametrize(
    "name, options",
    [
        ("reml", ["--pheno", PHENO]),
        ("reml_nc", ["--pheno", PHENO, "--reml-no-constrain"]),
        ("reml_trait2", ["--pheno", PHENO, "--mpheno", 2]),
        ("reml_cc", ["--pheno", f"{COHORT}.cc.phen", "--prevalence", 0.1]),
        ("reml_covar", ["--pheno", PHENO, *(f"--{k}={v}" for k, v in COVARIATES.items())]),
    ],
)
def test_one_grm_writes_gctas_hsq(run, tmp_path, name, options):
    out = tmp_path / name
    run("reml", "--grm", GCTA / "auto", *options, "--out", out, "--json", f"{out}.json")
    assert_same_hsq(tmp_path / f"{name}.hsq", GCTA / f"{name}.hsq")
    (record,) = json.loads((tmp_path / f"{name}.json").read_text())
    assert record["ci_low"] < record["h2"] < record["ci_high"]
    assert record["constrained"] == (name != "reml_nc")
    exact = {"reml": 1.5396e-16, "reml_covar": 4.1627e-18, "reml_cc": 1.8561e-07}
    assert name not in exact or record["p_value"] == pytest.approx(exact[name], rel=1e-3, abs=0)


def test_a_list_of_grms_writes_gctas_hsq(run, tmp_path, stratum):
    for k in range(4):
        write_gcta(tmp_path / f"chr{k}", stratum(slice(1500 * k, 1500 * (k + 1)), ""))
    (tmp_path / "list").write_bytes(b"chr0\r\nchr1\r\nchr2\r\nchr3\r\n")
    options = ["--pheno", PHENO, "--reml-lrt", 1, "--out", tmp_path / "fit"]
    run("reml", "--mgrm", tmp_path / "list", *options)
    assert_same_hsq(tmp_path / "fit.hsq", GCTA / "chr.hsq", skip=())


def test_twenty_unconstrained_components(twenty, tmp_path):
    (record,) = daskh2.reml(mgrm=twenty, pheno=PHENO, out=tmp_path / "fit")
    assert not record.constrained and min(part.h2 for part in record.components) < 0
    assert_same_hsq(tmp_path / "fit.hsq", GCTA / "ldmsR_nc.hsq", skip=("logL0", "LRT", "Pval"))


@pytest.mark.parametrize("name", ["ldmsR", "bK05"])
def test_the_true_constrained_maximum(name, twenty):
    grms = twenty
    if name == "bK05":
        whole = read_gcta(GCTA / "auto")
        grms = [whole, grm_of(whole.square() * (whole.square() > 0.05), "bK", whole.samples)]
    grms, traits = load_study(None, grms, PHENO)
    (record,) = fit_greml(grms, traits, reml_constrain=True, interval=False)
    parts = pd.read_csv(GCTA / "true_constrained_components.tsv", sep="\t").query("fit == @name")
    summary = pd.read_csv(GCTA / "true_constrained_summary.tsv", sep="\t", index_col=0).loc[name]
    variances = [part.details["variance"] for part in record.components]
    np.testing.assert_allclose(variances, parts.true[:-1], atol=2e-6)
    np.testing.assert_array_equal(np.equal(variances, 0), parts.true[:-1] == 0)
    errors = np.sqrt(record.details["variance_covariance"].diagonal())
    np.testing.assert_allclose(errors, parts.se_all, atol=2e-6)
    assert record.log_likelihood == pytest.approx(summary.logL_true, abs=1e-4)
    assert record.converged and record.at_boundary
    if name == "bK05":  # counting only the first GRM, the test of h2 is the one that drops it
        (first,) = fit_greml(grms, traits, reml_constrain=True, interval=False, counted=1)
        assert first.p_value == pytest.approx(summary.P_true, rel=1e-3, abs=0)


def test_grms_from_python_and_from_zarr(tmp_path):
    (files,) = daskh2.reml(GCTA / "auto", PHENO)
    daskh2.grm(COHORT, tmp_path / "grm.zarr")
    for source in (daskh2.grm(COHORT), tmp_path / "grm.zarr"):
        assert daskh2.reml(source, PHENO)[0].h2 == pytest.approx(files.h2, abs=1e-4)


def test_a_selection_from_a_dataset_of_grms_is_followed_or_refused():
    ds = daskh2.grm(COHORT, chr="1")
    (kept,) = daskh2.reml(ds, PHENO, keep=ds.sample_id.values[300:])
    (selected,) = daskh2.reml(ds.isel(samples=slice(300, None)), PHENO)
    assert (selected.n, selected.h2) == (kept.n, pytest.approx(kept.h2, abs=1e-6))
    with pytest.raises(daskh2.InputError, match="not symmetric"):
        daskh2.reml(ds.isel(samples_0=np.arange(1000)[::-1]), PHENO)
    with pytest.raises(daskh2.InputError, match="cannot be a ndarray"):
        daskh2.reml(ds.stat_genomic_relationship.values, PHENO)


@pytest.mark.parametrize("index", [["FID"], ["IID"], ["IID", "FID"]])
def test_either_id_may_be_in_a_pandas_index(index):
    frame = pd.read_csv(PHENO, sep=r"\s+", usecols=[0, 1, 2], names=["FID", "IID", "y"])
    (indexed,) = daskh2.reml(GCTA / "auto", frame[::-1].set_index(index))
    assert indexed.h2 == pytest.approx(daskh2.reml(GCTA / "auto", PHENO)[0].h2, abs=1e-9)


def test_py_gives_gctas_blup():
    grms, traits = load_study(GCTA / "auto", None, PHENO, **COVARIATES)
    (record,) = fit_greml(grms, traits, py=True)
    blup = pd.read_csv(GCTA / "reml_covar.indi.blp.gz", sep="\t", header=None)
    ours = record.components[0].details["variance"] * record.details["py"]
    np.testing.assert_allclose(ours, blup[2], atol=2e-4)


def test_liability_scale_holds_for_rare_diseases():
    right = {0.1: 0.376268, 0.01: 0.197408, 1e-4: 0.091288, 1e-5: 0.071325}
    for prevalence, h2 in right.items():
        assert 0.300454 * liability_factor(prevalence, 0.3) == pytest.approx(h2, abs=1e-6)
