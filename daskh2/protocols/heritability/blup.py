"""Best linear unbiased prediction of breeding values and of variant effects.

With V = sum(theta[c] K[c]) + theta[-1] I at the REML estimates and K[c] = Z' W[c] Z, the effects are
b = sum(theta[c] W[c]) Z Py, and anybody's breeding value is their centred genotypes times b.
"""

from collections.abc import Sequence
from dataclasses import InitVar, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.linalg.blas import sspmv
from scipy.sparse import csr_array

from daskh2.errors import InputError
from daskh2.estimators.implicit import ImplicitStack, Probing
from daskh2.estimators.reml.ascent import Array
from daskh2.io.atomic import StrPath, atomic, check_distinct, trait_stems
from daskh2.io.genotypes.formats import Genotypes
from daskh2.io.table_writer import write_draft
from daskh2.io.traits.phenotypes import Trait
from daskh2.io.traits.sample_data import SampleData
from daskh2.io.triangle import Grm
from daskh2.messages import log
from daskh2.model import Model
from daskh2.protocols.cohort import Cohort
from daskh2.protocols.heritability.adjustments import add_components
from daskh2.protocols.heritability.fits.greml import fit_greml
from daskh2.protocols.heritability.methods import GREML, Job
from daskh2.protocols.heritability.solvers.choice import check_solver, choose_solver
from daskh2.protocols.heritability.study import open_study
from daskh2.protocols.models import Models, split_model_options
from daskh2.protocols.variant_table import variant_table
from daskh2.reductions.blocks import resident_bytes
from daskh2.reductions.products import GenotypeMatrix
from daskh2.results import Heritability, Results


@dataclass(kw_only=True)
class Prediction(Heritability):
    """A trait's REML fit, with two tables that an unusable fit lacks.

    ``breeding_values`` has FID, IID, phenotyped and blup, and a column for each of several
    components. ``weights`` has a row for each variant, with its effect per copy of effect_allele.
    """

    breeding_values: InitVar[pl.DataFrame | None] = None
    weights: InitVar[pl.DataFrame | None] = None

    def __post_init__(
        self, breeding_values: pl.DataFrame | None, weights: pl.DataFrame | None
    ) -> None:
        self.__dict__ |= {"breeding_values": breeding_values, "weights": weights}  # not in JSON


def blup(
    genotypes: Genotypes,
    pheno: SampleData,
    out: StrPath | None = None,
    *,
    model: str | Model = "gcta",
    pcs: int = 0,
    solver: str = "auto",
    probes: int | None = None,
    seed: int = 0,
    **options: Any,
) -> Results[Prediction]:
    """Predict every sample's breeding value, phenotyped or not, and every variant's effect.

    The variances are estimated by REML and kept from going negative. Relatives all stay, since
    they inform each other's predictions.

    Parameters
    ----------
    genotypes
        Whatever `open_genotypes` takes.
    pheno
        The traits, as for `reml`.
    out
        Write ``OUT.blup`` and ``OUT.weights``, or ``OUT.TRAIT.blup``... for several traits.
    model
        A heritability model, as for `grm`.
    pcs
        How many principal components to add as covariates.
    solver, probes, seed
        As for `h2`.
    **options
        The filters of `select`, the options of `Models`, and ``mpheno``, ``covar``, ``qcovar``,
        ``trait_type`` and ``missing_code`` as for `reml`.

    Returns
    -------
    One record for each trait, with the polars tables ``breeding_values`` and ``weights``.
    """
    if out is not None:
        check_distinct({"--out": f"{out}.weights"}, [options.get("weights")])
    check_solver(solver, probes)
    model_options, options = split_model_options(model, options)
    study = open_study(genotypes, pheno, **options)
    cohort = study.cohort
    model = Models(cohort, genotypes, **model_options).resolve(model)
    if model.coding != "additive" or "X" in cohort.chromosome:
        raise InputError("blup takes additive effects on the autosomes, not dominance or X.")
    # Only if one number divides the whole GRM is it a product of genotypes, as effects need.
    model = replace(model, per_pair=False)
    method = replace(GREML, fit=partial(_fit, pcs=pcs))
    jobs = [Job("blup", method, study.traits, model, probing=Probing(probes, seed))]
    ((_, fits),) = choose_solver(solver, study, jobs).fit(jobs)
    plan = {"columns": len(model.names), "reused": len(fits) > 1, "held": resident_bytes(cohort.ds)}
    matrix = GenotypeMatrix.of_model(cohort.ds, cohort.counts, model, **plan)
    variants = variant_table(cohort.ds, cohort.chromosome).with_columns(
        frequency=cohort.counts.frequency
    )
    records = Results[Prediction]()
    for fit in fits:
        tables: dict[str, Any] = {}
        solved: _Solved = fit.details.pop("py", None)
        fit.details |= {"pcs": pcs, "left_out": model.left_out, "empty_components": model.empty}
        if fit.converged:
            py, used = np.zeros(len(cohort.samples)), study.rows[solved.rows]
            py[used] = solved.py
            effects = _effects(matrix, py, solved.explained)
            values = matrix.transposed_times(effects, "Scoring")
            weights = variants.with_columns(weight=effects.sum(axis=1))
            tables["weights"] = weights.filter(matrix.weights.sum(axis=1) > 0)
            tables["breeding_values"] = _breeding_values(cohort, used, model.names, values)
        records.append(Prediction(**vars(fit), **tables))
    if out is not None:
        _write(out, records)
    return records


class _Solved(NamedTuple):
    rows: NDArray[np.intp]
    py: Array
    explained: Array
    """For each component, theta Py' K Py."""


def _fit(job: Job, grms: Sequence[Any], traits: list[Trait], pcs: int) -> Sequence[Heritability]:
    """Records whose detail ``py`` is all that the effects need of the GRMs."""
    traits, interval = add_components(grms, traits, pcs), len(grms) == 1
    fits = fit_greml(
        grms, traits, reml_constrain=True, interval=interval, py=True, **job.options(grms, traits)
    )
    everyone = np.arange(len(traits[0].samples))
    for fit, trait in zip(fits, traits):
        if fit.converged:
            py = np.zeros(len(everyone))
            py[trait.rows] = fit.details["py"]
            if isinstance(grms[0], Grm):
                products = np.array([sspmv(len(py), 1, grm.values, py) for grm in grms])
            else:
                stack = ImplicitStack(grms, everyone)
                products = next(stack.each(py[None])) * stack.mean_diagonals[:, None]
            variances = np.array([part.details["variance"] for part in fit.components])
            fit.details["py"] = _Solved(trait.rows, py[trait.rows], variances * (products @ py))
    return fits


def _effects(matrix: GenotypeMatrix, py: Array, explained: Array) -> Array:
    """Variants by components. Each K is a multiple of the matrix's Z'WZ; Py' K Py shows which."""
    products = matrix.times(py[:, None], "Estimating effects")
    effects = csr_array(matrix.weights).toarray() * products
    return effects * (explained / (products[:, 0] @ effects))


def _breeding_values(
    cohort: Cohort, used: np.ndarray, names: Sequence[str], values: Array
) -> pl.DataFrame:
    columns = {
        "FID": cohort.samples.family.tolist(),
        "IID": cohort.samples.individual.tolist(),
        "phenotyped": np.isin(np.arange(len(values)), used).astype(np.int8),
        "blup": values.sum(axis=1),
    }
    parts = {f"blup_{name}": column for name, column in zip(names, values.T)}
    return pl.DataFrame(columns | (parts if len(parts) > 1 else {}))


def _write(prefix: StrPath, records: Sequence[Prediction]) -> None:
    """An unusable fit gets no files, and older ones go."""
    for stem, record in zip(trait_stems(prefix, [each.trait for each in records]), records):
        paths = f"{stem}.blup", f"{stem}.weights"
        with atomic(*paths) as drafts:
            for draft, name in zip(drafts, ("breeding_values", "weights")):
                if record.converged:
                    table = vars(record)[name]
                    write_draft(draft, table.cast({pl.Float64: pl.Float32}))
        if record.converged:
            log.info(f"Wrote {' and '.join(paths)}.")
