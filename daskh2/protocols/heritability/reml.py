"""Heritability from GRMs that are already made."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from daskh2.errors import InputError
from daskh2.estimators.relatedness import spread_of
from daskh2.estimators.reml.problem import chi_square_tail
from daskh2.io.atomic import StrPath
from daskh2.io.relatedness.hsq import write_hsq
from daskh2.io.samples import SampleList
from daskh2.io.traits.phenotypes import TraitOptions
from daskh2.io.traits.sample_data import SampleData
from daskh2.protocols.heritability.adjustments import adjust_traits, average
from daskh2.protocols.heritability.fits.greml import fit_greml
from daskh2.protocols.heritability.fits.records import check_scale
from daskh2.protocols.heritability.grms import GrmSource, load_study
from daskh2.results import Heritability, Results


def reml(
    grm: GrmSource | None = None,
    pheno: SampleData = None,
    *,
    mgrm: StrPath | Sequence[GrmSource] | None = None,
    keep: SampleList | None = None,
    remove: SampleList | None = None,
    grm_cutoff: float | str | None = None,
    pcs: int = 0,
    prevalence: float | None = None,
    reml_constrain: bool | None = None,
    reml_lrt: int | Sequence[int | str] | None = None,
    profile: bool = False,
    out: StrPath | None = None,
    **options: Unpack[TraitOptions],
) -> Results[Heritability]:
    """Estimate heritability by restricted maximum likelihood.

    The GRMs and covariates are fitted as given: nobody is pruned and nothing is added unasked.

    Parameters
    ----------
    grm
        A GCTA prefix, a Zarr store of GRMs, or what `daskh2.grm` returns.
    pheno
        The traits: a file, a pandas or xarray object, a dict, or an array in the GRM's order.
    mgrm
        Instead of ``grm``, several: a sequence, or a file that lists one on each line.
    keep, remove
        Samples: a file, or a sequence of IDs or of (family, individual) pairs.
    grm_cutoff
        Leave out as few samples as possible so that no pair is more related than this; or
        ``"auto"`` for the rule of `daskh2.h2`. Several GRMs are averaged for the purpose.
    pcs
        How many of the GRM's principal components to add as covariates.
    prevalence
        Report case/control traits on the liability scale, given their share of the population.
    reml_constrain
        Keep every variance from going negative. By default, only with one GRM.
    reml_lrt
        Also test dropping these GRMs, numbered from 1, as GCTA does the first.
    profile
        Add the profile likelihood of h2 to each record's details.
    out
        Write ``OUT.hsq``, or ``OUT.TRAIT.hsq`` for several traits.
    mpheno
        The traits, by name or by number from 1: one, a list, or ``"all"``. By default the first.
    covar, qcovar
        Categorical and quantitative covariates, in any form that ``pheno`` may take.
    trait_type
        ``"binary"`` or ``"quantitative"``. Needed only for a trait with the values 0, 1 and 2.
    missing_code
        The number that marks a missing value, -9 by default; or ``"none"``.

    Returns
    -------
    One record for each trait. One whose ``converged`` is false is unusable, and its flags say why.
    """
    grms, traits = load_study(grm, mgrm, pheno, keep, remove, **options)
    check_scale(traits, prevalence)
    tested = _tested(reml_lrt, len(grms))
    traits, cutoff = adjust_traits(grms, traits, grm_cutoff, pcs)
    records = fit_greml(
        grms, traits, reml_constrain=reml_constrain, prevalence=prevalence, curve=profile
    )
    context = {"relatedness": spread_of(average(grms))} if profile else {}
    for record in records:
        record.details |= {"grm_cutoff": cutoff, "pcs": pcs}
        record.context |= context
    if rest := [each for k, each in enumerate(grms) if tested and k not in tested]:
        constrained = records[0].constrained
        reduced = fit_greml(
            rest, traits, method="reduced model", reml_constrain=constrained, interval=False
        )
        for record, null in zip(records, reduced):
            statistic = np.maximum(2 * (record.log_likelihood - null.log_likelihood), 0)
            statistic = float(statistic) if record.converged and null.converged else np.nan
            record.details["component_test"] = {
                "dropped": [grms[k].name for k in tested],
                "null_log_likelihood": null.log_likelihood,
                "lrt": statistic,
                "df": len(tested),
                "p_value": chi_square_tail(statistic, len(tested)) / 2,
            }
    if out is not None:
        write_hsq(out, records)
    return records


def _tested(numbers: int | Sequence[int | str] | None, count: int) -> list[int]:
    """The positions of the GRMs to drop in a test."""
    given = {str(number) for number in np.atleast_1d([] if numbers is None else numbers)}
    if not given <= {str(k + 1) for k in range(count)} or len(given) == count > 1:
        raise InputError(f"--reml-lrt takes some, not all, of the GRMs' numbers, 1 to {count}.")
    return sorted(int(number) - 1 for number in given)
