"""Options of the commands that analyse phenotypes."""

import click

from daskh2.cli.options import FILE, FRACTION, Decorator, sample_filters, together

covariates = together(
    click.option("--covar", type=FILE, help="Categorical covariates: FID IID values."),
    click.option("--qcovar", type=FILE, help="Quantitative covariates: FID IID values."),
)


def phenotypes(required: bool = True, mpheno: str = "1") -> Decorator:
    """``--pheno``, and the options that say how to read it."""
    return together(
        click.option("--pheno", type=FILE, required=required, help="Traits: FID IID values."),
        click.option(
            "--mpheno",
            metavar="LIST",
            help=f"Traits by number or name, or all. [default: {mpheno}]",
        ),
        click.option(
            "--trait-type",
            type=click.Choice(["quantitative", "binary"]),
            help="Needed only for a trait coded 0, 1, 2.",
        ),
        click.option(
            "--missing-code", metavar="NUMBER", help="Missing besides NA, or none. [default: -9]"
        ),
    )


traits = together(phenotypes(), covariates)


def study_with(mpheno: str, several: bool = True) -> Decorator:
    """GRMs that are already made, with their traits, which by default are ``mpheno``."""
    return together(
        click.option(
            "--grm",
            metavar="PREFIX",
            required=not several,
            help="A GRM in GCTA's files, or a Zarr store of GRMs.",
        ),
        *[click.option("--mgrm", type=FILE, help="A list of GRMs, one on each line.")] * several,
        phenotypes(mpheno=mpheno),
        covariates,
        sample_filters,
        click.option(
            "--grm-cutoff", metavar="NUMBER", help="Prune relatives, or auto. [default: none]"
        ),
        click.option(
            "--pcs", type=click.IntRange(0), help="Principal components to add. [default: 0]"
        ),
    )


study = study_with(mpheno="1")

prevalence = click.option(
    "--prevalence", type=FRACTION, help="Of a disease in the population: gives the liability scale."
)

constraint = click.option(
    "--reml-constrain/--reml-no-constrain",
    default=None,
    help="Keep variances from going negative. [default: with one GRM, not with several]",
)

solver = together(
    click.option(
        "--solver", type=click.Choice(["auto", "exact", "matrix-free"]), help="[default: auto]"
    ),
    click.option(
        "--probes",
        type=click.IntRange(4),
        help="Random vectors of matrix-free. [default: as needed]",
    ),
    click.option("--seed", type=click.IntRange(0), help="Of those vectors. [default: 0]"),
)
