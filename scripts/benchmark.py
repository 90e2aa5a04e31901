#!/usr/bin/env python
"""Time commands and their Python functions beside the peers: whole process, with peak memory.

scripts/benchmark.py --shape small                  every case, quickly
scripts/benchmark.py grm convert                    at 5,348 x 324,851, beside the peers
scripts/benchmark.py grm --shape rare --shape gaps --avx2 --no-peers
"""

import argparse
import multiprocessing
import os
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from typing import Any

import benchmarks
import click
from benchmarks import Case, Recipe
from benchmarks.cohorts import SHAPES

from daskh2.cli import cli
from daskh2.runtime import parse_size

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt",
    "OPENBLAS_CORETYPE": "Haswell",
}

MANUAL = Path(__file__).parents[1] / "docs" / "benchmarks.md"
DASKH2 = [sys.executable, "-m", "daskh2"]


class Inputs(dict[str, Any]):
    """The values of the templates' fields. Files are made when first asked for, and kept."""

    def __init__(self, folder: Path, shape: str, threads: int, recipes: dict[str, Recipe]) -> None:
        self.shape, self.folder, self.recipes = SHAPES[shape], folder / shape, recipes
        self.folder.mkdir(parents=True, exist_ok=True)
        sizes = {"samples": self.shape.samples, "variants": self.shape.variants}
        super().__init__(sizes, scale=sizes["variants"] / SHAPES["usual"].variants, threads=threads)

    def __missing__(self, name: str) -> Path:
        if name == "genotypes":
            return self[self.shape.genotypes]
        path = self[name] = self.folder / name
        if not (done := self.folder / f".{name}.done").exists():
            if callable(recipe := self.recipes[name]):
                # Apart, because a command's peak memory starts from that of the process that runs it.
                maker = multiprocessing.get_context("fork").Process(
                    target=recipe, args=(self, path)
                )
                maker.start()
                maker.join()
                if maker.exitcode:
                    raise RuntimeError(f"the input {name} could not be made")
            else:
                measure(DASKH2 + self.words(recipe), {})
            done.touch()
        return path

    def words(self, template: str) -> list[str]:
        plink = "--pfile {imputed}" if self.shape.genotypes == "imputed" else "--bfile {bed}"
        template = template.replace("{plink_input}", plink).replace("{options}", self.shape.options)
        return [word.format_map(self) for word in shlex.split(template)]


def measure(command: Sequence[str], environment: Mapping[str, str]) -> tuple[float, float]:
    """Seconds, and the peak gigabytes of the largest process."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            output.seek(0)
            raise RuntimeError(output.read().decode(errors="replace").strip().rpartition("\n")[2])
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def peer_environment() -> dict[str, str]:
    """Debian's OpenBLAS does not recognise newer processors, which would flatter us."""
    cpu = Path("/proc/cpuinfo")
    return (
        {"OPENBLAS_CORETYPE": "SkylakeX"} if cpu.exists() and "avx512f" in cpu.read_text() else {}
    )


def published(case: Case, shape: str) -> float | None:
    """The seconds in the manual: the baseline of a case that has no peer."""
    column = {"small": "Small", "usual": "Usual", "large": "Ten times", "crowd": "Ten times"}
    for table in re.findall(r"(?:^\|.*\n)+", MANUAL.read_text(), re.MULTILINE):
        header, *rows = (re.split(r" *\| *", line) for line in table.splitlines())
        for cells in (dict(zip(header, row)) for row in rows):
            if cells.get("Case") == f"`{case.name}`":
                figure = cells.get(column.get(shape, "Seconds"), "")
                return float(figure) if re.fullmatch(r"[\d.]+", figure) else None
    return None


def as_python(arguments: list[str]) -> str:
    """The program that calls a command's function with the same options."""
    name, *rest = arguments
    context = cli.get_command(click.Context(cli), name).make_context(name, rest)
    given = {
        key: value
        for key, value in context.params.items()
        if context.get_parameter_source(key) != click.core.ParameterSource.DEFAULT
    }
    limits = {key: given.pop(key) for key in ("threads", "memory") if key in given}
    call = f"daskh2.{name.replace('-', '_')}(**{given})"
    return f"import daskh2\nwith daskh2.resources(**{limits}): {call}"


def run_case(
    case: Case, inputs: Inputs, shape: str, options: Any, peers: dict[str, float]
) -> list[str]:
    environment = AVX2 if options.avx2 else {}
    template = case.command + " --threads {threads}"
    if "--memory" not in template:
        template += f" --memory {options.memory}"
    budget = parse_size(template.partition("--memory")[2].split()[0]) / 1e9

    def best(command: Any, repeats: int, environment: Mapping[str, str]) -> tuple[float, float]:
        runs = []
        for _ in range(repeats):
            with tempfile.TemporaryDirectory(dir=inputs.folder) as folder:
                inputs["out"] = Path(folder, "out")
                runs.append(measure(command(), environment))
        return min(runs)

    def from_python() -> list[str]:
        return [sys.executable, "-c", as_python(inputs.words(template))]

    seconds, peak = best(lambda: DASKH2 + inputs.words(template), options.repeats, environment)
    if peak > budget:
        raise RuntimeError(f"the peak, {peak:.2f} GB, exceeds --memory")
    row = [f"{seconds:.2f}", f"{peak:.2f}"]
    row.append(f"{best(from_python, 1, environment)[0]:.2f}" if options.python else "")
    if options.peers and case.peer and shutil.which(program := case.peer.split()[0]):
        if case.peer not in peers:
            setting = peer_environment() | environment
            peers[case.peer] = best(lambda: inputs.words(case.peer), 1, setting)[0]
        return [*row, program, f"{peers[case.peer]:.2f}", f"{peers[case.peer] / seconds:.1f}"]
    if case.baseline and (shape == "usual" or case.shapes == (shape,)):
        name, recorded = case.baseline
        return [*row, f"{name} (recorded)", f"{recorded:.1f}", f"{recorded / seconds:.1f}"]
    if earlier := published(case, shape):
        return [*row, "ourselves (published)", f"{earlier:.1f}", f"{earlier / seconds:.1f}"]
    return row


def catalogue() -> tuple[list[Case], dict[str, Recipe]]:
    """Every case, and how to make every input."""
    names = (each.name for each in pkgutil.iter_modules(benchmarks.__path__))
    modules = [vars(import_module(f"benchmarks.{name}")) for name in names]
    cases = [case for each in modules for case in each.get("CASES", [])]
    return cases, {name: it for each in modules for name, it in each.get("INPUTS", {}).items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=["*"], help="names or patterns")
    parser.add_argument("--shape", action="append", choices=SHAPES, help="default: usual")
    parser.add_argument(
        "--data", type=Path, default=Path("benchmark-data"), help="where inputs are kept"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--memory", default="8GB", help="a case that exceeds it fails")
    parser.add_argument("--repeats", type=int, default=2, help="the first run may fill caches")
    parser.add_argument("--avx2", action="store_true", help="hold us and the peers to AVX2")
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--python", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()

    cases, recipes = catalogue()
    print("case\tshape\tseconds\tpeak_gb\tpython_seconds\tpeer\tpeer_seconds\tratio")
    failed = False
    for shape in options.shape or ["usual"]:
        inputs = Inputs(options.data.resolve(), shape, options.threads, recipes)
        peers: dict[str, float] = {}
        for case in cases:
            if any(fnmatch(case.name, each) for each in options.cases) and shape in (
                case.shapes or SHAPES
            ):
                try:
                    row = run_case(case, inputs, shape, options, peers)
                except RuntimeError as error:
                    row, failed = [f"failed: {error}"], True
                print(case.name, shape, *row, sep="\t", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
