"""The frame of every public function: it refuses what its command would, and records the run."""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from importlib.util import find_spec
from numbers import Real
from typing import Any, Literal, get_args, get_origin

import click
from click.types import FloatParamType, IntParamType

from daskh2.cli.options import is_prefix
from daskh2.cli.sumstats_options import numbers
from daskh2.errors import InputError
from daskh2.io.atomic import check_distinct, check_writable
from daskh2.provenance import Run


def public(function: Callable[..., Any]) -> Callable[..., Any]:
    """``function``, with its numbers, choices of words and ``out`` checked before the work."""
    signature = inspect.signature(function)
    kinds = {name: each.annotation for name, each in signature.parameters.items()}

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        options = _options_of(function.__name__)
        given = {
            name: _checked(name, value, kinds.get(name), options.get(name))
            for name, value in (dict(zip(kinds, args)) | keywords).items()
        }
        signature.bind(*args, **keywords)  # refuses too many arguments, or one given twice
        if isinstance(out := given.get("out"), str | os.PathLike):
            check_writable(out)
            if not is_prefix(options.get("out")):
                check_distinct({"--out": out}, (given[name] for name in given.keys() - {"out"}))
        result = function(**given)
        Run.of(function.__name__, given).sign(result)
        return result

    call.__module__ = "daskh2"  # where pickle is to find it
    return call


def _options_of(name: str) -> dict[str, click.Parameter]:
    module = f"daskh2.cli.commands.{name}"
    options = getattr(import_module(module), name).params if find_spec(module) else ()
    return {option.name: option for option in options}


def _checked(name: str, value: Any, kind: Any, option: click.Parameter | None) -> Any:
    flag = f"--{name.replace('_', '-')}"
    if get_origin(kind) is Literal and value not in get_args(kind):
        raise InputError(f"{flag} is {' or '.join(filter(None, get_args(kind)))}, not '{value}'.")
    if not isinstance(value, Real) or isinstance(value, bool):
        return value
    if value != value:  # NaN passes any range
        if option and option.callback is numbers:  # it takes NA for none
            return None
        raise InputError(f"{flag} must be a number, not nan.")
    if option and isinstance(option.type, IntParamType | FloatParamType):
        try:  # as text, or 2.5 would pass for a whole number
            option.type(str(int(value) if value % 1 == 0 else value))  # type: ignore[call-overload]
        except click.BadParameter as error:
            raise InputError(f"{flag}: {error.message}") from None
    return value
