from typing import Any

import click

import daskh2
from daskh2.cli.options import FILE, command, filters_with
from daskh2.io.genotypes.registry import known_formats


@command
@click.argument("genotypes", nargs=-1, required=True)
@click.argument("out")
@click.option("--overwrite", "--force", is_flag=True, help="Replace an earlier OUT.")
@click.option("--fam", type=FILE, help="Take families, parents and sexes from this .fam file.")
@click.option(
    "--hard-call-threshold",
    type=click.FloatRange(0, 0.5),
    help="In .bed output, a dosage further than this from a call is missing. [default: 0.1]",
)
@filters_with(chromosomes="all")
def convert(genotypes: tuple[str, ...], **options: Any) -> None:
    """Convert genotypes to a chunked Zarr store, or to PLINK.

    GENOTYPES is a file or prefix, or one a chromosome, in any of these formats: {formats}.

    An OUT that ends in .bed is written as a PLINK fileset. Everything is kept unless filtered.

    \b
    Examples:
      daskh2 convert cohort cohort.zarr
      daskh2 convert 'chr*.vcf.gz' cohort.zarr --info 0.8
      daskh2 convert cohort.zarr common.bed --maf 0.05
    """
    daskh2.convert(genotypes, **options)


convert.help = str(convert.help).format(formats=known_formats())
