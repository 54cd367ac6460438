"""What all plots share: their axes, and users' text in them."""

import functools
from contextlib import suppress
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


@functools.cache
def _family_with(letter: str) -> str | None:
    """An installed font that has a letter which the usual one lacks."""
    from matplotlib import font_manager

    def has_it(path: str) -> bool:
        with suppress(OSError, RuntimeError):
            return bool(font_manager.get_font(path).get_char_index(ord(letter)))
        return False

    if has_it(font_manager.findfont(font_manager.FontProperties())):
        return None
    fonts = (font for font in font_manager.fontManager.ttflist if "Last Resort" not in font.name)
    return next((font.name for font in fonts if has_it(font.fname)), None)


def with_fonts(ax: Axes) -> Axes:
    """Let each text fall back on fonts that have its letters, as Japanese needs."""
    from matplotlib.text import Text

    for text in ax.figure.findobj(Text):
        families = {_family_with(letter) for letter in text.get_text() if not letter.isascii()}
        if found := sorted(filter(None, families)):
            text.set_fontfamily([*text.get_fontfamily(), *found])
    return ax
