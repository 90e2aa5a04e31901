"""The reader of summary statistics and munge, on one study written in every dialect."""

import gzip

import numpy as np
import polars as pl
import pytest
from reference import DATA
from scipy.special import ndtr

import daskh2
from daskh2 import InputError, read_sumstats

SIZE = 200
_rng = np.random.default_rng(1)
_z, _se = _rng.normal(0, 1.2, SIZE), _rng.uniform(0.01, 0.02, SIZE)
_effect, _other = (
    np.array(["AG", "GA", "CT", "TG"])[_rng.integers(4, size=SIZE)].view("U1").reshape(-1, 2).T
)
_alt_counted = _rng.random(SIZE) < 0.5
_position = 1000 * np.arange(1, SIZE + 1)
STUDY = {
    "id": [f"rs{i}" for i in range(SIZE)],
    "chr": 2,
    "pos": _position,
    "ea": _effect,
    "oa": _other,
    "ea_lower": np.char.lower(_effect),
    "oa_lower": np.char.lower(_other),
    "alt": np.where(_alt_counted, _effect, _other),
    "ref": np.where(_alt_counted, _other, _effect),
    "variant": [f"2:{p}:{o}:{e}" for p, o, e in zip(_position, _other, _effect)],
    "f": _rng.uniform(0.1, 0.9, SIZE),
    "z": _z,
    "b": _z * _se,
    "or": np.exp(_z * _se),
    "se": _se,
    "chisq": _z**2,
    "p": 2 * ndtr(-np.abs(_z)),
    "logp": -np.log10(2 * ndtr(-np.abs(_z))),
    "x": _rng.uniform(0.1, 0.9, SIZE),  # in the columns that must not be used
    "n": 9600,
    "half": 4800,
    "cases": 4000,
    "controls": 6000,
    "add": "ADD",
    "one": 1,
    "na": "NA",
    "signs": "+-?",
}
_PLINK = "#CHROM=chr POS=pos ID=id REF=ref ALT=alt"
_BOLT = "SNP=id CHR=chr BP=pos GENPOS=x ALLELE1=ea ALLELE0=oa A1FREQ=f"
_SAIGE = "Allele1=oa Allele2=ea AC_Allele2=x AF_Allele2=f MissingRate=x BETA=b SE=se Tstat=x var=x"
_METAL = "MarkerName=id Allele1=ea_lower Allele2=oa_lower"
_DANER = (
    "CHR=chr SNP=id BP=pos A1=ea A2=oa FRQ_A_4000=x FRQ_U_6000=f INFO=one OR=or SE=se P=p "
    "ngt=one Direction=signs"
)
_PGC = "BETA=b SE=se PVAL=p NGT=one FCAS=x FCON=f IMPINFO=one NCAS=cases NCON=controls DIRE=signs"
_SSF = (
    "chromosome=chr base_pair_location=pos effect_allele=ea other_allele=oa standard_error=se "
    "effect_allele_frequency=f"
)
_HM = (
    "hm_variant_id=variant hm_rsid=id hm_chrom=chr hm_pos=pos hm_other_allele=oa "
    "hm_effect_allele=ea hm_effect_allele_frequency=f hm_code=one effect_allele=alt "
    "other_allele=ref beta=x base_pair_location=one standard_error=se p_value=p"
)
DIALECTS = {
    "REGENIE": "CHROM=chr GENPOS=pos ID=id ALLELE0=oa ALLELE1=ea A1FREQ=f INFO=one N=n TEST=add "
    "BETA=b SE=se CHISQ=chisq LOG10P=logp EXTRA=na",
    "REGENIE, two traits": "CHROM=chr GENPOS=pos ID=id ALLELE0=oa ALLELE1=ea A1FREQ=f N=n TEST=add "
    "BETA.Y1=b SE.Y1=se LOG10P.Y1=logp BETA.Y2=x SE.Y2=x LOG10P.Y2=x",
    "SAIGE": f"CHR=chr POS=pos MarkerID=id {_SAIGE} p.value=p N=n",
    "SAIGE, binary": f"CHR=chr POS=pos SNPID=id {_SAIGE} p.value=p p.value.NA=x Is.SPA=signs "
    "AF_case=x AF_ctrl=x N_case=half N_ctrl=half",
    "BOLT-LMM": f"{_BOLT} INFO=one CHISQ_LINREG=x P_LINREG=x BETA=b SE=se "
    "CHISQ_BOLT_LMM_INF=chisq P_BOLT_LMM_INF=p",
    "METAL, SE": f"{_METAL} Freq1=f FreqSE=x Effect=b StdErr=se P-value=p Direction=signs "
    "HetPVal=x TotalSampleSize=n",
    "METAL, N": f"{_METAL} Weight=n Zscore=z P-value=p Direction=signs",
    "PLINK 2": f"{_PLINK} A1=ea TEST=add OBS_CT=n BETA=b SE=se T_STAT=z P=p",
    "PLINK 2, logistic": f"{_PLINK} PROVISIONAL_REF?=signs A1=ea OMITTED=oa A1_FREQ=f FIRTH?=signs "
    "TEST=add OBS_CT=n OR=or LOG(OR)_SE=se Z_STAT=z P=p ERRCODE=na",
    "fastGWA": "CHR=chr SNP=id POS=pos A1=ea A2=oa N=n AF1=f BETA=b SE=se P=p",
    "GCTA .ma": "SNP=id A1=ea A2=oa freq=f b=b se=se p=p N=n",
    "GWAS-SSF": f"{_SSF} beta=b p_value=p variant_id=variant rsid=id ref_allele=signs n=n",
    "GWAS-SSF, -log10 P": f"{_SSF} hazard_ratio=or p_value=logp rsid=id",
    "GWAS Catalog": f"{_HM} hm_beta=b hm_odds_ratio=na",
    "GWAS Catalog, no beta": f"{_HM} hm_beta=na hm_odds_ratio=or",
    "FinnGen": "#chrom=chr pos=pos ref=oa alt=ea rsids=id nearest_genes=na pval=p mlogp=logp "
    "beta=b sebeta=se af_alt=f af_alt_cases=x af_alt_controls=x",
    "Neale lab": "variant=variant minor_allele=alt minor_AF=x low_confidence_variant=signs "
    "n_complete_samples=n AC=x ytx=x beta=b se=se tstat=z pval=p",
    "GIANT 2014": f"{_METAL} Freq.Allele1.HapMapCEU=f b=b SE=se p=p N=n",
    "GIANT 2015": "SNP=id A1=ea A2=oa Freq1.Hapmap=f b=b se=se p=p N=n",
    "GIANT 2018": "CHR=chr POS=pos SNP=id Tested_Allele=ea Other_Allele=oa "
    "Freq_Tested_Allele_in_HRS=f BETA=b SE=se P=p N=n",
    "daner": f"{_DANER} Nca=cases Nco=controls Neff=n",
    "daner, half": f"{_DANER} Nca=cases Nco=controls Neff_half=half",
    "daner, half called Neff": f"{_DANER} Neff=half",
    "PGC": f"#CHROM=chr POS=pos ID=id A1=ea A2=oa {_PGC} NEFFDIV2=half",
    "PGC, REF and ALT": f"CHROM=chr POS=pos ID=id REF=oa ALT=ea {_PGC} NEFF=half",
    "ldsc": "N=n Z=z SNP=id A2=oa A1=ea",
    "LDAK": "Predictor=id A1=ea A2=oa n=n Z=z A1Freq=f",
    "LDAK, chi-square": "Predictor=id A1=ea A2=oa n=n Stat=chisq Direction=b",
    "Z-score": "SNP=id A1=ea A2=oa N=n Z-score=z",
}
PLAIN = DIALECTS["fastGWA"]


def text_of(layout, **changes):
    values = STUDY | changes
    pairs = (word.split("=") for word in layout.split())
    table = pl.DataFrame({name: np.broadcast_to(values[key], SIZE) for name, key in pairs})
    return table.write_csv(separator="\t")


@pytest.fixture
def save(tmp_path):
    def save(text):
        path = tmp_path / "study.txt"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


def assert_is_the_study(gwas):
    found = gwas.variants
    assert gwas.signed and found["variant_id"].to_list() in (STUDY["id"], STUDY["variant"])
    assert found.select("effect_allele", "other_allele").rows() == list(zip(_effect, _other))
    numbers = {"z": "z", "n": "n", "beta": "b", "se": "se", "frequency": "f", "position": "pos"}
    for column in numbers.keys() & set(found.columns):
        np.testing.assert_allclose(found[column], STUDY[numbers[column]], 1e-6, err_msg=column)


@pytest.mark.parametrize("name", DIALECTS)
def test_every_dialect_gives_the_same_study(save, messages, name):
    layout = DIALECTS[name]
    path = save(text_of(layout))
    if "=n " not in layout + " " and "=half" not in layout:
        with pytest.raises(InputError, match="no sample size"):
            read_sumstats(path)
        gwas = read_sumstats(path, n=9600)
    else:
        gwas = read_sumstats(path)
    assert_is_the_study(gwas)
    assert ("frequency" in gwas.variants.columns) == ("=f " in layout + " ")
    assert ("position" in gwas.variants.columns) == ("=pos" in layout)
    assert "effect allele" in messages.text and "reference" not in messages.text
    assert gwas.effective_n == name.startswith(("daner", "PGC"))
    assert len(gwas.flags) == (name == "PGC, REF and ALT")


SAVED_AS = {
    "spaces": lambda text: text.replace("\t", " "),
    "aligned": lambda text: text.replace("\t", "   ").replace("\n", " \n "),
    "commas": lambda text: text.replace("\t", ","),
    "semicolons": lambda text: text.replace("\t", ";").replace(".", ","),
    "quoted": lambda text: '"' + text.replace("\t", '","').replace("\n", '"\n"')[:-1],
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "bgzip": lambda text: b"".join(gzip.compress(part.encode()) for part in text.partition("rs9")),
    "preamble": lambda text: "##a=b\n" * 70 + "#" + text,
    "lower case": str.lower,
    "concatenated": lambda text: text.replace("2\trs99\t", text.split("\n")[0] + "\n2\trs99\t"),
    "whole numbers with a point": lambda text: text.replace("\n2\t", "\n2.0\t"),
    "chr prefix": lambda text: text.replace("\n2\t", "\nchr2\t"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_saved_form_gives_the_same_study(save, form):
    gwas = read_sumstats(save(SAVED_AS[form](text_of(PLAIN))))
    assert_is_the_study(gwas)
    assert gwas.variants["chromosome"].unique().to_list() == ["2"]


def with_cell(key, row, cell):
    values = np.broadcast_to(STUDY[key], SIZE).astype(object)
    values[row] = cell
    return {key: values.astype(str)}


@pytest.mark.parametrize("cell", ["", "NA", "NaN", "#NA", "."])
def test_missing_cells_are_counted_and_shift_nothing(save, cell):
    changes = with_cell("chr", 150, cell) | with_cell("n", 160, cell) | with_cell("ea", 170, cell)
    gwas = read_sumstats(save(text_of(PLAIN, **changes).replace('""', "")))
    assert gwas.dropped == {"an allele is missing": 1, "no sample size": 1}
    assert gwas.variants.row(150)[:3] == ("rs150", None, 151_000)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (text_of(PLAIN, **with_cell("b", 150, "big")), {}, "line 152: 'big' in BETA"),
        (text_of(PLAIN, **with_cell("p", 150, "<1e-9")), {}, "line 152: '<1e-9' in P"),
        (text_of(PLAIN).replace("rs150\t", "rs150\tx\t"), {}, "line 152: 11 columns"),
        (text_of(PLAIN).replace("rs150\t", ""), {}, "line 152: 9 columns"),
        (gzip.compress(text_of(PLAIN).encode(), mtime=0)[:-99], {}, "truncated"),
        (text_of(PLAIN).split("\n")[0], {}, "no variants"),
        (text_of(PLAIN), {"columns": {"p": "PVAL"}}, "no column PVAL. Its columns are: CHR, SNP"),
        (text_of(PLAIN), {"columns": {"pee": "P"}}, "not a field"),
        (text_of(PLAIN), {"a1_inc": True}, "effects have signs"),
        (text_of(PLAIN), {"cases": 5}, "both --cases and --controls"),
        (text_of("SNP=id REF=oa ALT=ea Z=z N=n"), {}, "effect allele is unknown"),
        (text_of("SNP=id A1=ea Z=z N=n"), {}, "other allele is unknown"),
        (text_of("SNP=id A1=ea A2=oa BETA=b N=n"), {}, "no Z, effect with SE"),
        (text_of("A1=ea A2=oa Z=z N=n"), {}, "IDs or positions"),
        (text_of("SNP=id A1=ea A2=oa OR=b P=p N=n"), {}, "holds no odds ratios"),
        (text_of("SNP=id A1=ea A2=oa BETA=or SE=se P=p N=n"), {}, "centred on 1"),
        (text_of("SNP=id A1=ea A2=oa BETA=b P=logp N=n"), {}, "log10p=P"),
        (text_of("SNP=id A1=ea A2=oa Z=z Neff=n"), {}, "no case and control counts"),
        (text_of(DIALECTS["daner"], n=6500), {}, "0.68 times"),
        (text_of(DIALECTS["PLINK 2"], add="DOM"), {}, "no one additive test"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_faults_stop_with_their_cause(save, text, options, message):
    with pytest.raises(InputError, match=message):
        read_sumstats(save(text), **options)


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("SNP=id REF=oa ALT=ea Z=z N=n", {"effect_allele": "alt"}),
        ("SNP=id REF=ea ALT=oa AF_ALT=other_f Z=z N=n", {"effect_allele": "REF"}),
        ("SNP=id A1=oa A2=ea A1FREQ=other_f Z=z N=n", {"effect_allele": "A2"}),
        ("SNP=id A1=oa A2=ea FRQ=f Z=z N=n", {"effect_allele": "A2"}),
        ("SNP=id A1=ea A2=oa BETA=or P=p N=n", {"columns": {"odds_ratio": "BETA"}}),
        ("SNP=id A1=ea A2=oa BETA=b P=logp N=n", {"columns": {"log10p": "P"}}),
        ("SNP=id A1=ea A2=oa Z=z N=n INFO=signs", {"columns": {"info": ""}}),
        ("SNP=id A1=ea A2=oa Z=z N=one", {"n": 9600}),
        ("SNP=id A1=ea A2=oa Z=z Neff=half", {"n_kind": "half"}),
        ("SNP=id A1=ea A2=oa Z=z", {"cases": 4000, "controls": 6000, "n_kind": "effective"}),
        (
            "ID=id ALLELE0=oa ALLELE1=ea N=n BETA.Y1=x SE.Y1=x BETA.Y2=b SE.Y2=se",
            {"columns": {"beta": "BETA.Y2"}},
        ),
    ],
)
def test_what_is_unclear_can_be_declared(save, layout, options):
    assert_is_the_study(read_sumstats(save(text_of(layout, other_f=1 - STUDY["f"])), **options))


def test_assumptions_are_said(save, messages):
    read_sumstats(save(text_of(PLAIN)), n=50)
    read_sumstats(save(text_of(DIALECTS["daner, half called Neff"])))
    for said in ("A1 is assumed", "N is as given, not from N", "Doubled a half-effective size"):
        assert said in messages.text


def test_sample_prevalences_go_with_their_kind_of_n(save):
    total = read_sumstats(save(text_of(_DANER)))
    assert (total.variants["n"][0], total.sample_prevalence) == (10_000, 0.4)
    assert read_sumstats(save(text_of(DIALECTS["daner"]))).sample_prevalence == 0.5


def test_betas_in_large_units_are_not_taken_for_odds_ratios(save):
    z = _z - np.median(_z) + 0.02
    gwas = read_sumstats(save(text_of("SNP=id A1=ea A2=oa BETA=b SE=se N=n", b=50 * z, se=50)))
    np.testing.assert_allclose(gwas.variants["z"], z)


def test_the_strongest_signals_survive(save):
    layout = "SNP=id A1=ea A2=oa BETA=b N=n "
    from_p = read_sumstats(save(text_of(layout + "P=p", **with_cell("p", 0, "1E-400"))))
    from_log = read_sumstats(save(text_of(layout + "LOG10P=logp", **with_cell("logp", 0, 400))))
    np.testing.assert_allclose(from_p.variants["z"], from_log.variants["z"])
    assert abs(from_p.variants["z"][0]) == pytest.approx(42.826, abs=5e-4)
    assert_is_the_study(read_sumstats(save(text_of(PLAIN, **with_cell("p", 0, 0))), z_from="p"))
    lost = read_sumstats(save(text_of(layout + "P=p", **with_cell("p", 0, 0))))
    assert lost.dropped == {"P of 0 and no other statistic": 1} and lost.flags


def test_rounded_effects_give_way_to_p(save):
    path = save(text_of(PLAIN, b=(_z * _se).round(2), se=_se.round(2)))
    gwas = read_sumstats(path)
    np.testing.assert_allclose(gwas.variants["z"], _z)
    assert "disagree" in gwas.flags[0]
    forced = read_sumstats(path, z_from="effect").variants
    np.testing.assert_allclose(forced["z"], forced["beta"] / forced["se"])


@pytest.mark.parametrize(
    "layout",
    [
        f"{PLAIN} Z=size",
        "SNP=id A1=ea A2=oa N=n BETA=b STAT=chisq P=p",
        "SNP=id REF=ref ALT=alt effect_allele=ea N=n BETA=b SE=se",
    ],
)
def test_statistics_without_signs_and_an_effect_allele_beside_ref(save, layout):
    assert_is_the_study(read_sumstats(save(text_of(layout, size=abs(_z)))))


def test_coded_alleles_are_munged(save, tmp_path):
    [munged] = daskh2.munge(save(text_of(PLAIN, ea="B", oa="A")), out=tmp_path / "coded")
    assert munged.n_variants == SIZE and "codes" in munged.flags[0]


def test_only_the_additive_test_is_kept(save):
    covariates = text_of(DIALECTS["PLINK 2"], add="AGE", b=1.0).split("\n", 1)[1]
    gwas = read_sumstats(save(text_of(DIALECTS["PLINK 2"]) + covariates))
    assert_is_the_study(gwas)
    assert gwas.dropped == {"not the additive test": SIZE}


def test_a_file_without_signs_is_signed_only_if_declared(save):
    path = save(text_of(f"{_METAL} Freq.Allele1.HapMapCEU=f p=p N=n"))
    assert not read_sumstats(path).signed
    declared = read_sumstats(path, a1_inc=True)
    assert declared.signed
    np.testing.assert_allclose(declared.variants["z"], np.abs(_z))


def test_indels_palindromes_and_nameless_variants_are_kept(save):
    alleles = {"ea": ["AT", "A", *_effect[2:]], "oa": ["A", "T", *_other[2:]]}
    gwas = read_sumstats(save(text_of(PLAIN, **alleles, **with_cell("id", 0, "."))))
    assert gwas.variants["variant_id"][:2].to_list() == ["2:1000:A:AT", "rs1"]


def munged_rows(source, tmp_path, **options):
    [record] = daskh2.munge(source, out=tmp_path / "out", **options)
    return pl.read_csv(record.file, separator="\t"), record


@pytest.mark.parametrize("name", ["t1", "t2", "cc"])
def test_munge_matches_ldsc(run, tmp_path, name):
    peer = DATA / "ldsc"
    listed = ["--merge-alleles", peer / "gwas/alleles.txt.gz"]
    run("munge", peer / f"gwas/{name}.glm.gz", *listed, "--z-from", "p", "--out", tmp_path / "out")
    ours = pl.read_csv(tmp_path / "out.sumstats.gz", separator="\t")
    theirs = pl.read_csv(peer / f"sumstats/{name}.sumstats.gz", separator="\t")
    assert ours.columns == ["SNP", "A1", "A2", "Z", "N"]
    assert ours.rows() == theirs.select(ours.columns).rows()


@pytest.mark.parametrize("name", ["edge", "edge_merged", "casecontrol"])
def test_munge_matches_ldsc_on_edge_cases_but_for_its_faults(tmp_path, name):
    peer = DATA / "ldsc/munge"
    listed = peer / "edge.alleles" if "merged" in name else None
    source = peer / f"{name.split('_')[0]}.txt"
    ours, record = munged_rows(source, tmp_path, merge_alleles=listed)
    theirs = pl.read_csv(peer / f"{name}.sumstats", separator="\t")
    expected = {row[0]: row[1:] for row in theirs.drop_nulls().rows()}
    if "edge" in name:
        expected |= {"e6": ("A", "G", 42.826, 1000), "e8": ("A", "G", -38.287, 1000)}
        del expected["e17"]  # a frequency of 0.99, where ldsc drops only 0.01
    assert {row[0]: row[1:] for row in ours.drop_nulls().rows()} == expected
    rows = len(source.read_text().splitlines()) - 1
    assert record.n_variants + sum(record.details["dropped"].values()) == rows


def test_munge_filters_on_mean_info_and_on_studies(save, tmp_path):
    info = {"x": np.r_[0.7, 0.85, np.ones(SIZE - 2)], "half": np.r_[np.full(SIZE - 1, 5), 4]}
    path = save(text_of("SNP=id A1=ea A2=oa Z=z I1=x I2=one NSTUDY=half", **info))
    _, record = munged_rows(path, tmp_path, columns={"info": "I1+I2"}, n=1000)
    assert record.details["dropped"] == {"INFO below 0.9": 1, "not in every study": 1}


def test_munge_names_by_position_what_an_id_does_not_tell_apart(save, tmp_path):
    ours, _ = munged_rows(save(text_of(PLAIN, **with_cell("id", 1, "rs0"))), tmp_path)
    assert ours["SNP"][:3].to_list() == [*STUDY["variant"][:2], "rs2"]


def test_munge_takes_ids_from_a_list_with_positions(save, tmp_path):
    (tmp_path / "list").write_text(text_of("SNP=id A1=alt A2=ref CHR=chr BP=pos"))
    path = save(text_of(DIALECTS["Neale lab"]))
    ours, _ = munged_rows(path, tmp_path, merge_alleles=tmp_path / "list")
    assert ours["SNP"].to_list() == STUDY["id"]
    np.testing.assert_allclose(ours["Z"], _z, atol=5e-4)


def test_munge_never_replaces_its_input(tmp_path):
    (tmp_path / "a.sumstats.gz").write_bytes(gzip.compress(text_of(PLAIN).encode()))
    with pytest.raises(InputError, match="would replace the input"):
        daskh2.munge(tmp_path / "a.sumstats.gz", out=tmp_path / "a")


def test_munge_flags_weak_input(save, tmp_path):
    _, record = munged_rows(save(text_of(DIALECTS["ldsc"], z=np.r_[12, _z[1:] / 9])), tmp_path)
    assert [flag.split()[1] for flag in record.flags] == ["200", "chi-square", "variants"]


def test_percentages_and_infinite_errors_are_not_taken_at_face_value(save):
    with pytest.raises(InputError, match="AF1 is mostly above 1"):
        read_sumstats(save(text_of(PLAIN, f=100 * STUDY["f"])))
    assert_is_the_study(read_sumstats(save(text_of(PLAIN, f=50)), columns={"frequency": ""}))
    gwas = read_sumstats(save(text_of(PLAIN, se=np.r_[np.inf, _se[1:]])))
    np.testing.assert_allclose(gwas.variants["z"], _z)


def test_a_folder_is_not_a_prefix(run, save, tmp_path):
    run("munge", save(text_of(PLAIN)), "--out", f"{tmp_path}/", fails="starts the files' names")
