"""Placing arrays on one device or several, in one process or several."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

T = TypeVar("T")
AXIS = "devices"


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
