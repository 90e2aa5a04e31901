"""Transcriptome-wide association from a GWAS and the weights that predict each gene's expression."""

import math
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
import polars as pl

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array, Estimate
from daskh2.io.atomic import StrPath, path_list
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.sources import Index
from daskh2.io.summary.weights import read_weights
from daskh2.io.tables import read_table
from daskh2.loci.aligned import Inputs, load_aligned
from daskh2.loci.estimators import expression
from daskh2.loci.findings import saved
from daskh2.loci.genes import GENE_COLUMNS, Gene, GeneRecord, placed, split_genes
from daskh2.loci.studies import Paths
from daskh2.loci.tasks import LD, Failure, run_loci
from daskh2.protocols.ld.ld_source import LDSource
from daskh2.results import Results

_NEIGHBOURS = 25
"""On either side of a variant without a Z score, those that help to impute it."""
_LEAST_SHARE = 0.5


@dataclass(kw_only=True)
class ExpressionTest(GeneRecord):
    """The association of a trait with a gene's predicted expression."""

    n_imputed: int
    """Of the variants with a weight and LD, those without a Z score."""
    weight_share: float
    """Of the squared weights, the share on variants that the panel has."""
    r2: float = math.nan
    """Between the prediction and the part of it that could be tested."""
    z: float = math.nan
    """Positive if more expression goes with more of the trait."""
    p_value: float = math.nan


def twas(
    sumstats: StrPath,
    weights: Paths,
    panel: Genotypes,
    out: StrPath | None = None,
    *,
    r2_min: float = 0.7,
    ld_check: bool = True,
    **inputs: Unpack[Inputs],
) -> Results[ExpressionTest]:
    """Test each gene's predicted expression against a trait.

    Parameters
    ----------
    weights
        Tables of ``variant_id``, ``effect_allele``, ``other_allele`` and ``weight`` (per allele), as
        `blup` writes them. A file holds one gene, unless it has the column ``gene``.
    panel
        Genotypes, or a store that `ld_store` wrote.
    r2_min
        A gene is tested only if the variants with Z scores capture this much of its prediction.
    ld_check
        Treat Z scores that disagree with the panel's LD as missing.
    out
        Write the table of genes here.
    **inputs
        See `read_sumstats`, and for the panel `select`.
    """
    table = _read_models(weights)
    aligned = load_aligned(
        sumstats, panel, variants="panel", require_n=False, ld_check=ld_check, **inputs
    )
    source, z, typed = aligned.source, aligned["z"][0], np.flatnonzero(aligned.present[0])
    weight = pl.col("weight")
    table = table.with_columns(share=weight**2 / (weight**2).sum().over("gene"))
    known = placed(table, source, "The weights").drop_nulls("row").sort("row")
    if len(repeats := known.filter(pl.struct("gene", "row").is_duplicated())):
        raise InputError(f"{repeats['gene'][0]} has two weights for {repeats['variant_id'][0]}.")
    scale = np.sqrt(source["variance"][known["row"].to_numpy()])
    known = known.select("gene", "row", "share", weight * pl.col("sign") * scale)
    genes = split_genes(source, table["gene"], known)

    def arguments(gene: Gene) -> tuple[LD, Array, Array]:
        more = _neighbours(source, typed, gene.rows[np.isnan(z[gene.rows])], gene.rows)
        rows = np.append(gene.rows, more)
        return LD(source, rows), z[rows], np.append(gene.values["weight"], 0 * more)

    records = []
    for gene, found in zip(genes, run_loci(genes, expression.twas, arguments, "Testing genes", 3)):
        record = ExpressionTest(
            **gene.described("gene"),
            trait=aligned.studies[0].trait,
            n_imputed=int(np.isnan(z[gene.rows]).sum()),
            weight_share=round(float(gene.values["share"].sum()), 12),
        )
        records.append(_concluded(record, found, r2_min))
    return saved(records, out)


def _concluded(
    record: ExpressionTest, found: expression.Predicted | Failure, r2_min: float
) -> ExpressionTest:
    if isinstance(found, Failure):
        return replace(record, problem=found.cause)
    if record.weight_share < _LEAST_SHARE:
        return replace(record, problem="most of the weight is on variants that the panel lacks")
    if found.r2 < r2_min:
        return replace(
            record, r2=found.r2, problem="too much of the weight is on variants without Z"
        )
    return replace(record, r2=found.r2, z=found.z, p_value=Estimate(found.z, 1).p_two_sided)


def _neighbours(source: LDSource, typed: Index, lacking: Index, own: Index) -> Index:
    """The variants, beside a gene's ``own``, from which those ``lacking`` a Z score are imputed."""
    if not len(lacking):
        return lacking
    near = np.searchsorted(typed, lacking)[:, None] + np.arange(-_NEIGHBOURS, _NEIGHBOURS)
    near = typed[near.clip(0, len(typed) - 1)]
    here, there = (source.chromosome_edges.searchsorted(it, "right") for it in (lacking, near))
    return np.setdiff1d(near[there == here[:, None]], own)


def _read_models(paths: Paths) -> pl.DataFrame:
    """A row for each gene and variant with a weight."""
    parts = []
    for path in path_list(paths):
        weights, genes = read_weights(path), _genes_of(path)
        if weights.variants["other_allele"].has_nulls():
            raise InputError(f"{path} needs both alleles of every variant: add other_allele.")
        for name, values in weights.values.to_dict().items():
            suffix = f":{name}" if weights.values.width > 1 else ""
            gene = pl.lit(name) if genes is None else genes + suffix
            parts.append(
                weights.variants.with_columns(gene=gene, weight=values).filter(values != 0)
            )
    if not sum(map(len, parts)):
        raise InputError("No variant has a weight other than 0.")
    return pl.concat(parts, how="diagonal")


def _genes_of(path: StrPath) -> pl.Series | None:
    def select(names: list[str]) -> dict[str, type[str]]:
        return {name: str for name in names if name.lower() in GENE_COLUMNS} or {names[0]: str}

    table = read_table(path, select=select)
    if (column := table.find(*GENE_COLUMNS)) is None:
        return None
    if (genes := table.text(column)).has_nulls():
        raise table.error(genes.is_null().arg_true()[0], "there is no gene")
    return genes
