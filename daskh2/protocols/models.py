"""The heritability models by name, and the builder that makes them for a cohort."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, Literal, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError, examples
from daskh2.io import annotations, chromosomes
from daskh2.io.annotations import AnnotationOptions
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes
from daskh2.keywords import check_keywords, split_keywords
from daskh2.messages import log
from daskh2.model import Model, Vector
from daskh2.protocols.cohort import Cohort, Mask
from daskh2.protocols.ld import gcta_scores
from daskh2.protocols.ld.ld_source import LDSource, Window, unfiltered_variants
from daskh2.protocols.ld.pruning import THIN_R2, THIN_WINDOW, thinned
from daskh2.protocols.variant_table import variant_table
from daskh2.reductions.ld import sums_and_maxima

MAF_BINS = (0.01, 0.1, 0.2, 0.3, 0.4, 0.5)
LD_BINS = 4
_SUPPLIED = "variants weighted as supplied"


class ModelOptions(AnnotationOptions, total=False):
    """The keyword arguments that change a model; `Models` describes them."""

    alpha: float | None
    weights: StrPath | None
    maf_bins: Sequence[float]
    ld_bins: int
    ld_scores: StrPath | None
    ld_block_kb: float
    ld_region_kb: float
    thin_r2: float
    thin_kb: float
    partition: Literal["chromosome"] | None


@dataclass(frozen=True)
class Recipe:
    """A model, in terms of what `Models` knows of a cohort."""

    weights: Callable[["Models"], Vector] | None = None
    weighting: str = ""
    """What a report calls the weights."""
    alpha: float = -1.0
    per_pair: bool = True
    strata: Sequence[Callable[["Models"], Model]] = ()
    """Partitions of the variants, which are crossed."""


class Models:
    """Builds heritability models for one cohort, working out each kind of LD only once.

    Parameters
    ----------
    genotypes
        What the cohort was loaded from; needed only by thin ``.annot`` files.
    alpha
        Expected heritability goes with [2p(1 - p)] ** (1 + alpha). By default the model's own.
    weights
        A file of ``ID weight`` in place of the model's weights. Unlisted variants have none.
    maf_bins
        The edges of the bins (a, b] of minor allele frequency.
    ld_bins, ld_block_kb, ld_region_kb, ld_scores
        The number of quantiles of LD score; the lengths that `gcta_ldscore` takes; or a
        ``.score.ld`` file that holds the scores.
    thin_r2, thin_kb
        The threshold and window of LDAK's thinning and weights.
    partition
        ``"chromosome"`` splits every component by chromosome.
    annot, annot_bed, annot_genes, annot_list, gene_coordinates, gene_window_kb, build
        Split every component by annotations (see `ldscore`), with ``rest`` for variants in none.
    """

    def __init__(
        self, cohort: Cohort, genotypes: Genotypes | None = None, **options: Unpack[ModelOptions]
    ) -> None:
        check_keywords(options, ModelOptions)
        self.cohort, self.genotypes, self.options = cohort, genotypes, options
        self.uniform = Model.uniform(cohort.ds.sizes["variants"])
        self.thin_window = Window(options.get("thin_kb", THIN_WINDOW.size))
        _check(options)

    def resolve(self, model: str | Model) -> Model:
        """The model of a name, or the user's own once it is seen to fit the cohort."""
        if isinstance(model, str):
            return self.build(model)
        if len(model.weights) != len(self.uniform.weights):
            raise InputError(
                f"The model has {len(model.weights):,} variants, but {len(self.uniform.weights):,} "
                "pass the filters. Build it on the Dataset that daskh2.select returns."
            )
        return replace(model, weighting=model.weighting or _SUPPLIED)

    def build(self, name: str, annotated: bool = True) -> Model:
        """The model of this name, without its empty components, and split by any annotations."""
        recipe = _recipe(name)
        strata = [stratum(self) for stratum in recipe.strata]
        if self.options.get("partition"):
            strata.insert(0, self.by_chromosome)
        if annotated and self.annotations:
            strata.insert(0, self.by_annotation)
        alpha = self.options.get("alpha")
        model = replace(
            reduce(Model.crossed, strata or [self.uniform]),
            weights=self._weights(recipe),
            alpha=recipe.alpha if alpha is None else alpha,
            per_pair=recipe.per_pair,
            weighting=_SUPPLIED if self.options.get("weights") else recipe.weighting,
            left_out={why: count for each in strata for why, count in each.left_out.items()},
        )
        if not (filled := model.sizes() > 0).any():
            raise InputError(f"No variant has weight in any component of {name}.")
        if empty := tuple(each for each, used in zip(model.names, filled) if not used):
            log.warning(f"{name}: left out {len(empty)} empty components ({examples(empty)}).")
        return replace(model.only(filled), empty=empty)

    @cached_property
    def source(self) -> LDSource:
        return LDSource.of(self.cohort)

    @cached_property
    def thin_weights(self) -> Vector:
        return self._spread(self._thinned.astype(float))

    @cached_property
    def ldak_weights(self) -> Vector:
        from daskh2.protocols.ld.ldak_weights import weights_of

        left = self.source.take(self._thinned)
        return left.spread(weights_of(left, self.thin_window), len(self.uniform.weights))

    @cached_property
    def annotations(self) -> dict[str, NDArray[Any]]:
        given, _ = split_keywords(self.options, AnnotationOptions)
        if not any(value for key, value in given.items() if key.startswith("annot")):
            return {}
        genotypes = self.cohort.ds if self.genotypes is None else self.genotypes
        return annotations.load_annotations(
            self._variants, lambda: unfiltered_variants(genotypes), **given
        )

    @cached_property
    def by_maf(self) -> Model:
        edges, maf = self.options.get("maf_bins", MAF_BINS), self.cohort.counts.maf
        outside = {
            f"MAF at most {edges[0]:g}": maf <= edges[0],
            f"MAF above {edges[-1]:g}": maf > edges[-1],
        }
        left_out = {reason: int(mask.sum()) for reason, mask in outside.items() if mask.any()}
        for reason, count in left_out.items():
            log.info(f"{count:,} variants are in no MAF bin: {reason}.")
        labels = np.where(maf > edges[-1], -1, np.searchsorted(edges, maf) - 1)
        names = [f"maf{low:g}-{high:g}" for low, high in pairwise(edges)]
        return replace(self.uniform.partitioned(labels, names, "MAF"), left_out=left_out)

    @cached_property
    def by_variant_ld(self) -> Model:
        return self._by_ld("ldscore_SNP", "each variant's LD score", lambda: self._ld_scores)

    @cached_property
    def by_regional_ld(self) -> Model:
        length = self.options.get("ld_region_kb", gcta_scores.REGION_KB)
        return self._by_ld(
            "ldscore_region",
            "regional LD score",
            lambda: gcta_scores.regional_scores(self.source, self._ld_scores, length),
        )

    @cached_property
    def by_chromosome(self) -> Model:
        names = sorted(set(self.cohort.chromosome), key=chromosomes.sort_key)
        index = {name: label for label, name in enumerate(names)}
        labels = np.array([index[name] for name in self.cohort.chromosome])
        return self.uniform.partitioned(labels, [f"chr{name}" for name in names], "chromosome")

    @cached_property
    def by_annotation(self) -> Model:
        given = self.annotations
        if negative := [name for name, values in given.items() if values.min() < 0]:
            raise InputError(f"The annotation {examples(negative)} is negative, as no variance is.")
        rest = ~reduce(np.logical_or, (values != 0 for values in given.values()))
        name = "rest" + "_" * ("rest" in given)
        return self.uniform.annotated(given | {name: rest} if rest.any() else given)

    @cached_property
    def _variants(self) -> pl.DataFrame:
        return variant_table(self.cohort.ds, self.cohort.chromosome)

    @cached_property
    def _thinned(self) -> Mask:
        return thinned(self.source, self.options.get("thin_r2", THIN_R2), self.thin_window)

    @cached_property
    def _ld_scores(self) -> Vector:
        length = self.options.get("ld_block_kb", gcta_scores.BLOCK_KB)
        stops = gcta_scores.block_stops(self.source, length)
        return 1 + sums_and_maxima(self.source.correlations, stops)[0]

    def _weights(self, recipe: Recipe) -> Vector:
        if (path := self.options.get("weights")) is None:
            return recipe.weights(self) if recipe.weights else self.uniform.weights
        weights = annotations.read_values(path, self._variants, default=1)
        if len(negative := self._variants["variant_id"].filter(weights < 0)):
            raise InputError(f"{path}: the weight of {negative[0]} is negative.")
        log.info(f"{path} gives weight to {np.sum(weights > 0):,} of {len(weights):,} variants.")
        return weights

    def _by_ld(self, column: str, by: str, compute: Callable[[], Vector]) -> Model:
        """Quantiles over all the variants in MAF bins. A tie goes to the lower."""
        binned, count = self.by_maf.members.sum(axis=1) > 0, self.options.get("ld_bins", LD_BINS)
        if (path := self.options.get("ld_scores")) is None:
            # Single precision keeps equal scores equal, in whatever order they were summed.
            scores = self._spread(compute(), fill=1).astype(np.float32).astype(float)
        else:
            scores = annotations.read_gcta_scores(path, column, self._variants)
            if len(absent := self._variants["variant_id"].filter(binned & np.isnan(scores))):
                raise InputError(f"{path} lacks {len(absent):,} variants, such as {absent[0]}.")
        cuts = np.quantile(scores[binned], np.arange(1, count) / count) if binned.any() else []
        names = [f"ld{index + 1}" for index in range(count)]
        return self.uniform.partitioned(
            np.where(binned, np.searchsorted(cuts, scores), -1), names, by
        )

    def _spread(self, values: Vector, fill: float = 0) -> Vector:
        return self.source.spread(values, len(self.uniform.weights), fill)


_MAF = (lambda models: models.by_maf,)
_LDAK = Recipe(lambda models: models.ldak_weights, "LDAK's weights", alpha=-0.25, per_pair=False)
_LDAK_THIN = replace(
    _LDAK, weights=lambda models: models.thin_weights, weighting="variants thinned for LD"
)

MODELS = {
    "gcta": Recipe(),
    "greml-sc": Recipe(),
    "greml-ms": Recipe(strata=_MAF),
    "greml-ldms-r": Recipe(strata=(*_MAF, lambda models: models.by_regional_ld)),
    "greml-ldms-i": Recipe(strata=(*_MAF, lambda models: models.by_variant_ld)),
    "ldak": _LDAK,
    "ldak-thin": _LDAK_THIN,
    "ldak-ms": replace(_LDAK, strata=_MAF),
    "ldak-thin-ms": replace(_LDAK_THIN, strata=_MAF),
}


def split_model_options(
    model: str | Model | None, options: dict[str, Any]
) -> tuple[ModelOptions, Any]:
    """The keyword arguments that are for `Models`, and the others. Refuses early what it can."""
    if isinstance(model, str):
        _recipe(model)
    own, others = split_keywords(options, ModelOptions)
    _check(own)
    return own, others


def check_alpha(alpha: float) -> float:
    if not -5 <= alpha <= 5:
        raise InputError(f"--alpha must be from -5 to 5, not {alpha}.")
    return alpha


def _recipe(name: str) -> Recipe:
    if name.lower() not in MODELS:
        raise InputError(f"There is no model '{name}'. The models are: {', '.join(MODELS)}.")
    return MODELS[name.lower()]


def _check(options: ModelOptions) -> None:
    edges = np.array(options.get("maf_bins", MAF_BINS), float)
    if not (len(edges) > 1 and edges[0] >= 0 and edges[-1] <= 0.5 and np.all(np.diff(edges) > 0)):
        raise InputError(f"--maf-bins must be two or more rising edges in 0 to 0.5, not {edges}.")
    if not 1 <= options.get("ld_bins", LD_BINS) <= 100:
        raise InputError("--ld-bins must be from 1 to 100.")
    check_alpha(options.get("alpha") or 0)
    if options.get("partition") not in (None, "chromosome"):
        raise InputError(f"--partition can only be chromosome, not {options['partition']}.")
