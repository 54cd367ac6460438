"""Several outputs of classes. The trees see a flag for each class of each output."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray

from jaxml._data.targets import as_target_array, class_weights, learn_labels

_MOST_FLAGS = 2**28


def _typed(labels: NDArray) -> NDArray:
    """Numbers that lay beside a column of text get their own type back."""
    are_numbers = labels.dtype == object and all(isinstance(v, Real) for v in set(labels.tolist()))
    return np.array(labels.tolist()) if are_numbers else labels


def learn_outputs(
    y: Any, n_rows: int
) -> tuple[list[NDArray], Float[NDArray, "rows classes"]] | None:
    """Each output's sorted classes, and the rows' flags. None if `y` has one output."""
    if getattr(y, "ndim", 2) == 1 or (array := as_target_array(y, n_rows)).shape[1:] <= (1,):
        return None
    columns = map(_typed, array.T)
    classes, places = zip(*(learn_labels(column, n_rows) for column in columns), strict=True)
    if n_rows * sum(map(len, classes)) > _MOST_FLAGS:
        raise ValueError(
            f"y has {sum(map(len, classes)):,} classes in all, and the limit for rows times "
            f"classes is {_MOST_FLAGS:,}. Fit a model for each output."
        )
    flags = [
        place[:, None] == np.arange(len(own)) for own, place in zip(classes, places, strict=True)
    ]
    return list(classes), np.hstack(flags, dtype=np.float64)


def by_output(shares: Float[NDArray, "*rows classes"], classes: Sequence[NDArray]) -> list[NDArray]:
    return np.split(shares, np.cumsum([len(own) for own in classes[:-1]]), axis=-1)


def side_by_side(
    shares: NDArray, classes: Sequence[NDArray]
) -> Float[NDArray, "rows outputs classes"]:
    """Outputs with fewer classes than the most are filled up with zeros."""
    most = max(map(len, classes))
    parts = by_output(shares, classes)
    return np.stack([np.pad(part, ((0, 0), (0, most - part.shape[1]))) for part in parts], axis=1)


def likeliest(shares: NDArray, classes: Sequence[NDArray]) -> NDArray:
    """The labels, of shape (rows, outputs)."""
    columns = [
        own[part.argmax(1)] for own, part in zip(classes, by_output(shares, classes), strict=True)
    ]
    mixed = len({column.dtype.kind in "biuf" for column in columns}) > 1
    return np.stack(columns, axis=1, dtype=object if mixed else None)


def output_weights(
    class_weight: Any, classes: Sequence[NDArray], flags: NDArray, counted: NDArray
) -> NDArray:
    """Each row's product of its classes' weights."""
    rules = (
        [class_weight] * len(classes)
        if class_weight is None or isinstance(class_weight, str)
        else class_weight
    )
    if not isinstance(rules, list | tuple) or len(rules) != len(classes):
        raise ValueError(
            f"For {len(classes)} outputs, class_weight must be None, 'balanced' or a list of a "
            f"dict for each, not {class_weight!r}."
        )
    places = (part.argmax(1) for part in by_output(flags, classes))
    each = [
        class_weights(rule, own, y, counted)[y]
        for rule, own, y in zip(rules, classes, places, strict=True)
    ]
    return np.prod(each, axis=0)
