"""Monotonic constraints and several outputs of classes, and the parameters that they rule out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxml._data import Columns
from jaxml.criteria import EntropyTerms, GiniTerms, SeveralOutputs

_TERMS = {"gini": GiniTerms(), "entropy": EntropyTerms(), "log_loss": EntropyTerms()}


def _refuse(model: Any, what: str, **allowed: Any) -> None:
    for name, value in allowed.items():
        if getattr(model, name, value) != value:
            raise ValueError(
                f"{what} cannot go with {name}={getattr(model, name)!r}. Leave it as {value!r}."
            )


def criterion_of_outputs(model: Any, n_outputs: int) -> SeveralOutputs:
    what = "A y with several columns"
    if not isinstance(model.criterion, str) or model.criterion not in _TERMS:
        raise ValueError(
            f"{what} needs criterion 'gini', 'entropy' or 'log_loss', not {model.criterion!r}."
        )
    _refuse(model, what, tie_break="class_order", voting="soft", pruning=None, graft=False)
    if isinstance(model.class_weight, str) and model.class_weight == "balanced_subsample":
        raise ValueError(
            f"{what} cannot go with class_weight='balanced_subsample'. Use 'balanced'."
        )
    return SeveralOutputs(_TERMS[model.criterion], n_outputs)


def check_unconstrained(model: Any, columns: Columns) -> None:
    """A constraint holds for the leaves' values, but not for the targets that lie in them."""
    named = columns.by_place("monotonic_cst", model.monotonic_cst)
    if np.any(model.monotonic_cst if named is None else list(named.values())):
        raise ValueError(
            "predict_quantiles cannot obey monotonic_cst, which constrains only the means. Fit a "
            "forest without it for quantiles."
        )


def read_directions(model: Any, columns: Columns, y: NDArray, classes: NDArray | None) -> NDArray:
    """`monotonic_cst`, with an entry for each column."""
    if model.monotonic_cst is None:
        return np.zeros(columns.n_features, int)
    named = columns.by_place("monotonic_cst", model.monotonic_cst)
    directions = np.asarray(
        model.monotonic_cst
        if named is None
        else [named.get(j, 0) for j in range(columns.n_features)]
    )
    if directions.shape != (columns.n_features,) or not np.isin(directions, (-1, 0, 1)).all():
        raise ValueError(
            f"monotonic_cst must be None, or hold -1, 0 or 1 for each of the {columns.n_features} "
            f"columns of X, not {model.monotonic_cst!r}."
        )
    if y.shape[1:] > (1,) or (classes is not None and len(classes) > 2):
        raise ValueError(
            "monotonic_cst needs one target or two classes, not multiple outputs or a multiclass "
            "y. Leave it as None."
        )
    if unordered := [columns.label(j) for j in columns.levels if directions[j]]:
        raise ValueError(
            f"monotonic_cst must be 0 for the categorical columns {', '.join(unordered)}, whose "
            "levels have no order. To constrain one, encode it as numbers."
        )
    _refuse(model, "monotonic_cst", graft=False, leaf_model="constant")
    return directions
