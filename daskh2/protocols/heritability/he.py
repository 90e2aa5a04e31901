"""Heritability by moments, from GRMs that are already made."""

from collections.abc import Sequence
from typing import Unpack

from daskh2.estimators.moments.exact import Convention
from daskh2.io.atomic import StrPath
from daskh2.io.samples import SampleList
from daskh2.io.traits.phenotypes import TraitOptions
from daskh2.io.traits.sample_data import SampleData
from daskh2.protocols.heritability.adjustments import adjust_traits
from daskh2.protocols.heritability.fits.moments import check_moments, fit_moments
from daskh2.protocols.heritability.grms import GrmSource, load_study
from daskh2.results import Heritability, Results


def he(
    grm: GrmSource | None = None,
    pheno: SampleData = None,
    *,
    mgrm: StrPath | Sequence[GrmSource] | None = None,
    method: str = "he",
    prevalence: float | None = None,
    keep: SampleList | None = None,
    remove: SampleList | None = None,
    grm_cutoff: float | str | None = None,
    pcs: int = 0,
    convention: Convention = None,
    **options: Unpack[TraitOptions],
) -> Results[Heritability]:
    """Estimate heritability by Haseman-Elston regression or PCGC, with jackknife standard errors.

    The other arguments are those of `reml`, and likewise nothing is pruned or added unasked.

    Parameters
    ----------
    method
        ``"he"``, or ``"pcgc"`` for a case/control study, which needs ``prevalence``.
    convention
        Reproduce the estimate and standard error of ``"gcta"`` or ``"ldak"``.

    Returns
    -------
    One record for each trait. Estimates are not constrained.
    """
    grms, traits = load_study(grm, mgrm, pheno, keep, remove, **options)
    traits = check_moments(traits, method, prevalence)
    traits, cutoff = adjust_traits(grms, traits, grm_cutoff, pcs)
    records = fit_moments(grms, traits, method=method, prevalence=prevalence, convention=convention)
    for record in records:
        record.details |= {"grm_cutoff": cutoff, "pcs": pcs}
    return records
