"""A tree as indented text, or as a diagram."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.text import Text

from jaxml._validation import check_number
from jaxml.display._axes import Axes, axes_or_new, literal, with_fonts
from jaxml.display._wording import Wording

_CENTRED = {"ha": "center", "va": "center"}
_BOX_WIDTH, _BOX_HEIGHT = 1.6, 1.25
"""In inches, with the space around it."""
_LINE_WIDTH = 18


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
    return tree_as_text(Wording(model, feature_names, merge_leaves), max_depth, counts)


def tree_as_text(words: Wording, max_depth: int | None, counts: bool) -> str:
    lines = []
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
    """The top `max_depth` levels, up to 7. A leaf shows its rows and its class's rate."""
    words = Wording(model, feature_names, merge_leaves, in_full=True)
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
    ax = axes_or_new(
        ax, max(_BOX_WIDTH * (len(ends) + 0.2) + 0.2, 6.4), _BOX_HEIGHT * (deepest + 0.9)
    )
    # On axes that are too small for the boxes, the text shrinks.
    width, height = ax.get_position().size * ax.figure.get_size_inches() * 1.3
    size = 8 * min(
        width / (_BOX_WIDTH * (len(ends) + 0.2)), height / (_BOX_HEIGHT * (deepest + 0.9)), 1
    )
    for node, x in place.items():
        y, colour = -depth[node], "white"
        if left[node]:
            # The side that gaps do not take has the shorter condition.
            yes = int(words.tree.missing_left[node])
            lines = _wrapped(words.conditions(node, most_levels=4)[yes], 3)
            answers = ("no, or missing", "yes") if yes else ("yes", "no, or missing")
            for child, answer in enumerate(answers, left[node]):
                ax.plot([x, place[child]], [y, y - 1], color="0.6", linewidth=1)
                style = {"size": size - 1, "color": "0.4", "bbox": {"color": "white", "pad": 1}}
                ax.text((x + place[child]) / 2, y - 0.5, answer, **_CENTRED, **style)
        else:
            lines = _wrapped(words.leaf(node) + " …" * bool(words.left[node]), 2)
            colour = f"C{words.label[node] % 10}"
        box = {"boxstyle": "round,pad=0.4", "facecolor": _tint(colour), "edgecolor": "0.4"}
        rate = f", {words.tree.value[node, words.label[node]]:.0%}" * bool(
            words.tree.classifier and not left[node]
        )
        lines.append(f"{words.tree.n_rows[node]:,} rows{rate}")
        ax.text(x, y, "\n".join(lines), **_CENTRED, size=size, bbox=box)
    ax.set(xlim=(-0.6, len(ends) - 0.4), ylim=(-deepest - 0.4, 0.4))
    ax.set_axis_off()
    return with_fonts(ax)


def _wrapped(text: str, most_lines: int) -> list[str]:
    """In lines that fit a box. A wide letter, as in Japanese, counts twice."""
    lines = [
        line.plain.strip() for line in Text(text).wrap(Console(), _LINE_WIDTH, overflow="fold")
    ]
    if len(lines) > most_lines:  # The end of a condition says most.
        lines[most_lines - 2 : -1] = [lines[most_lines - 2][:-1] + "…"]
    return list(map(literal, lines))


def _tint(colour: str) -> tuple[float, ...]:
    from matplotlib.colors import to_rgb

    return tuple(0.7 + 0.3 * part for part in to_rgb(colour))
