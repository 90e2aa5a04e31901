"""The samples of a cohort in which a score may be judged, and their covariates."""

from collections.abc import Sequence

from daskh2.errors import InputError
from daskh2.estimators.liability import check_prevalence
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.samples import SampleList
from daskh2.io.traits.phenotypes import Trait, TraitOptions, checked, load_traits
from daskh2.io.traits.sample_data import SampleData
from daskh2.keywords import check_keywords, split_keywords
from daskh2.messages import quiet
from daskh2.protocols.cohort import Cohort, load_cohort
from daskh2.protocols.prs.overlap import without_training
from daskh2.protocols.prs.target import Target

PCS = 10

_SAMPLES_PER_PC = 20


class Testing(TraitOptions, total=False):
    """The keyword arguments of an evaluation in genotyped samples; `score` describes them."""

    prevalence: float | None
    pcs: int
    training: Genotypes | None
    training_ids: SampleList | None
    drop_overlap: bool


def check_testing(pheno: SampleData | None, testing: Testing) -> None:
    check_keywords(testing, Testing)
    if pheno is None and (idle := [name for name, value in testing.items() if value is not None]):
        raise InputError(
            f"--{idle[0].replace('_', '-')} is for evaluating a score, which needs --pheno."
        )
    if (prevalence := testing.get("prevalence")) is not None:
        check_prevalence(prevalence)


def testable_traits(target: Target, pheno: SampleData, testing: Testing) -> list[Trait]:
    """The traits in the samples on which a score may be judged, with their covariates."""
    reading, _ = split_keywords(testing, TraitOptions)
    traits = load_traits(target.samples, pheno, unfiltered=target.unfiltered, **reading)
    training = testing.get("training"), testing.get("training_ids")
    traits = without_training(target, traits, *training, testing.get("drop_overlap", False))
    if count := usable_pcs(traits, testing.get("pcs", PCS)):
        with quiet():
            return with_components(load_cohort(target.ds), traits, count)
    return traits


def usable_pcs(traits: Sequence[Trait], wanted: int) -> int:
    if wanted < 0:
        raise InputError(f"--pcs cannot be negative ({wanted}).")
    return min(
        wanted, *(len(trait.rows) // _SAMPLES_PER_PC for trait in traits if not trait.problem)
    )


def with_components(cohort: Cohort, traits: Sequence[Trait], count: int) -> list[Trait]:
    from daskh2.protocols.preparation.components import cohort_components

    found = cohort_components(cohort, count)
    return checked(trait.adjusted_for(found.vectors, found.names) for trait in traits)
