"""What the plots share."""

from typing import Any

from jaxml.display._wording import printable

Axes = Any


def axes_or_new(ax: Axes | None, width: float = 6.4, height: float = 4.0) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError("Plots need the matplotlib package: pip install matplotlib") from None
    ax = pyplot.figure(figsize=(width, height), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: Any, longest: int = 40) -> str:
    """A user's text, shortened, in a form that matplotlib will not read as mathematics."""
    shown = printable(text)
    return (shown if len(shown) <= longest else shown[: longest - 1] + "…").replace("$", r"\$")
