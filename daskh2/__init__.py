"""SNP heritability on Dask.

The public names are listed in ``__init__.pyi``. Each is imported on first use, so that a command
pays only for the libraries that it needs.
"""

from types import FunctionType

import lazy_loader

_find, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    from daskh2.cli.limits import with_limits

    found = _find(name)
    globals()[name] = with_limits(found) if type(found) is FunctionType else found
    return globals()[name]
