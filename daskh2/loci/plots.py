"""Plots of loci, genes and pairs of traits, each a function that returns a matplotlib figure."""

import math
import os
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from daskh2.errors import InputError, examples
from daskh2.estimators.block_regression import Estimate
from daskh2.io.chromosomes import sort_key
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.regions import inside, read_regions
from daskh2.io.summary.sumstats import read_sumstats
from daskh2.io.variants import LOCUS, has, with_loci
from daskh2.report import association_plots
from daskh2.report.estimate_plots import draw_column, draw_estimate, forest_axes
from daskh2.report.sections import interval
from daskh2.report.style import (
    BLUE,
    COLOURS,
    FAINT,
    GOLD,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    SKY,
    WIDE,
    canvas,
    label,
    plot,
)

_P_COLUMNS = ("p_skato", "p_value", "p", "P")
_GWAS_NAMES = {"SNP": "variant_id", "CHR": "chromosome", "POS": "position"}
_FLANK = 500_000
_R2_COLOURS = (BLUE, SKY, GREEN, GOLD, ORANGE)
_MR_LINES = {"wald-ratio": BLUE, "ivw": BLUE, "weighted-median": GREEN, "egger": ORANGE}
_NAMED_GENES = 8


@plot
def manhattan(results: Any) -> Figure:
    """P along the genome, from a file of statistics, a polars table, or results for variants or genes.

    The line is at 5e-8 for variants, and at 0.05 over their number for genes.
    """
    table = _located(results)
    figure = association_plots.manhattan(table.select(CHR="chromosome", POS="position", P="p"))
    if has(table, "gene") and not has(table, "variant_id"):
        _mark_genes(figure.axes[0], table)
    return figure


def qq(results: Any) -> Figure:
    """Observed P against that expected by chance. ``results`` are as for `manhattan`."""
    return association_plots.qq(_table(results).select(CHR=pl.lit("1"), POS=0, P="p"))


@plot
def locus(results: Any, at: str | None = None, panel: Genotypes | None = None) -> Figure:
    """P within one locus and, for the results of `finemap`, each variant's PIP beneath.

    Parameters
    ----------
    results
        As for `manhattan`.
    at
        A variant's ID, to be shown with 500 kb on either side, or ``chromosome:start-end``. By default,
        the strongest variant.
    panel
        LD by which to colour the variants.
    """
    table, lead = _window(_located(results), at)
    x, y = table["position"].to_numpy() / 1e6, table["height"].to_numpy()
    figure, axes = canvas(WIDE, 4.2 if has(table, "pip") else 3.0)
    dots: Any = {"marker": "o", "ls": "", "ms": 5, "mec": "white", "mew": 0.3, "rasterized": True}
    if panel is None:
        axes.plot(x, y, color=BLUE, **dots)
    else:
        level = np.minimum(np.floor(5 * _r2_with(table, lead, panel)), 4)
        axes.plot(x[np.isnan(level)], y[np.isnan(level)], color=FAINT, **dots)
        for index, colour in enumerate(_R2_COLOURS):
            name = f"{index / 5:g}\N{EN DASH}{(index + 1) / 5:g}"
            axes.plot(x[level == index], y[level == index], color=colour, label=name, **dots)
        axes.legend(
            title="r²", reverse=True, loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0
        )
    axes.plot(x[lead], y[lead], "D", color=PURPLE, ms=7.5, mec="white", mew=0.6)
    name = label(table["variant_id"][lead])
    axes.annotate(
        name, (x[lead], y[lead]), (0, 7), textcoords="offset points", ha="center", size=8.5
    )
    axes.set(ylabel="\N{MINUS SIGN}log10 P", ylim=(0, 1.14 * y.max() + 0.1))
    lowest = _pip_strip(axes, x, table) if has(table, "pip") else axes
    lowest.ticklabel_format(axis="x", useOffset=False)
    lowest.set_xlabel(f"Chromosome {label(table['chromosome'][0])}, Mb")
    return figure


@plot
def forest(results: Any, variant: str | None = None) -> Figure:
    """Each study's effect and the combined ones, from `meta` with ``per_study=True``.

    By default, of the strongest variant.
    """
    table = _table(results)
    studies = [name.removesuffix(":beta") for name in table.columns if name.endswith(":beta")]
    if not studies:
        raise InputError("A forest plot needs the results of meta with per_study=True.")
    row = table.row(_row_of(table, variant), named=True)
    own = [
        (name, Estimate(row[f"{name}:beta"], row[f"{name}:se"]))
        for name in studies
        if row[f"{name}:se"]
    ]
    combined = [
        ("Fixed effect", Estimate(row["beta"], row["se"])),
        ("Random effects", Estimate(row["beta_random"], row["se_random"])),
    ]
    figure, axes = forest_axes([label(name) for name, _ in own + combined], WIDE)
    figure.set_figheight(figure.get_figheight() + 0.3)
    for index, (_, each) in enumerate(own + combined):
        draw_estimate(axes, index, each.value, *each.interval, BLUE if index < len(own) else ORANGE)
    decimals = max(2, 1 - math.floor(math.log10(row["se"])))
    texts = [interval(each.value, *each.interval, decimals) for _, each in own + combined]
    draw_column(axes, 12, "Effect (95% interval)", texts, INK)
    draw_column(axes, 150, "P", [f"{each.p_two_sided:.2g}" for _, each in own + combined])
    if row.get(f"{own[0][0]}:m") is not None:
        draw_column(axes, 200, "m-value", [f"{row[f'{name}:m']:.2f}" for name, _ in own])
    spread = "" if row["i2"] is None else f" · I² {row['i2']:.0%}"
    axes.set_title(label(row["variant_id"]) + spread)
    axes.set_xlabel(f"Effect of {label(row['effect_allele'])}")
    return figure


@plot
def mr_scatter(results: Any) -> Figure:
    """The instruments' effects on the two traits, with the line of each method of `mr`."""
    fits = {getattr(each, "method", ""): each for each in results}
    if not fits.keys() & _MR_LINES.keys():
        raise InputError("The plot needs the results of mr.")
    first, table = results[0], results[0].context
    x, y = table["exposure_beta"].abs(), table["outcome_beta"] * table["exposure_beta"].sign()
    figure, axes = canvas(5.6, 3.8)
    errors = table["outcome_se"], table["exposure_se"]
    axes.errorbar(x, y, *errors, "o", color=INK, ecolor="#b9c1cb", elinewidth=0.8, ms=4)
    for method, colour in _MR_LINES.items():
        if method in fits and math.isfinite(slope := fits[method].estimate):
            start = fits["egger-intercept"].estimate if method == "egger" else 0
            name = f"{method}: {slope:.3g} (SE {fits[method].se:.2g})"
            axes.axline((0, start), slope=slope, color=colour, linewidth=1.4, label=name)
    axes.axhline(0, color=GREY, linewidth=0.7)
    axes.legend(loc="best")
    axes.set(
        xlabel=f"Effect on {label(first.exposure)}", ylabel=f"Effect on {label(first.outcome)}"
    )
    axes.set_xlim(0, None)
    return figure


def _table(results: Any) -> pl.DataFrame:
    """The tested rows, with ``p`` and its negative logarithm ``height``."""
    table = getattr(results, "variants", results)
    if isinstance(table, list) and table and hasattr(table[0], "statistics"):  # from `gwas`
        table = table[0].file or table[0].statistics.rename(_GWAS_NAMES)
    if isinstance(table, str | os.PathLike):
        table = read_sumstats(table, require_n=False).variants
    elif isinstance(table, list) and table and hasattr(table[0], "gene"):
        table = pl.DataFrame([each.row() for each in table if each.trait == table[0].trait])
        middle = (pl.col("start") + pl.col("end")) // 2
        table = table.drop("variant_id", strict=False).with_columns(position=middle)
    if not isinstance(table, pl.DataFrame) or not {"z", *_P_COLUMNS} & set(table.columns):
        raise InputError("The plot needs summary statistics, or results with Z scores or P values.")
    if has(table, "z"):
        log_p = special.log_ndtr(-table["z"].abs().to_numpy()) + math.log(2)
    else:
        log_p = np.log(
            table[next(filter(table.columns.__contains__, _P_COLUMNS))].to_numpy().clip(1e-300)
        )
    table = table.with_columns(p=np.exp(log_p), height=-log_p / math.log(10)).filter(
        ~np.isnan(log_p)
    )
    if table.is_empty():
        raise InputError("Nothing was tested, so there is nothing to plot.")
    return table


def _located(results: Any) -> pl.DataFrame:
    table = _table(results)
    table = with_loci(table) if has(table, "variant_id") else table
    if not has(table, *LOCUS):
        raise InputError("The plot needs chromosomes and positions.")
    return table.drop_nulls(LOCUS).cast({"chromosome": pl.String})


def _mark_genes(axes: Axes, table: pl.DataFrame) -> None:
    """Move the line of a Manhattan plot to Bonferroni's limit, and name the top genes above it."""
    limit = -math.log10(0.05 / len(table))
    *points, line = axes.lines
    line.set_ydata([limit] * 2)
    starts = {}
    for name, own in zip(sorted(table["chromosome"].unique(), key=sort_key), points):
        own.set_markersize(8)
        starts[name] = np.min(own.get_xdata())
    x = (
        pl.col("chromosome").replace_strict(starts)
        + pl.col("position")
        - pl.col("position").min().over("chromosome")
    )
    table = table.select("gene", x=x, y=pl.col("height").clip(0, 300))
    for gene, *place in table.filter(pl.col("y") > limit).top_k(_NAMED_GENES, by="y").rows():
        axes.annotate(
            label(gene), tuple(place), (4, 0), textcoords="offset points", size=8, va="center"
        )
    axes.set_ylim(0, 1.08 * max(limit, *table["y"]))


def _row_of(table: pl.DataFrame, variant: str | None) -> int:
    row = table["height"].arg_max() if variant is None else table["variant_id"].index_of(variant)
    if row is None:
        raise InputError(
            f"'{variant}' is not among the variants ({examples(table['variant_id'])})."
        )
    return row


def _window(table: pl.DataFrame, at: str | None) -> tuple[pl.DataFrame, int]:
    """The variants to show, and the row of their lead."""
    variant = at
    if at is not None and "-" in at and at not in table["variant_id"]:
        near, variant = inside(read_regions(at), *table.select(LOCUS)), None
        if not near.any():
            raise InputError(f"No variant lies in {at}.")
    else:
        chromosome, position = table.select(LOCUS).row(_row_of(table, at))
        close = (table["position"] - position).abs() <= _FLANK
        near = (close & (table["chromosome"] == chromosome)).to_numpy()
    return table.filter(near), _row_of(table.filter(near), variant)


def _r2_with(table: pl.DataFrame, lead: int, panel: Genotypes) -> np.ndarray:
    """NaN for variants that the panel lacks."""
    from daskh2.io.summary.alleles import match_variants
    from daskh2.loci.studies import DESCRIBED
    from daskh2.protocols.ld.ld_matrices import open_ld

    source, r2 = open_ld(panel, chr=table["chromosome"][0]), np.full(len(table), np.nan)
    match = match_variants(table, source.table(*DESCRIBED), palindromic="keep")
    if lead in match.rows:
        r2[match.rows] = source.matrix(match.reference_rows)[match.rows == lead][0] ** 2
    return r2


def _pip_strip(axes: Axes, x: np.ndarray, table: pl.DataFrame) -> Axes:
    """Axes beneath, where the members of each credible set share a colour."""
    grid = axes.figure.add_gridspec(2, 1, height_ratios=(2, 1))
    axes.set_subplotspec(grid[0])
    strip = axes.figure.add_subplot(grid[1], sharex=axes)
    axes.tick_params(labelbottom=False)
    strip.tick_params(color=GREY, labelcolor=INK, labelsize=9, length=3, width=0.7)
    pip = table["pip"].to_numpy()
    strip.plot(x, pip, ".", color=GREY, ms=4, mew=0, rasterized=True)
    sets = table["credible_set"] if has(table, "credible_set") else pl.Series()
    for index, name in enumerate(sets.drop_nulls().unique().sort()):
        members = sets.eq_missing(name).to_numpy()
        colour = COLOURS[(index + 1) % len(COLOURS)]
        strip.plot(x[members], pip[members], "o", color=colour, label=f"set {name}")
        strip.legend(loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0)
    strip.set(ylabel="PIP", ylim=(-0.05, 1.08))
    return strip
