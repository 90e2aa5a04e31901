from typing import Any

import click

import daskh2
from daskh2.cli import trait_options
from daskh2.cli.model_options import model_options
from daskh2.cli.options import FILE, command, filters


@command
@click.argument("genotypes")
@trait_options.traits
@click.option("--method", metavar="LIST", help="See above. [default: greml-sc]")
@click.option("--model", metavar="NAME", help="The model of greml, he and pcgc. [default: gcta]")
@click.option("--grm-cutoff", metavar="NUMBER", help="Prune relatives, or none. [default: auto]")
@click.option("--kinship", type=FILE, help="Take the relatives from a KING table or a .grm.sp.")
@click.option("--pcs", type=click.IntRange(0), help="Principal components to add. [default: 10]")
@trait_options.prevalence
@trait_options.constraint
@click.option("--threshold", type=float, help="Close pairs in threshold GREML. [default: 0.05]")
@click.option("--dominance", is_flag=True, help="Add a dominance component.")
@click.option("--gxe", type=FILE, help="Add the interaction with these factors: FID IID levels.")
@click.option("--dc", type=click.IntRange(0, 1), help="Dosage compensation on X: full or none.")
@trait_options.solver
@click.option(
    "--sumstats", type=FILE, multiple=True, help="A GWAS of each trait: adds ldsc, sumher."
)
@click.option("--ld", metavar="PREFIX", help="LD scores for ldsc. [default: the cohort's]")
@click.option("--tagging", type=FILE, help="For sumher. [default: the cohort's, by LDAK-Thin]")
@click.option("--sample-prevalence", type=float, multiple=True, help="Each GWAS's share of cases.")
@click.option("--profile", is_flag=True, help="Put the profile likelihood in --json.")
@click.option("--out", metavar="PREFIX", help="Write PREFIX.hsq, as GCTA does.")
@model_options
@filters
def h2(**options: Any) -> Any:
    """Estimate SNP heritability from genotypes and a trait.

    The methods are greml-sc, greml-ms, greml-ldms-r, greml-ldms-i, ldak, ldak-thin, ldak-ms,
    ldak-thin-ms and threshold, which together are "all"; and greml, he and pcgc, which take any
    --model. With --sumstats come ldsc and sumher, which make eleven.

    \b
    Examples:
      daskh2 h2 cohort.zarr --pheno height.txt --covar sex.txt --qcovar age.txt
      daskh2 h2 cohort.zarr --pheno height.txt --method all
      daskh2 h2 cohort.zarr --pheno bmi.txt --method all --sumstats bmi.gz --report bmi.html
      daskh2 h2 cohort.zarr --pheno asthma.txt --prevalence 0.1
    """
    return daskh2.h2(**options)
