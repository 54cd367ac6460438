"""Work on several threads."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import joblib

from jaxml._numerics import x64


def in_threads(
    n_threads: int, function: Callable[[Any], Any], items: Iterable[Any]
) -> Iterator[Any]:
    """`map`, in the 64-bit scope. An interrupt waits only for the items already started."""
    function, items = x64(function), list(items)
    if min(n_threads, len(items)) <= 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(n_threads)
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
        pool.shutdown(cancel_futures=True)


@functools.cache
def count_cores() -> int:
    return joblib.cpu_count()
