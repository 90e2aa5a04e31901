"""REML against a textbook likelihood, float32 against float64, and what users may give it."""

from dataclasses import replace

import numpy as np
import pytest
from mixed_models import grm_from, grm_of, log_likelihood, scores, trait_from, write_gcta
from scipy.optimize import minimize

import daskh2
from daskh2 import InputError
from daskh2.estimators.reml import dense as grm_algebra
from daskh2.estimators.reml import exact as solver
from daskh2.estimators.reml.ascent import Point, model_maximum
from daskh2.io.traits.phenotypes import load_traits
from daskh2.protocols.heritability.fits.greml import fit_greml

Z = scores(150, 120, sibship=3)
Y = trait_from(Z, 0.5)
ONE, HALVES = [grm_from(Z)], [grm_from(half, f"half{k}") for k, half in enumerate(np.hsplit(Z, 2))]


def numbers(record):
    parts = [part.h2 for part in record.components]
    return np.array([record.h2, record.ci_low, record.ci_high, record.se, *parts])


@pytest.mark.parametrize("grms", [ONE, HALVES], ids=["one", "two"])
@pytest.mark.parametrize("constrained", [True, False])
def test_maximum_and_interval_lie_on_the_textbook_likelihood(grms, constrained):
    age = np.random.default_rng(0).normal(50, 9, len(Y))
    y, x = Y + age / 9, np.c_[np.ones_like(age), age]
    (record,) = daskh2.reml(grms, y, qcovar=age, reml_constrain=constrained, profile=True)
    matrices = [grm.square() / grm.diagonal().mean() for grm in grms]

    def profile(h2):
        def loss(free):
            shares = [h2] if len(grms) == 1 else [h2 * free[1], h2 * (1 - free[1])]
            return -log_likelihood(free[0] * np.array([*shares, 1 - h2]), matrices, y, x)

        return -minimize(loss, [1, 0.5], bounds=[(0.3, 3), (0, 1)], tol=1e-10).fun

    top = record.log_likelihood
    assert profile(record.h2) == pytest.approx(top, abs=1e-6)
    assert max(profile(record.h2 - 1e-3), profile(record.h2 + 1e-3)) < top
    bartlett = 1 + 4 / (len(y) - 2) * (len(grms) == 2 and not constrained)
    for end in (record.ci_low, record.ci_high):
        assert 2 * (top - profile(end)) == pytest.approx(3.8415 * bartlett, abs=1e-3)
    curve = record.details["profile"]
    assert curve["log_likelihood"][2] == pytest.approx(profile(curve["h2"][2]), abs=1e-4)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    "m, shape, h2",
    [
        (3000, {}, 0.4),
        (900, {"sibship": 4}, 0.85),
        (900, {"populations": 3}, 0.3),
        (900, {}, 0.0),
        (150, {}, 0.9999),
    ],
)
def test_float32_keeps_the_accuracy_contract(monkeypatch, count, m, shape, h2):
    z = scores(500, m, **shape)
    grms = [grm_from(part, str(k)) for k, part in enumerate(np.hsplit(z, count))]
    y = np.where(np.arange(500) % 17, trait_from(z, h2), np.nan)
    traits = load_traits(grms[0].samples, y, qcovar=z[:, :2])
    (exact,) = fit_greml(grms, traits, py=True)
    monkeypatch.setattr(solver, "FEW_SAMPLES", 0)
    (fast,) = fit_greml(grms, traits, py=True)
    assert exact.converged and fast.converged
    assert h2 > 0.99 or fast.details["algorithm"] != exact.details["algorithm"]
    np.testing.assert_allclose(numbers(fast), numbers(exact), atol=1e-4)
    assert fast.log_likelihood == pytest.approx(exact.log_likelihood, abs=5e-3)
    py = exact.details["py"]
    np.testing.assert_allclose(fast.details["py"], py, atol=1e-4 * np.abs(py).max())
    for mine, other in zip(fast.details["fixed_effects"], exact.details["fixed_effects"]):
        assert mine == pytest.approx(other, abs=1e-4)


@pytest.mark.parametrize("share", [0.01, 0.1, 0.2])
def test_a_flat_likelihood_keeps_the_accuracy_contract(monkeypatch, share):
    grm = grm_of(share * grm_from(scores(500, 600)).square() + (1 - share) * np.eye(500))
    noise = np.random.default_rng(0).standard_normal((500, 60))
    exact = np.array([each.h2 for each in daskh2.reml(grm, noise, mpheno="all")])
    inside = np.flatnonzero((exact > 0) & (exact < 1))[:5]
    assert len(inside)
    monkeypatch.setattr(solver, "FEW_SAMPLES", 0)
    fast = [daskh2.reml(grm, noise[:, k])[0].h2 for k in inside]
    np.testing.assert_allclose(fast, exact[inside], atol=6e-5)


def test_tiles_change_nothing(monkeypatch):
    (whole,) = daskh2.reml(HALVES, Y)
    monkeypatch.setattr(grm_algebra, "TILE", 40)
    np.testing.assert_allclose(numbers(daskh2.reml(HALVES, Y)[0]), numbers(whole), atol=1e-9)


def test_one_grm_without_room_for_eigenvectors(monkeypatch):
    (spectral,) = daskh2.reml(ONE, Y)
    monkeypatch.setattr(solver, "_MOST_FOR_EIGENVECTORS", 0)
    (stepped,) = daskh2.reml(ONE, Y)
    assert stepped.details["iterations"] > 0
    np.testing.assert_allclose(numbers(stepped), numbers(spectral), atol=1e-5)


@pytest.mark.parametrize("grms", [ONE, HALVES], ids=["one", "two"])
def test_order_and_scales_change_nothing(grms):
    rng = np.random.default_rng(1)
    age, order = rng.normal(size=len(Y)), rng.permutation(len(Y))
    (plain,) = daskh2.reml(grms, Y, qcovar=age)
    changed = [replace(grm, values=4 * grm.values) for grm in grms]
    changed[0] = changed[0].subset(order)
    (other,) = daskh2.reml(changed, 1e-9 * Y[order] + 1e-6, qcovar=1e4 * age[order] + 1.7e9)
    np.testing.assert_allclose(numbers(other), numbers(plain), atol=1e-6)
    assert any("mean diagonal" in flag for flag in other.flags)


@pytest.mark.parametrize("few", [0, 1000], ids=["Krylov", "eigenvectors"])
def test_many_traits_give_what_each_gives_alone(monkeypatch, tmp_path, few):
    monkeypatch.setattr(solver, "FEW_SAMPLES", few)
    traits = {f"t/{k}": trait_from(Z, k / 6, k) for k in range(5)}
    traits["t/1"][::7] = traits["t/3"][:70] = np.nan
    traits |= {"flat": np.ones(len(Y)), "empty": np.full(len(Y), np.nan)}
    records = daskh2.reml(ONE, traits, mpheno="all", out=tmp_path / "fit")
    assert [record.converged for record in records] == [True] * 5 + [False] * 2
    assert "constant" in records[5].flags[0] and "no sample is left" in records[6].flags[0]
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"fit.t_{k}.hsq" for k in range(5)]
    for record in records[:5]:
        present = np.flatnonzero(np.isfinite(traits[record.trait]))
        (alone,) = daskh2.reml(ONE[0].subset(present), traits[record.trait][present])
        np.testing.assert_allclose(numbers(record), numbers(alone), atol=1e-4)


def test_intervals_cover_and_the_test_holds_its_level():
    z = scores(300, 200, seed=3)
    for h2 in (0, 0.4):
        traits = np.transpose([trait_from(z, h2, seed) for seed in range(400)])
        table = daskh2.reml(grm_from(z), traits, mpheno="all").to_pandas()
        assert 0.92 < np.mean((table.ci_low <= h2) & (h2 <= table.ci_high)) < 0.995
        if h2:
            assert table.h2.mean() == pytest.approx(h2, abs=0.015)
            assert table.se.mean() == pytest.approx(table.h2.std(), rel=0.12)
        else:
            assert 0.02 < np.mean(table.p_value < 0.05) < 0.08
            assert table.at_boundary.equals(table.h2 == 0) and table.at_boundary.any()


def test_covariates_lift_the_limit_that_structure_puts_on_a_negative_h2():
    z = scores(300, 2000, populations=2)
    grm, noise = grm_from(z), np.random.default_rng(0).standard_normal((300, 20))
    records = daskh2.reml(grm, noise, mpheno="all", pcs=1, reml_constrain=False)
    assert min(record.h2 for record in records) < -0.1
    assert all(record.converged for record in records)


@pytest.mark.parametrize("grms", [[grm_of(np.eye(150))], ONE * 2], ids=["identity", "repeated"])
def test_variances_that_cannot_be_told_apart_are_unusable(grms, tmp_path):
    (tmp_path / "fit.hsq").write_text("an older fit")
    (record,) = daskh2.reml(grms, Y, out=tmp_path / "fit")
    assert not record.converged and "cannot be told apart" in record.flags[0]
    assert not (tmp_path / "fit.hsq").exists()


def test_a_likelihood_without_a_maximum_is_unusable():
    z = scores(40, 200)
    grms = [grm_from(part, str(k)) for k, part in enumerate(np.hsplit(z, 20))]
    (record,) = daskh2.reml(grms, trait_from(z, 0))
    assert not record.converged and "did not converge" in record.flags[0]


def test_bounded_quadratic_steps_meet_the_optimality_conditions():
    rng = np.random.default_rng(0)
    for _ in range(30):
        root, origin = rng.normal(size=(8, 12)), rng.random(8) * (rng.random(8) < 0.7)
        point = Point(origin, 0, 5 * rng.normal(size=8), root @ root.T, 0)
        best, _ = model_maximum(point, np.ones(8, bool))
        slope = point.score - point.information @ (best - origin)
        assert best.min() >= 0 and slope.max() < 1e-8 and np.abs(slope * best).max() < 1e-8


def test_samples_that_are_left_out_are_named():
    grms = [HALVES[0], HALVES[1].subset(np.arange(1, 150))]
    pheno = {f"S{k}": value for k, value in enumerate(Y) if k != 2} | {"S3": -9}
    (record,) = daskh2.reml(grms, pheno, remove=["S1"])
    assert record.n == 146
    assert list(record.details["dropped_samples"].values()) == [[f"0 S{k}"] for k in range(4)]


def test_a_list_of_grms_means_those_beside_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (moved := tmp_path / "moved").mkdir()
    for k, half in enumerate(HALVES, 1):
        write_gcta(moved / f"bins.{k}", half)
        write_gcta(tmp_path / f"bins.{k}", ONE[0])
    for name in ("bins.mgrm", "mine.txt"):
        (moved / name).write_text('"bins.1"\r\n' + "old/" * (name != "mine.txt") + "bins.2\r\n")
    (record,) = daskh2.reml(mgrm=moved / "bins.mgrm", pheno=Y)
    assert record.h2 == pytest.approx(daskh2.reml(HALVES, Y)[0].h2)
    with pytest.raises(InputError, match="both here and beside"):
        daskh2.reml(mgrm=moved / "mine.txt", pheno=Y)
    with pytest.raises(InputError, match="give --mgrm"):
        daskh2.reml(moved / "bins", Y)


def test_refusals(run, tmp_path):
    with pytest.raises(InputError, match="case/control"):
        daskh2.reml(ONE, Y, prevalence=0.1)
    with pytest.raises(InputError, match="--reml-lrt"):
        daskh2.reml(HALVES, Y, reml_lrt=3)
    with daskh2.resources(memory="300MB"), pytest.raises(InputError, match="150 samples needs"):
        daskh2.reml(ONE, Y)
    arguments = "reml", "--grm", tmp_path / "g", "--pheno", tmp_path / "unread"
    run("reml", *arguments[3:], fails="either --grm or --mgrm")
    run(*arguments, fails="There is no GRM")
    write_gcta(tmp_path / "g", replace(ONE[0], values=ONE[0].values[:-1]))
    run(*arguments, fails="truncated")
    write_gcta(tmp_path / "g", grm_of(np.diag([1, np.nan, 1])))
    run(*arguments, fails="'0 S1' and '0 S1' is not finite")
