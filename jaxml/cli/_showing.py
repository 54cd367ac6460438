"""The commands that take only a saved model."""

from pathlib import Path
from typing import Any

import numpy as np

import jaxml
from jaxml.cli._applying import load_estimator
from jaxml.cli._console import listing, note, print_table
from jaxml.cli._recipe import recipe_of
from jaxml.cli._writing import check_output
from jaxml.display import Wording, coefficient_names, names_of, printable, tree_as_text
from jaxml.estimators import AutoForest, DecisionTree, TreeModel, record_of


def print_importances(model: Any) -> None:
    shares = model.feature_importances_
    names, order = names_of(model, None, len(shares)), np.argsort(-shares, kind="stable")
    print_table(["column", "importance"], ([names[j], f"{shares[j]:.3f}"] for j in order[:30]))
    if len(order) > 30:
        print(f"and {len(order) - 30} more")


def choices_of(model: Any) -> list[str]:
    """An automatic forest's, in words."""
    return [
        f"{one['n_estimators']} {'extra-' * (one['splitter'] == 'random')}trees with "
        f"max_features={one['max_features']} and min_samples_leaf={one['min_samples_leaf']}"
        for one in model.forests_
    ]


def readable_tree(model: Any, depth: int | None) -> str:
    return tree_as_text(Wording(model, None, merge_leaves=True, in_full=True), depth, counts=True)


def show(path: Path, depth: int | None) -> None:
    model = load_estimator(path)
    if depth is not None and not isinstance(model, DecisionTree):
        raise ValueError(
            f"--depth is for a single tree, but {path} holds a {type(model).__name__}."
        )
    target = recipe_of(model)["target"]
    print(model)
    if target is not None:
        print(f"target: {printable(target)}")
    if hasattr(model, "classes_"):
        print(f"classes: {', '.join(map(printable, model.classes_))}")
    if isinstance(model, jaxml.LogisticRegression):
        names = ["(intercept)", *coefficient_names(model)]
        weights = np.vstack([model.intercept_, model.coef_.T])
        header = ["weight", *map(printable, model.classes_[-len(model.coef_) :])]
        print()
        print_table(
            header,
            ([name, *(f"{w:.4g}" for w in row)] for name, row in zip(names, weights, strict=True)),
        )
        return
    trees = TreeModel(model).trees
    n_leaves, deepest = sum(t.n_nodes // 2 + 1 for t in trees), max(t.depth.max() for t in trees)
    print(f"trees: {len(trees)}, leaves: {n_leaves:,}, depth: {deepest}\n")
    if isinstance(model, AutoForest):
        calibration = ", ".join(f"{name} {value:g}" for name, value in model.calibration_.items())
        print(*choices_of(model), f"calibration: {calibration}\n", sep="\n")
    print_importances(model)
    if isinstance(model, DecisionTree):
        print(f"\n{readable_tree(model, depth)}")


def export(path: Path, output: Path) -> None:
    model = load_estimator(path)
    check_output(output, path)
    proto = jaxml.export.to_onnx(model)
    output.write_bytes(proto.SerializeToString())
    names = names_of(None, record_of(model).columns.names, record_of(model).columns.n_features)
    inputs = [one.name for one in proto.graph.input]
    if inputs == ["X"] != names:
        dtype = "float32" if record_of(model).columns.single else "float64"
        note(f"Saved {output}. Its input X holds {dtype} columns: {listing(names, 30)}.")
    else:
        note(f"Saved {output}. It has an input for each column: {listing(inputs, 30)}.")
