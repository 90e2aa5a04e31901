"""A heritability model: how much each variant is expected to contribute, and to which component."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csc_array, hstack

from daskh2.errors import InputError

Vector = NDArray[np.float64]


@dataclass(frozen=True)
class Model:
    """Variant j's expected share of component c goes with

        members[j, c] * weights[j] * (2 p_j (1 - p_j)) ** (1 + alpha).

    The same value drives GRMs, matrix-free fits and SumHer's tagging.
    """

    names: tuple[str, ...]
    members: csc_array
    """Variants by components: usually 0 or 1, with one component a variant."""
    weights: Vector
    alpha: float = -1.0
    coding: Literal["additive", "dominance"] = "additive"
    per_pair: bool = True
    """GCTA divides each pair's sum by the variants called in both samples. LDAK (False) divides all
    by one number, which makes the mean diagonal 1."""
    left_out: Mapping[str, int] = field(default_factory=dict)
    """How many variants belong to no component, by reason."""
    empty: tuple[str, ...] = ()
    """Components that were left out because no variant had weight in them."""
    weighting: str = ""
    split_by: tuple[str, ...] = ()
    """For a report, in words: what the weights are, and what tells the components apart."""

    @classmethod
    def uniform(cls, n_variants: int, name: str = "all") -> "Model":
        """GCTA's model: one component, in which every variant is expected to contribute alike."""
        return cls((name,), csc_array(np.ones((n_variants, 1))), np.ones(n_variants))

    def __post_init__(self) -> None:
        if self.members.shape != (len(self.weights), len(self.names)):
            raise InputError(
                f"A model with {len(self.weights):,} weights and {len(self.names)} names cannot "
                f"have members of shape {self.members.shape}."
            )
        if not np.all(np.isfinite(self.weights) & (self.weights >= 0)):
            raise InputError("The weights of variants must be finite and not negative.")

    def partitioned(
        self, labels: NDArray[np.integer], names: Sequence[str], by: str = ""
    ) -> "Model":
        """With variant j in component ``labels[j]``, or in none if that is negative.

        ``by`` says in a report what the labels stand for.
        """
        rows = np.flatnonzero(labels >= 0)
        members = csc_array((np.ones(len(rows)), (rows, labels[rows])), (len(labels), len(names)))
        return replace(self, names=tuple(names), members=members, split_by=(by,) * bool(by))

    def annotated(self, annotations: Mapping[str, ArrayLike]) -> "Model":
        """With a component for each annotation. They may overlap, and need not be 0 or 1."""
        members = np.column_stack([np.asarray(values, float) for values in annotations.values()])
        return replace(
            self, names=tuple(annotations), members=csc_array(members), split_by=("annotation",)
        )

    def crossed(self, other: "Model") -> "Model":
        """With each component split by those of ``other``, a model of the same variants."""
        parts = [
            csc_array(other.members.multiply(self.members[:, [index]]))
            for index in range(len(self.names))
        ]
        names = tuple(f"{outer}_{inner}" for outer in self.names for inner in other.names)
        members, split_by = hstack(parts, format="csc"), self.split_by + other.split_by
        return replace(self, names=names, members=members, split_by=split_by)

    def only(self, components: NDArray[Any]) -> "Model":
        """With just these components, given as a mask or positions."""
        chosen = np.arange(len(self.names))[components]
        names = tuple(self.names[index] for index in chosen)
        return replace(self, names=names, members=self.members[:, chosen])

    def expected(self, heterozygosity: Vector) -> Vector:
        """Each variant's relative expected heritability, before ``members``."""
        return self.weights * heterozygosity ** (1 + self.alpha)

    def used(self) -> NDArray[np.bool_]:
        """The variants with weight in any component."""
        return (self.weights > 0) & ((self.members != 0).sum(axis=1) > 0)

    def sizes(self) -> NDArray[np.int64]:
        """The variants with weight in each component."""
        return (self.members != 0).T @ (self.weights > 0).astype(np.int64)

    def weighs_like(self, other: "Model") -> bool:
        """Whether two models differ in nothing but their components."""
        same = all(
            getattr(self, name) == getattr(other, name) for name in ("alpha", "coding", "per_pair")
        )
        return same and np.array_equal(self.weights, other.weights)
