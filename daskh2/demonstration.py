"""A whole study on a simulated cohort, whose true heritability is known."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import daskh2
from daskh2.io.atomic import StrPath, check_writable
from daskh2.io.summary.ldsc import is_common
from daskh2.messages import log, quiet
from daskh2.protocols.simulate import write_simulation
from daskh2.provenance import run_of
from daskh2.results import Heritability, Results

_SAMPLES, _VARIANTS, _FAMILIES, _H2 = 2000, 20_000, 40, 0.5
_ALPHA = -0.5
"""Between what GCTA's model assumes, -1, and what LDAK's does, -0.25."""
_STEMS = ("cohort", "clean", "gwas", "report")


class DemoEstimate(Heritability):
    """An estimate that is printed beside the truth, and without its components."""

    prints_components = False

    def row(self) -> dict[str, Any]:
        numbers = {"true_h2": self.details["true_h2"]}
        numbers |= {name: getattr(self, name) for name in ("h2", "se", "ci_low", "ci_high")}
        return {name: round(value, 3) for name, value in numbers.items()} | {"method": self.method}


def demo(out: StrPath = "daskh2-demo") -> Results[Heritability]:
    """Simulate a cohort, convert it, clean it, run a GWAS, compare eleven methods and report.

    Parameters
    ----------
    out
        The folder for the files and ``report.html``. If any of their names is taken there, they go
        to a new folder inside it, so nothing is replaced.

    Returns
    -------
    The estimates, with ``true_h2`` in their details.
    """
    folder = _free_folder(Path(out))
    cohort, clean, gwas, report = (folder / stem for stem in _STEMS)
    pheno = f"{cohort}.pheno"
    check_writable(cohort)
    with _step(f"Simulating {_SAMPLES:,} people at {_VARIANTS:,} variants, with h2 = {_H2}"):
        ds = daskh2.simulate(
            samples=_SAMPLES,
            variants=_VARIANTS,
            families=_FAMILIES,
            h2=_H2,
            alpha=_ALPHA,
            causal=5000,
            seed=1,
        )
        calls = ds.call_genotype.values
        common = _share_of_common(ds, calls)
        write_simulation(
            ds.assign(call_genotype=(ds.call_genotype.dims, _spoilt(calls))), str(cohort)
        )
    with _step("Converting PLINK to Zarr"):
        daskh2.convert(cohort, f"{cohort}.zarr")
    with _step("Quality control"):
        daskh2.qc(f"{cohort}.zarr", f"{clean}.zarr")
    with _step("GWAS"):
        (scan,) = daskh2.gwas(f"{clean}.zarr", pheno, gwas)
    with _step("Estimating heritability by eleven methods"):
        fits = daskh2.h2(f"{clean}.zarr", pheno, method="all", sumstats=scan.file, profile="first")
    estimates: Results[Heritability] = Results(
        _beside(fit, _H2 * (common if fit.method == "ldsc" else 1)) for fit in fits
    )
    with _step("Drawing the report"):
        title = "SNP heritability of a simulated trait"
        daskh2.write_report([estimates, scan], f"{report}.html", title=title)
    log.info(f"Open {report}.html in a browser. LDSC refers only to variants with MAF above 5%.")
    return estimates


def _beside(fit: Heritability, truth: float) -> DemoEstimate:
    estimate = DemoEstimate(**{each.name: getattr(fit, each.name) for each in fields(fit)})
    estimate.details["true_h2"] = truth
    if run := run_of(fit):
        run.sign(estimate)
    return estimate


def _free_folder(out: Path) -> Path:
    folders = chain([out], (out / f"run-{number}" for number in count(2)))
    return next(
        folder
        for folder in folders
        if (folder is out or not folder.exists())
        and not any(path.name.lower().split(".")[0] in _STEMS for path in folder.glob("*"))
    )


@contextmanager
def _step(name: str) -> Iterator[None]:
    log.info(f"{name}...")
    with quiet():
        yield


def _share_of_common(ds: xr.Dataset, calls: np.ndarray) -> float:
    """The share of the heritability that is due to the variants that LDSC refers to."""
    effects = ds.variant_effect.values[:, 0]
    frequency = np.mean(calls[effects != 0] == 1, axis=(1, 2))
    variances = frequency * (1 - frequency) * effects[effects != 0] ** 2
    return float(variances[is_common(frequency)].sum() / variances.sum())


def _spoilt(calls: np.ndarray) -> np.ndarray:
    """Give quality control its usual work: poor DNA, mixed samples and poor assays."""
    rng = np.random.default_rng(0)
    unrelated = rng.permutation(np.arange(4 * _FAMILIES, _SAMPLES))
    for sample in unrelated[:16]:
        calls[rng.random(_VARIANTS) < rng.uniform(0.02, 0.12), sample] = -1
    for sample in unrelated[16:22]:
        calls[rng.random(_VARIANTS) < rng.uniform(0.07, 0.12), sample] = (0, 1)
    for variant in rng.choice(_VARIANTS, 250, replace=False):
        calls[variant, rng.random(_SAMPLES) < 0.01 + rng.exponential(0.04)] = -1
    return calls
