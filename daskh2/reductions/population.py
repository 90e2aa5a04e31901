"""A simulated population, as a source of genotypes that are made when they are read."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import xarray as xr
from numpy.typing import NDArray

from daskh2.io import dataset, packed
from daskh2.io.packed import Block
from daskh2.io.sources import Index, View, with_view
from daskh2.kernels.haplotypes import draw_calls

STRETCH = 256
"""Variants that are generated together. No LD reaches from one stretch to the next."""

FAMILY_SIZE = 4
"""A father, a mother and two children."""

_BASES_PER_CM = 1e6
_LD_SCALE_BASES = 250_000
_SMALLEST_CHROMOSOME = 4 * STRETCH
_ALLELE_PAIRS = pl.DataFrame([list("AGCTAG"), list("GATCCT")])


@dataclass(frozen=True)
class Population:
    """People are numbered. The first belong to families, and the rest are unrelated."""

    size: int
    people: Index
    """The numbers of those who are sampled, ascending."""
    n_variants: int
    seed: int
    families: int
    populations: int
    fst: float
    missing: float
    spacing: int
    sequenced: bool
    has_dosages = False
    is_quick = False

    @property
    def n_samples(self) -> int:
        return len(self.people)

    def dataset(self) -> xr.Dataset:
        rng = np.random.default_rng([self.seed, 0])
        contig, position = self._map(np.arange(self.n_variants))
        position += rng.integers(self.spacing, size=self.n_variants)
        family, role = np.divmod(self.people, FAMILY_SIZE)
        related = family < self.families
        child = related & (role >= 2)
        founder = np.where(related, self.people - role, self.people)
        ds = dataset.describe(
            source="the simulation",
            contig_id=[str(number + 1) for number in range(contig[-1] + 1)],
            variant_contig=contig.astype(np.int32),
            variant_id="rs" + pl.int_range(1, self.n_variants + 1, eager=True).cast(pl.String),
            variant_position=position,
            variant_cm=position / _BASES_PER_CM,
            variant_allele=_ALLELE_PAIRS[rng.choice(len(_ALLELE_PAIRS), self.n_variants)],
            sample_id=_names("I", self.people),
            sample_family_id=_names("F", founder),
            sample_paternal_id=np.where(child, _names("I", founder), "0"),
            sample_maternal_id=np.where(child, _names("I", founder + 1), "0"),
            sample_sex=(1 + role % 2).astype(np.int8),
            sample_population=self._population_of(founder).astype(np.int32),
        )
        return with_view(ds, View(self, np.arange(self.n_variants)))

    def read(self, rows: Index) -> Block:
        block = np.empty((len(rows), packed.row_bytes(self.n_samples)), np.uint8)
        stretch, place = np.divmod(rows, STRETCH)
        order = np.argsort(stretch, kind="stable")
        for wanted in np.split(order, np.flatnonzero(np.diff(stretch[order])) + 1):
            calls = self._stretch(int(stretch[wanted[0]]))[place[wanted]]
            block[wanted] = packed.pack(calls.reshape(len(wanted), -1, 2))
        return block

    def _map(self, variants: Index) -> tuple[Index, Index]:
        """Chromosomes, of equal length and at most 22, and rough positions."""
        stretches = -(-self.n_variants // STRETCH)
        chromosomes = min(22, max(1, self.n_variants // _SMALLEST_CHROMOSOME))
        contig = variants // STRETCH * chromosomes // stretches
        first = -(-contig * stretches // chromosomes) * STRETCH
        return contig, 1 + (variants - first) * self.spacing

    def _population_of(self, people: Index) -> Index:
        return (people - people % FAMILY_SIZE) * self.populations // self.size

    def _stretch(self, index: int) -> NDArray[np.int8]:
        rng = np.random.default_rng([self.seed, 1, index])
        keys = rng.integers(2**32, size=(STRETCH, 3), dtype=np.uint32)
        # Most recombination falls in hot spots, and its rate differs between regions.
        rate = rng.lognormal(0, 0.7) * rng.gamma(0.1, 10, STRETCH) * self.spacing / _LD_SCALE_BASES
        recombination = np.append(1, -np.expm1(-rate[1:]))
        start, frequency = self._clades(rng)
        frequency = np.repeat(frequency[:, None], self.populations, axis=1)
        if self.populations > 1 and self.fst:  # Balding and Nichols' model
            concentration = 1 / self.fst - 1
            frequency = rng.beta(concentration * frequency, concentration * (1 - frequency))
        missingness = self.missing * rng.uniform(0.25, 1.75, STRETCH)
        starts = np.searchsorted(self._population_of(self.people), np.arange(self.populations + 1))
        chances = (recombination, start, frequency, missingness)
        fixed = [np.minimum(chance * 2**32, 2**32 - 1).astype(np.uint32) for chance in chances]
        return draw_calls(self._haplotypes(index), _spread(self.people), starts, keys, *fixed)

    def _clades(self, rng: np.random.Generator) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Where each variant's arc starts, and its length."""
        if self.sequenced:  # the neutral spectrum, with density 1/p
            frequency = 0.5 * float(self.size) ** -rng.random(STRETCH)
        else:  # an array's, with density 1/sqrt(p) from 1%
            frequency = rng.uniform(0.01**0.5, 0.5**0.5, STRETCH) ** 2
        start = rng.choice(rng.random(6), STRETCH)  # arcs that start together are nested clades
        # A mutation on the same branch as a neighbour is its proxy.
        twin = np.arange(STRETCH) - rng.geometric(0.4, STRETCH) * (rng.random(STRETCH) < 0.15)
        twin = np.maximum(twin, 0)
        start, frequency = start[twin], frequency[twin]
        swapped = rng.random(STRETCH) < 0.3  # allele 1 is then the commoner
        return np.where(swapped, (start + frequency) % 1, start), abs(swapped - frequency)

    def _haplotypes(self, stretch: int) -> NDArray[np.uint32]:
        """Founders have two haplotypes of their own; a child has one of each parent's."""
        numbers = 2 * self.people[:, None] + np.arange(2)
        family, role = np.divmod(self.people, FAMILY_SIZE)
        children = np.flatnonzero((family < self.families) & (role >= 2))
        contig, position = self._map(np.array(stretch * STRETCH))
        # Strands are drawn anew every 50 cM, which makes one crossover a Morgan.
        rng = np.random.default_rng([self.seed, 2, int(contig), int(position / _BASES_PER_CM / 50)])
        strands = rng.integers(2, size=(self.families, 2, 2))[family[children], role[children] - 2]
        numbers[children] = 2 * (FAMILY_SIZE * family[children, None] + np.arange(2)) + strands
        return _spread(numbers.ravel())


def _spread(numbers: Index) -> NDArray[np.uint32]:
    """Distinct numbers as distinct words that differ in many bits."""
    return (numbers * 0x9E3779B1).astype(np.uint32)


def _names(letter: str, numbers: Index) -> NDArray[np.object_]:
    return np.array([f"{letter}{number + 1}" for number in numbers.tolist()], object)
