"""Choosing between the two forms of the primitives."""

import functools
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import jax
import numpy as np
from jax import lax

from jaxml._numerics import is_traced

R = TypeVar("R")

Form = Literal["looped", "tiled", "either"]
"""`either` traces both forms and leaves the choice to the compiler's platform."""


FORM_BY_PLATFORM: dict[str, Form] = {"cpu": "looped"}

# Loops inside a native call need no call of their own, and the higher optimisation levels do not
# speed them up. Together these options halve the time to compile.
_LOOPED_OPTIONS = {
    "xla_disable_hlo_passes": "small-while-loop-hoisting",
    "xla_backend_optimization_level": 1,
}


@functools.cache
def program_for(function: Callable[..., R], form: Form, **jit_options: Any) -> Callable[..., R]:
    """`jax.jit`. A program of the looped form alone must not be called under a trace."""
    return jax.jit(
        function, compiler_options=_LOOPED_OPTIONS if form == "looped" else None, **jit_options
    )


def form_for(device: jax.Device) -> Form:
    return FORM_BY_PLATFORM.get(device.platform, "tiled")


def form_of(*arrays: Any) -> Form:
    """The form for a computation on these arrays. Only a traced one needs both."""
    if is_traced(arrays):
        return "either"
    devices = [d for a in jax.tree.leaves(arrays) if isinstance(a, jax.Array) for d in a.devices()]
    # An array made inside a caller's `jit` is traced, even if `arrays` were made outside it.
    if is_traced(probe := jax.device_put(np.int32(0))):
        return "either"
    forms = {form_for(device) for device in [*devices, *probe.devices()]}
    return forms.pop() if len(forms) == 1 else "either"


def in_form(form: Form, looped: Callable[..., R], tiled: Callable[..., R], *args: Any) -> R:
    if form == "either":
        return lax.platform_dependent(*args, cpu=looped, default=tiled)
    return (looped if form == "looped" else tiled)(*args)
