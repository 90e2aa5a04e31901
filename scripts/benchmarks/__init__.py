"""What ``scripts/benchmark.py`` times.

Each module lists ``CASES``, and in ``INPUTS`` how to make the files that they need. Commands are
templates: ``{name}`` is the path of an input, made on first use; ``{out}`` is a fresh prefix; and
``{samples}``, ``{variants}``, ``{scale}`` and ``{threads}`` are numbers. ``{genotypes}`` is the
cohort in the shape's own format, ``{plink_input}`` the option by which PLINK 2 reads it, and
``{bed}`` its PLINK 1 prefix, with traits in ``{bed}.pheno``.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Recipe = str | Callable[[Mapping[str, Any], Path], None]
"""The arguments of a daskh2 command that makes the input, or a function of the inputs and its path."""

SIZES = ("small", "usual", "large")
"""The shapes of a job that reads no cohort. Its input grows with ``{scale}``: 0.06, 1 and 10."""

GRM_SIZES = ("small", "usual", "crowd")
"""The shapes of a job that grows with the GRM, which ``crowd`` makes ten times as large."""


@dataclass(frozen=True)
class Case:
    name: str
    command: str
    """The arguments of ``daskh2``. The Python function is called with the same."""
    peer: str = ""
    """The command line of the fastest peer; it runs if its program is installed."""
    baseline: tuple[str, float] | None = None
    """For a peer that is not installed: its name, and its seconds at ``usual`` or the only shape."""
    shapes: tuple[str, ...] = ()
    """The only shapes at which the case makes sense, if not all."""
