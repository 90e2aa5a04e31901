from typing import Any

import click

import daskh2
from daskh2.cli.model_options import number_list
from daskh2.cli.options import FRACTION, Decorator, command


def _per_trait(name: str, text: str, required: bool = False) -> Decorator:
    return click.option(name, metavar="X[,X]", callback=number_list, required=required, help=text)


@command
@_per_trait("--h2", "The heritability, of the liability if there is a prevalence.", required=True)
@_per_trait("--samples", "How many have the trait. [default: those of --grm]")
@_per_trait("--prevalence", "Of a disease in the population; 0 for a quantitative trait.")
@_per_trait("--sample-prevalence", "The share of cases in the study. [default: the prevalence]")
@click.option("--rg", type=float, help="The genetic correlation, for a study of two traits.")
@click.option("--rp", type=float, help="Their phenotypic correlation. [default: from --rg alone]")
@click.option("--overlap", type=int, help="Samples with both traits. [default: as many as can]")
@click.option("--grm", metavar="PREFIX", help="Measure the variance of relatedness in this GRM.")
@click.option("--grm-variance", type=float, help="Or give it. [default: 2e-5, as in Europeans]")
@click.option("--significance", type=FRACTION, help="The level of the tests. [default: 0.05]")
@click.option("--target", type=FRACTION, help="The power that n_needed is for. [default: 0.8]")
def power(**options: Any) -> Any:
    """Give the standard error and power of a planned GREML study.

    \b
    Examples:
      daskh2 power --h2 0.2 --samples 4000
      daskh2 power --h2 0.2,0.5 --samples 8000,5000 --rg 0.4 --overlap 0
    """
    return daskh2.power(**options)
