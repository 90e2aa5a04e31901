"""GCTA's ``.hsq`` summary of a REML fit."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from daskh2.io.atomic import StrPath, atomic, trait_stems
from daskh2.results import Heritability


def write_hsq(prefix: StrPath, records: Sequence[Heritability]) -> None:
    """Write ``PREFIX.hsq``, or for several records ``PREFIX.TRAIT.hsq``.

    The format cannot mark a fit as unusable, so such a fit gets no file, and an older one goes.
    """
    stems = trait_stems(str(prefix).removesuffix(".hsq"), [record.trait for record in records])
    paths = [f"{stem}.hsq" for stem in stems]
    with atomic(*paths) as drafts:
        for draft, record in zip(drafts, records):
            if record.converged:
                draft.write_text("\n".join(_lines(record)) + "\n")
    for path, record in zip(paths, records):
        if not record.converged:
            Path(path).unlink(missing_ok=True)


def _lines(record: Heritability) -> list[str]:
    """As in GCTA, the ratios take no account of the GRMs' diagonals."""
    details, count = record.details, len(record.components)
    variances = [part.details["variance"] for part in record.components]
    theta, covariance = (
        np.append(variances, details["residual_variance"]),
        details["variance_covariance"],
    )
    names = ["V(G)"] if count == 1 else [f"V(G{k + 1})" for k in range(count)]
    unit = np.eye(count + 1)

    def line(name: str, value: float, gradient: np.ndarray) -> str:
        return f"{name}\t{value:.6f}\t{np.sqrt(gradient @ covariance @ gradient):.6f}"

    def ratios(suffix: str, factor: float) -> list[str]:
        parts = {f"{name}/Vp{suffix}": row for name, row in zip(names, unit)}
        if count > 1:
            parts[f"\nSum of V(G){suffix}/Vp"] = 1 - unit[-1]
        shares = {name: row @ theta / theta.sum() for name, row in parts.items()}
        return [
            line(name, factor * share, factor * (parts[name] - share) / theta.sum())
            for name, share in shares.items()
        ]

    lines = ["Source\tVariance\tSE", *map(line, [*names, "V(e)"], theta, unit)]
    lines += [line("Vp", theta.sum(), np.ones(count + 1)), *ratios("", 1)]
    if record.prevalence is not None:
        lines += [
            "The estimate of variance explained on the observed scale is transformed to that on "
            "the underlying scale:",
            f"(Proportion of cases in the sample = {details['cases'] / record.n:.6f}; "
            f"User-specified disease prevalence = {record.prevalence:.6f})",
            *ratios("_L", details["liability_factor"]),
        ]
    test = details.get("component_test") or details | {
        "df": count if record.constrained else 1,
        "p_value": record.p_value,
    }
    lines += [
        f"logL\t{record.log_likelihood:.3f}",
        f"logL0\t{test['null_log_likelihood']:.3f}",
        f"LRT\t{test['lrt']:.3f}",
        f"df\t{test['df']}",
        f"Pval\t{test['p_value']:.4e}",
        f"n\t{record.n}",
    ]
    if len(details["fixed_effects"]) > 1:
        lines.append("\nFix_eff\tSE")
        lines += [f"{each['effect']:.6f}\t{each['se']:.6f}" for each in details["fixed_effects"]]
    return lines
