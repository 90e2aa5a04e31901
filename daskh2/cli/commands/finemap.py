from typing import Any

import click

import daskh2
from daskh2.cli.locus_options import exact_ld, inputs, ld_check, loci
from daskh2.cli.model_options import POSITIVE, R2, annotation_options
from daskh2.cli.options import FILE, FRACTION, command


@command
@click.argument("sumstats", type=FILE, nargs=-1, required=True)
@click.option(
    "--panel",
    required=True,
    multiple=True,
    metavar="GENOTYPES",
    help="Genotypes or stored LD of the same ancestry; one for each of SUMSTATS.",
)
@click.option("--out", type=FILE, help="A table of variants, with pip and credible_set.")
@click.option("--method", type=click.Choice(["susie", "abf"]), help="[default: susie]")
@click.option("--max-causal", type=click.IntRange(1), help="Variants in a locus. [default: 10]")
@click.option("--coverage", type=FRACTION, help="Of a credible set. [default: 0.95]")
@click.option("--purity", type=click.FloatRange(0, 1), help="Least |r| in a set. [default: 0.5]")
@click.option("--p-threshold", type=R2, help="Fit SuSiE where P is below. [default: Bonferroni's]")
@click.option("--priors", type=FILE, help="Lines of 'ID weight'.")
@click.option(
    "--prior-sd", type=POSITIVE, help="Of an effect, for abf. [default: 0.15 SD; log odds 0.2]"
)
@click.option(
    "--fit-residual", is_flag=True, help="Estimate the residual variance; in-sample LD only."
)
@exact_ld
@ld_check
@loci
@annotation_options
@inputs(several=True)
def finemap(**options: Any) -> Any:
    """Find likely causal variants, and their credible sets.

    SUMSTATS is the GWAS of one locus or of a genome; several are ancestries of one trait.

    \b
    Example:
      daskh2 finemap height.txt.gz --panel europeans --out height.pip.tsv
    """
    return daskh2.finemap(**options)
