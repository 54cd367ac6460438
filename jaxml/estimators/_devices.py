"""The `device` and `n_jobs` parameters, and how much memory a device has."""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax
import joblib

from jaxml._arrays.arguments import check_number
from jaxml._arrays.scope import x64

Devices = tuple[jax.Device, ...]

_first_process: dict[str, int] = {}


def _named(name: str) -> jax.Device:
    platform, _, number = name.partition(":")
    if platform not in ("cpu", "gpu", "cuda") or not (number.isdigit() or not number):
        raise ValueError(
            f"device must be 'cpu', 'gpu', a JAX device or a list of them, not {name!r}."
        )
    try:
        found = jax.devices(platform) if number else jax.local_devices(backend=platform)
    except RuntimeError:
        found = []
    for device in found:
        if not number or device.id == int(number):
            return device
    raise ValueError(
        f"device={name!r} was asked for, but JAX finds only {name_of(jax.devices())}. Set "
        "device='cpu', or for an NVIDIA GPU install jaxml with its cuda12 or cuda13 extra."
    )


def name_of(device: Any) -> Any:
    """`device` with JAX's objects replaced by names such as "gpu:1", which can be copied."""
    if isinstance(device, list | tuple):
        return [name_of(one) for one in device]
    return f"{device.platform}:{device.id}" if isinstance(device, jax.Device) else device


def resolve_devices(device: Any) -> Devices:
    if _first_process.setdefault("pid", os.getpid()) != os.getpid():
        raise RuntimeError(
            "JAX cannot run in a process made by fork after it has started. Use multiprocessing's "
            "'spawn' or 'forkserver' method, or joblib."
        )
    if device is None:
        device = jax.config.values["jax_default_device"] or jax.local_devices()[0]
    listed = device if isinstance(device, list | tuple) else [device]
    devices = tuple(one if isinstance(one, jax.Device) else _named(str(one)) for one in listed)
    if len({one.platform for one in devices}) != 1 or len(set(devices)) < len(devices):
        raise ValueError(f"device must list distinct devices of one kind, not {name_of(listed)}.")
    return devices


def local_device(device: Any) -> jax.Device:
    """The device that predicts: the first of those that this process holds."""
    devices = resolve_devices(device)
    local = (one for one in devices if one.process_index == jax.process_index())
    return next(local, None) or jax.local_devices()[0]


def free_bytes(device: jax.Device) -> int:
    stats = device.memory_stats() or {}
    if "bytes_limit" in stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    if not hasattr(os, "sysconf"):  # Windows
        return 2**62
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@contextmanager
def memory_errors(advice: str) -> Iterator[None]:
    """Turn XLA's report of an allocation that failed into one line."""
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise MemoryError(f"The device ran out of memory. {advice}") from None


def count_threads(n_jobs: Any) -> int:
    if n_jobs is None:
        return _cores()
    if check_number("n_jobs", n_jobs, -4096, 4096, whole=True) == 0:
        raise ValueError("n_jobs must not be 0. Use None for every core.")
    return n_jobs if n_jobs > 0 else max(_cores() + 1 + n_jobs, 1)


@functools.cache
def _cores() -> int:
    return joblib.cpu_count()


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
