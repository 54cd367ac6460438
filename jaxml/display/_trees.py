"""A tree as indented text, or as a diagram."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxml._validation import check_number
from jaxml.display._plots import Axes, axes_or_new, literal
from jaxml.display._wording import Wording

_CENTRED = {"ha": "center", "va": "center"}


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


def plot_tree(
    model: Any,
    feature_names: Sequence[Any] | None = None,
    *,
    max_depth: int = 3,
    merge_leaves: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The top `max_depth` levels of a tree, up to 7. A row that meets a condition goes left."""
    words = Wording(model, feature_names, merge_leaves)
    depth = words.tree.depth
    left = np.where(depth < check_number("max_depth", max_depth, 0, 7, whole=True), words.left, 0)
    place: dict[int, float] = {}
    ends: list[int] = []

    def lay_out(node: int) -> float:
        if not left[node]:
            ends.append(node)
        place[node] = (
            (lay_out(left[node]) + lay_out(left[node] + 1)) / 2 if left[node] else len(ends) - 1
        )
        return place[node]

    lay_out(0)
    deepest = max(depth[node] for node in ends)
    ax = axes_or_new(ax, max(1.5 * len(ends), 6.4), 1.1 * deepest + 1.4)
    for node, x in place.items():
        y, colour = -depth[node], "white"
        if left[node]:
            text = literal(words.conditions(node)[0], 36)
            for child, answer in (left[node], "yes"), (left[node] + 1, "no"):
                ax.plot([x, place[child]], [y, y - 1], color="0.6", linewidth=1)
                style = {"size": 7, "color": "0.4", "bbox": {"color": "white", "pad": 1}}
                ax.text((x + place[child]) / 2, y - 0.5, answer, **_CENTRED, **style)
        else:
            text = literal(words.leaf(node), 20) + (" …" if words.left[node] else "")
            colour = f"C{words.label[node] % 10}"
        box = {"boxstyle": "round,pad=0.4", "facecolor": _tint(colour), "edgecolor": "0.4"}
        ax.text(x, y, f"{text}\n{words.tree.n_rows[node]:,} rows", **_CENTRED, size=8, bbox=box)
    ax.set(xlim=(-0.6, len(ends) - 0.4), ylim=(-deepest - 0.4, 0.4))
    ax.set_axis_off()
    return ax


def _tint(colour: str) -> tuple[float, ...]:
    from matplotlib.colors import to_rgb

    return tuple(0.7 + 0.3 * part for part in to_rgb(colour))
