"""The sample size of each row of a GWAS file, and what kind of size it is.

The effective size of a case/control study, 4 / (1 / cases + 1 / controls), is that of a balanced
study of the same power. It therefore goes with a sample prevalence of one half.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io.summary.dialects import counts_in_header
from daskh2.io.summary.gwas_columns import GwasColumns, Values

_KINDS = ("total", "effective", "half")
_SIZES = ("n", "n_effective", "n_half", "cases", "controls")


@dataclass(frozen=True)
class SampleSizes:
    values: Values
    effective: bool = False
    sample_prevalence: float | None = None
    """The one that goes with ``values``, if known."""


def read_sample_sizes(
    gwas: GwasColumns,
    n: float | None,
    cases: float | None,
    controls: float | None,
    kind: str | None,
) -> SampleSizes | None:
    """The sizes from the options, else an effective size, cases and controls, or a plain N."""
    if kind not in (None, *_KINDS):
        raise InputError(f"--n-kind is one of {', '.join(_KINDS)}, not '{kind}'.")
    if n is not None or cases is not None or controls is not None:
        return _given(gwas, n, cases, controls, kind)
    counts = _counts(gwas)
    if kind != "total" and "n_half" in gwas:
        return _as_kind(gwas, gwas.numbers("n_half"), kind or "half")
    if kind != "total" and "n_effective" in gwas and (kind or counts or "n" not in gwas):
        values = gwas.numbers("n_effective")
        return _as_kind(gwas, values, kind or _kind_of(gwas, values, counts))
    if kind in ("effective", "half") and "n" in gwas:
        return _as_kind(gwas, gwas.numbers("n"), kind)
    if counts is None:
        return SampleSizes(gwas.numbers("n")) if "n" in gwas else None
    if kind in ("effective", "half"):
        return _as_kind(gwas, _effective(*counts), "effective")
    total = counts[0] + counts[1]
    fullest = total == np.nanmax(total)
    fraction = float(np.mean(counts[0][fullest] / total[fullest]))
    if not 0 < fraction < 1:
        raise gwas.error("there must be both cases and controls.")
    if "cases" not in gwas.used and "n" in gwas:
        return SampleSizes(gwas.numbers("n"), sample_prevalence=fraction)
    # As in ldsc: the size of a study with this row's cases and the fullest rows' sample prevalence.
    gwas.notes.append(f"N is the number of cases divided by the sample prevalence, {fraction:.4g}.")
    return SampleSizes(counts[0] / fraction, sample_prevalence=fraction)


def is_possible(sizes: Values) -> NDArray[np.bool_]:
    """Whether a study could be this large. A correlation in three people or fewer has no SE."""
    return (sizes > 3) & (sizes < 1e12)


def _given(
    gwas: GwasColumns,
    n: float | None,
    cases: float | None,
    controls: float | None,
    kind: str | None,
) -> SampleSizes:
    if (cases is None) != (controls is None) or (n is not None and cases is not None):
        raise InputError("Give either --n, or both --cases and --controls.")
    if not all(size > 0 for size in (n, cases, controls) if size is not None):
        raise InputError("A sample size must be a positive number.")
    unused = [gwas.names[field][0] for field in _SIZES if field in gwas]
    gwas.notes.append("N is as given" + (f", not from {', '.join(unused)}." if unused else "."))
    each = np.ones(len(gwas.table))
    if n is not None:
        return _as_kind(gwas, each * n, kind or "total")
    assert cases is not None and controls is not None
    if kind in ("effective", "half"):
        return _as_kind(gwas, _effective(each * cases, each * controls), "effective")
    return SampleSizes(each * (cases + controls), sample_prevalence=cases / (cases + controls))


def _as_kind(gwas: GwasColumns, values: Values, kind: str) -> SampleSizes:
    if kind == "total":
        return SampleSizes(values)
    doubled = "Doubled a half-effective size. " if kind == "half" else ""
    gwas.notes.append(
        f"{doubled}N is an effective size, which goes with a sample prevalence of 0.5."
    )
    sizes = SampleSizes(values, effective=True, sample_prevalence=0.5)
    return replace(sizes, values=2 * values) if doubled else sizes


def _counts(gwas: GwasColumns) -> tuple[Values, Values] | None:
    if "cases" in gwas and "controls" in gwas:
        return gwas.numbers("cases"), gwas.numbers("controls")
    if totals := counts_in_header(gwas.header):
        gwas.notes.append(f"The header counts {totals[0]:,} cases and {totals[1]:,} controls.")
        each = np.ones(len(gwas.table))
        return each * totals[0], each * totals[1]
    return None


def _effective(cases: Values, controls: Values) -> Values:
    with np.errstate(all="ignore"):
        return 4 / (1 / cases + 1 / controls)


def _kind_of(gwas: GwasColumns, values: Values, counts: tuple[Values, Values] | None) -> str:
    """Whether a column called Neff is the effective size or half of it.

    Summed over cohorts, it lies a little below the size that the pooled counts give.
    """
    evidence = "there are no case and control counts to tell by"
    if counts is not None:
        with np.errstate(all="ignore"):
            ratio = np.nanquantile(values / _effective(*counts), 0.9)
        if 0.8 <= ratio <= 1.1 or 0.4 <= ratio <= 0.55:
            return "effective" if ratio >= 0.8 else "half"
        evidence = f"it is {ratio:.2f} times 4 / (1 / cases + 1 / controls)"
    raise gwas.error(
        f"{gwas.use('n_effective')} may be the effective sample size or half of it, and "
        f"{evidence}. Give --n-kind effective or --n-kind half."
    )
