"""Checks of the core's arguments. Shapes are always checked; values when they are not traced."""

import math
from numbers import Integral, Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Shaped

from jaxml._numerics import is_traced, on_normal_grid, widen


def is_count(value: Any) -> bool:
    return jnp.issubdtype(getattr(value, "dtype", type(value)), jnp.integer)


def plain(value: Any) -> Any:
    return value.item() if getattr(value, "shape", None) == () and not is_traced(value) else value


def check_number(
    name: str, value: Any, low: float, high: float = math.inf, *, whole: bool = False
) -> Any:
    """`value`, if it lies in [low, high]. Of a traced value only the shape and type are known."""
    value = plain(value)
    if is_traced(value):
        fits = getattr(value, "shape", None) == () and (is_count(value) or not whole)
    else:
        typed = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
        fits = typed and low <= value <= high
    if not fits:
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(
            f"{name} must be {'an integer' if whole else 'a number'} {bounds}, not {value!r}."
        )
    return value


def check_choice(name: str, value: Any, *choices: Any) -> Any:
    value = plain(value)
    if not any(isinstance(value, type(c)) and value == c for c in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def check_share(name: str, value: Any) -> Any:
    value = check_number(name, value, 0, 1)
    if not is_traced(value) and value == 0:
        raise ValueError(f"{name} must be above 0.")
    return value


def unmasked(value: Any) -> Any:
    """With NaN, NaT or None in the masked cells of a NumPy masked array. Anything else as it is."""
    if isinstance(value, list | tuple) and any(np.ma.isMaskedArray(item) for item in value):
        value = np.ma.stack(value)
    if not isinstance(value, np.ma.MaskedArray):
        return value
    if not np.ma.is_masked(value):
        return value.data
    gap: Any = (
        np.nan if value.dtype.kind in "biufc" else "NaT" if value.dtype.kind in "mM" else None
    )
    return np.where(value.mask, np.array(gap, value.dtype) if gap == "NaT" else gap, value.data)


def as_array(name: str, value: Any) -> Any:
    """A JAX array as it is, and anything else as a NumPy array of real numbers."""
    array = value if isinstance(value, jax.Array) else np.asarray(unmasked(value))
    if not any(
        jnp.issubdtype(array.dtype, kind) for kind in (jnp.bool_, jnp.integer, jnp.floating)
    ):
        raise ValueError(
            f"{name} must hold real numbers, not {array.dtype}. The estimators take other types."
        )
    return array


def as_table(X: Any, n_features: int | None = None) -> Shaped[Array, "rows features"]:
    X = as_array("X", X)
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(
            f"X must have shape (rows, features), with at least one of each, not {X.shape}."
        )
    if n_features not in (None, X.shape[1]):
        raise ValueError(f"X has {X.shape[1]} features, but the model was fitted on {n_features}.")
    return X


def as_labels(y: Any, n_rows: int, n_classes: int) -> Int[Array, " rows"]:
    y = as_array("y", y)
    if y.shape != (n_rows,):
        raise ValueError(
            f"y must have shape ({n_rows},), one label for each row of X, not {y.shape}."
        )
    if not is_traced(y) and not np.isin(np.asarray(y), np.arange(n_classes)).all():
        raise ValueError(
            f"y must hold integers from 0 to {n_classes - 1}, as there are {n_classes} classes."
        )
    return y.astype("int32")


def as_targets(y: Any, n_rows: int) -> Float[Array, "rows outputs"]:
    y = as_array("y", y)
    if y.ndim not in (1, 2) or len(y) != n_rows or not y.size:
        raise ValueError(
            f"y must have shape ({n_rows},) or ({n_rows}, outputs) to match X, not {y.shape}."
        )
    if not is_traced(y) and not (np.abs(np.asarray(y, np.float64)) < 1e150).all():
        raise ValueError(
            "y must be finite and under 1e150 in size. Drop the rows with NaN, or rescale it."
        )
    return (_targets_on_device if isinstance(y, jax.Array) else _targets)(y)


def _targets(y: Shaped[Array, "rows ..."]) -> Float[Array, "rows outputs"]:
    return on_normal_grid(widen(y)).reshape(len(y), -1)


_targets_on_device = jax.jit(_targets)


def as_weights(sample_weight: Any, n_rows: int) -> Float[Array, " rows"]:
    weight = as_array("sample_weight", 1.0 if sample_weight is None else sample_weight)
    if weight.shape not in ((), (n_rows,)):
        raise ValueError(
            f"sample_weight must have shape ({n_rows},) to match X, not {weight.shape}."
        )
    if is_traced(weight):
        # Its type is kept: a derivative is taken only of conversions inside `differentiable`.
        return weight if weight.ndim else jnp.broadcast_to(weight, (n_rows,))
    weight = np.broadcast_to(np.asarray(weight, np.float64), (n_rows,))
    if not ((weight >= 0) & (weight < 1e290)).all():
        raise ValueError("sample_weight must be finite, under 1e290 and not negative.")
    if not (weight >= np.finfo(np.float64).smallest_normal).any():
        raise ValueError(
            "sample_weight is zero for every row. At least one weight must be positive."
        )
    return weight  # type: ignore[return-value]


def are_valid(
    y: Shaped[Array, "rows ..."],
    weight: Float[Array, " rows"],
    n_classes: int,
    least: float = -np.inf,
) -> Bool[Array, ""] | bool:
    """The checks of values, for traced arguments. A row of no weight may have any target."""
    if not is_traced(y, weight):
        return True
    y = jnp.asarray(y, jnp.float64).reshape(len(y), -1)
    fits = (
        (y >= 0) & (y < n_classes) & (y % 1 == 0) if n_classes else (y >= least) & (abs(y) < 1e150)
    )
    return jnp.all((weight >= 0) & (weight < 1e290) & (fits.all(1) | (weight == 0)))
