"""What reproduces a run: the function, its options and the versions of the libraries."""

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from typing import Any

_LIBRARIES = ("daskh2", "numpy", "scipy", "numba", "polars", "dask", "xarray", "zarr")
_LONGEST_LIST = 1000


@dataclass(frozen=True)
class Run:
    """One call of a public function. Options that are absent had their defaults."""

    function: str
    options: dict[str, Any]
    command_line: str | None = None

    @classmethod
    def of(cls, function: str, options: Mapping[str, Any], words: Sequence[str] = ()) -> "Run":
        """Data that was passed in memory is named, and not kept. ``words`` are the command line's."""
        named = {name: _named(value) for name, value in options.items()}
        return cls(function, named, shlex.join(map(_named, words)) or None)

    def sign(self, result: Any) -> None:
        """Make this the run of every record in ``result``."""
        for record in result if isinstance(result, list) else [result]:
            if is_dataclass(record):
                vars(record)["_run"] = self


def run_of(record: Any) -> Run | None:
    return getattr(record, "_run", None)


def versions() -> dict[str, str]:
    """Of Python and of the libraries that decide the numbers."""
    from importlib import metadata

    found = {"python": sys.version.split()[0]}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = getattr(sys.modules.get(name), "__version__", "") or metadata.version(
                name
            )
    return found


def _named(value: Any) -> Any:
    if isinstance(value, str):  # an address may hold a password or a signature
        return re.sub(r"(?<=://)[^/]*@|\?.*", "", value) if "://" in value else value
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple) and len(value) <= _LONGEST_LIST:
        return [_named(item) for item in value]
    if isinstance(value, dict) and len(value) <= _LONGEST_LIST:
        if all(isinstance(item, str) for item in value.values()):
            return dict(value)
    elif getattr(value, "ndim", None) == 0:
        return _named(value.item())
    return f"<{type(value).__name__}>"
