"""PLINK filesets and Zarr stores, in and out."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from bed_reader import open_bed, to_bed
from click.testing import CliRunner
from numcodecs import Blosc, Delta, Zlib
from reference import COHORT, bed_dosages, dataset_of, random_dosages

import daskh2
from daskh2 import InputError
from daskh2.io import packed
from daskh2.io.genotypes import store_writer
from daskh2.io.sources import view_of
from daskh2.io.zarr_reader import read_metadata
from daskh2.protocols.cohort import load_cohort
from daskh2.reductions.blocks import blocks
from daskh2.reductions.scheduling import compute

pytestmark = pytest.mark.filterwarnings("ignore:.*(Zarr|consolidated|specification|dtype).*")

DOSAGES = random_dosages(101, 45, missing=0.05, least=0.2)


def fileset(prefix, dosages=DOSAGES, first=0, **properties):
    m, n = dosages.shape
    defaults = {
        "fid": [f"F{i // 3}" for i in range(n)],
        "iid": [f"0{i}" for i in range(n)],
        "father": ["00" if i == 2 else "0" for i in range(n)],
        "sex": np.arange(n) % 3,
        "pheno": ["-9"] * n,
        "chromosome": [f"{1 + i // 60}" for i in range(first, first + m)],
        "sid": [f"rs{i}" for i in range(first, first + m)],
        "cm_position": np.arange(first, first + m) / 4,
        "bp_position": 10 * np.arange(first, first + m) + 1,
        "allele_1": ["G"] * m,
        "allele_2": ["AT"] * m,
    }
    to_bed(f"{prefix}.bed", dosages.T, properties=defaults | properties)
    return prefix


def analysed(genotypes, **filters):
    """The dosages that an analysis would see."""
    ds = load_cohort(genotypes, **filters).ds
    (block,) = compute(blocks(ds, [np.arange(ds.sizes["variants"])]), "")
    return packed.dosages(block, ds.sizes["samples"])


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Chunks of 40 variants by at most 16 samples, so that both edges are uneven."""
    monkeypatch.setattr(store_writer, "_MOST_ROWS", 40)
    monkeypatch.setattr(store_writer, "_CALLS_PER_CHUNK", 40 * 16)


@pytest.fixture
def bed(tmp_path):
    return fileset(tmp_path / "in")


@pytest.fixture
def store(bed, tmp_path):
    daskh2.convert(bed, tmp_path / "s.zarr")
    return tmp_path / "s.zarr"


@pytest.mark.parametrize("shape", [(1, 1), (40, 16), (41, 17), (101, 46), (3, 67)])
def test_round_trip_keeps_every_call_and_description(tmp_path, shape):
    dosages = random_dosages(*shape, missing=0.1)
    bed = fileset(tmp_path / "in", dosages)
    daskh2.convert(bed, tmp_path / "s.zarr")
    calls = zarr.open_group(str(tmp_path / "s.zarr"), mode="r")["call_genotype"][:]
    np.testing.assert_array_equal(calls.sum(axis=2), np.nan_to_num(dosages, nan=-2))
    daskh2.convert(tmp_path / "s.zarr", tmp_path / "out.bed")
    assert (tmp_path / "out.bed").read_bytes() == (tmp_path / "in.bed").read_bytes()
    with open_bed(tmp_path / "in.bed") as before, open_bed(tmp_path / "out.bed") as after:
        for name, values in before.properties.items():
            np.testing.assert_array_equal(after.properties[name], values, err_msg=name)


def test_one_file_per_chromosome_in_natural_order(tmp_path, run):
    for name, start, stop in (("1", 0, 30), ("2", 30, 31), ("10", 31, 101)):
        fileset(
            tmp_path / f"chr{name}", DOSAGES[start:stop], start, chromosome=[name] * (stop - start)
        )
        daskh2.convert(tmp_path / f"chr{name}", tmp_path / f"part{name}.zarr")
    members = [
        tmp_path / f"chr{name}.{end}" for name in (1, 2, 10) for end in ("bed", "bim", "fam")
    ]
    for inputs in ([tmp_path / "chr*"], [tmp_path / "chr@.bed"], members, [tmp_path / "part*"]):
        run("convert", *inputs, tmp_path / "all.zarr", "--overwrite")
        np.testing.assert_array_equal(analysed(tmp_path / "all.zarr"), DOSAGES)
        assert list(daskh2.open_genotypes(tmp_path / "all.zarr").contig_id) == ["1", "2", "10"]
    run("convert", members[0], members[0], tmp_path / "x.zarr", fails="given twice")
    fileset(tmp_path / "chr3", iid=[str(i) for i in range(45)])
    run("convert", tmp_path / "chr*", tmp_path / "x.zarr", fails="same samples")


def test_store_follows_the_vcf_zarr_specification(store):
    expected = {
        "variant_contig": (["variants"], "<i"),
        "variant_position": (["variants"], "<i"),
        "variant_length": (["variants"], "<i"),
        "variant_id": (["variants"], "|O"),
        "variant_allele": (["variants", "alleles"], "|O"),
        "contig_id": (["contigs"], "|O"),
        "sample_id": (["samples"], "|O"),
        "call_genotype": (["variants", "samples", "ploidy"], "|i1"),
        "call_genotype_mask": (["variants", "samples", "ploidy"], "|b1"),
        "call_genotype_phased": (["variants", "samples"], "|b1"),
        "region_index": (["region_index_values", "region_index_fields"], "<i"),
    }
    assert "vcf_zarr_version" in json.loads((store / ".zattrs").read_text())
    for name, (dims, dtype) in expected.items():
        array = json.loads((store / name / ".zarray").read_text())
        assert json.loads((store / name / ".zattrs").read_text())["_ARRAY_DIMENSIONS"] == dims
        assert array["zarr_format"] == 2 and array["dtype"].startswith(dtype), name
        assert (array["filters"] == [{"id": "vlen-utf8"}]) == (dtype == "|O")
        assert dims[0] != "variants" or array["chunks"][0] == 40
    ds = xr.open_zarr(store, consolidated=False)
    np.testing.assert_array_equal(ds.call_genotype_mask[..., 0], np.isnan(DOSAGES))
    assert ds.variant_allele.values[0].tolist() == ["AT", "G"]
    assert ds.region_index.values[1:3].tolist() == [
        [1, 0, 401, 591, 592, 20],
        [1, 1, 601, 791, 792, 20],
    ]


def test_sgkit_opens_our_store_and_we_open_its_datasets(store, bed, tmp_path):
    sgkit = pytest.importorskip("sgkit")
    ours = sgkit.load_dataset(store)
    counts = sgkit.count_variant_alleles(ours).variant_allele_count.values
    np.testing.assert_array_equal(counts[:, 1], np.nansum(DOSAGES, axis=1))
    np.testing.assert_array_equal(analysed(ours), DOSAGES)

    from sgkit.io.plink import read_plink

    theirs = read_plink(path=bed, bim_sep="\t", fam_sep=" ")
    sgkit.save_dataset(theirs, tmp_path / "theirs.zarr")
    for source in (theirs, tmp_path / "theirs.zarr"):
        daskh2.convert(source, tmp_path / "out.bed", overwrite=True)
        daskh2.convert(source, tmp_path / "out.zarr", overwrite=True)
        np.testing.assert_array_equal(analysed(tmp_path / "out.zarr"), 2 - DOSAGES)
        with open_bed(tmp_path / "out.bed") as out, open_bed(f"{bed}.bed") as original:
            assert set(out.allele_1) == {"AT"}
            np.testing.assert_array_equal(out.read().T, 2 - DOSAGES)
            for name in ("fid", "iid", "father", "mother", "sex", "pheno", "sid"):
                np.testing.assert_array_equal(out.properties[name], original.properties[name])


@pytest.mark.skipif(not shutil.which("vcztools"), reason="vcztools is not installed")
def test_vcztools_prints_a_region_of_our_store(store):
    command = ["vcztools", "view", "--no-header", "--regions", "2:790-815", store]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line.split()[2:5] for line in lines] == [[f"rs{i}", "AT", "G"] for i in (79, 80, 81)]
    code = {"0/0": 0, "0/1": 1, "1/1": 2, "./.": np.nan}
    printed = [[code[call] for call in line.split()[9:]] for line in lines]
    np.testing.assert_array_equal(printed, DOSAGES[79:82])


def test_bio2zarr_store_is_read_and_a_hole_in_it_refused(bed, tmp_path):
    from bio2zarr import plink

    out = tmp_path / "theirs.vcz"
    plink.convert(bed, out, variants_chunk_size=30, samples_chunk_size=20)
    np.testing.assert_array_equal(analysed(out), DOSAGES)
    assert daskh2.open_genotypes(out).variant_allele.values[0].tolist() == ["AT", "G"]
    next(path for path in (out / "call_genotype").rglob("[0-9]*") if path.is_file()).unlink()
    with pytest.raises(InputError, match=r"call_genotype is absent.*--allow-absent-chunks"):
        daskh2.open_genotypes(out)
    assert daskh2.open_genotypes(out, allow_absent_chunks=True).sizes["variants"] == 101


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarray_stores_with_the_opposite_allele_order(tmp_path, zarr_format):
    if zarr_format > int(zarr.__version__[0]):
        pytest.skip("needs zarr 3")
    alleles = (("variants", "alleles"), np.tile(["G", "A"], (101, 1)).astype(object))
    theirs = dataset_of(2 - DOSAGES, {"variants": 33, "samples": 20}, variant_allele=alleles)
    theirs.to_zarr(tmp_path / "theirs.zarr", zarr_format=zarr_format)
    daskh2.convert(tmp_path / "theirs.zarr", tmp_path / "out.bed")
    with open_bed(tmp_path / "out.bed") as out:
        assert set(out.allele_2) == {"G"}
        np.testing.assert_array_equal(2 - out.read().T, DOSAGES)


@pytest.mark.parametrize(
    "layout",
    [
        {"compressor": None},
        {"compressor": Zlib(), "order": "F", "dimension_separator": "/"},
        {"compressor": Blosc(), "filters": [Delta("<i4")]},
    ],
)
def test_any_part_of_an_array_is_what_the_zarr_library_wrote(tmp_path, layout):
    (tmp_path / ".zgroup").write_text('{"zarr_format": 2}')
    version = {"zarr_format": 2} if zarr.__version__ >= "3" else {}
    values = np.arange(1, 78, dtype="<i4").reshape(7, 11)
    array = zarr.create(
        (7, 11), chunks=(3, 4), dtype="<i4", store=str(tmp_path / "a"), **layout, **version
    )
    array[:], array.attrs["_ARRAY_DIMENSIONS"] = values, ["x", "y"]
    stored = read_metadata(str(tmp_path)).arrays["a"]
    assert stored.layout
    for key in (np.s_[:, :], np.s_[2:7, 3:5], np.s_[4:5, 8:99], np.s_[4:4, :]):
        np.testing.assert_array_equal(stored[key], values[key])


def test_store_to_store_keeps_phase_further_alleles_and_fields(tmp_path, messages):
    rng = np.random.default_rng(0)
    ds = dataset_of(DOSAGES)
    calls = rng.permuted(ds.call_genotype.values, axis=2)
    calls[5, :4] = [[2, 1], [0, 2], [1, -1], [1, -2]]
    alleles = np.tile(["A", "G", ""], (101, 1))
    alleles[5, 2] = "T"
    ds = ds.drop_vars("variant_allele").assign(
        call_genotype=(ds.call_genotype.dims, calls),
        call_genotype_phased=(("variants", "samples"), rng.random(DOSAGES.shape) < 0.5),
        call_AD=(
            ("variants", "samples", "alleles"),
            rng.integers(99, size=(101, 45, 3)),
            {"a": "b"},
        ),
        variant_allele=(("variants", "alleles"), alleles),
    )
    daskh2.convert(ds, tmp_path / "one.zarr")
    daskh2.convert(tmp_path / "one.zarr", tmp_path / "two.zarr", remove=["S7"], exclude=["rs0"])
    two = daskh2.open_genotypes(tmp_path / "two.zarr")
    for name in ds:
        expected = ds.isel(variants=slice(1, None)).drop_isel(samples=7)[name]
        np.testing.assert_array_equal(two[name], expected, err_msg=name)
    assert two.call_AD.attrs == {"a": "b"}
    biallelic = np.delete(DOSAGES, 5, axis=0)
    assert view_of(load_cohort(tmp_path / "one.zarr").ds).source.urls
    np.testing.assert_array_equal(analysed(tmp_path / "one.zarr"), biallelic)
    np.testing.assert_array_equal(
        daskh2.select(tmp_path / "one.zarr").call_genotype, np.delete(calls, 5, axis=0)
    )
    messages.clear()
    daskh2.convert(tmp_path / "one.zarr", tmp_path / "out.bed")
    assert "Left out 1 variants: more than two alleles" in messages.text
    np.testing.assert_array_equal(bed_dosages(tmp_path / "out"), biallelic)


def test_only_the_filters_given_apply(tmp_path, run):
    dosages = bed_dosages()
    keep = tmp_path / "keep"
    keep.write_text("".join(Path(f"{COHORT}.fam").read_text().splitlines(True)[:99]))
    run("convert", COHORT, tmp_path / "a.bed", "--keep", keep)
    np.testing.assert_array_equal(bed_dosages(tmp_path / "a"), dosages[:, :99])
    run("convert", COHORT, tmp_path / "b.bed", "--chr", "X", "--maf", 0.3)
    common = abs(np.nanmean(dosages[6000:], axis=1) / 2 - 0.5) <= 0.2
    np.testing.assert_array_equal(bed_dosages(tmp_path / "b"), dosages[6000:][common])


@pytest.mark.parametrize(
    ("suffix", "damage", "error"),
    [
        ("bed", lambda data: data[:-1], "truncated"),
        ("bed", lambda data: data + b"\0", "another fileset"),
        ("bed", lambda data: b"", "not a PLINK 1"),
        ("bed", lambda data: data[:2] + b"\0" + data[3:], "stored by sample"),
        ("bim", lambda data: data[: data.rindex(b"\n", 0, -1) + 1], "100 variants"),
        ("bim", lambda data: data.replace(b"\t11\t", b"\tx\t"), "line 2"),
        ("fam", lambda data: data.replace(b"F0 01", b"F0 00"), "also on line 1"),
    ],
)
def test_damaged_fileset_is_refused_and_nothing_is_left(bed, tmp_path, run, suffix, damage, error):
    path = tmp_path / f"in.{suffix}"
    path.write_bytes(damage(path.read_bytes()))
    run("convert", bed, tmp_path / "s.zarr", fails=error)
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    "chunk", ["call_genotype/2.1.0", "daskh2/packed_calls/1.0", "variant_id/2"]
)
@pytest.mark.parametrize("damage", ["absent", "empty", "cut", "overwritten"])
def test_damaged_chunk_is_refused(store, chunk, damage):
    data = (store / chunk).read_bytes()
    (store / chunk).unlink()
    if damage != "absent":
        size = {"empty": 0, "cut": 9, "overwritten": len(data)}[damage]
        (store / chunk).write_bytes(b"\x07" * size)
    with pytest.raises(InputError, match=chunk.split("/")[-2]):
        analysed(store)


def test_calls_edited_by_another_program_are_the_ones_analysed(store, monkeypatch):
    digest = json.loads((store / "daskh2/.zattrs").read_text())["calls_digest"]
    monkeypatch.setattr(
        "daskh2.io.genotypes.store.chunk_digest", lambda *_: digest
    )  # sizes may not change
    zarr.open_group(str(store), mode="r+")["call_genotype"][3, 4] = -1
    assert not np.isnan(DOSAGES[3, 4]) and np.isnan(analysed(store)[3, 4])


def test_a_copied_store_is_still_read_quickly(store):
    os.utime(store / "daskh2/.zattrs", (0, 0))
    assert view_of(daskh2.open_genotypes(store))


@pytest.mark.parametrize(
    ("notes", "error"), [({"complete": False}, "unfinished"), ({"format_version": 99}, "Upgrade")]
)
def test_unfinished_or_newer_store_is_refused(store, run, tmp_path, notes, error):
    path = store / "daskh2/.zattrs"
    path.write_text(json.dumps(json.loads(path.read_text()) | notes))
    run("convert", store, tmp_path / "out.bed", fails=error)


def test_killed_conversion_leaves_the_earlier_store_and_no_whole_draft(store, tmp_path):
    program = (
        "import os, sys, daskh2, daskh2.io.genotypes.store_writer as w;"
        "w.StoreWriter.write = lambda *_: os._exit(9);"
        "daskh2.convert(*sys.argv[1:], overwrite=True)"
    )
    assert subprocess.run([sys.executable, "-c", program, COHORT, store]).returncode == 9
    np.testing.assert_array_equal(analysed(store), DOSAGES)
    with pytest.raises(InputError, match="unfinished"):
        daskh2.open_genotypes(next(tmp_path.glob(".partial-*.zarr")))


def test_only_an_earlier_output_is_replaced_and_only_if_asked(bed, store, tmp_path, run):
    run("convert", bed, store, fails="--overwrite")
    run("convert", store, f"{bed}.bed", fails="--overwrite")
    (tmp_path / "link.zarr").symlink_to(store)
    (tmp_path / "link.fam").symlink_to(f"{bed}.fam")
    inner = fileset(store / "inner")
    for source, out in [
        (store, store),
        (store, tmp_path / "link.zarr"),
        (store, store / "call_genotype/x.zarr"),
        (bed, f"{bed}.bed"),
        (bed, tmp_path / "link.bed"),
        (inner, store),
    ]:
        run("convert", source, out, "--overwrite", fails="would alter its source")
    with pytest.raises(InputError, match="would alter its source"):
        daskh2.convert(daskh2.select(store, maf=0.3), store, overwrite=True)
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/draft.tex").touch()
    run("convert", bed, tmp_path / "thesis", "--overwrite", fails="will not be replaced")
    run("convert", bed, tmp_path / "out.vcf.gz", fails="give a store")
    np.testing.assert_array_equal(analysed(store), DOSAGES)


def test_a_full_disk_is_refused_before_writing(bed, tmp_path, run, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    run("convert", bed, tmp_path / "s.zarr", fails="of disk")


def test_store_at_a_url(bed):
    daskh2.convert(bed, url := f"memory://{bed.parent.name}/s.zarr")
    np.testing.assert_array_equal(analysed(url), DOSAGES)


def test_batch_script_skips_what_is_done_and_outlives_a_failure(bed, tmp_path):
    main = runpy.run_path(str(Path(__file__).parents[1] / "scripts/convert_batch.py"))["main"]
    fileset(tmp_path / "two_chr1", DOSAGES[:60])
    fileset(tmp_path / "two_chr2", DOSAGES[60:], 60)
    (tmp_path / "list").write_bytes(f"{tmp_path}/absent\r\n{tmp_path}/two_chr*\r\n".encode())
    arguments = [str(tmp_path / "out"), f"{bed}.bed", "--list", str(tmp_path / "list")]
    for outcome in ("converted", "skipped"):
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 1
        assert [line.split()[-1] for line in result.stdout.splitlines()] == [
            outcome,
            "failed",
            outcome,
        ]
    for name in ("in", "two_chr"):
        np.testing.assert_array_equal(analysed(tmp_path / f"out/{name}.zarr"), DOSAGES)


def test_a_bim_without_ids_from_its_first_line(tmp_path):
    size = len(DOSAGES)
    fileset(tmp_path / "unnamed", sid=["."] * size, allele_1=["."] + ["A"] * (size - 1))
    ds = daskh2.open_genotypes(tmp_path / "unnamed")
    assert set(ds.variant_id.values) == {"."} and ds.variant_allele.values[0, 1] == "."
