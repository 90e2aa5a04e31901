"""Relatives without the whole GRM: by a screen of some variants, or from a kinship table."""

import gzip

import numpy as np
import pytest

import daskh2
from daskh2 import runtime
from daskh2.errors import InputError
from daskh2.estimators.relatedness import Relatives, close_pairs, likely_relatives
from daskh2.io.relatedness.kinship import read_kinship
from daskh2.io.samples import Samples
from daskh2.io.sources import subset
from daskh2.protocols.cohort import load_cohort
from daskh2.protocols.heritability.relationships import cohort_grms, kinship_model
from daskh2.protocols.heritability.solvers import screening
from daskh2.reductions import screen

ROWS = np.flatnonzero(np.arange(800) % 9)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("screening") / "cohort"
    shape = {"samples": 800, "variants": 9000, "spacing_kb": 300}
    daskh2.simulate(prefix, families=30, populations=3, fst=0.08, missing=0.03, **shape)
    return prefix


@pytest.fixture(scope="module")
def cohort(prefix):
    return load_cohort(prefix)


@pytest.fixture(scope="module")
def grm(cohort):
    return cohort_grms(cohort, kinship_model(cohort), ROWS)[0]


def pairs_of(found):
    return set(zip(found.first.tolist(), found.second.tolist()))


@pytest.mark.parametrize("screened", [False, True])
@pytest.mark.parametrize("cutoff", [0.15, None])
def test_the_pairs_are_those_of_the_whole_grm(cohort, grm, cutoff, screened, monkeypatch, messages):
    monkeypatch.setattr(screening, "PAIR_COST", 5 if screened else 1e9)
    monkeypatch.setattr(screen, "GROUP", 128)
    expected = likely_relatives(grm) if cutoff is None else close_pairs(grm, cutoff)
    with runtime.resources(memory=runtime.INTERPRETER_BYTES + 24_000_000, threads=2):
        found = screening.Screening(cohort, ROWS, None, 0).relatives(cutoff)
    assert ("pairs to examine" in messages.text) == screened
    assert found.cutoff == pytest.approx(expected.cutoff, abs=0.002)
    assert found.axes == expected.axes == (0 if cutoff else 2)
    assert len(expected.first) > 100
    assert len(pairs_of(found) ^ pairs_of(expected)) <= 1 + len(expected.first) / 100


@pytest.mark.parametrize("dosages", [False, True])
def test_chosen_entries_and_large_ones(prefix, grm, dosages, monkeypatch):
    ds = daskh2.open_genotypes(prefix)
    if dosages:
        counts = ds.call_genotype.sum("ploidy").astype(np.float32)
        ds = ds.assign(call_dosage=counts).drop_vars(["call_genotype", "call_genotype_mask"])
    first, second = np.random.default_rng(0).integers(len(ROWS), size=(2, 300))
    cohort, square = load_cohort(ds), grm.square()
    entries = screening.Screening(cohort, ROWS, None, 0).entries(Relatives(first, second, 0))
    np.testing.assert_allclose(entries, square[first, second], atol=3e-5)
    monkeypatch.setattr(screen, "GROUP", 128)
    limits = np.random.default_rng(0).uniform(0.2, 0.3, (len(ROWS), 2))
    ds, mean = subset(cohort.ds, samples=ROWS), 2 * cohort.counts.frequency
    found, excess = np.zeros_like(square), np.tril(square - limits @ limits.T, -1)
    np.add.at(found, tuple(screen.large_entries(ds, mean, limits, 0)), 1)
    assert found.sum() > 1000 and not np.triu(found).any()
    assert np.all(found[excess > 0.003] == 1) and not found[excess < -0.003].any()


def test_screening_on_a_cluster(cohort, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(screening, "PAIR_COST", 5)
    monkeypatch.setattr(screen, "GROUP", 256)
    search = screening.Screening(cohort, ROWS, None, 0)
    local = pairs_of(search.relatives(0.3))
    address = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.Client(n_workers=2, threads_per_worker=1, processes=False, **address):
        assert pairs_of(search.relatives(0.3)) == local


SAMPLES = Samples.of(["a", "b", "c", "d"], ["f", "f", "g", "g"], source="cohort")
TABLES = {
    "x.kin0": "FID1 ID1 FID2 ID2 N_SNP Kinship\nf a g c 9 0.25\ng d f b 9 0.1\nh z f a 9 0.2\n",
    "plink.kin0": "#FID1\tIID1\tFID2\tIID2\tKINSHIP\nf\ta\tg\tc\t0.25\nf\tb\tg\td\t0.1\n",
    "ukb.dat": "ID1 ID2 HetHet IBS0 Kinship\nc a 0 0 0.25\na c 0 0 0.2\nb d 0 0 0.1\n-1 a 0 0 0.3\n",
    "x.grm.sp": "0\t0\t1.02\n1\t0\t0.2\n3\t2\t0.5\n4\t2\t0.5\n",
}


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("name", TABLES)
def test_kinship_tables(tmp_path, name, suffix):
    path, data = tmp_path / (name + suffix), TABLES[name].encode()
    path.write_bytes(gzip.compress(data) if suffix else data)
    (tmp_path / "x.grm.id").write_text("g d\nf b\nf a\ng c\nh z\n")
    table = read_kinship(path).among(SAMPLES)
    assert list(zip(*table[1:])) == [(2, 0, 0.5), (3, 1, 0.2)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.kin0", "ID1 ID2 PI_HAT\na b 0.5\n", "KINSHIP"),
        ("x.kin0", "ID1 ID2 Kinship\na b 0.2\na c 1.0\n", "line 3.*no kinship coefficient"),
        ("x.kin0", "ID1 ID2 Kinship\ny z 0.2\n", "No sample of"),
        ("x.grm.sp", "0 0 1\n2 1 0.5\n", "line 2.*no such sample"),
    ],
)
def test_faulty_tables(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    (tmp_path / "x.grm.id").write_text("f a\nf b\n")
    with pytest.raises(InputError, match=message):
        read_kinship(tmp_path / name).among(SAMPLES)


def test_a_table_without_pairs(tmp_path):
    (tmp_path / "x.kin0").write_text("#FID1\tIID1\tFID2\tIID2\tKINSHIP\n")
    assert not len(read_kinship(tmp_path / "x.kin0").among(SAMPLES).first)


@pytest.mark.parametrize("solver", ["exact", "matrix-free"])
def test_a_table_stands_in_for_the_search(prefix, cohort, tmp_path, solver, monkeypatch):
    (whole,) = cohort_grms(cohort, kinship_model(cohort))
    close, names = close_pairs(whole, 0.3), cohort.samples.labels()
    rows = [f"{names[i]} {names[j]} {whole.row(i)[j] / 2}" for i, j in pairs_of(close)]
    (table := tmp_path / "table.kin0").write_text("\n".join(["FID1 ID1 FID2 ID2 Kinship", *rows]))
    options = {"method": "he,threshold", "pcs": 2, "solver": solver}
    sought = daskh2.h2(prefix, f"{prefix}.pheno", grm_cutoff=0.3, threshold=0.3, **options)
    monkeypatch.delattr(screening.Screening, "relatives")
    listed = daskh2.h2(prefix, f"{prefix}.pheno", kinship=table, **options)
    assert [record.n for record in listed] == [record.n for record in sought] == [740, 800]
    assert [record.h2 for record in listed] == pytest.approx([record.h2 for record in sought])
