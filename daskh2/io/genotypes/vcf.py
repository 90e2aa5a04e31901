"""VCF and BCF files, which are read through a temporary copy."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import xarray as xr

from daskh2 import runtime
from daskh2.errors import InputError
from daskh2.io.genotypes.joined import join
from daskh2.io.genotypes.store import open_store
from daskh2.io.genotypes.vcf_text import read_vcf_text
from daskh2.messages import log, progress

_WORKER_BYTES = 500 << 20


def read_vcf(paths: Sequence[str], every_field: bool, scratch: Path | None) -> xr.Dataset:
    """Open files of the same samples; the options are those of `open_genotypes`."""
    if scratch is None:
        stamps = tuple((Path(path).resolve(), Path(path).stat().st_mtime_ns) for path in paths)
        return _lasting(tuple(paths), every_field, stamps)[0].copy()
    if not every_field and not any(path.endswith(".bcf") for path in paths):
        return join([read_vcf_text(path, scratch / str(index)) for index, path in enumerate(paths)])
    _run(paths, scratch)
    # bio2zarr has just finished, so an absent chunk is one that it had no need to write.
    ds = open_store(str(scratch / "store"), allow_absent_chunks=True)
    ds.encoding["source"] = paths[0]
    return ds


@cache
def _lasting(
    paths: tuple[str, ...], every_field: bool, _stamps: object
) -> tuple[xr.Dataset, object]:
    """The Dataset and the folder with its copy, which is removed when the process ends."""
    log.info(f"Reading {paths[0]} into a temporary copy; 'daskh2 convert' would keep one.")
    folder = tempfile.TemporaryDirectory(prefix="daskh2-vcf-")
    return read_vcf(paths, every_field, Path(folder.name)), folder


def _run(paths: Sequence[str], scratch: Path) -> None:
    """Convert in a new interpreter, because bio2zarr's workers would rerun the caller's script."""
    import psutil

    workers = min(runtime.threads(), runtime.spare_memory() // _WORKER_BYTES)
    arguments = [scratch, workers if workers > 1 else 0, runtime.spare_memory(), *paths]
    program = "import sys, daskh2.io.genotypes.vcf_converter as vcf; vcf.convert(*sys.argv[1:])"
    with (scratch / "log").open("w+", errors="replace") as output:
        command = [sys.executable, "-P", "-c", program, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            with progress("Parsing VCF") as advance:
                while process.poll() is None:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(1)
                    advance()
        except BaseException:
            with suppress(psutil.Error):
                for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                    each.kill()
            process.wait()
            raise
        output.seek(0)
        lines = output.read().splitlines() or ["the converter was killed; try a lower --memory"]
    # htslib only warns of a truncated file, and of some records that it cannot parse.
    faults = [line for line in lines if line.startswith("[E::") or "may be truncated" in line]
    if process.returncode or faults:
        cause = re.sub(r"^\[\w::\w+\] |^[\w.]+: ", "", (faults or lines[::-1])[0])
        raise InputError(f"{', '.join(paths[:3])} cannot be read as VCF: {cause}")
