"""Choosing between the two forms of the primitives."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

import jax
from jax import lax

R = TypeVar("R")

Form = Literal["looped", "tiled", "either"]
"""`either` traces both forms and leaves the choice to the compiler's platform."""


def form_for(device: jax.Device) -> Form:
    return "looped" if device.platform == "cpu" else "tiled"


def form_of(*arrays: Any) -> Form:
    """The form for a computation on these arrays. Only a traced one needs both."""
    for array in jax.tree.leaves(arrays):
        if isinstance(array, jax.core.Tracer):
            return "either"
    devices = [d for a in jax.tree.leaves(arrays) if isinstance(a, jax.Array) for d in a.devices()]
    forms = {form_for(device) for device in devices}
    return forms.pop() if len(forms) == 1 else "either"


def in_form(form: Form, looped: Callable[..., R], tiled: Callable[..., R], *args: Any) -> R:
    if form == "either":
        return lax.platform_dependent(*args, cpu=looped, default=tiled)
    return (looped if form == "looped" else tiled)(*args)
