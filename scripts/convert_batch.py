"""Convert many cohorts, each to a store of its own.

    python scripts/convert_batch.py stores/ data/height data/bmi.vcf.gz 'data/biobank_chr*'

Each input is anything that `daskh2 convert` takes; a quoted pattern makes one store. A finished
store is skipped, so an interrupted batch can be run again. One failure does not stop the others.
"""

import re
from collections import Counter
from pathlib import Path

import click

import daskh2
from daskh2.errors import examples
from daskh2.io.genotypes.registry import FORMATS
from daskh2.io.text import read_lines


def store_name(source: str) -> str:
    name = Path(source).name
    suffixes = [".zarr", ".vcz", *(suffix for form in FORMATS for suffix in form.suffixes)]
    stem = next((name.removesuffix(end) for end in suffixes if name.endswith(end)), name)
    return re.sub(r"\[.*?\]|[*?@]", "", stem).strip("._-") or Path(source).absolute().parent.name


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("inputs", nargs=-1)
@click.option("--list", "listing", type=click.Path(exists=True), help="More inputs, one a line.")
@click.option("--overwrite", is_flag=True, help="Convert again what is converted already.")
@click.option("--threads", type=click.IntRange(1), help="Cores to use. [default: all]")
@click.option("--memory", metavar="SIZE", help="Such as 8GB. [default: all allowed]")
def main(
    folder: Path,
    inputs: tuple[str, ...],
    listing: str | None,
    overwrite: bool,
    threads: int | None,
    memory: str | None,
) -> None:
    sources = list(dict.fromkeys([*inputs, *(read_lines(listing) if listing else ())]))
    if not sources:
        raise click.UsageError("Give at least one input.")
    if shared := [name for name, count in Counter(map(store_name, sources)).items() if count > 1]:
        raise click.UsageError(f"Several inputs would give a store called {examples(shared)}.")
    failures = 0
    for source in sources:
        out = folder / f"{store_name(source)}.zarr"
        try:
            if out.exists() and not overwrite:
                daskh2.open_genotypes(out)
                outcome = "skipped"
            else:
                with daskh2.resources(threads=threads, memory=memory):
                    daskh2.convert(source, out, overwrite=overwrite)
                outcome = "converted"
        except (daskh2.InputError, OSError) as error:
            click.echo(f"Error: {error}", err=True)
            outcome, failures = "failed", failures + 1
        click.echo(f"{source}\t{out}\t{outcome}")
    if failures:
        raise click.ClickException(f"{failures} of {len(sources)} inputs failed.")


if __name__ == "__main__":
    main()
