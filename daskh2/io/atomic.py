"""Outputs that appear whole or not at all."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from daskh2.errors import InputError
from daskh2.runtime import format_size

StrPath = str | os.PathLike[str]

_pending: ContextVar[dict[Path, Path] | None] = ContextVar("pending", default=None)
"""Inside `one_set`, the finished drafts with their targets."""


def path_list(paths: StrPath | Sequence[StrPath] | None) -> list[StrPath]:
    """An argument that may be one path, several or none."""
    return [paths] if isinstance(paths, str | os.PathLike) else [] if paths is None else list(paths)


def check_writable(path: StrPath) -> None:
    """Refuse an output that could not be written, before the work that leads to it is done."""
    folder = Path(path).absolute().parent
    while not folder.exists():
        folder = folder.parent
    if "://" not in str(path) and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{path} cannot be written: {folder} is not a writable folder.")


def check_distinct(outputs: Mapping[str, StrPath | None], arguments: Iterable[object]) -> None:
    """Refuse outputs, given by their flags, that would replace each other or a file among ``arguments``."""
    taken = {
        os.path.realpath(path): "the input"
        for value in arguments
        for path in (value if isinstance(value, list | tuple) else [value])
        if isinstance(path, str | os.PathLike) and os.path.isfile(path)  # noqa: PTH113 - any text may be here
    }
    for flag, path in outputs.items():
        if path and (role := taken.setdefault(os.path.realpath(path), flag)) != flag:
            raise InputError(f"{flag} {path} would replace {role}; choose another name.")


def require_disk(out: StrPath, folder: Path, size: float) -> None:
    """Refuse an output of at least ``size`` bytes unless ``folder`` has room for it."""
    if (free := shutil.disk_usage(folder).free) < size and shutil.disk_usage(folder).total:
        raise InputError(
            f"{out} needs at least {format_size(size)} of disk, but only {format_size(free)} is free."
        )


def trait_stems(prefix: StrPath, traits: Sequence[str]) -> list[str]:
    """``PREFIX`` for one trait; for several, a ``PREFIX.TRAIT`` that any file system tells apart."""
    names = [re.sub(r"[^\w.+-]", "_", trait)[:100] for trait in traits]
    if len({name.lower() for name in names}) < len(names):
        names = [f"{number}.{name}" for number, name in enumerate(names, 1)]
    return [f"{prefix}.{name}" for name in names] if len(names) > 1 else [str(prefix)]


@contextmanager
def atomic(*paths: StrPath) -> Iterator[list[Path]]:
    """Yield a hidden draft for each path, and move the drafts into place if the block succeeds.

    A draft may be made a file or a folder, or left unmade to remove an outdated output. The first
    path is the one without which the set cannot be read: it is the first to go and the last to
    arrive, so old and new files never pass as one set. Callers decide whether a folder may be
    replaced.
    """
    targets = [Path(path).resolve() for path in paths]
    if streams := [path for path, target in zip(paths, targets) if _is_stream(Path(path), target)]:
        if len(paths) > 1:
            raise InputError(f"{streams[0]} is not a regular file.")
        yield [Path(streams[0])]
        return
    mark = secrets.token_hex(4)
    drafts = [target.with_name(f".partial-{mark}-{target.name}") for target in targets]
    try:
        for target in targets:
            target.parent.mkdir(parents=True, exist_ok=True)
        yield list(drafts)
        for path, draft, target in zip(paths, drafts, targets):
            if target.is_dir() and not draft.is_dir():
                raise InputError(f"{path} cannot be written: it is a folder.")
        if (pending := _pending.get()) is None:
            _publish(dict(zip(drafts, targets)))
        else:
            pending.update(zip(drafts, targets))
            drafts = []
    except OSError as error:
        if error.filename and f".partial-{mark}" not in str(error.filename):
            raise
        raise InputError(f"{paths[0]} cannot be written: {error.strerror or error}.") from error
    finally:
        _remove(drafts)


@contextmanager
def one_set() -> Iterator[None]:
    """Publish what `atomic` finishes in this block together, led by the first to be finished."""
    pending: dict[Path, Path] = {}
    token = _pending.set(pending)
    try:
        yield
        _publish(pending)
    finally:
        _pending.reset(token)
        _remove(list(pending))


def _publish(targets: dict[Path, Path]) -> None:
    """Put each draft in its target's place. If that is cut short, the earlier outputs come back."""
    arriving = [(draft, target) for draft, target in reversed(targets.items()) if draft.exists()]
    if len(targets) == len(arriving) == 1 and arriving[0][0].is_file():
        Path.replace(*arriving[0])
        return
    leaving = [
        (target, draft.with_name(draft.name.replace(".partial-", ".retired-", 1)))
        for draft, target in targets.items()
        if target.exists()
    ]
    try:
        for source, destination in leaving + arriving:
            source.replace(destination)
    except BaseException:
        for source, destination in reversed(leaving + arriving):
            if not source.exists():
                destination.replace(source)
        raise
    _remove([old for _, old in leaving])


def write_text(path: StrPath, text: str) -> None:
    """Write a small text file atomically."""
    with atomic(path) as (draft,):
        draft.write_text(text, encoding="utf-8")


def _is_stream(path: Path, target: Path) -> bool:
    """Whether ``path`` is a pipe or a device such as ``/dev/stdout``, which cannot be replaced."""
    return (path.parts[:2] == ("/", "dev") and "shm" not in path.parts) or target.is_fifo()


def _remove(paths: list[Path]) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        elif path.exists():
            path.unlink()
