"""Per-allele effects and single-variant Bayes factors, whichever columns a GWAS file had."""

from typing import NamedTuple

import numpy as np

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array
from daskh2.loci.aligned import Aligned
from daskh2.loci.estimators.bayes import log_bayes_factors

QUANTITATIVE_SD, LOG_ODDS_SD = 0.15, 0.2
"""The prior standard deviations of an effect: in those of the trait, and on the log odds."""


class Scale(NamedTuple):
    se: Array
    heterozygosity: Array
    """2f(1 - f), by the file's frequency or else the panel's."""


def trait_variances(z: Array, se: Array, n: Array, heterozygosity: Array) -> Array:
    """The variance of the trait that each variant's statistics imply."""
    return heterozygosity * n * se**2 * (1 + z**2 / (n - 1))


def scale_of(aligned: Aligned, study: int) -> Scale:
    """Standard errors. Those that the file lacks follow from n and frequency, in the units of the
    others, or else in log odds for a disease and standard deviations for any other trait."""
    z, se, n, frequency = (aligned[name][study] for name in ("z", "se", "n", "frequency"))
    frequency = np.where((frequency > 0) & (frequency < 1), frequency, aligned.source["frequency"])
    heterozygosity = 2 * frequency * (1 - frequency)
    unit = trait_variances(z, np.ones(len(z)), n, heterozygosity)
    known = (se > 0) & (unit > 0)
    about = aligned.studies[study]
    cases = about.sample_prevalence or (0.5 if about.effective_n else None)
    usual = 1 / (cases * (1 - cases)) if cases else 1.0
    variance = np.median((unit * se**2)[known]) if known.any() else usual
    return Scale(np.where(se > 0, se, np.sqrt(variance / unit)), heterozygosity)


def single_factors(aligned: Aligned, study: int, prior_sd: float | None = None) -> Array:
    """Each variant's log Bayes factor; 0 where the study lacks it.

    Unless ``prior_sd`` is given, the trait's variance is the median that the variants imply.
    """
    if prior_sd is not None and not prior_sd > 0:
        raise InputError(f"--prior-sd must be above 0, not {prior_sd}.")
    z, about = aligned["z"][study], aligned.studies[study]
    se, heterozygosity = scale_of(aligned, study)
    if prior_sd is None and (about.sample_prevalence or about.effective_n):
        prior_sd = LOG_ODDS_SD
    if prior_sd is None:
        variances = trait_variances(z, se, aligned["n"][study], heterozygosity)
        prior_sd = QUANTITATIVE_SD * np.sqrt(np.nanmedian(variances))
    return np.nan_to_num(log_bayes_factors(z**2, (prior_sd / se) ** 2))
