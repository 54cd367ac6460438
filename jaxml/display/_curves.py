"""Plots of a score or a loss along one setting."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score

from jaxml.display._canvas import Axes, axes_or_new
from jaxml.estimators import BaseForest, DecisionTree
from jaxml.selection import Score, evaluate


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
    for size, (tree, leaf) in enumerate(zip(model._as_averaged(), leaves, strict=True), 1):
        total = total + tree.value[leaf]
        scores.append(
            accuracy_score(y, model.classes_[total.argmax(1)])
            if tree.classifier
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
