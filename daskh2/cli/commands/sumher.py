from typing import Any

import click

import daskh2
from daskh2.cli.model_options import number_list
from daskh2.cli.options import FILE, FRACTION, comma_list, command
from daskh2.cli.sumstats_options import quality, reading, regression


@command
@click.argument("sumstats", type=FILE, nargs=-1, required=True)
@click.option(
    "--tagging",
    required=True,
    metavar="FILE,...",
    callback=comma_list,
    help="The heritability model. Several are compared.",
)
@click.option(
    "--inflation",
    type=click.Choice(["additive", "multiplicative", "none"]),
    help="What stands for confounding. [default: additive]",
)
@click.option(
    "--alphas", metavar="A,...", callback=number_list, help="The alpha of each block of categories."
)
@click.option(
    "--explained-max",
    "--cutoff",
    type=FRACTION,
    help="Drop variants that explain this much variance.",
)
@click.option("--n-blocks", type=click.IntRange(2), help="Take SEs from a jackknife.")
@click.option(
    "--keep-palindromic",
    "--allow-ambiguous",
    is_flag=True,
    help="Keep A/T and C/G variants in pairs.",
)
@regression
@quality(0, "0")
@reading(several=True)
def sumher(**options: Any) -> Any:
    """Estimate h2, enrichment and rg under any model (SumHer).

    Each of SUMSTATS is a raw or munged GWAS file. Several give the correlation of every pair.

    \b
    Example:
      daskh2 sumher height.regenie.gz --tagging ldak.thin.hapmap.gbr.tagging
    """
    return daskh2.sumher(**options)
