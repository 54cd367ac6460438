"""What the targets of an export cannot express."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxml._nodes import Rounding, Tree
from jaxml.estimators import Estimator


def check_estimator(model: Any) -> None:
    if not isinstance(model, Estimator):
        raise ValueError(f"Only jaxml's estimators can be exported, not {type(model).__name__}.")
    model._require_fitted()


def check_plain_columns(model: Any, target: str) -> None:
    columns = model._columns
    for what, which in (
        ("categorical", columns.levels),
        ("text", columns.left_out),
        ("date", columns.dates),
    ):
        if which:
            names = ", ".join(map(columns.label, which))
            raise ValueError(
                f"{target} cannot express the {what} columns {names}. Encode them as numbers "
                "and refit."
            )


def check_trees(model: Any, target: str) -> None:
    trees = model._model.compact
    if trees[0].slope is not None:
        raise ValueError(
            f"{target} cannot express leaf_model='linear'. Refit with constant leaves."
        )
    ties = (
        len(trees) > 1
        or (
            (trees[0].label != next(model._averaged_values()).argmax(1)) & (trees[0].left == 0)
        ).any()
    )
    if getattr(model, "tie_break", None) == "first_seen" and ties:
        raise ValueError(
            f"{target} cannot express tie_break='first_seen'. Refit with 'class_order'."
        )


def trees_for_float32(model: Any, trees: Iterable[Tree], refusal: str) -> Iterable[Tree]:
    """The model's trees, for a reader that rounds. `refusal` holds {} for the columns at fault."""
    columns = model._columns
    if columns.single:
        return trees
    rounding = columns.rounding or _guessed_rounding(model._model.compact)
    if rounding.too_fine:
        raise ValueError(refusal.format(", ".join(map(columns.label, rounding.too_fine))))
    return (tree.replace(threshold=rounding.threshold(tree)) for tree in trees)


def _guessed_rounding(trees: list[Tree]) -> Rounding:
    """For a file of format version 1 or 2. Above 2 ** 24, float32 merges whole numbers."""
    large = [t.feature[np.isfinite(t.threshold) & (abs(t.threshold) > 2**24)] for t in trees]
    return Rounding(tuple(np.unique(np.concatenate(large)).tolist()))
