"""How every kernel is compiled."""

import tempfile
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """``numba.njit`` without threads of its own, releasing the GIL, and cached on disk.

    Numba keeps one cache entry per processor model, beside the source or, if that is read-only, in
    the user's cache folder. Where neither can be written the cache lasts for this process.
    """
    if function is None:
        return partial(kernel, **options)
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    try:
        compiled._cache = _Cache(function)
    except RuntimeError:
        numba.config.CACHE_DIR = _private_folder().name  # type: ignore[attr-defined]
        compiled._cache = _Cache(function)
    return compiled


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        """Numba looks only at a function's own file, but compiles in what it takes from others."""
        super().__init__(function)
        self._cache_file._version = (numba.__version__, _shared_sources())

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Without first readying the compiler, which imports much of SciPy."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


@cache
def _shared_sources() -> int:
    """A checksum of the files whose functions, types and constants go into others' kernels."""
    patterns = ("jit.py", "band.py", "io/packed.py", "kernels/*.py")
    files = sorted(file for pattern in patterns for file in Path(__file__).parent.glob(pattern))
    return zlib.crc32(b"".join(file.read_bytes() for file in files))


@cache
def _private_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="daskh2-kernels-")
