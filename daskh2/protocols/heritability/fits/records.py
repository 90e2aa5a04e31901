"""What every estimator's `Heritability` record has in common."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError, examples
from daskh2.estimators.implicit import ALLOWED_SHARE
from daskh2.estimators.liability import liability_factor
from daskh2.io.traits.phenotypes import MOST_DESCRIBED, Trait
from daskh2.io.triangle import AnyGrm
from daskh2.messages import log
from daskh2.results import Heritability, histogram

OVERSAMPLED = 2
"""Cases this many times commoner than in the population bias REML, and call for PCGC."""

_ON_THE_SCALE_OF_H2 = ("wald_low", "wald_high", "monte_carlo_error")


def counted_mask(grms: Sequence[AnyGrm], counted: int | None) -> NDArray[np.bool_]:
    """Marks the GRMs whose variance is h2: the first ``counted``, or all."""
    return np.arange(len(grms)) < (counted or len(grms))


def blank_record(
    grms: Sequence[AnyGrm],
    trait: Trait,
    method: str,
    counted: NDArray[np.bool_],
    constrained: bool = False,
) -> Heritability:
    """A trait's record before its fit. ``counted`` marks the GRMs whose variance is h2."""
    names = [grm.name for grm in compress(grms, counted)]
    return Heritability(
        method=method,
        trait=trait.name,
        n=len(trait.rows),
        constrained=constrained,
        n_variants=total_variants(list(compress(grms, counted))),
        variants=f"those of the GRM{'s' * (len(names) > 1)} {examples(names)}",
        flags=[*trait.flags] + [f"Not analysed: {trait.problem}."] * bool(trait.problem),
        details={"dropped_samples": trait.dropped},
        context={
            "covariates": [covariate.name for covariate in trait.covariates],
            "trait": None if trait.problem else histogram(trait.values),
        },
    )


def total_variants(grms: Sequence[AnyGrm]) -> int | None:
    sizes = [grm.n_variants for grm in grms]
    return None if None in sizes else sum(filter(None, sizes))


def usual_cautions(record: Heritability) -> list[str]:
    """The flags that do not depend on the estimator."""
    redundant, h2 = record.details["dropped_covariates"], record.h2
    vague = record.converged and record.ci_high - record.ci_low > 0.8
    cautions = {
        "h2 lies outside [0, 1], as an unconstrained estimate may.": not -1e-12 <= h2 <= 1 + 1e-12,
        "The sample is too small to say much about h2.": vague,
        f"Left out the constant or dependent covariates {examples(redundant, 20)}.": redundant,
        "The Monte Carlo error is over a fifth of the SE; raise --probes.": (
            _left_to_chance(record) > ALLOWED_SHARE
        ),
    }
    return applying(cautions)


def applying(cautions: dict[str, Any]) -> list[str]:
    return [sentence for sentence, applies in cautions.items() if applies]


def check_scale(traits: Sequence[Trait], prevalence: float | None) -> None:
    """Refuse a prevalence that no trait would use."""
    if prevalence is not None and not any(trait.binary for trait in traits):
        names = examples(trait.name for trait in traits)
        raise InputError(f"--prevalence needs a case/control trait, unlike {names}.")


def on_liability_scale(
    record: Heritability, trait: Trait, prevalence: float | None, by_likelihood: bool = True
) -> Heritability:
    """The record of a case/control trait with its counts, and rescaled if a prevalence is given."""
    if not trait.binary:
        return record
    cases = int(trait.values.sum())
    record.details |= {"cases": cases, "controls": record.n - cases}
    if record.h2 > 0.9:
        record.flags.append(
            "Such an h2 suggests that cases and controls differ by batch or ancestry."
        )
    if prevalence is None:
        return record
    factor = liability_factor(prevalence, cases / record.n)
    if by_likelihood and cases / record.n > OVERSAMPLED * prevalence:
        record.flags.append("Cases are oversampled, which biases REML downwards; PCGC is not.")
    if record.h2 <= 1 < factor * record.h2:
        record.flags.append("h2 is above 1 on the liability scale: check prevalence and batches.")
    details: dict[str, Any] = record.details | {
        "h2_observed": record.h2,
        "se_observed": record.se,
        "liability_factor": factor,
    }
    details |= {name: factor * details[name] for name in _ON_THE_SCALE_OF_H2 if name in details}
    details["h2_covariance"] = factor**2 * details["h2_covariance"]
    if "profile" in details:
        details["profile"] = details["profile"] | {"h2": factor * details["profile"]["h2"]}
    scaled = {name: factor * getattr(record, name) for name in ("h2", "se", "ci_low", "ci_high")}
    parts = [replace(part, h2=factor * part.h2, se=factor * part.se) for part in record.components]
    return replace(
        record,
        **scaled,
        components=parts,
        details=details,
        scale="liability",
        prevalence=prevalence,
    )


def report_flags(records: Sequence[Heritability]) -> None:
    """Log how much is left to chance, and each distinct flag once, with the traits that carry it."""
    if (share := _left_to_chance(worst := max(records, key=_left_to_chance))) > 0:
        log.info(
            f"{worst.method}: the Monte Carlo error of h2 is {'at most ' * (len(records) > 1)}"
            f"{share:.0%} of its SE, with {worst.details['probes']} probes."
        )
    carriers: dict[str, list[str]] = {}
    for record in records:
        for flag in record.flags:
            carriers.setdefault(flag, []).append(record.trait)
    for flag, names in list(carriers.items())[: 2 * MOST_DESCRIBED]:
        log.warning(f"{records[0].method}, {examples(names)}: {flag}")
    if len(carriers) > 2 * MOST_DESCRIBED:
        log.warning(f"There are {len(carriers):,} different warnings in all; --json saves them.")


def _left_to_chance(record: Heritability) -> float:
    """The Monte Carlo error as a share of the SE."""
    usable = record.converged and record.se > 0
    return record.details.get("monte_carlo_error", 0) / record.se if usable else 0
