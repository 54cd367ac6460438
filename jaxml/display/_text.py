"""A tree as indented text."""

from collections.abc import Sequence
from typing import Any

from jaxml._validation import check_number
from jaxml.display._wording import Wording


def format_tree(
    model: Any,
    feature_names: Sequence[Any] | None = None,
    *,
    merge_leaves: bool = False,
    max_depth: int | None = None,
    counts: bool = False,
) -> str:
    """A fitted tree estimator or a `Tree`, two spaces a level.

    A missing value follows the branch marked "or missing" or "not in", and otherwise the one
    with more training rows. `merge_leaves` shows siblings that predict the same class as one.
    Below `max_depth` a branch shows its prediction and "...". `counts` adds each node's rows and
    class shares.
    """
    words, lines = Wording(model, feature_names, merge_leaves), []
    if max_depth is not None:
        check_number("max_depth", max_depth, 0, whole=True)
    pending: list[tuple[int, str | None]] = [(0, None)]
    while pending:
        node, condition = pending.pop()
        depth, left = int(words.tree.depth[node]), int(words.left[node])
        tally = f"  [{words.counts(node)}]" if counts else ""
        if condition is not None:
            lines.append("  " * (depth - 1) + condition + tally)
        elif counts:
            lines.append(f"all rows{tally}")
        if left and depth == max_depth:
            lines.append("  " * depth + words.leaf(node) + " ...")
        elif left:
            if_left, if_right = words.conditions(node)
            pending += [(left + 1, if_right), (left, if_left)]
        else:
            lines.append("  " * depth + words.leaf(node))
    return "\n".join(lines)
