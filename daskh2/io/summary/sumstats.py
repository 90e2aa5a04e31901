"""The one reader of GWAS summary statistics, in any dialect."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io.atomic import StrPath
from daskh2.io.summary.dialects import counts_other_allele
from daskh2.io.summary.effects import read_effects
from daskh2.io.summary.gwas_columns import GwasColumns, open_gwas
from daskh2.io.summary.sample_sizes import is_possible, read_sample_sizes
from daskh2.io.variants import ALLELES, LOCUS, has, locus_names, variants_of
from daskh2.keywords import check_keywords
from daskh2.messages import log

Mask = NDArray[np.bool_] | pl.Series | pl.Expr

_MUNGED = {"SNP", "A1", "A2", "Z", "N", "FRQ", "CHISQ"}
_ENDINGS = r"(\.(gz|bgz|bz2|xz|zst|txt|tsv|csv|tbl|ma|sumstats|summaries|glm|fastGWA|regenie))+$"


class Reading(TypedDict, total=False):
    """The keyword arguments that say how to read a file; `read_sumstats` describes them."""

    effect_allele: str | None
    columns: Mapping[str, str] | None
    n: float | None
    cases: float | None
    controls: float | None
    n_kind: str | None
    z_from: str
    a1_inc: bool
    no_alleles: bool


@dataclass(frozen=True)
class Sumstats:
    """The usable rows of a GWAS file, and the account of the others."""

    path: str
    variants: pl.DataFrame
    """Always ``variant_id`` and ``z``. As far as the file has them: ``chromosome``, ``position``,
    ``effect_allele``, ``other_allele``, ``beta`` (a log odds ratio for a disease), ``se``, ``n``,
    ``frequency`` (of the effect allele) or ``maf``, ``info``, ``studies``, ``gene`` and ``aliases``.
    IDs, alleles, ``z`` and ``n`` are never null; the others may be."""
    signed: bool
    """Whether a positive ``z`` means that the effect allele raises the trait."""
    munged: bool
    """Whether the file is in ldsc's format, and so has been filtered already."""
    effective_n: bool
    sample_prevalence: float | None
    """The one that goes with ``n``, if the file or the options tell."""
    columns: dict[str, str]
    """The column that each field came from."""
    dropped: dict[str, int] = field(default_factory=dict)
    flags: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.variants)

    @property
    def trait(self) -> str:
        return trait_name(self.path)

    def without(self, reasons: Mapping[str, Mask]) -> "Sumstats":
        """Drop the marked rows, counting each under the first reason that applies."""
        gone, counts = np.zeros(len(self), bool), {}
        for reason, mask in reasons.items():
            marked = self.variants.select(mask).to_series() if isinstance(mask, pl.Expr) else mask
            marked = marked.fill_null(False).to_numpy() if isinstance(marked, pl.Series) else marked
            counts[reason] = int(np.count_nonzero(marked & ~gone))
            gone |= marked
        return self.reduced_to(self.variants.filter(~gone) if gone.any() else self.variants, counts)

    def reduced_to(self, variants: pl.DataFrame, dropped: Mapping[str, int]) -> "Sumstats":
        """These statistics with only ``variants`` left, for the reasons counted in ``dropped``."""
        totals = self.dropped | {
            reason: self.dropped.get(reason, 0) + count
            for reason, count in dropped.items()
            if count
        }
        if not len(variants):
            raise InputError(f"{self.path}: no variant is left. Dropped:{tally(totals)}")
        return replace(self, variants=variants, dropped=totals)

    def flagged(self, *flags: str) -> "Sumstats":
        """These statistics with further cautions, which are also logged."""
        for flag in flags:
            log.warning(f"{self.path}: {flag}")
        return replace(self, flags=self.flags + flags)

    def log_counts(self) -> None:
        """Say how many variants are left, and why the others are not."""
        total = len(self) + sum(self.dropped.values())
        ending = f" Dropped:{tally(self.dropped)}" if self.dropped else ""
        log.info(f"{self.path}: kept {len(self):,} of {total:,} variants.{ending}")


def trait_name(path: StrPath) -> str:
    """A file's name without its endings."""
    return re.sub(_ENDINGS, "", Path(path).name, flags=re.IGNORECASE)


def tally(dropped: Mapping[str, int]) -> str:
    """Counts by reason, a line each."""
    return "".join(f"\n  {count:>10,}  {reason}" for reason, count in dropped.items() if count)


def read_sumstats(path: StrPath, *, require_n: bool = True, **reading: Unpack[Reading]) -> Sumstats:
    """Read GWAS summary statistics, and log what each column was taken to mean.

    Only rows that cannot be used at all are dropped. Indels, palindromic, rare and repeated
    variants stay.

    Parameters
    ----------
    require_n
        Whether a file without sample sizes is refused.
    effect_allele
        The column of the allele that effects refer to, where the header does not settle it.
    columns
        The column of any other field, such as ``{"p": "P_NOSPA"}``; ``""`` leaves one unread.
    n, cases, controls
        The sample size, or both counts. They take the place of any column.
    n_kind
        ``"total"``, ``"effective"`` or ``"half"`` (of the effective size), where it is unclear.
    z_from
        ``"effect"`` takes Z from a Z column or beta / SE, and from P only where they are missing.
        ``"p"`` takes it from P first, as ldsc does. ``"auto"``, the default, goes by the effects
        unless P contradicts them.
    a1_inc
        Declares, of a file without signs, that the effect allele always raises the trait.
    no_alleles
        Read no alleles, which serves heritability but nothing that needs signs.
    """
    check_keywords(reading, Reading)
    declared = dict(reading.get("columns") or {})
    if effect_allele := reading.get("effect_allele"):
        declared["effect_allele"] = effect_allele
    gwas = open_gwas(path, declared)
    names = {column.upper() for column in gwas.header}
    munged = {"SNP", "Z", "N"} <= names <= _MUNGED
    with_alleles = not (reading.get("no_alleles") or (munged and "A1" not in names))
    other_tests = _keep_additive(gwas)
    variants = _variants(gwas, with_alleles)
    effects = read_effects(gwas, reading.get("z_from", "auto"), reading.get("a1_inc", False))
    sizes = read_sample_sizes(
        gwas, reading.get("n"), reading.get("cases"), reading.get("controls"), reading.get("n_kind")
    )
    if sizes is None and require_n:
        raise gwas.error("there is no sample size; give --n, or --cases and --controls.")
    numbers = effects.columns | _qualities(gwas, "info" in declared)
    numbers |= {} if sizes is None else {"n": sizes.values}
    variants = variants.hstack([pl.Series(*item, nan_to_null=True) for item in numbers.items()])
    meanings = (f"\n  {column}: {field.replace('_', ' ')}" for field, column in gwas.used.items())
    log.info(f"Read {path}:" + "".join([*meanings, *(f"\n  {note}" for note in gwas.notes)]))
    unusable: dict[str, Mask] = {
        **effects.unusable,
        "no ID or position": variants["variant_id"].is_null(),
    }
    if with_alleles:
        effect, other = (variants[name].is_null() for name in ALLELES)
        unusable["an allele is missing"] = effect | other
    if sizes is not None:
        unusable["no sample size"] = ~is_possible(sizes.values)
    sumstats = Sumstats(
        path=str(path),
        variants=variants,
        signed=effects.signed and with_alleles,
        munged=munged,
        effective_n=sizes is not None and sizes.effective,
        sample_prevalence=sizes.sample_prevalence if sizes else None,
        columns=gwas.used,
        dropped={"not the additive test": other_tests} if other_tests else {},
    )
    return sumstats.flagged(*gwas.flags).without(unusable)


def _keep_additive(gwas: GwasColumns) -> int:
    """Remove the rows of covariates and other models, and count them."""
    if "test" not in gwas:
        return 0
    tests = gwas.text("test")
    kinds = tests.unique().drop_nulls().sort().to_list()
    additive = [kind for kind in kinds if kind.upper().startswith("ADD")]
    if not additive or (len(additive) > 1 and additive[0].upper() != "ADD"):
        raise gwas.error(f"no one additive test is among {', '.join(kinds)}.")
    others = (tests != additive[0]).fill_null(False).to_numpy()
    if others.any():
        gwas.table = gwas.table.where(~others)
    return int(others.sum())


def _variants(gwas: GwasColumns, with_alleles: bool) -> pl.DataFrame:
    located = "chromosome" in gwas and "position" in gwas
    if "variant_id" not in gwas and not located:
        raise gwas.error("no column holds variant IDs or positions; name them with --columns.")
    fields = [field for field in ("variant_id", "gene") if field in gwas] + list(LOCUS) * located
    variants = variants_of(gwas.table, **{field: gwas.use(field) for field in fields})
    if with_alleles:
        variants = variants.hstack([_upper(alleles) for alleles in _alleles(gwas)])
    if not has(variants, "variant_id"):
        return variants.with_columns(variant_id=locus_names(variants))
    if located and variants["variant_id"].has_nulls():
        variants = variants.with_columns(pl.col("variant_id").fill_null(locus_names(variants)))
    if gwas.used["variant_id"].upper() == "RSIDS":  # FinnGen lists every name that a variant has
        names = pl.col("variant_id").str.splitn(",", 2).struct
        variants = variants.with_columns(variant_id=names[0], aliases=names[1])
    return variants


def _alleles(gwas: GwasColumns) -> list[pl.Series]:
    if "alleles_in" in gwas:
        parts = gwas.text("alleles_in").str.splitn(":", 4).struct.unnest()
        gwas.notes.append("The effect allele is the last part of chr:pos:ref:alt.")
        return [parts[:, 3].alias("effect_allele"), parts[:, 2].alias("other_allele")]
    if "effect_allele" not in gwas:
        raise gwas.error(
            "the effect allele is unknown; name its column with --effect-allele, "
            "or give --no-alleles if you need only heritability."
        )
    effect = gwas.text("effect_allele")
    if "other_allele" in gwas:
        return [effect, gwas.text("other_allele")]
    if "ref" in gwas and "alt" in gwas:
        ref, alt = gwas.text("ref"), gwas.text("alt")
        return [effect, alt.zip_with(effect == ref, ref).alias("other_allele")]
    raise gwas.error(
        "the other allele is unknown; name its column with --columns other_allele=NAME, "
        "or give --no-alleles if you need only heritability."
    )


def _upper(alleles: pl.Series) -> pl.Series:
    plain = sum((alleles == base).sum() for base in "ACGT")  # four times as quick as is_in
    return alleles if plain == len(alleles) else alleles.str.to_uppercase()


def _qualities(gwas: GwasColumns, average_info: bool) -> dict[str, NDArray[np.float64]]:
    found = {field: gwas.numbers(field) for field in ("info", "studies") if field in gwas}
    if average_info and "info" in gwas:
        found["info"] = np.mean([gwas.table.numbers(name) for name in gwas.names["info"]], axis=0)
        gwas.used["info"] = "+".join(gwas.names["info"])
    if "frequency" in gwas:
        found["frequency"] = gwas.numbers("frequency")
        if counts_other_allele(*(gwas.used.get(field, "") for field in ("frequency", *ALLELES))):
            found["frequency"] = 1 - found["frequency"]
            gwas.notes.append(f"{gwas.used['frequency']} is the frequency of the other allele.")
    elif "maf" in gwas:
        found["maf"] = gwas.numbers("maf")
    for name in found.keys() & {"frequency", "maf"}:
        if (found[name] > 1).mean() > 0.5:
            raise gwas.error(
                f"{gwas.used[name]} is mostly above 1, so it holds no frequencies. "
                f"To leave it unread, give --columns {name}=."
            )
    return found
