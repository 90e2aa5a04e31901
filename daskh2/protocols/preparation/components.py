"""Principal components of a cohort's genotypes, for every analysis that needs them.

They are the leading eigenvectors of the GRM, K = Z'WZ with W = 1 / (2pq M). For an eigenvector v
with eigenvalue a, the loadings W Z v / a give v back as Z' loadings.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2 import runtime
from daskh2.errors import InputError
from daskh2.estimators.eigen import WIDTH, Array, basis_size, leading_eigenpairs
from daskh2.io.chromosomes import is_autosome
from daskh2.io.regions import RegionList, inside, looks_human, read_regions
from daskh2.io.sources import Index, subset
from daskh2.io.variants import LOCUS
from daskh2.messages import log, progress
from daskh2.protocols.cohort import Cohort, Mask
from daskh2.protocols.ld.ld_source import LDSource, Window
from daskh2.protocols.ld.pruning import PRUNE_R2, PRUNE_WINDOW, pruned
from daskh2.protocols.variant_table import VARIANT_BYTES, variant_table
from daskh2.reductions.counts import count_variants
from daskh2.reductions.principal import relating, standardising_weights
from daskh2.reductions.products import GenotypeMatrix

LEAST_MAF = 0.01
TOLERANCE = 4e-4
"""The greatest |Kv - av| / a. The error in an eigenvalue goes with its square."""

_UNMAPPED_WINDOW = Window(200, "variants")
_VARIANT_BYTES = VARIANT_BYTES + 100
"""While the variants are listed twice: all, and those to be pruned."""
_NULL = 1e-6
"""Eigenvalues under this share of the first are zero but for rounding."""


@dataclass(frozen=True)
class Components:
    """Fewer than were asked for, if the genotypes have no more."""

    values: Array
    vectors: Array
    """Samples by components, of length 1 in the samples that they were fitted on."""
    converged: NDArray[np.bool_]
    variants: Index
    """The positions in the cohort of those used."""

    @property
    def names(self) -> list[str]:
        return [f"PC{number + 1}" for number in range(len(self.values))]

    def loadings(self, cohort: Cohort) -> Array:
        """For each of ``variants``, what a copy of allele 1 adds to each component."""
        used = cohort.take(self.variants)
        matrix = GenotypeMatrix(used.ds, 2 * used.counts.frequency, columns=len(self.values))
        return (
            standardising_weights(used.counts)[:, None] * matrix.times(self.vectors) / self.values
        )


def cohort_components(cohort: Cohort, count: int, fitted: Mask | None = None) -> Components:
    """Components from common autosomal variants, pruned for LD, outside long-range LD.

    With ``fitted``, only those samples define the components, and the others are projected.
    """
    own = cohort
    if fitted is not None and not fitted.all():
        ds = subset(cohort.ds, samples=fitted)
        own = Cohort(ds, count_variants(ds), cohort.chromosome)
    usable = _varying(own)
    for wanted in (autosomal(own.chromosome), own.counts.maf >= LEAST_MAF):
        usable = usable & wanted if np.any(usable & wanted) else usable
    found = components_of(own, independent_variants(own, usable), count)
    if own is cohort or not len(found.values):
        return found
    used = subset(cohort.ds, variants=found.variants)
    matrix = GenotypeMatrix(used, 2 * own.counts.frequency[found.variants], columns=count)
    return replace(found, vectors=matrix.transposed_times(found.loadings(own)))


def autosomal(chromosome: NDArray[np.object_]) -> Mask:
    """Which variants lie on autosomes or, if none does, are unmapped."""
    names = set(chromosome)
    autosomes = set(filter(is_autosome, names)) or names & {"0"}
    return np.fromiter(map(autosomes.__contains__, chromosome), bool, len(chromosome))


def independent_variants(
    cohort: Cohort,
    among: Mask | None = None,
    r2: float = PRUNE_R2,
    regions: RegionList | None = None,
) -> Index:
    """The variants outside ``regions`` (by default, human long-range LD) that pruning keeps."""
    usable = _varying(cohort) if among is None else among
    runtime.require_memory(_VARIANT_BYTES * len(usable), "Pruning variants for PCA", "use fewer")
    position, excluded = cohort.ds.variant_position.values, usable & _in_regions(cohort, regions)
    if excluded.any():
        where = "--exclude-regions" if regions else "regions of long-range LD in humans"
        log.info(f"Left out {excluded.sum():,} variants: in {where}.")
    rows = np.flatnonzero(usable & ~excluded)
    if r2 == 1 or not len(rows) or cohort.ds.sizes["samples"] < 3:
        return rows
    source = LDSource.of(cohort.take(rows))
    window = PRUNE_WINDOW if np.count_nonzero(position[rows] == 0) < 2 else _UNMAPPED_WINDOW
    return rows[np.sort(source["row"][pruned(source, r2, window)])]


def components_of(cohort: Cohort, variants: Index, count: int) -> Components:
    """The leading ``count`` components of these variants."""
    if count < 0:
        raise InputError(f"--pcs cannot be negative ({count}).")
    size = cohort.ds.sizes["samples"]
    if not (kept := min(count, size - 1, len(variants))):
        return Components(np.zeros(0), np.zeros((size, 0)), np.zeros(0, bool), variants)
    held = 8 * basis_size(kept) * (1.5 * size + 4 * basis_size(kept))
    held += VARIANT_BYTES * cohort.ds.sizes["variants"]
    used = cohort.take(variants)
    with (
        relating(used.ds, used.counts, WIDTH, held) as relate,
        progress("Principal components") as advance,
    ):

        def product(block: Array) -> Array:
            advance()
            return relate(block)

        values, vectors, converged = leading_eigenpairs(product, size, kept, TOLERANCE)
    kept = int(np.sum(values > _NULL * values[0]))
    values, vectors, converged = values[:kept], vectors[:, :kept], converged[:kept]
    if kept < count:
        log.info(f"These genotypes have only {kept:,} principal components.")
    if not converged.all():
        numbers = ", ".join(map(str, np.flatnonzero(~converged) + 1))
        log.warning(f"Principal components {numbers} did not converge: they are mixed with others.")
    return Components(values, vectors, converged, variants)


def _in_regions(cohort: Cohort, regions: RegionList | None) -> Mask:
    loci = variant_table(cohort.ds, cohort.chromosome)[LOCUS]
    if regions is None and looks_human(loci):  # the builds differ little, so both lists are used
        spans = pl.concat(read_regions("long-range-ld", build) for build in ("GRCh37", "GRCh38"))
        return inside(spans, *loci)
    if regions in (None, "none", ["none"]):
        return np.zeros(len(loci), bool)
    return inside(read_regions(regions), *loci)


def _varying(cohort: Cohort) -> Mask:
    """Unlike a frequency above 0, this leaves out variants at which all are heterozygous."""
    return cohort.counts.spread > 1e-6
