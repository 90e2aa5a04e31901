"""The formats in which genotypes are read. The command line's help reads this, so it is light."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    name: str
    reader: str
    """As ``module:function``: it takes a file's path, and returns a Dataset."""
    suffixes: tuple[str, ...] = ()
    """Of the file that holds the genotypes."""
    companions: tuple[str, ...] = ()
    """Of the files that go with it."""
    options: tuple[str, ...] = ()
    """The keywords of `open_genotypes` that the reader takes too."""
    reads_several: bool = False
    """Whether the reader takes the list of all paths. Otherwise its Datasets are joined."""


FORMATS = [
    Format(
        "PLINK 1",
        "daskh2.io.genotypes.plink:read_plink",
        suffixes=(".bed",),
        companions=(".bim", ".fam"),
        reads_several=True,
    ),
    Format(
        "PGEN",
        "daskh2.io.genotypes.pgen:read_pgen",
        suffixes=(".pgen",),
        companions=(".pvar", ".pvar.zst", ".psam", ".bim", ".fam"),
    ),
    Format("BGEN", "daskh2.io.genotypes.bgen:read_bgen", (".bgen",), companions=(".sample",)),
    Format(
        "VCF",
        "daskh2.io.genotypes.vcf:read_vcf",
        suffixes=(".vcf.gz", ".vcf.bgz", ".vcf", ".bcf"),
        options=("every_field", "scratch"),
        reads_several=True,
    ),
]
"""A prefix stands for the first of these that is there."""

STORE = Format("Zarr", "daskh2.io.genotypes.store:open_store", options=("allow_absent_chunks",))


def known_formats() -> str:
    """The formats, for help texts and messages."""
    files = (f"{form.name} ({', '.join(form.suffixes)})" for form in FORMATS)
    return f"{', '.join(files)} or a {STORE.name} store"
