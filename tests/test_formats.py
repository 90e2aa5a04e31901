"""VCF, PGEN and BGEN, imputed dosages, and what the shared filters make of any species."""

import gzip
import importlib
import pickle
import shutil

import numpy as np
import polars as pl
import pytest
from bgen import BgenWriter
from pgenlib import PgenWriter
from reference import COHORT, bed_dosages, dataset_of, random_dosages

import daskh2
from daskh2 import InputError
from daskh2.cli.commands import convert as convert_command
from daskh2.io import dataset, packed
from daskh2.io.genotypes import vcf_text as text_reader
from daskh2.io.genotypes.imputation import with_imputed
from daskh2.io.genotypes.registry import FORMATS, Format
from daskh2.io.sources import InMemory, View, view_of, with_view
from daskh2.protocols.cohort import load_cohort
from daskh2.reductions.blocks import blocks
from daskh2.reductions.scheduling import compute

CALLS = random_dosages(120, 150, least=0.1)
M, N = CALLS.shape
IDS = [f"S{i}" for i in range(N)]
CHROMOSOME = ["chr1"] * 70 + ["chr2"] * 50
# Dosages shrunk towards the mean, more at later variants, in steps that every format holds exactly.
_MEAN = np.nanmean(CALLS, axis=1, keepdims=True)
IMPUTED = np.round(64 * (_MEAN + (CALLS - _MEAN) * np.linspace(1, 0.5, M)[:, None])) / 64


def analysed(genotypes, **filters):
    ds = load_cohort(genotypes, **filters).ds
    (block,) = compute(blocks(ds, [np.arange(ds.sizes["variants"])]), "")
    return packed.dosages(block, ds.sizes["samples"])


def write_pvar(prefix, rows=range(M), alternative=None, info=None):
    lines = ["##source=test", "#CHROM\tPOS\tID\tREF\tALT\tINFO"] + [
        f"{CHROMOSOME[i]}\t{i + 1}\trs{i}\tA\t{(alternative or {}).get(i, 'G')}\t"
        + ("." if info is None else f"ER2=0;R2={info[i]};IMPUTED")
        for i in rows
    ]
    prefix.with_suffix(".pvar").write_text("\n".join(lines))
    prefix.with_suffix(".psam").write_text("#IID\tSEX\n" + "".join(f"{i}\tNA\n" for i in IDS))
    return bytes(prefix.with_suffix(".pgen"))


def write_pgen(prefix, values, rows=range(M), info=None):
    imputed = values is not CALLS
    path = write_pvar(prefix, rows, info=info)
    with PgenWriter(path, N, len(rows), dosage_present=imputed) as writer:
        append = writer.append_dosages_batch if imputed else writer.append_biallelic_batch
        append(np.nan_to_num(values[rows], nan=-9).astype(np.float32 if imputed else np.int8))
    return prefix.with_suffix(".pgen")


def write_bgen(prefix, values, samples=IDS):
    with BgenWriter(prefix.with_suffix(".bgen"), N, samples=samples) as writer:
        for i, row in enumerate(values):
            chances = np.maximum(0, 1 - abs(row[:, None] - np.arange(3)))
            writer.add_variant(
                "", f"rs{i}", CHROMOSOME[i], i + 1, ["A", "G"], chances, bit_depth=24
            )
    return prefix.with_suffix(".bgen")


def vcf_text(values):
    """Without an index or declared contigs. Like PLINK 2, it omits a dosage that equals the call."""

    def cell(value):
        call = "./." if np.isnan(value) else ["0|0", "1|0", "1|1"][round(value)]
        return call + (f":{value}" if value % 1 > 0 else "")

    imputed = values is not CALLS
    lines = [
        "##fileformat=VCFv4.2",
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
        *['##FORMAT=<ID=DS,Number=A,Type=Float,Description="">'] * imputed,
        "\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *IDS]),
    ]
    for i, row in enumerate(values):
        fixed = f"{CHROMOSOME[i]}\t{i + 1}\trs{i}\tA\tG\t.\t.\t.\tGT{':DS' * imputed}"
        lines.append("\t".join([fixed, *map(cell, row)]))
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("values", [CALLS, IMPUTED], ids=["calls", "dosages"])
def test_every_format_gives_the_same_genotypes_and_h2(tmp_path, values):
    vcf = tmp_path / "v.vcf.gz"
    vcf.write_bytes(gzip.compress(vcf_text(values).encode()))
    if values is CALLS:
        from cyvcf2 import VCF, Writer

        declared = "##contig=<ID=chr1>\n##contig=<ID=chr2>\n#CHROM"
        (tmp_path / "v.vcf").write_text(vcf_text(values).replace("#CHROM", declared))
        writer = Writer(str(vcf := tmp_path / "v.bcf"), records := VCF(tmp_path / "v.vcf"), "wb")
        for record in records:
            writer.write_record(record)
        writer.close()
    sources = [write_pgen(tmp_path / "p", values), write_bgen(tmp_path / "b", values), vcf]
    for source in sources[:]:
        daskh2.convert(source, source.with_suffix(".zarr"))
        sources.append(source.with_suffix(".zarr"))
    sources[2] = tmp_path / "v.vcf" if values is CALLS else vcf  # BCF would be converted again
    assert not list(tmp_path.glob(".*"))
    z = np.nan_to_num(values - np.nanmean(values, axis=1, keepdims=True))
    rng = np.random.default_rng(0)
    pheno = dict(zip(IDS, rng.normal(size=M) @ z + 5 * rng.normal(size=N)))
    estimates = []
    for source in sources:
        np.testing.assert_allclose(analysed(source), values, atol=1e-6, err_msg=source)
        ds = daskh2.open_genotypes(source, every_field=False)
        assert ds.variant_allele.values[0].tolist() == ["A", "G"]
        assert list(ds.contig_id.values[ds.variant_contig]) == CHROMOSOME
        estimates.append(daskh2.reml(daskh2.grm(source), pheno=pheno)[0].h2)
    assert 0.2 < estimates[0] < 0.9 and np.ptp(estimates) < 1e-4
    phased = ds.call_genotype.values[np.round(values) == 1]
    assert (phased == [1, 0]).all() and ds.call_genotype_phased.values[~np.isnan(values)].all()


def test_truncated_files_are_refused(tmp_path, run):
    vcf = tmp_path / "v.vcf"
    vcf.write_text(vcf_text(CALLS))
    for path in (write_pgen(tmp_path / "p", CALLS), write_bgen(tmp_path / "b", CALLS), vcf):
        path.write_bytes(path.read_bytes()[:-30])
        for out in ("out.zarr", "out.bed"):
            run("convert", path, tmp_path / out, fails=path.name)
    assert not list(tmp_path.glob(".*")) and not (tmp_path / "out.zarr").exists()


def read_toy(path):
    """A variant a line, a digit a sample."""
    counts = np.genfromtxt(path, np.float32, delimiter=1)
    m, n = counts.shape
    ds = dataset.describe(
        source=path,
        contig_id=["1"],
        variant_contig=np.zeros(m, int),
        variant_position=np.arange(m),
        variant_allele=pl.DataFrame([["A"] * m, ["G"] * m]),
        sample_id=np.array(IDS[:n], object),
    )
    return with_view(ds, View(InMemory(counts, n), np.arange(m)))


def test_a_new_format_takes_one_entry(tmp_path, run, request):
    toy = Format("Toy", f"{__name__}:read_toy", (".toy",))
    request.addfinalizer(lambda: (FORMATS.remove(toy), importlib.reload(convert_command)))
    FORMATS.append(toy)
    importlib.reload(convert_command)
    (tmp_path / "c1.toy").write_text("0120\n1102\n")
    (tmp_path / "c2.toy").write_text("2210\n0010\n")
    run("convert", tmp_path / "c*", tmp_path / "all.bed")
    assert bed_dosages(tmp_path / "all")[1:3].tolist() == [[1, 1, 0, 2], [2, 2, 1, 0]]
    assert "4 samples and 2 variants" in run("grm", tmp_path / "c1", "--out", tmp_path / "k").stderr
    assert "Toy (.toy)" in " ".join(run("convert", "--help").stdout.split())
    run("grm", tmp_path / "absent", "--out", tmp_path / "none", fails="Toy (.toy)")
    run("convert", tmp_path / "all", tmp_path / "out.toy", fails="cannot be written")


ODD_VCF = """##fileformat=VCFv4.2
##INFO=<ID=DR2,Number=A,Type=Float,Description="a, b">
##INFO=<ID=AF,Number=A,Type=Float,Description="">
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=AD,Number=R,Type=Integer,Description="">
##FORMAT=<ID=DS,Number=A,Type=Float,Description="">
##FORMAT=<ID=HDS,Number=.,Type=Float,Description="">
##FORMAT=<ID=GP,Number=G,Type=Float,Description="">
#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c d
1 1 r1 A G . . AF=0.5;DR2=0.8 GT:AD:DS:HDS:GP 0|1:3,4:1.25e0:.25,1:0,.75,.25 1/1 ./1:.:. 0/0:.:5E-2
1 2 . AT A . . . GT:GP:HDS:DS 1:0.25,0.75:0.75:0.75 0:1,0:0:0 0/1:.:.:nan .:.:.:.
1 3 r3 A G,T . . DR2=0.5,0.2 GT:DS 0/2:0,1 1/2:1,1 0/0:0,0 0/1:1,0
2 1 r4 A . . . . GT 0/0 0/0 0/0 ./.
2 9 r5 C T . . DR2=1 DS:HDS:GP 2:1,1:0,0,1 0.5:0.5,0:0.5,0.5,0 . 1:0,1:0,1,0
""".replace(" ", "\t")


def test_a_vcf_is_the_same_with_and_without_its_other_fields(tmp_path, monkeypatch):
    monkeypatch.setattr(text_reader, "_BATCH_BYTES", 100)
    (path := tmp_path / "v.vcf").write_text(ODD_VCF)
    whole, text = daskh2.open_genotypes(path), ODD_VCF
    for field in ("DS", "HDS", "GP", None):
        path.write_bytes(text.replace("\n", "\r\n").rstrip().encode())
        (scratch := tmp_path / str(field)).mkdir()
        quick = daskh2.open_genotypes(path, every_field=False, scratch=scratch)
        for name in (quick.keys() & whole.keys()) - {"call_genotype", "call_genotype_mask"}:
            np.testing.assert_array_equal(quick[name], whole[name], err_msg=f"{field} {name}")
        assert ("call_dosage" in quick) == bool(field) and "variant_imputation_quality" in quick
        np.testing.assert_array_equal(analysed(quick), analysed(whole))
        text = text.replace(f"ID={field},", "ID=unused,")
        whole = with_imputed(whole.drop_vars(["call_dosage", f"call_{field}"], errors="ignore"))


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("\t1/1\t", "\t", "line 10: 12 columns, but the #CHROM line has 13"),
        ("\t1/1\t", "\t1/1\t1/1\t", "line 10: 14 columns"),
        ("\t1/1\t", "\t1/1/0\t", "line 10: sample 'b' has '1/1/0'"),
        ("\t1/1\t", "\t1/2\t", "line 10: sample 'b' has '1/2'"),
        ("\t0.5:", "\t0.5x:", "line 14: sample 'b'"),
        ("\t0.5:", "\t3.5:", "a dosage of 3.5"),
        ("2\t9", "2\tx", "line 14: 'x' in POS"),
        ("#CHROM", "CHROM", "no #CHROM line"),
    ],
)
def test_faults_in_a_vcf_are_named(tmp_path, run, old, new, error):
    (tmp_path / "v.vcf").write_text(ODD_VCF.replace(old, new))
    run("convert", tmp_path / "v.vcf", tmp_path / "out.bed", fails=error)


def test_loosely_written_vcf(tmp_path, run):
    header = ODD_VCF[: ODD_VCF.index("1\t1\tr1")]
    rows = "1 1 a A G . . . GT:DS .:0.75 0/0:0 0/1:1 1/1:2 \n1 2 b A G . . . GT:DS .:0.25 1:1 0:0 0/1:1"
    (tmp_path / "v.vcf").write_text(header + rows.replace(" ", "\t"))
    assert analysed(tmp_path / "v.vcf").tolist() == [[0.75, 0, 1, 2], [0.5, 2, 0, 1]]
    (tmp_path / "v.vcf").write_text(header + "1 1 a A G . . . AD 1,2 . . .".replace(" ", "\t"))
    run("convert", tmp_path / "v.vcf", tmp_path / "out.bed", fails="holds no genotypes")


def test_what_else_lies_in_a_store_is_passed_over(tmp_path):
    daskh2.convert(COHORT, store := tmp_path / "s.zarr")
    shutil.copytree(store / "variant_position", store / "mine" / "unnamed")
    (store / "mine" / "unnamed" / ".zattrs").unlink()
    (store / "sample_id" / "._.zarray").write_bytes(b"\0\5\x16\7\xff")  # as macOS leaves them
    np.testing.assert_array_equal(analysed(store), analysed(COHORT))


def test_names_may_be_bytes():
    ds = daskh2.open_genotypes(COHORT)
    names = ("variant_id", "variant_allele", "sample_id")
    coded = ds.assign({name: ds[name].astype(bytes).astype(object) for name in names})
    assert dataset.variant_ids(coded).equals(dataset.variant_ids(ds))
    assert dataset.alleles(coded).rows() == dataset.alleles(ds).rows()
    assert dataset.samples(coded).pairs() == dataset.samples(ds).pairs()


def test_vcf_files_may_share_a_chromosome(tmp_path, run):
    header, body = np.split(np.array(vcf_text(CALLS).splitlines()), [3])
    for number, lines in enumerate(np.split(body, [30, 100])):
        (tmp_path / f"part{number}.vcf").write_text("\n".join([*header, *lines]))
    for source in (tmp_path / "part*", daskh2.open_genotypes(tmp_path / "part*")):
        np.testing.assert_array_equal(analysed(source), CALLS)
    (tmp_path / "part1.vcf").write_text(vcf_text(CALLS).replace("S1\tS2", "S2\tS1"))
    run("convert", tmp_path / "part*", tmp_path / "out.zarr", fails="part1.vcf has other samples")
    run("convert", tmp_path / "part*", tmp_path / "out.bed", fails="same samples")


def test_bgzf_cut_between_blocks_is_refused(tmp_path, run):
    from cyvcf2 import VCF, Writer

    (tmp_path / "v.vcf").write_text(ODD_VCF.replace("#CHROM", "##contig=<ID=1>\n#CHROM"))
    writer = Writer(str(path := tmp_path / "z.vcf.gz"), records := VCF(tmp_path / "v.vcf"), "wz")
    writer.write_record(next(records))
    writer.close()
    run("convert", path, tmp_path / "whole.bed")
    path.write_bytes(path.read_bytes()[:-28])
    run("convert", path, tmp_path / "cut.bed", fails="truncated")


def test_no_variant_of_a_bgen_file_is_passed_over(tmp_path, run):
    path = write_bgen(tmp_path / "b", CALLS)
    shutil.move(f"{write_bgen(tmp_path / 'few', CALLS[:9])}.bgi", f"{path}.bgi")
    run("convert", path, tmp_path / "out.bed", fails=".bgi index")
    (tmp_path / "few.bgen").write_bytes((tmp_path / "few.bgen").read_bytes() * 2)  # as by cat
    run("convert", tmp_path / "few.bgen", tmp_path / "out.bed", fails="last of its 9 variants")


def test_pgen_keeps_phase_and_further_alleles(tmp_path):
    calls = np.random.default_rng(0).integers(2, size=(M, N, 2), dtype=np.int32)
    calls[3, :9, 0], calls[4, 0] = 2, -9
    path = write_pvar(tmp_path / "p", alternative={3: "G,T"})
    with PgenWriter(path, N, M, allele_ct_limit=3, hardcall_phase_present=True) as writer:
        writer.append_alleles_batch(calls.reshape(M, -1), all_phased=True)
    daskh2.convert(tmp_path / "p", tmp_path / "p.zarr")
    np.testing.assert_array_equal(
        daskh2.open_genotypes(tmp_path / "p.zarr").call_genotype, np.maximum(calls, -1)
    )
    expected = np.delete(np.where(calls[..., 0] < 0, np.nan, calls.sum(axis=2)), 3, axis=0)
    for source in ("p", "p.zarr"):
        np.testing.assert_array_equal(analysed(tmp_path / source), expected)


def test_chromosomes_with_and_without_dosages_are_joined(tmp_path):
    write_pgen(tmp_path / "c1", CALLS, range(70))
    write_pgen(tmp_path / "c2", IMPUTED, range(70, M), info=np.zeros(M))
    expected = np.vstack([CALLS[:70], IMPUTED[70:]])
    daskh2.convert(tmp_path / "c*", tmp_path / "all.zarr")
    np.testing.assert_array_equal(analysed(tmp_path / "all.zarr"), expected)
    np.testing.assert_array_equal(analysed(tmp_path / "c*", info=0.1), CALLS[:70])
    view = pickle.loads(pickle.dumps(view_of(daskh2.open_genotypes(tmp_path / "c*"))))
    np.testing.assert_array_equal(view.narrow(np.array([99, 2, 70])).read(), expected[[99, 2, 70]])


def test_bgen_with_haploid_samples_three_alleles_and_a_sample_file(tmp_path, messages):
    with BgenWriter(tmp_path / "b.bgen", 3) as writer:
        chances = np.array([[0, 1, np.nan], [0, 1, 0], [1, 0, np.nan]])
        writer.add_variant("v", ".", "X", 9, ["A", "G"], chances, ploidy=np.array([1, 2, 1], "u1"))
        writer.add_variant("", "rs2", "01", 5, ["A", "G", "T"], np.eye(6)[:3])
    with pytest.raises(InputError, match=r"b\.sample"):
        daskh2.open_genotypes(tmp_path / "b")
    (tmp_path / "b.sample").write_text(
        "ID_1 ID_2 missing sex\n0 0 0 D\nf a 0 1\nf b 0 2\nf c 0 NA\n"
    )
    daskh2.convert(tmp_path / "b", tmp_path / "b.zarr")
    assert "1 variants: more than two alleles" in messages.text
    ds = daskh2.open_genotypes(tmp_path / "b.zarr")
    assert ds.call_dosage.values.tolist() == [[2, 1, 0]] and list(ds.variant_id) == ["v"]
    assert list(ds.sample_id) == ["a", "b", "c"] and list(ds.sample_sex) == [1, 2, 0]


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("DS", [[1.25], [0.75], [np.nan], [np.nan]]),
        ("DS", [[1.25], [1.5], [np.nan], [np.nan]]),
        ("HDS", [[0.25, 1], [0.75, np.nan], [np.nan] * 2, [np.nan] * 2]),
        ("GP", [[0, 0.75, 0.25], [0.25, 0.75, np.nan], [90, 30, 0], [np.nan] * 3]),
    ],
)
def test_dosage_fields_double_haploids_and_fall_back_on_the_call(field, values):
    ds = dataset_of(np.array([[1, 2, 2, np.nan]]))
    ds.call_genotype[0, 1, 1] = -2
    ds[f"call_{field}"] = (("variants", "samples", "k"), np.array([values], np.float32))
    np.testing.assert_array_equal(with_imputed(ds.chunk()).call_dosage, [[1.25, 1.5, 2, np.nan]])


def test_imputation_quality_is_the_files_score_or_else_computed(tmp_path):
    scores = np.round(np.linspace(0.01, 0.99, M), 1)
    scored = write_pgen(tmp_path / "scored", IMPUTED, info=scores)
    np.testing.assert_array_equal(analysed(scored, info=0.7), IMPUTED[scores >= 0.7])
    p = np.nanmean(IMPUTED, axis=1) / 2
    good = np.nanvar(IMPUTED, axis=1) / (2 * p * (1 - p)) >= 0.6
    assert 20 < good.sum() < 100
    np.testing.assert_array_equal(
        analysed(write_pgen(tmp_path / "p", IMPUTED), info=0.6), IMPUTED[good]
    )
    with pytest.raises(InputError, match="needs imputed data"):
        daskh2.select(dataset_of(CALLS), info=0.5)


def test_dosages_are_exported_as_calls_where_they_are_near_one(tmp_path, run):
    source = write_pgen(tmp_path / "p", IMPUTED)
    said = run("convert", source, tmp_path / "a.bed").stderr
    nearest = np.round(IMPUTED)
    expected = np.where(abs(IMPUTED - nearest) <= 0.1, nearest, np.nan)
    np.testing.assert_array_equal(bed_dosages(tmp_path / "a"), expected)
    assert f"{np.sum(abs(IMPUTED - nearest) > 0.1):,} dosages were further" in said
    run("convert", source, tmp_path / "b.bed", "--hard-call-threshold", 0.5)
    np.testing.assert_array_equal(bed_dosages(tmp_path / "b"), nearest)


def species(names, single=(), carriers=1, sex=True):
    """60 variants a chromosome. On those in ``single``, the sex ``carriers`` has one copy."""
    names = [str(name) for name in names]
    dosages, sexes = random_dosages(60 * len(names), 40, least=0.25), 1 + np.arange(40) % 2
    contig = np.arange(len(dosages)) // 60
    one_copy = np.isin(contig, [names.index(str(name)) for name in single])[:, None]
    dosages = np.where(one_copy & (sexes == carriers), 2.0 * (dosages > 0.5), dosages)
    return dataset_of(
        dosages,
        contig_id=("contigs", names),
        variant_contig=("variants", contig),
        variant_position=("variants", np.arange(len(contig))),
        sample_sex=("samples", sexes * sex),
    )


@pytest.mark.parametrize(
    ("ds", "options", "renamed"),
    [
        (species(range(1, 24), [23]), {}, {"23": "X"}),
        (species(range(1, 24), [23], carriers=2), {}, {"23": "X"}),
        (
            species(range(1, 27), [23], sex=False),
            {},
            {"23": "X", "24": "Y", "25": "XY", "26": "MT"},
        ),
        (species([23], [23]), {}, {"23": "X"}),
        (species([23], sex=False), {}, {"23": "X"}),
        (species([23], sex=False), {"sex_chr": "none"}, {}),
        (species([23]), {}, {}),
        (species(range(1, 27), sex=False), {}, {}),
        (species(range(1, 26), [25]), {}, {"25": "X"}),
        (species([1, 23, "Z"], sex=False), {}, {}),
        (species(range(1, 30)), {}, {}),
        (species(range(1, 32), [30]), {}, {"30": "X", "31": "Y"}),
        (species(range(1, 31), sex=False), {"sex_chr": 30}, {"30": "X"}),
        (species(range(1, 21), [20]), {}, {"20": "X"}),
        (species(range(1, 35), [34], carriers=2), {}, {"34": "Z"}),
        (species(range(1, 11), range(1, 11)), {}, {}),
        (species(["A1", "B2", "23", "X"], ["X"]), {}, {}),
    ],
    ids=lambda value: "" if hasattr(value, "sizes") else str(value),
)
def test_sex_chromosomes_come_from_the_data(ds, options, renamed, messages):
    chromosome = load_cohort(ds, chr="all", **options).chromosome
    assert list(dict.fromkeys(chromosome)) == [renamed.get(it, it) for it in ds.contig_id.values]
    assert all(f"{name} as {identity}" in messages.text for name, identity in renamed.items())


def test_spellings_of_a_chromosome_are_the_same():
    ds = daskh2.open_genotypes(COHORT)
    spelled = ds.assign(contig_id=("contigs", ["chr1", "Chr02", "3", "chr4", "chrX"]))
    for choice, count in ((None, 6000), ("1-2", 3000), ("chr3", 1500), (23, 500), ("x", 500)):
        assert {daskh2.select(it, chr=choice).sizes["variants"] for it in (ds, spelled)} == {count}


def test_variants_without_a_unique_id_are_keyed_on_place_and_alleles():
    ds = dataset_of(
        CALLS[:6],
        variant_id=("variants", [".", "rs1", "rs1", "rs2", ".", "."]),
        variant_position=("variants", [1, 2, 3, 4, 5, 5]),
    )
    keys = ["1:1:A:G", "1:2:A:G", "1:3:A:G", "rs2", "1:5:A:G", "1:5:A:G_2"]
    assert list(dataset.variant_ids(ds)) == keys
    for listed, positions in ((["rs1", "."], [2, 3]), (["chr1:1:G:A", "1:3:A:G"], [1, 3])):
        assert list(daskh2.select(ds, extract=listed).variant_position) == positions


def test_negative_ids_are_counted_and_duplicates_refused():
    cohort = load_cohort(dataset_of(CALLS, sample_id=("samples", ["-1", "-2", "-x", *IDS[3:]])))
    assert list(cohort.dropped_samples.values()) == [["0 -1", "0 -2"]]
    assert cohort.ds.sizes["samples"] == N - 2
    with pytest.raises(InputError, match="samples 1 and 6 are both called 'S5'"):
        daskh2.select(dataset_of(CALLS, sample_id=("samples", ["S5", *IDS[1:]])))
