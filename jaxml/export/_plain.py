"""What the targets of an export cannot express."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxml._nodes import Tree, float32_thresholds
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
    too_fine = columns.too_fine
    if too_fine is None:  # A file of format version 1 or 2 does not say.
        large = (
            (tree, np.isfinite(tree.threshold) & (abs(tree.threshold) > 2**24))
            for tree in model._model.compact
        )
        too_fine = sorted({j for tree, nodes in large for j in tree.feature[nodes].tolist()})
    if too_fine:
        raise ValueError(refusal.format(", ".join(map(columns.label, too_fine))))
    return (
        tree.replace(threshold=float32_thresholds(np.asarray(tree.threshold))) for tree in trees
    )
