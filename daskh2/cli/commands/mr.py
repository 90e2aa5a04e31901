from typing import Any

import click

import daskh2
from daskh2.cli.locus_options import POSITIVE, inputs
from daskh2.cli.options import FILE, command


@command
@click.argument("exposure", type=FILE)
@click.argument("outcome", type=FILE)
@click.option("--panel", metavar="GENOTYPES", help="LD for clumping. [default: by distance alone]")
@click.option("--instruments", type=FILE, help="Choose among the IDs listed.")
@click.option(
    "--p-threshold",
    type=click.FloatRange(0, 1, min_open=True),
    help="Largest P for the exposure. [default: 5e-8; 1 with --instruments]",
)
@click.option(
    "--r2",
    type=click.FloatRange(0, 0.9, min_open=True),
    help="Most r2 between instruments. [default: 0.001]",
)
@click.option("--window-kb", type=POSITIVE, help="How far clumping reaches. [default: 10000]")
@click.option("--seed", type=click.IntRange(0), help="For the median's SE. [default: 0]")
@click.option("--out", type=FILE, help="Write the table of instruments.")
@inputs(several=True)
def mr(**options: Any) -> Any:
    """Estimate a causal effect by Mendelian randomisation.

    EXPOSURE and OUTCOME are GWAS files from samples that do not overlap.

    \b
    Example:
      daskh2 mr ldl.tsv.gz cad.tsv.gz --panel eur --report mr.html
    """
    return daskh2.mr(**options)
