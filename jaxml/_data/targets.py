"""Labels, targets and weights.

For several outputs of classes, the trees see a flag for each class of each output.
"""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float
from numpy.typing import NDArray
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.multiclass import type_of_target

from jaxml._data.values import is_missing
from jaxml._validation import as_targets, as_weights, check_number, unmasked

_MOST_FLAGS = 2**28


def _distinct(labels: NDArray) -> set[Any]:
    try:
        return set(labels.ravel().tolist())
    except TypeError:
        raise ValueError("y must hold numbers or labels, not lists or other containers.") from None


def _as_target_array(y: Any, n_rows: int) -> NDArray:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if scipy.sparse.issparse(y):
        raise ValueError("y is sparse. Pass y.toarray().")
    array = np.asarray(unmasked(y))
    if array.ndim not in (1, 2) or len(array) != n_rows:
        raise ValueError(
            f"y must have one entry for each of the {n_rows} rows of X, but has shape "
            f"{array.shape}."
        )
    # NumPy turns a NaN among a list's words into the word "nan".
    raw = np.array(y, object) if isinstance(y, list | tuple) and array.dtype.kind == "U" else array
    missing = any(map(is_missing, _distinct(raw))) if raw.dtype == object else (raw != raw).any()
    if missing or (array.dtype.kind == "f" and np.isinf(array).any()):
        raise ValueError(
            "y contains NaN, infinity or missing values. Drop those rows or fill them in."
        )
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    return array


def warn_of_a_column() -> None:
    message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
    warnings.warn(message, DataConversionWarning, stacklevel=2)


def read_labels(y: Any, n_rows: int) -> NDArray:
    labels = _as_target_array(y, n_rows)
    if labels.ndim == 2:
        if labels.shape[1] != 1:
            raise ValueError(
                f"y has {labels.shape[1]} columns of classes, but this takes one. Use a model for "
                "each, as scikit-learn's MultiOutputClassifier does."
            )
        warn_of_a_column()
    labels = labels.ravel()
    if labels.dtype == object and len({isinstance(label, str) for label in _distinct(labels)}) > 1:
        raise ValueError("y mixes text with other labels. Convert them all to text.")
    if labels.dtype.kind == "f" or (labels.dtype == object and isinstance(labels[0], float)):
        with warnings.catch_warnings(action="ignore"):
            kind = type_of_target(labels.astype(np.float64))
        if kind == "continuous":
            raise ValueError(
                "Unknown label type: continuous. y must hold class labels; for numbers, use a "
                "regressor."
            )
    return labels


def learn_labels(y: Any, n_rows: int) -> tuple[NDArray, NDArray[np.int32]]:
    """The sorted classes, and each row's place among them."""
    labels = read_labels(y, n_rows)
    # Sorting a few classes is far quicker than sorting every row's Python object.
    classes = np.unique(
        np.fromiter(_distinct(labels), object) if labels.dtype == object else labels
    )
    return classes, place_labels(labels, classes)


def place_labels(labels: NDArray, classes: NDArray) -> NDArray[np.int32]:
    """Each label's place in `classes`, or -1."""
    if labels.dtype == classes.dtype != object:
        place = np.searchsorted(classes, labels).clip(max=len(classes) - 1)
        return np.where(classes[place] == labels, place, -1).astype(np.int32)
    index = {label: i for i, label in enumerate(classes.tolist())}
    return np.fromiter(map(index.get, labels.tolist(), itertools.repeat(-1)), np.int32, len(labels))


def read_targets(y: Any, n_rows: int) -> NDArray[np.float64]:
    """Shape (rows, outputs)."""
    array = _as_target_array(y, n_rows)
    try:
        array = array.astype(np.float64)
    except (ValueError, TypeError):
        raise ValueError("y must hold numbers. For labels, use a classifier.") from None
    return np.asarray(as_targets(array, n_rows))


def read_weights(sample_weight: Any, n_rows: int) -> NDArray[np.float64]:
    if sample_weight is None:
        return np.ones(n_rows)
    try:
        weight = np.asarray(unmasked(sample_weight), np.float64)
    except (ValueError, TypeError):
        raise ValueError("sample_weight must hold one number for each row.") from None
    weight = np.asarray(as_weights(weight, n_rows))
    return np.where(weight >= np.finfo(np.float64).smallest_normal, weight, 0.0)


def class_weights(class_weight: Any, classes: NDArray, y: NDArray, counted: NDArray) -> NDArray:
    """One weight for each class. "balanced" evens out the rows' `counted` weights."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        sizes = np.bincount(y, counted, len(classes))
        return sizes.sum() / np.where(sizes > 0, sizes * np.count_nonzero(sizes), np.inf)
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight must be None, 'balanced' or a dict by label, not {class_weight!r}."
        )
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a class, so a spare key is a mistake only if some class has none.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown}, but the labels in y are {labels}.")
    weights = np.array(
        [check_number("class_weight", class_weight.get(label, 1.0), 0, 1e100) for label in labels]
    )
    if not (weights[y] * counted).any():
        raise ValueError(
            "class_weight is zero for every row. At least one weight must be positive."
        )
    return weights.astype(np.float64)


def hold_out(y: NDArray, weight: NDArray, fraction: float, seed: int) -> NDArray[np.bool_]:
    """Flags for a random share of the rows of positive weight, the same share of each class."""
    rows = np.random.RandomState(seed).permutation(np.flatnonzero(weight))
    n_held = min(max(round(fraction * len(rows)), 1), len(rows) - 1)
    if not n_held:
        raise ValueError(
            "validation_fraction needs more than one sample. Set it to None to prune on the "
            "training rows."
        )
    if y.ndim == 1:
        rows = rows[np.argsort(y[rows], kind="stable")]
    held = np.zeros(len(y), bool)
    held[rows[(2 * np.arange(n_held) + 1) * len(rows) // (2 * n_held)]] = True
    return held


def _typed(labels: NDArray) -> NDArray:
    """Numbers that lay beside a column of text get their own type back."""
    are_numbers = labels.dtype == object and all(isinstance(v, Real) for v in set(labels.tolist()))
    return np.array(labels.tolist()) if are_numbers else labels


def learn_outputs(
    y: Any, n_rows: int
) -> tuple[list[NDArray], Float[NDArray, "rows classes"]] | None:
    """Each output's sorted classes, and the rows' flags. None if `y` has one output."""
    if getattr(y, "ndim", 2) == 1 or (array := _as_target_array(y, n_rows)).shape[1:] <= (1,):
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
