"""Burden, SKAT and SKAT-O of every gene, from individuals or from their summary statistics."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from daskh2.errors import InputError, examples
from daskh2.estimators.block_regression import Array
from daskh2.io import packed
from daskh2.io.annotations import read_genes
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.sources import Index
from daskh2.io.summary.sumstats import Reading
from daskh2.io.tables import read_table
from daskh2.io.traits.phenotypes import TraitOptions
from daskh2.io.traits.sample_data import SampleData
from daskh2.keywords import split_keywords
from daskh2.loci.aligned import load_aligned
from daskh2.loci.definitions import region_loci
from daskh2.loci.effects import scale_of
from daskh2.loci.estimators.gene_tests import SetTests, score_tests
from daskh2.loci.estimators.scores import NullModel
from daskh2.loci.findings import saved
from daskh2.loci.genes import GENE_COLUMNS, GeneRecord, split_genes
from daskh2.loci.tasks import LD, Calls, Failure, Locus, run_loci
from daskh2.messages import log
from daskh2.protocols.cohort import load_cohort
from daskh2.protocols.ld.ld_source import LDSource
from daskh2.protocols.preparation.gwas import analysed_samples
from daskh2.reductions.scheduling import task
from daskh2.results import Results

_RARE = 0.01
_MATRICES = 12
"""How many squares of a gene's variants its tests hold at once."""

_Tested = Iterator[tuple[str, Sequence[Locus], list[SetTests | Failure]]]


@dataclass(kw_only=True)
class GeneTest(GeneRecord):
    """The tests of one gene; `SetTests` describes them."""

    burden_z: float = math.nan
    p_burden: float = math.nan
    q: float = math.nan
    p_skat: float = math.nan
    rho: float = math.nan
    p_skato: float = math.nan


@dataclass(frozen=True)
class _Genes:
    """Sets of IDs, or regions, and how their variants are weighted."""

    path: str
    table: pl.DataFrame
    shape: float

    def loci(self, source: LDSource) -> Sequence[Locus]:
        if "variant_id" not in self.table.columns:
            return region_loci(source, self.table.rename({"gene": "name"}))
        known = source.table("variant_id").with_row_index("row")
        joined = self.table.join(known, "variant_id", "left", maintain_order="left")
        if (absent := joined["row"].null_count()) == len(joined):
            raise InputError(
                f"No variant of {self.path} ({examples(joined['variant_id'])}) is among those analysed "
                f"({examples(known['variant_id'])})."
            )
        log.info(f"{self.path}: {len(joined) - absent:,} of {len(joined):,} entries can be tested.")
        sets = joined.select("gene", "row").drop_nulls().unique().sort("row")
        return split_genes(source, joined["gene"], sets)

    def weights(self, frequency: Array) -> Array:
        """The Beta(1, shape) density at the MAF, negated where the effect allele is the major one."""
        density = self.shape * np.maximum(frequency, 1 - frequency) ** (self.shape - 1)
        return np.where(frequency > 0.5, -density, density)


def gene_test(
    genotypes: Genotypes,
    *,
    pheno: SampleData | None = None,
    sumstats: StrPath | None = None,
    sets: StrPath | None = None,
    gene_coordinates: StrPath | None = None,
    gene_window_kb: float = 0,
    weight_shape: float = 25,
    saddlepoint: bool = True,
    out: StrPath | None = None,
    **options: Any,
) -> Results[GeneTest]:
    """Test the variants of each gene together: burden, SKAT and SKAT-O.

    Parameters
    ----------
    genotypes
        Of unrelated people. With ``sumstats``, those of the GWAS itself, or their stored LD; another
        panel is accepted only for variants with a MAF of at least 0.01.
    pheno, sumstats
        The traits, or in their place single-variant statistics.
    sets, gene_coordinates, gene_window_kb
        The genes: lines of a gene and a variant's ID, or a table of GENE CHR START END with a margin.
    weight_shape
        Scores are weighted by the Beta(1, shape) density at the MAF; 1 weighs them alike.
    saddlepoint
        For a disease in ``pheno``, allow for the long tails that few cases or carriers give.
    out
        Write the table of genes here.
    **options
        The filters of `select`, with the options of `load_traits` or of `read_sumstats`.
    """
    if (pheno is None) == (sumstats is None):
        raise InputError("Give either --pheno or --sumstats.")
    if sets is not None and gene_coordinates is None:
        genes = _Genes(str(sets), _read_sets(sets), weight_shape)
    elif gene_coordinates is not None and sets is None:
        genes = _Genes(
            str(gene_coordinates), read_genes(gene_coordinates, gene_window_kb), weight_shape
        )
    else:
        raise InputError("Give either --sets or --gene-coordinates.")
    foreign, mode = (TraitOptions, "--pheno") if pheno is None else (Reading, "--sumstats")
    if idle := sorted(options.keys() & foreign.__annotations__.keys()):
        raise InputError(f"--{idle[0].replace('_', '-')} goes with {mode}.")
    if sumstats is not None:
        tested = _from_statistics(genotypes, sumstats, genes, options)
    else:
        tested = _from_individuals(genotypes, pheno, genes, saddlepoint, options)
    records = [
        GeneTest(
            **gene.described("gene"),
            trait=trait,
            **({"problem": found.cause} if isinstance(found, Failure) else found._asdict()),
        )
        for trait, loci, results in tested
        for gene, found in zip(loci, results)
    ]
    return saved(records, out)


def _read_sets(path: StrPath) -> pl.DataFrame:
    table = read_table(path, header=lambda row: row[0].lstrip("#").lower() in GENE_COLUMNS)
    if len(table.columns) < 2:
        raise InputError(f"{path} should have a gene and a variant's ID on each line.")
    ids = table.find("variant_id", "SNP", "ID", "rsid") or table.columns[1]
    sets = pl.DataFrame({"gene": table.text(table.columns[0]), "variant_id": table.text(ids)})
    return sets.drop_nulls()


def _from_individuals(
    genotypes: Genotypes, pheno: Any, genes: _Genes, saddlepoint: bool, options: Any
) -> _Tested:
    reading, filters = split_keywords(options, TraitOptions)
    ds, traits = analysed_samples(genotypes, pheno, filters, reading)
    cohort = load_cohort(ds, **filters)
    source = LDSource.of(cohort)
    loci = genes.loci(source)

    def arguments(at: Locus) -> tuple[Calls, Array]:
        return Calls(source, at.rows, cohort.ds), genes.weights(source["frequency"][at.rows])

    for trait in traits:
        if trait.problem:
            yield trait.name, loci, [Failure(trait.problem)] * len(loci)
            continue
        model = NullModel.of(trait.design().matrix, trait.values, trait.binary)
        rows = trait.rows if len(trait.rows) < source.n_samples else None
        test = task(partial, _test_block, model, rows, saddlepoint and trait.binary)
        yield trait.name, loci, run_loci(loci, test, arguments, f"Testing {trait.name}", _MATRICES)


def _test_block(
    model: NullModel, rows: Index | None, saddlepoint: bool, block: packed.Block, weights: Array
) -> SetTests:
    """``rows`` are the samples with the trait, unless all have it."""
    count = len(model.residuals)
    dosages = packed.dosages(block if rows is None else packed.take_samples(block, rows), count)
    missing = np.isnan(dosages)
    np.copyto(dosages, 0, where=missing)
    called = np.maximum(count - np.count_nonzero(missing, axis=1), 1)
    mean = (dosages.sum(axis=1, dtype=float) / called).astype(np.float32)[:, None]
    np.copyto(dosages, mean, where=missing)
    dosages -= np.rint(mean)  # exact, and it keeps products small whichever allele is counted
    scores, covariance = model.scores(dosages)
    if saddlepoint:
        covariance = model.widened(dosages, scores, covariance, weights)
    return score_tests(scores, covariance, weights)


def _from_statistics(panel: Genotypes, sumstats: StrPath, genes: _Genes, inputs: Any) -> _Tested:
    aligned = load_aligned(sumstats, panel, **inputs)
    source, size = aligned.source, float(np.median(aligned["n"]))
    loci = genes.loci(source)
    if not 0.9 * size <= source.n_samples and any(
        np.any(source["maf"][at.rows] < _RARE) for at in loci
    ):
        raise InputError(
            f"{sumstats} is of {size:,.0f} people but {source.name} of {source.n_samples:,}. Rare "
            f"variants need the LD of the GWAS's own samples; with another panel, give --maf {_RARE}."
        )
    z, se = aligned["z"][0], scale_of(aligned, 0).se

    def arguments(at: Locus) -> tuple[Any, ...]:
        weights = genes.weights(source["frequency"][at.rows])
        return LD(source, at.rows), z[at.rows], se[at.rows], weights

    results = run_loci(loci, _test_statistics, arguments, "Testing genes", _MATRICES)
    yield aligned.studies[0].trait, loci, results


def _test_statistics(ld: Array, z: Array, se: Array, weights: Array) -> SetTests:
    return score_tests(z / se, ld / np.outer(se, se), weights)
