"""Models as text and as plots. The plots need matplotlib; each draws on `ax` and returns it."""

from jaxml._migrations import publish
from jaxml.display._axes import Axes, axes_or_new, literal, with_fonts
from jaxml.display._plots import (
    plot_accuracy_by_depth,
    plot_accuracy_by_forest_size,
    plot_importances,
    plot_loss_curve,
    plot_pruning_path,
    plot_shap,
    plot_softmax_weights,
)
from jaxml.display._trees import format_tree, plot_tree, tree_as_text
from jaxml.display._wording import Wording, coefficient_names, names_of, printable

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

publish(__name__, *map(globals().get, __all__))
