"""A tree as indented text."""

from collections.abc import Sequence
from typing import Any

from jaxml.display._wording import Wording


def format_tree(
    model: Any, feature_names: Sequence[Any] | None = None, *, merge_leaves: bool = False
) -> str:
    """A fitted tree estimator or a `Tree`, two spaces a level.

    A missing value follows the branch marked "or missing" or "not in", and otherwise the one
    with more training rows. `merge_leaves` shows siblings that predict the same class as one.
    """
    words, lines = Wording(model, feature_names, merge_leaves), []
    pending: list[tuple[int, str | None]] = [(0, None)]
    while pending:
        node, condition = pending.pop()
        depth, left = int(words.tree.depth[node]), int(words.left[node])
        if condition is not None:
            lines.append("  " * (depth - 1) + condition)
        if left:
            if_left, if_right = words.conditions(node)
            pending += [(left + 1, if_right), (left, if_left)]
        else:
            lines.append("  " * depth + words.leaf(node))
    return "\n".join(lines)
