"""Choosing devices, the form of a computation that suits them, and placing arrays on them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
import scipy.sparse
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxml._forks import refuse_after_fork
from jaxml._kernel import Form
from jaxml._numerics import is_traced, x64

P = ParamSpec("P")
R = TypeVar("R")
Devices = tuple[jax.Device, ...]

GPU_FROM_ROWS = 100_000
"""With `device=None`, a table of fewer rows stays on the CPU. This is not yet a measured size."""

_WITH_FLOAT64 = "cpu", "gpu", "cuda", "rocm"
FORM_BY_PLATFORM: dict[str, Form] = {"cpu": "cpu"}
T = TypeVar("T")
AXIS = "devices"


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
    advice = (
        "add cpu to JAX_PLATFORMS if that is set"
        if platform == "cpu"
        else "for an NVIDIA GPU install jaxml with its cuda12 or cuda13 extra"
    )
    raise ValueError(
        f"device={name!r} was asked for, but JAX finds only {name_of(jax.devices())}. Name one of "
        f"those, or {advice}."
    )


def name_of(device: Any) -> Any:
    """`device` with JAX's objects replaced by names such as "gpu:1", which can be copied."""
    if isinstance(device, list | tuple):
        return [name_of(one) for one in device]
    return f"{device.platform}:{device.id}" if isinstance(device, jax.Device) else device


def cpu_device() -> jax.Device | None:
    """None if JAX was started without its CPU backend, as under `JAX_PLATFORMS=cuda`."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def _chosen_device() -> Any:
    """The user's `jax.default_device`, if there is one."""
    return jax.config.jax_default_device  # type: ignore[attr-defined]


def _default_device() -> jax.Device:
    """Where JAX puts a new array."""
    chosen = _chosen_device() or jax.local_devices()[0]
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str) else chosen


def _device_for(X: Any) -> jax.Device:
    """Every device gives the same results, so `device=None` takes the one that should be faster."""
    device: Any
    if isinstance(X, jax.Array):
        device = X.addressable_shards[0].device
    elif X is None or _chosen_device():
        device = _default_device()
    elif X.shape[0] < GPU_FROM_ROWS or scipy.sparse.issparse(X):  # A GPU would make it dense.
        device = cpu_device() or _default_device()
    else:
        device = _default_device()
    return device if device.platform in _WITH_FLOAT64 else cpu_device() or device


def resolve_devices(device: Any, X: Any = None) -> Devices:
    """Those that the `device` parameter names, or without it the best for the table `X`."""
    refuse_after_fork()
    if device is None:
        return (_device_for(X),)
    listed = device if isinstance(device, list | tuple) else [device]
    devices = tuple(one if isinstance(one, jax.Device) else _named(str(one)) for one in listed)
    if len({one.platform for one in devices}) != 1 or len(set(devices)) < len(devices):
        raise ValueError(f"device must list distinct devices of one kind, not {name_of(listed)}.")
    return devices


def local_device(device: Any, X: Any = None) -> jax.Device:
    """The device that predicts: the first of `resolve_devices` that this process holds."""
    devices = resolve_devices(device, X)
    local = (one for one in devices if one.process_index == jax.process_index())
    return next(local, None) or jax.local_devices()[0]


def device_of(*arrays: Any) -> jax.Device:
    """Where JAX would compute with these arrays."""
    placed = [a for a in jax.tree.leaves(arrays) if isinstance(a, jax.Array) and a.committed]
    return next(iter(placed[0].devices())) if placed else _default_device()


def as_result(arrays: Any, device: jax.Device) -> Any:
    """JAX arrays on the device. As with `jit`, they stay free to move if it is the default one."""
    return jax.device_put(arrays, None if device == _default_device() else device)


def on_own_devices(function: Callable[P, R]) -> Callable[P, R]:
    """`x64` for host code that places its arrays itself, whatever mesh its caller has set."""

    @functools.wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
        if jax.sharding.get_abstract_mesh().empty:
            return function(*args, **kwargs)
        with jax.set_mesh(None):
            return function(*args, **kwargs)

    return x64(scoped)


def form_for(device: jax.Device) -> Form:
    return FORM_BY_PLATFORM.get(device.platform, "gpu")


def form_of(*arrays: Any) -> Form:
    """The form for a computation on these arrays. Only a traced one needs both."""
    refuse_after_fork()
    if is_traced(arrays):
        return "either"
    devices = [d for a in jax.tree.leaves(arrays) if isinstance(a, jax.Array) for d in a.devices()]
    # An array made inside a caller's `jit` is traced, even if `arrays` were made outside it.
    if is_traced(probe := jax.device_put(np.int32(0))):
        return "either"
    forms = {form_for(device) for device in [*devices, *probe.devices()]}
    return forms.pop() if len(forms) == 1 else "either"


def runs_on_host(devices: tuple[jax.Device, ...]) -> bool:
    """Whether these devices are served by the programs that the host calls."""
    return len(devices) == 1 and form_for(devices[0]) == "cpu"


def mesh_of(devices: Sequence[jax.Device]) -> Mesh:
    return Mesh(np.array(devices), (AXIS,))


def place(arrays: T, devices: Sequence[jax.Device], split: bool = False) -> T:
    """Copy to every device, or with `split` divide the first axis among them."""
    if len(devices) == 1:
        return jax.device_put(arrays, devices[0])
    sharding = NamedSharding(mesh_of(devices), PartitionSpec(AXIS) if split else PartitionSpec())

    def one(array: Any) -> jax.Array:
        if sharding.is_fully_addressable:
            return jax.device_put(array, sharding)
        array = np.asarray(array)
        return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])

    return jax.tree.map(one, arrays)


def to_host(arrays: T) -> T:
    """NumPy arrays, the same in every process."""

    def one(array: Any) -> Any:
        if isinstance(array, jax.Array) and not array.is_fully_addressable:
            everywhere = NamedSharding(array.sharding.mesh, PartitionSpec())  # type: ignore[attr-defined]
            array = jax.jit(_identity, out_shardings=everywhere)(array)
        return np.asarray(array)

    return jax.tree.map(one, arrays)


def _identity(array: jax.Array) -> jax.Array:
    return array
