"""The report's sections for meta-analysis, Mendelian randomisation and tests of genes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from daskh2.io.variants import LOCUS, has
from daskh2.loci import plots
from daskh2.report.sections import MOST_ROWS, Headline, Plot, Section, Table, interval

_STRONGEST = 20
_SHOWN = "variant_id chromosome position effect_allele beta se p n_studies i2 p_random direction"
_GENE_METHODS = {
    "ExpressionTest": ("Predicted expression", "p_value", "by TWAS of their predicted expression"),
    "MediationTest": ("SMR and HEIDI", "p_value", "by SMR at their strongest eQTL, and by HEIDI"),
    "GeneTest": ("Gene tests", "p_skato", "by the burden test, SKAT and SKAT-O"),
}


def meta_sections(records: Sequence[Any]) -> Iterator[Section]:
    for each in records:
        table = each.context
        blocks: list[Plot | Table] = [Table([each.row()])]
        if has(table, *LOCUS):
            blocks.append(Plot(plots.manhattan(table), "The dashed line is at P = 5e-8."))
        inflation = f"The median χ² is {each.lambda_gc:.2f} times that of chance."
        blocks.append(Plot(plots.qq(table), inflation))
        if any(name.endswith(":beta") for name in table.columns):
            blocks.append(Plot(plots.forest(table), "The strongest variant, study by study."))
        top = table.top_k(_STRONGEST, by="log10p").sort(-pl.col("log10p"))
        shown = top.select(name for name in _SHOWN.split() if has(table, name))
        blocks.append(Table(shown.to_dicts(), "The strongest variants."))
        weights = "inverse variance" if each.weight_by == "se" else "sample size"
        yield Section(
            "Meta-analysis",
            blocks,
            f"{each.n_studies} studies were combined under a fixed effect, weighted by {weights}.",
            [
                Headline(
                    "Variants with P below 5e-8", f"{each.significant:,}", f"of {each.n_variants:,}"
                )
            ],
        )


def mr_sections(records: Sequence[Any]) -> Iterator[Section]:
    for run in dict.fromkeys(id(each.context) for each in records):
        fits = [each for each in records if id(each.context) == run]
        first = fits[0]
        note = f"{first.exposure} on {first.outcome}, by {first.method}"
        yield Section(
            "Mendelian randomisation",
            [
                Plot(
                    plots.mr_scatter(fits),
                    "For the alleles that raise the exposure; bars are one SE.",
                ),
                Table([each.row() for each in fits]),
                Table([first.details], "Diagnostics."),
                Table(first.context.to_dicts(), "The instruments.", folded=True),
            ],
            f"The effect of {first.exposure} on {first.outcome} was estimated by two-sample Mendelian "
            f"randomisation, with {first.n_instruments:,} instruments.",
            [
                Headline(
                    "Causal effect", interval(first.estimate, first.ci_low, first.ci_high, 2), note
                )
            ],
        )


def gene_sections(records: Sequence[Any]) -> Iterator[Section]:
    for kind, trait in dict.fromkeys((type(each), each.trait) for each in records):
        title, column, how = _GENE_METHODS[kind.__name__]
        genes = [each for each in records if type(each) is kind and each.trait == trait]
        tested = [each for each in genes if not math.isnan(getattr(each, column))]
        tested.sort(key=lambda each: getattr(each, column))
        blocks: list[Plot | Table] = []
        if tested:
            blocks += [
                Plot(plots.manhattan(tested), f"The dashed line is at P = 0.05 / {len(tested):,}."),
                Plot(plots.qq(tested), "Genes near each other are not independent."),
                Table([each.row() for each in tested[:MOST_ROWS]], "The strongest genes."),
            ]
        if failed := [each.row() for each in genes if math.isnan(getattr(each, column))]:
            blocks.append(Table(failed, "Genes without a result.", folded=True))
        methods = f"{len(tested):,} genes were tested against {trait} {how}."
        yield Section(f"{title}: {trait}", blocks, methods)
