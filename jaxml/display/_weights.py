"""Plots with a mark for each feature."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from jaxml._data import learn_columns
from jaxml._grower import densify
from jaxml.display._canvas import Axes, axes_or_new, literal
from jaxml.display._wording import coefficient_names, names_of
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
    names, classes = coefficient_names(model, feature_names), model.classes_[-len(coef) :]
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


def plot_shap(attribution: Any, X: Any, *, ax: Axes | None = None) -> Axes:
    """Each feature's SHAP values over the rows of `X`, the largest first.

    Of several outputs it shows the last. A dot's colour is the rank of the row's own value.
    """
    values = np.asarray(attribution.values)
    values, of_last = (
        (values[:, :, -1], values.shape[2] > 1) if values.ndim == 3 else (values, False)
    )
    with warnings.catch_warnings(action="ignore"):
        columns, table = learn_columns(X, "from_dtype")
    if table.shape != values.shape:
        raise ValueError(
            f"X must be the table that was explained, of shape {values.shape}, not {table.shape}."
        )
    names = names_of(None, columns.names, table.shape[1])
    top = np.argsort(-np.abs(values).mean(0), kind="stable")[:_MOST_FEATURES]
    ax = axes_or_new(ax, height=1.6 + 0.3 * len(top))
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(values))
    from matplotlib import colormaps

    colours = colormaps["coolwarm"].with_extremes(bad="grey")
    for place, j in enumerate(top):
        cells = np.asarray(densify(table[:, [j]]), np.float64)[:, 0]
        ranks = rankdata(cells, nan_policy="omit") / (np.count_nonzero(cells == cells) + 1)
        shade = ranks * np.nan if j in columns.levels else ranks
        dots = ax.scatter(
            values[:, j], place + jitter, 8, shade, cmap=colours, vmin=0, vmax=1, plotnonfinite=True
        )
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_yticks(range(len(top)), [literal(names[j]) for j in top])
    ax.set(xlabel="SHAP value" + " of the last output" * of_last, ylim=(len(top) - 0.5, -0.5))
    ax.set_title(f"What each column adds{_shown(len(top), len(names))}")
    bar = ax.figure.colorbar(dots, ax=ax, label="the row's value; grey for levels and gaps")
    bar.set_ticks([0, 1], labels=["low", "high"])
    return ax
