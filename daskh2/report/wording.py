"""The sentences of the methods paragraph. Each says only what the records and options show."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from daskh2.provenance import run_of
from daskh2.results import Heritability

_MOST_NAMED = 12
_FILTERS = {
    "maf": "a minor allele frequency of at least {}",
    "max_maf": "a minor allele frequency of at most {}",
    "info": "an imputation quality of at least {}",
}
_INFLATIONS = {
    "additive": "an additive intercept for confounding",
    "multiplicative": "a multiplicative factor for confounding",
    "none": "no allowance for confounding",
}


def listed(words: Iterable[str]) -> str:
    """``"a, b and c"``, without repeats."""
    *first, last = [*dict.fromkeys(words)] or [""]
    if len(first) >= _MOST_NAMED:
        first, last = first[: _MOST_NAMED - 1], f"{len(first) + 2 - _MOST_NAMED:,} others"
    return f"{', '.join(first)} and {last}" if first else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def qc_methods(summary: dict[str, Any]) -> str:
    kept = []
    for kind in ("samples", "variants"):
        steps = [step for step in summary["funnel"] if step["kind"] == kind]
        filters = "; ".join(f"{step['reason']}: {step['removed']:,}" for step in steps)
        kept.append(
            f"{summary[f'n_{kind}']:,} of {summary[f'n_{kind}_before']:,} "
            f"{kind}{f' (removed for {filters})' * bool(steps)}"
        )
    return f"Quality control kept {listed(kept)}."


def heritability_methods(records: Sequence[Heritability]) -> str:
    """What holds for all methods is said once, and the rest of the methods for which it holds."""
    fitted = [each for each in records if each.converged]
    direct = [each for each in fitted if "solver" in each.details]
    summary = [each for each in fitted if "sumstats" in each.details]
    sentences = []
    if direct:
        sentences += [
            f"SNP heritability of {listed(each.trait for each in direct)} was estimated by "
            f"{listed(map(_estimator, direct))}.",
            *_models(direct),
            *_said(direct, _variants),
            *_said(direct, _relatives, with_sizes=True),
            *_said(direct, _covariates),
            *_said(direct, _constraint),
            *_said(direct, _uncertainty),
            *_said(direct, _solver),
        ]
    for text, group in _grouped(summary, _regression).items():
        sentences.append(
            f"SNP heritability of {listed(each.trait for each in group)} was estimated from GWAS "
            f"summary statistics {text}."
        )
    if sampled := listed(each.trait for each in fitted if each.method == "bayesr"):
        sentences.append(
            f"SNP heritability of {sampled} is BayesR's posterior mean, with a 95% credible interval."
        )
    return " ".join([*sentences, *_scales(fitted)])


def association_methods(records: Sequence[Any]) -> str:
    def describe(record: Any) -> str:
        options = _options(record)
        terms = ["the given covariates"] * bool(options.get("covar") or options.get("qcovar"))
        terms += [counted(options["pcs"], "principal component")] if options.get("pcs") else []
        return f"{record.model} regression" + f", adjusted for {listed(terms)}," * bool(terms)

    return " ".join(
        f"Each variant's association with {listed(each.trait for each in group)} was tested by "
        f"{text} in {_sizes(group)} samples."
        for text, group in _grouped(records, describe).items()
    )


def correlation_methods(records: Sequence[Any]) -> str:
    sentences = []
    for each in records:
        if each.method in ("ldsc", "sumher"):
            name = "cross-trait LD score regression" if each.method == "ldsc" else "SumHer"
            sentences.append(
                f"Genetic correlations were estimated by {name} on the variants that each pair of "
                "traits shares, with standard errors from a block jackknife."
            )
        elif hasattr(each, "log_likelihood"):
            sentences.append("Genetic correlations were estimated by bivariate REML.")
    return " ".join(dict.fromkeys(sentences))


def _grouped(
    records: Sequence[Heritability], describe: Callable[[Heritability], str]
) -> dict[str, list[Heritability]]:
    groups: dict[str, list[Heritability]] = {}
    for record in records:
        groups.setdefault(describe(record), []).append(record)
    return groups


def _said(
    records: Sequence[Heritability],
    describe: Callable[[Heritability], str],
    with_sizes: bool = False,
) -> Iterator[str]:
    """A sentence for each distinct clause, naming the results unless it holds for all."""
    groups = _grouped(records, describe)
    for clause, group in groups.items():
        if not clause:
            continue
        clause += f" ({_sizes(group)} samples)" * with_sizes
        if len(groups) == 1:
            yield f"{clause[0].upper()}{clause[1:]}."
        else:
            yield f"For {_which(group, records)}, {clause}."


def _which(group: Sequence[Heritability], records: Sequence[Heritability]) -> str:
    for key in ("method", "trait"):
        names = dict.fromkeys(getattr(each, key) for each in group)
        others = {getattr(each, key): None for each in records if getattr(each, key) not in names}
        if sum(getattr(each, key) in names for each in records) == len(group):
            return (
                listed(names) if len(names) <= 2 * len(others) + 1 else f"all but {listed(others)}"
            )
    return listed(f"{each.trait} by {each.method}" for each in group)


def _options(record: Heritability) -> dict[str, Any]:
    return run.options if (run := run_of(record)) else {}


def _sizes(records: Sequence[Heritability]) -> str:
    least, most = min(each.n for each in records), max(each.n for each in records)
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def _estimator(record: Heritability) -> str:
    return record.context.get("estimator", record.method)


def _models(records: Sequence[Heritability]) -> Iterator[str]:
    models = list(dict.fromkeys((each.method, _model(each)) for each in records))
    if len(models) == 1:
        yield f"The model had {models[0][1]}."
    else:
        yield f"The models were {listed(f'{name} ({text})' for name, text in models)}."


def _model(record: Heritability) -> str:
    model = record.context.get("model", {"names": record.components})
    size, split = len(model["names"]), listed(model.get("split_by", ()))
    parts = ["one GRM" if size == 1 else f"{size} GRMs" + f" by {split}" * bool(split)]
    parts += ["one of them for the X chromosome"] * ("X" in model["names"] and size > 1)
    parts.append(model.get("weighting", ""))
    if (alpha := record.details.get("alpha", -1)) != -1:
        parts.append(f"\N{GREEK SMALL LETTER ALPHA} = {alpha:g}")
    parts += [f"another for {extra}" for extra in model.get("extras", ())]
    return ", ".join(filter(None, parts))


def _variants(record: Heritability) -> str:
    if not (total := record.context.get("n_variants")):
        return ""
    options = _options(record)
    limits = listed(text.format(options[key]) for key, text in _FILTERS.items() if options.get(key))
    return f"GRMs were made from a set of {total:,} variants" + f" with {limits}" * bool(limits)


def _relatives(record: Heritability) -> str:
    cutoff, options = record.details.get("grm_cutoff"), _options(record)
    if cutoff is None or not math.isfinite(cutoff):
        return "relatives were not removed"
    if options.get("kinship"):
        return (
            f"samples were removed until no pair in a supplied table was related by over {cutoff:g}"
        )
    aside = ", net of population structure" * bool(record.context.get("ancestry_axes"))
    return f"samples were removed until no pair was related by over {cutoff:g}{aside}"


def _covariates(record: Heritability) -> str:
    if (names := record.context.get("covariates")) is None:
        return ""
    added = {f"PC{k + 1}" for k in range(record.details.get("pcs") or 0)}.intersection(names)
    own = [name for name in names if name not in added]
    terms = listed(own + [counted(len(added), "principal component")] * bool(added))
    return f"the analysis was adjusted for {terms}" if terms else "there were no covariates"


def _constraint(record: Heritability) -> str:
    return f"variances were {'kept non-negative' if record.constrained else 'unconstrained'}"


def _uncertainty(record: Heritability) -> str:
    return record.context.get("uncertainty", "")


def _solver(record: Heritability) -> str:
    if record.details.get("solver") != "matrix-free":
        return ""
    return "the GRMs were not formed, and traces were estimated with random vectors"


def _regression(record: Heritability) -> str:
    details, options = record.details, _options(record)
    panel = (
        f"the study's own genotypes within {details['ld_window']}" if "ld_panel" in details else ""
    )
    mhc = ", leaving out the MHC" * bool(details["dropped"].get("in the MHC"))
    split = f" in {len(record.components)} annotations" * (len(record.components) > 1)
    refers = f"; it refers to {record.variants}"
    if record.method == "ldsc":
        free = math.isfinite(details["intercept_se"]) and details["intercept_se"] > 0
        intercept = (
            "a free intercept" if free else f"the intercept fixed at {details['intercept']:g}"
        )
        if free and details.get("two_step"):
            intercept += f", fitted first on chi-squares below {details['two_step']:g}"
        scores = f"LD scores from {panel}" if panel else "reference LD scores"
        return (
            f"by {'stratified ' * bool(split)}LD score regression{split}{mhc}, with {scores}, "
            f"{intercept} and a block jackknife{refers}"
        )
    model = f"the LDAK-Thin model on {panel}" if panel else f"the tagging file {details['model']}"
    errors = "a block jackknife" if details["n_blocks"] else "the likelihood's curvature"
    alpha = ", \N{GREEK SMALL LETTER ALPHA} chosen by likelihood" * ("alpha_profile" in details)
    most = options.get("explained_max")
    cutoff = f", without variants that explain {most:g} or more" if most else ""
    return (
        f"by SumHer{split}{mhc}{cutoff}, with {model}{alpha}, {_INFLATIONS[details['inflation']]} "
        f"and standard errors from {errors}{refers}"
    )


def _scales(records: Sequence[Heritability]) -> Iterator[str]:
    def scale(record: Heritability) -> str:
        if record.scale == "liability":
            return f"the liability scale, for a prevalence of {100 * (record.prevalence or 0):g}%"
        is_binary = "cases" in record.details or record.details.get("sample_prevalence")
        return "the observed scale" if is_binary else ""

    for text, group in _grouped(records, scale).items():
        if text:
            yield f"Estimates for {listed(each.trait for each in group)} are on {text}."
