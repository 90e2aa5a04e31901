"""How every kernel is compiled."""

import tempfile
from collections.abc import Callable
from functools import cache, partial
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
        compiled._cache = _QuickCache(function)
    except RuntimeError:
        numba.config.CACHE_DIR = _private_folder().name  # type: ignore[attr-defined]
        compiled._cache = _QuickCache(function)
    return compiled


class _QuickCache(FunctionCache):
    """Loads machine code without first readying the compiler, which imports much of SciPy."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


@cache
def _private_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="daskh2-kernels-")
