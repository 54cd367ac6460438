"""Models as text and as plots. The plots need matplotlib; each draws on `ax` and returns it."""

from jaxml._public import publish
from jaxml.display._curves import (
    plot_accuracy_by_depth,
    plot_accuracy_by_forest_size,
    plot_loss_curve,
    plot_pruning_path,
)
from jaxml.display._diagram import plot_tree
from jaxml.display._text import format_tree
from jaxml.display._weights import plot_importances, plot_shap, plot_softmax_weights

__all__ = [
    "format_tree",
    "plot_accuracy_by_depth",
    "plot_accuracy_by_forest_size",
    "plot_importances",
    "plot_loss_curve",
    "plot_pruning_path",
    "plot_shap",
    "plot_softmax_weights",
    "plot_tree",
]

# For jaxml's other packages; not public.
from jaxml.display._wording import coefficient_names as coefficient_names
from jaxml.display._wording import names_of as names_of
from jaxml.display._wording import printable as printable

publish(__name__, *map(globals().get, __all__))
