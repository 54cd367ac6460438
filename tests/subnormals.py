"""A stand-in for a device that keeps subnormal numbers, as a GPU does and XLA:CPU does not.

It steps through a traced program's GPU form, and leaves its floating-point arithmetic to NumPy.
"""

from unittest import mock

import jax
import numpy as np
from jax.extend.core import Literal

ARITHMETIC = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide},
    **{"max": np.maximum, "min": np.minimum, "floor": np.floor, "ceil": np.ceil},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
}
CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vmap_call": "call"}


def run(closed, *args):
    known = dict(
        zip([*closed.jaxpr.constvars, *closed.jaxpr.invars], [*closed.consts, *args], strict=True)
    )

    def read(name):
        return np.asarray(name.val if isinstance(name, Literal) else known[name], name.aval.dtype)

    for equation in closed.jaxpr.eqns:
        results = apply(equation, list(map(read, equation.invars)))
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, closed.jaxpr.outvars))


def apply(equation, args):
    name, about = equation.primitive.name, equation.params
    if name in ARITHMETIC and args[0].dtype.kind == "f":
        return [ARITHMETIC[name](*args)]
    if name == "convert_element_type" and args[0].dtype.kind == about["new_dtype"].kind == "f":
        return args
    if name in CALLS:
        return run(about[CALLS[name]], *args)
    if name == "in_64_bits":
        return run(jax.make_jaxpr(about["function"])(*args), *args)
    if name == "platform_index":
        return [len(about["platforms"]) - 1]
    if name == "cond":
        return run(about["branches"][int(args[0])], *args[1:])
    if name == "while":
        n_tested, n_fixed = about["cond_nconsts"], about["cond_nconsts"] + about["body_nconsts"]
        state = args[n_fixed:]
        while (goes_on := run(about["cond_jaxpr"], *args[:n_tested], *state)[0]).any():
            new = run(about["body_jaxpr"], *args[n_tested:n_fixed], *state)
            state = [np.where(goes_on.T, a.T, b.T).T for a, b in zip(new, state, strict=True)]
        return state
    results = equation.primitive.bind(*args, **about)
    return results if equation.primitive.multiple_results else [results]


def keeping_subnormals(function, *like):
    """`function`, for arguments of these shapes. Its scans are unrolled."""

    def scan(body, state, xs=None, length=None, **_):
        outputs = []
        for i in range(length or len(jax.tree.leaves(xs)[0])):
            state, output = body(state, jax.tree.map(lambda a: a[i], xs))  # noqa: B023
            outputs.append(output)
        return state, jax.tree.map(lambda *parts: jax.numpy.stack(parts), *outputs)

    with (
        jax.enable_x64(True),
        mock.patch.multiple(
            jax.lax, scan=scan, map=lambda f, xs: scan(lambda _, x: (None, f(x)), None, xs)[1]
        ),
    ):
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*like)

    def call(*args):
        with jax.enable_x64(True), np.errstate(all="ignore"):
            return jax.tree.structure(shapes).unflatten(run(closed, *args))

    return call
