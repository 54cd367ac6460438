"""Work on several threads."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

import joblib

from jaxml._numerics import x64

_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def stop_if_abandoned() -> None:
    """For long work under `in_threads`, whose result nobody may be waiting for any more."""
    if (event := _abandoned.get()) and event.is_set():
        raise CancelledError


def in_threads(
    n_threads: int, function: Callable[[Any], Any], items: Iterable[Any]
) -> Iterator[Any]:
    """`map`, in the 64-bit scope. An interrupt waits for the items already started, unless they
    call `stop_if_abandoned`."""
    function, items = x64(function), list(items)
    if min(n_threads, len(items)) <= 1:
        yield from map(function, items)
        return
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(n_threads, initializer=_abandoned.set, initargs=(abandoned,))
    try:
        # Only a few wait at a time, so an abandoned loop leaves no long queue behind.
        waiting: deque[Future] = deque()
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 4 * n_threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


@functools.cache
def count_cores() -> int:
    return joblib.cpu_count()
