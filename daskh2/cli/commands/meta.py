from typing import Any

import click

import daskh2
from daskh2.cli.model_options import POSITIVE
from daskh2.cli.options import FILE, command
from daskh2.cli.sumstats_options import reading


@command
@click.argument("sumstats", type=FILE, nargs=-1, required=True)
@click.option("--out", type=FILE, required=True, help="The table to write.")
@click.option(
    "--weight-by",
    type=click.Choice(["se", "n"]),
    help="By inverse variance or by sample size. [default: se, if every file has effect sizes]",
)
@click.option("--re2", is_flag=True, help="Add Han and Eskin's random-effects test.")
@click.option(
    "--m-values", type=click.FloatRange(0, 1), metavar="P", help="Add m-values where P is below."
)
@click.option("--m-prior", type=POSITIVE, help="Prior SD of effects, for m-values. [default: 0.2]")
@click.option(
    "--z-correlation", metavar="FILE|estimate", help="Under the null, of studies that share people."
)
@click.option("--per-study", is_flag=True, help="Add each study's aligned effect and SE.")
@click.option(
    "--palindromic",
    type=click.Choice(["auto", "keep", "frequency", "drop"]),
    help="A/T and C/G variants. [default: auto; kept unless a study's strand differs]",
)
@reading(several=True)
def meta(**options: Any) -> Any:
    """Meta-analyse GWAS, with fixed and random effects.

    Each of SUMSTATS is one study's GWAS file, in any usual format.

    \b
    Example:
      daskh2 meta ukb.regenie.gz finngen.gz mvp.tsv --out combined.tsv
    """
    return daskh2.meta(**options)
