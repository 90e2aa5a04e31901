"""How well each variant tags the heritability that a model expects: SumHer's counterpart of LD scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.linalg import block_diag

from daskh2 import runtime
from daskh2.band import starts_of
from daskh2.errors import InputError
from daskh2.io.annotations import Files
from daskh2.io.atomic import StrPath
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.sources import subset
from daskh2.io.summary.tagging import BASE, Tagging, write_tagging
from daskh2.messages import log
from daskh2.model import Model
from daskh2.protocols.cohort import load_cohort
from daskh2.protocols.ld.ldscore import WINDOW, shown_variants
from daskh2.protocols.models import Models, check_alpha, split_model_options
from daskh2.reductions.ld import weighted_sums

BLD_LDAK = "bld-ldak"
ALPHA_GRID = tuple(step / 20 for step in range(-20, 11))
"""LDAK's: -1 to 0.5 by 0.05."""


def tagging(
    genotypes: Genotypes,
    *,
    model: str = "ldak-thin",
    alpha: float | Sequence[float] | str | None = None,
    window_kb: float | None = None,
    window_cm: float | None = None,
    window_variants: int | None = None,
    print_snps: Files = None,
    out: StrPath | None = None,
    **options: Any,
) -> xr.Dataset:
    """The genotypes with SumHer's ``variant_tagging``, along ``categories``.

    Variant j's value for category a is the sum of a_k e_k (r2_jk - (1 - r2_jk) / (n - 2)) over the
    variants k of its window, where e_k is the heritability that the model expects of k.

    Parameters
    ----------
    model
        A name in `MODELS`; or ``"bld-ldak"``, which has equal weights, an alpha of -0.25, and
        LDAK's weights as one more annotation.
    alpha
        In place of the model's own. With several, or ``"grid"`` for -1 to 0.5 by 0.05, each has a
        block of categories, from which `sumher` estimates alpha.
    window_kb, window_cm, window_variants
        The window on either side of a variant; by default 1,000 kb.
    print_snps
        The regression variants; by default all. Heritability still refers to all variants.
    out
        Write LDAK's format to ``out.tagging``.
    **options
        Those of `Models` and `select`. Annotations stand beside a ``Base`` of all variants.
    """
    window, alphas = WINDOW.unless(window_kb, window_cm, window_variants), _alphas(alpha)
    if is_bld := model.lower() == BLD_LDAK:
        model, alphas = "gcta", alphas or [-0.25]
    model_options, filters = split_model_options(model, options)
    models = Models(load_cohort(genotypes, **filters), genotypes, **model_options)
    cohort, source, rows = models.cohort, models.source, models.source["row"]
    stops, shown = source.stops(window), shown_variants(cohort, source, print_snps)
    annotations = models.annotations | ({"LDAK_weights": models.ldak_weights} if is_bld else {})
    built = models.build(model, annotated=False)
    categories = _categories(built, annotations)
    alphas = alphas or [built.alpha]
    names = [f"alpha={a:g}:" * (len(alphas) > 1) + name for a in alphas for name in categories]
    job = f"Tagging {len(rows):,} variants in {len(names):,} categories"
    runtime.require_memory(8 * len(rows) * (3 * len(names) + len(categories)), job, "use fewer")

    marks = np.array([values[rows] for values in categories.values()], float)
    expected = [
        replace(built, alpha=a).expected(cohort.counts.heterozygosity)[rows] for a in alphas
    ]
    values = np.empty((len(names) + 1, len(rows)))
    blocks = np.split(values[:-1], len(alphas))
    for block, each in zip(blocks, expected):
        np.multiply(marks, each, out=block)
    values[-1] = shown
    sums = weighted_sums(source.correlations, stops, values.T, 1 / (source.n_samples - 2))
    sums = sums if shown.all() else sums[shown]
    if out:
        members = marks != 0
        variants = source.table(
            "variant_id", "effect_allele", "other_allele", "chromosome", "position", "maf"
        ).with_columns(
            neighbours=stops - starts_of(stops),
            weight=built.weights[rows],
            categories=members.sum(axis=0),
            expected=expected[0],
        )
        table = Tagging(
            variants.filter(shown),
            sums[:, -1],
            names,
            sums[:, :-1],
            block_diag(*(block @ members.T for block in blocks)),
            np.tile(members.sum(axis=1), len(alphas)),
            n_reference=len(rows),
            n_heritability=int(members.any(axis=0).sum()),
        )
        write_tagging(f"{out}.tagging", table)
        log.info(f"Wrote {out}.tagging.")
    return (
        subset(cohort.ds, variants=rows[shown])
        .assign(variant_tagging=(("variants", "categories"), sums[:, :-1]))
        .assign_coords(categories=names)
    )


def _alphas(alpha: float | Sequence[float] | str | None) -> list[float]:
    if isinstance(alpha, str) and alpha != "grid":
        raise InputError(f"alpha must be one or more numbers, or 'grid'; not '{alpha}'.")
    given = () if alpha is None else ALPHA_GRID if isinstance(alpha, str) else np.ravel(alpha)
    return [check_alpha(each) for each in dict.fromkeys(map(float, given))]


def _categories(model: Model, annotations: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """As LDAK has them: a partition, or else annotations and lastly the base.

    Beside annotations, the base takes the place of a partition's last part, which it implies.
    """
    parts = dict(zip(model.names, (model.members != 0).T.toarray()))
    base = np.logical_or.reduce(list(parts.values()))
    annotations = {
        name: values * base for name, values in annotations.items() if np.any(values != 1)
    }
    if len(parts) > 1 and not annotations:
        return parts
    if BASE in annotations:
        raise InputError(f"The annotation '{BASE}' does not hold every variant; rename it.")
    parts.popitem()
    return annotations | parts | {BASE: base}
