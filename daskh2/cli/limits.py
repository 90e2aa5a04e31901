"""A command's limits on its numbers, held to by its Python function too."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from importlib.util import find_spec
from numbers import Real
from typing import Any

import click
from click.types import FloatParamType, IntParamType

from daskh2.errors import InputError


def with_limits(function: Callable[..., Any]) -> Callable[..., Any]:
    """``function``, refusing NaN and whatever else the options of its command would refuse."""
    name = function.__name__

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        for key, value in keywords.items():
            if isinstance(value, Real) and not isinstance(value, bool):
                keywords[key] = _checked(name, key, value)
        return function(*args, **keywords)

    call.__module__ = "daskh2"  # where pickle is to find it
    return call


def _checked(name: str, key: str, value: Any) -> Any:
    flag, module = f"--{key.replace('_', '-')}", f"daskh2.cli.commands.{name}"
    options = getattr(import_module(module), name).params if find_spec(module) else ()
    option = next((each for each in options if each.name == key), None)
    if value != value:  # which passes any range
        from daskh2.cli.sumstats_options import numbers

        if option and option.callback is numbers:  # it takes NA for none
            return None
        raise InputError(f"{flag} must be a number, not nan.")
    if option and isinstance(option.type, IntParamType | FloatParamType):
        try:  # as text, or 2.5 would pass for a whole number
            option.type(str(int(value) if value % 1 == 0 else value))
        except click.BadParameter as error:
            raise InputError(f"{flag}: {error.message}") from None
    return value
