"""Power and expected standard errors: against published formulas and simulated studies."""

import numpy as np
import pytest
from mixed_models import grm_from, scores, trait_from

import daskh2


def test_published_formulas(run):
    (h2,) = daskh2.power(h2=0.2, samples=4000)
    assert h2.se == pytest.approx(316.2 / 4000, rel=1e-3)
    assert h2.details["power_two_sided"] == pytest.approx(0.7156, abs=1e-4)
    assert daskh2.power(h2=0.2, samples=h2.n_needed)[0].power == pytest.approx(0.8, abs=1e-3)
    same = daskh2.power(h2=0.4, samples=5000, rg=0.5, rp=0.3)[-1]
    assert same.se**2 == pytest.approx(((1 - 0.15) ** 2 + 0.2**2) / (0.16 * 5000**2 * 2e-5))
    (n1, n2), (h1, h2) = (8000, 5000), (0.2, 0.5)
    above = 0.4**2 * (n1**2 * h1**2 + n2**2 * h2**2) + 2 * h1 * h2 * n1 * n2
    printed = run("power", "--h2", "0.2,0.5", "--samples", "8000,5000", "--rg", 0.4, "--overlap", 0)
    se = float(printed.stdout.splitlines()[-1].split("\t")[3])
    assert se**2 == pytest.approx(above / (2 * (h1 * h2 * n1 * n2) ** 2 * 2e-5), rel=1e-4)


@pytest.fixture(scope="module")
def z():
    return scores(600, 2000)


@pytest.mark.parametrize("prevalence", [None, 0.4])
def test_h2_against_simulated_studies(z, prevalence):
    grm = grm_from(z)
    traits = np.column_stack([trait_from(z, 0.25, seed) for seed in range(600)])
    traits = 1.0 * (traits > 0.2533) if prevalence else traits
    fits = daskh2.reml(grm, traits, mpheno="all", reml_constrain=False, prevalence=prevalence)
    (expected,) = daskh2.power(h2=0.25, grm=grm, prevalence=prevalence)
    assert np.std([fit.h2 for fit in fits]) == pytest.approx(expected.se, rel=0.1)
    assert np.mean([fit.p_value < 0.05 for fit in fits]) == pytest.approx(expected.power, abs=0.06)


def test_rg_against_the_information_in_simulated_studies(z):
    grm, rng, errors = grm_from(z), np.random.default_rng(0), []
    genetic, residual = np.array([[0.6, 0.24], [0.24, 0.6]]), np.array([[0.4, 0.1], [0.1, 0.4]])
    for _ in range(12):
        y = z @ rng.multivariate_normal([0, 0], genetic / 2000, 2000)
        y += rng.multivariate_normal([0, 0], residual, 600)
        y[:50, 0] = y[-50:, 1] = np.nan
        errors.append(daskh2.bivariate(grm, y)[0].se)
    expected = daskh2.power(h2=0.6, samples=550, overlap=500, rg=0.4, rp=0.34, grm=grm)[-1]
    assert np.median(errors) == pytest.approx(expected.se, rel=0.15)


@pytest.mark.parametrize(
    "options",
    [
        {"h2": 1.5},
        {"h2": [0.2, 0.3]},
        {"samples": None},
        {"sample_prevalence": 0.5},
        {"overlap": 10},
        {"rg": 2},
        {"rg": 0.5, "overlap": 2000},
        {"grm_variance": 0},
    ],
)
def test_impossible_plans_are_refused(options):
    with pytest.raises(daskh2.InputError, match="power needs"):
        daskh2.power(**{"h2": 0.2, "samples": 1000} | options)
