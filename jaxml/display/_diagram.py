"""A tree as a diagram."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxml._validation import check_number
from jaxml.display._canvas import Axes, axes_or_new, literal
from jaxml.display._wording import Wording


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
                middle, blank = (x + place[child]) / 2, {"color": "white", "pad": 1}
                ax.text(
                    middle,
                    y - 0.5,
                    answer,
                    ha="center",
                    va="center",
                    size=7,
                    color="0.4",
                    bbox=blank,
                )
        else:
            text = literal(words.leaf(node), 20) + (" …" if words.left[node] else "")
            colour = f"C{words.label[node] % 10}"
        box = {"boxstyle": "round,pad=0.4", "facecolor": _tint(colour), "edgecolor": "0.4"}
        ax.text(
            x,
            y,
            f"{text}\n{words.tree.n_rows[node]:,} rows",
            ha="center",
            va="center",
            size=8,
            bbox=box,
        )
    ax.set(xlim=(-0.6, len(ends) - 0.4), ylim=(-deepest - 0.4, 0.4))
    ax.set_axis_off()
    return ax


def _tint(colour: str) -> tuple[float, ...]:
    from matplotlib.colors import to_rgb

    return tuple(0.7 + 0.3 * part for part in to_rgb(colour))
