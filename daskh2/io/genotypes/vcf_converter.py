"""The process in which bio2zarr parses VCF. It starts afresh each time, so it imports little."""

import io
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from bio2zarr import vcf
from numcodecs import Blosc
from xopen import xopen

from daskh2.errors import InputError

_BYTES_WORTH_WORKERS = 8 << 20


def convert(scratch: str, workers: str, memory: str, *paths: str) -> None:
    """Write ``scratch/store``. The arguments are words of a command line."""
    indexed = [Path(path) for path in paths if _is_indexed(path)]
    parts = indexed + _by_chromosome([path for path in paths if Path(path) not in indexed], scratch)
    columns, store = Path(scratch, "columns"), Path(scratch, "store")
    processes = int(workers) * (sum(part.stat().st_size for part in parts) > _BYTES_WORTH_WORKERS)
    quick = Blosc("zstd", 1, Blosc.NOSHUFFLE)  # the columns are read once
    parsed = vcf.explode(columns, parts, worker_processes=processes, compressor=quick)
    if not (parsed.num_records and parsed.num_samples):
        raise InputError("it has no variants, or no samples")
    # So is the store, and compressing it hard would take longer than all the rest.
    vcf.mkschema(columns, planned := io.StringIO())
    schema = Path(scratch, "schema")
    schema.write_text(re.sub(r'"clevel": \d', '"clevel": 1', planned.getvalue()))
    vcf.encode(columns, store, schema, worker_processes=processes, max_memory=int(memory))


def _is_indexed(path: str) -> bool:
    """An index that is older than its file may be stale."""
    indexes = [index for suffix in (".tbi", ".csi") if (index := Path(path + suffix)).exists()]
    return bool(indexes) and indexes[0].stat().st_mtime >= Path(path).stat().st_mtime


def _by_chromosome(paths: list[str], scratch: str) -> list[Path]:
    """Files that bio2zarr accepts without an index: each has the whole of one declared chromosome."""
    parts: dict[bytes, tuple[Path, set[bytes]]] = {}
    for path in paths:
        header: list[bytes] = []
        for name, lines in groupby(_lines(path), lambda line: line[: line.find(b"\t")]):
            if name.startswith(b"#"):
                header += lines
            elif name.strip():
                if not header or not header[-1].startswith(b"#CHROM"):
                    raise InputError("there is no #CHROM line above the variants")
                declared = {
                    it for it in header if it.startswith((b"##INFO", b"##FORMAT", b"#CHROM"))
                }
                new = Path(scratch, f"{len(parts):06}.vcf.gz")
                part, expected = parts.setdefault(name, (new, declared))
                if declared != expected:
                    raise InputError(f"{path} has other samples or fields than the files before it")
                with xopen(part, "ab", compresslevel=1, threads=0) as file:
                    if part == new:  # of two declarations, htslib keeps the first
                        file.writelines([*header[:-1], b"##contig=<ID=%s>\n" % name, header[-1]])
                    file.writelines(line if line[-1:] == b"\n" else line + b"\n" for line in lines)
    if paths and not parts:
        raise InputError("it has no variants")
    return [part for part, _ in parts.values()]


def _lines(path: str) -> Iterator[bytes]:
    if path.endswith(".bcf"):
        from cyvcf2 import VCF

        records = VCF(path)
        yield from records.raw_header.encode().splitlines(keepends=True)
        yield from (str(record).encode() for record in records)
    else:
        with xopen(path, "rb", threads=0) as file:
            yield from file
