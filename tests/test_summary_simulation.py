"""LDSC and SumHer recover what was simulated.

The genome is many small blocks, within each of which all variants have one correlation. Z is
drawn from effects and noise, not from the regressions' own model of chi-square.
"""

import numpy as np
import polars as pl
import pytest

import daskh2
from daskh2.estimators import ldsc, sumher
from daskh2.estimators.block_regression import block_edges
from daskh2.estimators.score_regression import Design
from daskh2.io.summary.ldsc import LDScores, write_ld_scores
from daskh2.io.summary.tagging import Tagging, write_tagging
from daskh2.io.table_writer import write_table

_rng = np.random.default_rng(0)
BLOCK = np.repeat(np.arange(4400), _rng.integers(1, 10, 4400))
R = _rng.uniform(0.2, 0.95, 4400)[BLOCK]
M = len(BLOCK)
MAF = _rng.uniform(0.02, 0.5, 4400)[BLOCK]
H2, RG, INTERCEPTS, OVERLAP = np.array([0.4, 0.2]), 0.5, np.array([1.2, 1.05]), 0.15
VARIANTS = pl.DataFrame(
    {
        "variant_id": [f"rs{i}" for i in range(M)],
        "chromosome": (1 + BLOCK // 200).astype(str),
        "position": 200_000 * (BLOCK % 200) + np.arange(M) % 10_000,
    }
).with_columns(effect_allele=pl.lit("A"), other_allele=pl.lit("G"))


def times(correlation, values):
    """The product of the block matrix with this off-diagonal entry and a vector."""
    return (1 - correlation) * values + correlation * np.bincount(BLOCK, values)[BLOCK]


SCORES = times(R**2, np.ones(M))
DESIGN = Design(SCORES[None], SCORES, np.array([M]))


def simulate(rng, n, expected=None):
    def pair(covariance, size):
        return np.linalg.cholesky(covariance) @ rng.standard_normal((2, size))

    share = np.full(M, 1 / M) if expected is None else expected / expected.sum()
    genetic = np.sqrt(np.outer(H2, H2)) * [[1, RG], [RG, 1]]
    noise = np.diag(INTERCEPTS - OVERLAP) + OVERLAP
    errors = np.sqrt(1 - R) * pair(noise, M) + np.sqrt(R) * pair(noise, BLOCK[-1] + 1)[:, BLOCK]
    effects = pair(genetic, M) * np.sqrt(share)
    return tuple(np.sqrt(n) * times(R, beta) + error for beta, error in zip(effects, errors))


def by_ldsc(z, n):
    traits = tuple(ldsc.heritability(DESIGN, each, n, ldsc.Settings()) for each in z)
    return traits, ldsc.covariance(DESIGN, z, (n, n), traits, ldsc.Settings())


def by_sumher(z, n):
    edges = block_edges(M, 200)
    traits = tuple(sumher.heritability(DESIGN, each, n, "additive", edges) for each in z)
    return traits, sumher.covariance(DESIGN, z, (n, n), traits, edges)


@pytest.mark.parametrize("method", [by_ldsc, by_sumher])
@pytest.mark.parametrize("n", [10_000, 100_000], ids=["mean chi-square 2", "mean chi-square 7"])
def test_estimates_are_unbiased_and_their_errors_calibrated(method, n):
    rng, found, errors = np.random.default_rng(n), [], []
    for _ in range(60):
        (first, second), shared = method(simulate(rng, n), np.full(M, float(n)))
        intercept, overlap = first.intercept.value, shared.intercept.value
        rg = shared.fit.estimate(shared.totals / np.sqrt(first.totals * second.totals))
        found.append([first.total.value, rg.value, second.total.value, intercept, overlap])
        errors.append([first.total.se, rg.se])
    bias = np.mean(found, axis=0) - [H2[0], RG, H2[1], INTERCEPTS[0], OVERLAP]
    spread = np.std(found, axis=0, ddof=1)
    assert (np.abs(bias) < 3 * spread / np.sqrt(60)).all(), bias
    np.testing.assert_allclose(np.mean(errors, axis=0), spread[:2], rtol=0.25)


def save_gwas(path, z, n):
    write_table(
        path, VARIANTS.select(SNP="variant_id", A1="effect_allele", A2="other_allele", Z=z, N=n)
    )
    return path


def save_tagging(path, alphas):
    expected = [(2 * MAF * (1 - MAF)) ** (1 + alpha) for alpha in alphas]
    described = VARIANTS.with_columns(neighbours=1, weight=1.0, maf=MAF, categories=1, expected=1.0)
    scores = np.column_stack([times(R**2, each) for each in expected])
    names, sums = [f"alpha={alpha}:Base" for alpha in alphas], np.diag(np.sum(expected, axis=1))
    write_tagging(
        path, Tagging(described, SCORES, names, scores, sums, np.full(len(names), M), M, M)
    )
    return path


def test_alpha_is_recovered(tmp_path):
    z, _ = simulate(np.random.default_rng(2), 100_000, (2 * MAF * (1 - MAF)) ** 0.7)
    gwas, grid = save_gwas(tmp_path / "gwas", z, 100_000), np.arange(-1, 0.6, 0.25)
    tagging = save_tagging(tmp_path / "grid.tagging", grid)
    [fit] = daskh2.sumher(gwas, tagging=tagging)
    assert abs(fit.details["alpha"] + 0.3) < 3 * fit.details["alpha_se"] < 0.3
    assert abs(fit.h2 - H2[0]) < 3 * fit.se
    [shifted] = daskh2.sumher(gwas, tagging=tagging, alphas=grid + 1)
    assert shifted.details["alpha"] == pytest.approx(fit.details["alpha"] + 1)


@pytest.mark.parametrize("method", ["ldsc", "sumher"])
def test_the_mhc_is_left_out_of_human_data(tmp_path, method):
    z, _ = simulate(np.random.default_rng(3), 50_000)
    mhc = (VARIANTS["chromosome"] == "6") & VARIANTS["position"].is_between(25e6, 34e6)
    gwas = save_gwas(tmp_path / "gwas", np.where(mhc, 8 * SCORES, z), 50_000)
    counts = np.array([M])
    write_ld_scores(tmp_path / "ld", LDScores(VARIANTS, ["base"], SCORES[:, None]), counts, counts)
    tagging = save_tagging(tmp_path / "gcta.tagging", [-1])
    options = {"ld": tmp_path / "ld"} if method == "ldsc" else {"tagging": tagging}

    def fit(**more):
        return getattr(daskh2, method)(gwas, **options, **more)[0]

    default = fit()
    assert default.details["dropped"] == {"in the MHC": mhc.sum()}
    assert abs(default.h2 - H2[0]) < 3 * default.se and fit(keep_mhc=True).h2 > 0.6
    assert fit(keep_mhc=True, exclude_regions="6:25000000-34000000").h2 == default.h2
