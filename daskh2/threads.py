"""Work on this machine's files and arrays, side by side. Genotypes go through Dask instead."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from daskh2.runtime import spare_memory, threads

T = TypeVar("T")
U = TypeVar("U")

_MOST_PIECES = 6


class Pool(ThreadPoolExecutor):
    """Threads whose work is held to the caller's `resources`, as a plain pool's is not."""

    def submit(self, function: Callable[..., T], /, *args: Any, **keywords: Any) -> Future[T]:
        return super().submit(
            lambda context: context.run(function, *args, **keywords), copy_context()
        )


def in_threads(
    function: Callable[[T], U], items: Sequence[T], each: float = 1, held: float = 0
) -> list[U]:
    """``function`` of each item, on as many cores as have room for ``each`` bytes beside ``held``."""
    if (workers := min(len(items), threads(), int(spare_memory(held) // each))) < 2:
        return list(map(function, items))
    with threadpool_limits(1), Pool(workers) as pool:
        started = [pool.submit(function, item) for item in items]
        try:
            return [future.result() for future in started]
        finally:
            pool.shutdown(cancel_futures=True)


def streamed(function: Callable[[T], U], pieces: Iterable[T]) -> Iterator[U]:
    """``map`` for a stream of small pieces, a few of which are worked on while the next is made."""
    running: deque[Future[U]] = deque()
    with Pool(workers := min(threads(), _MOST_PIECES)) as pool:
        for piece in pieces:
            running.append(pool.submit(function, piece))
            if len(running) == workers:
                yield running.popleft().result()
        yield from (future.result() for future in running)


@contextmanager
def meanwhile(function: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Run ``function`` beside the block, which is given the means to wait for its result.

    Without a second core, it runs when the result is first wanted.
    """
    if threads() < 2:
        yield cache(function)
        return
    with Pool(1) as pool:
        yield pool.submit(function).result
