"""Fitting loci for fine-mapping: the studies, the variants of each fit, and the priors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskh2.estimators.block_regression import Array
from daskh2.io.sources import Index
from daskh2.loci.aligned import Aligned
from daskh2.loci.ancestries import unite
from daskh2.loci.definitions import LocusOptions, choose_loci, flanked
from daskh2.loci.effects import single_factors
from daskh2.loci.estimators.bayes import at_most_one, credible_set
from daskh2.loci.estimators.susie import Fit, Population, Settings, Signal, susie
from daskh2.loci.priors import log_prior
from daskh2.loci.studies import z_at
from daskh2.loci.tasks import LD, Failure, Locus, run_loci
from daskh2.protocols.ld.ld_source import VariantList

_FLANK_BASES, _FLANK_VARIANTS = 250_000, 1000
_FAR_BASES, _FAR_VARIANTS, _FAR_Z = 2_000_000, 25, 10


@dataclass(frozen=True)
class Mapper:
    """Studies of one trait, each on its own panel, and the variants that any of them has."""

    studies: list[Aligned]
    variants: VariantList
    places: list[Index]
    """Where each study's variants are in ``variants``."""
    settings: Settings
    exact_ld: bool
    prior_sd: float | None

    @classmethod
    def of(
        cls, studies: list[Aligned], settings: Settings, exact_ld: bool, prior_sd: float | None
    ) -> "Mapper":
        united = unite([study.source for study in studies])
        return cls(studies, *united, settings, exact_ld, prior_sd)

    def loci(self, options: LocusOptions) -> list[Locus]:
        panels = [(study.source, places) for study, places in zip(self.studies, self.places)]
        return choose_loci(self.variants, panels, **options)

    def spread(self, values: Sequence[NDArray[Any]], fill: float = math.nan) -> Array:
        """Each study's values for its own variants, as studies by all variants."""
        whole = np.full((len(values), len(self.variants)), fill, float)
        for into, places, own in zip(whole, self.places, values):
            into[places] = own
        return whole

    @cached_property
    def z(self) -> Array:
        return self.spread([study["z"][0] for study in self.studies])

    def reaches(self, p: float) -> NDArray[np.bool_]:
        """Which variants have a P value of at most ``p``, in one study or in the sum of chi-squares."""
        reached = self._strength >= z_at(p)
        if len(self.z) > 1:
            from scipy.special import chdtri

            reached |= np.nansum(self.z**2, axis=0) >= chdtri(len(self.z), p)
        return reached

    @cached_property
    def log_factors(self) -> Array:
        """Single-variant log Bayes factors, added over the studies."""
        each = [single_factors(study, 0, self.prior_sd) for study in self.studies]
        return self.spread(each, 0).sum(axis=0)

    def widened(self, block: Locus, far: bool = True) -> Locus:
        """A block with the edges of its neighbours and, if ``far``, their strongest variants.

        A signal there could otherwise pass, through the LD that crosses the edge, for the block's own.
        """
        rows = flanked(self.variants, block.rows, _FLANK_BASES, _FLANK_VARIANTS)
        around = flanked(self.variants, block.rows, _FAR_BASES * far, len(self.variants))
        around = around[self._strength[around] > _FAR_Z]
        before, after = (
            np.sort(side[np.argsort(-self._strength[side], kind="stable")[:_FAR_VARIANTS]])
            for side in (around[around < rows[0]], around[around > rows[-1]])
        )
        return replace(block, rows=np.concatenate([before, rows, after]))

    def usable(self, locus: Locus) -> Locus:
        """The locus without the variants that no study has a Z score for."""
        return replace(locus, rows=locus.rows[~np.isnan(self._strength[locus.rows])])

    def susie(self, loci: Sequence[Locus], log_weights: Array) -> list[Fit | Failure]:
        def arguments(locus: Locus) -> tuple[Any, ...]:
            populations, matrices = zip(*(self._population(i, locus) for i in range(len(self.z))))
            return self.settings, log_prior(log_weights, locus), populations, *matrices

        return run_loci(loci, susie, arguments, "Fine-mapping", copies=2)

    def single(self, locus: Locus, log_weights: Array) -> Fit | Failure:
        """The fit of at most one causal variant."""
        if not len(locus.rows):
            return Failure("no variant")
        factors = self.log_factors[locus.rows]
        pip = at_most_one(factors, log_prior(log_weights, locus))
        members = credible_set(pip, self.settings.coverage)
        signal = Signal(0, members, float(pip[members].sum()), math.nan)
        return Fit(pip, [signal] * bool(len(members)), factors[None])

    @cached_property
    def _strength(self) -> Array:
        return np.fmax.reduce(np.abs(self.z))

    @cached_property
    def _own_rows(self) -> Index:
        return self.spread([np.arange(len(study)) for study in self.studies], -1).astype(np.intp)

    def _population(self, index: int, locus: Locus) -> tuple[Population, LD]:
        study, places = self.studies[index], np.flatnonzero(~np.isnan(self.z[index, locus.rows]))
        rows = self._own_rows[index, locus.rows[places]]
        n_panel = math.inf if self.exact_ld else study.source.n_samples
        population = Population(places, study["z"][0, rows], study["n"][0, rows], n_panel)
        return population, LD(study.source, rows, np.float32)
