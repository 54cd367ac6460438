"""The ONNX nodes that compute each kind of model's outputs, in float64."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxml._data import flag_owners
from jaxml._nodes import SparseTable, Tree
from jaxml.export._onnx_graph import INT64, Graph

_AT_MOST, _MEMBER = 0, 6


def _members(tree: Tree) -> NDArray:
    """For each categorical split, the levels that do not follow missing values, and then NaN."""
    table = SparseTable.of(tree.levels)
    entry, bit = np.nonzero(table.values[:, None] >> np.arange(32, dtype=np.uint32) & 1)
    ends = np.flatnonzero(tree.threshold == -np.inf)
    levels = np.append(32.0 * table.columns[entry] + bit, np.full(len(ends), np.nan))
    return levels[np.lexsort((levels, np.append(table.rows[entry], ends)))]


def _splits(tree: Tree, first_split: int, first_leaf: int) -> dict[str, NDArray]:
    """ONNX numbers splits and leaves apart. A lone leaf gets a split that leads to it both ways."""
    is_split = tree.left > 0
    number = (
        np.where(is_split, first_split + is_split.cumsum(), first_leaf + (~is_split).cumsum()) - 1
    )
    nodes = np.flatnonzero(is_split) if is_split.any() else np.zeros(1, int)
    left, missing_left = np.asarray(tree.left)[nodes], np.asarray(tree.missing_left)[nodes]
    categorical = tree.threshold[nodes] == -np.inf
    swapped = categorical & missing_left
    yes, no = left + swapped, left + (~swapped & (left > 0))
    return {
        "nodes_featureids": np.asarray(tree.feature)[nodes],
        "nodes_missing_value_tracks_true": missing_left & ~categorical,
        "nodes_truenodeids": number[yes],
        "nodes_trueleafs": ~is_split[yes],
        "nodes_falsenodeids": number[no],
        "nodes_falseleafs": ~is_split[no],
        "nodes_modes": np.where(categorical, _MEMBER, _AT_MOST).astype(np.uint8),
        "nodes_splits": np.where(categorical, 0.0, tree.threshold[nodes]),
    }


def mean_of_trees(graph: Graph, X: str, trees: list[Tree], values: list[NDArray]) -> str:
    """Of compact trees. Their values are added in jaxml's own order, so that ties break alike."""
    n_leaves = np.array([len(tree.left) // 2 + 1 for tree in trees])
    first_leaves, n_splits = n_leaves.cumsum() - n_leaves, np.maximum(n_leaves - 1, 1)
    roots = n_splits.cumsum() - n_splits
    parts = list(map(_splits, trees, roots, first_leaves))
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    tensors = {name: arrays.pop(name) for name in ("nodes_modes", "nodes_splits")}
    if len(members := np.concatenate(list(map(_members, trees)))):
        tensors["membership_values"] = members

    # Each tree gives the row of a table of distinct values, since a leaf can hold only one number.
    table, tensors["leaf_weights"] = np.unique(np.concatenate(values), axis=0, return_inverse=True)
    tensors["leaf_weights"] = tensors["leaf_weights"].ravel().astype(np.float64)
    arrays |= {"tree_roots": roots, "leaf_targetids": np.arange(len(trees)).repeat(n_leaves)}
    rows = graph(
        "TreeEnsemble",
        X,
        n_targets=len(trees),
        **{name: graph.tensor(array) for name, array in tensors.items()},
        **{name: array.astype(np.int64).tolist() for name, array in arrays.items()},
    )
    rows, shared, total = graph("Cast", rows, to=INT64), graph("Identity", table), None
    for number in range(len(trees)):
        found = graph("Gather", shared, graph("Gather", rows, np.int64(number), axis=1))
        total = graph("Add", total, found) if total else found
    return graph("Div", total, np.float64(len(trees)))


def logistic_scores(graph: Graph, X: str, model: Any) -> str:
    softmax, columns, owners = model._softmax(), model._columns, flag_owners(model._columns)
    if model._medians is not None:
        X = graph("Where", graph("IsNaN", X), np.asarray(model._medians, np.float64), X)
    numeric = ~np.isin(owners, list(columns.levels))
    coef = np.zeros((columns.n_features, len(softmax.coef)))
    coef[owners[numeric]] = softmax.coef.T[numeric]
    scores = graph("Add", graph("MatMul", X, coef), softmax.intercept)
    for j in columns.levels:
        by_level = np.pad(softmax.coef.T[owners == j], ((0, 1), (0, 0)))
        codes = graph("Cast", graph("Gather", X, np.int64(j), axis=1), to=INT64)
        scores = graph("Add", scores, graph("Gather", by_level, codes))
    return scores
