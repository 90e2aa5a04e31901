from typing import Any

import click

import daskh2
from daskh2.cli import trait_options
from daskh2.cli.model_options import model_options
from daskh2.cli.options import command, filters


@command
@click.argument("genotypes")
@trait_options.traits
@click.option("--out", required=True, metavar="PREFIX", help="For PREFIX.blup and PREFIX.weights.")
@click.option("--model", metavar="NAME", help="Such as greml-ms or ldak-thin. [default: gcta]")
@click.option("--pcs", type=click.IntRange(0), help="Principal components to add. [default: 0]")
@trait_options.solver
@model_options
@filters
def blup(**options: Any) -> Any:
    """Predict breeding values and variant effects.

    Samples without a phenotype get a breeding value too.

    \b
    Example:
      daskh2 blup herd.zarr --pheno milk.txt --covar farm.txt --out milk
    """
    return daskh2.blup(**options)
