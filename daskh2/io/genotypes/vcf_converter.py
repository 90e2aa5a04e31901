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
    parts = [
        part for index, path in enumerate(paths) for part in _parts(path, f"{scratch}/{index:06}")
    ]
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


def _parts(path: str, stem: str) -> list[Path]:
    """Files that bio2zarr accepts: without an index, each must hold one declared chromosome."""
    indexes = [index for suffix in (".tbi", ".csi") if (index := Path(path + suffix)).exists()]
    if indexes and indexes[0].stat().st_mtime >= Path(path).stat().st_mtime:  # or it may be stale
        return [Path(path)]
    header: list[bytes] = []
    parts: dict[bytes, Path] = {}
    for name, lines in groupby(_lines(path), lambda line: line[: line.find(b"\t")]):
        if name.startswith(b"#"):
            header += lines
        elif name.strip():
            if not header or not header[-1].startswith(b"#CHROM"):
                raise InputError("there is no #CHROM line above the variants")
            new = name not in parts
            part = parts.setdefault(name, Path(f"{stem}-{len(parts):06}.vcf.gz"))
            with xopen(part, "ab", compresslevel=1, threads=0) as file:
                if new:  # of two declarations, htslib keeps the first
                    file.writelines([*header[:-1], b"##contig=<ID=%s>\n" % name, header[-1]])
                file.writelines(lines)
    if not parts:
        raise InputError("it has no variants")
    return list(parts.values())


def _lines(path: str) -> Iterator[bytes]:
    if path.endswith(".bcf"):
        from cyvcf2 import VCF

        records = VCF(path)
        yield from records.raw_header.encode().splitlines(keepends=True)
        yield from (str(record).encode() for record in records)
    else:
        with xopen(path, "rb", threads=0) as file:
            yield from file
