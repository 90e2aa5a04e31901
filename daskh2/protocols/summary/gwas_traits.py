"""GWAS files laid out on the variants of an LD reference, singly and in pairs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError, examples
from daskh2.estimators.block_regression import Array, Estimate
from daskh2.estimators.liability import liability_factor
from daskh2.io.atomic import StrPath, path_list
from daskh2.io.regions import RegionList, inside, looks_human, read_regions
from daskh2.io.summary.alleles import Codes, Rows, align, allele_codes, is_palindromic, orientation
from daskh2.io.summary.sumstats import Mask, Sumstats, read_sumstats, trait_name
from daskh2.io.text import parsing_memory
from daskh2.io.variants import LOCUS, has, read_ids, with_loci
from daskh2.messages import log
from daskh2.protocols.summary.munge import UNUSED_AFTER_FILTERS, cautions, lambda_gc, provenance
from daskh2.results import Heritability
from daskh2.threads import in_threads

PerTrait = float | Sequence[float | None] | None


class TraitOptions(TypedDict, total=False):
    """The keyword arguments that `ldsc` and `sumher` share; `ldsc` describes them."""

    prevalence: PerTrait
    sample_prevalence: PerTrait
    extract: StrPath | Sequence[str] | None
    exclude: StrPath | Sequence[str] | None
    exclude_regions: RegionList | None
    build: str | None
    keep_mhc: bool
    n: PerTrait
    cases: PerTrait
    controls: PerTrait
    effect_allele: str | None
    columns: dict[str, str] | None
    n_kind: str | None
    z_from: str
    a1_inc: bool
    no_alleles: bool


class RegressedHeritability(Heritability):
    """A heritability whose row shows the regression's other estimates."""

    def row(self) -> dict[str, Any]:
        row = super().row()
        del row["at_boundary"]
        shown = "intercept intercept_se scaling scaling_se alpha alpha_se delta_aic"
        return row | {name: self.details[name] for name in shown.split() if name in self.details}


@dataclass(frozen=True)
class Trait:
    """One GWAS, with a value for every variant of the reference: NaN where it has none."""

    name: str
    z: Array
    n: Array
    alleles: Codes | None
    prevalence: float | None
    scale_factor: float
    """From the observed scale to the one reported."""
    flags: tuple[str, ...]
    details: dict[str, Any]

    @property
    def rows(self) -> Rows:
        return np.flatnonzero(~np.isnan(self.z))

    def record(self, method: str, h2: Estimate, z: Array, n: Array, **fields: Any) -> Heritability:
        """The record of an estimate on the observed scale, from these regression variants."""
        chisq, reported = z**2, h2 * self.scale_factor
        flags = [*fields.pop("flags", ()), *cautions(chisq, n)]
        if not 0 <= reported.value <= 1:
            flags.append("h2 is outside 0 to 1; unless its SE is large, check the sample size.")
        for flag in flags:
            log.warning(f"{self.name}: {flag}")
        summary = {"mean_chisq": chisq.mean(), "lambda_gc": lambda_gc(chisq)}
        summary |= h2.named("h2_observed")
        details = fields.pop("details") | summary | self.details
        ci_low, ci_high = reported.interval
        return RegressedHeritability(
            method=method,
            trait=self.name,
            n=round(n.mean()),
            h2=reported.value,
            se=reported.se,
            ci_low=ci_low,
            ci_high=ci_high,
            p_value=h2.p_above,
            scale="observed" if self.prevalence is None else "liability",
            prevalence=self.prevalence,
            n_variants=len(z),
            flags=[*self.flags, *flags],
            details=details,
            **fields,
        )


@dataclass(frozen=True)
class Pair:
    """The variants that two traits share, with the second's Z turned to the first's alleles."""

    rows: Rows
    z: tuple[Array, Array]
    n: tuple[Array, Array]
    dropped: dict[str, int]


def per_trait(name: str, values: PerTrait, count: int, shared: bool = True) -> list[float | None]:
    """One value for each trait. If ``shared``, one number may stand for all."""
    listed = list(values) if isinstance(values, Sequence | np.ndarray) else [values]
    if len(listed) != count and not (len(listed) == 1 and (shared or listed == [None])):
        raise InputError(
            f"--{name.replace('_', '-')} needs a value, or NA, for each of {count} files."
        )
    return [None if v is None or math.isnan(v) else v for v in listed] * (count // len(listed))


def load_traits(
    paths: StrPath | Sequence[StrPath],
    reference: Callable[[], pl.DataFrame],
    clean: Callable[[Sumstats], Sumstats],
    options: TraitOptions,
) -> list[Trait]:
    """Read, ``clean`` and align each file. ``reference`` may wait for its variants to be read."""
    paths = path_list(paths)
    if not paths:
        raise InputError("No file of summary statistics was given.")
    given: dict[str, Any] = dict(options)
    sizes = {key: per_trait(key, given.pop(key, None), len(paths)) for key in _SIZES}
    prevalences = [
        per_trait(key, given.pop(key, None), len(paths), shared=False)
        for key in ("prevalence", "sample_prevalence")
    ]
    exclusions = _Exclusions(**{key: given.pop(key, None) for key in _Exclusions.KEYS})

    def load(index: int) -> Trait:
        own: dict[str, Any] = {key: values[index] for key, values in sizes.items()}
        gwas = read_sumstats(paths[index], **given, **own)
        if len(paths) > 1 and not gwas.signed:
            raise InputError(
                f"{gwas.path} has no signed effects with alleles, which a genetic correlation "
                "needs. If its A1 always raises the trait, munge it with --a1-inc."
            )
        prevalence, fraction = (values[index] for values in prevalences)
        factor, fraction = _scale(gwas, prevalence, fraction)
        gwas = clean(gwas)
        gwas = gwas.reduced_to(gwas.variants.select(pl.exclude(UNUSED_AFTER_FILTERS)), {})
        variants = reference()
        gwas = align(gwas, variants, palindromic="keep", name="the LD reference")
        gwas = exclusions.apply(gwas, variants)
        gwas.log_counts()
        rows = gwas.variants["row"].to_numpy()
        z, n = np.full((2, len(variants)), np.nan)
        z[rows], n[rows] = gwas.variants["z"].to_numpy(), gwas.variants["n"].to_numpy()
        alleles = None
        if len(paths) > 1:
            alleles = np.zeros((2, len(variants)), np.int32)
            alleles[0, rows], alleles[1, rows] = allele_codes(gwas.variants)
        name = gwas.trait if [*map(trait_name, paths)].count(gwas.trait) == 1 else gwas.path
        details = provenance(gwas) | {"sample_prevalence": fraction}
        return Trait(name, z, n, alleles, prevalence, factor, gwas.flags, details)

    return in_threads(load, range(len(paths)), max(map(parsing_memory, paths)))


def pair_of(first: Trait, second: Trait, keep_palindromic: bool = False) -> Pair:
    """Line up two traits."""
    assert first.alleles is not None and second.alleles is not None
    both = ~(np.isnan(first.z) | np.isnan(second.z))
    signs = orientation(second.alleles, first.alleles)
    reasons = {"other alleles in the two traits": both & (signs == 0)}
    if not keep_palindromic:
        reasons["palindromic (A/T or C/G)"] = both & (signs != 0) & is_palindromic(first.alleles)
    rows = np.flatnonzero(both & ~np.any(list(reasons.values()), axis=0))
    dropped = {
        reason: int(np.count_nonzero(mask)) for reason, mask in reasons.items() if mask.any()
    }
    z = (first.z[rows], second.z[rows] * signs[rows])
    return Pair(rows, z, (first.n[rows], second.n[rows]), dropped)


_SIZES = ("n", "cases", "controls")


def _scale(
    gwas: Sumstats, prevalence: float | None, fraction: float | None
) -> tuple[float, float | None]:
    """The factor to the liability scale, and the sample prevalence behind it."""
    if prevalence is None:
        if fraction is not None:
            raise InputError(f"{gwas.path}: --sample-prevalence has no use without --prevalence.")
        return 1, gwas.sample_prevalence
    if gwas.effective_n and fraction not in (None, 0.5):
        raise InputError(
            f"{gwas.path}: N is an effective size, so --sample-prevalence is 0.5, not {fraction}."
        )
    if (fraction := gwas.sample_prevalence if fraction is None else fraction) is None:
        raise InputError(
            f"{gwas.path}: the liability scale needs --sample-prevalence: the share of cases, "
            "or 0.5 if N is an effective size."
        )
    return liability_factor(prevalence, fraction), fraction


class _Exclusions:
    """The variants that the user, or the default, leaves out of the regression."""

    KEYS = ("extract", "exclude", "exclude_regions", "build", "keep_mhc")

    def __init__(
        self,
        extract: StrPath | Sequence[str] | None,
        exclude: StrPath | Sequence[str] | None,
        exclude_regions: RegionList | None,
        build: str | None,
        keep_mhc: bool | None,
    ) -> None:
        self.extract = None if extract is None else read_ids(extract)
        self.exclude = None if exclude is None else read_ids(exclude)
        self.regions = read_regions(exclude_regions or [], build)
        self.keep_mhc = keep_mhc

    def apply(self, gwas: Sumstats, reference: pl.DataFrame) -> Sumstats:
        rows = gwas.variants["row"]

        def listed(ids: pl.Series) -> pl.Series:
            names = (gwas.variants["variant_id"], reference["variant_id"][rows])
            return names[0].is_in(ids.implode()) | names[1].is_in(ids.implode())

        reasons: dict[str, Mask] = {}
        if self.extract is not None:
            reasons["not in --extract"] = ~listed(self.extract)
        if self.exclude is not None:
            reasons["in --exclude"] = excluded = listed(self.exclude)
            if len(self.exclude) and not excluded.any():
                gwas = gwas.flagged(
                    f"It has no variant of --exclude ({examples(self.exclude[:4])})."
                )
        reference = with_loci(reference)
        own = not has(reference, *LOCUS)
        loci = with_loci(gwas.variants) if own else reference
        if not has(loci, *LOCUS):
            if len(self.regions):
                raise InputError(
                    f"Neither {gwas.path} nor the LD reference has positions, so regions cannot be "
                    "found. List their variants for --exclude instead."
                )
            if not self.keep_mhc:
                gwas = gwas.flagged(
                    "Without positions the MHC cannot be found. In human data, list its variants "
                    "for --exclude, or use a GWAS file that has positions."
                )
            return gwas.without(reasons)

        def within(regions: pl.DataFrame) -> NDArray[np.bool_]:
            found = inside(regions, loci["chromosome"], loci["position"])
            return found if own else found[rows.to_numpy()]

        if len(self.regions):
            reasons["in --exclude-regions"] = within(self.regions)
        if not self.keep_mhc and looks_human(loci):
            reasons["in the MHC"] = within(read_regions("mhc"))
        return gwas.without(reasons)
