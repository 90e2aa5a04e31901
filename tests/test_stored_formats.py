"""Stores written in format version 1 must open, whole, in every later release.

The archive holds what `daskh2.convert`, `daskh2.grm` and `daskh2.ld_store` made of the first 40
samples and 50 variants of the reference cohort. It is never to be written again.
"""

import tarfile

import numpy as np
import pytest
from reference import COHORT, DATA, bed_dosages

import daskh2
from daskh2.io.relatedness.grm_dataset import to_grms


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    with tarfile.open(DATA / "stores-version-1.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def source():
    return daskh2.open_genotypes(COHORT).isel(samples=slice(40), variants=slice(50))


def test_genotypes(stores, source):
    ds = daskh2.open_genotypes(stores / "genotypes.zarr")
    for name, variable in source.items():
        np.testing.assert_array_equal(ds[name], variable, err_msg=name)


def test_grm(stores, source):
    (stored,) = to_grms(stores / "grm.zarr")
    assert stored.samples.labels()[:2] == ["F0 I0", "F0 I1"]
    np.testing.assert_allclose(stored.values, to_grms(daskh2.grm(source))[0].values, atol=2e-5)


def test_ld(stores):
    ld = daskh2.open_ld(stores / "ld.zarr")
    x = bed_dosages()[[int(name[2:]) - 1 for name in ld.variants["variant_id"]], :40]
    expected = np.corrcoef(np.nan_to_num(x - np.nanmean(x, axis=1, keepdims=True)))
    np.testing.assert_allclose(ld.matrix(np.arange(len(x))), expected, atol=1e-4)
