"""GWAS files laid out on the variants of an LD reference, and fitted singly and in pairs."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, combinations
from typing import Any, TypedDict

import numpy as np
import polars as pl

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array
from daskh2.estimators.liability import liability_factor
from daskh2.estimators.score_regression import Regression
from daskh2.io.atomic import StrPath, path_list
from daskh2.io.regions import RegionList
from daskh2.io.summary.alleles import Codes, Rows, align, allele_codes
from daskh2.io.summary.sumstats import Sumstats, read_sumstats, trait_name
from daskh2.io.text import parsing_memory
from daskh2.keywords import check_keywords
from daskh2.messages import log
from daskh2.protocols.summary.left_out import LeftOut
from daskh2.protocols.summary.munge import UNUSED_AFTER_FILTERS, cautions, lambda_gc, provenance
from daskh2.results import Heritability, Results
from daskh2.runtime import require_memory
from daskh2.threads import in_threads

PerTrait = float | Sequence[float | None] | None

_SIZES = ("n", "cases", "controls")
_REFERENCE_BYTES, _TRAIT_BYTES, _ALIGNING_BYTES, _FITTING_BYTES = 100, 24, 200, 160
"""For each variant of the reference."""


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

    def record(
        self, method: str, fit: Regression, z: Array, n: Array, **fields: Any
    ) -> Heritability:
        """The record of a fit on the observed scale, from these regression variants."""
        h2, chisq, reported = fit.total, z**2, fit.total * self.scale_factor
        flags = [] if fit.converged else ["The fit did not converge."]
        flags += [*fields.pop("flags", ()), *cautions(chisq, n)]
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
            converged=fit.converged,
            scale="observed" if self.prevalence is None else "liability",
            prevalence=self.prevalence,
            n_variants=len(z),
            flags=[*self.flags, *flags],
            details=details,
            **fields,
        )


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
    check_keywords(options, TraitOptions)
    given: dict[str, Any] = dict(options)
    sizes = {key: per_trait(key, given.pop(key, None), len(paths)) for key in _SIZES}
    prevalences = [
        per_trait(key, given.pop(key, None), len(paths), shared=False)
        for key in ("prevalence", "sample_prevalence")
    ]
    left_out = LeftOut(**{key: given.pop(key, None) for key in LeftOut.KEYS})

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
        _require_room(len(variants), 1, len(paths))
        gwas = align(gwas, variants, palindromic="keep", name="the LD reference")
        gwas = left_out.apply(gwas, variants)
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

    if len(paths) == 1:  # so that it is read while the reference is
        return [load(0)]
    held, _ = _require_room(size := len(reference()), 1, len(paths))
    each = max(size * _ALIGNING_BYTES, *map(parsing_memory, paths))
    return in_threads(load, range(len(paths)), each, held)


def singly_and_in_pairs(
    traits: list[Trait],
    n_scores: int,
    single: Callable[[int], Iterable[Any]],
    pair: Callable[[int, int], Iterable[Any]],
) -> Results[Any]:
    """The records of each trait and then of each pair, from functions of their indices."""
    indices = range(len(traits))
    held, each = _require_room(len(traits[0].z), n_scores, len(traits))
    jobs = [partial(single, index) for index in indices]
    jobs += [partial(pair, *both) for both in combinations(indices, 2)]
    return Results(chain(*in_threads(lambda job: job(), jobs, each, held)))


def _require_room(n_variants: int, n_scores: int, n_traits: int) -> tuple[int, int]:
    """The bytes that are held throughout, and those of one regression."""
    held = n_variants * (_REFERENCE_BYTES + 8 * n_scores + _TRAIT_BYTES * n_traits)
    each = n_variants * (_FITTING_BYTES + 8 * n_scores)
    job = f"Regressing {n_traits} GWAS on {n_variants:,} variants"
    require_memory(held + each, job, "use a reference of fewer variants, such as HapMap3's")
    return held, each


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
