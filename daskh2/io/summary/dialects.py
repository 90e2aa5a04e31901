"""What the columns of a GWAS file mean, told from its header.

Most columns are known by name. The effect allele is not: ``Allele1`` is METAL's and ``Allele2``
is SAIGE's, so it is decided from the header as a whole, or else left to the user.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from daskh2.errors import InputError

# Each field's names in order of precedence, in upper case and with _ for any other sign.
_NAMES = {
    "variant_id": """RSID RSIDS SNP RS RS_ID RS_NUMBER RS_NUMBERS SNPID SNP_ID MARKERNAME MARKERID
        MARKER ID PREDICTOR VARIANT_ID VARIANT""",
    "chromosome": "CHR CHROM CHROMOSOME",
    "position": "BP POS POSITION BASE_PAIR_LOCATION",
    "z": "Z ZSCORE Z_SCORE GC_ZSCORE Z_STAT",
    "beta": "BETA B EFFECT EFFECTS LOG_ODDS LOGOR LOG_OR EFFECT_SIZE",
    "odds_ratio": "OR ODDS_RATIO HAZARD_RATIO",
    "se": "SE STDERR STANDARD_ERROR SEBETA LOG_OR_SE STDERRLOGOR",
    "t": "T_STAT STAT",
    "direction": "",
    "chisq": "CHISQ_BOLT_LMM CHISQ_BOLT_LMM_INF CHISQ CHI2",
    "log10p": "LOG10P MLOGP NEG_LOG_10_P_VALUE NEG_LOG10_P LOG10_P",
    "p": "P PVAL P_VAL PVALUE P_VALUE GC_PVALUE P_BOLT_LMM P_BOLT_LMM_INF P_LINREG",
    "n": """N OBS_CT NMISS TOTALSAMPLESIZE N_COMPLETE_SAMPLES N_TOTAL TOTAL_N SAMPLESIZE
        SAMPLE_SIZE N_SAMPLES WEIGHT""",
    "cases": "N_CAS N_CASE N_CASES NCASE NCASES CASES_N NCA NCAS",
    "controls": "N_CON N_CONTROL N_CONTROLS NCONTROL NCONTROLS CONTROLS_N N_CTRL NCO NCON",
    "n_effective": "NEFF N_EFF N_EFFECTIVE",
    "n_half": "NEFF_HALF NEFFDIV2",
    "studies": "NSTUDY N_STUDY NSTUDIES N_STUDIES",
    "frequency": """EAF EFFECT_ALLELE_FREQUENCY A1FREQ A1_FREQ AF1 FREQ1 AF_ALLELE2 AF_ALT FRQ FREQ
        FREQ_ALLELE1_HAPMAPCEU FREQ1_HAPMAP FREQ_TESTED_ALLELE FREQ_TESTED_ALLELE_IN_HRS FRQ_U F_U
        FCON""",
    "maf": "MAF MINOR_AF",
    "info": "INFO IMPINFO IMPUTATIONINFO",
    "test": "TEST",
    "gene": "PROBE PROBEID MOLECULAR_TRAIT_ID PHENOTYPE_ID GENE_ID GENE",
}
FIELDS = ("effect_allele", "other_allele", *_NAMES)
SIGNED = ("z", "beta", "odds_ratio", "t", "direction")

_EFFECT = (
    "EFFECT_ALLELE EA TESTED_ALLELE CODED_ALLELE INC_ALLELE REFERENCE_ALLELE ALLELE1 ALLELE_1 A1"
)
_OTHER = """OTHER_ALLELE NEA OA NON_EFFECT_ALLELE NONCODED_ALLELE DEC_ALLELE ALLELE0 ALLELE2
    ALLELE_2 A2 A0 OMITTED AX"""
_HARMONISED = {
    "variant_id": "HM_RSID HM_VARIANT_ID",
    "chromosome": "HM_CHROM",
    "position": "HM_POS",
    "effect_allele": "HM_EFFECT_ALLELE",
    "other_allele": "HM_OTHER_ALLELE",
    "beta": "HM_BETA",
    "odds_ratio": "HM_ODDS_RATIO",
    "frequency": "HM_EFFECT_ALLELE_FREQUENCY",
    "z": "",
    "t": "",
}


@dataclass(frozen=True)
class Dialect:
    """One way to read a file."""

    columns: dict[str, list[str]]
    """The columns that may hold each field, best first. Beside `FIELDS` there are ``ref`` and
    ``alt``, of which the other allele is one, and ``alleles_in``, a chr:pos:ref:alt column."""
    notes: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()


class _Header:
    def __init__(self, columns: list[str], suffix: str) -> None:
        self.columns = {_plain(column.removesuffix(suffix)): column for column in columns[::-1]}

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def among(self, names: str) -> list[str]:
        return [self.columns[name] for name in names.split() if name in self.columns]


def dialects(path: str, columns: list[str], declared: Mapping[str, str]) -> list[Dialect]:
    """The ways to read a file with this header, best first.

    ``declared`` names the column of any field, or is empty to leave the field unread.
    """
    chosen = {field: _resolve(path, columns, field, names) for field, names in declared.items()}
    suffix = _trait_suffix(chosen.get("beta") or columns)
    header = _Header(columns, suffix)
    fields = {field: header.among(names) for field, names in _NAMES.items()}
    if "CHROM" in header:  # REGENIE's GENPOS is in base pairs; BOLT-LMM's is not
        fields["position"] += header.among("GENPOS")
    if "PREDICTOR" in header and "DIRECTION" in header:  # only LDAK's Direction is a sign
        fields |= {"direction": header.among("DIRECTION"), "chisq": header.among("STAT"), "t": []}
    alleles = _alleles(header, chosen)
    notes = (f"Took the trait {suffix[1:]}.",) if suffix else ()
    found = [replace(alleles, columns=fields | alleles.columns, notes=alleles.notes + notes)]
    if "HM_EFFECT_ALLELE" in header and not {"effect_allele", *SIGNED} & set(chosen):
        harmonised = {field: header.among(names) for field, names in _HARMONISED.items()}
        found.insert(0, Dialect(fields | harmonised))
    return [replace(each, columns=_overridden(each.columns, chosen)) for each in found]


def counts_in_header(columns: list[str]) -> tuple[int, int] | None:
    """The cases and controls that the PGC writes into ``FRQ_A_<cases>`` and ``FRQ_U_<controls>``."""
    counts = dict(re.findall(r"\bFRQ_([AU])_(\d+)\b", " ".join(columns).upper()))
    return (int(counts["A"]), int(counts["U"])) if len(counts) == 2 else None


def counts_other_allele(frequency: str, effect: str, other: str) -> bool:
    """Whether a frequency's name, such as ``A1FREQ``, ties it to the other allele's column."""
    frequency, effect, other = map(_plain, (frequency, effect, other))
    marks = ("1", "2", "ALT", "REF")
    return any(mark in frequency and mark in other and mark not in effect for mark in marks)


def _plain(column: str) -> str:
    name = re.sub(r"[^A-Z0-9]+", "_", column.upper()).strip("_")
    return re.sub(r"^(FRQ_[AU])_\d+$", r"\1", name)


def _resolve(path: str, columns: list[str], field: str, names: str) -> list[str]:
    """The columns that the user means. Only INFO may have several, joined by +."""
    if field not in FIELDS:
        raise InputError(f"'{field}' is not a field. The fields are: {', '.join(FIELDS)}.")
    spellings = {column.upper(): column for column in columns}
    found = []
    for name in filter(None, names.split("+") if field == "info" else [names]):
        if not (column := name if name in columns else spellings.get(name.lstrip("#").upper())):
            raise InputError(f"{path} has no column {name}. Its columns are: {', '.join(columns)}.")
        found.append(column)
    return found


def _trait_suffix(columns: list[str]) -> str:
    """What REGENIE appends to the columns of the first trait when it writes several to a file."""
    suffixes = (re.fullmatch(r"BETA(\.Y\d+)", column, re.IGNORECASE) for column in columns)
    return next((match[1] for match in suffixes if match), "")


def _alleles(header: _Header, chosen: Mapping[str, list[str]]) -> Dialect:
    def pair(effect: str, other: str, **remarks: tuple[str, ...]) -> Dialect:
        fields = {"effect_allele": header.among(effect)[:1], "other_allele": header.among(other)}
        return Dialect(fields, **remarks)

    either = {"ref": header.among("REF"), "alt": header.among("ALT")}
    if "AF_ALLELE2" in header or "AC_ALLELE2" in header:  # SAIGE
        usual = pair("ALLELE2", "ALLELE1")
    elif header.among(_EFFECT) and header.among(_OTHER):
        bare = header.among(_EFFECT) == header.among("A1") and "A2" in header
        bare &= "AF1" not in header  # fastGWA's layout, which `gwas` writes too, leaves no doubt
        note = "A1 is assumed to be the effect allele; --effect-allele A2 says otherwise."
        usual = pair(_EFFECT, _OTHER, notes=(note,) * bare)
    elif (counted := header.among("A1 EFFECT_ALLELE EA")) and all(either.values()):
        usual = Dialect({"effect_allele": counted[:1]} | either)  # as in PLINK 2
    elif "SEBETA" in header and "AF_ALT" in header:  # FinnGen
        usual = pair("ALT", "REF")
    elif "FCAS" in header and "FCON" in header and all(either.values()):  # one release of the PGC
        flag = "ALT is assumed to be the effect allele; check it in the study's notes."
        usual = pair("ALT", "REF", flags=(flag,))
    elif "VARIANT" in header and "N_COMPLETE_SAMPLES" in header:  # the Neale lab
        usual = Dialect({"alleles_in": header.among("VARIANT")})
    else:
        usual = pair(_EFFECT, "")
    if not (effect := chosen.get("effect_allele")):
        return usual
    known = usual.columns.get("effect_allele", []) + usual.columns.get("other_allele", [])
    if effect in either.values():
        known = either["ref"] + either["alt"]
    others = [column for column in known or header.among(_OTHER) if column not in effect]
    return Dialect({"other_allele": others} if others else either)


def _overridden(
    fields: dict[str, list[str]], chosen: Mapping[str, list[str]]
) -> dict[str, list[str]]:
    """``fields`` with the user's choices, which also displace the columns that would beat them."""
    taken = {column for columns in chosen.values() for column in columns}
    rivals = (SIGNED, ("p", "log10p"), ("n", "n_effective", "n_half"), ("frequency", "maf"))
    displaced = {field for group in rivals if any(map(chosen.get, group)) for field in group}
    left = {
        field: [column for column in columns if column not in taken or field in ("ref", "alt")]
        for field, columns in fields.items()
        if field not in displaced
    }
    return {field: columns for field, columns in (left | dict(chosen)).items() if columns}
