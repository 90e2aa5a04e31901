"""The filters of quality control: what each judges, and when its losses are a bad sign."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.estimators.outliers import batch_deviations, deviations
from daskh2.io.dataset import FEMALE, MALE
from daskh2.protocols.preparation.qc_exclusions import Alarm, Exclusions
from daskh2.reductions.quality import Columns, People

BATCH_SD = 4
VARIANT_MENDEL_RATE = 0.1

_SINGLE_X, _DOUBLE_X = 0.8, 0.5
"""Inbreeding on X above the first shows one copy, and below the second two."""
_LEAST_EXPECTED_ON_X = 20
_LEAST_BATCH_SD = {"missing": 0.00125, "inbreeding": 0.005}

ANCESTRY_ALARM = Alarm(
    0.1,
    "The cohort seems to hold several populations or breeds: take one at a time with --keep.",
    "--ancestry-sd 0",
)


@dataclass(frozen=True)
class Thresholds:
    """`qc` describes these."""

    mind: float
    het_sd: float
    sex_check: bool
    mendel: float
    ancestry_sd: float
    geno: float
    hwe: float
    missing_p: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            most = np.inf if name.endswith("_sd") else 1
            if not 0 <= value <= most:
                raise InputError(
                    f"--{name.replace('_', '-')} must be between 0 and {most}, not {value}."
                )


def sample_statistics(sums: Columns, recorded: NDArray[np.int8], single_sex: int) -> Columns:
    """Rates from the sums of `measure`. Inbreeding is 1 - heterozygous calls / those expected."""
    blank = np.full(len(recorded), np.nan)

    def ratio(above: str, below: str) -> NDArray[np.float64]:
        divisor = sums.get(below, blank)
        return sums.get(above, blank) / np.where(divisor > 1e-9, divisor, np.nan)

    inbreeding = 1 - ratio("autosome_heterozygous", "autosome_expected")
    on_x = 1 - ratio("X_heterozygous", "X_expected")
    telling = sums.get("X_expected", blank) >= _LEAST_EXPECTED_ON_X
    copies = [
        telling & (on_x > _SINGLE_X) & ~(inbreeding > _DOUBLE_X),
        telling & (on_x < _DOUBLE_X),
    ]
    return {
        "missing": ratio("missing", "attempted"),
        "heterozygosity": ratio("autosome_heterozygous", "autosome_called"),
        "inbreeding": inbreeding,
        "x_inbreeding": on_x,
        "sex": recorded,  # type: ignore[dict-item]
        "genetic_sex": np.select(copies, [single_sex, MALE + FEMALE - single_sex], 0),
        "mendel_errors": sums["mendel_errors"].astype(int),
        "mendel_rate": ratio("mendel_errors", "mendel_tests"),
    }


def filter_samples(
    samples: Exclusions,
    statistics: Columns,
    sums: Columns,
    people: People,
    batches: dict[str, NDArray[np.intp]],
    limits: Thresholds,
) -> None:
    missing, inbreeding = statistics["missing"], statistics["inbreeding"]
    cause = (
        "Arrays or sequencing runs with different variants may have been merged: --extract those "
        "that they share."
    )
    alarm = Alarm(0.2, cause, "--mind 1")
    samples.remove(
        f"over {100 * limits.mind:g}% of calls missing", missing > limits.mind, missing, alarm
    )
    for name, batch in batches.items():
        alarm = Alarm(
            0.3, f"The groups of {name} may be different arrays or populations.", "no --batch"
        )
        for statistic, label in (("missing", "missingness"), ("inbreeding", "inbreeding")):
            values = np.where(people.present, statistics[statistic], np.nan)
            z = batch_deviations(values, batch, _LEAST_BATCH_SD[statistic])
            outlying = (z if statistic == "missing" else abs(z)) > BATCH_SD
            samples.remove(f"in a {name} with outlying {label}", outlying, z, alarm)
    if limits.het_sd:
        z = -deviations(inbreeding, samples.kept)
        alarm = Alarm(0.1, "The limit is too strict for this cohort.", "--het-sd 0")
        samples.remove(
            f"heterozygosity beyond {limits.het_sd:g} SD", abs(z) > limits.het_sd, z, alarm
        )
    comparable = (statistics["genetic_sex"] > 0) & (people.sex > 0)
    if limits.sex_check and comparable.any():
        cause = (
            "The codes may be swapped (1 is male and 2 female), the samples out of order, or "
            "another chromosome taken as X (see --sex-chr)."
        )
        other = comparable & (statistics["genetic_sex"] != people.sex)
        alarm = Alarm(0.1, cause, "--no-sex-check")
        samples.remove("sex chromosomes of the other sex", other, statistics["x_inbreeding"], alarm)
    if limits.mendel < 1 and sums["mendel_tests"].any():
        _filter_pedigree(
            samples, statistics["mendel_rate"], sums, people.present_parents, limits.mendel
        )


def _filter_pedigree(
    samples: Exclusions,
    rate: NDArray[np.float64],
    sums: Columns,
    parents: NDArray[np.intp],
    limit: float,
) -> None:
    """Remove a child with many errors, unless they lie with a parent who is wrong or gone."""
    failing = rate > limit
    # A wrong parent is the opposite homozygote in a third or more of a trio's errors.
    against = np.column_stack([sums["against_father"], sums["against_mother"]])
    conflict = failing[:, None] & (against > 0.15 * sums["mendel_errors"][:, None])
    tested = (parents >= 0) & np.isfinite(rate)[:, None]
    children, conflicts = (
        np.bincount(parents[which], minlength=len(rate)) for which in (tested, conflict)
    )
    wrong = (children >= 2) & (conflicts == children)
    excused = conflict.any(axis=1) & (~conflict | (wrong | ~samples.kept)[parents]).all(axis=1)
    alarm = Alarm(
        0.1, "The pedigree may not belong to these IDs, or the calls be noisy.", "--mendel 1"
    )
    samples.remove("Mendel errors with every child", wrong, conflicts * 1.0, alarm)
    samples.remove(
        f"Mendel errors at over {100 * limit:g}% of variants", failing & ~excused, rate, alarm
    )


def filter_call_rate(variants: Exclusions, statistics: Columns, limits: Thresholds) -> None:
    cause = (
        "Data sets with different variants may have been merged, or uncertain calls set to missing."
    )
    variants.remove(
        f"call rate under {100 * (1 - limits.geno):g}%",
        statistics["missing"] > limits.geno,
        1 - statistics["missing"],
        Alarm(0.25, cause, "--geno 1"),
    )


def filter_by_tests(variants: Exclusions, statistics: Columns, limits: Thresholds) -> None:
    if limits.missing_p and (p := statistics.get("missing_p")) is not None:
        alarm = Alarm(
            0.05,
            "Cases and controls seem to have been genotyped apart, which inflates h2.",
            "--missing-p 0",
        )
        reason = f"missingness differs between cases and controls, p under {limits.missing_p:g}"
        variants.remove(reason, p < limits.missing_p, p, alarm)
    if limits.hwe:
        p, maf = statistics["hwe_p"], statistics["maf"]
        tested = variants.kept & np.isfinite(p * maf)
        expected = max(np.sum(2 * maf * (1 - maf), where=tested), 1e-300)
        deficit = 1 - np.sum(statistics["heterozygosity"], where=tested) / expected
        cause = f"Heterozygotes are {abs(deficit):.0%} " + (
            "rarer than expected, as in inbred lines or a mixture of populations."
            if deficit > 0
            else "commoner than expected, as in crosses, clones or polyploids."
        )
        where = " in controls" * ("missing_p" in statistics)
        reason = f"Hardy-Weinberg p under {limits.hwe:g}{where}"
        variants.remove(reason, p < limits.hwe, p, Alarm(0.05, cause, "--hwe 0"))
    if limits.mendel < 1 and statistics["mendel_trios"][variants.kept].any():
        errors = statistics["mendel_errors"]
        rate = errors / np.maximum(statistics["mendel_trios"], 1)
        alarm = Alarm(0.1, "The pedigree is likely to be wrong.", "--mendel 1")
        reason = f"Mendel errors in over {VARIANT_MENDEL_RATE:.0%} of children"
        variants.remove(reason, (rate > VARIANT_MENDEL_RATE) & (errors > 1), rate, alarm)
