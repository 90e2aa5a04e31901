"""Meta-analysis of GWAS."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray
from scipy import special

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array
from daskh2.io.atomic import StrPath, path_list
from daskh2.io.summary.alleles import Palindromic
from daskh2.io.summary.sumstats import trait_name
from daskh2.io.table_writer import write_table
from daskh2.io.variants import ALLELES, LOCUS, genome_order, has
from daskh2.loci.estimators import meta as estimators
from daskh2.loci.estimators.meta import Studies
from daskh2.loci.findings import Findings, Record
from daskh2.loci.meta_overlap import estimated_overlap, given_overlap
from daskh2.loci.meta_studies import Study, Union, load_studies
from daskh2.loci.studies import SIGNIFICANT
from daskh2.messages import log
from daskh2.protocols.summary.munge import lambda_gc
from daskh2.threads import in_threads

_CELLS_AT_ONCE = 1 << 16
_UNLIKE_SCALES = 2


@dataclass(kw_only=True)
class MetaAnalysis(Record):
    """The summary of a meta-analysis."""

    n_studies: int
    n_variants: int
    weight_by: str
    significant: int
    """The variants with a fixed-effect P below 5e-8."""
    lambda_gc: float
    file: str | None
    flags: list[str]
    details: dict[str, Any] = field(default_factory=dict)
    context: pl.DataFrame = field(repr=False, compare=False)
    """The table of variants, for the report."""

    shown_by: ClassVar[str] = "daskh2.loci.pair_pages:meta_sections"


def meta(
    sumstats: Sequence[StrPath],
    out: StrPath | None = None,
    *,
    weight_by: Literal["se", "n", None] = None,
    re2: bool = False,
    m_values: float | None = None,
    m_prior: float = 0.2,
    z_correlation: StrPath | ArrayLike | None = None,
    per_study: bool = False,
    palindromic: Palindromic = "auto",
    **reading: Any,
) -> Findings[MetaAnalysis]:
    """Combine GWAS of one trait: fixed and random effects and heterogeneity, for every variant.

    Parameters
    ----------
    out
        Write the table here.
    weight_by
        ``"se"`` weighs effects by their inverse variance, and ``"n"`` Z scores by sample size. By
        default the first, if every file has effect sizes.
    re2
        Add Han and Eskin's test, which counts heterogeneity as evidence of an effect.
    m_values
        For variants with a P below this, add each study's probability of having the effect.
    m_prior
        The prior SD of the effect behind m-values.
    z_correlation
        For studies that share people, the correlations of their Z scores under the null: a matrix,
        its file, or ``"estimate"``.
    per_study
        Add each study's aligned effect and SE, as `forest_plot` needs them.
    palindromic
        A/T and C/G variants: ``"keep"``, ``"drop"``, or tell their strand by ``"frequency"``. By default
        they are kept if a study's other SNPs are on the same strand, and go by frequency if not.
    **reading
        See `read_sumstats`. Sample sizes may be given for each file.

    Returns
    -------
    A summary, with the table in ``variants``.
    """
    paths = path_list(sumstats)
    if m_values is not None and z_correlation is not None:
        raise InputError(
            "m-values are for independent studies; leave out --z-correlation or --m-values."
        )
    estimated, correlation = isinstance(z_correlation, str) and z_correlation == "estimate", None
    if z_correlation is not None and not estimated:
        correlation = given_overlap(z_correlation, len(paths))
    union = load_studies(paths, palindromic, weight_by == "n", reading)
    layout = _Layout.of(union, weight_by)
    if estimated:
        correlation = estimated_overlap(union)
    names = [trait_name(path) for path in paths]
    names = names if len(set(names)) == len(names) else [str(i + 1) for i in range(len(names))]

    def combine(start: int) -> dict[str, NDArray[Any]]:
        beta, weight, columns = layout.gather(start)
        columns |= _tests(Studies.of(beta, weight, correlation), re2)
        signs = np.where(weight > 0, np.where(beta < 0, np.uint8(45), np.uint8(43)), np.uint8(63))
        columns["direction"] = np.ascontiguousarray(signs.T).view(f"S{len(beta)}")[:, 0]  # - + ?
        with np.errstate(divide="ignore"):
            for name, own, precision in zip(names if per_study else (), beta, weight):
                for field_, values in (("beta", own), ("se", precision**-0.5)):
                    columns[f"{name}:{field_}"] = np.where(precision > 0, values, np.nan)
        if m_values is not None:
            found = np.full(beta.shape, np.nan)
            for j in np.flatnonzero(np.minimum(columns["p"], columns.get("p_re2", 1)) <= m_values):
                has_it = weight[:, j] > 0
                found[has_it, j] = estimators.m_values(beta[has_it, j], weight[has_it, j], m_prior)
            columns |= {f"{name}:m": values for name, values in zip(names, found)}
        return columns

    parts = in_threads(combine, range(0, len(union.variants), layout.length))
    flags = layout.cautions(np.concatenate([part["n_studies"] for part in parts]))
    table = _table(union, parts)
    for flag in flags:
        log.warning(flag)
    if out is not None:
        write_table(out, _for_writing(table))
    record = MetaAnalysis(
        n_studies=len(paths),
        n_variants=len(table),
        weight_by="n" if layout.by_size else "se",
        significant=int((table["p"] < SIGNIFICANT).sum()),
        lambda_gc=lambda_gc(table["z"].to_numpy() ** 2),
        file=None if out is None else str(out),
        flags=[f"{each.path}: {flag}" for each in union.studies for flag in each.flags] + flags,
        details={"studies": [each.details for each in union.studies], "z_correlation": correlation},
        context=table,
    )
    return Findings([record], table, None)


@dataclass(frozen=True)
class _Layout:
    """The studies as dense arrays, a few thousand variants at a time."""

    studies: list[Study]
    n_variants: int
    by_size: bool
    variance: Array | None
    """Of each genotype, where that turns Z scores into effects per allele."""

    @classmethod
    def of(cls, union: Union, weight_by: str | None) -> "_Layout":
        bare = [study.path for study in union.studies if study.se is None]
        if bare and weight_by == "se":
            raise InputError(f"{bare[0]} has no effect sizes, so --weight-by must be n.")
        if bare and (sizeless := [study.path for study in union.studies if study.n is None]):
            raise InputError(
                f"{bare[0]} has no effect sizes, so studies are weighted by size, but {sizeless[0]} "
                "has no sample size; give --n."
            )
        variance = 2 * union.frequency * (1 - union.frequency)
        known = bare and np.mean(variance > 0) > 0.5
        return cls(union.studies, len(variance), bool(bare), variance if known else None)

    @property
    def length(self) -> int:
        return max(_CELLS_AT_ONCE // len(self.studies), 1024)

    def gather(self, start: int) -> tuple[Array, Array, dict[str, NDArray[Any]]]:
        """Effects, inverse variances, and the columns of sample sizes."""
        stop = min(start + self.length, self.n_variants)
        z, weight, n = np.zeros((3, len(self.studies), stop - start))
        for index, study in enumerate(self.studies):
            part = slice(*study.rows.searchsorted(np.array([start, stop], np.int32)))
            rows = study.rows[part].astype(np.intp) - start
            z[index][rows] = study.z[part]
            if study.n is not None:
                n[index][rows] = study.n[part]
            if study.se is not None:
                weight[index][rows] = 1 / study.se[part] ** 2
        shares = np.array([study.effective_share for study in self.studies])
        if self.by_size:
            weight = n * shares[:, None]
        if self.variance is not None:
            weight *= np.where(self.variance[start:stop] > 0, self.variance[start:stop], 1)
        sizes: dict[str, NDArray[Any]] = {}
        if all(study.n is not None for study in self.studies):
            sizes["n"] = n.sum(axis=0)
            if all(study.sample_prevalence for study in self.studies):
                sizes["neff_half"] = shares @ n / 2
        return z / np.sqrt(weight + (weight == 0)), weight, sizes

    def cautions(self, counts: NDArray[Any]) -> list[str]:
        """Refuse studies with nothing in common, and say what else is amiss."""
        if counts.max() < 2:
            raise InputError(
                "No variant is in two of the studies. They need the same IDs, or positions in the "
                "same genome build."
            )
        flags = [
            f"{study.path} shares only {shared:,} of its {len(study.rows):,} variants with the "
            "others. Check its IDs and genome build."
            for study in self.studies
            if (shared := np.count_nonzero(counts[study.rows] > 1)) < 0.1 * len(study.rows)
        ]
        if self.by_size:
            unit = "SD of the genotype" if self.variance is None else "allele"
            return [
                *flags,
                f"Studies are weighted by size: beta is in SDs of the trait per {unit}.",
            ]
        scales = sorted((study.trait_sd, study.path) for study in self.studies if study.trait_sd)
        if scales and scales[-1][0] > _UNLIKE_SCALES * scales[0][0]:
            flags.append(
                f"The trait's SD seems to be {scales[0][0]:.3g} in {scales[0][1]} but "
                f"{scales[-1][0]:.3g} in {scales[-1][1]}. If their units differ, give --weight-by n."
            )
        return flags


def _tests(studies: Studies, re2: bool) -> dict[str, NDArray[Any]]:
    beta, precision, q = studies.fit()
    count, z = studies.count, beta * np.sqrt(precision)
    tau2 = studies.moment_tau2(precision, q)
    random, random_precision, _ = studies.fit(tau2)
    log_p = special.log_ndtr(-np.abs(z)) + math.log(2)
    q = np.where(count > 1, q, np.nan)
    columns = {
        "beta": beta,
        "se": 1 / np.sqrt(precision),
        "z": z,
        "p": np.exp(log_p),
        "log10p": np.abs(log_p) / math.log(10),
        "n_studies": count,
        "q": q,
        "p_q": special.chdtrc(count - 1, q),
        "i2": 1 - (count - 1) / np.maximum(q, count - 1),
        "tau2": tau2,
        "beta_random": random,
        "se_random": 1 / np.sqrt(random_precision),
        "p_random": special.erfc(np.abs(random) * np.sqrt(random_precision / 2)),
    }
    if re2:
        statistic = studies.re2()
        columns |= {"re2": statistic, "p_re2": np.exp(estimators.re2_log_p(statistic, count))}
    return columns


def _table(union: Union, parts: list[dict[str, NDArray[Any]]]) -> pl.DataFrame:
    """The variants in the genome's order, with the columns of ``parts``, which are used up."""
    described = union.variants.select("variant_id", *LOCUS * has(union.variants, *LOCUS), *ALLELES)
    order = genome_order(described) if has(described, *LOCUS) else np.arange(len(described))
    columns = {"effect_allele_frequency": union.frequency[order]} if union.copies.any() else {}
    for name in list(parts[0]):
        columns[name] = np.concatenate([part.pop(name) for part in parts])[order]
    table = described[order].hstack(pl.DataFrame(columns, nan_to_null=True))
    return table.with_columns(pl.col("direction").cast(pl.String))


def _for_writing(table: pl.DataFrame) -> pl.DataFrame:
    """With about seven digits, except in columns that go beyond the range of single precision."""

    def fits(column: pl.Series) -> bool:
        size = column.abs()
        return not (size.is_between(0, 1e-37, "none") | (size > 1e38)).any()

    return table.cast({c.name: pl.Float32 for c in table if c.dtype == pl.Float64 and fits(c)})
