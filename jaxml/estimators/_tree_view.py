"""A tree as scikit-learn's tools read it."""

import sys
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from numpy.typing import NDArray
from sklearn.utils import check_array

from jaxml._compact import CompactTree, host_routes
from jaxml._data import side_by_side
from jaxml._host import HeldTrees
from jaxml._nodes import Nodes, dense, leaf_values, stepper
from jaxml._numerics import divide
from jaxml._runtime import cpu_device, local_device
from jaxml._validation import unmasked

_PATHS_AT_ONCE = 2**20


class TreeView:
    """Read-only, with nodes in breadth-first order. A categorical split's threshold is -inf."""

    def __init__(self, tree: Nodes, outputs: list[NDArray] | None = None) -> None:
        self._model = HeldTrees([tree])
        split, width = np.asarray(tree.left > 0), tree.value.shape[1]
        self.node_count = self.capacity = len(split)
        self.n_leaves = int((~split).sum())
        self.max_depth = int(tree.depth.max())
        self.n_features = tree.n_features
        self.n_outputs: int = 1 if tree.classifier else width
        self.max_n_classes: int = width if tree.classifier else 1
        self.n_classes = np.full(self.n_outputs, self.max_n_classes, np.intp)
        self.children_left = np.where(split, tree.left, -1).astype(np.intp)
        self.children_right = np.where(split, tree.left + 1, -1).astype(np.intp)
        self.feature = np.where(split, tree.feature, -2).astype(np.intp)
        self.threshold = np.where(split, tree.threshold, -2.0)
        self.missing_go_to_left = np.array(tree.missing_left, np.uint8)
        self.value = np.array(dense(tree.value)).reshape(-1, self.n_outputs, self.max_n_classes)
        if outputs:
            self.value = side_by_side(self.value[:, :, 0], outputs)
            self.n_outputs, self.max_n_classes = self.value.shape[1:]
            self.n_classes = np.array(list(map(len, outputs)), np.intp)
        self.impurity = np.array(tree.impurity)
        self.n_node_samples = np.array(tree.n_rows, np.intp)
        self.weighted_n_node_samples = np.array(tree.weight)
        for array in vars(self).values():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": list(vars(self).get("_model", ()))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        trees = list(state.pop("_model", ()))
        vars(self).update(state, **({"_model": HeldTrees(trees)} if trees else {}))

    def apply(self, X: Any) -> NDArray:
        """The leaf that each row reaches. `X` holds numbers, with each level as its place."""
        X = check_array(unmasked(X), accept_sparse="csr", ensure_all_finite=False)
        if X.shape[1] != self.n_features:
            raise ValueError(f"X has {X.shape[1]} features, but the tree has {self.n_features}.")
        return self._model.leaves(X, cpu_device() or local_device(None), 1)[0].astype(np.intp)

    def predict(self, X: Any) -> NDArray:
        """The `value` of each row's leaf, without the axis of outputs if there is one output."""
        value = self.value[self.apply(X)]
        return value[:, 0] if self.n_outputs == 1 else value

    def decision_path(self, X: Any) -> scipy.sparse.csr_matrix:
        """Which nodes each row passes, of shape (rows, nodes)."""
        return self._model.compact[0].decision_path(self.apply(X))


def refuse_misreaders(tree: CompactTree) -> None:
    """For `tree_` to call. These libraries offer no other way to say what they cannot read."""
    reader = sys._getframe(2).f_globals.get("__name__")
    if reader == "shap.explainers._tree":
        raise TypeError(
            "shap.TreeExplainer does not read jaxml's models. Call "
            "jaxml.explain.shap_values(model, X), or give it jaxml.export.to_sklearn(model)."
        )
    if reader == "sklearn.tree._export" and (tree.threshold == -np.inf).any():
        raise ValueError(
            "scikit-learn cannot draw this tree's categorical splits. Call "
            "jaxml.display.format_tree(model) or jaxml.display.plot_tree(model)."
        )


def partial_dependence_of(
    tree: CompactTree, X: Float[NDArray, "rows features"], features: Int[NDArray, " known"]
) -> Float[NDArray, "rows outputs"]:
    """Each row follows the splits on these features, and divides by weight at all the others."""
    result, step = np.zeros((len(X), tree.value.shape[1])), max(_PATHS_AT_ONCE // len(tree.left), 1)
    routes = host_routes([tree], votes=False)
    for start in range(0, len(X), step):
        row = np.arange(start, min(start + step, len(X)))
        node, share = np.zeros(len(row), np.int32), np.ones(len(row))
        while len(row):
            ends = tree.left[node] == 0
            values = leaf_values(tree, node[ends], X[row[ends]])  # type: ignore[arg-type]
            np.add.at(result, row[ends], share[ends, None] * values)
            row, node, share = row[~ends], node[~ends], share[~ends]
            children = tree.left[node, None] + np.arange(2, dtype=np.int32)
            followed = children == stepper(routes, X[row], tree.categories)(node)[:, None]  # type: ignore[arg-type]
            by_weight = divide(tree.weight[children], tree.weight[node, None])
            shares = np.where(np.isin(tree.feature[node], features)[:, None], followed, by_weight)
            parent, side = shares.nonzero()
            row, node, share = (
                row[parent],
                children[parent, side],
                share[parent] * shares[parent, side],
            )
    return result
