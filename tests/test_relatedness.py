from itertools import combinations

import numpy as np
import pytest
from mixed_models import grm_from, scores, trait_from
from reference import DATA

import daskh2
from daskh2.estimators.principal import principal_components
from daskh2.estimators.pruning import unrelated
from daskh2.estimators.relatedness import close_pairs, likely_relatives
from daskh2.io.relatedness.grm import read_gcta

AUTO = read_gcta(DATA / "gcta" / "auto")


@pytest.mark.parametrize("cutoff, pairs, least", [(0.05, 4995, 301), (0.2, 200, 920)])
def test_pruning_the_reference_cohort(cutoff, pairs, least):
    close = close_pairs(AUTO, cutoff)
    kept = unrelated(1000, close.first, close.second)
    assert len(close.first) == pairs and kept.sum() >= least
    assert np.tril(AUTO.square()[np.ix_(kept, kept)], -1).max() <= cutoff


def test_pruning_finds_the_optimum_of_small_graphs():
    rng = np.random.default_rng(0)
    subsets = (np.arange(1 << 12)[:, None] >> np.arange(12) & 1).astype(bool)
    for _ in range(30):
        first, second = rng.integers(12, size=(2, 24))
        first, second = first[first != second], second[first != second]
        allowed = ~np.any(subsets[:, first] & subsets[:, second], axis=1)
        kept = unrelated(12, first, second)
        assert not np.any(kept[first] & kept[second])
        assert kept.sum() == subsets[allowed].sum(axis=1).max()


def test_the_default_cutoff_clears_noise_and_finds_families():
    close = likely_relatives(AUTO)
    assert 0.09 < close.cutoff < 0.13
    assert 200 <= len(close.first) <= 205


def test_structure_is_not_relatedness():
    z = scores(600, 12_000, populations=3)
    z[1:40:2] = (z[1:40:2] + z[0:40:2]) / np.sqrt(2)
    grm = grm_from(z)
    assert len(close_pairs(grm, 0.05).first) > 50_000
    close = likely_relatives(grm)
    assert close.axes == 2 and close.cutoff == 0.05
    assert list(zip(close.second, close.first)) == [(k, k + 1) for k in range(0, 40, 2)]


@pytest.mark.parametrize("populations", [1, 3])
def test_the_noise_of_few_variants_is_not_structure(populations):
    grm = grm_from(scores(900, 300, populations=populations))
    assert principal_components(grm, 20)[0].min() > 5
    assert likely_relatives(grm).axes == populations - 1


def test_a_large_family_is_not_structure():
    z = scores(400, 5000)
    z[:12] = scores(400, 5000, seed=1, sibship=12)[:12]
    close = likely_relatives(grm_from(z))
    assert set(zip(close.second, close.first)) == set(combinations(range(12), 2))


def test_the_default_stops_rather_than_lose_most_samples():
    z = scores(400, 3000, sibship=8)
    with pytest.raises(daskh2.InputError, match="--grm-cutoff none"):
        daskh2.reml(grm_from(z), trait_from(z, 0.5), grm_cutoff="auto")
    assert daskh2.reml(grm_from(z), trait_from(z, 0.5), grm_cutoff=0.2)[0].n == 50


def test_the_families_of_many_sires_are_not_structure():
    z = scores(900, 3000, sibship=30)
    with pytest.raises(daskh2.InputError, match="keep only 30 of 900"):
        daskh2.reml(grm_from(z), trait_from(z, 0.5), grm_cutoff="auto")


def test_pruning_prefers_the_relative_who_has_the_trait():
    z = scores(200, 2000, sibship=2)
    y = trait_from(z, 0.5)
    y[:100:2] = y[101::2] = np.nan
    assert daskh2.reml(grm_from(z), y, grm_cutoff=0.2)[0].n == 100


def test_eigenvalues_are_gctas():
    values, _ = principal_components(AUTO, 10)
    np.testing.assert_allclose(values, np.loadtxt(DATA / "gcta" / "pca.eigenval")[:10], atol=2e-5)


@pytest.mark.parametrize("m, populations", [(2000, 1), (2000, 3), (20, 1)])
def test_principal_components_are_the_eigenvectors(m, populations):
    grm, rows = grm_from(scores(900, m, populations=populations)), np.arange(5, 900)
    values, vectors = principal_components(grm, 4, rows)
    exact_values, exact = np.linalg.eigh(grm.square()[5:, 5:])
    np.testing.assert_allclose(values, exact_values[:-5:-1], rtol=1e-5)
    np.testing.assert_allclose(np.abs(vectors.T @ exact[:, :-5:-1]), np.eye(4), atol=1e-3)
