"""What the targets of an export cannot express."""

from typing import Any

import numpy as np

from jaxml._compact import CompactTree, Rounding
from jaxml.estimators import Estimator, TreeModel, record_of


def check_estimator(model: Any) -> None:
    if not isinstance(model, Estimator):
        raise ValueError(f"Only jaxml's estimators can be exported, not {type(model).__name__}.")
    record_of(model)


def check_plain_columns(model: Any, target: str) -> None:
    columns = record_of(model).columns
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


def check_trees(model: TreeModel, target: str) -> None:
    trees = model.trees
    if trees[0].slope is not None:
        raise ValueError(
            f"{target} cannot express leaf_model='linear'. Refit with constant leaves."
        )
    differs = (trees[0].label != next(model.values()).argmax(1)) & (trees[0].left == 0)
    may_tie = len(trees) > 1 or differs.any()
    if getattr(model.estimator, "tie_break", None) == "first_seen" and may_tie:
        raise ValueError(
            f"{target} cannot express tie_break='first_seen'. Refit with 'class_order'."
        )


def trees_for_float32(model: TreeModel, refusal: str) -> list[CompactTree]:
    """The model's trees, for a reader that rounds. `refusal` holds {} for the columns at fault."""
    columns, trees = model.columns, model.trees
    if columns.single:
        return trees
    rounding = columns.rounding or _guessed_rounding(trees)
    if rounding.too_fine:
        raise ValueError(refusal.format(", ".join(map(columns.label, rounding.too_fine))))
    return [tree.replace(threshold=rounding.threshold(tree)) for tree in trees]


def _guessed_rounding(trees: list[CompactTree]) -> Rounding:
    """For a file of format version 1 or 2. Above 2 ** 24, float32 merges whole numbers."""
    large = [t.feature[np.isfinite(t.threshold) & (abs(t.threshold) > 2**24)] for t in trees]
    return Rounding(tuple(np.unique(np.concatenate(large)).tolist()))
