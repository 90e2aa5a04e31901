"""A study of 120 people at 240 variants in every format, and a run of each command on it."""

import gzip
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from bgen import BgenWriter
from pgenlib import PgenWriter
from reference import bed_dosages

import daskh2

TRAIT, PANEL = "--pheno g.pheno", "--panel g"

JOBS = {
    "avengeme --z 3,4,5 --thresholds 0.01,0.1,1 --n-training 9000 --n-target 900 --variants 9000": "",
    f"bayesr g {TRAIT} --pcs 0 --chains 2 --burn-in 9 --sweeps 9 --out out/x": "",
    "bivariate --grm k --pheno named.csv": "named.csv",
    f"blup g {TRAIT} --mpheno 1 --out out/x": "g.pheno",
    f"cojo a.txt {PANEL} --condition leads.txt --out out/x": "a.txt leads.txt",
    f"coloc a.txt b.txt {PANEL} --regions regions.bed --out out/x": "b.txt regions.bed",
    "convert g out/x.zarr --overwrite": "g.b* g.fam",
    "convert g.zarr out/x.bed --overwrite --fam g.fam": "g.zarr/**/.z* g.zarr/*/0* g.fam",
    "convert p.pgen out/x.bed --overwrite": "p.pvar p.psam",
    "convert b.bgen out/x.zarr --overwrite": "b.sample",
    f"evaluate scores.txt {TRAIT} --mpheno 1": "scores.txt",
    f"finemap a.txt {PANEL} --leads leads.txt --priors values.txt --out out/x": "a.txt values.txt",
    "finemap a.txt --panel ld.zarr --regions 1:1-900000 --out out/x": "ld.zarr/**/.z* ld.zarr/*/0",
    "gcta-ldscore g --out out/x": "g.bim",
    f"gene-test g {TRAIT} --mpheno 1 --sets sets.txt --out out/x": "sets.txt",
    "gene-test g --sumstats a.txt --n 120 --gene-coordinates genes.txt --out out/x": "genes.txt a.txt",
    "grm g --keep ids.txt --extract snps.txt --out out/x --overwrite": "ids.txt snps.txt",
    "grm g --weights values.txt --out out/x.zarr --overwrite": "values.txt",
    "grm g --ld-bins 2 --ld-scores g.score.ld --out out/x --overwrite": "g.score.ld",
    "gwas g --pheno named.csv --covar covar.txt --qcovar q.txt --out out/x": "named.csv covar.txt q.txt",
    f"h2 g {TRAIT} --pcs 0 --kinship pairs.kin0 --out out/x": "pairs.kin0 g.pheno g.fam",
    f"h2 g {TRAIT} --pcs 0 --method he --kinship k.grm.sp": "k.grm.sp",
    "he --grm k.zarr --pheno cases.txt --method pcgc --prevalence 0.1": "k.zarr/**/.z* cases.txt",
    f"impute half.txt {PANEL} --out out/x": "half.txt",
    "ld-blocks g --block-variants 50 --out out/x": "g.bim",
    "ld-matrix g --region 1:1-200000 --out out/x": "",
    "ld-prune g --window-cm 1 --out out/x": "g.bim",
    "ld-store g --window-kb 50 --out out/x.zarr --overwrite": "",
    "ldak-weights g --out out/x": "g.bim",
    "ldsc a.txt b.txt --ld l": "l.l2.* a.txt",
    "ldsc a.sumstats --ld parts --weights l": "parts.* a.sumstats",
    "ldsc a.sumstats --ld l --cell-types cells.txt": "cells.txt",
    "ldscore g --annot parts --no-base --out out/x": "parts.annot",
    "ldscore g --annot-bed regions.bed --annot-genes set.txt --gene-coordinates genes.txt --out out/x": (
        "regions.bed set.txt genes.txt g.bim"
    ),
    f"local-h2 a.txt {PANEL} --eigenvalues 5 --out out/x": "a.txt",
    "meta a.txt b.txt --z-correlation overlap.txt --out out/x": "overlap.txt",
    "meta a.txt b.txt --re2 --out out/x": "b.txt",
    f"mr a.txt b.txt {PANEL} --instruments leads.txt --out out/x": "a.txt b.txt",
    "munge a.txt --merge-alleles alleles.txt --out out/x": "a.txt alleles.txt",
    "pca g --pcs 2 --exclude-regions regions.bed --out out/x": "g.bim",
    "pheno named.csv --qcovar q.txt --transform rank-normal --out out/x": "named.csv q.txt",
    f"pleiotropy a.txt b.txt {PANEL} --out out/x": "",
    "population-rg a.txt b.txt --panel g --panel g": "",
    "power --h2 0.2 --grm k": "k.grm.*",
    "project g --loadings pcs.loadings --out out/x": "pcs.loadings",
    f"prs a.txt {PANEL} --method sblup --h2 0.3 --out out/x": "a.txt",
    "prs-power --n-training 9000 --n-target 900 --h2 0.3": "",
    "qc g --batch covar.txt --allow-large-losses --out out/x.zarr --overwrite": "g.fam g.bim covar.txt",
    f"reml --grm k {TRAIT} --qcovar q.txt --out out/x": "k.grm.* g.pheno q.txt",
    f"reml --mgrm list.mgrm {TRAIT} --mpheno 1": "list.mgrm",
    "score g weights.txt --out out/x": "weights.txt",
    "score g catalog.txt --out out/x": "catalog.txt",
    "sem --grm k --pheno named.csv": "",
    "simulate out/x --samples 40 --variants 50 --overwrite": "",
    f"smr a.txt eqtl.txt {PANEL} --out out/x": "eqtl.txt",
    "sumher a.txt --tagging t.tagging": "t.tagging* a.txt",
    "tagging g --window-kb 50 --out out/x": "g.bim",
    "thin g --out out/x": "",
    f"twas a.txt expression.txt {PANEL} --out out/x": "expression.txt",
}
"""Each command line, with patterns for those of its inputs that are to be damaged."""


READERS = {
    "convert calls.pgen out/x.zarr": "calls.pgen",
    "convert doses.pgen out/x.bed": "doses.pgen",
    "convert b.bgen out/x.bed": "b.bgen b.bgen.bgi",
    "convert v.vcf out/x.bed": "v.vcf",
    "convert w.vcf.gz out/x.bed": "w.vcf.gz",
    "convert v.vcf out/x.zarr": "v.vcf",
    "grm theirs.zarr --out out/x": "theirs.zarr/**/.z* theirs.zarr/*/0*",
    "convert theirs.zarr out/x.zarr": "theirs.zarr/**/.z* theirs.zarr/*/0*",
    "grm doses.zarr --out out/x": "doses.zarr/call_dosage/*",
}
"""As `JOBS`, for the bodies of the other formats of genotypes, which `write_formats` writes."""


def write_study(seed=1):
    """Write the inputs of `JOBS` to the working directory."""
    rng = np.random.default_rng(seed)
    daskh2.simulate("all", samples=120, variants=240, traits=2, seed=seed, missing=0.01)
    daskh2.convert("all", "g.bed")
    shutil.copy("all.pheno", "g.pheno")
    people = _read("g.pheno", "FID IID y1 y2", "\t")
    bim = _read("g.bim", "CHR SNP CM BP A1 A2", "\t")
    _write_people(people, rng)
    _write_variants(bim, rng)
    _write_formats(people, bim)
    daskh2.grm("g", out="k")
    daskh2.grm("g", out="k.zarr")
    daskh2.ld_store("g", "ld.zarr", window_kb=1000)
    daskh2.gcta_ldscore("g", out="g")
    daskh2.ldscore("g", window_kb=50, out="l")
    daskh2.ldscore("g", window_kb=50, annot_list="snps.txt", out="parts")
    daskh2.ldscore("g", window_kb=50, annot_bed="regions.bed", base=False, out="cell")
    daskh2.tagging("g", window_kb=50, out="t")
    daskh2.pca("g", "pcs", pcs=2)
    daskh2.munge("a.txt", out="a")
    for path in Path().glob("*.gz"):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    Path("list.mgrm").write_text("k\n")
    Path("cells.txt").write_text("one\tcell\n")
    Path("overlap.txt").write_text("1 0.2\n0.2 1\n")
    Path("k.grm.sp").write_text("0\t0\t1\n1\t0\t0.5\n3\t2\t0.25\n")


def _read(path, names, separator):
    return pl.read_csv(path, has_header=False, new_columns=names.split(), separator=separator)


def _save(path, table, header=True, separator="\t"):
    table.write_csv(path, include_header=header, separator=separator)


def _write_people(people, rng):
    ids, n = people[:, :2], len(people)
    _save("ids.txt", ids[:100], False, " ")
    _save("named.csv", people, separator=",")
    _save("cases.txt", people.select("FID", "IID", (pl.col("y1") > 0) + 1), False)
    _save("covar.txt", ids.with_columns(site=rng.choice(["a", "b", "c"], n)), False, " ")
    _save("q.txt", ids.with_columns(age=rng.normal(50, 9, n).round(1)))
    _save("scores.txt", ids.with_columns(score=rng.normal(size=n)))
    pairs = ids[:4].rename(lambda name: name + "1").hstack(ids[4:8].rename(lambda name: name + "2"))
    _save("pairs.kin0", pairs.with_columns(KINSHIP=0.25))


def _write_variants(bim, rng):
    dosages, m = bed_dosages("g"), len(bim)
    frequency = np.nanmean(dosages, axis=1) / 2
    centred = np.nan_to_num(dosages - 2 * frequency[:, None])
    unit = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-9)
    leads = np.flatnonzero(abs(frequency - 0.5) < 0.3)[::20]
    se = (2 * 9000 * frequency * (1 - frequency) + 1) ** -0.5
    for name in "ba":
        z = unit @ (7 * unit[leads].sum(axis=0) + rng.normal(size=unit.shape[1]))
        gwas = bim.drop("CM").with_columns(FREQ=frequency, BETA=z * se, SE=se, N=9000, INFO=0.99)
        _save(f"{name}.txt", gwas)
    _save("half.txt", gwas[::2])
    _save("alleles.txt", bim["SNP", "A1", "A2"])
    _save("snps.txt", bim[20:200, ["SNP"]], False)
    _save("leads.txt", bim[leads, ["SNP"]], False)
    _save("values.txt", bim.select("SNP", value=rng.random(m)), False, " ")
    weights = bim.select("SNP", "A1", "A2", weight=rng.normal(size=m))
    _save("weights.txt", weights.drop("A2")[:30], False, " ")
    catalog = bim.select(hm_chr="CHR", hm_pos="BP", effect_allele="A1", effect_weight=0.1)
    text = catalog[:30].write_csv(separator="\t")
    Path("catalog.txt").write_text(f"###PGS CATALOG SCORING FILE\n#pgs_id=PGS1\n{text}")
    gene = pl.Series("GENE", [f"g{row // 10}" for row in range(m)])
    _save("sets.txt", bim.select(gene, "SNP")[:30])
    _save("expression.txt", weights.with_columns(gene)[:30])
    _save("eqtl.txt", gwas.with_columns(gene)[: leads[1] + 10])
    spans = bim.group_by(gene, maintain_order=True).agg(
        pl.first("CHR"), START=pl.first("BP"), END=pl.max("BP")
    )[:3]
    _save("genes.txt", spans)
    _save("regions.bed", spans[:2].drop("GENE"), False)
    Path("set.txt").write_text("g0\ng2\n")


def _write_formats(people, bim):
    daskh2.convert("g", "g.zarr")
    shutil.copy("g.bed", "p.pgen")  # which is a .pgen file of the simplest kind
    pvar = bim.select("CHR", POS="BP", ID="SNP", REF="A2", ALT="A1", INFO=pl.lit("R2=0.9"), CM="CM")
    _save("p.pvar", pvar.rename({"CHR": "#CHROM"}))
    _save("p.psam", people[:, :2].with_columns(SEX=1, PHENO1=0.5).rename({"FID": "#FID"}))
    with BgenWriter(Path("b.bgen"), len(people)) as writer:
        for row, calls in enumerate(np.nan_to_num(bed_dosages("g")[:5]).astype(int)):
            writer.add_variant(f"v{row}", f"v{row}", "1", row + 1, ["A", "G"], np.eye(3)[calls])
    lines = [f"{family} {name} 0 1\n" for family, name in people[:, :2].rows()]
    Path("b.sample").write_text("".join(["ID_1 ID_2 missing sex\n0 0 0 D\n", *lines]))


def write_formats():
    """Add the inputs of `READERS` to a study."""
    calls = bed_dosages("g")
    doses = np.where(np.arange(calls.shape[1]) % 3, calls, 0.25 + 0.75 * calls)
    pairs = np.dstack([calls > 0, calls > 1]) - 9 * np.isnan(calls)[..., None]
    with PgenWriter(b"calls.pgen", *calls.T.shape, hardcall_phase_present=True) as writer:
        writer.append_alleles_batch(pairs.reshape(len(calls), -1).astype("i4"), all_phased=True)
    with PgenWriter(b"doses.pgen", *calls.T.shape, dosage_present=True) as writer:
        writer.append_dosages_batch(np.nan_to_num(doses, nan=-9))
    for prefix, suffix in product(("calls", "doses"), ("pvar", "psam")):
        shutil.copy(f"p.{suffix}", f"{prefix}.{suffix}")
    daskh2.convert("doses.pgen", "doses.zarr")
    shutil.copytree("g.zarr", "theirs.zarr", ignore=shutil.ignore_patterns("daskh2"))
    lines = [
        "##fileformat=VCFv4.2",
        '##INFO=<ID=R2,Number=1,Type=Float,Description="">',
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
        '##FORMAT=<ID=DS,Number=1,Type=Float,Description="">',
        "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c".replace(" ", "\t"),
        *(
            f"1 {row} . A G . . R2=1 GT:DS 0|1:0.9 1/1:2 ./.".replace(" ", "\t")
            for row in range(1, 9)
        ),
    ]
    Path("v.vcf").write_text("\n".join(lines) + "\n")
    Path("w.vcf.gz").write_bytes(gzip.compress(Path("v.vcf").read_bytes(), mtime=0))
