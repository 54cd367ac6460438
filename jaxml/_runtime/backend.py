"""Choosing between the CPU form and the GPU form of a computation."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

import jax
import numpy as np
from jax import lax

from jaxml._forks import refuse_after_fork
from jaxml._numerics import is_traced

R = TypeVar("R")

Form = Literal["cpu", "gpu", "either"]
"""`either` traces both forms and leaves the choice to the compiler's platform."""


FORM_BY_PLATFORM: dict[str, Form] = {"cpu": "cpu"}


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


def in_form(form: Form, on_cpu: Callable[..., R], on_gpu: Callable[..., R], *args: Any) -> R:
    if form == "either":
        return lax.platform_dependent(*args, cpu=on_cpu, default=on_gpu)
    return (on_cpu if form == "cpu" else on_gpu)(*args)


def runs_on_host(devices: tuple[jax.Device, ...]) -> bool:
    """Whether these devices are served by the programs that the host calls."""
    return len(devices) == 1 and form_for(devices[0]) == "cpu"
