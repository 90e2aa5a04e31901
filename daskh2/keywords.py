"""Sharing out a function's ``**options`` among the ``TypedDict`` classes that name them."""

from collections.abc import Mapping
from typing import Any


def split_keywords(options: Mapping[str, Any], kind: type) -> tuple[Any, Any]:
    """The options that ``kind`` names, and the rest."""
    own = {name: value for name, value in options.items() if name in kind.__annotations__}
    return own, {name: value for name, value in options.items() if name not in own}


def check_keywords(options: Mapping[str, Any], kind: type) -> None:
    """Refuse an option that ``kind`` does not name, as Python would."""
    if unknown := options.keys() - kind.__annotations__.keys():
        raise TypeError(f"Unexpected keyword argument '{min(unknown)}'.")
