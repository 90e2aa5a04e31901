"""From genotypes and phenotypes to heritability, by one method or many."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from daskh2.errors import InputError
from daskh2.estimators.implicit import Probing
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.traits.phenotypes import Trait
from daskh2.io.traits.sample_data import SampleData
from daskh2.messages import log
from daskh2.model import Model
from daskh2.protocols.heritability.adjustments import parse_cutoff
from daskh2.protocols.heritability.comparison import Comparison
from daskh2.protocols.heritability.methods import Job, default_method, method_names, method_of
from daskh2.protocols.heritability.relationships import kinship_model, x_apart
from daskh2.protocols.heritability.solvers.choice import check_solver
from daskh2.protocols.heritability.study import Study, open_study
from daskh2.protocols.models import Models, split_model_options
from daskh2.results import Heritability, Results


def h2(
    genotypes: Genotypes,
    pheno: SampleData,
    *,
    method: str | Sequence[str] | None = None,
    model: str | Model | None = None,
    grm_cutoff: float | str | None = "auto",
    kinship: StrPath | None = None,
    pcs: int = 10,
    prevalence: float | None = None,
    reml_constrain: bool | None = None,
    threshold: float = 0.05,
    dominance: bool = False,
    gxe: SampleData | None = None,
    dc: int | None = None,
    solver: str = "auto",
    probes: int | None = None,
    seed: int = 0,
    sumstats: StrPath | Sequence[StrPath] | None = None,
    ld: StrPath | None = None,
    tagging: StrPath | None = None,
    sample_prevalence: float | Sequence[float | None] | None = None,
    profile: bool | Literal["first"] = False,
    out: StrPath | None = None,
    **options: Any,
) -> Results[Heritability]:
    """Estimate SNP heritability.

    Parameters
    ----------
    genotypes
        Whatever `open_genotypes` takes.
    pheno
        The traits: a file, a pandas or xarray object, a dict, or an array in the samples' order.
    method
        One or several of ``greml-sc``, ``greml-ms``, ``greml-ldms-r``, ``greml-ldms-i``, ``ldak``,
        ``ldak-thin``, ``ldak-ms``, ``ldak-thin-ms`` and ``threshold``, which together are ``all``;
        and ``greml``, ``he`` and ``pcgc``. Any model's name stands for REML under it. By default
        ``greml-sc``, or ``pcgc`` if cases are over twice as common as ``prevalence``.
    model
        The heritability model of ``greml``, ``he``, ``pcgc`` and ``threshold``: a name, or a `Model`
        of the variants that `select` keeps with the same filters. By default GCTA's.
    grm_cutoff
        Leave out as few samples as possible so that no pair is more related than this; ``"none"``
        keeps all. By default 0.05, or the reach of sampling noise if that is higher.
    kinship
        Take the relatives from KING's table or GCTA's sparse GRM, instead of seeking them.
    pcs
        How many principal components to add as covariates.
    prevalence
        Report case/control traits on the liability scale, given their share of the population.
    reml_constrain
        Keep every variance from going negative. By default, only with one component.
    threshold
        What makes a close pair in threshold GREML.
    dominance, gxe
        Add a dominance component, or one for the interaction with each factor in ``gxe``. They are
        reported beside h2, which stays additive.
    dc
        If ``chr`` includes X, which gets a component of its own: 1 for full dosage compensation, 0
        for none. By default the sexes have equal variance.
    solver
        ``"exact"`` holds GRMs in memory and ``"matrix-free"`` never forms them. By default,
        the exact one for up to 15,000 samples if it fits in memory.
    probes, seed
        The number of random vectors of the matrix-free solver, and their seed. By default, enough to
        keep the Monte Carlo error of h2 under a fifth of its SE.
    sumstats, sample_prevalence
        A GWAS file for each trait, as for `ldsc`. It adds the methods ``ldsc`` and ``sumher``, unless
        ``method`` names just one of them.
    ld, tagging
        Their references. By default both are made from the cohort, SumHer's under LDAK-Thin.
    profile
        Add the profile likelihood of h2 to each record's details, and keep the spread of
        relatedness for the report. With many components it doubles the work, so ``"first"``, as
        ``--report`` asks, profiles only the first method.
    out
        Write REML fits as GCTA does: ``OUT.hsq``, with method and trait in the name if need be.
        A run that was killed then resumes.
    **options
        ``mpheno``, ``covar``, ``qcovar``, ``trait_type`` and ``missing_code`` as in `reml`; the
        filters of `select`; and the options of `Models`, such as ``alpha`` or ``partition``.

    Returns
    -------
    One record for each method and trait. One whose ``converged`` is false is unusable.
    """
    (names, summary), cutoff = method_names(method, sumstats is not None), parse_cutoff(grm_cutoff)
    if sumstats is None and (ld or tagging or sample_prevalence):
        raise InputError("--ld, --tagging and --sample-prevalence go with --sumstats.")
    _check_choices(names, model, prevalence)
    check_solver(solver, probes)
    model_options, options = split_model_options(model, options)
    study = open_study(genotypes, pheno, gxe, prevalence, dc, kinship, **options)

    regressed: list[Heritability] = []
    if sumstats is not None:  # first, so that a fault in a file shows before the long fits
        from daskh2.protocols.heritability.summary_methods import Summaries

        files = Summaries(sumstats, ld, tagging, prevalence, sample_prevalence)
        for name in summary:
            regressed += files.fit(name, study, options.get("sex_chr"))
    if names == []:
        return Results(regressed)

    cohort, jobs = study.cohort, list[Job]()
    models = Models(cohort, genotypes, **model_options)
    dominant = replace(kinship_model(cohort), names=("dominance",), coding="dominance")
    for name, traits in _traits_by_method(study, names, prevalence, model is not None).items():
        chosen = method_of(name)
        job = Job(
            name,
            chosen,
            traits,
            x_apart(cohort, models.resolve(chosen.model or model or "gcta")),
            dominance=dominant if dominance else None,
            environments=study.environments,
            threshold=threshold if chosen.with_relatives else None,
            prevalence=prevalence,
            reml_constrain=reml_constrain,
            profile=not jobs if profile == "first" else profile,
            probing=Probing(probes, seed),
        )
        jobs.append(job)
    comparison = Comparison(study, jobs, solver, cutoff, pcs)
    return Results([*comparison.run(out), *regressed])


def _check_choices(
    names: list[str] | None, model: str | Model | None, prevalence: float | None
) -> None:
    if model is not None and names and all(method_of(name).model for name in names):
        raise InputError(f"{names[0]} has a model of its own; --model is for greml, he and pcgc.")
    if names and "pcgc" in names and prevalence is None:
        raise InputError("PCGC needs --prevalence.")


def _traits_by_method(
    study: Study, names: list[str] | None, prevalence: float | None, own_model: bool
) -> dict[str, list[Trait]]:
    if names:
        return dict.fromkeys(names, study.traits)
    chosen: dict[str, list[Trait]] = {}
    for trait in study.traits:
        chosen.setdefault(default_method(trait, prevalence, own_model), []).append(trait)
    if "pcgc" in chosen:
        log.info("Cases are oversampled, which biases REML: using PCGC. --method changes this.")
    return chosen
