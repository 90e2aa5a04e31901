"""The cores, memory and cluster that a run may use."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from daskh2.errors import InputError

INTERPRETER_BYTES = 300_000_000
"""What Python and the imported libraries hold before any data is read."""

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

_threads: ContextVar[int | None] = ContextVar("threads", default=None)
_memory: ContextVar[int | None] = ContextVar("memory", default=None)


@contextmanager
def resources(
    *, threads: int | None = None, memory: str | int | None = None, scheduler: str | None = None
) -> Iterator[None]:
    """Limit the analyses inside a ``with`` block.

    Parameters
    ----------
    threads
        Cores to use. By default, all that the machine or batch job allows.
    memory
        Bytes, or a size such as ``"8GB"``. By default, what the machine or batch job allows.
    scheduler
        Address of a ``dask.distributed`` scheduler. A ``Client`` that is already open is used
        without being named.
    """
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}.")
    with ExitStack() as stack:
        if threads is not None:
            from threadpoolctl import threadpool_limits

            stack.callback(_threads.reset, _threads.set(threads))
            stack.enter_context(threadpool_limits(threads))
        if memory is not None:
            stack.callback(_memory.reset, _memory.set(parse_size(memory)))
        if scheduler is not None:
            from daskh2.cluster import connect

            stack.enter_context(connect(scheduler))
        yield


def threads() -> int:
    """The number of cores that this run may use."""
    if chosen := _threads.get():
        return chosen
    limits = [os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    limits += [-(-quota // period) for quota, period in _cgroup_limits("cpu.max")]
    if allocated := os.environ.get("SLURM_CPUS_PER_TASK"):
        limits.append(int(allocated))
    return min(limits)


def memory() -> int:
    """The bytes that this run may use in all."""
    if chosen := _memory.get():
        return chosen
    import psutil

    limits = [psutil.virtual_memory().available + psutil.Process().memory_info().rss]
    for name in ("memory.max", "memory.limit_in_bytes"):
        limits += [limit for (limit,) in _cgroup_limits(name)]
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        limits.append(megabytes << 20)
    return min(limits)


def spare_memory(held: float = 0) -> int:
    """The bytes left for working arrays while ``held`` bytes of data are kept."""
    return int(memory() - INTERPRETER_BYTES - held)


def require_memory(needed: float, job: str, remedy: str = "") -> None:
    """Refuse ``job`` unless its ``needed`` bytes fit the budget."""
    if spare_memory(needed) < 0:
        raise InputError(
            f"{job} needs {format_size(needed + INTERPRETER_BYTES)} of memory, but only "
            f"{format_size(memory())} is allowed. Raise --memory{remedy and ', or '}{remedy}."
        )


def release_freed_memory(budget: int) -> None:
    """Near ``budget``, stop glibc from keeping freed arrays: that is quicker, but can double the peak."""
    if (libc := _glibc()) and _resident_bytes() > 0.6 * budget:
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            libc.mallopt(option, 1 << 20)
        libc.malloc_trim(0)


def parse_size(size: str | int) -> int:
    """Bytes from a size such as ``"8GB"``, ``"8G"`` or ``"512 MiB"``."""
    if isinstance(size, int) and size > 0:
        return size
    match = re.fullmatch(r"(\d+\.?\d*) *([kmgt])(i?)b?", str(size).strip().lower())
    if not match or not float(match[1]):
        raise InputError(f"'{size}' is not an amount of memory; write it like 8GB or 500MB.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** ("kmgt".index(match[2]) + 1))


def format_size(size: float) -> str:
    """Bytes as people say them."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


@cache
def _glibc() -> ctypes.CDLL | None:
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    return libc if hasattr(libc, "malloc_trim") else None


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@cache
def _cgroup_limits(name: str) -> list[list[int]]:
    """The numbers in the limit file ``name`` of this process's control groups and their parents."""
    membership, limits = Path("/proc/self/cgroup"), []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        leaf = Path(group.lstrip("/"))
        for folder in (leaf, *leaf.parents):
            file = Path("/sys/fs/cgroup", controllers, folder, name)
            if file.exists() and "max" not in (fields := file.read_text().split()):
                limits.append([int(field) for field in fields])
    return limits
