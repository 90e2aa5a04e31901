"""A small version of scripts/calibrate.py, and the remedies for small samples that it relies on."""

import numpy as np
import pytest
from calibration.cells import Design, Method, cells_of
from calibration.fits import fit_cell
from calibration.summary import Summary
from calibration.traits import cohort_of, draw_traits
from reference import COHORT

import daskh2
from daskh2.estimators.reml.ascent import Point, model_maximum

# With so few variants, most of HE's error lies in the draw of the effects.
SMALL, TINY = Design(700, 1000), Design(150, 1000)
BOTH, HALF = ("noise", "h2 0.5"), ("h2 0.5",)
STUDY = [
    (Method("greml-sc", SMALL, scenarios=BOTH), 300),
    (Method("ldak-thin", SMALL, "ldak-thin", scenarios=HALF), 300),
    (Method("he", SMALL, scenarios=BOTH), 300),
    (Method("pcgc", Design(200, 2000, ascertained=True), scenarios=HALF), 80),
    (Method("greml-ms", TINY, scenarios=("noise",), options={"maf_bins": (0, 0.1, 0.3, 0.5)}), 60),
]
CELLS = {
    f"{method.name}, {cell.scenario}": (cell, replicates)
    for method, replicates in STUDY
    for cell in cells_of(method)
}


@pytest.mark.parametrize("name", CELLS)
def test_intervals_cover_where_the_assumptions_hold(name):
    cell, replicates = CELLS[name]
    fits = fit_cell(cell, replicates, seed=1)
    found = Summary.of(cell, fits)
    assert cell.assumed and not found.faults(len(CELLS)) and found.unusable < 0.5
    if not found.at_boundary:
        assert abs(found.bias) < 3.5 * found.spread / replicates**0.5 + 0.01
    narrow = fits.with_columns(ci_low=fits["h2"] + 1e-9)
    assert "covers too seldom" in Summary.of(cell, narrow).faults(len(CELLS))


@pytest.mark.parametrize("name", ["ldsc", "sumher"])
def test_the_study_fits_summary_statistics_as_the_commands_do(tmp_path, name):
    (cell,) = cells_of(Method(name, SMALL, scenarios=HALF))
    ds, prefix = cohort_of(SMALL, 1).cohort.ds, tmp_path / "study"
    (gwas,) = daskh2.gwas(ds, draw_traits(SMALL, "gcta", 0.5, 1, seed=1)[:, 0], prefix)
    if name == "ldsc":
        daskh2.ldscore(ds, out=prefix)
        (record,) = daskh2.ldsc(gwas.file, ld=prefix, all_variants=True)
    else:
        daskh2.tagging(ds, out=prefix)
        (record,) = daskh2.sumher(gwas.file, tagging=f"{prefix}.tagging")
    assert fit_cell(cell, 1, seed=1).row(0)[:2] == pytest.approx((record.h2, record.se), abs=1e-3)


def test_on_noise_every_method_shows_an_interval_that_covers_zero(tmp_path):
    noise = np.random.default_rng(0).standard_normal(1000)
    noise[320:] = np.nan
    records = daskh2.h2(COHORT, noise, method="all,he", out=tmp_path / "fit")
    assert all(each.ci_low <= 0 <= each.ci_high for each in records)

    (binned,) = (each for each in records if each.method == "greml-ldms-i")
    (he,) = daskh2.h2(COHORT, noise, method="he", model="greml-ldms-i")
    assert (binned.h2, binned.se) == pytest.approx((he.h2, he.se), abs=1e-4)
    assert not binned.converged and "no maximum" in binned.flags[0]
    assert binned.row()["stand_in"] == "he"
    written = {path.name for path in tmp_path.iterdir()}
    assert "fit.greml-sc.hsq" in written and "fit.greml-ldms-i.hsq" not in written
    (asked,) = daskh2.h2(COHORT, noise, method="greml-ldms-i", reml_constrain=False)
    assert not asked.converged and "stand_in" not in asked.details


def test_a_step_survives_curvature_that_is_singular_to_rounding():
    point = Point(np.array([0.2, 0.3, 0.5]), 0, np.ones(3), np.ones((3, 3)), 0)
    normal = np.array([1.0, 1, 0])
    target, _ = model_maximum(point, np.zeros(3, bool), normal)
    assert target @ normal == pytest.approx(0, abs=1e-6)
