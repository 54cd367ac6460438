"""Plots with a mark for each feature."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxml.display._canvas import Axes, axes_or_new, literal
from jaxml.display._wording import names_of
from jaxml.estimators import LogisticRegression

_MOST_FEATURES = 25


def _shown(n_shown: int, n_features: int) -> str:
    return f" (largest {n_shown} of {n_features})" if n_shown < n_features else ""


def plot_importances(
    models: Any, feature_names: Sequence[Any] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Bars of `feature_importances_`, for one fitted model or a dict of them by name."""
    named = dict(models) if isinstance(models, Mapping) else {type(models).__name__: models}
    if len({len(model.feature_importances_) for model in named.values()}) != 1:
        raise ValueError(
            "models must hold at least one model, and all must have the same features."
        )
    table = np.array([model.feature_importances_ for model in named.values()])
    names = names_of(next(iter(named.values())), feature_names, table.shape[1])
    top = np.argsort(-table.mean(0), kind="stable")[:_MOST_FEATURES]
    ax = axes_or_new(ax, height=1.6 + len(top) * (0.12 + 0.1 * len(table)))
    height = 0.8 / len(table)
    bars = [
        ax.barh(np.arange(len(top)) + height * (i + 0.5) - 0.4, row[top], height)
        for i, row in enumerate(table)
    ]
    ax.set_yticks(range(len(top)), [literal(names[j]) for j in top])
    ax.set(xlabel="share of the impurity removed", ylim=(len(top) - 0.5, -0.5))
    ax.set_title(f"Feature importances{_shown(len(top), len(names))}")
    ax.legend(bars, list(map(literal, named)), loc="lower right", frameon=False)
    return ax


def plot_softmax_weights(
    model: Any, feature_names: Sequence[Any] | None = None, *, ax: Axes | None = None
) -> Axes:
    """A heat map of a fitted `LogisticRegression`'s `coef_`."""
    if not isinstance(model, LogisticRegression):
        raise ValueError(f"model must be a jaxml.LogisticRegression, not {type(model).__name__}.")
    coef = model._dense_coef()
    names, classes = names_of(model, feature_names, coef.shape[1]), model.classes_[-len(coef) :]
    top = np.sort(np.argsort(-np.abs(coef).max(0), kind="stable")[:_MOST_FEATURES])
    ax = axes_or_new(ax, max(6.4, 3 + 0.3 * min(len(coef), 50)), 2 + 0.25 * len(top))
    limit = np.abs(coef).max() or 1
    image = ax.imshow(coef[:, top].T, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    ax.set_yticks(range(len(top)), [literal(names[j]) for j in top])
    ax.set_xticks(
        range(len(coef)), [literal(label, 20) for label in classes], rotation=90 * (len(coef) > 4)
    )
    ax.set(xlabel="class", title=f"Softmax weights{_shown(len(top), len(names))}")
    ax.figure.colorbar(image, ax=ax, label="weight")
    return ax
