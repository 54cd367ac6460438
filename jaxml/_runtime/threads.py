"""Work on other threads. They are plain ones, since an executor ends with the main thread."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import joblib

from jaxml._numerics import x64

R = TypeVar("R")

_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def settle(future: Future[R], function: Callable[..., R], *args: Any) -> None:
    """Give the future the function's result, or its error."""
    try:
        future.set_result(function(*args))
    except Exception as error:
        future.set_exception(error)


def start_thread(work: Callable[[], None]) -> None:
    """Or do the work now: some Pythons start no thread once the main one has ended."""
    try:
        threading.Thread(target=work, name="jaxml", daemon=False).start()
    except RuntimeError:
        work()


def stop_if_abandoned() -> None:
    """For long work under `in_threads`, whose result nobody may be waiting for any more."""
    if (event := _abandoned.get()) and event.is_set():
        raise CancelledError


def in_threads(
    n_threads: int, function: Callable[[Any], R], items: Iterable[Any], is_long: bool = False
) -> Iterator[R]:
    """`map`, in the 64-bit scope.

    Python hears no interrupt during native code. So work that `is_long` never runs on the caller's
    thread, and an interrupt does not wait for the items that have started.
    """
    function, items = x64(function), list(items)
    if min(n_threads, len(items)) <= 1 and not is_long:
        yield from map(function, items)
        return
    tasks = deque((Future[R](), item) for item in items)
    results, abandoned = deque(future for future, _ in tasks), threading.Event()

    def work() -> None:
        token = _abandoned.set(abandoned)
        with suppress(IndexError):
            while not abandoned.is_set():
                future, item = tasks.popleft()
                settle(future, function, item)
        _abandoned.reset(token)

    try:
        for _ in range(min(n_threads, len(results))):
            start_thread(work)
        while results:
            yield results.popleft().result()
    finally:
        abandoned.set()


def one_ahead(items: Iterator[R]) -> Iterator[R]:
    """The items, none of them None. Another thread makes each while the one before is in use."""

    def begin() -> Future:
        future = Future[Any]()
        start_thread(functools.partial(settle, future, x64(next), items, None))
        return future

    future = begin()
    while (item := future.result()) is not None:
        future = begin()
        yield item


@functools.cache
def count_cores() -> int:
    return joblib.cpu_count()
