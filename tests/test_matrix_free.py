"""The matrix-free solver against the exact one, and against the truth."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csc_array

import daskh2
from daskh2 import runtime
from daskh2.errors import InputError
from daskh2.estimators.implicit import ImplicitGrm, ImplicitStack, Probing
from daskh2.estimators.moments.stochastic import fit_random_pairs
from daskh2.estimators.reml import stochastic
from daskh2.estimators.reml.problem import Request
from daskh2.io import resume
from daskh2.model import Model
from daskh2.protocols.cohort import load_cohort
from daskh2.protocols.heritability.relationships import cohort_grms
from daskh2.protocols.heritability.solvers import choice as solvers
from daskh2.protocols.heritability.solvers.implicit_grms import ImplicitGrms
from daskh2.reductions.products import GenotypeMatrix

N, M = 700, 1500
PLAIN = {"grm_cutoff": "none", "pcs": 0}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Families, uneven gaps, and a last tenth of the variants on X."""
    prefix = tmp_path_factory.mktemp("matrix_free") / "cohort"
    daskh2.simulate(prefix, samples=N, variants=M, families=25, missing=0, traits=2, seed=4)
    rng, male = np.random.default_rng(0), np.arange(N) % 2 == 0
    data = np.fromfile(f"{prefix}.bed", np.uint8)
    codes = (data[3:, None] >> np.arange(0, 8, 2) & 3).reshape(M, N)
    on_x = (np.arange(M) >= 0.9 * M)[:, None]
    codes[on_x & male & (codes == 2)] = 0
    codes[rng.random((M, N)) < 0.15 * rng.random(N) * rng.random((M, 1))] = 1
    data[3:] = (codes.reshape(-1, 4) << np.arange(0, 8, 2)).sum(axis=1)
    data.tofile(f"{prefix}.bed")
    bim, fam = (np.loadtxt(f"{prefix}.{kind}", "U20") for kind in ("bim", "fam"))
    bim[on_x[:, 0], 0], fam[:, 4] = "X", 2 - male
    np.savetxt(f"{prefix}.bim", bim, "%s")
    np.savetxt(f"{prefix}.fam", fam, "%s")
    return prefix


@pytest.fixture(scope="module")
def y(prefix):
    return np.loadtxt(f"{prefix}.pheno", usecols=(2, 3))


def models(cohort):
    size, rng = len(cohort.chromosome), np.random.default_rng(1)
    x, plain = cohort.chromosome == "X", Model.uniform(size)
    autosomes = plain.partitioned(np.where(x, -1, 0), ["all"])
    overlapping = np.column_stack([~x, ~x * rng.random(size) * (rng.random(size) < 0.3)])
    weights = rng.random(size) * (rng.random(size) < 0.6)
    return {
        "bins and X": plain.partitioned(np.where(x, 1, 2 * (np.arange(size) % 2)), "axb"),
        "weights": replace(autosomes, weights=weights, alpha=-0.25, per_pair=False),
        "annotations": replace(plain, names=("a", "b"), members=csc_array(overlapping)),
        "dominance": replace(autosomes, coding="dominance"),
    }


@pytest.mark.parametrize("name", ["bins and X", "weights", "annotations", "dominance"])
def test_products_are_with_the_grms_of_the_exact_solver(prefix, name):
    cohort, rows = load_cohort(prefix, chr="all"), np.flatnonzero(np.arange(N) % 7)
    model, used = models(cohort)[name], np.arange(20, len(rows))
    dense = np.array([grm.square() for grm in cohort_grms(cohort, model, rows, dc=0)])
    implicit = ImplicitGrms(cohort, rows, 0, 1e6, 0, reused=False).of(model)
    for grm, matrix in zip(implicit, dense, strict=True):
        np.testing.assert_allclose(grm.diagonal(), matrix.diagonal(), rtol=0.06, atol=1e-5)
        assert grm.diagonal().mean() == pytest.approx(matrix.diagonal().mean(), rel=2e-3)
    stack, block = ImplicitStack(implicit, used), np.eye(len(used))[:12]
    expected = dense[:, used[:12]][..., used] / stack.mean_diagonals[:, None, None]
    products = np.stack(list(stack.each(block)), axis=1)
    for product, matrix in zip(products * (1 - block), expected * (1 - block)):
        assert np.sum(product * matrix) / np.sum(matrix**2) == pytest.approx(1, abs=3e-3)
        assert np.std(product - matrix) < (0.02 if model.per_pair else 1e-4) * np.std(matrix)
    weights = np.linspace(-1, 2, len(dense))
    mixed = np.tensordot(weights, products, 1)
    np.testing.assert_allclose(stack.mixed(weights, block), mixed, atol=1e-5)


def check_agreement(prefix, pheno, **options):
    exact, free = (
        daskh2.h2(prefix, pheno, solver=solver, **PLAIN | options)
        for solver in ("exact", "matrix-free")
    )
    for one, other in zip(exact, free, strict=True):
        error = other.details["monte_carlo_error"]
        assert other.converged != ("stand_in" in other.details)
        assert other.details["solver"] == "matrix-free"
        # The solvers measure the noise for an automatic cutoff in different pairs.
        assert abs(other.n - one.n) <= (options.get("grm_cutoff") == "auto")
        assert 0 < error <= other.se / 5
        assert other.h2 == pytest.approx(one.h2, abs=3 * error)
        assert other.se == pytest.approx(one.se, rel=0.15)
        for end in ("ci_low", "ci_high"):
            assert getattr(other, end) == pytest.approx(getattr(one, end), abs=0.6 * one.se)
        for ours, theirs in zip(other.components, one.components, strict=True):
            assert ours.name == theirs.name
            assert ours.h2 == pytest.approx(theirs.h2, abs=0.6 * theirs.se)
            assert ours.se == pytest.approx(theirs.se, rel=0.2)
        if "lrt" in one.details:
            if other.details.get("test") != "wald":
                assert other.details["lrt"] == pytest.approx(one.details["lrt"], rel=0.05, abs=1)
            assert other.log_likelihood == pytest.approx(one.log_likelihood, abs=3)
            for ours, theirs in zip(other.details["fixed_effects"], one.details["fixed_effects"]):
                assert ours["effect"] == pytest.approx(theirs["effect"], abs=0.1 * theirs["se"])
                assert ours["se"] == pytest.approx(theirs["se"], rel=0.03)
    return free


@pytest.mark.parametrize(
    "options",
    [
        {"method": "greml-sc,he,ldak-thin"},
        {"method": "greml-ms", "maf_bins": [0.1, 0.3]},
        {"method": "greml-ms", "maf_bins": [0.02, 0.1], "reml_constrain": True},
        {"method": "he", "partition": "chromosome", "chr": "all"},
        {
            "method": "greml-sc,he",
            "reml_constrain": True,
            "dominance": True,
            "gxe": np.arange(N) % 3 // 2,
        },
        {"method": "threshold", "threshold": 0.3},
        {"grm_cutoff": "auto", "pcs": 2},
    ],
    ids=lambda options: " ".join([options.get("method", ""), *options]),
)
def test_agreement_within_the_stated_error(prefix, y, options):
    age = np.random.default_rng(2).normal(size=N) + 0.3 * y[:, 1]
    check_agreement(prefix, y[:, 0], qcovar=age, **options)


def test_traits_with_their_own_gaps(prefix, y):
    traits = np.column_stack([y, np.where(np.arange(N) % 4, y[:, 0], np.nan)])
    records = check_agreement(prefix, traits, mpheno="all", method="greml-sc,he")
    assert [record.n for record in records] == [N, N, 0.75 * N] * 2


def test_cases_and_controls(prefix, y):
    age = np.random.default_rng(2).normal(size=N)
    cases = (y[:, 0] + age > 0.5).astype(float)
    records = check_agreement(prefix, cases, qcovar=age, prevalence=0.1, method="pcgc,he,greml")
    assert {record.scale for record in records} == {"liability"}


def test_a_method_whose_only_trait_is_unusable_does_not_stop_the_other(prefix, y):
    traits = np.column_stack([y[:, 0] > 0, np.full(N, 3.5)])
    records = daskh2.h2(prefix, traits, mpheno="all", prevalence=0.01, probes=8, **PLAIN)
    assert {each.method: each.converged for each in records} == {"pcgc": True, "greml-sc": False}


def test_a_likelihood_without_a_maximum_is_given_up(prefix, y):
    options = {"dominance": True, "gxe": np.arange(N) % 3 // 2}
    (record,) = check_agreement(prefix, y[:, 0], **options)
    assert record.details["stand_in"] == "he"


def test_noise_ends_at_the_boundary(prefix):
    noise = np.random.default_rng(3).normal(size=(N, 6))
    exact, free = (
        daskh2.h2(prefix, noise, mpheno="all", solver=solver, **PLAIN)
        for solver in ("exact", "matrix-free")
    )
    assert any(record.at_boundary for record in exact)
    for one, other in zip(exact, free):
        assert other.at_boundary == one.at_boundary
        assert (other.p_value, other.ci_high) == pytest.approx((one.p_value, one.ci_high), abs=0.02)


@pytest.mark.parametrize("method", ["he", "greml"])
def test_the_stated_error_is_the_spread_over_seeds(prefix, y, method):
    ds = daskh2.open_genotypes(prefix)

    def fit(seed):
        return daskh2.h2(ds, y[:, 0], method=method, probes=12, seed=seed, **PLAIN)[0]

    records = [fit(seed) for seed in range(12)]
    stated = np.sqrt(np.mean([record.details["monte_carlo_error"] ** 2 for record in records]))
    assert 0.6 < np.std([record.h2 for record in records], ddof=1) / stated < 1.5
    assert fit(0).h2 == records[0].h2
    for record in records:
        noisy = record.details["monte_carlo_error"] > record.se / 5
        assert record.details["probes"] == 12 and noisy == ("raise --probes" in str(record.flags))


class Factored:
    """GRMs of standardised genotypes, GRMs by samples by variants."""

    def __init__(self, z):
        self.z = z / np.sqrt(z.shape[2])
        self.diagonals = np.sum(self.z**2, axis=2)

    def each(self, block):
        return self.z @ (self.z.transpose(0, 2, 1) @ block)

    def mixed(self, weights, block):
        return np.tensordot(weights, self.each(block), 1)

    def grms(self):
        return [ImplicitGrm(str(k), None, self, k, 1e9) for k in range(len(self.z))]

    def fit(self, traits):
        count, n, _ = self.z.shape
        arguments = np.arange(n), traits, np.ones((n, 1)), (), np.ones(count, bool), Probing()
        return fit_random_pairs(self.grms(), *arguments)


@pytest.mark.parametrize(("n", "m", "h2"), [(600, 1000, 0), (600, 1000, 0.5), (6000, 150, 0.5)])
def test_intervals_of_he_cover(n, m, h2):
    rng = np.random.default_rng(n)
    term = Factored(rng.standard_normal((1, n, m)))
    genetic = rng.standard_normal((400, m)) @ term.z[0].T
    traits = np.sqrt(h2) * genetic + np.sqrt(1 - h2) * rng.standard_normal((400, n))
    fits = term.fit(traits)
    z = np.array([(values[0] - h2) / covariance.item() ** 0.5 for (values, covariance), _ in fits])
    assert 0.92 <= np.mean(abs(z) < 1.96) <= 0.98


def test_a_narrow_interval_needs_no_further_passes(monkeypatch):
    rng, n = np.random.default_rng(0), 6000
    term = Factored(rng.standard_normal((2, n, 500)))
    genetic = np.einsum("cij,cj->i", term.z, rng.standard_normal((2, 500)))
    trait, design = genetic / 2 + rng.standard_normal(n) / 2**0.5, np.ones((n, 1))
    request = Request(constrained=False, counted=np.ones(2, bool))

    def fit():
        passes = []
        arguments = np.arange(n), trait[None], design, request, lambda: passes.append(1), Probing()
        return *stochastic.fit_random_reml(term.grms(), *arguments), len(passes)

    quick, few = fit()
    monkeypatch.setattr(stochastic, "_NARROW", 0)
    monkeypatch.setattr(stochastic, "_LAST_GAIN", 1e-3)
    careful, many = fit()
    assert few < many and quick.h2 == pytest.approx(careful.h2, abs=0.05 * careful.se)
    assert quick.interval == pytest.approx(careful.interval, abs=0.1 * careful.se)


def test_a_hundred_components():
    rng, n = np.random.default_rng(0), 2000
    term, truth = Factored(rng.standard_normal((100, n, 10))), np.resize([0.01, 0], 100)
    genetic = np.einsum("cij,cj,c->i", term.z, rng.choice([-1, 1], (100, 10)), np.sqrt(truth))
    trait = genetic + np.sqrt(0.5) * rng.standard_normal(n)
    (((values, covariance), _),) = term.fit(trait[None])
    assert values.sum() == pytest.approx(0.5, abs=3 * covariance.sum() ** 0.5)
    assert 0.6 < np.std((values - truth) / np.sqrt(covariance.diagonal())) < 1.3


@pytest.mark.parametrize("method", ["he", "greml"])
def test_a_repeated_component_is_unusable(prefix, y, method):
    size = daskh2.select(prefix).sizes["variants"]
    model = Model.uniform(size).annotated({"a": np.ones(size), "b": np.ones(size)})
    (record,) = daskh2.h2(prefix, y[:, 0], method=method, model=model, probes=8, **PLAIN)
    assert not record.converged and "told apart" in str(record.flags)


def test_little_memory_and_dosages_change_nothing(prefix, y):
    options = {"method": "he", "partition": "chromosome", "probes": 8, **PLAIN}
    (usual,) = daskh2.h2(prefix, y[:, 0], **options)
    with runtime.resources(memory=runtime.INTERPRETER_BYTES + 16_000_000, threads=2):
        (small,) = daskh2.h2(prefix, y[:, 0], **options)
    ds = daskh2.open_genotypes(prefix)
    dosages = ds.call_genotype.sum("ploidy").astype(np.float32)
    ds = ds.assign(call_dosage=dosages).drop_vars(["call_genotype", "call_genotype_mask"])
    (imputed,) = daskh2.h2(ds, y[:, 0], **options)
    for other in (small, imputed):
        assert (other.h2, other.se) == pytest.approx((usual.h2, usual.se), abs=1e-5)


def test_a_killed_run_repeats_no_pass(prefix, y, tmp_path, monkeypatch):
    monkeypatch.setattr(resume, "WORTH_KEEPING_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt), resume.resumable(tmp_path / "out", list):
        (first,) = daskh2.h2(prefix, y[:, 0], probes=8, **PLAIN)
        raise KeyboardInterrupt
    monkeypatch.delattr(GenotypeMatrix, "tasks")
    with resume.resumable(tmp_path / "out", list):
        assert daskh2.h2(prefix, y[:, 0], probes=8, **PLAIN)[0].h2 == first.h2


def test_a_cluster_gives_the_same(prefix, y):
    distributed = pytest.importorskip("distributed")
    options = {"method": "he", "model": "greml-ms", "probes": 8, **PLAIN}
    (local,) = daskh2.h2(prefix, y[:, 0], **options)
    address = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.Client(n_workers=2, threads_per_worker=1, processes=False, **address):
        (remote,) = daskh2.h2(prefix, y[:, 0], **options)
    assert (remote.h2, remote.se) == pytest.approx((local.h2, local.se), abs=1e-6)


def test_the_choice_of_solver(prefix, y, messages, monkeypatch):
    def solver(**options):
        return daskh2.h2(prefix, y[:, 0], **PLAIN | options)[0].details["solver"]

    assert solver() == "exact" and "Using the exact solver" in messages.text
    with runtime.resources(memory=runtime.INTERPRETER_BYTES + 24_000_000):
        assert solver(method="he", model="greml-ldms-i") == "matrix-free"
    assert "the exact one would need" in messages.text
    monkeypatch.setattr(solvers, "MOST_FOR_EXACT", N - 1)
    assert solver() == "matrix-free" and "beyond 699 samples" in messages.text
    little = runtime.resources(memory=runtime.INTERPRETER_BYTES + 3_000_000)
    with little, pytest.raises(InputError, match="Raise --memory"):
        solver()
    for options in ({"solver": "exact", "probes": 10}, {"probes": 1}, {"seed": -1}):
        with pytest.raises(InputError, match=f"--{[*options][-1]}"):
            solver(**options)


def test_the_command(prefix, run, tmp_path):
    options = ["--pcs", 0, "--probes", 8, "--seed", 5, "--out", tmp_path / "h2"]
    result = run("h2", prefix, "--pheno", f"{prefix}.pheno", *options, "--json", tmp_path / "j")
    (record,) = json.loads((tmp_path / "j").read_text())
    assert (record["solver"], record["probes"], record["seed"]) == ("matrix-free", 8, 5)
    assert "Monte Carlo error" in result.stderr and (tmp_path / "h2.hsq").exists()
