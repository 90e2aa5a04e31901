"""Options of the commands for polygenic scores."""

import click

from daskh2.cli import trait_options
from daskh2.cli.model_options import number_list
from daskh2.cli.options import FILE, Decorator, together
from daskh2.cli.sumstats_options import numbers

SHARE = click.FloatRange(0, 1, min_open=True)

pcs = click.option(
    "--pcs", type=click.IntRange(0), help="Principal components to add. [default: 10]"
)

seed = click.option("--seed", type=click.IntRange(0), help="[default: 0]")

thresholds = click.option(
    "--thresholds", metavar="P,...", callback=number_list, help="[default: 11 from 5e-8 to 1]"
)

testing = together(
    trait_options.phenotypes(required=False),
    trait_options.covariates,
    trait_options.prevalence,
    pcs,
    click.option(
        "--training", metavar="GENOTYPES", help="Refuse these samples and their relatives."
    ),
    click.option("--training-ids", type=FILE, help="The training samples (FID IID)."),
    click.option("--drop-overlap", is_flag=True, help="Leave such samples out instead."),
)

study_sizes = together(
    click.option("--n-training", type=float, required=True, help="Samples in the GWAS."),
    click.option(
        "--n-target", type=float, required=True, help="Samples in which the score is tested."
    ),
    thresholds,
    click.option(
        "--prevalence",
        metavar="K[,K]",
        callback=numbers,
        help="In training and target; NA if quantitative.",
    ),
    click.option(
        "--sample-prevalence",
        metavar="P[,P]",
        callback=numbers,
        help="In each sample. [default: 0.5]",
    ),
)


def sampler(chains: str, burn_in: str, sweeps: str) -> Decorator:
    return together(
        click.option("--chains", type=click.IntRange(1), help=f"[default: {chains}]"),
        click.option(
            "--burn-in", type=click.IntRange(0), help=f"Sweeps discarded. [default: {burn_in}]"
        ),
        click.option(
            "--sweeps", type=click.IntRange(4), help=f"Sweeps averaged. [default: {sweeps}]"
        ),
        seed,
    )
