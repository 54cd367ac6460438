"""The plots that only a report has."""

import io
from typing import Any

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import roc_curve

from jaxml.cli._findings import Curve
from jaxml.cli._recipe import sample_of
from jaxml.cli._scores import Predictions
from jaxml.display import Axes, axes_or_new, literal, with_fonts

_MOST_CURVES = 6
_MOST_POINTS = 1_500
_BLUE = "#2a6ebb"


def pyplot_for_files() -> Any:
    try:
        import matplotlib
    except ImportError:
        raise ImportError("A report needs the matplotlib package: pip install matplotlib") from None
    matplotlib.use("agg")
    from matplotlib import pyplot

    return pyplot


def as_svg(ax: Axes) -> Markup:
    """Its words stay text, so the reader's browser finds the fonts for them."""
    pyplot, text = pyplot_for_files(), io.StringIO()
    with pyplot.rc_context({"svg.fonttype": "none", "svg.hashsalt": "jaxml"}):
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        with_fonts(ax).figure.savefig(text, format="svg", metadata=no_metadata)
    pyplot.close(ax.figure)
    # matplotlib has escaped the user's text.
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])


def classes_to_draw(found: Predictions) -> list[int]:
    """Of two the one that is looked for, and of many the commonest."""
    if len(found.sizes) == 2:
        return [found.positive]
    return sorted(np.argsort(-found.sizes, kind="stable")[:_MOST_CURVES].tolist())


def plot_roc(found: Predictions) -> Axes:
    ax, lines, names = axes_or_new(None, 4.6, 4.2), [], []
    for k in classes_to_draw(found):
        if 0 < found.sizes[k] < len(found.y):
            lines += ax.plot(*roc_curve(found.y == k, found.outputs[:, k])[:2])
            names.append(literal((found.classes or [])[k], 24))
    ax.plot([0, 1], [0, 1], ":", color="0.6")
    ax.set(
        xlabel="share of other rows flagged", ylabel="share of the class found", title="ROC curve"
    )
    ax.legend(lines, names, frameon=False, loc="lower right")
    return ax


def plot_residuals(found: Predictions) -> Axes:
    ax, some = axes_or_new(None, 5.2, 4.0), found.take(sample_of(len(found.y), _MOST_POINTS))
    ax.scatter(some.outputs, some.y - some.outputs, 8, _BLUE, alpha=0.4, linewidths=0)
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set(xlabel="prediction", ylabel="target minus prediction", title="Residuals")
    return ax


def plot_falls(names: list[str], falls: list[float], score: str) -> Axes:
    ax = axes_or_new(None, 6.4, 0.9 + 0.26 * len(names))
    ax.barh(range(len(names)), falls, color=_BLUE)
    ax.set_yticks(range(len(names)), list(map(literal, names)))
    ax.set(xlabel=f"fall in {score} when the column is shuffled", ylim=(len(names) - 0.5, -0.5))
    return ax


def are_dates(kind: str, seconds: ArrayLike) -> bool:
    """Durations and times of day have that kind too, but a column of them is too small."""
    return kind == "date" and bool((np.abs(np.asarray(seconds)) > 1e8).any())


def plot_curve(
    curve: Curve, name: str, outputs: dict[int, str], quantity: str, scale: NDArray
) -> Axes:
    """`outputs` names those to draw. Their axis spans all the values in `scale`."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    ax, points, marks = axes_or_new(None, 4.4, 3.1), curve.column.array, []
    margin = 0.06 * (np.ptp(scale) or 1.0)
    limits = scale.min() - margin, scale.max() + margin
    for k in outputs:
        if curve.column.kind == "category":
            marks += ax.plot(curve.means[:, k], range(len(points)), "o")
        else:
            is_date = are_dates(curve.column.kind, points)
            x = (points * 1e6).astype(np.int64).astype("M8[us]") if is_date else points
            marks += ax.plot(x, curve.means[:, k], marker="o", markersize=3)
    if curve.column.kind == "category":
        ax.set_yticks(range(len(points)), [literal(level, 20) for level in points])
        ax.set(xlabel=quantity, xlim=limits, ylim=(len(points) - 0.5, -0.5))
    else:
        ax.set(ylabel=quantity, ylim=limits)
        if is_date:
            ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=6))
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    ax.set_title(literal(name))
    ax.grid(alpha=0.3)
    if len(outputs) > 1:
        ax.legend(
            marks, [literal(label, 16) for label in outputs.values()], frameon=False, fontsize=8
        )
    return ax
