"""A real scheduler, worker processes and an S3 server, all on loopback."""

import os
import resource
import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from reference import COHORT, DATA

import daskh2
from daskh2.io.genotypes.store import open_store
from daskh2.io.relatedness.grm import read_gcta

GCTA = read_gcta(DATA / "gcta/auto").square()
PHENO = DATA / "cohort.phen"
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def bucket():
    import fsspec

    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            try:
                for _ in range(600):
                    with socket.socket() as probe:
                        if not probe.connect_ex(("127.0.0.1", port)):
                            break
                    time.sleep(0.1)
                fsspec.filesystem("s3").mkdir("cohorts")
                yield "s3://cohorts"
            finally:
                server.kill()


@pytest.fixture(scope="module")
def address(bucket):
    """Two workers of one core, which inherit the way to the bucket."""
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **LOOPBACK) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def client(address):
    with Client(address) as client:
        client.wait_for_workers(2)
        yield client


def matrix(genotypes, *out):
    return daskh2.grm(genotypes, *out).stat_genomic_relationship.values


ANALYSES = {
    "grm": matrix,
    "h2": lambda g: [r.h2 for r in daskh2.h2(g, PHENO, method="greml-ms,ldak")],
    "gwas": lambda g: daskh2.gwas(g, PHENO)[0].statistics["BETA"].to_numpy(),
    "qc": lambda g: daskh2.qc(g).samples["heterozygosity"],
}


@pytest.mark.parametrize("name", ANALYSES)
def test_the_cluster_gives_the_local_result(address, name, monkeypatch):
    expected = ANALYSES[name](COHORT)
    # The workers read their own genotypes.
    monkeypatch.setattr("daskh2.io.sources._read_span", None)
    with daskh2.resources(scheduler=address):
        np.testing.assert_allclose(ANALYSES[name](COHORT), expected, atol=2e-5)


def test_commands_take_a_scheduler(run, address, tmp_path):
    run("ldscore", COHORT, "--window-kb", 500, "--out", tmp_path / "here")
    run("ldscore", COHORT, "--window-kb", 500, "--out", tmp_path / "there", "--scheduler", address)
    here, there = (
        np.loadtxt(tmp_path / f"{name}.l2.ldscore.gz", skiprows=1, usecols=3)
        for name in ("here", "there")
    )
    np.testing.assert_array_equal(there, here)


def test_stores_are_written_to_and_read_from_s3(client, bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    daskh2.convert(COHORT, f"{bucket}/cohort.zarr")
    remote = matrix(f"{bucket}/cohort.zarr", f"{bucket}/grm.zarr")
    np.testing.assert_allclose(remote, GCTA, atol=2e-5)
    assert not list(tmp_path.iterdir())


class DiesOnce(WorkerPlugin):
    """Kills the first worker to finish a block of a GRM."""

    def __init__(self, mark):
        self.mark = mark

    def transition(self, key, start, finish, **_):
        if finish == "memory" and "block_sums" in str(key):
            try:
                os.mkdir(self.mark)  # noqa: PTH102
            except FileExistsError:
                return
            os.kill(os.getpid(), 9)


def test_a_worker_killed_midway_changes_nothing(client, tmp_path):
    import cloudpickle

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    client.register_plugin(DiesOnce(tmp_path / "died"), name="dies")
    survived = matrix(COHORT)
    client.unregister_worker_plugin("dies")
    assert (tmp_path / "died").exists()
    np.testing.assert_allclose(survived, GCTA, atol=2e-5)


@pytest.mark.parametrize("packed_copy", [True, False])
def test_a_store_that_workers_cannot_see_is_an_error(client, tmp_path, packed_copy):
    store = tmp_path / "cohort.zarr"
    daskh2.convert(COHORT, store)
    if not packed_copy:
        shutil.rmtree(store / "daskh2")
    ds = open_store(str(store))
    shutil.rmtree(store)
    with pytest.raises(daskh2.InputError, match=r"On a worker, .*cohort.zarr.*shared disk"):
        daskh2.grm(ds, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_an_unreachable_scheduler_is_an_error(run, tmp_path, monkeypatch):
    monkeypatch.setattr("daskh2.cluster.CONNECT_SECONDS", 0.5)
    nowhere = f"tcp://127.0.0.1:{free_port()}"
    run("grm", COHORT, "--out", tmp_path / "out", "--scheduler", nowhere, fails="No Dask scheduler")
    assert not list(tmp_path.iterdir())


def test_a_cluster_without_workers_is_an_error(run, tmp_path, monkeypatch):
    monkeypatch.setattr("daskh2.cluster.WORKER_SECONDS", 0.3)
    with LocalCluster(n_workers=0, **LOOPBACK) as empty:
        scheduler = ("--scheduler", empty.scheduler_address)
        run("grm", COHORT, "--out", tmp_path / "out", *scheduler, fails="has had 0 workers")


@pytest.mark.parametrize("arguments", ["grm --out out", "grm --out out.zarr", "convert out.zarr"])
def test_a_full_disk_is_an_error_that_leaves_nothing(tmp_path, arguments):
    name, *rest = arguments.split()
    stopped = subprocess.run(
        [sys.executable, "-m", "daskh2", name, COHORT, *rest],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (900_000, 900_000)),
    )
    assert stopped.returncode == 1
    assert f"Error: {rest[-1]} cannot be written: File too large" in stopped.stderr
    assert not list(tmp_path.iterdir())
