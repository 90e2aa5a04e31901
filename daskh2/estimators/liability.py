"""From the observed scale of a case/control trait to that of its liability (Lee et al. 2011)."""

from statistics import NormalDist

from daskh2.errors import InputError


def check_prevalence(prevalence: float, name: str = "The prevalence") -> None:
    if not 0 < prevalence < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, not {prevalence}.")


def liability_threshold(prevalence: float) -> tuple[float, float]:
    """The liability above which a person is a case, and the normal density there."""
    check_prevalence(prevalence)
    threshold = -NormalDist().inv_cdf(prevalence)
    return threshold, NormalDist().pdf(threshold)


def liability_factor(prevalence: float, sample_prevalence: float) -> float:
    """What multiplies an observed h2 and its SE: K^2 (1 - K)^2 / (z^2 P (1 - P)).

    K is the prevalence, z the normal density at its threshold and P the sample's share of cases.
    """
    check_prevalence(sample_prevalence, "The share of cases")
    _, density = liability_threshold(prevalence)
    return (prevalence * (1 - prevalence) / density) ** 2 / (
        sample_prevalence * (1 - sample_prevalence)
    )
