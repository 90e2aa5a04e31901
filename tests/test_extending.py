"""A new estimator or heritability model is one entry, which h2 and its report then know."""

from dataclasses import replace

import numpy as np
import pytest
from reference import COHORT, DATA

import daskh2
from daskh2.protocols.heritability.methods import METHODS, Method
from daskh2.protocols.models import MODELS, Recipe

PHENO = DATA / "cohort.phen"
PLAIN = ("--pheno", PHENO, "--grm-cutoff", "none", "--pcs", 0)


def through_the_origin(job, grms, traits):
    for trait in traits:
        pairs, y = np.tril_indices(len(trait.rows), -1), trait.values - trait.values.mean()
        related = grms[0].subset(trait.rows).square()[pairs]
        yield daskh2.Heritability(
            method=job.name,
            trait=trait.name,
            n=len(y),
            h2=related @ np.outer(y, y)[pairs] / (related @ related) / y.var(),
            se=(related @ related) ** -0.5,
            converged=True,
            context={"estimator": "regression through the origin"},
        )


def test_an_estimator(run, monkeypatch, tmp_path):
    monkeypatch.setitem(METHODS, "origin", Method(through_the_origin))
    page, choice = tmp_path / "h2.html", ("--method", "origin,he", "--model", "ldak-thin")
    rows = run("h2", COHORT, *PLAIN, *choice, "--report", page).stdout.splitlines()
    ours, he = (float(row.split("\t")[3]) for row in rows[1:3])
    assert ours == pytest.approx(he, abs=0.01)
    assert "regression through the origin and Haseman-Elston" in page.read_text()
    run("h2", COHORT, *PLAIN, *choice, "--solver", "matrix-free", fails="origin needs the GRMs")


@pytest.mark.parametrize("solver", ["exact", "matrix-free"])
def test_a_model(run, monkeypatch, tmp_path, solver):
    def halves(models):
        return models.uniform.partitioned(np.arange(6000) // 3000, ["near", "far"], "half")

    common = Recipe(lambda models: 1.0 * (models.cohort.counts.maf > 0.05), "common variants only")
    monkeypatch.setitem(MODELS, "halves", replace(common, strata=[halves]))
    page = tmp_path / "h2.html"
    result = run("h2", COHORT, *PLAIN, "--method", "halves", "--solver", solver, "--report", page)
    assert "The model had 2 GRMs by half, common variants only." in page.read_text()
    (expected,) = daskh2.reml(daskh2.grm(COHORT, model="halves"), PHENO)
    assert float(result.stdout.splitlines()[1].split("\t")[3]) == pytest.approx(
        expected.h2, abs=0.03
    )
    run("h2", COHORT, *PLAIN, "--method", "thirds", fails="halves")
