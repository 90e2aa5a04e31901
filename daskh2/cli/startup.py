"""Importing a command's libraries, which takes longer than a short job itself.

Only the command line leaves parts of them out, since in a notebook the user's code may need those.
"""

import gc
import os
import sys
import warnings
from collections.abc import Collection

import lazy_loader

import daskh2

OWN_PROCESS = object()
"""Click's ``obj`` when the process runs one command and nothing else."""


def import_command(name: str, parameters: Collection[str], threads: int | None) -> None:
    """Import the public function ``name``, which is to be called with these parameters."""
    if threads:  # these libraries size their pools when they are imported
        for library in ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "POLARS_MAX"):
            os.environ[f"{library}_THREADS"] = str(threads)
    gc.disable()
    try:
        _put_off_numpys_tools()
        if "genotypes" in parameters or "panel" in parameters:
            _import_dask_without_scipy()
        getattr(daskh2, name)
    finally:
        gc.freeze()  # so that no collection scans the modules
        gc.enable()


def _put_off_numpys_tools() -> None:
    """SciPy touches every attribute of NumPy, which would import these."""
    import numpy

    with warnings.catch_warnings(action="ignore"):  # that NumPy itself is not put off
        for part in ("f2py", "testing"):
            vars(numpy).setdefault(part, lazy_loader.load(f"numpy.{part}"))


def _import_dask_without_scipy() -> None:
    """Dask then offers no sparse chunks or Fourier transforms."""
    if "scipy" not in sys.modules:
        sys.modules["scipy"] = None  # type: ignore[assignment]
        try:
            import dask.array  # noqa: F401
        finally:
            del sys.modules["scipy"]
