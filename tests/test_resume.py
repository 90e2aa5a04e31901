import subprocess
import sys

import numpy as np
import pytest

import daskh2
from daskh2.io.resume import remembered, resumable
from daskh2.protocols.heritability.methods import Job
from daskh2.reductions import grm as reduction

KILLED_RUN = """
import os, sys, daskh2
from daskh2.reductions import grm
def dying(block, rows, *rest, real=grm.block_sums):
    return os.kill(os.getpid(), 9) if rows.start > 1024 else real(block, rows, *rest)
grm.block_sums, grm._USUAL_BAND_ENTRIES = dying, 150_000
with daskh2.resources(threads=1):
    daskh2.grm(sys.argv[1], sys.argv[2])
"""


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("resume") / "cohort"
    daskh2.simulate(prefix, samples=1500, variants=300)
    return prefix


@pytest.fixture
def first_rows(monkeypatch):
    """The first row of each band that is computed."""
    seen, real = set(), reduction.block_sums
    monkeypatch.setattr(reduction, "block_sums", lambda *a: seen.add(a[1].start) or real(*a))
    return seen


def kill_midway(cohort, out):
    assert subprocess.run([sys.executable, "-c", KILLED_RUN, cohort, out]).returncode == -9
    assert [path.name for path in out.parent.iterdir()] == [f".resume-{out.name}"]


@pytest.mark.parametrize("name", ["out", "out.zarr"])
def test_a_killed_grm_resumes(cohort, tmp_path, first_rows, name):
    kill_midway(cohort, tmp_path / name)
    resumed = daskh2.grm(cohort, tmp_path / name).stat_genomic_relationship
    assert min(first_rows) == 1024
    np.testing.assert_allclose(resumed, daskh2.grm(cohort).stat_genomic_relationship, atol=2e-5)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("change", ["option", "genotypes"])
def test_a_run_with_other_inputs_starts_again(cohort, tmp_path, first_rows, change):
    kill_midway(cohort, tmp_path / "out")
    ds = daskh2.open_genotypes(cohort)
    if change == "genotypes":  # the same IDs and allele counts
        ds["call_genotype"] = ds.call_genotype.roll(samples=1)
    daskh2.grm(ds, tmp_path / "out", alpha=-0.5 if change == "option" else None)
    assert min(first_rows) == 0


def test_long_steps_are_remembered_only_for_the_same_inputs(tmp_path, monkeypatch):
    monkeypatch.setattr("daskh2.io.resume.WORTH_KEEPING_SECONDS", 0)

    def interrupted(inputs, value):
        with pytest.raises(KeyboardInterrupt), resumable(tmp_path / "out", lambda: inputs):
            found = remembered(["step", np.arange(3)], lambda: value)
            raise KeyboardInterrupt
        return found

    assert [interrupted("a", 1), interrupted("a", 2), interrupted("b", 3)] == [1, 1, 3]


def test_two_runs_do_not_share_a_workspace(cohort, tmp_path):
    with resumable(tmp_path / "out", list), pytest.raises(daskh2.InputError, match="Another run"):
        daskh2.grm(cohort, tmp_path / "out")


def test_an_interrupted_comparison_fits_only_what_is_left(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr("daskh2.io.resume.WORTH_KEEPING_SECONDS", 0)
    fitted, real = [], Job.run

    def fit_job(job, *rest):
        fitted.append(job.name)
        if len(fitted) == 2:
            raise KeyboardInterrupt
        return real(job, *rest)

    def compare(trait):
        return daskh2.h2(cohort, trait, method="greml-sc,he", grm_cutoff="none", out=tmp_path / "o")

    trait = np.loadtxt(f"{cohort}.pheno", usecols=2)
    expected = compare(trait)
    monkeypatch.setattr(Job, "run", fit_job)
    with pytest.raises(KeyboardInterrupt):
        compare(trait)
    assert [each.h2 for each in compare(trait)] == pytest.approx([each.h2 for each in expected])
    assert fitted == ["greml-sc", "he", "he"]

    fitted.clear()
    with pytest.raises(KeyboardInterrupt):
        compare(trait)
    compare(trait[::-1])
    assert fitted == ["greml-sc", "he", "greml-sc", "he"]
