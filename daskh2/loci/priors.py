"""The priors of fine-mapping: given by the user, or learnt from annotations over many loci."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array
from daskh2.io.annotations import read_values
from daskh2.io.atomic import StrPath
from daskh2.loci.estimators.annotation_priors import Evidence, fit_enrichments
from daskh2.loci.estimators.bayes import log_sum
from daskh2.loci.estimators.susie import Fit
from daskh2.loci.findings import Record
from daskh2.loci.tasks import Failure, Locus
from daskh2.messages import log

_LEAST_EVIDENCE = 4.0
"""The log Bayes factor from which an effect tells about annotations."""


@dataclass(kw_only=True)
class AnnotationEnrichment(Record):
    """How much likelier a variant is to be causal for each unit of an annotation."""

    annotation: str
    enrichment: float
    log_enrichment: float
    se: float
    """Of the logarithm."""
    p_value: float
    n_signals: int


def given_log_weights(priors: StrPath | None, variants: pl.DataFrame) -> Array:
    """From lines of ``ID weight``. No variant is ruled out: those without take the least given."""
    if priors is None:
        return np.zeros(len(variants))
    weights = read_values(priors, variants)
    if weights.min() < 0 or not weights.any():
        raise InputError(f"{priors} should give weights that are not negative, nor all 0.")
    least = weights[weights > 0].min()
    if absent := np.count_nonzero(weights == 0):
        log.info(f"{priors}: {absent:,} variants have no weight above 0, and take {least:g}.")
    return np.log(weights.clip(least))


def log_prior(log_weights: Array, locus: Locus) -> Array:
    """Of each of a locus's variants being the causal one."""
    return log_weights[locus.rows] - log_sum(log_weights[locus.rows])


def learn_weights(
    annotations: dict[str, NDArray[Any]],
    loci: Sequence[Locus],
    fits: Sequence[Fit | Failure],
    owned: Sequence[Locus],
    log_weights: Array,
) -> tuple[list[AnnotationEnrichment], Array]:
    """The enrichments that the fits' signals show, and the log weights that allow for them.

    An effect counts for the locus that owns its best variant.
    """
    varying = {name: values for name, values in annotations.items() if np.any(values != values[0])}
    if not varying:
        raise InputError("No annotation differs between the variants.")
    evidence = []
    for locus, own, fit in zip(loci, owned, fits):
        if isinstance(fit, Failure):
            continue
        prior = log_prior(log_weights, locus)
        best = locus.rows[(fit.log_factors + prior).argmax(axis=1)]
        telling = np.isin(best, own.rows) & (log_sum(fit.log_factors + prior) > _LEAST_EVIDENCE)
        if telling.any():
            values = np.column_stack([each[locus.rows] for each in varying.values()]).astype(float)
            evidence.append(Evidence(values, prior, fit.log_factors[telling]))
    count = sum(len(each.log_factors) for each in evidence)
    if count < 10 * len(varying):
        log.warning(f"{count} signals say little about {len(varying)} annotations; see their SEs.")
    units = [1 if np.isin(values, (0, 1)).all() else values.std() for values in varying.values()]
    found = fit_enrichments(evidence, np.array(units))
    records = [
        AnnotationEnrichment(
            annotation=name,
            enrichment=float(np.exp(min(value, 700))),
            log_enrichment=value,
            se=se,
            p_value=math.erfc(math.sqrt(chi_square / 2)),
            n_signals=count,
        )
        for name, (value, se, chi_square) in zip(varying, np.transpose(found).tolist())
    ]
    return records, log_weights + sum(map(np.multiply, found.log_enrichment, varying.values()))
