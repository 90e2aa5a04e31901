"""The shapes of the simulated cohort, and the formats in which it is read."""

import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Shape:
    samples: int
    variants: int
    options: str = ""
    """Further options of the simulation."""
    genotypes: str = "bed"
    """The input that holds the genotypes."""


SHAPES = {
    "small": Shape(1000, 20_000),
    "usual": Shape(5348, 324_851),
    "large": Shape(5348, 3_248_510),
    "crowd": Shape(16_912, 50_000),
    "long": Shape(500, 3_000_000, "--spacing-kb 1"),
    "wide": Shape(20_000, 10_000),
    "rare": Shape(5348, 324_851, "--sequenced"),
    "gaps": Shape(5348, 324_851, "--missing 0.1"),
    "dosages": Shape(5348, 50_000, genotypes="imputed"),
    "bio2zarr": Shape(5348, 324_851, genotypes="foreign_store"),
    "cohort": Shape(20_000, 50_000),
    "biobank": Shape(100_000, 100_000),
}


def _imputed(inputs: Mapping[str, Any], prefix: Path) -> None:
    """A PGEN fileset in which three calls in ten are uncertain."""
    from bed_reader import open_bed
    from pgenlib import PgenWriter

    rng = np.random.default_rng(1)
    with (
        open_bed(f"{inputs['bed']}.bed") as bed,
        PgenWriter(f"{prefix}.pgen".encode(), *bed.shape, False, dosage_present=True) as writer,
    ):
        for start in range(0, bed.sid_count, 1000):
            calls = bed.read(np.s_[:, start : start + 1000]).T
            means = np.nanmean(calls, axis=1, keepdims=True)
            doubt = (rng.random(calls.shape, np.float32) - 0.7).clip(0)
            dosages = np.where(np.isnan(calls), means, calls + doubt * (means - calls))
            writer.append_dosages_batch(np.ascontiguousarray(dosages))
        samples = [f"{family}\t{individual}\n" for family, individual in zip(bed.fid, bed.iid)]
    Path(f"{prefix}.psam").write_text("".join(["#FID\tIID\n", *samples]))
    Path(f"{prefix}.pvar").write_bytes(Path(f"{inputs['bed']}.bim").read_bytes())


def _foreign_store(inputs: Mapping[str, Any], path: Path) -> None:
    """A store with bio2zarr's default chunks and compression."""
    program = [sys.executable, "-m", "bio2zarr", "plink2zarr", "convert", "-Q", "-p", "2"]
    subprocess.run([*program, inputs["bed"], path], check=True)


INPUTS = {
    "bed": "simulate {bed} --samples {samples} --variants {variants} --seed 1 --traits 2 --rg 0.5 "
    "--causal 10000 {options}",
    "imputed": _imputed,
    "foreign_store": _foreign_store,
}
