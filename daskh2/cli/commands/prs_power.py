from typing import Any

import click

import daskh2
from daskh2.cli import score_options
from daskh2.cli.options import FRACTION, command


@command
@score_options.study_sizes
@click.option("--h2", type=float, required=True, help="Of the training trait.")
@click.option("--causal-fraction", type=float, help="Of the variants. [default: 1]")
@click.option("--covariance", type=float, help="Genetic, with another target trait. [default: h2]")
@click.option("--variants", type=float, help="Independent variants. [default: 60000]")
@click.option("--significance", type=FRACTION, help="The level of the test. [default: 0.05]")
def prs_power(**options: Any) -> Any:
    """Give the expected accuracy and power of a polygenic score.

    \b
    Example:
      daskh2 prs-power --n-training 50000 --n-target 2000 --h2 0.4 --causal-fraction 0.05
    """
    return daskh2.prs_power(**options)
