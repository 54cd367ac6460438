"""The commands that take only a saved model."""

from pathlib import Path
from typing import Any

import numpy as np

import jaxml
from jaxml.cli._applying import load_estimator, recipe_of
from jaxml.cli._console import listing, note, print_table
from jaxml.cli._writing import check_output
from jaxml.display import coefficient_names, names_of, printable
from jaxml.estimators import TreeModel, record_of


def print_importances(model: Any) -> None:
    shares = model.feature_importances_
    names, order = names_of(model, None, len(shares)), np.argsort(-shares, kind="stable")
    print_table(["column", "importance"], ([names[j], f"{shares[j]:.3f}"] for j in order[:30]))
    if len(order) > 30:
        print(f"and {len(order) - 30} more")


def show(path: Path) -> None:
    model = load_estimator(path)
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
    n_leaves, depth = sum(t.n_nodes // 2 + 1 for t in trees), max(t.depth.max() for t in trees)
    print(f"trees: {len(trees)}, leaves: {n_leaves:,}, depth: {depth}\n")
    print_importances(model)
    if not hasattr(model, "n_estimators"):
        print(f"\n{jaxml.display.format_tree(model)}")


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
