from typing import Any

import click

import daskh2
from daskh2.cli.options import FRACTION, command


@command
@click.argument("out")
@click.option("--samples", type=int, help="[default: 2000]")
@click.option("--variants", type=int, help="[default: 20000]")
@click.option("--h2", type=float, help="True heritability. [default: 0.5]")
@click.option("--seed", type=int, help="[default: 0]")
@click.option("--families", type=int, help="Families of four among the samples. [default: 0]")
@click.option("--populations", type=int, help="[default: 1]")
@click.option("--fst", type=float, help="Drift between populations. [default: 0.01]")
@click.option("--missing", type=float, help="Share of missing calls. [default: 0.003]")
@click.option("--spacing-kb", type=float, help="Between variants. [default: 8]")
@click.option("--sequenced", is_flag=True, help="Mostly rare variants, as in sequence data.")
@click.option("--traits", type=int, help="[default: 1]")
@click.option("--rg", type=float, help="Genetic correlation of the traits. [default: 0]")
@click.option("--causal", type=int, help="Causal variants. [default: 2000]")
@click.option("--alpha", type=float, help="A variant's h2 goes with 2pq^(1+alpha). [default: -1]")
@click.option("--max-maf", type=float, help="Greatest frequency of a causal variant.")
@click.option("--prevalence", type=FRACTION, help="Make the traits case/control.")
@click.option("--sample-prevalence", type=FRACTION, help="Sample cases up to this share.")
@click.option("--overwrite", "--force", is_flag=True, help="Replace earlier files of these names.")
def simulate(**options: Any) -> None:
    """Simulate a cohort with traits of known heritability.

    Writes the PLINK fileset OUT (or a store, if OUT ends in .zarr), OUT.pheno and OUT.effects.

    \b
    Example:
      daskh2 simulate sim --samples 5000 --variants 50000 --h2 0.4 --seed 1
    """
    daskh2.simulate(**options)
