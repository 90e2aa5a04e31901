"""LD scores for LD-score regression."""

from pathlib import Path
from typing import Any, Unpack

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io.annotations import GENE_WINDOW_KB, Files, annot_files, load_annotations
from daskh2.io.atomic import StrPath, path_list
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.sources import subset
from daskh2.io.summary import ldsc
from daskh2.messages import log
from daskh2.protocols.cohort import Cohort, Filters, Mask, listed_variants, load_cohort
from daskh2.protocols.ld.ld_source import LDSource, Window, unfiltered_variants
from daskh2.reductions.ld import weighted_sums

WINDOW = Window(1000)


def ldscore(
    genotypes: Genotypes,
    *,
    window_kb: float | None = None,
    window_cm: float | None = None,
    window_variants: int | None = None,
    annot: Files = None,
    annot_bed: Files = None,
    annot_genes: Files = None,
    annot_list: Files = None,
    gene_coordinates: StrPath | None = None,
    gene_window_kb: float = GENE_WINDOW_KB,
    build: str | None = None,
    base: bool = True,
    alpha: float = -1.0,
    print_snps: Files = None,
    out: StrPath | None = None,
    **filters: Unpack[Filters],
) -> xr.Dataset:
    """The genotypes with each variant's LD scores, ``variant_ld_score``, along ``annotations``.

    Variant j's score for annotation a is the sum of a_k (r2_jk - (1 - r2_jk) / (n - 2)) over the
    variants k of its window, itself included.

    Parameters
    ----------
    window_kb, window_cm, window_variants
        The window on either side of a variant; by default 1,000 kb.
    annot
        ldsc's ``.annot`` files, full or thin, or the prefix of one per chromosome.
    annot_bed, build
        An annotation for each BED file, ``chromosome:start-end`` or named region.
    annot_genes, gene_coordinates, gene_window_kb
        An annotation for each list of genes: their spans in a table of ``GENE CHR START END``,
        widened on both sides.
    annot_list
        An annotation for each list of variant IDs, with or without values.
    base
        Add an annotation that holds every variant, if there is none. Sets for a cell-type scan go
        without.
    alpha
        Multiply annotations by [p(1 - p)] ** (1 + alpha); 0 is ldsc's ``--per-allele``.
    print_snps
        Give only the scores of the variants listed. They still sum over all variants.
    out
        Write ``out.l2.ldscore.gz``, ``.l2.M`` and ``.l2.M_5_50``; with annotations, also the
        ``.annot.gz`` and ``.frq.gz`` that enrichment needs.
    **filters
        See `select`.
    """
    window = WINDOW.unless(window_kb, window_cm, window_variants)
    cohort = load_cohort(genotypes, **filters)
    source = LDSource.of(cohort)
    stops, shown = source.stops(window), shown_variants(cohort, source, print_snps)
    variants = source.table("variant_id", "chromosome", "position", "cm")
    given = load_annotations(
        variants,
        lambda: unfiltered_variants(genotypes),
        annot=annot,
        annot_bed=annot_bed,
        annot_genes=annot_genes,
        annot_list=annot_list,
        gene_coordinates=gene_coordinates,
        gene_window_kb=gene_window_kb,
        build=build,
    )
    annotated = _with_base(given, len(source)) if base or not given else given
    inputs = {
        path.resolve() for each in path_list(annot) for path in annot_files(each, variants).values()
    }
    is_input = Path(f"{out}{ldsc.ANNOTATIONS}.gz").resolve() in inputs
    if is_input and (
        len(inputs) > 1 or annotated is not given or annot_bed or annot_genes or annot_list
    ):
        raise InputError(
            f"{out}.annot.gz is an input, and would be replaced by one with more annotations. "
            "Give another --out (or --no-base, if it lacks only the base)."
        )
    names, marks = list(annotated), np.array(list(annotated.values())).T
    values = (
        marks
        if alpha == -1
        else marks * (source["maf"] * (1 - source["maf"]))[:, None] ** (1 + alpha)
    )
    scores = weighted_sums(source.correlations, stops, values, 1 / (source.n_samples - 2))
    log.info(f"The mean LD score within {window} is {scores[:, 0].mean():.4g} ({names[0]}).")
    scores = scores if shown.all() else scores[shown]
    if out:
        ldsc.write_ld_scores(
            out,
            ldsc.LDScores(variants.filter(shown), names, scores),
            values.sum(axis=0),
            values.sum(axis=0, where=ldsc.is_common(source["maf"])[:, None]),
            ldsc.Annotations(variants, names, marks) if given and not is_input else None,
            source["frequency"],
        )
        log.info(f"Wrote {out}.l2.ldscore.gz and its counts; give ldsc --ld {out}.")
    return (
        subset(cohort.ds, variants=source["row"][shown])
        .assign(variant_ld_score=(("variants", "annotations"), scores))
        .assign_coords(annotations=names)
    )


def shown_variants(cohort: Cohort, source: LDSource, ids: Any) -> Mask:
    """Which of the source's variants are in a list; all, if there is none."""
    if ids is None:
        return np.ones(len(source), bool)
    return listed_variants(cohort.ds, ids, required=True)[source["row"]]


def _with_base(given: dict[str, NDArray[Any]], size: int) -> dict[str, NDArray[Any]]:
    if any(np.all(values == 1) for values in given.values()):
        return given
    if "base" in given:
        raise InputError("The annotation 'base' does not hold every variant; rename it.")
    return {"base": np.ones(size, bool)} | given
