"""How much memory a device has."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxml._runtime.devices import Devices


def free_bytes(device: jax.Device) -> int:
    stats = device.memory_stats() or {}
    if "bytes_limit" in stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    if not hasattr(os, "sysconf"):  # Windows
        return 2**62
    return min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *container_limits(), 2**62)


@functools.cache
def container_limits(root: Path = Path("/")) -> list[int]:
    """The memory limits of this process's control groups and of their parents, on Linux."""
    limits, groups = [], root / "sys/fs/cgroup"
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[-1].lstrip("/"))
            for folder in own, *own.parents:
                for path in (
                    groups / folder / "memory.max",
                    groups / "memory" / folder / "memory.limit_in_bytes",
                ):
                    with suppress(OSError, ValueError):
                        limits.append(int(path.read_text()))
    return limits


@contextmanager
def memory_errors(advice: str) -> Iterator[None]:
    """Turn XLA's report of an allocation that failed into one line."""
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise MemoryError(f"The device ran out of memory. {advice}") from None


def usable_bytes(devices: Devices) -> int:
    """How much memory a computation on each of the devices may plan to use."""
    free = min(free_bytes(d) for d in devices if d.process_index == jax.process_index())
    if len({device.process_index for device in devices}) > 1:
        # Every process must make the same plan.
        free = int(multihost_utils.process_allgather(np.int64(free)).min())
    return int(0.7 * free)
