"""The `device` parameter, and how much memory a device has."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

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


def device_of(*arrays: Any) -> jax.Device:
    """Where JAX would compute with these arrays."""
    placed = [a for a in jax.tree.leaves(arrays) if isinstance(a, jax.Array) and a.committed]
    return next(iter(placed[0].devices())) if placed else local_device(None)


def as_result(arrays: Any, device: jax.Device) -> Any:
    """JAX arrays on the device. As with `jit`, they stay free to move if it is the default one."""
    return jax.device_put(arrays, None if device == local_device(None) else device)


def usable_bytes(devices: Devices) -> int:
    """How much memory a computation on each of the devices may plan to use."""
    free = min(free_bytes(d) for d in devices if d.process_index == jax.process_index())
    if len({device.process_index for device in devices}) > 1:
        # Every process must make the same plan.
        free = int(multihost_utils.process_allgather(np.int64(free)).min())
    return int(0.7 * free)
