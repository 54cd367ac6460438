"""Plots of scores along one setting, and plots with a mark for each feature."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.base import clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score

from jaxml._data import learn_columns
from jaxml._host import densify
from jaxml.display._axes import Axes, axes_or_new, literal, with_fonts
from jaxml.display._wording import coefficient_names, names_of
from jaxml.estimators import BaseForest, DecisionTree, LinearModel, LogisticRegression, TreeModel
from jaxml.selection import Score, evaluate

_MOST_FEATURES = 25
_MOST_LEVELS = 5


def _measure(model: Any) -> str:
    return "accuracy" if is_classifier(model) else "R²"


def _train_and_test(
    ax: Axes, model: Any, x: Any, scores: Sequence[Score], along: str, **style: Any
) -> Axes:
    for part, values in zip(Score._fields, zip(*scores, strict=True), strict=True):
        ax.plot(x, values, marker="o", markersize=4, label=part, **style)
    ax.set(xlabel=along, ylabel=_measure(model))
    ax.grid(alpha=0.3)
    ax.legend(frameon=False)
    return ax


def plot_accuracy_by_depth(
    model: Any,
    X_train: Any,
    X_test: Any,
    y_train: Any,
    y_test: Any,
    *,
    depths: Sequence[int | None] = (1, 2, 3, 4, 5, None),
    ax: Axes | None = None,
) -> Axes:
    """Train and test accuracy, or R², of copies of a tree or forest at each `max_depth`."""
    scores = [
        evaluate(clone(model).set_params(max_depth=d), X_train, X_test, y_train, y_test)
        for d in depths
    ]
    ax = _train_and_test(axes_or_new(ax), model, range(len(depths)), scores, "max_depth")
    ax.set_xticks(
        range(len(depths)), ["unlimited" if depth is None else str(depth) for depth in depths]
    )
    ax.set_title("Score by depth")
    return ax


def plot_accuracy_by_forest_size(model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Accuracy, or R², of a fitted forest's first trees on these rows, and its out-of-bag curve."""
    if not isinstance(model, BaseForest):
        raise ValueError(f"model must be one of jaxml's forests, not {type(model).__name__}.")
    leaves, total, scores = model.apply(X).T, np.zeros(()), []
    fitted = TreeModel(model)
    for size, (values, leaf) in enumerate(zip(fitted.values(), leaves, strict=True), 1):
        total = total + values[leaf]
        scores.append(
            accuracy_score(y, model.classes_[total.argmax(1)])
            if fitted.held.classifier
            else r2_score(y, total / size)
        )
    ax, sizes = axes_or_new(ax), range(1, len(scores) + 1)
    ax.plot(sizes, scores, label="held-out rows")
    if hasattr(model, "oob_curve_") and not callable(model.oob_score):
        ax.plot(sizes, model.oob_curve_, label="out of bag")
        ax.legend(frameon=False)
    ax.set(xlabel="trees", ylabel=_measure(model), title="Score by forest size")
    ax.grid(alpha=0.3)
    return ax


def plot_loss_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """A fitted `LogisticRegression`'s objective before each step."""
    if not hasattr(model, "loss_curve_"):
        raise ValueError(
            "model has no loss_curve_. Pass a LogisticRegression that jaxml has fitted."
        )
    ax = axes_or_new(ax)
    ax.plot(model.loss_curve_, marker="o" if len(model.loss_curve_) < 50 else None, markersize=4)
    ax.set(xlabel="step", ylabel="objective", title="Loss curve", ylim=(0, None))
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.grid(alpha=0.3)
    return ax


def plot_pruning_path(
    model: Any, X_train: Any, X_test: Any, y_train: Any, y_test: Any, *, ax: Axes | None = None
) -> Axes:
    """Train and test score against leaves, at up to 25 points of a tree's cost-complexity path."""
    if not isinstance(model, DecisionTree):
        raise ValueError(f"model must be one of jaxml's trees, not {type(model).__name__}.")
    alphas = model.cost_complexity_pruning_path(X_train, y_train).ccp_alphas
    chosen = alphas[-np.unique(np.geomspace(1, len(alphas), 25).round().astype(int))]
    trees = [clone(model).set_params(ccp_alpha=alpha) for alpha in chosen]
    scores = [evaluate(tree, X_train, X_test, y_train, y_test) for tree in trees]
    leaves = [tree.get_n_leaves() for tree in trees]
    ax = _train_and_test(axes_or_new(ax), model, leaves, scores, "leaves after pruning")
    ax.set(xscale="log", title="Cost-complexity pruning path")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")
    return ax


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
    return with_fonts(ax)


def plot_softmax_weights(
    model: Any, feature_names: Sequence[Any] | None = None, *, ax: Axes | None = None
) -> Axes:
    """A heat map of a fitted `LogisticRegression`'s `coef_`."""
    if not isinstance(model, LogisticRegression):
        raise ValueError(f"model must be a jaxml.LogisticRegression, not {type(model).__name__}.")
    coef = LinearModel(model).coef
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
    return with_fonts(ax)


def _lines_of(name: str, cells: NDArray, levels: Sequence[Any] | None) -> dict[str, NDArray]:
    """A feature's lines in `plot_shap`, with the rows of each. Common levels have their own."""
    if levels is None:
        return {literal(name): np.ones(len(cells), bool)}
    sizes = np.bincount(cells[cells == cells].astype(int), minlength=len(levels))
    common = np.argsort(-sizes, kind="stable")[:_MOST_LEVELS].tolist()
    lines = {f"{literal(name, 24)} = {literal(levels[k], 20)}": cells == k for k in common}
    lines[f"{literal(name, 24)}: other or missing"] = ~np.isin(cells, common)
    return {title: rows for title, rows in lines.items() if rows.any()}


def plot_shap(attribution: Any, X: Any, *, label: Any = None, ax: Axes | None = None) -> Axes:
    """Each feature's SHAP values over the rows of `X`, the largest first.

    It shows the class `label`, or else the last class or output. A dot's colour is the rank of the
    row's own value. A categorical feature has a line for each of its commonest levels.
    """
    values, classes = np.asarray(attribution.values), list(getattr(attribution, "classes", ()))
    if label is not None and label not in classes:
        raise ValueError(f"label must be one of the classes that were explained: {classes}.")
    place = -1 if label is None else classes.index(label)
    subject = " of the last output" * (values.shape[2:] > (1,))
    subject = f" for the class {literal(classes[place])}" if classes else subject
    values = values[:, :, place] if values.ndim == 3 else values
    with warnings.catch_warnings(action="ignore"):
        columns, table = learn_columns(X, "from_dtype")
    if table.shape != values.shape:
        raise ValueError(
            f"X must be the table that was explained, of shape {values.shape}, not {table.shape}."
        )
    names = names_of(None, columns.names, table.shape[1])
    top = np.argsort(-np.abs(values).mean(0), kind="stable")[:_MOST_FEATURES]
    lines = []
    for j in top:
        cells = np.asarray(densify(table[:, [j]]), np.float64)[:, 0]
        ranks = rankdata(cells, nan_policy="omit") / (np.count_nonzero(cells == cells) + 1)
        shade = ranks * np.nan if j in columns.levels or j in columns.left_out else ranks
        own = _lines_of(names[j], cells, columns.levels.get(j)).items()
        lines += [(title, values[rows, j], shade[rows]) for title, rows in own]
    ax, random = axes_or_new(ax, height=1.6 + 0.25 * len(lines)), np.random.default_rng(0)
    from matplotlib import colormaps

    colours = colormaps["coolwarm"].with_extremes(bad="grey")
    for line, (_, x, shade) in enumerate(lines):
        y = line + random.uniform(-0.3, 0.3, len(x))
        dots = ax.scatter(x, y, 8, shade, cmap=colours, vmin=0, vmax=1, plotnonfinite=True)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_yticks(range(len(lines)), [title for title, *_ in lines])
    ax.set(xlabel=f"SHAP value{subject}", ylim=(len(lines) - 0.5, -0.5))
    ax.set_title(f"What each column adds{_shown(len(top), len(names))}")
    bar = ax.figure.colorbar(dots, ax=ax, label="the row's value; grey for levels and gaps")
    bar.set_ticks([0, 1], labels=["low", "high"])
    return with_fonts(ax)
