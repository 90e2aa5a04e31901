"""What quality control found, as a record and as tables."""

import json
import os
from dataclasses import InitVar, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import xarray as xr
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.io import dataset
from daskh2.io.atomic import StrPath, atomic, one_set
from daskh2.io.genotypes.formats import Genotypes, open_genotypes
from daskh2.io.sources import subset
from daskh2.io.table_writer import write_draft
from daskh2.io.variants import ALLELES
from daskh2.messages import log
from daskh2.protocols.preparation.qc_exclusions import Exclusions, Step
from daskh2.protocols.variant_table import variant_table
from daskh2.reductions.quality import Columns
from daskh2.results import histogram, plain

_MOST_POINTS = 3000


@dataclass(repr=False)
class QualityControl:
    """The outcome of `qc`.

    Beside the fields, which ``--json`` saves, it has ``genotypes`` (the cleaned Dataset), and as
    polars tables ``variants`` (the statistics of each) and ``excluded``.
    """

    source: str
    n_samples_before: int
    n_samples: int
    n_variants_before: int
    n_variants: int
    funnel: list[Step]
    """The filters in the order in which they were applied."""
    thresholds: dict[str, Any]
    samples: dict[str, list[Any]]
    """Columns of IDs, statistics and ``PC1``...; ``reason`` is None for a sample that is kept."""
    eigenvalues: list[float]
    attached: InitVar[tuple[xr.Dataset, pl.DataFrame, pl.DataFrame]]

    def __post_init__(self, attached: tuple[xr.Dataset, pl.DataFrame, pl.DataFrame]) -> None:
        self._cleaned: Genotypes
        self._cleaned, self.variants, self.excluded = attached

    @property
    def genotypes(self) -> xr.Dataset:
        self._cleaned = open_genotypes(self._cleaned)
        return self._cleaned.assign_attrs({dataset.QC_SUMMARY: json.dumps(self.summary())})

    @classmethod
    def of(
        cls,
        ds: xr.Dataset,
        chromosome: NDArray[np.object_],
        by_sample: tuple[Exclusions, Columns],
        by_variant: tuple[Exclusions, Columns],
        eigenvalues: list[float],
        thresholds: dict[str, Any],
    ) -> "QualityControl":
        ids = dataset.samples(ds)
        named = pl.DataFrame({"FID": ids.family.tolist(), "IID": ids.individual.tolist()})
        samples = _table(named, *by_sample)
        variants = _table(variant_table(ds, chromosome).drop(ALLELES), *by_variant).with_columns(
            pl.col("mendel_errors", "mendel_trios").cast(pl.Int32)
        )
        gone = pl.col("reason").is_not_null()
        listed = [
            samples.filter(gone).select(
                kind=pl.lit("sample"), family_id="FID", id="IID", reason="reason", value="value"
            ),
            variants.filter(gone).select(
                kind=pl.lit("variant"), id="variant_id", reason="reason", value="value"
            ),
        ]
        cleaned = subset(ds, samples=by_sample[0].kept, variants=by_variant[0].kept)
        return cls(
            dataset.source_of(ds),
            n_samples_before=len(samples),
            n_samples=cleaned.sizes["samples"],
            n_variants_before=len(variants),
            n_variants=cleaned.sizes["variants"],
            funnel=by_sample[0].funnel,
            thresholds=thresholds,
            samples=samples.drop("value").to_dict(as_series=False),
            eigenvalues=eigenvalues,
            attached=(cleaned, variants.drop("value"), pl.concat(listed, how="diagonal")),
        )

    def summary(self) -> dict[str, Any]:
        """What the report draws: no IDs, and of a large cohort only some of the samples."""
        names = [it for it in ("missing", "heterozygosity", "PC1", "PC2") if it in self.samples]
        gone = np.array([reason is not None for reason in self.samples["reason"]])
        rows = np.concatenate([_some(np.flatnonzero(mask)) for mask in (~gone, gone)])
        points = {name: np.array(self.samples[name], float)[rows].round(5) for name in names}
        spreads = {name: histogram(self.variants[name].to_numpy()) for name in ("missing", "maf")}
        judged = {"funnel": self.funnel, "thresholds": self.thresholds}
        drawn = {"samples": points | {"removed": gone[rows]}, "variants": spreads}
        return plain(self.row() | judged | drawn)

    def row(self) -> dict[str, Any]:
        shown = "source n_samples_before n_samples n_variants_before n_variants"
        return {name: getattr(self, name) for name in shown.split()}

    def __repr__(self) -> str:
        steps = (f"{step.removed:,} {step.kind} removed: {step.reason}" for step in self.funnel)
        return "\n".join(
            [*steps, f"Kept {self.n_samples:,} samples and {self.n_variants:,} variants."]
        )

    def write(self, out: StrPath) -> None:
        """Write the cleaned genotypes, and the tables beside them."""
        from daskh2.protocols.convert import write_genotypes

        # A spreadsheet would run an ID such as "=SUM(A1)" as a formula.
        text = pl.col(pl.String).exclude("reason").str.replace(r"^([=+@]|-\d*[^\d])", "'$1")
        tables = (self.excluded, pl.DataFrame(self.samples), self.variants)
        with one_set(), atomic(*_table_paths(out)) as drafts:
            write_genotypes(self.genotypes, out)
            for draft, table in zip(drafts, tables):
                write_draft(draft, table.with_columns(text, pl.col(pl.Float64).round_sig_figs(6)))
        log.info(f"Every exclusion and its reason is in {_table_paths(out)[0]}.")
        self._cleaned = str(out) if "://" in str(out) else Path(out).resolve()


def _some(rows: NDArray[np.intp]) -> NDArray[np.intp]:
    return rows[:: len(rows) // _MOST_POINTS + 1]


def _table_paths(out: StrPath) -> list[str]:
    prefix = str(out).rstrip("/")
    if "://" in prefix:  # the tables of a remote store stay here
        prefix = Path(prefix).name
    for suffix in (".zarr", ".vcz", ".bed"):
        prefix = prefix.removesuffix(suffix)
    return [f"{prefix}.{name}.tsv" for name in ("excluded", "samples", "variants")]


def check_tables(out: StrPath, overwrite: bool, inputs: list[Any]) -> None:
    read = {Path(each).resolve() for each in inputs if isinstance(each, str | os.PathLike)}
    for table in filter(Path.exists, map(Path, _table_paths(out))):
        if table.resolve() in read:
            raise InputError(f"{table} is an input, and would be replaced. Choose another --out.")
        if not overwrite:
            raise InputError(f"{table} exists already. Give --overwrite to replace it.")


def _table(names: pl.DataFrame, exclusions: Exclusions, statistics: Columns) -> pl.DataFrame:
    return names.with_columns(**statistics).hstack(exclusions.columns()).fill_nan(None)
