"""Fine-mapping: each variant's probability of being causal, and credible sets."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Literal, Unpack

import numpy as np
import polars as pl

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array
from daskh2.io.annotations import AnnotationOptions, load_annotations
from daskh2.io.atomic import StrPath, path_list
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.variants import has
from daskh2.keywords import split_keywords
from daskh2.loci.aligned import Aligned, lay_over, split_inputs
from daskh2.loci.definitions import LocusInputs, LocusOptions, are_blocks
from daskh2.loci.estimators.susie import Fit, Settings
from daskh2.loci.findings import Findings, LocusRecord
from daskh2.loci.mapping import Mapper
from daskh2.loci.priors import AnnotationEnrichment, given_log_weights, learn_weights
from daskh2.loci.studies import DESCRIBED, SIGNIFICANT, Paths, read_studies
from daskh2.loci.tasks import Failure, Locus
from daskh2.messages import log
from daskh2.protocols.ld.ld_matrices import open_ld
from daskh2.protocols.ld.ld_source import unfiltered_variants

_LARGE_N = 100_000
"""Any large sample gives SuSiE nearly the same fit to the same Z scores."""


class FinemapOptions(LocusInputs, AnnotationOptions, total=False):
    """The keyword arguments of `read_sumstats`, `select`, `choose_loci` and `ldscore`'s annotations."""


@dataclass(kw_only=True)
class FineMapped(LocusRecord):
    """One locus. Each credible set has ``number``, ``variants`` (best first), ``coverage``, ``purity``."""

    method: str
    n_sets: int = 0
    lead: str | None = None
    lead_pip: float = math.nan
    credible_sets: list[dict[str, Any]] = field(default_factory=list)
    disagreeing: list[dict[str, Any]] = field(default_factory=list)
    """The Z scores that disagree with the panel's LD."""


def finemap(
    sumstats: Paths,
    panel: Genotypes | Sequence[Genotypes],
    out: StrPath | None = None,
    *,
    method: Literal["susie", "abf"] = "susie",
    max_causal: int = 10,
    coverage: float = 0.95,
    purity: float = 0.5,
    p_threshold: float | None = None,
    priors: StrPath | None = None,
    prior_sd: float | None = None,
    exact_ld: bool = False,
    fit_residual: bool = False,
    ld_check: bool = True,
    **options: Unpack[FinemapOptions],
) -> Findings[FineMapped | AnnotationEnrichment]:
    """Find the causal variants of one locus, or of every locus of a genome.

    Parameters
    ----------
    sumstats, panel
        A GWAS and the LD of its ancestry; or one of each for every ancestry, in the same order.
    out
        Write the table of variants here.
    method
        ``"susie"``, or ``"abf"`` for at most one causal variant in a locus.
    max_causal, coverage, purity
        The most causal variants in a locus, the probability that a credible set reaches, and the
        least absolute correlation within it.
    p_threshold
        A locus with no smaller P value is taken to have at most one causal variant. By default
        0.05 over the number of variants, but at least 5e-8, where there are several blocks;
        otherwise 1.
    priors
        Lines of ``ID weight``. Annotations, if given, change these priors by their enrichment.
    prior_sd
        For ``"abf"``, of a per-allele effect. By default 0.15 of the trait's, or 0.2 in log odds.
    exact_ld
        Make no allowance for the sampling error of a panel smaller than the GWAS, as susieR.
    fit_residual
        Estimate the residual variance. This needs the LD of the GWAS's own samples.
    ld_check
        Find the Z scores that disagree with the LD. They get the other sign if that agrees, and a
        PIP of 0 if not.

    Returns
    -------
    A record for each locus with a signal or a problem, then for each annotation. ``variants`` is
    the table of ``variant_id``, ``pip``, ``credible_set`` and more.
    """
    where, rest = split_keywords(options, LocusOptions)
    annotating, rest = split_keywords(rest, AnnotationOptions)
    panels = _panels(panel, len(path_list(sumstats)))
    studies = _load(sumstats, panels, rest, ld_check)
    mapper = Mapper.of(
        studies, Settings(max_causal, coverage, purity, fit_residual), exact_ld, prior_sd
    )
    table = mapper.variants.table(*DESCRIBED)
    annotations = load_annotations(table, lambda: unfiltered_variants(panels[0]), **annotating)
    weights = given_log_weights(priors, table)

    loci = mapper.loci(where)
    scan = are_blocks(where) and len(loci) > 1
    windows = [mapper.usable(mapper.widened(at, method == "susie") if scan else at) for at in loci]
    if p_threshold is None:
        p_threshold = max(SIGNIFICANT, 0.05 / len(table)) if scan else 1
    reached = mapper.reaches(p_threshold)
    with_ld = [method == "susie" and bool(reached[at.rows].any()) for at in windows]
    fits = _fit(mapper, windows, with_ld, weights)
    enrichments: list[AnnotationEnrichment] = []
    if annotations:
        enrichments, weights = learn_weights(annotations, windows, fits, loci, weights)
        fits = _fit(mapper, windows, with_ld, weights)

    records, variants = _gather(mapper, zip(loci, windows, fits, with_ld), scan)
    if all(isinstance(fit, Failure) for fit in fits):
        raise InputError(
            f"No locus could be fine-mapped. {records[0].locus}: {records[0].problem}."
        )
    log.info(f"Found {sum(each.n_sets for each in records):,} credible sets in {len(loci):,} loci.")
    shown = [
        record
        for record, at in zip(records, loci)
        if not scan or reached[at.rows].any() or record.n_sets or record.problem
    ]
    return Findings([*shown, *enrichments], variants, out)


def _panels(panel: Any, count: int) -> list[Genotypes]:
    """A panel for each study. Several for one study are the chromosomes of one panel."""
    panels = list(panel) if isinstance(panel, list | tuple) else [panel]
    if count == 1 and len(panels) > 1:
        return [panels]
    if len(panels) != count:
        raise InputError(
            f"Give a --panel for each file of statistics, not {len(panels)} for {count}."
        )
    return panels


def _load(sumstats: Paths, panels: list[Genotypes], inputs: Any, ld_check: bool) -> list[Aligned]:
    reading, filters = split_inputs(inputs)
    loaded = []
    for study, panel in zip(read_studies(sumstats, False, reading), panels):
        if not has(study.variants, "n"):
            study = replace(study, variants=study.variants.with_columns(n=_LARGE_N))
            study = study.flagged(f"No sample size is given, so {_LARGE_N:,} is assumed; see --n.")
        loaded.append(lay_over([study], open_ld(panel, **filters), "shared", ld_check, True))
    return loaded


def _fit(
    mapper: Mapper, loci: list[Locus], with_ld: list[bool], weights: Array
) -> list[Fit | Failure]:
    fits = iter(mapper.susie(list(compress(loci, with_ld)), weights))
    return [next(fits) if own else mapper.single(at, weights) for at, own in zip(loci, with_ld)]


def _gather(
    mapper: Mapper, fitted: Iterable[tuple[Locus, Locus, Fit | Failure, bool]], scan: bool
) -> tuple[list[FineMapped], pl.DataFrame]:
    """The records of the loci, and the table of their variants."""
    ids = mapper.variants.variants["variant_id"]
    records, rows, pips, labels = [], [], [], []
    label, count = np.zeros(len(ids), np.int64), 0
    for locus, window, fit, with_ld in fitted:
        record = FineMapped(**locus.described(), method="susie" if with_ld else "abf")
        for study in mapper.studies:
            record.disagreeing += study.disagreeing_in(locus.chromosome, locus.start, locus.end)
        pip = np.full(len(locus.rows), np.nan)
        if isinstance(fit, Failure):
            record.problem = fit.cause
        else:
            own = (window.rows >= locus.rows[0]) & (window.rows <= locus.rows[-1])
            pip[:] = 0
            pip[window.rows[own] - locus.rows[0]] = fit.pip[own]
            record.lead, record.lead_pip = ids[int(locus.rows[pip.argmax()])], float(pip.max())
            record.problem = _cautions(fit, len(record.disagreeing), mapper.settings)
            for members, coverage, purity in _own_sets(fit, locus, window):
                count += 1
                label[members[label[members] == 0]] = count
                about = {"number": count, "variants": ids[members].to_list()}
                record.credible_sets.append(about | {"coverage": coverage, "purity": purity})
            record.n_sets = len(record.credible_sets)
        records.append(record)
        rows.append(locus.rows)
        pips.append(pip)
        labels.append(label[locus.rows])
        if not scan:  # regions may overlap, and each has its own sets
            label[locus.rows] = 0
    order = np.concatenate(rows)
    names = ["z"] if len(mapper.z) == 1 else [f"z_{i + 1}" for i in range(len(mapper.z))]
    locus_of = np.repeat(np.arange(len(rows)), [len(each) for each in rows])
    return records, mapper.variants.table(*DESCRIBED)[order].with_columns(
        *(pl.Series(name, z[order], nan_to_null=True) for name, z in zip(names, mapper.z)),
        locus=pl.Series([record.locus for record in records])[locus_of],
        pip=pl.Series(np.concatenate(pips), nan_to_null=True),
        credible_set=pl.Series(label[order] if scan else np.concatenate(labels)).replace(0, None),
        ld_check=_verdicts(mapper)[order],
    )


def _own_sets(fit: Fit, locus: Locus, window: Locus) -> list[tuple[np.ndarray, float, float]]:
    """The credible sets whose best variant is in the locus itself, in the genome's order."""
    sets = [(window.rows[each.variants], each.coverage, each.purity) for each in fit.signals]
    return sorted((each for each in sets if each[0][0] in locus.rows), key=lambda each: each[0][0])


def _verdicts(mapper: Mapper) -> pl.Series:
    """What the check of LD found of each variant, in the first study where it found anything."""
    verdicts = pl.repeat(None, len(mapper.variants), dtype=pl.String, eager=True)
    for study, places in zip(mapper.studies[::-1], mapper.places[::-1]):
        found = {each["variant_id"]: each["ld_check"] for each in study.disagreeing}
        ids = study.source.variants["variant_id"]
        rows = ids.is_in(list(found)).arg_true()
        verdicts.scatter(places[rows.to_numpy()], [found[name] for name in ids[rows]])
    return verdicts


def _cautions(fit: Fit, disagreeing: int, settings: Settings) -> str:
    cautions = {
        f"Z scores that disagree with LD: {disagreeing}": disagreeing,
        "did not converge": not fit.converged,
        "every effect is in use; raise --max-causal": len(fit.signals) == settings.max_causal > 1,
    }
    return "; ".join(text for text, applies in cautions.items() if applies)
