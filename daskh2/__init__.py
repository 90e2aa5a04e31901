"""SNP heritability on Dask.

The public names are listed in ``__init__.pyi``. Each is imported on first use, so that a command
pays only for the libraries that it needs.
"""

from types import FunctionType

import lazy_loader

_find, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    found = _find(name)
    if type(found) is FunctionType:
        from daskh2.cli.public import public

        found = public(found)
    globals()[name] = found
    return found
