"""Association tests of every variant, for as many traits in each pass as memory allows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from daskh2 import runtime
from daskh2.io.packed import Block
from daskh2.kernels.association import Statistics, block_statistics
from daskh2.kernels.linear import LinearModel
from daskh2.kernels.logistic import LogisticModel
from daskh2.messages import log
from daskh2.reductions.blocks import blocks, split_variants, variant_bytes
from daskh2.reductions.scheduling import compute, task

_Group = tuple[NDArray[np.intp], list[LinearModel | LogisticModel]]

_STATISTICS_BYTES = 64
"""For one variant and trait."""

_MOST_BYTES_A_PASS = 1e9


class Trait(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def binary(self) -> bool: ...

    @property
    def rows(self) -> NDArray[np.intp]: ...

    @property
    def values(self) -> NDArray[np.float64]: ...


def associate(
    ds: xr.Dataset, alike: Iterable[tuple[NDArray[np.float64], Mapping[int, Trait]]], held: float
) -> Iterator[tuple[int, Statistics]]:
    """Each trait's number and statistics.

    Traits come numbered, in sets that share their samples and an orthonormal basis of covariates.
    """
    n_variants, n_samples = ds.sizes["variants"], ds.sizes["samples"]
    room = min(runtime.spare_memory(held) / 2, _MOST_BYTES_A_PASS)
    groups: list[_Group] = []
    order: list[int] = []
    used = 0
    for basis, traits in alike:
        members = list(traits)
        each = _STATISTICS_BYTES * n_variants + 24 * n_samples + basis.nbytes
        runtime.require_memory(held + each + 3 * basis.nbytes, f"Testing {n_variants:,} variants")
        size = max(1, int(room // each))
        for start in range(0, len(members), size):
            part = sorted(members[start : start + size], key=lambda index: traits[index].binary)
            if order and used + each * len(part) > room:
                yield from zip(order, _one_pass(ds, groups, held + used))
                groups, order, used = [], [], 0
            groups.append(_group(basis, [traits[index] for index in part]))
            order += part
            used += each * len(part)
    yield from zip(order, _one_pass(ds, groups, held + used))


def _group(basis: NDArray[np.float64], traits: Sequence[Trait]) -> _Group:
    """One model for all the quantitative traits, then one for each binary trait."""
    models: list[LinearModel | LogisticModel] = []
    if measured := [trait.values for trait in traits if not trait.binary]:
        models.append(LinearModel.of(basis, np.column_stack(measured)))
    for trait in traits[len(measured) :]:
        models.append(model := LogisticModel.of(basis, trait.values))
        if model.separated:
            log.warning(
                f"The covariates alone separate cases of {trait.name} from controls, so every "
                "variant takes Firth's slower regression."
            )
    return traits[0].rows, models


def _one_pass(ds: xr.Dataset, groups: list[_Group], held: float) -> Iterator[Statistics]:
    linear = [model for _, models in groups for model in models if isinstance(model, LinearModel)]
    columns = max((model.gram.shape[1] for model in linear), default=0)
    runs = split_variants(ds, 4 + 64 * columns / variant_bytes(ds), held)
    shared = task(tuple, groups)  # as a task, it goes to each worker only once
    tasks = [task(_test_block, block, ds.sizes["samples"], shared) for block in blocks(ds, runs)]
    for parts in zip(*compute(tasks, "Testing variants")):
        yield {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _test_block(block: Block, n_samples: int, groups: Any) -> list[Statistics]:
    return [found for group in groups for found in block_statistics(block, n_samples, *group)]
