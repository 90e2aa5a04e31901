"""Tagging files as heritability models on the same variants."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from daskh2.errors import InputError
from daskh2.estimators.block_regression import Array
from daskh2.estimators.score_regression import Design
from daskh2.io.atomic import StrPath
from daskh2.io.summary.alleles import match_variants
from daskh2.io.summary.tagging import Tagging, read_tagging


@dataclass(frozen=True)
class Tagged:
    """The categories of one tagging file, or of one alpha in it."""

    name: str
    alpha: float | None
    categories: list[str]
    design: Design
    sums: Array
    members: Array
    size: int
    """The last three as in `Tagging`."""


def load_taggings(
    paths: list[StrPath], alphas: Sequence[float] | None
) -> tuple[pl.DataFrame, list[list[Tagged]]]:
    """The variants that the files share, and each file's models.

    Likelihoods compare only on the same variants with the same weights.
    """
    if not paths:
        raise InputError("No tagging file was given.")
    files = [read_tagging(path) for path in paths]
    first = files[0]
    rows = np.full((len(files), len(first.variants)), -1)
    rows[0] = np.arange(len(first.variants))
    for path, other, into in zip(paths[1:], files[1:], rows[1:]):
        if _apart(first.variants, other.variants):
            raise InputError(
                f"{path} and {paths[0]} are of different chromosomes. Several tagging files are "
                "models to compare; make one file for the whole genome."
            )
        names = (str(path), str(paths[0]))
        match = match_variants(other.variants, first.variants, palindromic="keep", names=names)
        into[match.reference_rows] = match.rows
    variants = first.variants
    if len(files) > 1:
        rows = rows[:, (rows >= 0).all(axis=0)]
        variants, overcounting = variants[rows[0]], first.overcounting[rows[0]]
        files = [
            replace(each, scores=each.scores[own], overcounting=overcounting)
            for each, own in zip(files, rows)
        ]
    return variants, [_models(each, path, alphas) for each, path in zip(files, paths)]


def _apart(*tables: pl.DataFrame) -> bool:
    """Whether two tables of variants are known to share no chromosome."""
    first, second = (
        set(each.get_column("chromosome", default=pl.Series()).unique()) for each in tables
    )
    return bool(first and second) and first.isdisjoint(second)


def _models(tagging: Tagging, path: StrPath, alphas: Sequence[float] | None) -> list[Tagged]:
    """One model, or one for each alpha in ascending order."""
    labels = [_label(name) for name in tagging.names]
    given = [alpha for alpha, _ in labels]
    if alphas is not None:
        if not len(alphas) or len(labels) % len(alphas):
            raise InputError(
                f"The {len(labels)} categories of {path} are not {len(alphas)} blocks."
            )
        given = np.repeat(np.array(alphas, float), len(labels) // len(alphas)).tolist()
    name = re.sub(r"(\.tagging)?(\.gz)?$", "", Path(path).name)
    models = []
    for alpha in sorted(set(given), key=lambda value: value or 0):
        own = np.flatnonzero([value == alpha for value in given])
        block = slice(own[0], own[-1] + 1) if np.ptp(own) < len(own) else own
        categories = [labels[index][1] for index in own]
        sums, members = tagging.sums[np.ix_(own, own)], tagging.members[own]
        design = Design(tagging.scores.T[block], tagging.overcounting, np.diag(sums))
        models.append(
            Tagged(name, alpha, categories, design, sums, members, tagging.n_heritability)
        )
    return models


def _label(name: str) -> tuple[float | None, str]:
    """The alpha and the category in a column name such as ``alpha=-0.25:Base``."""
    match = re.fullmatch(r"alpha=(-?[\d.]+(?:e-?\d+)?):(.*)", name)
    return (float(match[1]), match[2]) if match else (None, name)
