"""Other libraries' tools for trees, which check a model's class and offer no way to extend that.

Deriving from scikit-learn's classes would send its other code, such as partial dependence, down
paths that need its own compiled trees. So a model looks at who is asking instead.
"""

import importlib
import sys
from typing import Any

_DRAWING = "sklearn.tree._export"


def _callers(n: int) -> list[str]:
    """The modules of the calls around the caller's, from the nearest."""
    frame, modules = sys._getframe(1), list[str]()
    while len(modules) < n and (frame := frame.f_back):  # type: ignore[assignment]
        modules.append(frame.f_globals.get("__name__", ""))
    return modules


class KnownToTools:
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` consults this once the real class has failed."""
        callers = [module for module in _callers(3) if module != "abc"]
        if "shap.explainers._tree" in callers:
            raise TypeError(
                "shap.TreeExplainer does not read jaxml's models. Call "
                "jaxml.explain.shap_values(model, X), or give it jaxml.export.to_sklearn(model)."
            )
        if callers[:1] in ([_DRAWING], ["sklearn.utils._param_validation"]) and hasattr(
            type(self), "tree_"
        ):
            kind = (
                "DecisionTreeClassifier"
                if hasattr(self, "predict_proba")
                else "DecisionTreeRegressor"
            )
            return getattr(importlib.import_module("sklearn.tree"), kind)
        return type(self)


def check_drawable(model: Any) -> None:
    """For `tree_` to call. scikit-learn would draw a categorical split as `<= -inf`."""
    if _DRAWING in _callers(2) and (model._compact.threshold == -float("inf")).any():
        raise ValueError(
            "scikit-learn cannot draw this tree's categorical splits. Call "
            "jaxml.display.format_tree(model) or jaxml.display.plot_tree(model)."
        )
